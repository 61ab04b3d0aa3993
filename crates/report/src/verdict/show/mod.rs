//! The reports of `clearheap check`: for a person, for a script, and for code scanning.

mod coverage;
mod json;
mod sarif;
mod source;
mod stack;
mod summary;
mod terminal;
mod words;

pub(super) use self::coverage::{gap_text, obstacle_text};
pub use self::json::json;
pub use self::sarif::sarif;
pub use self::terminal::{Detail, Terminal};
