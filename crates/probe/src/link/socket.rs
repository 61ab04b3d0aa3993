//! Datagrams to the command. Each has a socket of its own, because programs close descriptors that
//! they do not know.

use core::mem::MaybeUninit;

use clearheap_wire::{Datagram, Purpose};
use rustix::fd::BorrowedFd;
use rustix::io::{Errno, IoSlice, retry_on_intr};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType, sendmsg_addr, socket_with,
};

use crate::setup;

/// What any call here fails with once the command has ended.
pub const GONE: Errno = Errno::CONNREFUSED;

pub fn hand_over(ring: BorrowedFd) -> Result<(), Errno> {
    send(Purpose::Ring, &[ring], SendFlags::empty())
}

/// It does not wait: a full queue wakes the command just as well.
pub fn knock() -> Result<(), Errno> {
    send(Purpose::Knock, &[], SendFlags::DONTWAIT)
}

fn send(purpose: Purpose, descriptors: &[BorrowedFd], flags: SendFlags) -> Result<(), Errno> {
    let setup = setup::get().ok_or(GONE)?;
    let address = SocketAddrUnix::new_abstract_name(&setup.socket_name())?;
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let Datagram(bytes) = Datagram::new(setup, purpose);
    let flags = flags | SendFlags::NOSIGNAL;
    retry_on_intr(|| {
        sendmsg_addr(&socket, &address, &[IoSlice::new(&bytes)], &mut control, flags)
    })?;
    Ok(())
}
