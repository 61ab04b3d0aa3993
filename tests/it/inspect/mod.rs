//! `inspect`, `layout` and `gdb`, on programs that know nothing of them.

mod damage;
mod fuzz;
mod gdb;
mod heaps;
mod layout;
mod live;
mod page;
mod refusals;
mod subject;
