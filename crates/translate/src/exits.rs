//! The ways out of translated code, to the gate. Each has a *stub*:
//!
//! ```text
//! mov r11d, <the exit's number>
//! jmp gate
//! ```

use alloc::vec::Vec;

use crate::Pc;
use crate::assembler::SCRATCH;
use crate::cache::{Area, CacheAddress, Link, STUBS_SIZE};
use crate::mappings::Entry;
use crate::tables::Table;

/// Why translated code comes to the gate.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// A direct branch is taken for the first time. The rest is its [`Target`](crate::emit::Target).
    Branch { link: Link, entry: Entry, pc: Pc, framed: bool },
    /// No guard took an indirect branch.
    Miss(Table),
    /// The volatile code at `pc` is not what `start` was translated from.
    Changed { pc: Pc, start: CacheAddress },
    /// A quick test has failed for the first time.
    Suspect { site: u32 },
    /// An exact test has failed.
    Offence { site: u32, resume: CacheAddress },
    /// The filter has chosen the system call at `call`.
    SystemCall { pc: Pc, call: CacheAddress, length: u8 },
}

/// With a byte of padding in front, which aligns the link.
const STUB_SIZE: u32 = 12;

pub struct Exits {
    list: Vec<Exit>,
    stubs: Area,
    first_stub: CacheAddress,
    gate: CacheAddress,
}

impl Exits {
    /// How many there is room for. A list that has room for all from the start leaves no old copies
    /// behind, and its unused part takes no memory.
    pub const MOST: usize = (STUBS_SIZE / STUB_SIZE) as usize;

    pub fn new(stubs: Area, gate: CacheAddress) -> Self {
        Self { list: Vec::with_capacity(Self::MOST), first_stub: stubs.here(), stubs, gate }
    }

    pub fn add(&mut self, exit: Exit) -> CacheAddress {
        self.stubs.push(0xcc_u8);
        let (stub, number) = (self.stubs.here(), self.list.len() as u32);
        self.stubs.set(SCRATCH, number.into());
        self.stubs.jump().point_to(self.gate);
        debug_assert_eq!(self.stubs.here(), self.link(number).0 + 4);
        self.list.push(exit);
        stub
    }

    pub fn get(&self, number: u32) -> Exit {
        self.list[number as usize]
    }

    /// That of a stub's jump.
    pub fn link(&self, number: u32) -> Link {
        Link(self.first_stub + ((number + 1) * STUB_SIZE - 4))
    }

    pub fn has_room(&self) -> bool {
        self.stubs.has_room()
    }
}
