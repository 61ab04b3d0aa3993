//! Threads as they come, go and fork: their tcaches, and which arena each one uses.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Release;

use super::{Heap, MAX_ARENAS, SharedArena, Tcache};
use crate::address::Address;
use crate::chunk::SizeWord;
use crate::observer::Observer;
use crate::os::System;
use crate::os::lock::RawLock;
use crate::os::message::Call;
use crate::parts::pool::Pool;
use crate::parts::table::{Entry, Link, Table};
use crate::setting::Setting;

/// There is an arena for each CPU, but on a small machine this many: a thread that is preempted
/// with a lock held stalls all that share its arena.
const MIN_DEFAULT_ARENAS: usize = 8;

#[repr(C)]
pub(crate) struct Threads {
    /// For the tcaches, their arrays and the arenas' records.
    pub pool: Pool,
    /// Emptied tcaches, which keep their arrays for the next thread.
    spare: Link<Tcache>,
    /// The default limit on arenas, once a second thread has asked.
    default_limit: usize,
    /// How many threads use each arena.
    users: [u32; MAX_ARENAS],
    /// From each thread's identity to its tcache.
    pub tcaches: Table<Tcache>,
}

// SAFETY: its entries lie in the pool, and both go with the value.
unsafe impl Send for Threads {}

impl Threads {
    pub const fn new() -> Self {
        Self {
            pool: Pool::new(),
            spare: None,
            default_limit: 0,
            users: [0; _],
            tcaches: Table::new(),
        }
    }
}

impl<S: System, O: Observer> Heap<S, O> {
    /// Makes a tcache for the calling thread, whose kernel id is `tid`.
    ///
    /// `identity` is an address of the thread's own, such as of a thread-local. If a tcache is
    /// still listed under it, its thread died without detaching, and it is reclaimed.
    ///
    /// # Safety
    /// No other living thread has this identity. Only the calling thread uses the tcache, with this
    /// heap alone, and only until it detaches.
    pub unsafe fn attach(&self, identity: Address, tid: i32) -> Option<&Tcache> {
        // SAFETY: a former owner of the identity is dead.
        unsafe { self.detach(identity) };
        let threads = &mut *self.threads.lock();
        let number = self.choose_arena(threads)?;
        let entry = match threads.spare {
            Some(spare) => {
                // SAFETY: nobody uses a spare entry.
                threads.spare = unsafe { spare.as_ref() }.next;
                spare
            }
            None => {
                let new: NonNull<Entry<Tcache>> =
                    threads.pool.take(&self.system, size_of::<Entry<Tcache>>())?;
                // SAFETY: the record is large enough.
                unsafe { (&raw mut (*new.as_ptr()).value).write(const { Tcache::unowned() }) };
                new
            }
        };
        // SAFETY: the entry holds a tcache, and its pool stays mapped.
        let tcache = unsafe {
            threads.tcaches.insert(identity, entry);
            &(*entry.as_ptr()).value
        };
        tcache.is_owned.set(true);
        tcache.home.set(number);
        tcache.arena.set(number);
        tcache.tid.set(tid);
        tcache.epoch.set(self.epoch());
        tcache.countdown.set(0);
        tcache.turns_off.set(0);
        threads.users[usize::from(number)] += 1;
        self.thread_count.set(self.thread_count.get() + 1);
        Some(tcache)
    }

    /// Empties and drops the tcache that is listed under `identity`, if there is one.
    ///
    /// # Safety
    /// That tcache is not used again.
    pub unsafe fn detach(&self, identity: Address) {
        let Some(entry) = self.threads.lock().tcaches.remove(identity) else { return };
        // SAFETY: the entry has left the table, so the caller alone has it.
        let tcache = unsafe { &(*entry.as_ptr()).value };
        // The next thread is likely to be another of this kind, but must earn large stacks itself.
        self.shrink_stacks(tcache, Call::Free, |class, capacity| {
            Some(Tcache::inherited(class, capacity))
        });
        self.relieve_if_alarmed(tcache);
        let threads = &mut *self.threads.lock();
        threads.users[usize::from(tcache.home.get())] -= 1;
        self.thread_count.set(self.thread_count.get() - 1);
        // SAFETY: as above.
        unsafe { (*entry.as_ptr()).next = threads.spare.replace(entry) };
    }

