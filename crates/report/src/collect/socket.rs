//! Receives rings.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use clearheap_wire::{Datagram, Purpose, Setup};
use memmap2::MmapRaw;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix,
    SocketFlags, SocketType, bind, recvmsg, socket_with, sockopt,
};
use rustix::process::Pid;

pub struct Socket {
    socket: OwnedFd,
    setup: Setup,
}

impl Socket {
    pub fn bind(setup: Setup) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
        // The kernel then names each sender, by its id in our namespace.
        sockopt::set_socket_passcred(&socket, true)?;
        bind(&socket, &SocketAddrUnix::new_abstract_name(&setup.socket_name())?)?;
        Ok(Self { socket, setup })
    }

    /// The next ring that waits, and its process.
    pub fn receive(&self) -> io::Result<Option<(Pid, MmapRaw)>> {
        loop {
            let mut datagram = Datagram(Default::default());
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let bytes = &mut [IoSliceMut::new(&mut datagram.0)];
            match recvmsg(&self.socket, bytes, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN) => return Ok(None),
                result => result?,
            };

            let (mut sender, mut file) = (None, None);
            for message in control.drain() {
                match message {
                    RecvAncillaryMessage::ScmCredentials(credentials) => {
                        sender = Some(credentials.pid)
                    }
                    RecvAncillaryMessage::ScmRights(mut files) => file = files.next(),
                    _ => {}
                }
            }
            if datagram.purpose(&self.setup) == Some(Purpose::Ring) {
                let (sender, file) = sender.zip(file).ok_or(Errno::MFILE)?;
                return Ok(Some((sender, MmapRaw::map_raw(&file)?)));
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
