//! Decides which accesses of a trace are checked, which of them share a check, and where it goes.

use alloc::vec::Vec;
use core::ops::Range;

use iced_x86::{Code, CodeSize, Instruction, Mnemonic, OpAccess, OpKind, Register, UsedMemory};

use crate::Pc;
use crate::assembler::{Memory, RBP, RSP, Reg, SCRATCH};
use crate::flags::Liveness;
use crate::trace::{Flow, Step, Trace};

/// The bytes that one test of the shadow can cover.
const WINDOW: i64 = 32;
/// A larger displacement is likely an address itself, with the register as an offset from it.
pub const NEAR: Range<i32> = -0x1_0000..0x1_0000;

/// An access that needs a check.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub step: u16,
    pub memory: Memory,
    pub size: u8,
    pub writes: bool,
    pub shape: Shape,
}

/// Which bytes an access touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// All `size` of them.
    Whole,
    /// The lanes, of `lane` bytes each, that a register selects.
    Masked { mask: Register, lane: u8 },
    /// As many of the first lanes as the register selects.
    Packed { mask: Register, lane: u8 },
    /// `size` bytes for each selected index of a vector.
    Gather { mask: Register, indices: Register, index_size: u8, lanes: u8 },
    /// `size` bytes, `rcx` times over.
    Repeated,
}

/// One of the accesses of a check.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The distance of its instruction from the check's.
    pub distance: u16,
    /// The distance of its first byte from the check's address.
    pub offset: u8,
    pub size: u8,
    pub writes: bool,
}

impl Member {
    /// Whether it may be partly forbidden if it is aligned. Word-at-a-time code reads the aligned
    /// word that holds the end of its data.
    pub fn may_overhang(&self) -> bool {
        !self.writes && self.size >= 4 && self.size.is_power_of_two()
    }

    /// A bit for each of its bytes, counted from the check's address.
    pub fn bytes(&self) -> u64 {
        u64::MAX >> (64 - self.size) << self.offset
    }
}

/// One test of the shadow, for one or more accesses.
#[derive(Clone, Debug)]
pub struct Check {
    /// The instruction that it comes before.
    pub pc: Pc,
    pub memory: Memory,
    pub shape: Shape,
    /// What the address is most likely a multiple of.
    pub alignment: u8,
    pub saves_flags: bool,
    /// Its part of the list of all members.
    pub members: Range<u32>,
}

impl Check {
    pub fn members<'a>(&self, all: &'a [Member]) -> &'a [Member] {
        &all[self.members.start as usize..self.members.end as usize]
    }

    /// The register that the address is a little way from, if it can be an anchor.
    pub fn near_base(&self) -> Option<Reg> {
        let is_plain = self.shape == Shape::Whole && !self.saves_flags && is_near_base(self.memory);
        self.memory.base.filter(|&base| is_plain && base != SCRATCH)
    }

    /// Whether that register most likely starts a granule.
    pub fn is_structure(&self) -> bool {
        self.alignment == 8 && self.memory.displacement % 8 == 0
    }
}

fn is_near_base(memory: Memory) -> bool {
    memory.index.is_none() && NEAR.contains(&memory.displacement)
}

/// An index that is not scaled may be the pointer.
fn is_global(memory: Memory) -> bool {
    memory.base.is_none() && (memory.index.is_none() || memory.scale > 1)
}

