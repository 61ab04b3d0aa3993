use super::Ladder;

/// Counts the rungs up one by one, as far as a `usize` goes.
fn check<const BITS: u32>() {
    let (mut rung, mut size) = (0, Ladder::<BITS>::LOWEST);
    loop {
        let last = size + ((1 << size.ilog2() >> BITS) - 1);
        assert_eq!(Ladder::<BITS>::size(rung), size);
        assert_eq!([size, size + 1, last].map(Ladder::<BITS>::rung), [rung; 3]);
        let Some(next) = last.checked_add(1) else { return };
        (rung, size) = (rung + 1, next);
    }
}

#[test]
fn each_rung_covers_the_sizes_up_to_the_next() {
    check::<0>();
    check::<3>();
    check::<4>();
}
