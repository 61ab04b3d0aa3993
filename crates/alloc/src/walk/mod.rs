//! Reading a heap from outside: in this process, in another, or in a core.
//!
//! Everything is read through a [`Memory`] and distrusted. No list is followed further than its
//! count or into a cycle, and what makes no sense is reported as [`Damage`]. The heap must stand
//! still meanwhile.

mod arena;
mod bins;
mod retell;
mod root;
mod verify;

use core::mem::offset_of;
use core::{fmt, iter};

pub use self::arena::{ArenaView, ChunkState, ChunkView, SlabView, tiled};
pub use self::root::Root;
use crate::address::{Address, Block, Span};
pub use crate::arena::bins::bin_sizes;
use crate::chunk::WORD;
use crate::heap::mapped::Mappings;
use crate::heap::threads::Threads;
use crate::heap::{Heap, Tcache};
use crate::os::lock::Lock;
use crate::parts::class::{Class, Kind};
use crate::parts::page_map::{self, LEAVES, Leaf, Tag};
use crate::parts::pool::Pool;
use crate::parts::stack::{Limits, MAX_CAPACITY, places_between};
use crate::parts::table::{BUCKETS, Entry};

/// The memory that a heap lies in.
pub trait Memory {
    /// Fills `into` with the bytes at `address`, or says that it cannot.
    fn read(&self, address: Address, into: &mut [u8]) -> bool;
}

/// This process's memory, read directly.
pub struct OwnMemory(());

impl OwnMemory {
    /// # Safety
    /// No other thread changes the heap while it is walked. A smashed link may crash the walk.
    pub const unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for OwnMemory {
    #[inline]
    fn read(&self, address: Address, into: &mut [u8]) -> bool {
        // SAFETY: the promise of `new`.
        unsafe { into.as_mut_ptr().copy_from_nonoverlapping(address.as_ptr(), into.len()) };
        true
    }
}

/// Something in the heap that makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// What is wrong.
    pub what: &'static str,
    /// The chunk, block or record that it is wrong with.
    pub at: Address,
}

impl Damage {
    /// The `what` of memory that the [`Memory`] does not have.
    pub const UNREADABLE: &str = "unreadable memory";

    /// Whether it is in the header of the chunk `at`, rather than in its block or in a record.
    pub fn is_in_header(&self) -> bool {
        matches!(self.what, "bad size word" | "bad prev_size" | "bad PREV_INUSE")
    }

    /// Whether it is in the fields that the chunk `at` has while it is free.
    pub fn is_in_links(&self) -> bool {
        matches!(self.what, "bad link" | "cycle in a list" | "free chunk written over")
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.what, self.at)
    }
}

impl core::error::Error for Damage {}

type Result<T = ()> = core::result::Result<T, Damage>;

fn ensure(is_sound: bool, what: &'static str, at: Address) -> Result {
    if is_sound { Ok(()) } else { Err(Damage { what, at }) }
}

/// Every heap has this layout, but for its last field.
type AnyHeap = Heap<(), ()>;

/// The address of what the lock at `lock` guards.
fn guarded<T>(lock: Address) -> Address {
    lock + offset_of!(Lock<T>, value)
}

/// A thread's tcache.
#[derive(Clone, Copy, Debug)]
pub struct TcacheView {
    /// Where it lies.
    pub address: Address,
    /// Its thread's kernel id.
    pub tid: i32,
    /// The number of the arena that its thread allocates from.
    pub arena: u8,
}

/// A block in a tcache.
#[derive(Clone, Copy, Debug)]
pub struct Cached {
    /// The block.
    pub block: Block,
    /// The size of its class: of a slot, or of the class's smallest chunk.
    pub size: usize,
    /// Whether it lies in a slab. A class of slots may hold small chunks too.
    pub is_slot: bool,
}

/// A chunk with a mapping of its own.
#[derive(Clone, Copy, Debug)]
pub struct MappedView {
    /// Its block.
    pub block: Address,
    /// The whole mapping.
    pub mapping: Span,
}

/// One heap in a [`Memory`].
pub struct Walk<'memory, M: ?Sized> {
    memory: &'memory M,
    heap: Address,
}

