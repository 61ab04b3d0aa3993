//! malloc's own variables: the arenas (`struct malloc_state`) and the parameters (`mp_`).
//!
//! ```text
//!  | lock | flags | fastbins | top | last_remainder | 127 bins | binmap | next | next_free |
//!  | attached_threads | system_mem | max_system_mem |
//! ```
//!
//! What comes before `top` has changed most, so all else is measured from there.

use std::collections::HashSet;

use super::format::{ChunkAddress, Format};
use crate::address::{Address, Span};
use crate::error::{Error, Result};
use crate::heap::{Arena, Cause, Findings};
use crate::target::{Mapping, Reader, Target};

/// The first is the unsorted bin. No size belongs to the last, so it stays empty.
const BINS: u64 = 127;
const BINMAP_BYTES: u64 = 16;
const NONCONTIGUOUS: u32 = 2;
/// Memory comes from the kernel in multiples of this, on every machine.
pub(super) const SMALLEST_PAGE: u64 = 4096;

/// One of the forms that `struct malloc_state` has had.
#[derive(Clone, Copy)]
struct Layout {
    format: Format,
    fastbins_at: u64,
    fastbins: u64,
}

impl Layout {
    /// Before 2.27, from 2.27 to 2.42, and from 2.43. On i386, 2.26 changed the alignment.
    fn all(word: u64) -> impl Iterator<Item = Self> {
        let shapes: &[_] = match word {
            8 => &[(16, 8, 10), (16, 16, 10), (16, 8, 0)],
            _ => &[(8, 8, 10), (16, 8, 11), (16, 12, 11), (16, 8, 0)],
        };
        shapes.iter().map(move |&(align, fastbins_at, fastbins)| Self {
            format: Format::new(word, align),
            fastbins_at,
            fastbins,
        })
    }

    fn top_at(self) -> u64 {
        self.fastbins_at + self.fastbins * self.format.word
    }

    /// A bin is a pair of links, addressed as if a header came before them.
    fn bin_at(self, index: u64) -> u64 {
        self.top_at() + index * self.format.header()
    }

    fn next_at(self) -> u64 {
        self.bin_at(BINS) + self.format.header() + BINMAP_BYTES
    }

    /// Whether an initialised arena of this layout is at `address`.
    fn fits(self, target: &Target, address: Address) -> bool {
        let is_empty = |index| {
            let bin = ChunkAddress(address + self.bin_at(index));
            target.words(self.format.block(bin)) == Some([bin.0.0; 2])
        };
        is_empty(BINS - 1) && !is_empty(BINS)
    }

    /// Whether `address` is that of an arena other than the main one. Such an arena follows the
    /// header of its first region, whose first word points to it.
    fn fits_other(self, target: &Target, address: Address) -> bool {
        self.fits(target, address)
            && target.pointer(address.align_down(SMALLEST_PAGE)) == Some(address)
    }
}

/// A head or a link, and where it is stored.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub at: Address,
    pub value: Address,
}

pub(super) struct BinHead {
    /// What the ends of its list point to.
    pub address: ChunkAddress,
    pub forward: ChunkAddress,
    pub back: ChunkAddress,
}

pub(super) struct ArenaState {
    pub span: Span,
    pub contiguous: bool,
    pub fastbins: Vec<Field>,
    pub top: Field,
    /// Empty until the first call of malloc.
    pub bins: Vec<BinHead>,
    pub system_mem: u64,
    locked: bool,
    attached_threads: Option<u64>,
    next: Field,
}

