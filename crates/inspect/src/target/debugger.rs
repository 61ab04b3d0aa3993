//! A process that GDB holds. Only GDB may be allowed to read it, so GDB's script does the reading.
//!
//! Our standard input is a socket. The script first sends one line of JSON with the threads. Then
//! each request is an address and a length, and each reply a length and that many bytes. Numbers
//! are little-endian and have 64 bits.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use serde::Deserialize;

use super::process::Process;
use super::{Memory, Target, Thread};
use crate::address::Address;
use crate::error::{Error, Result};

#[derive(Deserialize)]
struct Registers {
    id: u32,
    stack_pointer: u64,
    thread_pointer: Option<u64>,
    general: Vec<u64>,
}

struct Debugger(UnixStream);

pub(super) fn connect(pid: u32) -> Result<Target> {
    let (debugger, threads) = greet().map_err(Error::io("talk to GDB"))?;
    let thread = |registers: Registers| Thread {
        id: registers.id,
        registers: registers.general,
        program_counter: None,
        stack_pointer: Some(Address(registers.stack_pointer)),
        thread_pointer: registers.thread_pointer.map(Address),
    };
    Process::find(pid)?.describe(threads.into_iter().map(thread).collect(), Box::new(debugger))
}

fn greet() -> io::Result<(Debugger, Vec<Registers>)> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line)?;
    Ok((Debugger(socket), serde_json::from_str(&line)?))
}

impl Debugger {
    fn ask(&self, address: Address, buffer: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.0;
        socket.write_all([address.0, buffer.len() as u64].map(u64::to_le_bytes).as_flattened())?;
        let mut len = [0; 8];
        socket.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len) as usize;
        socket.read_exact(buffer.get_mut(..len).ok_or(io::ErrorKind::InvalidData)?)?;
        Ok(len)
    }
}

impl Memory for Debugger {
    fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        self.ask(address, buffer).unwrap_or(0)
    }
}
