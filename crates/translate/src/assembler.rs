//! Encodes the few instructions that the translator adds. The program's own are copied.

use iced_x86::Register;

use crate::cache::{Area, CacheAddress, Hop, Link};
use crate::thread::spill_slot;

/// A general register, by its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u8);

pub const RAX: Reg = Reg(0);
pub const RCX: Reg = Reg(1);
pub const RDX: Reg = Reg(2);
pub const RBX: Reg = Reg(3);
pub const RSP: Reg = Reg(4);
pub const RBP: Reg = Reg(5);
pub const RSI: Reg = Reg(6);
pub const RDI: Reg = Reg(7);
/// The register that translated code owns. Compilers choose it last, and no call passes it.
pub const SCRATCH: Reg = Reg(11);

impl Reg {
    /// The 64-bit register that `register` is a part of.
    pub fn of(register: Register) -> Option<Self> {
        register.is_gpr().then(|| Self(register.full_register() as u8 - Register::RAX as u8))
    }

    pub fn number(self) -> usize {
        self.0.into()
    }

    /// Its place in a set of registers.
    pub fn bit(self) -> u16 {
        1 << self.0
    }
}

/// `[base + index * scale + displacement]`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub scale: u8,
    pub displacement: i32,
}

impl Memory {
    pub fn at(base: Reg, displacement: i32) -> Self {
        Self { base: Some(base), index: None, scale: 1, displacement }
    }

    /// An element of an array in the cache.
    pub fn element(array: CacheAddress, index: Reg, scale: u8) -> Self {
        Self { base: None, index: Some(index), scale, displacement: array.get() as i32 }
    }

    /// The set of registers that the address is made from.
    pub fn registers(self) -> u16 {
        self.base.map_or(0, Reg::bit) | self.index.map_or(0, Reg::bit)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(Reg),
    Memory(Memory),
    /// At this distance from the thread pointer.
    Thread(i32),
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Register(register)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Self::Memory(memory)
    }
}

/// The size of an instruction's operands, where the opcode leaves that open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Byte,
    Dword,
    Qword,
}

/// The low bits of a conditional jump's opcode.
#[derive(Clone, Copy, Debug)]
pub struct Condition(pub u8);

pub const NO_CARRY: Condition = Condition(3);
pub const ZERO: Condition = Condition(4);
pub const NOT_ZERO: Condition = Condition(5);
pub const ABOVE: Condition = Condition(7);

/// Operations of two operands, by their number in the opcode.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    Or = 1,
    And = 4,
    Sub = 5,
    Cmp = 7,
}

impl Area {
    /// An instruction with a ModRM byte, whose middle field is `reg`.
    #[inline]
    pub fn op<const N: usize>(
        &mut self,
        width: Width,
        opcode: [u8; N],
        reg: u8,
        rm: impl Into<Operand>,
    ) {
        let rm = rm.into();
        let (b, x) = match rm {
            Operand::Register(register) => (Some(register), None),
            Operand::Memory(memory) => (memory.base, memory.index),
            Operand::Thread(_) => {
                self.push(0x64_u8);
                (None, None)
            }
        };
        let high = |register: Option<Reg>| register.map_or(0, |register| register.0 >> 3);
        let rex = u8::from(width == Width::Qword) << 3 | reg >> 3 << 2 | high(x) << 1 | high(b);
        // Without a prefix, byte registers 4 to 7 are ah to bh.
        if rex != 0 || width == Width::Byte && matches!(rm, Operand::Register(Reg(4..))) {
            self.push(0x40 | rex);
        }
        self.push(opcode);
        self.mod_rm(reg, rm);
    }

    #[inline]
    pub fn mod_rm(&mut self, reg: u8, rm: Operand) {
        const SIB: u8 = 4;
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        let reg = (reg & 7) << 3;
        let Memory { base, index, scale, displacement } = match rm {
            Operand::Register(register) => return self.push(0xc0 | reg | register.0 & 7),
            Operand::Memory(memory) => memory,
            Operand::Thread(displacement) => {
                Memory { base: None, index: None, scale: 1, displacement }
            }
        };
        let base_bits = base.map_or(NO_BASE, |base| base.0 & 7);
        let (mode, length) = match displacement {
            _ if base.is_none() => (0x00, 4),
            0 if base_bits != NO_BASE => (0x00, 0),
            -128..128 => (0x40, 1),
            _ => (0x80, 4),
        };
        if index.is_some() || base.is_none() || base_bits == SIB {
            let index_bits = index.map_or(NO_INDEX, |index| index.0 & 7);
            self.push([mode | reg | SIB, (scale.ilog2() as u8) << 6 | index_bits << 3 | base_bits]);
        } else {
            self.push(mode | reg | base_bits);
        }
        self.push_part(displacement, length);
    }

    /// An instruction with a three-byte VEX prefix and two or three registers. `form` is the last
    /// byte of the prefix, without the register `vvvv`.
    pub fn vex(&mut self, map: u8, form: u8, opcode: u8, [reg, vvvv, rm]: [u8; 3]) {
        let extensions = !(reg >> 3 << 7 | rm >> 3 << 5) & 0xe0;
        self.push([0xc4, extensions | map, form | (!vvvv & 15) << 3, opcode]);
        self.mod_rm(reg, Reg(rm).into());
    }

    pub fn load(&mut self, to: Reg, from: impl Into<Operand>) {
        self.op(Width::Qword, [0x8b], to.0, from);
    }

