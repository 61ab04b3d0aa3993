//! Which pages of a live process are in RAM, from `/proc/PID/pagemap`.

use std::cell::RefCell;
use std::fs::File;
use std::iter;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::address::{Address, Span};

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// Pages that are asked about at once: those of one page table.
const BATCH: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Page {
    Untouched,
    Swapped,
    Resident,
}

pub(crate) struct PageMap {
    file: File,
    page_size: u64,
    /// Whether some anonymous pages are shared with a parent or a child.
    forked: bool,
    /// A batch of untouched pages is `None`, as a huge reservation has millions of them.
    batches: RefCell<FxHashMap<u64, Option<Box<[Page; BATCH as usize]>>>>,
}

impl PageMap {
    pub(super) fn new(file: File, page_size: u64, forked: bool) -> Self {
        Self { file, page_size, forked, batches: RefCell::default() }
    }

    /// Splits `span` into runs of pages, each with whether it is resident.
    pub fn runs(&self, mut span: Span) -> impl Iterator<Item = (Span, bool)> {
        iter::from_fn(move || {
            let (run, resident) = self.first_run(span, Page::Resident);
            span.start = run.end;
            (!run.is_empty()).then_some((run, resident))
        })
    }

    pub fn resident(&self, span: Span) -> u64 {
        self.runs(span).filter(|&(_, resident)| resident).map(|(run, _)| run.len()).sum()
    }

    /// The first run of pages in `span` that are in RAM or in swap. It is empty if there is none.
    pub(super) fn first_populated(&self, span: Span) -> Span {
        match self.first_run(span, Page::Swapped) {
            (run, true) => run,
            (hole, false) => self.first_run(hole.end.to(span.end), Page::Swapped).0,
        }
    }

    /// The pages at the start of `span` that all reach `least`, or all do not; and which it is.
    fn first_run(&self, span: Span, least: Page) -> (Span, bool) {
        let mut batches = self.batches.borrow_mut();
        let (mut page, end) = (span.start.0 / self.page_size, span.end.0.div_ceil(self.page_size));
        let mut verdict = None;
        while page < end {
            let batch = batches.entry(page / BATCH).or_insert_with(|| self.load(page / BATCH));
            let pages = batch.as_deref().unwrap_or(&[Page::Untouched; _]);
            let pages = &pages[(page % BATCH) as usize..];
            let pages = &pages[..pages.len().min((end - page) as usize)];
            let wanted = *verdict.get_or_insert(pages[0] >= least);
            let alike = pages.iter().take_while(|&&page| (page >= least) == wanted).count();
            page += alike as u64;
            if alike < pages.len() {
                break;
            }
        }
        let end = Address(page.saturating_mul(self.page_size)).min(span.end);
        (span.start.to(end), verdict == Some(true))
    }

    fn load(&self, batch: u64) -> Option<Box<[Page; BATCH as usize]>> {
        let mut entries = [[0; 8]; BATCH as usize];
        self.file.read_at(entries.as_flattened_mut(), batch * BATCH * 8).ok()?;
        let pages = entries.map(|entry| match u64::from_ne_bytes(entry) {
            entry if entry & SWAPPED != 0 => Page::Swapped,
            entry if entry & PRESENT == 0 => Page::Untouched,
            // A page that was only read is the kernel's one page of zeros, which RSS leaves out.
            entry if entry & (EXCLUSIVE | FILE) == 0 && !self.forked => Page::Untouched,
            _ => Page::Resident,
        });
        pages.iter().any(|&page| page != Page::Untouched).then(|| Box::new(pages))
    }
}
