//! From the checker's findings to a verdict, and the forms in which it is told.
//!
//! ```text
//! findings ─► Judge ──────────────► Reporter, as they happen ─► show::Terminal, valgrind::Log
//!               │ code: names           │
//!               │ suppress              └─► Verdict, at the end ─► show::{summary, json, sarif}
//!               │ children: the unheard
//!               └ leaks: merge, rank
//! ```
//!
//! A *fault* is a misuse of the heap. A *leak* is the blocks of one kind from one stack. A *gap* is
//! something that went unchecked.

mod children;
mod code;
mod judge;
mod kinds;
mod leaks;
mod model;
pub mod show;
pub mod suppress;
pub mod valgrind;

pub use self::judge::{Judge, Policy, Reporter, Skip};
pub use self::kinds::LeakKinds;
pub use self::model::{Outcome, Process, Verdict};
