//! Interprets a module's call frame information (`.eh_frame`).

use core::slice;

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::CodeAddress;
use gimli::{
    BaseAddresses, CfaRule, CommonInformationEntry, EhFrame, EhFrameHdr, EhFrameOffset,
    EndianSlice, Evaluation, EvaluationResult, EvaluationStorage, NativeEndian, Operation, Piece,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow, Value,
};

use super::memory::StackMemory;
use super::registers::{FP, Registers, SP, call_before};
use super::rule::{Kind, Rule};
use crate::modules::{self, Module};

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// The rule for a frame at `address`, or `None` outside all modules.
#[cold]
pub fn rule(address: CodeAddress) -> Option<Rule> {
    let module = modules::containing(address);
    #[cfg(target_arch = "aarch64")]
    if sigreturn::is_at(address) {
        return Some(Rule::GENERAL);
    }
    let rule = with_row(module?, address, |row| Some(row.rule().unwrap_or(Rule::GENERAL)));
    Some(rule.unwrap_or(Rule::OUTERMOST))
}

/// The registers of the frame that called, or was interrupted by, the one with `registers`.
pub fn caller(registers: &Registers, memory: &mut StackMemory) -> Option<Registers> {
    let module = modules::containing(registers.address);
    #[cfg(target_arch = "aarch64")]
    if sigreturn::is_at(registers.address) {
        return sigreturn::interrupted(registers, memory);
    }
    with_row(module?, registers.address, |row| row.caller(registers, memory))
}

/// Small, for it lies on the program's stack. A signal's frame restores the most registers: 17 on
/// x86-64. A function on aarch64 saves up to 20.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl<'a> EvaluationStorage<Bytes<'a>> for Storage {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// What the tables say about one address.
struct Row<'a> {
    rules: &'a UnwindTableRow<usize, Storage>,
    common: &'a CommonInformationEntry<Bytes<'a>>,
    section: &'a EhFrame<Bytes<'a>>,
}

