//! Reads a target in ascending order with few system calls.

use super::Target;
use crate::address::{Address, Span};

/// The most that is read at once. It fits the processor's second-level cache.
const MOST: usize = 256 << 10;
const LEAST: usize = 256;
/// Copying this much costs about as much as one more system call.
const WORTH_SKIPPING: u64 = 4 << 10;

/// A window onto the target. It grows while reads follow each other closely, and shrinks after a
/// jump, so that neither a heap of small chunks nor one of large chunks costs more than it must.
pub(crate) struct Reader<'target> {
    target: &'target Target,
    start: Address,
    window: Vec<u8>,
}

impl<'target> Reader<'target> {
    pub fn new(target: &'target Target) -> Self {
        Self { target, start: Address::NULL, window: Vec::new() }
    }

    /// The `len` bytes at `address`, if all can be read.
    #[inline]
    pub fn bytes(&mut self, address: Address, len: usize) -> Option<&[u8]> {
        let offset = (address - self.start) as usize;
        if offset.saturating_add(len) <= self.window.len() {
            return Some(&self.window[offset..][..len]);
        }
        self.slide(address, len);
        self.window.get(..len)
    }

    /// `N` consecutive words.
    #[inline]
    pub fn words<const N: usize>(&mut self, address: Address) -> Option<[u64; N]> {
        let machine = self.target.machine;
        Some(machine.words(self.bytes(address, N * machine.word_size() as usize)?))
    }

    /// Gives `visit` each aligned word of `span` that the process may have written, and its address.
    #[inline]
    pub fn scan(&mut self, span: Span, mut visit: impl FnMut(Address, u64)) {
        let (target, word_size) = (self.target, self.target.word_size());
        let mut scan_run = |run: Span| {
            let mut at = run.start.align_up(word_size);
            while run.contains(at) {
                let piece =
                    at.to(run.end.min(at.align_down(target.page_size).span(target.page_size).end));
                let bytes = self.bytes(at, piece.len() as usize).unwrap_or_default();
                for (index, word) in target.machine.all_words(bytes).enumerate() {
                    visit(at + index as u64 * word_size, word);
                }
                at = piece.end;
            }
        };
        if span.len() <= target.page_size {
            scan_run(span);
        } else {
            target.populated(span).for_each(scan_run);
        }
    }

    #[cold]
    fn slide(&mut self, address: Address, len: usize) {
        let close = address - self.start <= self.window.len() as u64 + WORTH_SKIPPING;
        let wanted = if close { (2 * self.window.len()).clamp(LEAST, MOST) } else { LEAST };
        // The next mapping may be a device's, or untouched.
        let mapped = self.target.mapping(address).map_or(0, |mapping| mapping.span.end - address);
        self.window.resize(len.max(wanted.min(mapped as usize)), 0);
        let read = self.target.read(address, &mut self.window);
        self.window.truncate(read);
        self.start = address;
    }
}
