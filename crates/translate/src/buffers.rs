//! The memory that system calls read and write.

use core::mem::MaybeUninit;

use libc::{c_long, iovec, msghdr};
use rustix::process::getpid;

use crate::{Shadow, syscall};

/// How far a buffer reaches. Numbers name arguments, from 0.
#[derive(Clone, Copy)]
enum Extent {
    /// As many bytes as this argument says.
    Bytes(usize),
    /// As many elements as this argument says, of this size.
    Elements(usize, usize),
    Fixed(usize),
    /// A string, with its terminator.
    Text,
    /// As many `iovec`s as this argument says, and their buffers.
    Vectors(usize),
    /// A `msghdr`, and its buffers.
    Message,
}

/// The argument that points to it and its name, its extent, and whether the kernel writes it.
type Buffer = (usize, &'static str, Extent, bool);

pub struct Call {
    pub number: c_long,
    name: &'static str,
    buffers: &'static [Buffer],
}

const IN: bool = false;
const OUT: bool = true;

macro_rules! calls {
    ($($number:ident $($buffer:expr),+;)*) => {
        pub const CALLS: &[Call] = {
            use Extent::*;
            &[$(Call { number: libc::$number, name: stringify!($number).split_at(4).1, buffers: &[$($buffer),+] }),*]
        };
    };
}

const STAT: Extent = Extent::Fixed(size_of::<libc::stat>());
const TIME: Extent = Extent::Fixed(size_of::<libc::timespec>());
const USAGE: Extent = Extent::Fixed(size_of::<libc::rusage>());
const EVENT: usize = size_of::<libc::epoll_event>();
const POLLED: usize = size_of::<libc::pollfd>();

calls! {
    SYS_read (1, "buf", Bytes(2), OUT);
    SYS_write (1, "buf", Bytes(2), IN);
    SYS_pread64 (1, "buf", Bytes(2), OUT);
    SYS_pwrite64 (1, "buf", Bytes(2), IN);
    SYS_readv (1, "vector[...]", Vectors(2), OUT);
    SYS_writev (1, "vector[...]", Vectors(2), IN);
    SYS_preadv (1, "vector[...]", Vectors(2), OUT);
    SYS_pwritev (1, "vector[...]", Vectors(2), IN);
    SYS_preadv2 (1, "vector[...]", Vectors(2), OUT);
    SYS_pwritev2 (1, "vector[...]", Vectors(2), IN);
    SYS_recvfrom (1, "buf", Bytes(2), OUT);
    SYS_sendto (1, "buf", Bytes(2), IN), (4, "dest_addr", Elements(5, 1), IN);
    SYS_recvmsg (1, "msg", Message, OUT);
    SYS_sendmsg (1, "msg", Message, IN);
    SYS_bind (1, "addr", Elements(2, 1), IN);
    SYS_connect (1, "addr", Elements(2, 1), IN);
    SYS_setsockopt (3, "optval", Elements(4, 1), IN);
    SYS_poll (0, "fds", Elements(1, POLLED), OUT);
    SYS_ppoll (0, "fds", Elements(1, POLLED), OUT);
    SYS_epoll_ctl (3, "event", Fixed(EVENT), IN);
    SYS_epoll_wait (1, "events", Elements(2, EVENT), OUT);
    SYS_epoll_pwait (1, "events", Elements(2, EVENT), OUT);
    SYS_pipe (0, "pipefd", Fixed(8), OUT);
    SYS_pipe2 (0, "pipefd", Fixed(8), OUT);
    SYS_socketpair (3, "sv", Fixed(8), OUT);
    SYS_getrandom (0, "buf", Bytes(1), OUT);
    SYS_getcwd (0, "buf", Bytes(1), OUT);
    SYS_getdents64 (1, "dirp", Elements(2, 1), OUT);
    SYS_uname (0, "buf", Fixed(size_of::<libc::utsname>()), OUT);
    SYS_getrusage (1, "usage", USAGE, OUT);
    SYS_wait4 (1, "status", Fixed(4), OUT), (3, "rusage", USAGE, OUT);
    SYS_nanosleep (0, "req", TIME, IN);
    SYS_clock_nanosleep (2, "req", TIME, IN);
    SYS_fstat (1, "buf", STAT, OUT);
    SYS_stat (0, "path", Text, IN), (1, "buf", STAT, OUT);
    SYS_lstat (0, "path", Text, IN), (1, "buf", STAT, OUT);
    SYS_newfstatat (1, "path", Text, IN), (2, "buf", STAT, OUT);
    SYS_statx (1, "path", Text, IN), (4, "buf", Fixed(256), OUT);
    SYS_statfs (0, "path", Text, IN), (1, "buf", Fixed(size_of::<libc::statfs>()), OUT);
    SYS_readlink (0, "path", Text, IN), (1, "buf", Elements(2, 1), OUT);
    SYS_readlinkat (1, "path", Text, IN), (2, "buf", Elements(3, 1), OUT);
    SYS_open (0, "path", Text, IN);
    SYS_creat (0, "path", Text, IN);
    SYS_openat (1, "path", Text, IN);
    SYS_access (0, "path", Text, IN);
    SYS_faccessat (1, "path", Text, IN);
    SYS_faccessat2 (1, "path", Text, IN);
    SYS_chdir (0, "path", Text, IN);
    SYS_mkdir (0, "path", Text, IN);
    SYS_mkdirat (1, "path", Text, IN);
    SYS_rmdir (0, "path", Text, IN);
    SYS_unlink (0, "path", Text, IN);
    SYS_unlinkat (1, "path", Text, IN);
    SYS_chmod (0, "path", Text, IN);
    SYS_fchmodat (1, "path", Text, IN);
    SYS_chown (0, "path", Text, IN);
    SYS_truncate (0, "path", Text, IN);
    SYS_execve (0, "path", Text, IN);
    SYS_rename (0, "oldpath", Text, IN), (1, "newpath", Text, IN);
    SYS_renameat (1, "oldpath", Text, IN), (3, "newpath", Text, IN);
    SYS_renameat2 (1, "oldpath", Text, IN), (3, "newpath", Text, IN);
    SYS_link (0, "oldpath", Text, IN), (1, "newpath", Text, IN);
    SYS_symlink (0, "target", Text, IN), (1, "linkpath", Text, IN);
}

/// Types for which any bytes are valid.
pub trait Plain: Copy {}
impl Plain for iovec {}
impl Plain for msghdr {}
impl<const N: usize> Plain for [u64; N] {}

/// Reads through a pointer of the program's. It may be wild, which the kernel would forgive.
pub fn read<T: Plain>(address: u64) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the value has room for the bytes, and any are valid for it.
    unsafe { copy(address, value.as_mut_ptr().cast(), size_of::<T>()).then(|| value.assume_init()) }
}

