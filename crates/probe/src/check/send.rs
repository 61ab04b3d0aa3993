//! Sends findings to the command, one thread at a time.

use core::mem::{self, ManuallyDrop};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use clearheap_alloc::os::lock::{Guard, Lock};
use clearheap_alloc::os::message::die;
use clearheap_wire::check::{Finding, Frame, Gap, GapKind, Repeated, Started};
use clearheap_wire::{CodeAddress, Message, Module};

use super::memory::Table;
use super::settings;
use crate::{link, modules, system};

static SESSION: AtomicPtr<Session> = AtomicPtr::new(null_mut());
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// What belongs to one process. The child of a `fork` finds it all zeroes, and so starts afresh.
struct Session {
    /// Held for the length of a scan.
    scan: Lock<()>,
    sender: Lock<Sender>,
}

pub struct Sender {
    line: link::Line,
    has_started: bool,
    /// The number of the newest module that has been announced.
    announced: usize,
    /// A bit for each kind of gap that has been sent.
    gaps: u32,
    numbered: u32,
    tallies: ManuallyDrop<Table<Tally>>,
    room: [usize; Finding::MAX_WORDS],
}

#[derive(Clone, Copy, Default)]
struct Tally {
    /// `None` if it is no fault after all.
    number: Option<u32>,
    count: u64,
    sent: u64,
}

/// The first call comes while there is one thread.
fn session() -> &'static Session {
    if SESSION.load(Relaxed).is_null() {
        let memory = system::map_for_this_process(size_of::<Session>())
            .unwrap_or_else(|_| die(format_args!("there is no memory to start the checker")));
        SESSION.store(memory.start.as_ptr(), Relaxed);
    }
    // SAFETY: it is mapped for good, and zeroes are a valid value.
    unsafe { &*SESSION.load(Relaxed) }
}

pub fn scan_lock() -> &'static Lock<()> {
    &session().scan
}

/// The caller is in the checker.
pub fn sender() -> Guard<'static, Sender> {
    let mut sender = session().sender.lock();
    if !mem::replace(&mut sender.has_started, true) {
        // The command looks at the program itself, as module 1.
        // SAFETY: `getauxval` has no preconditions.
        modules::containing(CodeAddress(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize));
        let (level, obstacle) = (settings::level(), settings::get().obstacle);
        let is_fork = HAS_STARTED.swap(true, Relaxed);
        let pid = rustix::process::getpid().as_raw_pid() as u32;
        sender.send(&Finding::Started(Started { pid, level, obstacle, is_fork }));
    }
    sender
}

impl Sender {
    pub fn send(&mut self, finding: &Finding) {
        self.line.with(|thread| {
            let known = mem::replace(&mut self.announced, modules::count());
            for module in modules::all().take_while(|module| module.number > known) {
                let &modules::Module { number, span, bias, path, build_id, .. } = module;
                let number = number as u32;
                thread.send(&Message::Module(Module { number, span, bias, path, build_id }));
            }
            thread.send(&finding.to_message(&mut self.room));
        });
        // The scan would take the addresses for pointers.
        if matches!(finding, Finding::Fault(_) | Finding::Crash(_)) {
            self.room.fill(0);
        }
    }

    /// Waits until the command has heard all, and returns the status that it wants the process to
    /// end with, if any.
    pub fn wait(&mut self) -> Option<i32> {
        let status =
            self.line.with(|thread| thread.wait_until_heard().then(|| thread.exit_status()));
        status.flatten().filter(|&status| status != 0).map(|status| status as i32)
    }

    pub fn gap(&mut self, kind: GapKind, frame: Option<Frame>) {
        let bit = 1 << kind as u32;
        if self.gaps & bit == 0 {
            self.gaps |= bit;
            self.send(&Finding::Gap(Gap { kind, frame }));
        }
    }

    /// Counts the fault that `key` stands for. If it is new and `is_real`, this returns its number.
    pub fn count(&mut self, key: u64, is_real: impl FnOnce() -> bool) -> Option<u32> {
        let mut spare = Tally::default();
        let tally = self.tallies.entry(key.max(1)).unwrap_or(&mut spare);
        tally.count += 1;
        if tally.count == 1 {
            tally.number = is_real().then_some(self.numbered);
            tally.sent = 1;
            self.numbered += u32::from(tally.number.is_some());
            return tally.number;
        }
        let repeated = tally.count.is_power_of_two().then(|| tally.unsent())??;
        self.send(&repeated);
        None
    }

    /// Sends the counts that have changed.
    pub fn send_counts(&mut self) {
        let mut tallies = mem::replace(&mut *self.tallies, Table::EMPTY);
        tallies.values().filter_map(Tally::unsent).for_each(|repeated| self.send(&repeated));
        *self.tallies = tallies;
    }
}

impl Tally {
    fn unsent(&mut self) -> Option<Finding<'static>> {
        let (number, count) = (self.number?, self.count);
        (mem::replace(&mut self.sent, count) != count)
            .then_some(Finding::Repeated(Repeated { number, count }))
    }
}

/// Ends the process, with no more ado.
pub fn exit(status: i32) -> ! {
    loop {
        // SAFETY: no code runs afterwards.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}
