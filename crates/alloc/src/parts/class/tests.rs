use super::{Class, Kind, MAX_MEDIUM, MAX_SLOT, MAX_TABLED};
use crate::chunk::{self, ALIGN, HEADER, MIN_CHUNK, SizeWord, WORD};
use crate::parts::slab::SLAB;

fn of_kind(kind: Kind) -> impl Iterator<Item = Class> {
    Class::all().filter(move |class| class.kind() == kind)
}

#[test]
fn a_hot_request_gets_the_least_class_that_holds_it() {
    for request in 1..=2 * MAX_TABLED {
        let slot = Class::slots().find(|class| class.size() >= request);
        let medium = || of_kind(Kind::Medium).find(|class| class.size() - HEADER >= request);
        assert_eq!(Class::slot_for(request), slot, "{request}");
        assert_eq!(
            Class::hot_for(request),
            slot.or_else(medium).filter(|it| !it.is_bulky()),
            "{request}"
        );
    }
    assert_eq!(Class::hot_for(usize::MAX), None);
    assert_eq!(Class::hot_for(0), Class::hot_for(1));
}

#[test]
fn an_aligned_request_gets_the_least_slot_that_is_a_multiple() {
    for align in (0..usize::BITS).map(|bits| 1 << bits) {
        for request in (0..=2 * MAX_SLOT).chain(usize::MAX - MAX_SLOT..=usize::MAX) {
            let suits =
                |class: &Class| class.size() >= request && class.size().is_multiple_of(align);
            let expected = Class::slots().find(suits).or(Class::hot_for(request.max(MAX_SLOT + 1)));
            assert_eq!(Class::hot_for_aligned(request, align), expected, "{request}, {align}");
        }
    }
}

#[test]
fn a_freed_chunk_goes_to_a_class_whose_requests_it_holds() {
    for size in (MIN_CHUNK..=2 * MAX_MEDIUM).step_by(ALIGN) {
        let exact = Class::all().find(|class| class.kind() != Kind::Slot && class.size() == size);
        assert_eq!(Class::of_chunk(size), exact, "{size}");
        let medium = of_kind(Kind::Medium).find(|class| class.size() >= size);
        assert_eq!(Class::medium_from(size), medium, "{size}");
        let slot = Class::slots().filter(|class| class.size() + HEADER <= size).last();
        let slot = slot.filter(|_| size <= MAX_SLOT + HEADER);
        assert_eq!(Class::slot_within(size), slot, "{size}");
    }
}

#[test]
fn only_a_sound_word_of_a_hot_chunk_has_a_class() {
    for size in (0..=2 * MAX_TABLED).step_by(ALIGN) {
        let (class, flags) = match Class::slot_within(size) {
            Some(slots) => (Some(slots), SizeWord::STAND_IN),
            None => (Class::of_chunk(size).filter(|it| !it.is_bulky()), SizeWord::IS_HOT),
        };
        let with = |flipped: usize| Class::of_hot_chunk(SizeWord((size | flags) ^ flipped));
        for harmless in [0, SizeWord::PREV_INUSE, SizeWord::NON_MAIN_ARENA] {
            assert_eq!(with(harmless), class, "{size}");
        }
        for wrong in [SizeWord::IS_HOT, SizeWord::IS_MMAPPED, WORD, 1 << 40, 1 << 63] {
            assert_eq!(with(wrong), None, "{size}, {wrong:#x}");
        }
    }
}

#[test]
fn every_small_request_has_a_class_of_chunks() {
    for request in 0..=MAX_SLOT {
        let class = Class::of_chunk(chunk::size_for(request)).unwrap();
        assert!(class.kind() == Kind::Small && class.size() - WORD >= request);
    }
}

#[test]
fn reciprocals_divide_every_offset_in_a_slab() {
    for tag in 0..=u8::MAX {
        let class = Class::slots().find(|class| class.index() == tag.into());
        assert_eq!(Class::slot_numbered(tag), class);
        for offset in 0..SLAB {
            let begins_here = class.filter(|class| offset % class.size() == 0);
            assert_eq!(Class::slot_at(tag, offset as u32), begins_here, "{tag}, {offset}");
            class.inspect(|class| assert_eq!(class.divide(offset), offset / class.size()));
        }
    }
}
