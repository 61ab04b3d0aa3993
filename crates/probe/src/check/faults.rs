//! Works out what kind of fault a misuse is and which block it concerns, and reports it.

use core::ops::ControlFlow::{Break, Continue};

use clearheap_alloc::address::{Address, Span};
use clearheap_alloc::os::keeping_errno;
use clearheap_malloc::{Entry, Family, cxx};
use clearheap_wire::CodeAddress;
use clearheap_wire::check::{Action, Block, Call, Event, Fault, FaultKind, Finding, Frame, Region};

use super::heap::{Cell, Origin, Tenant, guard};
use super::memory::{maps, mix};
use super::send::{self, sender};
use super::stacks::{self, Frames};
use crate::modules::{self, Module};

/// What the program did.
#[derive(Clone, Copy)]
pub struct Deed {
    pub action: Action,
    pub span: Span,
    /// The first byte that it should not have touched.
    pub offending: Address,
    /// See [`Fault::function`] and [`Fault::parameter`].
    pub function: &'static str,
    pub parameter: &'static str,
    pub origin: Origin,
    /// The instruction, which may come a little after the innermost frame of `origin`.
    pub instruction: Option<CodeAddress>,
}

impl Deed {
    pub fn new(action: Action, span: Span, offending: Address, origin: Origin) -> Self {
        Self { action, span, offending, function: "", parameter: "", origin, instruction: None }
    }
}

/// Reports an access to forbidden bytes.
#[cold]
pub fn access(deed: Deed) {
    let holder = |address| Cell::at(address)?.tenant().filter(|it| it.span.contains(address));
    let tenant = holder(deed.span.start).or_else(|| nearest(deed.offending));
    report(kind_of_access(deed.offending, tenant), &deed, tenant, || Region::Heap, || true);
}

fn kind_of_access(offending: Address, tenant: Option<Tenant>) -> FaultKind {
    match tenant {
        Some(Tenant { freed: Some(_), .. }) => FaultKind::UseAfterFree,
        Some(tenant) if offending < tenant.span.start => FaultKind::HeapUnderflow,
        _ => FaultKind::HeapOverflow,
    }
}

/// The block that an access at `address` was most likely meant for.
fn nearest(address: Address) -> Option<Tenant> {
    let Cell { run, index } = Cell::at(address)?;
    let tenant = |index| run.cell(index).tenant();
    let below = (0..index).rev().find_map(tenant);
    let above = (index + 1..run.cell_count()).find_map(tenant);
    [below, tenant(index), above].into_iter().flatten().min_by_key(
        |&Tenant { span, freed, .. }| {
            let distance = match () {
                () if address < span.start => span.start - address,
                () if address >= span.end => address - span.end + 1,
                () => 0,
            };
            // Running off a block in use is likelier than running off a freed one.
            distance * if freed.is_some() { 16 } else { 1 }
        },
    )
}

/// Reports the bytes that have changed in a cell's redzones or in its freed block, if any.
pub fn inspect(cell: Cell, origin: impl FnOnce() -> Origin) {
    let Some(tenant) = cell.tenant() else { return };
    let Some(changed) = guard::first_changed(cell, &tenant) else { return };
    let deed = Deed::new(Action::EarlierWrite, Span::at(changed, 1), changed, origin());
    report(kind_of_access(changed, Some(tenant)), &deed, Some(tenant), || Region::Heap, || true);
}

fn free(address: Address, entry: Entry, origin: Origin) -> Deed {
    let deed = Deed::new(Action::Free, Span::at(address, 0), address, origin);
    Deed { function: entry.name(), ..deed }
}

/// Reports a free of an address at which no block in use starts.
#[cold]
pub fn bad_free(address: Address, entry: Entry, origin: Origin, sp: Address) {
    let tenant = nearest(address);
    let is_block = tenant.is_some_and(|tenant| tenant.span.start == address);
    let kind = if is_block { FaultKind::DoubleFree } else { FaultKind::InvalidFree };
    report(kind, &free(address, entry, origin), tenant, || region(address, sp), || true);
}

