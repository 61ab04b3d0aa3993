//! Copies an instruction into the cache, where `rip` and `r11` are not what it expects.

use iced_x86::{Code, EncodingKind, Instruction, Register};

use crate::assembler::{RBX, RDI, RSI, Reg, SCRATCH};
use crate::emit::{Emitter, Scratch};
use crate::marks::{Mark, Place};
use crate::trace::Step;

const LEGACY_PREFIXES: [u8; 11] =
    [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];

/// An instruction's bytes, with room for one more.
#[derive(Clone, Copy)]
pub struct Encoded {
    bytes: [u8; 16],
    length: usize,
}

impl Encoded {
    /// The first `length` bytes of `code`.
    #[inline]
    pub fn new(code: &[u8], length: usize) -> Self {
        let bytes = code.first_chunk().copied().unwrap_or_else(|| {
            let mut bytes = [0; 16];
            bytes[..length].copy_from_slice(&code[..length]);
            bytes
        });
        Self { bytes, length }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Replaces its last byte.
    pub fn with_last(mut self, byte: u8) -> Self {
        self.bytes[self.length - 1] = byte;
        self
    }

    fn splice(&mut self, at: usize, removed: usize, inserted: &[u8]) {
        self.bytes.copy_within(at + removed..self.length, at + inserted.len());
        self.bytes[at..][..inserted.len()].copy_from_slice(inserted);
        self.length = self.length - removed + inserted.len();
    }

    fn prefixes(&self) -> usize {
        self.bytes.iter().take_while(|byte| LEGACY_PREFIXES.contains(byte)).count()
    }

    /// Drops its repeat prefixes.
    pub fn once(mut self) -> Self {
        while let Some(at) =
            self.bytes[..self.prefixes()].iter().position(|byte| matches!(byte, 0xf2 | 0xf3))
        {
            self.splice(at, 1, &[]);
        }
        self
    }

    /// Replaces the operand `[rip + displacement]` by `[base]`.
    fn rebase(&mut self, step: &Step, base: Reg) {
        let mod_rm = usize::from(step.displacement_offset) - 1;
        self.splice(mod_rm, 5, &[self.bytes[mod_rm] & 0x38 | base.0 & 7]);
        let (at, high) = (self.prefixes(), base.0 >> 3);
        let (first, second) = (self.bytes[at], self.bytes[at + 1]);
        match (step.instruction.encoding(), first) {
            (EncodingKind::Legacy, 0x40..=0x4f) => self.bytes[at] = first & !1 | high,
            (EncodingKind::Legacy, _) | (_, 0xc5) if high == 0 => {}
            (EncodingKind::Legacy, _) => self.splice(at, 0, &[0x41]),
            // The short VEX prefix has no bit for the base.
            (_, 0xc5) => self.splice(at, 2, &[0xc4, second & 0x80 | 0x41, second & 0x7f]),
            _ => self.bytes[at + 1] = second & !0x20 | (high ^ 1) << 5,
        }
    }
}

impl Emitter {
    /// `code` starts with the step's instruction.
    pub fn copy(&mut self, step: &Step, code: &[u8]) {
        if step.reads & SCRATCH.bit() != 0 && self.scratch != Scratch::Loaded {
            self.mark(Place::Before, step.pc());
            self.code.unspill(SCRATCH);
            self.scratch = Scratch::Loaded;
        }
        if step.instruction.memory_base() == Register::RIP {
            self.relative(step, code);
        } else {
            self.verbatim(step, Encoded::new(code, step.instruction.len()));
        }
        if step.writes & SCRATCH.bit() != 0 {
            self.mark(Place::BeforeSpill, step.next_pc());
            self.code.spill(SCRATCH);
            self.scratch = Scratch::Loaded;
        }
    }

    fn relative(&mut self, step: &Step, code: &[u8]) {
        let mut encoded = Encoded::new(code, step.instruction.len());
        let address = step.instruction.memory_displacement64();
        let distance = address.wrapping_sub(self.code.here().get() + encoded.length as u64);
        let Ok(distance) = i32::try_from(distance as i64) else {
            return self.far(step, encoded, address);
        };
        encoded.bytes[step.displacement_offset.into()..][..4]
            .copy_from_slice(&distance.to_le_bytes());
        self.verbatim(step, encoded);
    }

    #[inline]
    fn verbatim(&mut self, step: &Step, encoded: Encoded) {
        if self.copied_up_to != Some((self.code.here(), step.pc())) {
            self.mark(Place::Copied, step.pc());
        }
        self.append(encoded);
        self.copied_up_to = Some((self.code.here(), step.next_pc()));
    }

    pub fn append(&mut self, encoded: Encoded) {
        self.code.push_part(encoded.bytes, encoded.length);
    }

    /// Copies an instruction whose operand is too far from the cache for a displacement.
    fn far(&mut self, step: &Step, mut encoded: Encoded, address: u64) {
        let instruction = &step.instruction;
        self.mark(Place::Before, step.pc());
        if instruction.code() == Code::Lea_r64_m {
            return self
                .code
                .set(Reg::of(instruction.op0_register()).expect("a register"), address);
        }
        if step.reads & SCRATCH.bit() == 0 && !has_high_byte(instruction) {
            self.code.set(SCRATCH, address);
            self.scratch = Scratch::Unknown;
            encoded.rebase(step, SCRATCH);
            return self.append(encoded);
        }
        let is_free = |register: &Reg| (step.reads | step.writes) & register.bit() == 0;
        let base = [RSI, RDI, RBX].into_iter().find(is_free).expect("a free register");
        self.code.spill(base);
        self.marks.push(Mark { spilled: Some(base), ..self.mark_here(Place::Before, step.pc()) });
        self.code.set(base, address);
        encoded.rebase(step, base);
        self.append(encoded);
        self.mark(Place::Unknown, step.next_pc());
        self.code.unspill(base);
    }
}

/// Whether it names one of `ah` to `bh`, which rule out a REX prefix.
fn has_high_byte(instruction: &Instruction) -> bool {
    let registers = [instruction.op0_register(), instruction.op1_register()];
    registers.iter().any(|register| (Register::AH..=Register::BH).contains(register))
}