    /// The arena that the owner of `tcache` allocates from.
    #[inline]
    pub(super) fn arena_of(&self, tcache: &Tcache) -> Option<&SharedArena<O>> {
        self.arena(tcache.arena.get()).or_else(|| self.first_arena())
    }

    #[cold]
    fn first_arena(&self) -> Option<&SharedArena<O>> {
        let threads = &mut *self.threads.lock();
        self.arena(0).or_else(|| self.make_arena(threads, 0))
    }

    /// The arena with the fewest threads; a new one if all have some and the limit allows.
    fn choose_arena(&self, threads: &mut Threads) -> Option<u8> {
        let count = self.arenas().count();
        let limit = match self.settings.get(Setting::ArenaMax) {
            Some(max @ 1..) => max,
            _ if count == 0 => 1,
            _ => {
                if threads.default_limit == 0 {
                    threads.default_limit = self.system.cpus().max(MIN_DEFAULT_ARENAS);
                }
                threads.default_limit
            }
        }
        .min(MAX_ARENAS);
        let least = (0..count.min(limit)).min_by_key(|&number| threads.users[number]);
        if least.is_none_or(|number| threads.users[number] > 0)
            && count < limit
            && let Some(new) = self.make_arena(threads, count as u8)
        {
            return Some(new.number);
        }
        least.map(|number| number as u8)
    }

    #[cold]
    fn make_arena(&self, threads: &mut Threads, number: u8) -> Option<&SharedArena<O>> {
        let mut record = threads.pool.take(&self.system, size_of::<SharedArena<O>>())?;
        // SAFETY: the record is large enough, and nobody else has it yet.
        let shared = unsafe {
            record.write(const { SharedArena::<O>::new() });
            record.as_mut()
        };
        (shared.number, shared.page) = (number, self.system.page_size());
        let arena = &mut shared.chunks.0.value.get_mut().arena;
        arena.page = shared.page;
        arena.flag = if number == 0 { 0 } else { SizeWord::NON_MAIN_ARENA };
        Call::Malloc.check(arena.configure(self.settings.fit(), self.settings.mxfast()));
        if number == 0 {
            // Odd, so that no key is zero or looks like a link.
            self.secret.set(self.system.random() | 1);
        }
        self.arenas[usize::from(number)].store(record.as_ptr(), Release);
        self.arena(number)
    }

    /// Every lock but the first, in the one order in which a thread may hold several.
    fn other_locks(&self) -> impl Iterator<Item = &RawLock> {
        let of_arenas = self.arenas().flat_map(|shared| {
            let shelves = shared.shelves.iter().map(|shelf| &shelf.0.raw);
            [&shared.lending.raw].into_iter().chain(shelves).chain([&shared.chunks.0.raw])
        });
        of_arenas.chain([&self.mappings.raw])
    }

    /// Takes every lock, so that no other thread is changing the heap's shared parts.
    pub fn lock_all(&self) {
        // This one stops arenas from being added.
        self.threads.raw.acquire();
        self.other_locks().for_each(RawLock::acquire);
    }

    /// Undoes [`Heap::lock_all`].
    ///
    /// # Safety
    /// The calling thread, or the one that it was forked from, holds every lock.
    pub unsafe fn unlock_all(&self) {
        for lock in self.other_locks().chain([&self.threads.raw]) {
            // SAFETY: the caller's promise.
            unsafe { lock.release() };
        }
    }

    /// In the child of a fork, forgets every thread but the caller.
    /// Their tcaches may have been in mid-change, so their blocks stay in use for good.
    pub fn forget_other_threads(&self, identity: Address) {
        let threads = &mut *self.threads.lock();
        let own = threads.tcaches.remove(identity);
        (threads.tcaches, threads.users) = (Table::new(), [0; _]);
        self.thread_count.set(usize::from(own.is_some()));
        let Some(entry) = own else { return };
        // SAFETY: the entry has just left the table.
        let tcache = unsafe {
            threads.tcaches.insert(identity, entry);
            &(*entry.as_ptr()).value
        };
        threads.users[usize::from(tcache.home.get())] = 1;
    }
}
