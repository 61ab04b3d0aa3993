//! A frame's registers, by their DWARF numbers.

use core::arch::asm;

use clearheap_alloc::address::Address;
use clearheap_wire::CodeAddress;

pub(super) use self::arch::{FP, SP};

/// Where a walk starts, or has got to.
#[derive(Clone)]
pub struct Registers {
    pub(super) address: CodeAddress,
    values: [usize; arch::COUNT],
}

impl Registers {
    /// A frame that is about to run the instruction at `address`. [`set`](Self::set) the stack
    /// pointer and the registers that calls preserve; at a function's edges, all of them.
    pub fn at(address: CodeAddress) -> Self {
        Self { address, values: [0; arch::COUNT] }
    }

    /// The calling function's own frame, which must still be live when it is unwound.
    #[inline(always)]
    pub fn here() -> Self {
        let mut registers = Self::at(CodeAddress(0));
        registers.move_here();
        registers
    }

    /// The same in place, which spares a copy.
    #[inline(always)]
    pub fn move_here(&mut self) {
        self.address = CodeAddress(arch::store(&mut self.values));
    }

    /// Sets a register by its DWARF number. Only integer registers are kept.
    pub fn set(&mut self, number: u16, value: usize) {
        if let Some(register) = self.values.get_mut(usize::from(number)) {
            *register = value;
        }
    }

    pub(super) fn get(&self, number: u16) -> Option<usize> {
        self.values.get(usize::from(number)).copied()
    }

    /// The instruction that it is running.
    pub fn address(&self) -> CodeAddress {
        self.address
    }

    /// Those that are not known are 0.
    pub fn values(&self) -> &[usize] {
        &self.values
    }

    /// Its stack pointer.
    pub fn sp(&self) -> Address {
        Address(self.values[usize::from(SP)])
    }

    pub(super) fn fp(&self) -> Address {
        Address(self.values[usize::from(FP)])
    }
}

/// The last byte of the call that returns to `returns_to`. The next may be another function's.
#[inline]
pub(super) fn call_before(returns_to: usize) -> CodeAddress {
    CodeAddress((returns_to & arch::ADDRESS_BITS).wrapping_sub(1))
}

#[cfg(target_arch = "x86_64")]
pub(super) mod arch {
    pub const FP: u16 = 6;
    pub const SP: u16 = 7;
    /// The last is the instruction pointer.
    pub const COUNT: usize = 17;
    pub const ADDRESS_BITS: usize = usize::MAX;

    /// An address in the calling function, and the stack and frame pointers there.
    #[inline(always)]
    pub fn frame() -> [usize; 3] {
        let (address, sp, fp);
        // SAFETY: it only reads registers.
        unsafe {
            super::asm!(
                "mov {fp}, rbp",
                "mov {sp}, rsp",
                "2: lea {address}, [rip + 2b]",
                address = out(reg) address,
                sp = out(reg) sp,
                fp = out(reg) fp,
                options(nomem, nostack, preserves_flags),
            );
        }
        [address, sp, fp]
    }

    /// Stores the registers that calls preserve, and returns the address at which they held.
    #[inline(always)]
    pub fn store(values: &mut [usize; COUNT]) -> usize {
        let address;
        // SAFETY: it writes only to `values`.
        unsafe {
            super::asm!(
                "mov [{values} + 8*3], rbx",
                "mov [{values} + 8*6], rbp",
                "mov [{values} + 8*7], rsp",
                ".irp n, 12, 13, 14, 15",
                "mov [{values} + 8*\\n], r\\n",
                ".endr",
                "2: lea {address}, [rip + 2b]",
                values = in(reg) values,
                address = lateout(reg) address,
                options(nostack, preserves_flags),
            );
        }
        address
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arch {
    pub const FP: u16 = 29;
    pub const SP: u16 = 31;
    pub const COUNT: usize = 32;
    /// Pointer authentication signs return addresses in the bits above these.
    pub const ADDRESS_BITS: usize = (1 << 48) - 1;

    /// An address in the calling function, and the stack and frame pointers there.
    #[inline(always)]
    pub fn frame() -> [usize; 3] {
        let (address, sp, fp);
        // SAFETY: it only reads registers.
        unsafe {
            super::asm!(
                "mov {fp}, x29",
                "mov {sp}, sp",
                "2: adr {address}, 2b",
                address = out(reg) address,
                sp = out(reg) sp,
                fp = out(reg) fp,
                options(nomem, nostack, preserves_flags),
            );
        }
        [address, sp, fp]
    }

    /// Stores the registers that calls preserve, and returns the address at which they held.
    #[inline(always)]
    pub fn store(values: &mut [usize; COUNT]) -> usize {
        let address;
        // SAFETY: it writes only to `values`.
        unsafe {
            super::asm!(
                ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30",
                "str x\\n, [{values}, 8*\\n]",
                ".endr",
                "mov {address}, sp",
                "str {address}, [{values}, 8*31]",
                "2: adr {address}, 2b",
                values = in(reg) values,
                address = out(reg) address,
                options(nostack, preserves_flags),
            );
        }
        address
    }
}