impl<'memory, M: Memory + ?Sized> Walk<'memory, M> {
    /// The heap whose [`Heap`] value lies at `heap`, as its [`Root`] says.
    pub fn new(memory: &'memory M, heap: Address) -> Self {
        Self { memory, heap }
    }

    /// Every thread's tcache.
    pub fn tcaches(&self) -> impl Iterator<Item = Result<TcacheView>> {
        let table = self.threads() + offset_of!(Threads, tcaches);
        self.table::<Tcache>(table).map(|entry| {
            let address = entry?;
            let tid = i32::from_ne_bytes(self.bytes(address + offset_of!(Tcache, tid))?);
            Ok(TcacheView { address, tid, arena: self.byte(address + offset_of!(Tcache, arena))? })
        })
    }

    /// Visits the blocks of a tcache, class by class, each in the order of being handed out.
    pub fn cached(&self, tcache: &TcacheView, mut visit: impl FnMut(Cached) -> Result) -> Result {
        for class in Class::all() {
            let top = tcache.address + offset_of!(Tcache, tops) + class.index() * WORD;
            let limits =
                tcache.address + offset_of!(Tcache, limits) + class.index() * size_of::<Limits>();
            self.stack(top, limits, |block| {
                let is_slot =
                    class.kind() == Kind::Slot && self.tag(block.address())?.0.class().is_some();
                visit(Cached { block, size: class.size(), is_slot })
            })?;
        }
        Ok(())
    }

    /// Visits the blocks of the stack whose two parts lie at `stack` and `limits`, newest first.
    fn stack(
        &self,
        stack: Address,
        limits: Address,
        mut visit: impl FnMut(Block) -> Result,
    ) -> Result {
        let top = self.address(stack)?;
        let bottom = self.half(limits + offset_of!(Limits, bottom))? as u32;
        let end = self.half(limits + offset_of!(Limits, end))? as u32;
        let (count, capacity) = (places_between(bottom, top.0 as u32), places_between(bottom, end));
        let is_aligned = (top.0 | (bottom | end) as usize).is_multiple_of(WORD);
        let is_sound = is_aligned && count <= capacity && capacity <= MAX_CAPACITY;
        ensure(is_sound, "bad count in a cache", stack)?;
        (1..=count).map(|depth| top - depth * WORD).try_for_each(|place| {
            visit(
                Block::at(self.address(place)?)
                    .ok_or(Damage { what: "null in a cache", at: place })?,
            )
        })
    }

    /// Every chunk with a mapping of its own, in no order.
    pub fn mapped(&self) -> impl Iterator<Item = Result<MappedView>> {
        self.table::<Span>(self.mappings() + offset_of!(Mappings, table)).map(|entry| {
            let entry = entry?;
            let block = self.address(entry + offset_of!(Entry<Span>, key))?;
            Ok(MappedView { block, mapping: self.span(entry + offset_of!(Entry<Span>, value))? })
        })
    }

    /// Visits the memory of the heap's own records, whose pointers keep no block alive.
    pub fn bookkeeping(&self, mut visit: impl FnMut(Span)) -> Result {
        visit(Span::at(self.heap, size_of::<AnyHeap>()));
        let mut links = [0; 1024];
        for offset in (0..LEAVES * WORD).step_by(links.len()) {
            self.read(self.heap + offset_of!(AnyHeap, page_map) + offset, &mut links)?;
            let leaves = links.as_chunks().0.iter().map(|&link| usize::from_ne_bytes(link));
            leaves
                .filter(|&leaf| leaf != 0)
                .for_each(|leaf| visit(Span::at(Address(leaf), size_of::<Leaf>())));
        }
        let pools = [
            self.threads() + offset_of!(Threads, pool),
            self.mappings() + offset_of!(Mappings, pool),
        ];
        for pool in pools.map(Ok).into_iter().chain(self.arenas().map(|arena| Ok(arena?.records())))
        {
            // The pool and each of its mappings begin with the span of the next older mapping.
            for holder in self.chain(Ok(pool? + offset_of!(Pool, newest)), 0) {
                Some(self.span(holder?)?).filter(|mapping| !mapping.is_empty()).map(&mut visit);
            }
        }
        Ok(())
    }