impl ArenaState {
    /// `counts_threads` says whether `attached_threads` exists, as it does from 2.23.
    fn read(
        target: &Target,
        layout: Layout,
        address: Address,
        counts_threads: bool,
    ) -> Option<Self> {
        let word = layout.format.word;
        let system_mem_at = layout.next_at() + (2 + u64::from(counts_threads)) * word;
        let span = address.span(system_mem_at + 2 * word);
        let bytes = target.bytes(span)?;
        let field = |offset: u64| Field {
            at: address + offset,
            value: Address(target.machine.word(&bytes[offset as usize..], 0)),
        };
        let bin = |index| {
            let [forward, back] =
                [2, 3].map(|n| ChunkAddress(field(layout.bin_at(index) + n * word).value));
            BinHead { address: ChunkAddress(address + layout.bin_at(index)), forward, back }
        };
        let initialised = layout.fits(target, address);
        Some(Self {
            span,
            contiguous: target.int(address + 4)? & NONCONTIGUOUS == 0,
            fastbins: (0..layout.fastbins).map(|n| field(layout.fastbins_at + n * word)).collect(),
            top: field(layout.top_at()),
            bins: (0..BINS).filter(|_| initialised).map(bin).collect(),
            system_mem: field(system_mem_at).value.0,
            locked: target.int(address)? != 0,
            attached_threads: counts_threads.then(|| field(system_mem_at - word).value.0),
            next: field(layout.next_at()),
        })
    }

    pub fn describe(&self) -> Arena {
        Arena {
            address: Some(self.span.start),
            threads: self.attached_threads,
            locked: self.locked,
        }
    }
}

/// The fields of `mp_` that matter here.
#[derive(Clone, Copy, Default)]
pub(super) struct Parameters {
    pub n_mmaps: u64,
    pub mmapped_mem: u64,
    pub sbrk_base: Address,
    /// Meaningful only if there are tcaches.
    pub tcache_count: u64,
}

/// The main arena comes first, and the others in the order of their ring.
pub(super) fn find(
    target: &Target,
    findings: &mut Findings,
) -> Result<(Format, Vec<ArenaState>, Parameters)> {
    let (data, layout, address) = find_main_arena(target)?;
    let unknown =
        |what: &str| Error::UnknownLayout(format!("the main arena is at {address}, but {what}"));
    let word = layout.format.word;
    let [first, second] =
        target.words(address + layout.next_at() + 2 * word).ok_or_else(|| unknown("cut short"))?;
    let has_memory = second != 0;
    let parameters = find_parameters(target, data, has_memory)
        .ok_or_else(|| unknown("malloc's parameters are not near it"))?;
    // The break is kept at a page boundary, which no count of threads would lead to.
    let is_system_mem =
        first != 0 && first <= second && (parameters.sbrk_base + first).is_aligned(SMALLEST_PAGE);
    let counts_threads = !is_system_mem && (first, second) != (0, 0);

    let read = |address| ArenaState::read(target, layout, address, counts_threads);
    let mut arenas = vec![read(address).ok_or_else(|| unknown("cut short"))?];
    let (mut next, mut seen) = (arenas[0].next, HashSet::new());
    while next.value != address {
        let is_new_arena = seen.insert(next.value) && layout.fits_other(target, next.value);
        let Some(arena) = read(next.value).filter(|_| is_new_arena) else {
            let problem = format!(
                "arena {} links to {}, where no further arena is",
                arenas.len() - 1,
                next.value
            );
            match target.mapping(next.value).and(target.word(next.value)) {
                None if target.cut_off.is_some() => findings.unchecked.push(problem),
                _ => findings.damage.push(Cause::StrayWrite.at(next.at, problem)),
            }
            break;
        };
        next = arena.next;
        arenas.push(arena);
    }
    Ok((layout.format, arenas, parameters))
}

