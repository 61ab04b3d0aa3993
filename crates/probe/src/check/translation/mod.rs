//! The checker as the translator's client.

mod strings;

use core::ops::ControlFlow::{Break, Continue};

use clearheap_alloc::address::{Address, Span};
use clearheap_malloc::Entry;
use clearheap_translate::{Access, Client, Escape, Mapping, Pc, Registers, Shadow, Unavailable};
use clearheap_wire::CodeAddress;
use clearheap_wire::check::{Action, GapKind, Obstacle};

use super::faults::{self, Deed};
use super::local::Local;
use super::memory::maps;
use super::send::sender;
use super::signals::actions;
use super::{exits, fork, machine, settings, stacks};
use crate::system::{PAGE, is_readable};
use crate::{modules, unwind};

pub fn start() -> Result<Shadow, Obstacle> {
    // SAFETY: the checker starts once, and each wrapper calls the routine that it stands in for.
    let started = unsafe { clearheap_translate::start(&Checker, &strings::find()) };
    started.map_err(|unavailable| match unavailable {
        Unavailable::Processor => Obstacle::Processor,
        Unavailable::Shadow => Obstacle::AddressSpace,
        Unavailable::Cache => Obstacle::ExecutableMemory,
    })
}

fn frame_of(registers: &Registers) -> unwind::Registers {
    let in_dwarf_order = [0, 2, 1, 3, 6, 7, 5, 4].into_iter().chain(8..16);
    machine::frame(registers.pc.0, in_dwarf_order.map(|number| registers.general[number]))
}

struct Checker;

impl Client for Checker {
    fn mapping(&self, pc: Pc) -> Option<Mapping> {
        let address = Address(pc.0 as usize);
        let object = modules::find_object(address);
        let segment = object.as_ref().and_then(|object| object.constant_code(address));
        let (span, volatile) = match segment {
            Some(Span { start, end }) => {
                (Span { start: start.align_down(PAGE), end: end.align_up(PAGE) }, false)
            }
            None => maps::each(|mapping| match mapping.span.contains(address) {
                false => Continue(()),
                true if !mapping.allows(b'r') || !mapping.allows(b'x') => Break(None),
                true => Break(Some((mapping.span, mapping.allows(b'w') || mapping.allows(b's')))),
            })?
            .break_value()??,
        };
        // PCRE2's generated code returns results in the flags.
        let conventional = object.is_some();
        // The loader has string routines of its own, which read past the ends of strings.
        let checked =
            !stacks::probe().contains(address) && !object.is_some_and(|it| it.is_loader());
        Some(Mapping {
            span: span.start.0 as u64..span.end.0 as u64,
            volatile,
            conventional,
            checked,
        })
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        let word = Address(address as usize);
        // SAFETY: it is readable, and a thread that would unmap it waits at the gate.
        let read = || unsafe { word.as_ptr::<u64>().read_volatile() };
        (word.is_aligned(8) && is_readable(word)).then(read)
    }

    fn bad_access(&self, access: &Access, registers: &Registers) {
        let shadow = settings::get().shadow;
        let Some(offending) = shadow.and_then(|it| it.first_forbidden(access.address, access.size))
        else {
            return;
        };
        let action = match (access.system_call, access.writes) {
            (None, false) => Action::Read,
            (None, true) => Action::Write,
            (Some(_), false) => Action::KernelRead,
            (Some(_), true) => Action::KernelWrite,
        };
        let (function, parameter) = access.system_call.unwrap_or_default();
        let frame = frame_of(registers);
        let span = Span::at(Address(access.address as usize), access.size as usize);
        let instruction = Some(CodeAddress(access.pc.0 as usize));
        Local::current().visit(&mut |thread| {
            let origin = thread.witness.origin(&frame, Entry::Malloc);
            let deed = Deed::new(action, span, Address(offending as usize), origin);
            faults::access(Deed { function, parameter, instruction, ..deed });
        });
    }

    fn escaped(&self, pc: Pc, why: Escape) {
        let kind = match why {
            Escape::CacheFull => GapKind::CacheFull,
            // The program is about to crash, unless its mappings could not be listed.
            Escape::NoCode if !is_readable(Address(pc.0 as usize)) => return,
            Escape::NoCode if maps::each(|_| Break(())).is_some() => return,
            Escape::NoCode | Escape::Instruction => GapKind::UnknownInstruction,
        };
        let frame = stacks::frame_at(CodeAddress(pc.0 as usize));
        Local::current().visit(&mut |_| sender().gap(kind, Some(frame)));
    }

    unsafe fn sigaction(&self, signal: i32, new: *const (), old: *mut ()) -> i64 {
        // SAFETY: the caller's promise.
        let new = unsafe { new.cast::<actions::Action>().as_ref() }.copied();
        match actions::change(signal, new) {
            Ok(previous) => {
                // SAFETY: the caller's promise.
                if let Some(old) = unsafe { old.cast::<actions::Action>().as_mut() } {
                    *old = previous;
                }
                0
            }
            Err(error) => -i64::from(error),
        }
    }

    fn exit(&self, status: i32, registers: &Registers) -> ! {
        exits::exit_from(&frame_of(registers), status)
    }

    fn fork(&self, fork: &dyn Fn() -> i64) -> i64 {
        fork::prepare();
        let result = fork();
        // SAFETY: it has been prepared.
        unsafe { if result == 0 { fork::child() } else { fork::parent() } };
        result
    }
}
