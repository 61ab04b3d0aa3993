//! The quick test that comes before an access. It may fail for a good access, but never passes a
//! bad one. The exact test then decides.
//!
//! ```text
//! test dil, 7                 ; the mask below holds only if rdi is aligned
//! jnz  exact
//! rorx r11, rdi, 3
//! test [r11 + OFFSET + 2], 0x0f_ff
//! jnz  exact
//! mov  rax, [rdi + 16]        ; the program's own
//! mov  ecx, [rdi + 24]
//! ```

use crate::assembler::{Arithmetic, Memory, NOT_ZERO, SCRATCH};
use crate::cache::CacheAddress;
use crate::emit::Emitter;
use crate::exits::Exit;
use crate::marks::Place;
use crate::plan::{Check, Member, Shape};
use crate::shadow::OFFSET;

/// The exact test of a check, once some thread has needed it.
#[derive(Clone)]
pub struct Site {
    pub check: Check,
    /// The end of the quick test.
    pub resume: CacheAddress,
}

impl Emitter {
    pub fn check(&mut self, check: Check) {
        let exact = self.exit(Exit::Suspect { site: self.sites.len() as u32 });
        self.mark(if check.saves_flags { Place::Unknown } else { Place::Before }, check.pc);
        match check.shape {
            Shape::Gather { .. } | Shape::Repeated => {
                if check.saves_flags {
                    self.code.save_flags();
                }
                self.code.jump().point_to(exact);
            }
            _ => self.quick_test(&check, exact),
        }
        let saves_flags = check.saves_flags;
        self.sites.push(Site { check, resume: self.code.here() });
        if saves_flags {
            self.code.restore_flags();
        }
    }

    fn quick_test(&mut self, check: &Check, exact: CacheAddress) {
        let (address, granules) = match check.memory.base {
            Some(base)
                if check.is_near_base()
                    && base != SCRATCH
                    && !check.saves_flags
                    && check.alignment == 8 =>
            {
                (base, check.memory.displacement / 8)
            }
            _ => {
                self.address_to_scratch(check.memory);
                (SCRATCH, 0)
            }
        };
        if check.saves_flags {
            self.code.save_flags();
        }
        if check.alignment > 1 {
            self.code.test_bits(address, u32::from(check.alignment) - 1);
            self.code.jump_if(NOT_ZERO).point_to(exact);
        }
        if address == SCRATCH {
            self.code.shift_right(SCRATCH, 3);
        } else {
            self.code.vex(3, 0x83, 0xf0, [SCRATCH.0, 0, address.0]); // rorx
            self.code.push(3_u8);
        }
        let cover = cover(check.members(&self.members), check.alignment);
        self.test_shadow(granules, cover, exact);
    }

    /// Computes an address of the program's.
    pub fn address_to_scratch(&mut self, memory: Memory) {
        if memory.registers() & SCRATCH.bit() != 0 {
            self.code.unspill(SCRATCH);
        }
        self.code.lea(SCRATCH, memory);
    }

    /// Goes to `failed` if a byte of `cover` is forbidden, counting from `granules` after the granule
    /// whose number is in the scratch register.
    pub fn test_shadow(&mut self, granules: i32, cover: u128, failed: CacheAddress) {
        for (part, bits) in [(0, cover as u64), (8, (cover >> 64) as u64)] {
            if bits == 0 {
                break;
            }
            let shadow = Memory::at(SCRATCH, OFFSET + granules + part);
            self.marks.recover(self.code.here(), failed);
            match u32::try_from(bits) {
                Ok(bits) => self.code.test_bits(shadow, bits),
                Err(_) => self.code.arithmetic_with(Arithmetic::Cmp, shadow, 0),
            }
            self.code.jump_if(NOT_ZERO).point_to(failed);
        }
    }
}

/// The bytes that `members` can touch, counted from the start of the first granule, if their
/// address is a multiple of `alignment`.
pub fn cover(members: &[Member], alignment: u8) -> u128 {
    let bytes = u128::from(members.iter().fold(0, |bytes, member| bytes | member.bytes()));
    (0..8).step_by(alignment.into()).fold(0, |cover, shift| cover | bytes << shift)
}