/// # Safety
///
/// `to` has room for `length` bytes.
unsafe fn copy(from: u64, to: *mut u8, length: usize) -> bool {
    let [to, from] = [to as u64, from].map(|start| iovec { iov_base: start as _, iov_len: length });
    let arguments =
        [getpid().as_raw_pid() as u64, &raw const to as u64, 1, &raw const from as u64, 1, 0];
    // SAFETY: by the caller's word.
    unsafe { syscall::raw(libc::SYS_process_vm_readv, arguments) == length as u64 }
}

/// Gives `visit` the names of the call and the parameter, and the address, size and direction of each of its buffers.
pub fn each(
    number: c_long,
    arguments: [u64; 6],
    shadow: Shadow,
    mut visit: impl FnMut((&'static str, &'static str), u64, u64, bool),
) {
    let Some(call) = CALLS.iter().find(|call| call.number == number) else { return };
    for &(argument, name, extent, writes) in call.buffers {
        let mut visit = |address, size, writes| visit((call.name, name), address, size, writes);
        let address = arguments[argument];
        let (vectors, count) = match extent {
            Extent::Vectors(count) => (address, arguments[count] as u32 as usize),
            Extent::Message => {
                let Some(message) = read::<msghdr>(address) else { continue };
                visit(address, size_of::<msghdr>() as u64, IN);
                visit(message.msg_control as u64, message.msg_controllen as u64, writes);
                (message.msg_iov as u64, message.msg_iovlen)
            }
            _ => {
                let size = match extent {
                    Extent::Bytes(size) => arguments[size],
                    Extent::Elements(count, size) => {
                        (arguments[count] as i32).max(0) as u64 * size as u64
                    }
                    Extent::Fixed(size) => size as u64,
                    _ => forbidden_text_size(address, shadow),
                };
                visit(address, size, writes);
                continue;
            }
        };
        let (count, size) =
            (count.min(libc::UIO_MAXIOV as usize) as u64, size_of::<iovec>() as u64);
        visit(vectors, count * size, IN);
        for vector in
            (0..count).map_while(|index| read::<iovec>(vectors.wrapping_add(index * size)))
        {
            visit(vector.iov_base as u64, vector.iov_len as u64, writes);
        }
    }
}

/// The size of the path at `address` up to its first forbidden byte, or 0 if it ends before that.
fn forbidden_text_size(address: u64, shadow: Shadow) -> u64 {
    let mut path = [0_u8; libc::PATH_MAX as usize];
    let Some(forbidden) = shadow.first_forbidden(address, path.len() as u64) else { return 0 };
    let path = &mut path[..(forbidden - address) as usize];
    // SAFETY: the slice has room for its length.
    let is_open = unsafe { copy(address, path.as_mut_ptr(), path.len()) } && !path.contains(&0);
    if is_open { path.len() as u64 + 1 } else { 0 }
}
