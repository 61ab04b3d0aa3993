//! Finds the names of locations and writes them into the trace, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::output::{self, Packets};
use crate::symbols::{FileAddress, Module, Resolver};
use crate::trace::packet::NO_PROCESS;
use crate::trace::{LocationId, schema};

/// Names repeat, so they pack better in few packets.
const PACKET_AGE: Duration = Duration::from_secs(1);
const PACKET_BYTES: usize = 1 << 20;
/// A build or a test suite may run thousands of programs.
const OPEN_MODULES: usize = 256;

pub struct Request {
    pub location: LocationId,
    pub module: Arc<Module>,
    pub address: FileAddress,
}

pub struct Namer {
    requests: Sender<Vec<Request>>,
    thread: JoinHandle<()>,
}

impl Namer {
    /// If it `skims_glibc`, those frames get only their functions' names. Every stack has some, and
    /// unpacking glibc's debug data costs more than all the samples of a short run.
    pub fn new(packets: Packets, skims_glibc: bool) -> io::Result<Self> {
        let (requests, receiver) = channel();
        let thread =
            thread::Builder::new().spawn(move || serve(&receiver, &packets, skims_glibc))?;
        Ok(Self { requests, thread })
    }

    /// If the thread has failed, a report looks the names up itself.
    pub fn ask(&self, requests: Vec<Request>) {
        let _ = self.requests.send(requests);
    }

    pub fn finish(self) {
        drop(self.requests);
        let _ = self.thread.join();
    }
}

fn serve(requests: &Receiver<Vec<Request>>, packets: &Packets, skims_glibc: bool) {
    let mut resolver = Resolver::default();
    let (start, mut sent) = (Instant::now(), Duration::ZERO);
    let (mut found, mut bytes) = (schema::Symbols::default(), 0);
    let send = |found: &mut schema::Symbols| {
        if !found.symbols.is_empty() {
            packets.send(NO_PROCESS, &std::mem::take(found));
        }
    };
    loop {
        let patience = output::patience(start.elapsed(), PACKET_AGE);
        let requests = match requests.recv_timeout(patience) {
            Err(RecvTimeoutError::Disconnected) => break send(&mut found),
            received => received.unwrap_or_default(),
        };
        for Request { location, module, address } in requests {
            let frames = if skims_glibc && module.is_glibc() {
                Ok(Vec::from_iter(resolver.skim(&module, address)))
            } else {
                resolver.resolve(&module, address)
            };
            let Ok(frames) = frames else { continue };
            let symbol = schema::Symbol {
                location: location.0,
                frames: frames.into_iter().map(Into::into).collect(),
            };
            bytes += prost::Message::encoded_len(&symbol);
            found.symbols.push(symbol);
            if bytes >= PACKET_BYTES {
                send(&mut found);
                bytes = 0;
            }
        }
        if start.elapsed() - sent >= patience {
            send(&mut found);
            (bytes, sent) = (0, start.elapsed());
        }
        resolver.trim_to(OPEN_MODULES);
    }
    // The command is about to exit, and freeing the debug information would only delay it.
    std::mem::forget(resolver);
}
