//! Packs and writes packets, on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::slice;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use crate::trace::ProcessNumber;
use crate::trace::packet::{self, Unpacked};
use crate::trace::schema::Body;

/// Beyond this many waiting packets, a slow disk slows the program instead of filling memory.
const QUEUE: usize = 32;

pub struct Output {
    pub packets: Packets,
    writer: JoinHandle<Option<u64>>,
}

/// The way to the file.
#[derive(Clone)]
pub struct Packets(SyncSender<Unpacked>);

impl Packets {
    /// After a failure, which has been reported, it does nothing.
    pub fn send(&self, process: ProcessNumber, body: &impl Body) {
        self.send_parts(process, slice::from_ref(body));
    }

    /// The same for one body that is made of `parts`.
    pub fn send_parts(&self, process: ProcessNumber, parts: &[impl Body]) {
        let _ = self.0.send(Unpacked::new(process, parts));
    }
}

impl Output {
    pub fn new(
        file: File,
        on_failure: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = sync_channel(QUEUE);
        let write = move || write_all(file, receiver).map_err(on_failure).ok();
        Ok(Self { packets: Packets(sender), writer: thread::Builder::new().spawn(write)? })
    }

    pub fn has_failed(&self) -> bool {
        self.writer.is_finished()
    }

    /// The size of the file, unless a write failed. All other `Packets` must be gone.
    pub fn finish(self) -> Option<u64> {
        drop(self.packets);
        self.writer.join().ok()?
    }
}

fn write_all(mut file: File, packets: Receiver<Unpacked>) -> io::Result<u64> {
    file.write_all(&packet::file_header())?;
    packets.into_iter().try_fold(packet::FIRST, |len, packet| {
        let bytes = packet.pack()?;
        file.write_all(&bytes)?;
        Ok(len + bytes.len() as u64)
    })
}
