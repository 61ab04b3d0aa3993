use super::{BINS, MIN_LARGE, bin_of, bin_sizes};
use crate::chunk::{ALIGN, MIN_CHUNK};

#[test]
fn bins_tile_the_sizes_and_none_is_wider_than_a_sixteenth() {
    let mut least = MIN_CHUNK;
    for bin in bin_of(MIN_CHUNK)..BINS - 1 {
        let (first, last) = bin_sizes(least).into_inner();
        assert_eq!((first, bin_of(first), bin_of(last)), (least, bin, bin));
        assert!(last - first <= if least < MIN_LARGE { 0 } else { least / 16 }, "bin {bin}");
        least = last + ALIGN;
    }
    assert_eq!(bin_sizes(least), least..=usize::MAX);
    assert_eq!([least, usize::MAX].map(bin_of), [BINS - 1; 2]);
}