fn with_row<T>(
    module: &Module,
    address: CodeAddress,
    then: impl FnOnce(Row) -> Option<T>,
) -> Option<T> {
    // Neither section states its length.
    let to_module_end = |start| {
        let span = Span { start, end: module.span.end };
        // SAFETY: a thread is running the module's code, so it stays mapped. The parser reads only
        // what the linker's own offsets lead to.
        let bytes = || unsafe { slice::from_raw_parts(start.as_ptr(), span.len()) };
        module.span.contains(start).then(bytes)
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(module.unwind_index.0 as u64);
    let header = to_module_end(module.unwind_index)?;
    let index =
        EhFrameHdr::new(header, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;

    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut section = EhFrame::new(to_module_end(Address(start as usize))?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(gimli::Vendor::AArch64);
    }

    let address = address.0 as u64;
    let entry = |offset| section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok();
    let function = match search(header, module.unwind_index, address) {
        Some(at) => entry(EhFrameOffset(at - Address(start as usize)))?,
        None => {
            let table = index.table()?;
            table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?
        }
    };
    let mut context = UnwindContext::new_in();
    let rules = function.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    then(Row { rules, common: function.cie(), section: &section })
}

/// Where the entry lies of the last function that starts at or before `address`, if the index at
/// `start` has the usual encoding. gimli's search decodes each of its steps, and is much slower.
fn search(index: &[u8], start: Address, address: u64) -> Option<Address> {
    /// Version 1; then 4 bytes each for the section's place, the count, and the table's offsets.
    const USUAL: &[u8] = &[1, 0x1b, 0x03, 0x3b];
    let words = index.strip_prefix(USUAL)?.as_chunks().0;
    let [_, count, table @ ..] = words else { return None };
    let table = table.as_chunks().0.get(..u32::from_ne_bytes(*count) as usize)?;
    let at = |offset| start + i32::from_ne_bytes(offset) as usize;
    let after = table.partition_point(|&[function, _]| at(function).0 as u64 <= address);
    table[..after].last().map(|&[_, entry]| at(entry))
}

impl<'a> Row<'a> {
    /// `None` if it takes more than a rule can say.
    fn rule(&self) -> Option<Rule> {
        if self.common.is_signal_trampoline() || self.rules.register(Register(SP)).is_some() {
            return None;
        }
        let return_slot = match self.rules.register(self.common.return_address_register())? {
            RegisterRule::Undefined => return Some(Rule::OUTERMOST),
            RegisterRule::Offset(offset) => offset,
            _ => return None,
        };
        let fp_rule = self.rules.register(Register(FP)).unwrap_or(RegisterRule::SameValue);
        match (self.rules.cfa(), fp_rule) {
            (&CfaRule::RegisterAndOffset { register, offset }, fp_rule) => {
                let kind = match register.0 {
                    SP => Kind::FromSp,
                    FP => Kind::FromFp,
                    _ => return None,
                };
                let fp_slot = match fp_rule {
                    RegisterRule::SameValue => return_slot,
                    RegisterRule::Offset(offset) => offset,
                    _ => return None,
                };
                Rule::new(kind, offset, return_slot, fp_slot)
            }
            (&CfaRule::Expression(cfa), RegisterRule::Expression(fp_slot)) => {
                let (offset, Some(Operation::Deref { .. })) = self.fp_plus(cfa)? else {
                    return None;
                };
                matches!(self.fp_plus(fp_slot)?, (0, None)).then_some(())?;
                Rule::new(Kind::Realigned, offset, return_slot, return_slot)
            }
            _ => None,
        }
    }

    /// Matches `fp + offset` and at most one more operation.
    fn fp_plus(
        &self,
        code: UnwindExpression<usize>,
    ) -> Option<(i64, Option<Operation<Bytes<'a>>>)> {
        let mut operations = code.get(self.section).ok()?.operations(self.common.encoding());
        let mut next = || operations.next().ok();
        match (next()??, next()?, next()?) {
            (Operation::RegisterOffset { register: Register(FP), offset, .. }, last, None) => {
                Some((offset, last))
            }
            _ => None,
        }
    }

    fn caller(&self, callee: &Registers, memory: &mut StackMemory) -> Option<Registers> {
        let cfa = match *self.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.get(register.0)?.wrapping_add(offset as usize)
            }
            CfaRule::Expression(code) => self.evaluate(code, None, callee, memory)?,
        };
        let mut caller = callee.clone();
        caller.set(SP, cfa);
        for (register, rule) in self.rules.registers() {
            let value = match *rule {
                RegisterRule::Undefined => 0,
                RegisterRule::Offset(offset) => memory.read(Address(cfa) + offset as usize)?,
                RegisterRule::ValOffset(offset) => cfa.wrapping_add(offset as usize),
                RegisterRule::Register(other) => callee.get(other.0)?,
                RegisterRule::Expression(code) => {
                    let slot = self.evaluate(code, Some(cfa), callee, memory)?;
                    memory.read(Address(slot))?
                }
                RegisterRule::ValExpression(code) => {
                    self.evaluate(code, Some(cfa), callee, memory)?
                }
                _ => continue,
            };
            caller.set(register.0, value);
        }
        let resumes_at = caller.get(self.common.return_address_register().0)?;
        caller.address = match resumes_at {
            0 => return None,
            _ if self.common.is_signal_trampoline() => CodeAddress(resumes_at),
            _ => call_before(resumes_at),
        };
        Some(caller)
    }

    fn evaluate(
        &self,
        code: UnwindExpression<usize>,
        cfa: Option<usize>,
        registers: &Registers,
        memory: &mut StackMemory,
    ) -> Option<usize> {
        let code = code.get(self.section).ok()?.0;
        let mut evaluation = Evaluation::<_, Storage>::new_in(code, self.common.encoding());
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa as u64);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => {
                    return Some(evaluation.value_result()?.to_u64(u64::MAX).ok()? as usize);
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    let word = memory.read(Address(address as usize))?;
                    evaluation.resume_with_memory(Value::Generic(word as u64))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let word = registers.get(register.0)?;
                    evaluation.resume_with_register(Value::Generic(word as u64))
                }
                _ => return None,
            };
        }
    }
}

/// On aarch64 the code that a signal handler returns to has no tables, and is known by its bytes.
#[cfg(target_arch = "aarch64")]
mod sigreturn {
    use core::mem::offset_of;

    use super::{Address, CodeAddress, Registers, SP, StackMemory};
    use crate::system::is_readable;

    /// `mov x8, #139` (`rt_sigreturn`), then `svc #0`.
    const CODE: [u32; 2] = [0xd280_1168, 0xd400_0001];

    pub fn is_at(call: CodeAddress) -> bool {
        let start = Address(call.0) + 1;
        let readable = start.is_aligned(4) && is_readable(start) && is_readable(start + 4);
        // SAFETY: both instructions are aligned and readable.
        readable && unsafe { start.as_ptr::<[u32; 2]>().read() } == CODE
    }

    /// The kernel's frame is a `siginfo_t` and a `ucontext_t`, which has x0 to x30, sp and pc.
    pub fn interrupted(frame: &Registers, memory: &mut StackMemory) -> Option<Registers> {
        let context = frame.sp() + size_of::<libc::siginfo_t>();
        let saved = context + offset_of!(libc::ucontext_t, uc_mcontext.regs);
        let mut read = |index: u16| memory.read(saved + 8 * usize::from(index));
        let mut registers = Registers::at(CodeAddress(read(SP + 1)?));
        for number in 0..=SP {
            registers.set(number, read(number)?);
        }
        Some(registers)
    }
}