/// Looks in libc first, and in the rest for a static program. Only libc is taken at its word that
/// it has an arena which was never used, for that is no more than a pointer among zeros.
fn find_main_arena(target: &Target) -> Result<(&Mapping, Layout, Address)> {
    let modules = target.modules();
    let libc = modules.iter().find(|module| module.is_libc());
    let in_libc = |data: &Mapping| libc.is_some_and(|libc| libc.span.contains(data.span.start));
    let mut mappings = target.data_mappings();
    mappings.sort_by_key(|data| !in_libc(data));

    let word = target.word_size();
    let mut reader = Reader::new(target);
    let mut has_bins = false;
    for data in mappings {
        let (mut used, mut unused) = (None, None);
        reader.scan(data.span, |at, value| {
            for layout in Layout::all(word) {
                let last_bin = layout.bin_at(BINS - 1);
                let address = Address(value) - last_bin;
                if at - Address(value) == 2 * word && layout.fits(target, address) {
                    let next = target.pointer(address + layout.next_at()).unwrap_or_default();
                    if next == address || layout.fits_other(target, next) {
                        used.get_or_insert((layout, address));
                    }
                    has_bins |= in_libc(data);
                } else if at - Address(value) == layout.next_at() && in_libc(data) {
                    let before = target.bytes(Address(value).to(at));
                    if before.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0)) {
                        unused.get_or_insert((layout, Address(value)));
                    }
                }
            }
        });
        if let Some((layout, address)) = used.or(unused) {
            return Ok((data, layout, address));
        }
    }
    Err(match (libc, has_bins) {
        (Some(libc), false) => {
            Error::UnknownLayout(format!("{} has no arena of a known form", libc.name()))
        }
        (Some(_), true) => Error::UnknownLayout(
            "the main arena has bins, but no sound link to the next arena".into(),
        ),
        (None, _) => Error::NoHeap,
    })
}

/// ```text
///  | n_mmaps | n_mmaps_max | max_n_mmaps | no_dyn_threshold | padding, from 2.35 |
///  | mmapped_mem | max_mmapped_mem | max_total_mem, before 2.24 | sbrk_base |
///  | tcache_bins | tcache_max_bytes | tcache_count |
/// ```
fn find_parameters(target: &Target, data: &Mapping, has_memory: bool) -> Option<Parameters> {
    const DEFAULT_MMAP_MAX: u64 = 65536;
    let (machine, word) = (target.machine, target.word_size());
    let read = |at: Address, sbrk_base: Address, (padding, extra): (u64, u64)| {
        let counters = at - (2 + extra) * word - padding - 16;
        let bytes = target.bytes(counters.to(at))?;
        let [n_mmaps, mmap_max, most, fixed] =
            std::array::from_fn(|n| u64::from(u32::from_le_bytes(bytes.as_chunks().0[n])));
        let [mmapped_mem, most_mem] = machine.words(&bytes[16 + padding as usize..]);
        let sound = (n_mmaps <= most && fixed <= 1 && mmapped_mem <= most_mem)
            && (mmapped_mem | most_mem).is_multiple_of(SMALLEST_PAGE)
            && (n_mmaps == 0) == (mmapped_mem == 0)
            && (most == 0) == (most_mem == 0);
        // Setting the limit fixes the threshold. Without that, zeros would pass for parameters.
        let distinct = mmap_max == DEFAULT_MMAP_MAX || (fixed == 1 && has_memory);
        let [.., tcache_count] = target.words::<4>(at).unwrap_or_default();
        let parameters = Parameters { n_mmaps, mmapped_mem, sbrk_base, tcache_count };
        (sound && distinct).then_some((mmap_max == DEFAULT_MMAP_MAX, most, parameters))
    };

    let mut candidates = Vec::new();
    let mut recent = [0; 6];
    Reader::new(target).scan(data.span, |at, value| {
        let could_be_base = match has_memory {
            true => target.mapping(Address(value)).is_some_and(Mapping::is_anonymous),
            false => {
                value == 0
                    && recent
                        .iter()
                        .any(|&w| [w & 0xffff_ffff, w >> 32].contains(&DEFAULT_MMAP_MAX))
            }
        };
        if could_be_base {
            let shapes = [(0, 0), (word - 4, 0), (0, 1)];
            candidates
                .extend(shapes.into_iter().filter_map(|shape| read(at, Address(value), shape)));
        }
        recent.rotate_left(1);
        recent[5] = value;
    });
    let best = candidates.into_iter().rev().max_by_key(|&(default, most, _)| (default, most));
    best.map(|(.., parameters)| parameters)
}
