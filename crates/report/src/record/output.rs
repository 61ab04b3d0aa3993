//! Packs and writes packets, on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::slice;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::trace::ProcessNumber;
use crate::trace::packet::{self, Packer, Unpacked};
use crate::trace::schema::Body;

/// Beyond this many waiting packets, a slow disk slows the program instead of filling memory.
const QUEUE: usize = 32;

/// How long data may wait for its packet in a recording of that `age`. Early on that is less than
/// `longest`, since whatever is left at the end delays a short run's exit.
pub fn patience(age: Duration, longest: Duration) -> Duration {
    (age / 8).clamp(Duration::from_millis(10), longest)
}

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
    let mut packer = Packer::new();
    packets.into_iter().try_fold(packet::FIRST, |len, packet| {
        let bytes = packer.pack(&packet)?;
        file.write_all(bytes)?;
        Ok(len + bytes.len() as u64)
    })
}
