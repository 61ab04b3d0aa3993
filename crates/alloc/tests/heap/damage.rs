//! `verify` notices damage, and no damage makes it panic or go round for ever.

use std::cell::RefCell;
use std::collections::BTreeSet;

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::chunk::{HEADER, SizeWord, WORD};
use clearheap_alloc::setting::Setting;
use clearheap_alloc::walk::{Damage, Memory, OwnMemory, Walk};
use fastrand::Rng;

use crate::support::kernel::{Kernel, Machine};
use crate::support::ranges::Ranges;
use crate::support::rig::Rig;
use crate::support::script::Script;
use crate::support::{KIB, MIB};

type Smash = fn(usize) -> usize;

/// A heap's memory as a reader in another process sees it, who can follow any link safely.
struct Reader<'rig> {
    rig: &'rig Rig,
    readable: Ranges,
    /// The words that have been read.
    seen: RefCell<BTreeSet<Address>>,
    notes_reads: bool,
}

impl<'rig> Reader<'rig> {
    fn of(rig: &'rig Rig) -> Self {
        let (mut readable, heap) = (rig.kernel().handed_out().0, Address::of(&raw const *rig.heap));
        readable.insert(heap.0..heap.0 + size_of_val(&*rig.heap));
        Self { rig, readable, seen: RefCell::default(), notes_reads: false }
    }

    fn verify(&self) -> Result<(), Damage> {
        Walk::new(self, Address::of(&raw const *self.rig.heap)).verify()
    }

    /// What `verify` says while the word at `at` is changed by `smash`.
    fn smashed(&self, at: Address, smash: impl FnOnce(usize) -> usize) -> Result<(), Damage> {
        let word = at.as_ptr::<usize>();
        assert!(self.readable.covers(&(at.0..at.0 + WORD)));
        // SAFETY: the word is the heap's, which is not called until the word is restored.
        let old = unsafe { word.replace(smash(word.read())) };
        let verdict = self.verify();
        // SAFETY: as above.
        unsafe { word.write(old) };
        verdict
    }
}

impl Memory for Reader<'_> {
    fn read(&self, address: Address, into: &mut [u8]) -> bool {
        if self.notes_reads {
            self.seen.borrow_mut().insert(address.align_down(WORD));
        }
        let end = address.0.checked_add(into.len());
        // SAFETY: the heap stands still, and the bytes are readable.
        end.is_some_and(|end| self.readable.covers(&(address.0..end)))
            && unsafe { OwnMemory::new() }.read(address, into)
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    let rig: Rig = Rig::new(Kernel::new(Machine::PLAIN));
    let (thread, uncached) = (rig.attach(), rig.unattached());
    // The idle chunk has to hold a whole page, of any size.
    thread.set(Setting::MmapThreshold, 512 * KIB);
    // Each block has one above it that stays in use.
    let [used, fast, binned, idle, cached] = [2000, 24, 3000, 200 * KIB, 500].map(|size| {
        let live = thread.malloc(size);
        thread.malloc(2000);
        live
    });
    let mapped = Address(thread.malloc(MIB).address);
    let slot = Address(Vec::from_iter((0..1000).map(|_| thread.malloc(800)))[999].address);
    let blocks = [&used, &fast, &binned, &idle, &cached];
    let [at_used, at_fast, at_binned, at_idle, at_cached] =
        blocks.map(|live| Address(live.address));
    let [above_binned, above_cached] = [&binned, &cached].map(|live| Address(live.range().end));
    thread.free(cached);
    uncached.free_all([binned, idle, fast]);

    let walk = rig.walk();
    let arena = walk.arenas().next().unwrap().unwrap();
    let region: Span = walk.regions(&arena).next().unwrap().unwrap();
    let slab = walk.slab(slot).unwrap().expect("the size is hot");
    let reader = Reader::of(&rig);
    let cases: &[(Address, Smash, &str)] = &[
        (at_used - WORD, |_| 0, "bad size word"),
        (at_used - WORD, |word| word + 16, "bad size word"),
        (at_used - WORD, |word| word | SizeWord::IS_MMAPPED, "bad size word"),
        (at_used - WORD, |word| word | SizeWord::NON_MAIN_ARENA, "bad size word"),
        (at_used - WORD, |word| word ^ SizeWord::PREV_INUSE, "bad size word"),
        (arena.top.start + WORD, |word| word - 16, "bad size word"),
        (slab.base - WORD, |_| usize::MAX, "bad size word"),
        (above_binned - WORD, |size| size + 16, "bad prev_size"),
        (above_binned, |word| word | SizeWord::PREV_INUSE, "bad PREV_INUSE"),
        (above_cached, |word| word ^ SizeWord::PREV_INUSE, "bad prev_size"),
        (at_binned, |_| 0x4141_4141_4141_4140, "bad link"),
        (at_binned + WORD, |link| link ^ 16, "bad link"),
        (at_fast, |link| link ^ 0x4140, "bad link"),
        (at_idle + 3 * WORD, |_| 8, "bad link"),
        (mapped - WORD, |word| word + 4096, "bad size word"),
        (mapped - HEADER, |padding| padding + 16, "bad prev_size"),
        (region.start + WORD, |end| end + 8, "bad region record"),
    ];
    for (number, &(at, smash, what)) in cases.iter().enumerate() {
        assert_eq!(reader.smashed(at, smash).map_err(|damage| damage.what), Err(what), "{number}");
    }
    // A chunk that has every mark of a free one.
    let above_used = Address(used.range().end);
    // SAFETY: it is the last word of `used`.
    unsafe { (above_used - WORD).as_ptr::<usize>().write(used.len + WORD) };
    let verdict = reader.smashed(above_used, |word| word ^ SizeWord::PREV_INUSE);
    assert_eq!(verdict.unwrap_err().what, "a free chunk is in no bin");

    let verdict = reader.smashed(at_used - WORD, |_| 0);
    assert_eq!(verdict.unwrap_err().at, at_used - HEADER);
    assert_eq!(reader.smashed(at_cached + 2 * WORD, |word| !word), Ok(()), "no link lies there");
    assert_eq!(reader.verify(), Ok(()));
}

