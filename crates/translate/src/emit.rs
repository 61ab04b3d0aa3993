//! Writes the translation of a trace: its checks, its instructions and its branches.

use alloc::vec::Vec;

use iced_x86::{Instruction, OpKind, Register};

use crate::Pc;
use crate::assembler::{Arithmetic, Memory, NOT_ZERO, RAX, RBP, RCX, RSP, Reg, SCRATCH, Width};
use crate::cache::{Area, Cache, CacheAddress, Link};
use crate::calls::LoneGuard;
use crate::check::{self, Site};
use crate::exits::{Exit, Exits};
use crate::mappings::{Entries, Entry};
use crate::marks::{Mark, Marks, Place};
use crate::plan::{Check, Member};
use crate::relocate::Encoded;
use crate::tables::{Table, Tables, emit_guard};
use crate::thread::slot;
use crate::trace::{Flow, Step, Text, Trace};
use crate::{gate, syscall};

/// An entry that a branch wants.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub entry: Entry,
    pub pc: Pc,
    /// Whether `rbp` is a frame pointer there.
    pub framed: bool,
}

/// What the scratch register holds, at the end of the code that has been written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scratch {
    Unknown,
    /// The program's `r11`, as its slot does.
    Loaded,
    /// The number of the granule that this register points to. See [`Site::anchor`].
    Anchor(Reg),
}

pub struct Emitter {
    pub code: Area,
    pub marks: Marks,
    pub tables: Tables,
    /// The code that makes an indirect call by way of its table.
    pub call_look_up: CacheAddress,
    pub exits: Exits,
    pub sites: Vec<Site>,
    pub members: Vec<Member>,
    pub scratch: Scratch,
    /// Stands in for the shadow of a misaligned anchor. All its bits are set.
    pub poison: CacheAddress,
    /// See [`Mapping::conventional`](crate::Mapping::conventional).
    pub is_conventional: bool,
    /// The end of the last copied instruction, in the cache and in the program.
    pub copied_up_to: Option<(CacheAddress, Pc)>,
    /// The direct branches and the entries of the code that is being written.
    pub branches: Vec<(Link, Target)>,
    pub entries: Vec<(Entry, Pc, CacheAddress)>,
    pub lone_guards: Vec<LoneGuard>,
}

impl Emitter {
    /// Starts the cache with the code that all translations share.
    pub fn new(Cache { tables, mut code, stubs, marks, recoveries }: Cache) -> Self {
        let mut exits = Exits::new(stubs, gate::emit(&mut code));
        let tables = Tables::new(tables, |table| {
            let miss = code.here();
            if table == Table::Jumps {
                code.store(slot!(target), SCRATCH);
            }
            code.jump().point_to(exits.add(Exit::Miss(table)));
            miss
        });
        let poison = check::emit_poison(&mut code);
        let mut emitter = Self {
            call_look_up: code.here(),
            code,
            marks: Marks { marks, recoveries },
            tables,
            exits,
            sites: Vec::with_capacity(Exits::MOST),
            members: Vec::with_capacity(Exits::MOST),
            scratch: Scratch::Unknown,
            poison,
            is_conventional: true,
            copied_up_to: None,
            branches: Vec::new(),
            entries: Vec::new(),
            lone_guards: Vec::new(),
        };
        emitter.define_look_ups();
        emitter
    }

    pub fn mark_here(&self, place: Place, pc: Pc) -> Mark {
        Mark { start: self.code.here(), place, pushed: 0, spilled: None, pc }
    }

    pub fn mark(&mut self, place: Place, pc: Pc) {
        self.marks.push(self.mark_here(place, pc));
    }

    /// Marks code that has a word of its own on the stack.
    pub fn mark_pushed(&mut self, place: Place, pc: Pc) {
        self.marks.push(Mark { pushed: 8, ..self.mark_here(place, pc) });
    }

    pub fn exit(&mut self, exit: Exit) -> CacheAddress {
        self.exits.add(exit)
    }

    /// Emits an entry. It falls into the next one: a call's guard into the callee's entry, and every
    /// other into the body.
    pub fn entry(&mut self, entry: Entry, pc: Pc) {
        if let Entry::Guard(table) = entry {
            self.code.align_link(table.link_distance());
        }
        self.entries.push((entry, pc, self.code.here()));
        self.scratch = Scratch::Unknown;
        let table = match entry {
            Entry::Body => return,
            Entry::Callee => return self.callee(pc),
            Entry::Linked => return self.linked_guard(pc),
            Entry::Guard(table) => table,
        };
        match table {
            Table::Returns => self.mark_pushed(Place::Returned, pc),
            Table::Calls => self.mark_pushed(Place::Called, pc),
            Table::Jumps => {
                self.marks.push(Mark { spilled: Some(RCX), ..self.mark_here(Place::Jumped, pc) })
            }
        }
        emit_guard(&mut self.code, table, pc);
        match table {
            Table::Returns => self.code.pop_scratch(),
            Table::Calls => {}
            Table::Jumps => self.code.unspill(RCX),
        }
    }

