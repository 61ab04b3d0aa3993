//! Tells the command of a signal that is about to kill the process.

use core::ops::ControlFlow::{Break, Continue};

use clearheap_alloc::address::{Address, Span};
use clearheap_malloc::Entry;
use clearheap_wire::CodeAddress;
use clearheap_wire::check::{Action, Crash, Finding};
use libc::{SIGBUS, SIGSEGV, siginfo_t, ucontext_t};

use crate::check::faults::{self, Deed};
use crate::check::heap::Cell;
use crate::check::local::Local;
use crate::check::machine;
use crate::check::memory::maps;
use crate::check::send::sender;
use crate::check::stacks::Frames;
use crate::system::is_readable;

/// An access this close to the stack pointer is taken for one to the function's own frame.
const FRAME_REACH: usize = 64 << 10;

/// `is_fault` says whether the processor raised it.
pub fn report(info: &siginfo_t, context: &ucontext_t, is_fault: bool) {
    let is_memory = is_fault && matches!(info.si_signo, SIGSEGV | SIGBUS);
    // SAFETY: the kernel sets the field for a fault, unless it does not know the address.
    let address = Address::of(unsafe { info.si_addr() });
    let frame = machine::interrupted(context);
    let pc = Address(frame.address().0);
    let address = match info.si_code {
        _ if !is_fault => None,
        // The processor names no address that cannot exist.
        libc::SI_KERNEL => Some(pc).filter(|&pc| !is_readable(pc)),
        _ => Some(address),
    };
    let is_jump = is_memory && address == Some(pc);
    // Above a sound stack pointer it is a run off the stack's other end.
    let sp = frame.sp();
    let is_in_frame = address
        .is_some_and(|it| it.0.abs_diff(sp.0) < FRAME_REACH && (it < sp || !is_readable(sp)));
    let (writes, size) = match is_memory && !is_jump {
        true => (machine::was_writing(context), machine::access_size(frame.address())),
        false => (None, 0),
    };
    Local::current().visit(&mut |thread| {
        let caller = machine::caller_of_wild(context).filter(|it| is_jump && is_code(it.address()));
        let origin = thread.witness.origin(caller.as_ref().unwrap_or(&frame), Entry::Malloc);
        // The middle of a huge block has no shadow once it is freed, and faults instead.
        if let Some(address) = address.filter(|_| is_memory)
            && Cell::at(address).and_then(Cell::tenant).is_some_and(|it| it.freed.is_some())
        {
            let action = if writes == Some(true) { Action::Write } else { Action::Read };
            faults::access(Deed::new(action, Span::at(address, size.max(1)), address, origin));
        }
        let (signal, frames) = (info.si_signo as u32, &mut Frames::new());
        let mut event = faults::call(origin, frames).event;
        if is_jump && caller.is_none() {
            event.stack = &[];
        }
        let mut sender = sender();
        sender.send(&Finding::Crash(Crash {
            signal,
            is_fault,
            is_jump,
            is_in_frame,
            address,
            writes,
            size,
            event,
        }));
        sender.wait();
    });
}

fn is_code(CodeAddress(address): CodeAddress) -> bool {
    let found = maps::each(|mapping| match mapping.span.contains(Address(address)) {
        true => Break(mapping.allows(b'x')),
        false => Continue(()),
    });
    found == Some(Break(true))
}
