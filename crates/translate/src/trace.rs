//! Decodes a *trace*: the instructions from some address up to the first jump or return. It runs on
//! past conditional branches and calls.

use alloc::vec::Vec;
use core::ops::Range;
use core::slice;

use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

use crate::assembler::{Condition, NOT_ZERO, RBP, Reg, ZERO};
use crate::mappings::{Entry, Known};
use crate::plan::{self, Touch};
use crate::{Client, Pc};

const MAX_STEPS: usize = 256;
/// Volatile code is compared whole each time, also when an early branch leaves it.
const MAX_VOLATILE_STEPS: usize = 24;

/// A stretch of the program's code.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    start: Pc,
    bytes: &'a [u8],
}

impl<'a> Text<'a> {
    /// # Safety
    ///
    /// `span` stays readable.
    pub unsafe fn mapped(span: &Range<u64>) -> Self {
        // SAFETY: by the caller's word.
        let bytes =
            unsafe { slice::from_raw_parts(span.start as _, (span.end - span.start) as usize) };
        Self::new(Pc(span.start), bytes)
    }

    pub fn new(start: Pc, bytes: &'a [u8]) -> Self {
        Self { start, bytes }
    }

    /// The bytes from `pc` on. There are none if it lies outside.
    pub fn from(self, pc: Pc) -> &'a [u8] {
        self.bytes.get(pc.0.wrapping_sub(self.start.0) as usize..).unwrap_or_default()
    }

    pub fn decoder(self) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes, self.start.0, DecoderOptions::NONE)
    }

    /// Moves a decoder of this text to `pc`, unless that lies outside.
    pub fn seek(self, decoder: &mut Decoder, pc: Pc) -> bool {
        decoder.set_ip(pc.0);
        decoder.set_position(pc.0.wrapping_sub(self.start.0) as usize).is_ok()
    }

    /// The bytes from `pc` on, without any `endbr64`.
    fn after_landing(self, pc: Pc) -> &'a [u8] {
        let code = self.from(pc);
        code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(code)
    }

    /// Whether the code at `pc` pushes a constant, as that which binds a function at its first call.
    fn binds(self, pc: Pc) -> bool {
        self.after_landing(pc).starts_with(&[0x68])
    }

    /// The word that the code at `pc` jumps through, if it is an entry of a procedure linkage table.
    fn linkage_word(self, pc: Pc) -> Option<u64> {
        let (code, rest) = (self.from(pc), self.after_landing(pc));
        let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest); // bnd
        let (distance, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
        let next = pc.0 + (code.len() - rest.len()) as u64;
        Some(next.wrapping_add_signed(i32::from_le_bytes(*distance).into()))
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    Next,
    /// Nowhere: it raises a signal.
    Trap,
    Jump(Pc),
    Branch(Condition, Pc),
    /// `loop` and `jrcxz`, which have only a short form.
    ShortBranch(Pc),
    /// `xbegin`. A transaction may always abort, and would at its first exit to the gate.
    Abort(Pc),
    /// `cmps` or `scas`, repeated while the condition holds. It becomes a loop, since its length
    /// is not known beforehand.
    Repeat(Condition),
    Call(Pc),
    /// A call to the address in a global word, be it by way of a linkage table's entry.
    CallThrough {
        word: u64,
        expected: Option<Pc>,
    },
    IndirectCall,
    IndirectJump,
    Return,
    SystemCall,
}

impl Flow {
    /// `None` for an instruction that cannot be translated.
    fn of(instruction: &Instruction, text: Text) -> Option<Self> {
        let target = Pc(instruction.near_branch_target());
        let through = |word| Self::CallThrough { word, expected: None };
        let is_repeated = instruction.has_repe_prefix() || instruction.has_repne_prefix();
        Some(match (instruction.flow_control(), instruction.code()) {
            (_, Code::INVALID) => return None,
            _ if instruction.memory_base() == Register::EIP => return None,
            (FlowControl::Next, _)
                if is_repeated
                    && instruction.is_string_instruction()
                    && instruction.rflags_modified() != 0 =>
            {
                Self::Repeat(if instruction.has_repe_prefix() { ZERO } else { NOT_ZERO })
            }
            (FlowControl::Next, _) => Self::Next,
            (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64) => Self::Jump(target),
            (FlowControl::ConditionalBranch, code) if code.is_jcc_short_or_near() => Self::Branch(
                Condition(code.condition_code() as u8 - ConditionCode::o as u8),
                target,
            ),
            (FlowControl::ConditionalBranch, _) => Self::ShortBranch(target),
            (_, Code::Call_rel32_64) => {
                text.linkage_word(target).map_or(Self::Call(target), through)
            }
            (_, Code::Call_rm64) if instruction.memory_base() == Register::RIP => {
                through(instruction.memory_displacement64())
            }
            (_, Code::Call_rm64) => Self::IndirectCall,
            (_, Code::Jmp_rm64) => Self::IndirectJump,
            (_, Code::Retnq | Code::Retnq_imm16) => Self::Return,
            (_, Code::Syscall) => Self::SystemCall,
            (_, Code::Xbegin_rel32) => Self::Abort(target),
            (FlowControl::Interrupt | FlowControl::Exception, _) => Self::Trap,
            _ => return None,
        })
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::CallThrough { .. } | Self::IndirectCall)
    }

    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Abort(_) | Self::IndirectJump | Self::Return)
    }
}

