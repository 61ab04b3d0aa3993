//! Whether the program still needs its arithmetic flags. A check may destroy them where it does not.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

use crate::Pc;
use crate::trace::Text;

const ARITHMETIC: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// How many instructions are looked at before the flags are taken to be live.
const PATIENCE: u32 = 32;

pub struct Liveness<'a> {
    text: Text<'a>,
    decoder: Decoder<'a>,
    is_conventional: bool,
}

impl<'a> Liveness<'a> {
    /// Anything outside `text` is taken to need the flags.
    pub fn new(text: Text<'a>, is_conventional: bool) -> Self {
        Self { text, decoder: text.decoder(), is_conventional }
    }

    pub fn is_live(&mut self, pc: Pc) -> bool {
        self.reads(pc, ARITHMETIC, &mut { PATIENCE })
    }

    /// Whether some path from `pc` reads one of `flags` before writing it.
    fn reads(&mut self, mut pc: Pc, mut flags: u32, patience: &mut u32) -> bool {
        let mut instruction = Instruction::default();
        while *patience > 0 && self.text.seek(&mut self.decoder, pc) {
            *patience -= 1;
            self.decoder.decode_out(&mut instruction);
            if instruction.is_invalid() || instruction.rflags_read() & flags != 0 {
                return true;
            }
            if always_writes(&instruction) {
                flags &= !instruction.rflags_modified();
            }
            if flags == 0 {
                return false;
            }
            pc = Pc(instruction.next_ip());
            let target = Pc(instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => {}
                FlowControl::UnconditionalBranch => pc = target,
                FlowControl::ConditionalBranch if !self.reads(target, flags, patience) => {}
                // No calling convention passes flags. Compilers do keep them across a switch.
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::Return => {
                    return !self.is_conventional;
                }
                _ => return true,
            }
        }
        true
    }
}

/// A shift or a repeat whose count is zero leaves the flags alone.
fn always_writes(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr => instruction.op1_kind() != OpKind::Register,
        Shld | Shrd => instruction.op2_kind() != OpKind::Register,
        _ => !instruction.is_string_instruction(),
    }
}
