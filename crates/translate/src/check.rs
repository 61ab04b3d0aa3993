//! The quick test that comes before an access. It may fail for a good access, but never passes a
//! bad one. The exact test then decides.
//!
//! ```text
//! test dil, 7                 ; the mask below holds only if rdi is aligned
//! jnz  1f
//! rorx r11, rdi, 3
//! test [r11 + OFFSET + 2], 0x0f_ff
//! 1: jnz exact
//! mov  rax, [rdi + 16]        ; the program's own
//! mov  ecx, [rdi + 24]
//! …
//! test [r11 + OFFSET + 9], 0x30   ; until r11 or rdi changes, rdi is an *anchor*
//! jnz  exact
//! mov  [rdi + 76], cx
//! ```

use crate::assembler::{Arithmetic, Memory, NOT_ZERO, Reg, SCRATCH, ZERO};
use crate::cache::{Area, CacheAddress, Hop};
use crate::emit::{Emitter, Scratch};
use crate::exits::Exit;
use crate::marks::Place;
use crate::plan::{Check, Member, NEAR, Shape};
use crate::shadow::OFFSET;

/// The exact test of a check, once some thread has needed it.
#[derive(Clone)]
pub struct Site {
    pub check: Check,
    /// The end of the quick test.
    pub resume: CacheAddress,
    /// The register whose granule later tests expect in the scratch register. If it is misaligned,
    /// the exact test sends them to the poison instead, so that they all fail.
    pub anchor: Option<Reg>,
}

/// Emits more set bits than a test can reach from their middle, and returns that middle.
pub fn emit_poison(code: &mut Area) -> CacheAddress {
    const HALF: usize = NEAR.end as usize / 8 + 16;
    code.push([0xff_u8; HALF]);
    let middle = code.here();
    code.push([0xff_u8; HALF]);
    middle
}

impl Emitter {
    pub fn check(&mut self, check: &Check) {
        let exact = self.exit(Exit::Suspect { site: self.sites.len() as u32 });
        self.mark(if check.saves_flags { Place::Unknown } else { Place::Before }, check.pc);
        let is_anchored = |base| self.scratch == Scratch::Anchor(base);
        let anchor = check.near_base().filter(|&base| is_anchored(base) || check.is_structure());
        match anchor {
            Some(base) => self.anchored_test(check, base, exact),
            None => self.lone_test(check, exact),
        }
        self.scratch = anchor.map_or(Scratch::Unknown, Scratch::Anchor);
        self.sites.push(Site { check: check.clone(), resume: self.code.here(), anchor });
        if check.saves_flags {
            self.code.restore_flags();
        }
    }

    fn anchored_test(&mut self, check: &Check, base: Reg, exact: CacheAddress) {
        let misaligned = (self.scratch != Scratch::Anchor(base)).then(|| {
            let misaligned = self.test_alignment(base, 8);
            self.code.rotate_right(SCRATCH, base, 3);
            misaligned
        });
        let displacement = check.memory.displacement;
        let cover = cover(check.members(&self.members), 8) << (displacement & 7);
        self.test_shadow(displacement >> 3, cover, exact, misaligned);
    }

    fn lone_test(&mut self, check: &Check, exact: CacheAddress) {
        let has_quick_test = !matches!(check.shape, Shape::Gather { .. } | Shape::Repeated);
        if has_quick_test {
            self.address_to_scratch(check.memory);
        }
        if check.saves_flags {
            self.code.save_flags();
        }
        if !has_quick_test {
            return self.code.jump().point_to(exact);
        }
        let misaligned =
            (check.alignment > 1).then(|| self.test_alignment(SCRATCH, check.alignment));
        self.code.shift_right(SCRATCH, 3);
        let cover = cover(check.members(&self.members), check.alignment);
        self.test_shadow(0, cover, exact, misaligned);
    }

    fn test_alignment(&mut self, address: Reg, alignment: u8) -> Hop {
        self.code.test_bits(address, u32::from(alignment) - 1);
        self.code.hop_if(NOT_ZERO)
    }

    /// Goes on after the quick test of a site, as if that had passed.
    pub fn resume(&mut self, &Site { resume, anchor, .. }: &Site) {
        if let Some(base) = anchor {
            self.code.rotate_right(SCRATCH, base, 3);
            self.code.test_bits(base, 7);
            self.code.jump_if(ZERO).point_to(resume);
            self.code.set(SCRATCH, self.poison.get().wrapping_sub(OFFSET as u64));
        }
        self.code.jump().point_to(resume);
    }

    /// Computes an address of the program's.
    pub fn address_to_scratch(&mut self, memory: Memory) {
        if memory.registers() & SCRATCH.bit() != 0 {
            self.code.unspill(SCRATCH);
        }
        self.code.lea(SCRATCH, memory);
    }

    /// Goes to `failed` if a byte of `cover` is forbidden, counting from `granules` after the granule
    /// whose number is in the scratch register. An `earlier` test's failure goes by way of the same jump.
    pub fn test_shadow(
        &mut self,
        granules: i32,
        cover: u128,
        failed: CacheAddress,
        mut earlier: Option<Hop>,
    ) {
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
            if let Some(hop) = earlier.take() {
                hop.land(&self.code);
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
