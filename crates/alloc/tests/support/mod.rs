//! A heap on a test bench, for the tests in `heap/` and `interleavings/`.
//!
//! ```text
//!  script   seeded random calls
//!  rig      a heap with its threads; every call goes past the model
//!  census   whether each byte that the heap has is accounted for
//!  model    what a program may expect of its blocks; it knows nothing of the heap
//!  kernel   a `System` that checks its caller, and refuses on demand
//!  space    the real memory behind it
//! ```

pub mod census;
pub mod kernel;
pub mod model;
pub mod ranges;
pub mod rig;
pub mod script;
mod space;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
