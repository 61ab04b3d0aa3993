//! How the command tells the probe what to do, and how the probe finds the command.

use core::ffi::CStr;
use core::fmt::{self, Display};
use core::num::NonZeroUsize;

use crate::Window;
use crate::check::Options;

/// The subcommand that the probe works for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `clearheap record`.
    Record,
    /// `clearheap check`.
    Check,
    /// `clearheap explain`.
    Explain,
}

impl Mode {
    const ALL: &[Self] = &[Self::Record, Self::Check, Self::Explain];
}

/// The value of [`Setup::VARIABLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// What to do.
    pub mode: Mode,
    /// The command's socket, which every user of the machine can see.
    pub socket: u64,
    /// What proves to the command that a datagram comes from its own program.
    pub secret: u64,
    /// Send at least one sample for this many bytes, instead of every allocation.
    pub sample: Option<NonZeroUsize>,
    /// Leave the blocks to the malloc that the program would have had.
    pub system_malloc: bool,
    /// How to check.
    pub check: Options,
    /// Which calls to explain.
    pub window: Window,
}

impl Setup {
    /// The environment variable that holds it.
    pub const VARIABLE: &CStr = c"CLEARHEAP_PROBE";

    /// The inverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',').map(|field| u64::from_str_radix(field, 16).ok());
        let mut next = || fields.next().flatten();
        let mode = next()?;
        Some(Self {
            mode: *Mode::ALL.iter().find(|&&known| known as u64 == mode)?,
            socket: next()?,
            secret: next()?,
            sample: NonZeroUsize::new(next()? as usize),
            system_malloc: next()? != 0,
            check: Options::from_bits(next()?)?,
            window: Window { skip: next()?, limit: next()? },
        })
    }

    /// The interval that a sampled process starts with, and that suits a small heap.
    pub fn shortest_interval(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.sample?.get().div_ceil(16))
    }

    /// The socket's name in the abstract namespace, which needs no file and survives `chroot`.
    pub fn socket_name(&self) -> [u8; 26] {
        let mut name = *b"clearheap-0000000000000000";
        for (place, digit) in name.iter_mut().rev().take(16).enumerate() {
            *digit = b"0123456789abcdef"[(self.socket >> (4 * place)) as usize % 16];
        }
        name
    }
}

impl Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, socket, secret, sample, system_malloc, check, window } = *self;
        let (mode, sample) = (mode as u8, sample.map_or(0, NonZeroUsize::get));
        write!(f, "{mode:x},{socket:016x},{secret:016x},{sample:x},{:x}", u8::from(system_malloc))?;
        write!(f, ",{:x},{:x},{:x}", check.to_bits(), window.skip, window.limit)
    }
}

/// Why the probe writes to the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To hand over a new ring.
    Ring,
    /// To have the rings read now.
    Knock,
}

/// The bytes of a datagram.
pub struct Datagram(pub [u8; 9]);

impl Datagram {
    /// One that the command will believe.
    pub fn new(setup: &Setup, purpose: Purpose) -> Self {
        let mut bytes = [purpose as u8; 9];
        bytes[1..].copy_from_slice(&setup.secret.to_ne_bytes());
        Self(bytes)
    }

    /// `None` if it comes from a stranger.
    pub fn purpose(&self, setup: &Setup) -> Option<Purpose> {
        let purposes = [Purpose::Ring, Purpose::Knock];
        purposes.into_iter().find(|&purpose| Self::new(setup, purpose).0 == self.0)
    }
}