/// Smashes each word that `verify` reads: headers, links, bitmaps, totals and tcaches.
#[test]
fn every_word_that_is_read_matters() {
    let mut complaints = BTreeSet::new();
    for fit in [None, Some(0)] {
        let rig: Rig = Rig::new(Kernel::new(Machine { break_room: MIB / 4, ..Machine::PLAIN }));
        let (thread, mut script) = (rig.attach(), Script::new(Rng::with_seed(1)));
        fit.inspect(|&fit| thread.set(Setting::Fit, fit));
        (0..150).for_each(|_| script.step(&thread, || {}));
        thread.malloc(8 * MIB);

        let mut reader = Reader { notes_reads: true, ..Reader::of(&rig) };
        assert_eq!(reader.verify(), Ok(()));
        reader.notes_reads = false;
        let mut rng = script.rng;
        let words = Vec::from_iter(reader.seen.take());
        let mut unnoticed = 0;
        for &at in &words {
            // Whatever it says of a flipped bit or a link to somewhere real, it must return.
            let (bit, elsewhere) = (1 << rng.u32(..usize::BITS), *rng.choice(&words).unwrap());
            let sly = [reader.smashed(at, |word| word ^ bit), reader.smashed(at, |_| elsewhere.0)];
            let gross = reader.smashed(at, |word| !word);
            unnoticed += usize::from(gross.is_ok());
            complaints
                .extend(sly.into_iter().chain([gross]).filter_map(Result::err).map(|d| d.what));
        }
        println!("{unnoticed} of {} smashed words went unnoticed", words.len());
        // The rest are such as the array of an empty stack, a lock, or a thread's id.
        assert!(unnoticed < words.len() / 5);
    }
    for expected in [
        "a shelf's slabs do not add up",
        "a tcache holds a block that is not in use",
        "an arena's total is wrong",
        "bad count in a cache",
        "bad page map tag",
        "bad slab record",
        "regions do not add up",
        "the mapped chunks do not add up",
        Damage::UNREADABLE,
    ] {
        assert!(complaints.contains(expected), "nothing drew {expected:?}, only {complaints:?}");
    }
}