fn region(address: Address, sp: Address) -> Region {
    if Cell::at(address).is_some() {
        return Region::Heap;
    }
    if modules::find_object(address).is_some() {
        return Region::Module;
    }
    let is_in_stack = maps::each(|mapping| match mapping.span.contains(sp) {
        true => Break(mapping.span.contains(address)),
        false => Continue(()),
    });
    if is_in_stack == Some(Break(true)) { Region::Stack } else { Region::Unknown }
}

/// Reports a free by the wrong family, if both sides were seen.
#[cold]
pub fn mismatch(tenant: Tenant, entry: Entry, origin: Origin) {
    let is_real = || {
        let (c_side, other) = match (tenant.family, entry.family()) {
            (Family::Malloc, _) => (tenant.allocated, origin),
            (_, Family::Malloc) => (origin, tenant.allocated),
            _ => return true,
        };
        let [c_side, other] = [c_side, other].map(|it| stacks::calling_module(it.stack));
        let is_same = c_side.map(|it| it.number) == other.map(|it| it.number);
        !cxx::is_bypassed() && (is_same || !c_side.is_some_and(has_private_operators))
    };
    let deed = free(tenant.span.start, entry, origin);
    report(FaultKind::MismatchedFree, &deed, Some(tenant), || Region::Heap, is_real);
}

/// Whether the C++ runtime is linked into a module, whose operators then look like `malloc` and
/// `free`. Even a stripped one has the name of the exception that they throw.
fn has_private_operators(module: &Module) -> bool {
    const NAME: &[u8] = b"\0St9bad_alloc\0";
    let found = maps::each(|mapping| {
        let part = mapping.span.overlap(module.span);
        let is_constant = mapping.allows(b'r') && !mapping.allows(b'w') && !part.is_empty();
        // SAFETY: the part is readable.
        let search = || unsafe {
            libc::memmem(part.start.as_ptr(), part.len(), NAME.as_ptr().cast(), NAME.len())
        };
        if is_constant && !keeping_errno(search).is_null() { Break(()) } else { Continue(()) }
    });
    found == Some(Break(()))
}

/// The call that `origin` stands for, with its stack in `frames`.
pub fn call(origin: Origin, frames: &mut Frames) -> Call<'_> {
    let (function, stack) = frames.read(origin.stack);
    Call { function: function.name(), event: Event { thread: origin.thread.into(), stack } }
}

#[inline(never)]
fn report(
    kind: FaultKind,
    deed: &Deed,
    tenant: Option<Tenant>,
    region: impl FnOnce() -> Region,
    is_real: impl FnOnce() -> bool,
) {
    let &Deed { action, span, offending, function, parameter, origin, instruction } = deed;
    // Where a late write is noticed says nothing of where it came from.
    let stack = match (action, tenant) {
        (Action::EarlierWrite, Some(tenant)) => tenant.allocated.stack,
        _ => origin.stack,
    };
    let pair =
        tenant.filter(|_| kind == FaultKind::MismatchedFree).map_or(0, |it| it.family as u64);
    let what = u64::from(stack.0) << 32 | pair << 16 | (kind as u64) << 8 | action as u64;
    let mut sender = sender();
    let key = mix(what) ^ instruction.map_or(0, |address| address.0 as u64);
    let Some(number) = sender.count(key, is_real) else { return };

    let [own, allocated, freed] = &mut [(); 3].map(|()| Frames::new());
    let stack: &mut [Frame] = own.read(origin.stack).1;
    if let (Some(first), Some(instruction)) = (stack.first_mut(), instruction) {
        *first = stacks::frame_at(instruction);
    }
    sender.send(&Finding::Fault(Fault {
        number,
        kind,
        action,
        address: span.start,
        size: span.end - span.start,
        offending,
        function,
        parameter,
        event: Event { thread: origin.thread.into(), stack },
        block: tenant.map(|tenant| Block {
            address: tenant.span.start,
            size: tenant.span.len(),
            allocated: call(tenant.allocated, allocated),
            freed: tenant.freed.map(|origin| call(origin, freed)),
        }),
        region: region(),
    }));
    if let Some(status) = sender.wait() {
        send::exit(status);
    }
}
