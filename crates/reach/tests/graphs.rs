//! The scan against the definitions of the four kinds, on random graphs.

use std::collections::BTreeSet;

use clearheap_reach::{BlockId, Blocks, Kind, Mark, Pointer, Scan};

/// Block `n` has the addresses `2n` (its start) and `2n + 1`.
struct Graph(Vec<Vec<u64>>);

impl Blocks for Graph {
    fn find(&self, word: u64) -> Option<Pointer> {
        let block = BlockId(word as u32 / 2);
        let pointer = if word.is_multiple_of(2) { Pointer::Start } else { Pointer::Interior };
        (block.index() < self.0.len()).then(|| pointer(block))
    }

    fn words(&self, block: BlockId, visit: impl FnMut(u64)) {
        self.0[block.index()].iter().copied().for_each(visit);
    }
}

impl Graph {
    fn scan(&self, roots: &[u64]) -> Vec<Kind> {
        let mut marks = vec![Mark::default(); self.0.len()];
        let mut scan = Scan::new(self, &mut marks);
        roots.iter().for_each(|&root| scan.root(root));
        scan.finish();
        marks.iter().map(Mark::kind).collect()
    }

    /// The blocks that `words` lead to, through the words that pass `follow`.
    fn closure(&self, words: &[u64], follow: fn(u64) -> bool) -> BTreeSet<usize> {
        let (mut found, mut words) = (BTreeSet::new(), words.to_vec());
        while let Some(word) = words.pop() {
            let block = word as usize / 2;
            if block < self.0.len() && follow(word) && found.insert(block) {
                words.extend(&self.0[block]);
            }
        }
        found
    }
}

#[test]
fn each_block_gets_the_kind_that_its_paths_define() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u64(1..24);
        let mut words =
            || (0..random.usize(0..4)).map(|_| random.u64(0..count * 3)).collect::<Vec<_>>();
        let roots = words();
        let graph = Graph((0..count).map(|_| words()).collect());

        let reachable = graph.closure(&roots, |word| word.is_multiple_of(2));
        let possibly = graph.closure(&roots, |_| true);
        let leads_to =
            |from: usize, to: usize| graph.closure(&graph.0[from], |_| true).contains(&to);
        let kinds = graph.scan(&roots);
        for (block, &kind) in kinds.iter().enumerate() {
            assert_eq!(kind == Kind::StillReachable, reachable.contains(&block), "seed {seed}");
            let found = matches!(kind, Kind::StillReachable | Kind::PossiblyLost);
            assert_eq!(found, possibly.contains(&block), "seed {seed}");
            if let Kind::IndirectlyLost { owner } = kind {
                assert_eq!(kinds[owner.index()], Kind::DefinitelyLost, "seed {seed}");
                assert!(leads_to(owner.index(), block), "seed {seed}");
            }
            if kind == Kind::DefinitelyLost {
                let owns_it = |other: usize| {
                    other != block && kinds[other] == Kind::DefinitelyLost && leads_to(other, block)
                };
                assert!(!(0..kinds.len()).any(owns_it), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_long_lost_list_is_charged_to_its_head() {
    const LENGTH: u32 = 500_000;
    let list = Graph((0..LENGTH).map(|n| Vec::from_iter((2 * n as u64).checked_sub(2))).collect());
    let kinds = list.scan(&[]);
    let (head, rest) = kinds.split_last().unwrap();
    assert_eq!(*head, Kind::DefinitelyLost);
    assert!(rest.iter().all(|&kind| kind == Kind::IndirectlyLost { owner: BlockId(LENGTH - 1) }));
}
