//! The calling thread's blocked signals. libc's own functions would leave some out.

/// glibc's signal for reaching all threads, which it lets no program block or wait for. The leak
/// scan borrows it to stop them.
pub const STOP_SIGNAL: i32 = 33;

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Returns those that were blocked before.
pub fn block(signals: u64) -> u64 {
    change(libc::SIG_BLOCK, signals)
}

#[cold]
#[inline(never)]
pub fn unblock(signals: u64) {
    change(libc::SIG_UNBLOCK, signals);
}

pub fn set(signals: u64) {
    change(libc::SIG_SETMASK, signals);
}

fn change(how: i32, signals: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both sets have the kernel's size, so the call cannot fail.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const signals, &raw mut old, 8_usize)
    };
    old
}