    fn threads(&self) -> Address {
        guarded::<Threads>(self.heap + offset_of!(AnyHeap, threads))
    }

    fn mappings(&self) -> Address {
        guarded::<Mappings>(self.heap + offset_of!(AnyHeap, mappings))
    }

    /// The page map's tag for `address`, and where its way to a slab's record lies.
    fn tag(&self, address: Address) -> Result<(Tag, Address)> {
        let root = self.heap + offset_of!(AnyHeap, page_map);
        let (leaf, granule) = (
            self.address(root + page_map::leaf_of(address) * WORD)?,
            page_map::granule_of(address),
        );
        if leaf.0 == 0 {
            return Ok((Tag::NONE, leaf));
        }
        let tag = Tag(self.byte(leaf + offset_of!(Leaf, tags) + granule)?);
        Ok((tag, leaf + offset_of!(Leaf, slabs) + granule * WORD))
    }

    fn table<T>(&self, table: Address) -> impl Iterator<Item = Result<Address>> {
        (0..BUCKETS).flat_map(move |bucket| {
            self.chain(self.address(table + bucket * WORD), offset_of!(Entry<T>, next))
        })
    }

    /// Visits a [`List`](crate::list::List) whose nodes have their links at `offset`. Each must point back at the one
    /// before, which rules out a cycle.
    fn list(
        &self,
        list: Address,
        offset: usize,
        is_node: impl Fn(Address) -> Result<bool>,
        mut visit: impl FnMut(Address) -> Result,
    ) -> Result {
        let ends = self.span(list)?;
        let (mut prev, mut node) = (Address(0), ends.start);
        while node.0 != 0 {
            ensure(is_node(node)?, "bad link", if prev.0 == 0 { list } else { prev })?;
            let links = self.span(node + offset)?;
            ensure(links.end == prev, "bad link", node)?;
            visit(node)?;
            (prev, node) = (node, links.start);
        }
        ensure(prev == ends.end, "bad link", if prev.0 == 0 { list } else { prev })
    }

    /// The nodes of a list that ends in null, whose links lie `offset` bytes into each.
    fn chain(
        &self,
        first: Result<Address>,
        offset: usize,
    ) -> impl Iterator<Item = Result<Address>> {
        self.follow(first, move |node| self.address(node + offset))
    }

    /// Follows `next` until null or the first damage. Brent's method finds a cycle.
    fn follow(
        &self,
        first: Result<Address>,
        next: impl Fn(Address) -> Result<Address>,
    ) -> impl Iterator<Item = Result<Address>> {
        let (mut mark, mut steps) = (Address(0), 0_usize);
        let unless_null = |node: Result<Address>| (node != Ok(Address(0))).then_some(node);
        iter::successors(unless_null(first), move |node| {
            let node = node.ok()?;
            steps += 1;
            if steps.is_power_of_two() {
                mark = node;
            }
            unless_null(
                next(node)
                    .and_then(|next| ensure(next != mark, "cycle in a list", node).map(|()| next)),
            )
        })
    }

    #[inline]
    fn read(&self, address: Address, into: &mut [u8]) -> Result {
        ensure(self.memory.read(address, into), Damage::UNREADABLE, address)
    }

    #[inline]
    fn bytes<const N: usize>(&self, address: Address) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    fn byte(&self, address: Address) -> Result<u8> {
        self.bytes(address).map(u8::from_ne_bytes)
    }

    fn quarter(&self, address: Address) -> Result<usize> {
        Ok(u16::from_ne_bytes(self.bytes(address)?).into())
    }

    fn half(&self, address: Address) -> Result<usize> {
        Ok(u32::from_ne_bytes(self.bytes(address)?) as usize)
    }

    #[inline]
    fn word(&self, address: Address) -> Result<usize> {
        self.bytes(address).map(usize::from_ne_bytes)
    }

    #[inline]
    fn address(&self, address: Address) -> Result<Address> {
        self.word(address).map(Address)
    }

    fn span(&self, address: Address) -> Result<Span> {
        Ok(Span { start: self.address(address)?, end: self.address(address + WORD)? })
    }
}