    /// Loads 16 bits, and clears the rest.
    pub fn load_word(&mut self, to: Reg, from: impl Into<Operand>) {
        self.op(Width::Dword, [0x0f, 0xb7], to.0, from);
    }

    pub fn store(&mut self, to: Operand, from: Reg) {
        self.op(Width::Qword, [0x89], from.0, to);
    }

    /// Loads a constant, and keeps the flags.
    pub fn set(&mut self, to: Reg, value: u64) {
        match u32::try_from(value) {
            Ok(value) => {
                self.push_part(0x41_u8, usize::from(to.0 >> 3));
                self.push(0xb8 | to.0 & 7);
                self.push(value);
            }
            Err(_) => self.set_wide(to, value),
        }
    }

    /// Loads a constant in ten bytes, whatever it is.
    pub fn set_wide(&mut self, to: Reg, value: u64) {
        self.push([0x48 | to.0 >> 3, 0xb8 | to.0 & 7]);
        self.push(value);
    }

    pub fn lea(&mut self, to: Reg, memory: Memory) {
        self.op(Width::Qword, [0x8d], to.0, memory);
    }

    /// Drops `bytes` from the stack, and keeps the flags.
    pub fn drop_from_stack(&mut self, bytes: i32) {
        self.lea(RSP, Memory::at(RSP, bytes));
    }

    pub fn push_scratch(&mut self) {
        self.push([0x41, 0x50 | SCRATCH.0 & 7]);
    }

    pub fn pop_scratch(&mut self) {
        self.push([0x41, 0x58 | SCRATCH.0 & 7]);
    }

    /// Clears the bits that are not in `mask`.
    pub fn keep_bits(&mut self, register: Reg, mask: u32) {
        self.op(Width::Dword, [0x81], Arithmetic::And as u8, register);
        self.push(mask);
    }

    pub fn arithmetic(&mut self, operation: Arithmetic, to: Reg, from: impl Into<Operand>) {
        self.op(Width::Qword, [(operation as u8) << 3 | 3], to.0, from);
    }

    pub fn arithmetic_with(&mut self, operation: Arithmetic, to: impl Into<Operand>, value: i8) {
        self.op(Width::Qword, [0x83], operation as u8, to);
        self.push(value);
    }

    pub fn shift_right(&mut self, register: Reg, bits: u8) {
        self.op(Width::Qword, [0xc1], 5, register);
        self.push(bits);
    }

    /// It keeps the flags.
    pub fn rotate_right(&mut self, to: Reg, from: Reg, bits: u8) {
        self.vex(3, 0x83, 0xf0, [to.0, 0, from.0]); // rorx
        self.push(bits);
    }

    pub fn test(&mut self, one: Reg, other: Reg) {
        self.op(Width::Qword, [0x85], one.0, other);
    }

    /// Tests the bits of `mask`, in as few bytes as hold them.
    pub fn test_bits(&mut self, operand: impl Into<Operand>, mask: u32) {
        match u8::try_from(mask) {
            Ok(mask) => {
                self.op(Width::Byte, [0xf6], 0, operand);
                self.push(mask);
            }
            Err(_) => {
                self.op(Width::Dword, [0xf7], 0, operand);
                self.push(mask);
            }
        }
    }

    /// Puts the program's value of `register` away.
    pub fn spill(&mut self, register: Reg) {
        self.store(spill_slot(register), register);
    }

    /// Fetches the program's value of `register`.
    pub fn unspill(&mut self, register: Reg) {
        self.load(register, spill_slot(register));
    }

    /// Moves the arithmetic flags to `ax`, after spilling `rax`.
    pub fn save_flags(&mut self) {
        self.spill(RAX);
        self.push([0x9f_u8, 0x0f, 0x90, 0xc0]); // lahf; seto al
    }

    pub fn restore_flags(&mut self) {
        self.push([0x04_u8, 0x7f, 0x9e]); // add al, 127; sahf
        self.unspill(RAX);
    }

    /// A branch that has no target yet.
    pub fn branch<const N: usize>(&mut self, opcode: [u8; N]) -> Link {
        self.push(opcode);
        let link = Link(self.here());
        self.push(0_u32);
        link
    }

    pub fn jump(&mut self) -> Link {
        self.branch([0xe9])
    }

    pub fn jump_if(&mut self, condition: Condition) -> Link {
        self.branch([0x0f, 0x80 | condition.0])
    }

    pub fn hop_if(&mut self, condition: Condition) -> Hop {
        self.push([0x70 | condition.0, 0]);
        Hop(self.last_byte())
    }

    /// A jump that is taken unless `rcx` is zero. It keeps the flags.
    pub fn jump_unless_rcx_zero(&mut self) -> Link {
        self.branch([0xe3, 5, 0xe9])
    }

    pub fn jump_through(&mut self, operand: impl Into<Operand>) {
        self.op(Width::Dword, [0xff], 4, operand);
    }

    /// Makes the next instruction the target of `link`.
    pub fn land(&mut self, link: Link) {
        link.point_to(self.here());
    }

    /// Pads, so that a link at this distance from here can be changed while threads run it.
    pub fn align_link(&mut self, distance: u32) {
        if !Link(self.here() + distance).is_atomic() {
            self.push([0x0f_u8, 0x1f, 0x00]);
        }
    }

    /// Skips to a multiple of `alignment`. No thread may fall into the gap.
    pub fn align(&mut self, alignment: u64) {
        let here = self.here().get();
        self.push_part([0xcc_u8; 32], (here.next_multiple_of(alignment) - here) as usize);
    }
}
