//! What the probe sends to the command, and how.
//!
//! ```text
//! program                                        command
//!   thread ── messages ──▶ ring (shared memory) ──┐
//!   thread ── messages ──▶ ring ──────────────────┼─▶ merged by time
//!        └─ a ring's descriptor, once ─▶ socket ──┘
//! ```
//!
//! A message is safe as soon as it is in the ring, even if the program is killed next. Both ends
//! come from one build, so none of this is a stable format.
#![no_std]

mod by_size;
pub mod check;
mod message;
mod note;
mod ring;
mod setup;

pub use self::by_size::BySize;
pub use self::message::{Allocation, Function, MemoId, Message, Module, Stack, Timestamp};
pub use self::note::{Call, Note, Window};
pub use self::ring::{Ring, RingHeader};
pub use self::setup::{Datagram, Mode, Purpose, Setup};

/// The most frames that a stack has.
pub const MAX_DEPTH: usize = 512;

/// Where a frame is in its function: an address inside the instruction that it is running. For a
/// caller that is the call's last byte, not the return address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct CodeAddress(pub usize);