/// An instruction, and what the translation needs to know of it.
pub struct Step {
    pub instruction: Instruction,
    pub flow: Flow,
    /// The sets of registers that it needs, and that it may change.
    pub reads: u16,
    pub writes: u16,
    /// Where its displacement begins, if that is relative to `rip`.
    pub displacement_offset: u8,
    /// Whether other code can jump to its translation.
    pub is_label: bool,
    /// Whether `rbp` is a frame pointer here.
    pub framed: bool,
}

impl Step {
    pub fn pc(&self) -> Pc {
        Pc(self.instruction.ip())
    }

    pub fn next_pc(&self) -> Pc {
        Pc(self.instruction.next_ip())
    }
}

/// The buffers are kept from one trace to the next.
pub struct Trace {
    pub steps: Vec<Step>,
    /// The accesses that need a check, in the order of their steps.
    pub touches: Vec<Touch>,
    factory: InstructionInfoFactory,
}

impl Trace {
    /// Enough for any trace of volatile code.
    pub const VOLATILE_BYTES: usize = 15 * MAX_VOLATILE_STEPS;

    pub fn new() -> Self {
        Self { steps: Vec::new(), touches: Vec::new(), factory: InstructionInfoFactory::new() }
    }

    /// Decodes from `start`. The trace is empty if the first instruction cannot be translated.
    pub fn decode(&mut self, text: Text, start: Pc, mut framed: bool, known: &Known) {
        self.steps.clear();
        self.touches.clear();
        let volatile = known.mapping.volatile;
        let mut decoder = text.decoder();
        text.seek(&mut decoder, start);
        loop {
            let instruction = decoder.decode();
            let Some(flow) = Flow::of(&instruction, text) else { break };
            let mut step = Step {
                instruction,
                flow,
                reads: 0,
                writes: 0,
                displacement_offset: 0,
                // A trace that starts in the middle of this one then repeats only a little of it.
                is_label: flow.is_call() || matches!(flow, Flow::Repeat(_)),
                framed,
            };
            if instruction.memory_base() == Register::RIP {
                step.displacement_offset =
                    decoder.get_constant_offsets(&instruction).displacement_offset() as u8;
            }
            if !matches!(flow, Flow::Branch(..) | Flow::Jump(_) | Flow::Call(_) | Flow::Return) {
                self.analyse(&mut step, known.mapping.checked);
            }
            if step.writes & RBP.bit() != 0 {
                framed = self
                    .steps
                    .last()
                    .is_some_and(|last| sets_up_frame(&last.instruction, &instruction));
            }
            self.steps.push(step);

            let is_long = self.steps.len() == if volatile { MAX_VOLATILE_STEPS } else { MAX_STEPS };
            // A callee may rewrite the code that it returns to, or the call may become a jump.
            let ends_at_calls = volatile || !known.mapping.conventional;
            let is_last = !flow.falls_through()
                || matches!(flow, Flow::Trap)
                || ends_at_calls && flow.is_call();
            if is_long || is_last || known.entries.get(Entry::Body, Pc(decoder.ip())).is_some() {
                break;
            }
        }
        for index in 0..self.steps.len() {
            if let Flow::Jump(target) | Flow::Branch(_, target) = self.steps[index].flow
                && let Some(target) = self.step_at(target)
            {
                self.steps[target].is_label = true;
            }
        }
    }

    /// Notes where each call through a word would go now, unless that is about to change.
    pub fn expect_targets(&mut self, text: Text, client: &dyn Client) {
        for step in &mut self.steps {
            if let Flow::CallThrough { word, expected } = &mut step.flow {
                *expected =
                    client.word_at(*word).map(Pc).filter(|&pc| pc.0 != 0 && !text.binds(pc));
            }
        }
    }

    pub fn step_at(&self, pc: Pc) -> Option<usize> {
        self.steps.binary_search_by_key(&pc, Step::pc).ok()
    }

    fn analyse(&mut self, step: &mut Step, checked: bool) {
        let info = self.factory.info(&step.instruction);
        for used in info.used_registers() {
            let Some(register) = Reg::of(used.register()) else { continue };
            // Writing 32 bits clears the rest; a narrower write keeps it.
            if used.access() != OpAccess::Write || used.register().size() < 4 {
                step.reads |= register.bit();
            }
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                step.writes |= register.bit();
            }
        }
        if checked {
            let touches = info
                .used_memory()
                .iter()
                .filter_map(|used| plan::touch(self.steps.len(), step, used));
            self.touches.extend(touches);
        }
    }
}

/// Whether the two are `push rbp; mov rbp, rsp`.
fn sets_up_frame(first: &Instruction, second: &Instruction) -> bool {
    (first.code(), first.op0_register()) == (Code::Push_r64, Register::RBP)
        && (second.mnemonic(), second.op1_kind()) == (Mnemonic::Mov, OpKind::Register)
        && second.op1_register() == Register::RSP
}