/// The access that `used` describes, unless it cannot reach forbidden memory.
pub fn touch(index: usize, step: &Step, used: &UsedMemory) -> Option<Touch> {
    let instruction = &step.instruction;
    let memory = Memory {
        base: Reg::of(used.base()),
        index: Reg::of(used.index()),
        scale: used.scale() as u8,
        displacement: used.displacement() as i32,
    };
    let is_gather = used.vsib_size() != 0;
    let is_local = memory.base == Some(RSP)
        || step.framed && memory.base == Some(RBP) && memory.displacement < 0
        || matches!(instruction.mnemonic(), Mnemonic::Leave | Mnemonic::Enter);
    let is_unusual = matches!(used.segment(), Register::FS | Register::GS)
        || used.address_size() != CodeSize::Code64
        || used.access() == OpAccess::NoMemAccess
        || has_hidden_offset(instruction);
    if is_global(memory) && !is_gather || is_local || is_unusual {
        return None;
    }

    let is_string = instruction.is_string_instruction();
    let operand = if is_string { instruction.memory_size() } else { used.memory_size() };
    let (size, lane) = (operand.size().min(64) as u8, operand.element_size() as u8);
    let mask = match instruction.mnemonic() {
        Mnemonic::Vmaskmovps
        | Mnemonic::Vmaskmovpd
        | Mnemonic::Vpmaskmovd
        | Mnemonic::Vpmaskmovq => instruction.op1_register(),
        Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu => instruction.op2_register(),
        Mnemonic::Maskmovq => return None,
        _ if is_gather && !instruction.has_op_mask() => instruction.op2_register(),
        _ => instruction.op_mask(),
    };
    let shape = if is_gather {
        let (indices, index_size) = (used.index(), used.vsib_size() as u8);
        let data = [instruction.op0_register(), instruction.op1_register()];
        let data = data.into_iter().find(|register| register.is_vector_register())?;
        let lanes = (indices.size() as u8 / index_size).min(data.size() as u8 / size);
        Shape::Gather { mask, indices, index_size, lanes }
    } else if is_string && matches!(step.flow, Flow::Next) && has_repeat_prefix(instruction) {
        Shape::Repeated
    } else if mask == Register::None {
        Shape::Whole
    } else if is_packing(instruction.mnemonic()) {
        Shape::Packed { mask, lane }
    } else if instruction.op0_kind() == OpKind::MemorySegRDI {
        Shape::Masked { mask, lane: 1 }
    } else {
        Shape::Masked { mask, lane }
    };
    let writes = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
    (size > 0).then_some(Touch { step: index as u16, memory, size, writes, shape })
}

fn has_repeat_prefix(instruction: &Instruction) -> bool {
    instruction.has_repe_prefix() || instruction.has_repne_prefix()
}

/// Whether the instruction adds something to its operand's address.
fn has_hidden_offset(instruction: &Instruction) -> bool {
    use Mnemonic::{Bt, Btc, Btr, Bts, Xlatb};
    match instruction.mnemonic() {
        Bt | Btc | Btr | Bts => instruction.op1_kind() == OpKind::Register,
        mnemonic => mnemonic == Xlatb,
    }
}

fn is_packing(mnemonic: Mnemonic) -> bool {
    use Mnemonic as M;
    matches!(mnemonic, M::Vcompresspd | M::Vcompressps | M::Vexpandpd | M::Vexpandps)
        || matches!(mnemonic, M::Vpcompressb | M::Vpcompressw | M::Vpcompressd | M::Vpcompressq)
        || matches!(mnemonic, M::Vpexpandb | M::Vpexpandw | M::Vpexpandd | M::Vpexpandq)
}

/// Replaces `checks` by those of a trace, in the order of their instructions. Its touches are used up.
pub fn plan(
    trace: &mut Trace,
    flags: &mut Liveness,
    checks: &mut Vec<Check>,
    members: &mut Vec<Member>,
) {
    let Trace { steps, touches, .. } = trace;
    checks.clear();
    drop_tables(steps, touches);
    let mut rest = &mut touches[..];
    while let Some(&first) = rest.first() {
        let (memory, alignment, count) = match first.shape {
            Shape::Whole => gather_group(steps, rest),
            _ => (first.memory, 1, 1),
        };
        let group;
        (group, rest) = rest.split_at_mut(count);

        let (step, saves_flags) = place(steps, &first, flags);
        let pc = steps[step].pc();
        let start = members.len() as u32;
        members.extend(group.iter().map(|touch| Member {
            distance: (steps[usize::from(touch.step)].pc().0 - pc.0) as u16,
            offset: (touch.memory.displacement - memory.displacement) as u8,
            size: touch.size,
            writes: touch.writes,
        }));
        let members = start..members.len() as u32;
        checks.push(Check { pc, memory, shape: first.shape, alignment, saves_flags, members });
    }
    checks.sort_unstable_by_key(|check| check.pc);
}

