//! The work behind the gate: what each exit from the cache asks for.

use alloc::vec::Vec;

use crate::assembler::{RAX, RCX, RSP, SCRATCH};
use crate::cache::{Cache, CacheAddress};
use crate::check::Site;
use crate::emit::{Emitter, Target};
use crate::exits::Exit;
use crate::flags::Liveness;
use crate::mappings::{Entry, Known, Mappings};
use crate::marks::Place;
use crate::plan::{self, Check, Shape};
use crate::syscall::Outcome;
use crate::tables::Table;
use crate::thread::State;
use crate::trace::{Text, Trace};
use crate::{Access, Client, Escape, Pc, Registers, Shadow, Substitute, native};

/// The ways into the cache from native code.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Acts as `ret`.
    pub ret: CacheAddress,
    /// Jumps to the address in the scratch register.
    pub jump: CacheAddress,
}

pub struct Translator {
    pub client: &'static dyn Client,
    pub shadow: Shadow,
    pub routines: Routines,
    pub mappings: Mappings,
    pub emitter: Emitter,
    trace: Trace,
    checks: Vec<Check>,
    substitutes: Vec<Substitute>,
    /// The bytes of a volatile trace, which another thread may be changing.
    original: Vec<u8>,
}

impl Translator {
    pub fn new(
        client: &'static dyn Client,
        shadow: Shadow,
        cache: Cache,
        substitutes: &[Substitute],
    ) -> Self {
        let mut emitter = Emitter::new(cache);
        let ret = emitter.code.here();
        emitter.ret(0);
        let jump = emitter.code.here();
        emitter.mark(Place::Unknown, Pc(0));
        emitter.indirect_jump();

        Self {
            client,
            shadow,
            routines: Routines { ret, jump },
            mappings: Mappings::default(),
            emitter,
            trace: Trace::new(),
            checks: Vec::new(),
            original: Vec::new(),
            substitutes: substitutes.to_vec(),
        }
    }

    /// Serves the exit that the thread has taken, and returns where it goes on.
    pub fn serve(&mut self, state: &mut State, is_backwards: bool) -> u64 {
        let number = state.registers[SCRATCH.number()] as u32;
        let (target, found) = match self.emitter.exits.get(number) {
            Exit::Branch { link, entry: Entry::Linked, pc, .. } if pc.0 != state.target => {
                link.point_to(self.emitter.call_look_up);
                return self.emitter.call_look_up.get();
            }
            Exit::Branch { link, entry, pc, framed } => {
                let target = Target { entry, pc, framed };
                (target, self.find(target).inspect(|&found| link.point_to(found)))
            }
            Exit::Miss(table) => {
                let pc = Pc(match table {
                    // SAFETY: the return has just read the top of the stack.
                    Table::Returns => unsafe {
                        (state.registers[RSP.number()] as *const u64).read_unaligned()
                    },
                    Table::Calls | Table::Jumps => state.target,
                });
                state.registers[SCRATCH.number()] = pc.0;
                let target = Target { entry: Entry::Guard(table), pc, framed: false };
                (target, self.find(target))
            }
            Exit::Changed { pc, start } => {
                let target = Target { entry: Entry::Body, pc, framed: false };
                // The comparison has saved the flags.
                state.arithmetic_flags = state.registers[RAX.number()];
                state.registers[RAX.number()] = state.spills[RAX.number()];
                (target, self.translate(target, true).inspect(|&newer| start.redirect(newer)))
            }
            Exit::Suspect { site } if self.emitter.has_room() => {
                let test = self.emitter.exact_test(site);
                self.emitter.exits.link(number).point_to(test);
                return test.get();
            }
            Exit::Suspect { site } => {
                let Site { check, resume, .. } = &self.emitter.sites[site as usize];
                self.client.escaped(check.pc, Escape::CacheFull);
                return resume.get();
            }
            Exit::Offence { site, resume } => {
                self.report(site, state, is_backwards);
                return resume.get();
            }
            Exit::SystemCall { pc, call, length } => {
                return match self.system_call(pc, state) {
                    Outcome::Pending => call.get(),
                    Outcome::Done => call.get() + u64::from(length),
                    Outcome::Leaves(function) => function as u64,
                };
            }
        };
        found.map_or_else(|why| self.escape(target, why, state), CacheAddress::get)
    }

    fn find(&mut self, target: Target) -> Result<CacheAddress, Escape> {
        self.translate(target, false)
    }

