//! The subcommands. Each file holds one's `Args`, whose `execute` calls the code that does the work.

pub mod check;
pub mod explain;
pub mod gdb;
pub mod inspect;
pub mod install;
pub mod layout;
pub mod lib;
pub mod record;
pub mod replay;
pub mod report;
pub mod run;