    /// Emits the steps of a trace. Only its first is a label, unless `has_labels`.
    pub fn trace(&mut self, trace: &Trace, text: Text, checks: &[Check], has_labels: bool) {
        let mut checks = checks.iter().peekable();
        for (index, step) in trace.steps.iter().enumerate() {
            if step.is_label && has_labels && index > 0 {
                self.entry(Entry::Body, step.pc());
            }
            if let Flow::Repeat(_) = step.flow {
                self.mark(Place::Before, step.pc());
                self.direct([0xe3, 2, 0xeb, 5, 0xe9], Entry::Body, step.next_pc(), step); // jrcxz
            }
            while let Some(check) = checks.next_if(|check| check.pc == step.pc()) {
                self.check(check);
            }
            match step.flow {
                Flow::Next | Flow::Trap => self.copy(step, text.from(step.pc())),
                _ => self.branch(step, Encoded::new(text.from(step.pc()), step.instruction.len())),
            }
            if matches!(self.scratch, Scratch::Anchor(base) if step.writes & base.bit() != 0) {
                self.scratch = Scratch::Unknown;
            }
        }
        let last = trace.steps.last().expect("a step");
        if last.flow.falls_through() && (self.is_conventional || !last.flow.is_call()) {
            self.mark(Place::Before, last.next_pc());
            // The last instruction may have been the one that ends the frame.
            let framed = last.framed && last.writes & RBP.bit() == 0;
            self.jump_to(Target { entry: Entry::Body, pc: last.next_pc(), framed });
        }
    }

    fn branch(&mut self, step: &Step, encoded: Encoded) {
        // A branch that follows copied code is covered by its mark, unless it is padded.
        let is_plain =
            matches!(step.flow, Flow::Branch(..)) && Link(self.code.here() + 2).is_atomic();
        if !is_plain || self.copied_up_to != Some((self.code.here(), step.pc())) {
            self.mark(Place::Before, step.pc());
        }
        match step.flow {
            Flow::Next | Flow::Trap => {}
            Flow::Jump(target) => self.direct([0xe9], Entry::Body, target, step),
            Flow::Branch(condition, target) => {
                self.direct([0x0f, 0x80 | condition.0], Entry::Body, target, step)
            }
            Flow::ShortBranch(target) => {
                self.mark(Place::Unknown, step.pc());
                let length = encoded.len() as u32;
                self.code.align_link(length + 3);
                self.append(encoded.with_last(2));
                self.direct([0xeb, 5, 0xe9], Entry::Body, target, step);
            }
            Flow::Abort(target) => {
                self.code.set(RAX, 0);
                self.direct([0xe9], Entry::Body, target, step);
            }
            Flow::Repeat(condition) => {
                self.append(encoded.once());
                self.mark(Place::Unknown, step.pc());
                self.code.lea(RCX, Memory::at(RCX, -1));
                self.direct([0x0f, 0x80 | condition.0], Entry::Body, step.pc(), step);
            }
            Flow::Call(target) => self.direct_call(step, target),
            Flow::CallThrough { word, expected } => self.call_through(step, word, expected),
            Flow::IndirectCall => {
                self.push_return_address(step);
                self.load_target(&step.instruction, 8);
                self.indirect_call(step);
            }
            Flow::IndirectJump => {
                self.load_target(&step.instruction, 0);
                self.indirect_jump();
            }
            Flow::Return => self.ret(step.instruction.stack_pointer_increment() - 8),
            Flow::SystemCall => self.system_call(step, encoded),
        }
    }

    pub fn direct<const N: usize>(&mut self, opcode: [u8; N], entry: Entry, pc: Pc, step: &Step) {
        self.code.align_link(N as u32);
        let framed = step.framed && !step.flow.is_call();
        self.branches.push((self.code.branch(opcode), Target { entry, pc, framed }));
    }

    pub fn jump_to(&mut self, target: Target) {
        self.code.align_link(1);
        self.branches.push((self.code.jump(), target));
    }

    pub fn load_word_at(&mut self, address: u64) {
        self.code.set(SCRATCH, address);
        self.code.load(SCRATCH, Memory::at(SCRATCH, 0));
    }

