//! The forms in which a profile is shown.

mod folded;
mod html;
mod json;
mod pprof;
mod text;
mod words;

pub use self::folded::folded;
pub use self::html::html;
pub use self::json::json;
pub use self::pprof::pprof;
pub use self::text::text;
pub use self::words::{Seconds, command_line};
pub use super::sites::Extent;