    /// Returns the entry, after writing whatever it lacks, or all of its body if that `is_stale`.
    fn translate(&mut self, target: Target, is_stale: bool) -> Result<CacheAddress, Escape> {
        let Target { entry, pc, framed } = target;
        let emitter = &mut self.emitter;
        let known = self.mappings.find(pc, self.client, &emitter.tables).ok_or(Escape::NoCode)?;
        if known.entries.is_empty() && emitter.has_room() {
            emitter.define_specials(known, &self.substitutes);
        }
        let older = known.entries.get(entry, pc);
        if let Some(found) = older.filter(|_| !is_stale) {
            return Ok(found);
        }
        if !emitter.has_room() {
            return Err(Escape::CacheFull);
        }
        let has_body = !is_stale && known.entries.get(Entry::Body, pc).is_some();
        let is_volatile = known.mapping.volatile;
        // SAFETY: a system call that takes the mapping away comes to the gate first.
        let mut text = unsafe { Text::mapped(&known.mapping.span) };
        if !has_body {
            if is_volatile {
                self.original.clear();
                self.original.extend_from_slice(
                    &text.from(pc)[..text.from(pc).len().min(Trace::VOLATILE_BYTES)],
                );
                text = Text::new(pc, &self.original);
            }
            self.trace.decode(text, pc, framed && !is_volatile, known);
            let end = self.trace.steps.last().ok_or(Escape::Instruction)?.next_pc();
            if known.mapping.conventional {
                self.trace.expect_targets(text, self.client);
            }
            if is_volatile {
                text = Text::new(pc, &self.original[..(end.0 - pc.0) as usize]);
            }
        }

        emitter.code.align(if entry == Entry::Body { 8 } else { 16 });
        if entry != Entry::Body {
            emitter.entry(entry, pc);
        }
        if let Entry::Linked | Entry::Guard(Table::Calls) = entry {
            emitter.entry(Entry::Callee, pc);
        }
        if has_body || is_volatile && entry != Entry::Body {
            emitter.mark(Place::Before, pc);
            emitter.jump_to(Target { entry: Entry::Body, ..target });
            emitter.code.align(8);
        }
        if !has_body {
            emitter.entry(Entry::Body, pc);
            emitter.is_conventional = known.mapping.conventional;
            let mut flags = Liveness::new(text, known.mapping.conventional);
            if is_volatile {
                emitter.compare(pc, text.from(pc));
            }
            plan::plan(&mut self.trace, &mut flags, &mut self.checks, &mut emitter.members);
            emitter.trace(&self.trace, text, &self.checks, !is_volatile);
        }
        let (.., found) = emitter.entries[0];
        emitter.finish(&mut known.entries);
        // Branches lead to the first translation, so that one leads straight to the newest.
        older.inspect(|first| first.redirect(found));
        Ok(found)
    }

    /// Undoes the first half of the branch to `target`, so that the thread can go on natively.
    fn escape(&self, target: Target, why: Escape, state: &mut State) -> u64 {
        self.client.escaped(target.pc, why);
        match target.entry {
            Entry::Body => {}
            Entry::Guard(Table::Jumps) => {
                state.registers[RCX.number()] = state.spills[RCX.number()]
            }
            Entry::Callee | Entry::Linked | Entry::Guard(_) => state.registers[RSP.number()] += 8,
        }
        state.registers[SCRATCH.number()] = state.spills[SCRATCH.number()];
        target.pc.0
    }

    fn report(&self, site: u32, state: &State, is_backwards: bool) {
        let check = &self.emitter.sites[site as usize].check;
        let registers = program_registers(check.pc, state);
        for member in check.members(&self.emitter.members) {
            let (offending, size) = (state.offending & member.bytes(), u64::from(member.size));
            let (address, size) = match check.shape {
                Shape::Repeated => {
                    let start = registers.general[check.memory.base.expect("rsi or rdi").number()];
                    let length = size.saturating_mul(registers.general[RCX.number()]);
                    let start =
                        if is_backwards { (start + size).saturating_sub(length) } else { start };
                    if self.shadow.first_forbidden(start, length).is_none() {
                        continue;
                    }
                    (start, length)
                }
                _ if offending == 0 => continue,
                Shape::Masked { lane, .. } | Shape::Packed { lane, .. } => {
                    let (first, lane) = (u64::from(offending.trailing_zeros()), u64::from(lane));
                    (state.address + first / lane * lane, lane)
                }
                Shape::Whole | Shape::Gather { .. } => {
                    let address = state.address + u64::from(member.offset);
                    // Its bytes may offend only as those of another member.
                    let overhangs = member.may_overhang() && address.is_multiple_of(size);
                    if overhangs && offending != member.bytes() && check.shape == Shape::Whole {
                        continue;
                    }
                    (address, size)
                }
            };
            let pc = Pc(check.pc.0 + u64::from(member.distance));
            let access = Access { pc, address, size, writes: member.writes, system_call: None };
            self.client.bad_access(&access, &registers);
        }
    }
}

impl Emitter {
    /// Writes the entries of a mapping whose bodies are no translations: the ways out of the cache,
    /// and the substitutes. A mapping loses them with all others if the program patches it.
    fn define_specials(&mut self, known: &mut Known, substitutes: &[Substitute]) {
        let ways_out = native::ways_out().map(|pc| (pc, None));
        let substitutes = substitutes.iter().map(|it| (it.function, Some(it.replacement)));
        for (pc, replacement) in substitutes.chain(ways_out) {
            if !known.mapping.span.contains(&pc.0) {
                continue;
            }
            self.code.align(16);
            for entry in [Entry::Linked, Entry::Callee, Entry::Body] {
                self.entry(entry, pc);
            }
            self.mark(Place::Before, pc);
            if let Some(replacement) = replacement {
                native::emit_call(&mut self.code, replacement);
            } else {
                self.code.set(SCRATCH, pc.0);
                self.code.jump_through(SCRATCH);
            }
            self.finish(&mut known.entries);
        }
    }

    fn has_room(&self) -> bool {
        self.code.has_room() && self.exits.has_room() && self.marks.has_room()
    }
}

/// The program's registers, for a thread in the gate that has borrowed none but the scratch register.
pub fn program_registers(pc: Pc, state: &State) -> Registers {
    let mut general = state.registers;
    general[SCRATCH.number()] = state.spills[SCRATCH.number()];
    Registers { pc, general }
}
