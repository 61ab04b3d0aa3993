//! libc's functions that execute a program. They call one another directly, so each is exported.
//! Unless the process is checked, they only pass the call on.
#![expect(missing_docs, clippy::missing_safety_doc, reason = "each is as its manual page says")]

use core::ffi::{c_char, c_int, c_void};

use libc::{FILE, pid_t};

use super::{execute, loses_shell, spawn, with_shell};
use crate::check::environment::{Variables, environ};
use crate::check::next::{self, Exec, Strings};

type Text = *const c_char;

unsafe fn exec(next: Exec, program: Text, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execute(program, variables, |variables| next(program, arguments, variables)) }
}

pub unsafe extern "C" fn execve(path: Text, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { exec(next::execve(), path, arguments, variables) }
}

pub unsafe extern "C" fn execvpe(name: Text, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { exec(next::execvpe(), name, arguments, variables) }
}

pub unsafe extern "C" fn execv(path: Text, arguments: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execve(path, arguments, environ) }
}

pub unsafe extern "C" fn execvp(name: Text, arguments: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execvpe(name, arguments, environ) }
}

/// `list` has the arguments, a null, and the environment.
pub unsafe extern "C" fn execle(path: Text, list: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execve(path, list, *list.add(Variables::of(list).len() + 1).cast()) }
}

pub unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        execute(first(arguments), variables, |variables| {
            next::fexecve()(file, arguments, variables)
        })
    }
}

/// glibc has had it only since 2.34, and does no more than this.
pub unsafe extern "C" fn execveat(
    folder: c_int,
    path: Text,
    arguments: Strings,
    variables: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        execute(first(arguments), variables, |variables| {
            libc::syscall(libc::SYS_execveat, folder, path, arguments, variables, flags) as c_int
        })
    }
}

/// The name of a program that is given by a descriptor.
unsafe fn first(arguments: Strings) -> Text {
    // SAFETY: the caller's promise.
    unsafe { arguments.as_ref() }.copied().unwrap_or_default()
}

macro_rules! spawners {
    ($($name:ident)*) => {$(
        pub unsafe extern "C" fn $name(
            child: *mut pid_t,
            program: Text,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Strings,
            variables: Strings,
        ) -> c_int {
            // SAFETY: the caller's promise.
            unsafe {
                spawn(child.as_mut(), program, variables, |child, variables| {
                    next::$name()(child, program, actions, attributes, arguments, variables)
                })
            }
        }
    )*};
}

spawners!(posix_spawn posix_spawnp);

/// The function to jump to. As a rule that is libc's, so the probe is in none of its stacks.
pub extern "C" fn choose_system() -> *const () {
    unsafe extern "C" fn system(command: Text) -> c_int {
        // SAFETY: the caller's promise.
        with_shell(|| unsafe { next::system()(command) })
    }
    if loses_shell() { system as *const () } else { next::system() as *const () }
}

/// As [`choose_system`].
pub extern "C" fn choose_popen() -> *const () {
    unsafe extern "C" fn popen(command: Text, mode: Text) -> *mut FILE {
        // SAFETY: the caller's promise.
        with_shell(|| unsafe { next::popen()(command, mode) })
    }
    if loses_shell() { popen as *const () } else { next::popen() as *const () }
}

/// Exports a variadic function, which stable Rust cannot define. `$with_list` gets its first
/// argument and an array of the others: those in registers are stored just below those on the stack.
#[doc(hidden)]
#[macro_export]
macro_rules! export_variadic {
    ($name:ident, $with_list:path) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rax, [rsp]; mov [rsp], r9", ".cfi_register rip, rax",
                ".irp register, r8, rcx, rdx, rsi",
                "push \\register", ".cfi_adjust_cfa_offset 8",
                ".endr",
                "mov rsi, rsp",
                "push rax", ".cfi_adjust_cfa_offset 8", ".cfi_offset rip, -48",
                "call {}",
                "ret 40",
                ".cfi_endproc",
                sym $with_list,
            );
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x30, x1, [sp, #-64]!", ".cfi_adjust_cfa_offset 64", ".cfi_offset x30, -64",
                "stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {}",
                "ldr x30, [sp], #64", ".cfi_adjust_cfa_offset -64", ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                sym $with_list,
            );
        }
    };
}

/// Exports them.
#[macro_export]
macro_rules! export_children {
    () => {
        const _: () = {
            use $crate::check::children::exports;

    $crate::export_from!(exports: execv execvp execve execvpe fexecve execveat);
    $crate::export_from!(exports: posix_spawn posix_spawnp);
            $crate::export_variadic!(execl, exports::execv);
            $crate::export_variadic!(execlp, exports::execvp);
            $crate::export_variadic!(execle, exports::execle);
            $crate::malloc::call_then_jump!(system, exports::choose_system);
            $crate::malloc::call_then_jump!(popen, exports::choose_popen);
        };
    };
}
