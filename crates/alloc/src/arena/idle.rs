//! The free chunks that have idle pages, in the order in which to purge them: those that give
//! most for one system call first, and among those the ones that have waited longest.

use super::hole::{FreeChunk, IdleChunk};
use crate::fault::Fault;
use crate::list::List;

pub(crate) const LISTS: usize = 4;
/// The idle bytes from which a chunk belongs to each list.
const FLOORS: [usize; LISTS] = [0, 16 << 10, 128 << 10, 1 << 20];

#[repr(C)]
pub(crate) struct IdleLists {
    pub lists: [List<IdleChunk>; LISTS],
    /// The idle bytes of all their chunks.
    pub bytes: usize,
}

impl IdleLists {
    pub const fn new() -> Self {
        Self { lists: [const { List::new() }; _], bytes: 0 }
    }

    #[inline]
    fn list_for(&mut self, idle: usize) -> &mut List<IdleChunk> {
        &mut self.lists[FLOORS[1..].iter().filter(|&&floor| idle >= floor).count()]
    }

    #[inline]
    pub fn add(&mut self, chunk: FreeChunk, idle: usize) {
        self.bytes += idle;
        self.list_for(idle).push_back(IdleChunk(chunk));
    }

    #[inline]
    pub fn remove(&mut self, chunk: FreeChunk, idle: usize) -> Result<(), Fault> {
        self.bytes = self.bytes.saturating_sub(idle);
        self.list_for(idle).remove(IdleChunk(chunk))
    }

    /// The chunk to purge next, from the lists whose chunks all have `least` idle bytes.
    pub fn next(&self, least: usize) -> Option<FreeChunk> {
        let lists = self.lists.iter().zip(FLOORS).rev();
        lists.take_while(|&(_, floor)| floor >= least).find_map(|(list, _)| Some(list.first?.0))
    }
}
