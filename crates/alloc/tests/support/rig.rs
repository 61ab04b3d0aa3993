//! A heap over a [`Kernel`], whose every call goes past the [`Model`].

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_alloc::heap::{Heap, Tcache};
use clearheap_alloc::observer::Observer;
use clearheap_alloc::setting::Setting;
use clearheap_alloc::walk::{OwnMemory, Walk};

use super::census;
use super::kernel::Kernel;
use super::model::{self, Live, Model};

static UNOWNED: Tcache = Tcache::unowned();

pub struct Rig<O: Observer = ()> {
    pub heap: Box<Heap<Kernel, O>>,
    pub model: Model,
    threads_so_far: AtomicUsize,
}

impl<O: Observer> Rig<O> {
    pub fn new(kernel: Kernel) -> Self {
        let heap = Box::new(Heap::new(kernel));
        Self { heap, model: Model::new(), threads_so_far: AtomicUsize::new(0) }
    }

    pub fn kernel(&self) -> &Kernel {
        self.heap.system()
    }

    /// A thread with a tcache, if there is memory for one.
    pub fn attach(&self) -> Thread<'_, O> {
        self.attach_as(Address(self.threads_so_far.fetch_add(1, Relaxed) + 1))
    }

    fn attach_as(&self, identity: Address) -> Thread<'_, O> {
        // SAFETY: one `Thread` at a time has the identity, and it alone has the tcache.
        let tcache = unsafe { self.heap.attach(identity, identity.0 as i32) };
        Thread { rig: self, identity, tcache: tcache.unwrap_or(&UNOWNED) }
    }

    /// A thread with no tcache, as in its last destructors.
    pub fn unattached(&self) -> Thread<'_, O> {
        Thread { rig: self, identity: Address(0), tcache: &UNOWNED }
    }

    /// A walk of the heap, for use while no call is under way.
    pub fn walk(&self) -> Walk<'static, OwnMemory> {
        // SAFETY: the tests walk only while the heap stands still.
        static MEMORY: OwnMemory = unsafe { OwnMemory::new() };
        Walk::new(&MEMORY, Address::of(&raw const *self.heap))
    }

    #[track_caller]
    pub fn verify(&self) {
        assert_eq!(self.walk().verify(), Ok(()));
    }

    /// Checks that the heap is sound and that nothing in it is lost.
    #[track_caller]
    pub fn audit(&self) {
        self.verify();
        census::take(self);
        self.kernel().check_foreign();
    }

    /// Checks that a heap whose blocks and threads are all gone can merge all its memory again.
    #[track_caller]
    pub fn audit_empty(&self) {
        self.audit();
        assert_eq!(self.model.taken().bytes(), 0, "the test has kept a block");
        self.unattached().trim(0);
        self.audit();
        let figures = self.heap.figures();
        let regions = census::regions(self).len();
        assert_eq!(figures.arenas.free_chunks, regions, "{figures:?}");
        assert_eq!((figures.cached, figures.arenas.free_slots, figures.arenas.idle), (0, 0, 0));
    }
}

/// What one thread would do. As in the libraries, each call tries the fast paths first.
pub struct Thread<'rig, O: Observer = ()> {
    pub rig: &'rig Rig<O>,
    pub identity: Address,
    tcache: &'rig Tcache,
}

impl<O: Observer> Thread<'_, O> {
    #[track_caller]
    pub fn allocate(&self, size: usize, align: usize) -> Option<Live> {
        let heap = &self.rig.heap;
        let cached = heap.allocate_cached(self.tcache, size, align);
        let block = cached.or_else(|| heap.allocate(self.tcache, size, align))?;
        Some(self.admit(block, size, align))
    }

    /// A block with the usual alignment, for which there must be memory.
    #[track_caller]
    pub fn malloc(&self, size: usize) -> Live {
        self.allocate(size, ALIGN).expect("there is memory")
    }

    #[track_caller]
    pub fn allocate_zeroed(&self, size: usize, align: usize) -> Option<Live> {
        let block = self.rig.heap.allocate_zeroed(self.tcache, size, align)?;
        // SAFETY: the block is new, and that large.
        unsafe { model::check_filled(block.address().0, size, 0) };
        Some(self.admit(block, size, align))
    }

    #[track_caller]
    pub fn free(&self, live: Live) {
        let (heap, block) = (&self.rig.heap, self.retire(&live));
        // SAFETY: `live` was the only handle on the block.
        unsafe {
            if !heap.free_slot(self.tcache, block.address())
                && !heap.free_hot(self.tcache, block.address())
            {
                heap.free(self.tcache, block);
            }
        }
    }

    pub fn free_all(&self, blocks: impl IntoIterator<Item = Live>) {
        blocks.into_iter().for_each(|live| self.free(live));
    }

    /// Resizes a block. Says whether there was memory; if not, the block is as it was.
    #[track_caller]
    pub fn reallocate(&self, live: &mut Live, size: usize) -> bool {
        let (heap, old) = (&self.rig.heap, self.retire(live));
        // SAFETY: `live` is the only handle on the block, and is replaced.
        let new = unsafe {
            let stays = heap.slot_holds(old, size);
            if stays { Some(old) } else { heap.reallocate(self.tcache, old, size, live.align) }
        };
        let (block, size) = new.map_or((old, live.size), |new| (new, size));
        // SAFETY: the block is the caller's, and that large.
        unsafe { live.check_copy(block.address().0, live.len.min(size)) };
        *live = self.admit(block, size, live.align);
        new.is_some()
    }

    pub fn set(&self, setting: Setting, value: usize) {
        self.rig.heap.set(self.tcache, setting, value);
    }

    pub fn trim(&self, pad: usize) -> bool {
        self.rig.heap.trim(self.tcache, pad)
    }

    pub fn flush_hot(&self) {
        self.rig.heap.flush_hot(self.tcache);
    }

    /// Lets the thread exit. One that is only dropped has died without detaching.
    pub fn detach(self) {
        // SAFETY: the tcache goes with `self`.
        unsafe { self.rig.heap.detach(self.identity) };
    }

    /// Lets the thread die without detaching, and starts another with its identity.
    pub fn succeed(self) -> Self {
        if self.identity == Address(0) { self } else { self.rig.attach_as(self.identity) }
    }

    #[track_caller]
    fn admit(&self, block: Block, size: usize, align: usize) -> Live {
        // SAFETY: the heap has just handed the block out.
        unsafe {
            let len = self.rig.heap.usable_size(block);
            self.rig.model.admit(block.address().0, size, align, len)
        }
    }

    #[track_caller]
    fn retire(&self, live: &Live) -> Block {
        self.rig.model.retire(live);
        Block::at(Address(live.address)).unwrap()
    }
}