    /// Loads the target of an indirect branch into the scratch register. The stack has `pushed` bytes
    /// more than the instruction expects.
    fn load_target(&mut self, instruction: &Instruction, pushed: i32) {
        if instruction.op0_kind() == OpKind::Register {
            return match Reg::of(instruction.op0_register()).expect("a register") {
                SCRATCH => self.code.unspill(SCRATCH),
                RSP => self.code.lea(SCRATCH, Memory::at(RSP, pushed)),
                register => self.code.load(SCRATCH, register),
            };
        }
        if instruction.memory_base() == Register::RIP {
            return self.load_word_at(instruction.memory_displacement64());
        }
        let base = Reg::of(instruction.memory_base());
        let shift = if base == Some(RSP) { pushed } else { 0 };
        let memory = Memory {
            base,
            index: Reg::of(instruction.memory_index()),
            scale: instruction.memory_index_scale() as u8,
            displacement: (instruction.memory_displacement32() as i32).wrapping_add(shift),
        };
        if memory.registers() & SCRATCH.bit() != 0 {
            self.code.unspill(SCRATCH);
        }
        match instruction.segment_prefix() {
            Register::FS => self.code.push(0x64_u8),
            Register::GS => self.code.push(0x65_u8),
            _ => {}
        }
        if instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32() {
            self.code.push(0x67_u8);
        }
        self.code.load(SCRATCH, memory);
    }

    /// Goes to the address in the scratch register.
    pub fn indirect_jump(&mut self) {
        self.code.spill(RCX);
        self.marks.push(Mark { spilled: Some(RCX), ..self.mark_here(Place::Jumped, Pc(0)) });
        let entry = self.tables.select(&mut self.code, Table::Jumps);
        self.code.jump_through(entry);
    }

    /// `syscall` destroys `rcx` and `r11` anyway.
    fn system_call(&mut self, step: &Step, encoded: Encoded) {
        self.code.load_word(RCX, RAX);
        self.code.set(SCRATCH, syscall::filter());
        self.code.op(
            Width::Dword,
            [0x0f, 0xb6],
            RCX.0,
            Memory { index: Some(SCRATCH), ..Memory::at(RCX, 0) },
        );
        let filtered = self.code.jump_unless_rcx_zero();
        let (call, length) = (self.code.here(), encoded.len() as u8);
        filtered.point_to(self.exit(Exit::SystemCall { pc: step.pc(), call, length }));
        self.mark(Place::Copied, step.pc());
        self.append(encoded);
        self.scratch = Scratch::Unknown;
    }

    /// Emits the comparison of volatile code with `original`, which it was translated from. It starts
    /// with room for a jump to a newer translation, and keeps the flags, which newer code may need.
    pub fn compare(&mut self, pc: Pc, original: &[u8]) {
        let changed = self.exit(Exit::Changed { pc, start: self.code.here() });
        self.mark(Place::Unknown, pc);
        self.code.save_flags();
        self.code.set_wide(SCRATCH, pc.0);
        let mut offset = 0;
        while offset < original.len() {
            // Every load is aligned, for the JVM runs a few traces with alignment checks on.
            let is_wide =
                (pc.0 as usize + offset).is_multiple_of(4) && original.len() - offset >= 4;
            let (opcode, width) = if is_wide { (0x81, 4) } else { (0x80, 1) };
            let (load, present) = (self.code.here(), Memory::at(SCRATCH, offset as i32));
            self.code.op(Width::Dword, [opcode], Arithmetic::Cmp as u8, present);
            original[offset..][..width].iter().for_each(|&byte| self.code.push(byte));
            offset += width;
            self.marks.recover(load, changed);
            self.code.jump_if(NOT_ZERO).point_to(changed);
        }
        self.code.restore_flags();
    }

    /// Points each direct branch at its target, or at an exit that will, and then lets other threads in.
    pub fn finish(&mut self, entries: &mut Entries) {
        self.entries.retain(|&(entry, pc, address)| {
            let is_new = entries.add(entry, pc, address);
            is_new && matches!(entry, Entry::Guard(_))
        });
        entries.lone_guards.append(&mut self.lone_guards);
        for (link, Target { entry, pc, framed }) in self.branches.drain(..) {
            let exit = || self.exits.add(Exit::Branch { link, entry, pc, framed });
            link.point_to(entries.get(entry, pc).unwrap_or_else(exit));
        }
        for (entry, pc, guard) in self.entries.drain(..) {
            if let Entry::Guard(table) = entry {
                self.tables.insert(table, pc, guard);
            }
        }
    }
}
