//! The search for leaks, and the totals that end it.

mod blocks;
mod roots;
pub mod stop;

use core::mem;

use clearheap_malloc::Entry;
use clearheap_reach::{BlockId, Kind, Mark, Scan};
use clearheap_wire::check::{
    Amount, Finding, GapKind, Leak, LeakKind, Level, Listing, Occasion, Totals,
};

use self::blocks::{InUse, each_word};
use self::stop::{Stopped, World};
use super::heap::{self, Cell, Origin};
use super::local::{self, Local};
use super::mask::{self, STOP_SIGNAL};
use super::memory::pages::Pages;
use super::memory::{Room, Table};
use super::send::{self, sender};
use super::stacks::Frames;
use super::{faults, machine, settings};
use crate::unwind::{self, Registers};

/// Picks, from a frame and its callers, the innermost that is the program's.
pub type Chooser = fn(&mut dyn Iterator<Item = Registers>) -> Option<Registers>;

/// Scans and reports, and returns the status that the command wants the process to end with, if any.
/// After any occasion but a request, the other threads stay stopped.
///
/// `frame` is one that a signal has interrupted, unless there is a `chooser`. The caller runs
/// natively, outside the checker.
pub fn scan(occasion: Occasion, frame: &Registers, chooser: Option<Chooser>) -> Option<i32> {
    #[cfg(target_arch = "x86_64")]
    if occasion != Occasion::Request {
        // SAFETY: the thread runs natively, and never goes back to the code that it has left.
        unsafe { clearheap_translate::forget_spills() };
    }
    // A thread that waits for its turn must be able to stop for the one whose turn it is.
    let blocked = mask::block(0);
    mask::set(!mask::bit(STOP_SIGNAL));
    let turn = send::scan_lock().lock();
    let mut status = None;
    Local::current().visit(&mut |thread| {
        let world = World::stop();
        let chosen = chooser.and_then(|choose| choose(&mut unwind::callers(frame)));
        let red_zone = if chosen.is_some() { 0 } else { machine::RED_ZONE };
        let own = Stopped::caller(chosen.unwrap_or_else(|| frame.clone()));
        if settings::level() == Level::Contents {
            let origin = thread.witness.origin(&own.frame, Entry::Malloc);
            heap::cells().for_each(|cell| faults::inspect(cell, || origin));
        }

        let mut totals = count(occasion);
        let wanted = settings::get().options.listing != Listing::Nothing;
        let groups = wanted.then(|| search(&totals, &world, &own, red_zone));
        let has_runaway = world.has_runaway;
        if occasion == Occasion::Request {
            world.release();
        }

        let mut sender = sender();
        match groups {
            Some(Some(mut groups)) => {
                if has_runaway {
                    sender.gap(GapKind::RunningThread, None);
                }
                totals.scanned = true;
                groups.values().for_each(|group| group.report(&mut totals, &mut sender));
            }
            Some(None) => sender.gap(GapKind::NoScan, None),
            None => {}
        }
        sender.send_counts();
        sender.send(&Finding::Totals(totals));
        status = sender.wait();
    });
    if occasion == Occasion::Request {
        drop(turn);
        mask::set(blocked);
    } else {
        mem::forget(turn);
        local::disown_process();
    }
    status
}

fn add(amount: &mut Amount, more: Amount) {
    *amount = Amount { bytes: amount.bytes + more.bytes, blocks: amount.blocks + more.blocks };
}

fn one_block(bytes: usize) -> Amount {
    Amount { bytes: bytes as u64, blocks: 1 }
}

fn count(occasion: Occasion) -> Totals {
    let (allocated, none) = (local::allocated(), Amount::default());
    let mut in_use = none;
    heap::cells()
        .filter_map(Cell::live)
        .for_each(|block| add(&mut in_use, one_block(block.span.len())));
    Totals {
        occasion,
        allocated,
        frees: allocated.blocks.saturating_sub(in_use.blocks),
        in_use,
        scanned: false,
        definitely_lost: none,
        indirectly_lost: none,
        possibly_lost: none,
        still_reachable: none,
    }
}

/// The blocks of one kind that came from one stack.
#[derive(Clone, Copy, Default)]
struct Group {
    first: Option<(LeakKind, Origin)>,
    direct: Amount,
    indirect: Amount,
}

impl Group {
    fn report(&self, totals: &mut Totals, sender: &mut send::Sender) {
        let &Self { first: Some((kind, origin)), direct, indirect } = self else { return };
        let total = match kind {
            LeakKind::DefinitelyLost => &mut totals.definitely_lost,
            LeakKind::IndirectlyLost => &mut totals.indirectly_lost,
            LeakKind::PossiblyLost => &mut totals.possibly_lost,
            LeakKind::StillReachable => &mut totals.still_reachable,
        };
        add(total, direct);
        if is_listed(kind) {
            let frames = &mut Frames::new();
            let allocated = faults::call(origin, frames);
            sender.send(&Finding::Leak(Leak { kind, direct, indirect, allocated }));
        }
    }
}

fn is_listed(kind: LeakKind) -> bool {
    kind != LeakKind::StillReachable || settings::get().options.listing == Listing::All
}

fn search(totals: &Totals, world: &World, own: &Stopped, red_zone: usize) -> Option<Table<Group>> {
    if totals.in_use.blocks == 0 {
        return Some(Table::EMPTY);
    }
    let pages = Pages::open();
    let blocks = InUse::number(u32::try_from(totals.in_use.blocks).ok()? as usize, &pages)?;
    let mut marks = Room::filled(blocks.len(), Mark::default())?;
    let mut scan = Scan::new(&blocks, &mut marks);

    let others = world.threads().map(|thread| (thread, thread.frame.sp() - machine::RED_ZONE));
    let floors = others.chain([(own, own.frame.sp() - red_zone)]);
    let mut root = |word| scan.root(word);
    floors.clone().flat_map(|(thread, _)| thread.frame.values()).for_each(|&it| root(it as u64));
    // SAFETY: each part is readable.
    roots::each(&pages, floors, |part| unsafe { each_word(part, &mut root) })?;
    scan.finish();
    group(&blocks, &marks)
}

fn group(blocks: &InUse, marks: &[Mark]) -> Option<Table<Group>> {
    fn group_of(groups: &mut Table<Group>, kind: LeakKind, origin: Origin) -> Option<&mut Group> {
        let stack = if is_listed(kind) { origin.stack.0 } else { 1 };
        let group = groups.entry(u64::from(stack) << 2 | kind as u64)?;
        group.first.get_or_insert((kind, origin));
        Some(group)
    }
    let mut groups = Table::EMPTY;
    for (number, mark) in (0..).zip(marks) {
        let Some(block) = blocks.tenant(BlockId(number)) else { continue };
        let amount = one_block(block.span.len());
        let kind = match mark.kind() {
            Kind::DefinitelyLost => LeakKind::DefinitelyLost,
            Kind::PossiblyLost => LeakKind::PossiblyLost,
            Kind::StillReachable => LeakKind::StillReachable,
            Kind::IndirectlyLost { owner } => {
                if let Some(owner) = blocks.tenant(owner) {
                    let owners = group_of(&mut groups, LeakKind::DefinitelyLost, owner.allocated)?;
                    add(&mut owners.indirect, amount);
                }
                LeakKind::IndirectlyLost
            }
        };
        add(&mut group_of(&mut groups, kind, block.allocated)?.direct, amount);
    }
    Some(groups)
}
