//! The exact test of an access. Few checks ever need theirs, so it is written on first use.
//!
//! It works with the address in `rdx` and that address's shadow bits in `rax`, and collects the
//! offending bytes in the scratch register.

use alloc::vec::Vec;
use core::mem::offset_of;

use iced_x86::Register;

use crate::assembler::{
    ABOVE, Arithmetic, Memory, NO_CARRY, NOT_ZERO, Operand, RAX, RCX, RDX, Reg, SCRATCH, Width,
    ZERO,
};
use crate::cache::{Area, CacheAddress, Link};
use crate::check::cover;
use crate::emit::Emitter;
use crate::exits::Exit;
use crate::marks::Place;
use crate::plan::{Check, Member, Shape};
use crate::shadow::{ADDRESS_BITS, OFFSET};
use crate::thread::{State, slot, slot_at, spill_slot};

const BORROWED: [Reg; 3] = [RAX, RCX, RDX];

/// The bytes that one load of the shadow covers, at any alignment.
const STRIDE: i8 = 56;

impl Emitter {
    /// Emits the exact test of a site, and returns its address.
    pub fn exact_test(&mut self, number: u32) -> CacheAddress {
        let site = &self.sites[number as usize].clone();
        let check = &site.check;
        let members = check.members(&self.members).to_vec();
        self.code.align(16);
        let borrow = self.code.here();
        self.mark(Place::Unknown, check.pc);
        if check.saves_flags {
            self.code.store(slot!(flags), RAX);
            self.code.unspill(RAX);
        }
        BORROWED.into_iter().for_each(|register| self.code.spill(register));
        let mut test = Test { code: &mut self.code, failures: Vec::new(), loads: Vec::new() };
        test.emit(check, &members);
        let Test { failures, loads, .. } = test;

        self.give_back();
        let passed = self.code.here();
        if check.saves_flags {
            self.code.load(RAX, slot!(flags));
        }
        self.resume(site);

        failures.into_iter().for_each(|failure| self.code.land(failure));
        self.code.store(slot!(address), RDX);
        self.code.store(slot!(offending), SCRATCH);
        self.give_back();
        let report = self.exit(Exit::Offence { site: number, resume: passed });
        self.code.jump().point_to(report);

        loads.into_iter().for_each(|load| self.marks.recover(load, self.code.here()));
        self.wild(check, passed);

        if check.alignment == 1 || check.saves_flags {
            return borrow;
        }
        // Most likely the address was only misaligned, which takes no spills to rule out.
        self.code.align(16);
        let start = self.code.here();
        self.mark(Place::Before, check.pc);
        self.address_to_scratch(check.memory);
        self.code.shift_right(SCRATCH, 3);
        self.test_shadow(0, cover(&members, 1), borrow, None);
        self.resume(site);
        start
    }

    fn give_back(&mut self) {
        BORROWED.into_iter().for_each(|register| self.code.unspill(register));
    }

    /// The address has no shadow. Beyond the address space, the access will fault by itself. In the
    /// shadow it would not, so the fault is raised here.
    fn wild(&mut self, check: &Check, passed: CacheAddress) {
        self.code.store(slot!(address), RDX);
        self.code.shift_right(RDX, ADDRESS_BITS);
        self.give_back();
        self.code.jump_if(NOT_ZERO).point_to(passed);
        self.mark(Place::Wild, check.pc);
        self.code.load(SCRATCH, Memory::at(SCRATCH, OFFSET));
        self.code.jump().point_to(passed);
        self.mark(Place::Unknown, check.pc);
    }
}

struct Test<'a> {
    code: &'a mut Area,
    /// The jumps that are taken for an offence.
    failures: Vec<Link>,
    /// The loads from the shadow.
    loads: Vec<CacheAddress>,
}