/// Drops the touches of global arrays whose addresses the trace has just loaded, as a `switch` does.
fn drop_tables(steps: &[Step], touches: &mut Vec<Touch>) {
    let (mut tables, mut next) = (0, 0);
    touches.retain(|&Touch { step, memory, shape, .. }| {
        for (passed, following) in steps[next..step.into()].iter().zip(&steps[next + 1..]) {
            let instruction = &passed.instruction;
            tables = if passed.flow.is_call() { 0 } else { tables & !passed.writes };
            if instruction.code() == Code::Lea_r64_m && instruction.is_ip_rel_memory_operand() {
                tables |= passed.writes;
            }
            if following.is_label {
                tables = 0;
            }
        }
        next = step.into();
        let is_table = memory.base.is_some_and(|base| tables & base.bit() != 0);
        !(is_table && shape == Shape::Whole && is_global(Memory { base: None, ..memory }))
    });
}

/// Moves the touches that can share a check with the first one to the front. Returns the check's
/// address, its likely alignment and the number of touches.
fn gather_group(steps: &[Step], touches: &mut [Touch]) -> (Memory, u8, usize) {
    let first = touches[0];
    let start = usize::from(first.step);
    let reach = start
        + (start..steps.len() - 1).take_while(|&step| carries(steps, step, first.memory)).count();
    let near = touches.partition_point(|touch| usize::from(touch.step) <= reach);
    let has_same_registers = |touch: &Touch| {
        let moved = Memory { displacement: first.memory.displacement, ..touch.memory };
        touch.shape == Shape::Whole && moved == first.memory
    };
    // A register through which whole words are reached points to a structure, and is aligned.
    let is_word =
        |touch: &Touch| matches!(touch.size, 8 | 16) && touch.memory.displacement % 8 == 0;
    let is_structure = is_near_base(first.memory)
        && first.size <= 16
        && touches[..near].iter().any(|touch| has_same_registers(touch) && is_word(touch));

    let extent = |touch: &Touch| {
        let start = i64::from(touch.memory.displacement);
        (if is_structure { start & !7 } else { start }, start + i64::from(touch.size))
    };
    let ((mut low, mut high), mut count) = (extent(&first), 1);
    for index in 1..near {
        let (start, end) = extent(&touches[index]);
        let fits = match is_structure {
            true => high.max(end) - low.min(start) <= WINDOW,
            false => (start, end) == (low, high),
        };
        if fits && has_same_registers(&touches[index]) {
            (low, high) = (low.min(start), high.max(end));
            touches[count..=index].rotate_right(1);
            count += 1;
        }
    }
    let alignment = match first.size {
        _ if is_structure => 8,
        size @ (2 | 4 | 8) => size,
        _ => 1,
    };
    (Memory { displacement: low as i32, ..first.memory }, alignment, count)
}

/// Whether `step` is the only way to the next one, always leads there, and keeps `memory`'s address.
fn carries(steps: &[Step], step: usize, memory: Memory) -> bool {
    matches!(steps[step].flow, Flow::Next)
        && steps[step].writes & memory.registers() == 0
        && !steps[step + 1].is_label
}

/// The step that the check of `touch` comes before, and whether the flags are live there.
fn place(steps: &[Step], touch: &Touch, flags: &mut Liveness) -> (usize, bool) {
    let own = usize::from(touch.step);
    let earlier = (0..own)
        .rev()
        .take_while(|&step| touch.shape == Shape::Whole && carries(steps, step, touch.memory));
    // Going backwards, the flags can only die at an instruction that writes them.
    let earlier = earlier.filter(|&step| steps[step].instruction.rflags_modified() != 0);
    let dead = [own].into_iter().chain(earlier).find(|&step| !flags.is_live(steps[step].pc()));
    dead.map_or((own, true), |step| (step, false))
}
