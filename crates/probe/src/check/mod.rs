//! `clearheap check`: the checker. `docs/checker.md` says how it works.
//!
//! Each layer uses only those below it:
//!
//! ```text
//!  start                 what happens before `main`
//!  translation           the translator's client, and libc's string routines
//!  exits, fork, children the end of a process, its copies, and the programs that it executes
//!  signals               handlers, fatal signals, and requests for a scan
//!  scan                  the search for leaks
//!  faults, send          what a misuse is, and telling the command
//!  local                 each thread's part, and the way in
//!  environment           the variables that load the checker
//!  heap                  blocks, their records, redzones and the quarantine
//!  stacks                each stack, once
//!  memory, machine, mask, next, settings, threads
//! ```

pub mod children;
mod environment;
pub mod exits;
mod faults;
mod fork;
mod heap;
mod local;
mod machine;
mod mask;
mod memory;
mod next;
mod scan;
mod send;
mod settings;
pub mod signals;
mod stacks;
mod start;
mod threads;
#[cfg(target_arch = "x86_64")]
mod translation;

use clearheap_alloc::address::{Address, Block};
use clearheap_alloc::chunk::ALIGN;
use clearheap_malloc::{Entry, Malloc};
use clearheap_wire::CodeAddress;
use clearheap_wire::check::Level;

use self::heap::{Cell, Origin, Request, Tenant};
use self::local::{Local, Thread};
pub use self::next::find_all as find_next;
pub use self::start::start;
use crate::base::Own;
use crate::modules;
use crate::unwind::Registers;

/// The checker's heap, with every call checked.
pub struct Checked;

/// Runs `work` in the checker, for a call of the program's to `entry`. `prepare` runs first, and
/// says whether to take the call's stack.
#[inline(always)]
fn serve(
    entry: Entry,
    prepare: impl Fn() -> bool,
    work: impl Fn(&mut Call) -> Option<Address>,
) -> Option<Block> {
    // This part runs translated, where a copy of the registers would be a checked call of `memcpy`.
    let registers = &mut Registers::at(CodeAddress(0));
    registers.move_here();
    // The closures hold only its address. A copy of what has just been written would stall.
    let job = &(&*registers, entry, prepare, work);
    Block::at(Address(machine::natively(
        #[inline(always)]
        move || {
            let local = Local::current();
            local.enter(
                #[inline(always)]
                move |thread| {
                    let &(registers, entry, ref prepare, ref work) = job;
                    let origin = match prepare() {
                        true => thread.witness.origin(registers, entry),
                        false => thread.witness.untraced_free(),
                    };
                    work(&mut Call { local, thread, entry, origin, registers })
                        .unwrap_or_default()
                        .0
                },
            )
        },
    )))
}

/// A call that is being served.
struct Call<'a> {
    local: &'a Local,
    thread: &'a mut Thread,
    entry: Entry,
    origin: Origin,
    registers: &'a Registers,
}

impl Call<'_> {
    #[inline(always)]
    fn allocate(&mut self, size: usize, align: usize, grows: bool) -> Option<Address> {
        let request =
            Request { size, align, family: self.entry.family(), origin: self.origin, grows };
        let block =
            self.thread.cache.allocate(request).or_else(|| self.allocate_at_any_cost(request))?;
        self.local.count(size);
        Some(block)
    }

    /// Gives up the quarantine, unless no machine could serve the request anyway.
    #[cold]
    fn allocate_at_any_cost(&mut self, request: Request) -> Option<Address> {
        const ABSURD: usize = 1 << 40;
        let origin = self.origin;
        (request.size < ABSURD).then(|| {
            self.thread.cache.flush(0, |cell| faults::inspect(cell, || origin));
            heap::trim();
            self.thread.cache.allocate(request)
        })?
    }

    /// The block that the call may free. Anything else is reported.
    #[inline(always)]
    fn vet(&mut self, address: Address) -> Option<(Cell, Tenant)> {
        let found = block_at(address);
        if found.is_none_or(|(_, tenant)| tenant.family != self.entry.family()) {
            self.report(address, found.map(|(_, tenant)| tenant));
        }
        if settings::level() == Level::Contents {
            found.inspect(|&(cell, _)| faults::inspect(cell, || self.origin));
        }
        found
    }

    /// Reports the free of a block from another family, or else of no block.
    #[cold]
    #[inline(never)]
    fn report(&mut self, address: Address, tenant: Option<Tenant>) {
        let origin = self.thread.witness.origin(self.registers, self.entry);
        match tenant {
            Some(tenant) => faults::mismatch(tenant, self.entry, origin),
            None => faults::bad_free(address, self.entry, origin, self.registers.sp()),
        }
    }

    #[inline(always)]
    fn free(&mut self, cell: Cell, tenant: &Tenant) {
        let origin = self.origin;
        if cell.dismiss(origin) {
            self.thread.cache.retire(cell, tenant, |cell| faults::inspect(cell, || origin));
        } else {
            self.report(tenant.span.start, None);
        }
    }
}

/// The block in use that starts at `address`.
#[inline(always)]
fn block_at(address: Address) -> Option<(Cell, Tenant)> {
    let cell = Cell::at(address)?;
    Some((cell, cell.live().filter(|tenant| tenant.span.start == address)?))
}

impl Malloc for Checked {
    type Heap = Own;

    fn start() {
        start::construct();
    }

    fn sees_operators() -> bool {
        true
    }

    #[inline(always)]
    fn allocate(entry: Entry, size: usize, align: usize) -> Option<Block> {
        serve(
            entry,
            || true,
            #[inline(always)]
            move |call| call.allocate(size, align.max(ALIGN), false),
        )
    }

    #[inline(always)]
    fn allocate_zeroed(size: usize) -> Option<Block> {
        Self::allocate(Entry::Calloc, size, ALIGN)
    }

    #[inline(always)]
    unsafe fn reallocate(block: Block, size: usize) -> Option<Block> {
        serve(
            Entry::Realloc,
            || true,
            move |call| {
                let (cell, tenant) = call.vet(block.address())?;
                let old = tenant.span;
                if heap::resize(cell, old, size, call.origin) {
                    call.local.count(size);
                    return Some(old.start);
                }
                let new = call.allocate(size, ALIGN, size > old.len())?;
                // SAFETY: both blocks are in use, and have that many bytes.
                unsafe {
                    new.as_ptr::<u8>()
                        .copy_from_nonoverlapping(old.start.as_ptr(), size.min(old.len()))
                };
                call.free(cell, &tenant);
                Some(new)
            },
        )
    }

    #[inline(always)]
    unsafe fn free(entry: Entry, address: Address) {
        if address != Address(0) {
            serve(
                entry,
                move || {
                    Cell::at(address).inspect(|cell| cell.prefetch());
                    // No leak needs the stack of a free, which is a third of the cost.
                    settings::level() != Level::Leaks
                },
                #[inline(always)]
                move |call| {
                    modules::notice_free(address);
                    let (cell, tenant) = call.vet(address)?;
                    call.free(cell, &tenant);
                    None
                },
            );
        }
    }

    /// The bytes asked for: any more would be redzone.
    unsafe fn usable_size(block: Block) -> usize {
        machine::natively(|| block_at(block.address()).map_or(0, |(_, tenant)| tenant.span.len()))
    }
}
