//! The clearheap allocator.
#![no_std]

pub mod setting;
