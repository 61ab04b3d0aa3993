//! How indirect calls, indirect jumps and unexpected returns find the translation of their target.
//!
//! ```text
//! table[low bits of the target] ──▶ guard ──▶ guard ──▶ exit to the gate
//!                                     ▼         ▼
//!                                    code      code
//! ```
//!
//! A *guard* compares the target with its own address. It falls into the code if they are equal,
//! and otherwise jumps to the next guard.

use core::slice;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::Pc;
use crate::assembler::{Arithmetic, Memory, NOT_ZERO, Operand, RCX, RSP, SCRATCH};
use crate::cache::{Area, CacheAddress, Link, TABLES_SIZE};
use crate::thread::slot;

/// The ways in which a target arrives at a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// On top of the stack.
    Returns,
    /// In the thread's state.
    Calls,
    /// In the scratch register, with `rcx` spilled. The flags may be live.
    Jumps,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Returns, Self::Calls, Self::Jumps];

    /// Its first entry and their number.
    const fn extent(self) -> (u32, u32) {
        match self {
            Self::Jumps => (0, 1 << 16),
            Self::Calls => (2 << 15, 1 << 15),
            Self::Returns => (3 << 15, 1 << 14),
        }
    }

    /// How many of the target's lowest bits are passed over. Most functions start at a multiple of 16.
    fn shift(self) -> u8 {
        if self == Self::Calls { 4 } else { 0 }
    }

    fn mask(self) -> u32 {
        self.extent().1 - 1
    }

    /// Where the target of a return or a call is.
    pub fn target(self) -> Operand {
        if self == Self::Calls { slot!(target) } else { Memory::at(RSP, 0).into() }
    }

    /// The distance from a guard to its link.
    pub fn link_distance(self) -> u32 {
        match self {
            Self::Returns => 16,
            Self::Calls => 21,
            Self::Jumps => 17,
        }
    }
}

const _: () = assert!((Table::Returns.extent().0 + Table::Returns.extent().1) * 8 <= TABLES_SIZE);

pub struct Tables(CacheAddress);

impl Tables {
    /// Makes tables at `start` in which every entry leads to the table's `miss`.
    pub fn new(start: CacheAddress, mut miss: impl FnMut(Table) -> CacheAddress) -> Self {
        let tables = Self(start);
        for table in Table::ALL {
            let (first, length) = (tables.start(table).as_ptr(), table.extent().1 as usize);
            // SAFETY: the table lies in its area of the cache, and no thread uses it yet.
            unsafe { slice::from_raw_parts_mut(first, length) }.fill(miss(table).get());
        }
        tables
    }

    fn start(&self, table: Table) -> CacheAddress {
        self.0 + table.extent().0 * 8
    }

    /// Emits the choice of an entry for the target in the scratch register, and returns that entry.
    pub fn select(&self, code: &mut Area, table: Table) -> Memory {
        if table == Table::Jumps {
            code.load_word(RCX, SCRATCH);
            return Memory::element(self.start(table), RCX, 8);
        }
        if table.shift() > 0 {
            code.shift_right(SCRATCH, table.shift());
        }
        code.keep_bits(SCRATCH, table.mask());
        Memory::element(self.start(table), SCRATCH, 8)
    }

    fn entry(&self, table: Table, pc: Pc) -> &AtomicU64 {
        let index = pc.0 as u32 >> table.shift() & table.mask();
        // SAFETY: the mask keeps the index inside the table.
        unsafe { AtomicU64::from_ptr((self.start(table) + index * 8).as_ptr()) }
    }

    fn first_guard(&self, table: Table, pc: Pc) -> CacheAddress {
        CacheAddress::new(self.entry(table, pc).load(Ordering::Relaxed)).expect("a guard")
    }

    /// Puts a guard at the head of its chain, once the code behind it is complete.
    pub fn insert(&self, table: Table, pc: Pc, guard: CacheAddress) {
        Link(guard + table.link_distance()).point_to(self.first_guard(table, pc));
        self.entry(table, pc).store(guard.get(), Ordering::Release);
    }

    pub fn remove(&self, table: Table, pc: Pc, guard: CacheAddress) {
        let link_of = |guard| Link(guard + table.link_distance());
        let (mut earlier, next) = (self.first_guard(table, pc), link_of(guard).target());
        if earlier == guard {
            return self.entry(table, pc).store(next.get(), Ordering::Release);
        }
        while link_of(earlier).target() != guard {
            earlier = link_of(earlier).target();
        }
        link_of(earlier).point_to(next);
    }
}

/// Emits the comparison of a guard for `pc`.
pub fn emit_guard(code: &mut Area, table: Table, pc: Pc) {
    let guard = code.here();
    let link = if table == Table::Jumps {
        code.set_wide(RCX, pc.0.wrapping_neg());
        code.lea(RCX, Memory { index: Some(SCRATCH), ..Memory::at(RCX, 0) });
        code.jump_unless_rcx_zero()
    } else {
        code.set_wide(SCRATCH, pc.0);
        code.arithmetic(Arithmetic::Cmp, SCRATCH, table.target());
        code.jump_if(NOT_ZERO)
    };
    debug_assert_eq!(link.0, guard + table.link_distance());
}
