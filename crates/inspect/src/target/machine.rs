//! What differs between processors: the size of a word, and where the registers are.

use object::elf;
use serde::Serialize;

use super::{Reader, Target};
use crate::address::Address;
use crate::elf::ElfFile;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Machine {
    X86_64,
    I386,
    Aarch64,
}

impl Machine {
    pub(super) fn of(file: &ElfFile) -> Result<Self> {
        const EI_CLASS: usize = 4;
        let wide = file.bytes.get(EI_CLASS) == Some(&elf::ELFCLASS64.0);
        match (file.kind_and_machine(), wide) {
            (Some((_, elf::EM_X86_64)), true) => Ok(Self::X86_64),
            (Some((_, elf::EM_386)), false) => Ok(Self::I386),
            (Some((_, elf::EM_AARCH64)), true) => Ok(Self::Aarch64),
            _ => Err(Error::Machine(file.path.clone())),
        }
    }

    pub fn word_size(self) -> u64 {
        if self == Self::I386 { 4 } else { 8 }
    }

    /// The `index`th word of `bytes`.
    #[inline]
    pub fn word(self, bytes: &[u8], index: usize) -> u64 {
        match self {
            Self::I386 => u32::from_le_bytes(bytes.as_chunks().0[index]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[index]),
        }
    }

    /// The first `N` words of `bytes`.
    #[inline]
    pub fn words<const N: usize>(self, bytes: &[u8]) -> [u64; N] {
        std::array::from_fn(|index| self.word(bytes, index))
    }

    /// All the whole words of `bytes`.
    pub fn all_words(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        (0..bytes.len() / self.word_size() as usize).map(move |index| self.word(bytes, index))
    }

    /// Looks up `key` in the auxiliary vector, which the kernel hands to a new program.
    pub(super) fn auxiliary(self, vector: &[u8], key: u64) -> Option<u64> {
        let mut pairs =
            vector.chunks_exact(2 * self.word_size() as usize).map(|pair| self.words(pair));
        pairs.find_map(|[found, value]| (found == key).then_some(value))
    }

    /// How far below the stack pointer a function may keep its variables.
    pub fn red_zone(self) -> u64 {
        if self == Self::X86_64 { 128 } else { 0 }
    }
}

/// A stopped thread. Its pointers are unknown if its registers could not be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    /// The kernel's id, as `gettid` returns it.
    pub id: u32,
    pub registers: Vec<u64>,
    pub program_counter: Option<Address>,
    pub stack_pointer: Option<Address>,
    /// What thread-local variables are addressed from.
    pub thread_pointer: Option<Address>,
}

impl Thread {
    /// Decodes the kernel's `user_regs_struct`, which ptrace and cores both give.
    pub(super) fn new(machine: Machine, id: u32, register_set: &[u8]) -> Self {
        let (count, pc, sp, tp) = match machine {
            Machine::X86_64 => (27, 16, 19, Some(21)),
            Machine::I386 => (17, 12, 15, None),
            Machine::Aarch64 => (34, 32, 31, None),
        };
        let registers: Vec<_> = machine.all_words(register_set).take(count).collect();
        let get = |index: usize| registers.get(index).copied().map(Address);
        let (program_counter, stack_pointer, thread_pointer) = (get(pc), get(sp), tp.and_then(get));
        Self { id, registers, program_counter, stack_pointer, thread_pointer }
    }

    /// aarch64 has its thread pointer in a register set of its own, `NT_ARM_TLS`.
    pub(super) fn set_arm_tls(&mut self, register_set: &[u8]) {
        self.thread_pointer = Machine::Aarch64.all_words(register_set).next().map(Address);
    }
}

/// Neither gcore nor GDB gives the base of i386's `gs`. It is the address of glibc's record of the
/// thread, which points to itself twice and holds the thread's id. Before 2.34, that is 0 in a
/// program without libpthread.
pub(super) fn find_i386_thread_pointers(target: &mut Target) {
    const ALIGNMENT: u64 = 64;
    const ID_WORD: usize = 26;
    if target.machine != Machine::I386 {
        return;
    }
    let mut threads = target.threads.clone();
    let (mut missing, is_alone) = (threads.len(), threads.len() == 1);
    let mut reader = Reader::new(target);
    // The loader's and the threads' memory lies above most of the heap.
    let mappings = target.mappings.iter().rev().filter(|mapping| mapping.permissions.write);
    let runs = mappings.flat_map(|mapping| target.populated(mapping.span));
    for address in runs.flat_map(|run| run.step_by(ALIGNMENT)) {
        if missing == 0 {
            break;
        }
        if let Some([tcb, dtv, this]) = reader.words(address).map(|words| words.map(Address))
            && [tcb, this] == [address; 2]
            && dtv != address
            && target.mapping(dtv).is_some()
            && let Some(id) = target.int(address + 4 * ID_WORD as u64)
            && let Some(thread) =
                threads.iter_mut().find(|thread| thread.id == id || (id == 0 && is_alone))
        {
            missing -= usize::from(thread.thread_pointer.replace(address).is_none());
        }
    }
    target.threads = threads;
}