impl Test<'_> {
    fn emit(&mut self, check: &Check, members: &[Member]) {
        let size = members[0].size;
        if let Shape::Gather { mask, indices, index_size, lanes } = check.shape {
            return self.gather(check.memory, size, mask, indices, index_size, lanes);
        }
        if check.memory.registers() & SCRATCH.bit() != 0 {
            self.code.unspill(SCRATCH);
        }
        self.code.lea(RDX, check.memory);
        match check.shape {
            Shape::Masked { mask, lane } => self.masked(size, mask, lane, false),
            Shape::Packed { mask, lane } => self.masked(size, mask, lane, true),
            Shape::Repeated => self.repeated(size),
            _ => self.whole(members),
        }
    }

    /// Loads the shadow bits of at least `size` bytes.
    fn load_bits(&mut self, size: u8) {
        let code = &mut *self.code;
        code.load(RCX, RDX);
        code.arithmetic_with(Arithmetic::And, RCX, 7);
        code.load(SCRATCH, RDX);
        code.shift_right(SCRATCH, 3);
        self.loads.push(code.here());
        code.load(RAX, Memory::at(SCRATCH, OFFSET));
        if size > STRIDE as u8 {
            code.load(SCRATCH, Memory::at(SCRATCH, OFFSET + 8));
            code.op(Width::Qword, [0x0f, 0xad], SCRATCH.0, RAX); // shrd rax, r11, cl
        } else {
            code.op(Width::Qword, [0xd3], 5, RAX); // shr rax, cl
        }
    }

    /// Fails if one of the bytes in the scratch register is forbidden.
    fn fail_if_forbidden(&mut self) {
        self.code.arithmetic(Arithmetic::And, SCRATCH, RAX);
        self.failures.push(self.code.jump_if(NOT_ZERO));
    }

    fn whole(&mut self, members: &[Member]) {
        self.load_bits(members[0].size);
        let strict = members.iter().filter(|member| !member.may_overhang());
        let code = &mut *self.code;
        code.set(SCRATCH, strict.fold(0, |bytes, member| bytes | member.bytes()));
        for member in members.iter().filter(|member| member.may_overhang()) {
            code.lea(RCX, Memory::at(RDX, member.offset.into()));
            code.test_bits(RCX, u32::from(member.size) - 1);
            code.set(RCX, member.bytes());
            let misaligned = code.jump_if(NOT_ZERO);
            code.op(Width::Qword, [0xf7], 2, RAX); // not
            code.test(RCX, RAX);
            code.op(Width::Qword, [0xf7], 2, RAX);
            let partly_allowed = code.jump_if(NOT_ZERO);
            code.land(misaligned);
            code.arithmetic(Arithmetic::Or, SCRATCH, RCX);
            code.land(partly_allowed);
        }
        self.fail_if_forbidden();
    }

    /// Loads a bit for each lane that `mask` selects.
    fn load_lanes(&mut self, to: Reg, mask: Register, lane: u8, lanes: u8) {
        let registers = [to.0, 0, mask.number() as u8];
        let length = u8::from(mask.is_ymm()) << 2;
        match lane {
            _ if mask.is_k() && lanes > 16 => self.code.vex(1, 0x83, 0x93, registers), // kmovq
            _ if mask.is_k() => self.code.vex(1, 0x00, 0x93, registers),               // kmovw
            1 => self.code.vex(1, 0x01, 0xd7, registers),                              // vpmovmskb
            _ => self.code.vex(1, length | u8::from(lane == 8), 0x50, registers), // vmovmskps, pd
        }
    }

    fn masked(&mut self, size: u8, mask: Register, lane: u8, packed: bool) {
        let lanes = size / lane;
        self.load_bits(size);
        self.load_lanes(RCX, mask, lane, lanes);
        let code = &mut *self.code;
        if packed {
            code.set(SCRATCH, u64::MAX >> (64 - lanes));
            code.arithmetic(Arithmetic::And, RCX, SCRATCH);
            code.vex(2, 0x82, 0xf5, [RCX.0; 3]); // pext
        }
        // Each lane's bit goes to its first byte, and the product spreads it over the others.
        code.set(SCRATCH, (0..lanes).fold(0, |firsts, index| firsts | 1 << (index * lane)));
        code.vex(2, 0x83, 0xf5, [RCX.0, RCX.0, SCRATCH.0]); // pdep
        code.set(SCRATCH, u64::MAX >> (64 - lane));
        code.op(Width::Qword, [0x0f, 0xaf], SCRATCH.0, RCX); // imul
        self.fail_if_forbidden();
    }

    fn gather(
        &mut self,
        memory: Memory,
        size: u8,
        mask: Register,
        indices: Register,
        index_size: u8,
        lanes: u8,
    ) {
        self.store_indices(indices, mask.is_k());
        for lane in 0..lanes {
            self.load_lanes(RCX, mask, size, lanes);
            let code = &mut *self.code;
            code.op(Width::Dword, [0x0f, 0xba], 4, RCX); // bt
            code.push(lane);
            let unselected = code.jump_if(NO_CARRY);
            let index = slot_at(offset_of!(State, indices) + usize::from(lane * index_size));
            code.op(Width::Qword, [if index_size == 4 { 0x63 } else { 0x8b }], RDX.0, index); // movsxd, mov
            let base = memory.base.map(|base| {
                let is_spilled = BORROWED.contains(&base) || base == SCRATCH;
                code.load(RAX, if is_spilled { spill_slot(base) } else { base.into() });
                RAX
            });
            code.lea(RDX, Memory { base, index: Some(RDX), ..memory });
            self.load_bits(size);
            self.code.set(SCRATCH, (1 << size) - 1);
            self.fail_if_forbidden();
            self.code.land(unselected);
        }
    }

    /// `vmovups`, to the thread's state.
    fn store_indices(&mut self, indices: Register, is_evex: bool) {
        let (number, length) = (indices.number() as u8, indices.size().ilog2() as u8 - 4);
        let (bit_3, bit_4) = (!number >> 3 & 1, !number >> 4 & 1);
        let slot: Operand = slot!(indices);
        self.code.push(0x64_u8);
        if is_evex {
            self.code.push([0x62, bit_3 << 7 | 0x61 | bit_4 << 4, 0x7c, length << 5 | 0x08, 0x11]);
        } else {
            self.code.push([0xc5, bit_3 << 7 | 0x78 | length << 2, 0x11]);
        }
        self.code.mod_rm(number, slot);
    }

    /// The gate works out the range again, so only the verdict counts. Meanwhile the number of
    /// bytes that are left is kept in place of the offending ones.
    fn repeated(&mut self, size: u8) {
        let left = slot!(offending);
        self.code.lea(RCX, Memory { base: None, index: Some(RCX), scale: size, displacement: 0 });
        self.code.store(left, RCX);
        self.code.test(RCX, RCX);
        let empty = self.code.jump_if(ZERO);

        let again = self.code.here();
        self.load_bits(STRIDE as u8);
        let code = &mut *self.code;
        code.op(Width::Qword, [0x0f, 0xbc], RAX.0, RAX); // bsf
        let allowed = code.jump_if(ZERO);
        code.op(Width::Qword, [0x39], RAX.0, left); // cmp left, rax
        self.failures.push(code.jump_if(ABOVE));
        code.land(allowed);
        code.lea(RDX, Memory::at(RDX, STRIDE.into()));
        code.arithmetic_with(Arithmetic::Sub, left, STRIDE);
        code.jump_if(ABOVE).point_to(again);
        code.land(empty);
    }
}
