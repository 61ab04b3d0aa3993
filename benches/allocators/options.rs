//! The command line.

use clap::{Parser, value_parser};

use crate::allocator::Allocator;

/// Compares allocators, and prints the results as Markdown.
#[derive(Clone, Parser)]
#[command(after_help = "BENCH_PEERS names a folder for the peers, in place of the target folder.")]
pub struct Options {
    /// Run only the workloads whose name contains one of these. Names start with their set:
    /// patterns/, programs/, startup, redis, scaling/. These sets run only if one starts with their
    /// name: static/, operators/, global/, buffer/, fit/, threads/, latency/, record/, tenfold/,
    /// inspect/
    pub filters: Vec<String>,

    /// How many times each workload runs on each allocator
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// The allocators to compare; the first is the baseline
    #[arg(
        short,
        long,
        value_name = "NAME,…",
        value_delimiter = ',',
        default_value = "glibc,clearheap,mimalloc,snmalloc,jemalloc,tcmalloc,rpmalloc,glibc-2.43"
    )]
    pub allocators: Vec<String>,

    /// Add an allocator, or replace the one of that name
    #[arg(short, long = "library", value_name = "NAME=PATH[,VARIABLE=VALUE…]")]
    pub libraries: Vec<Allocator>,

    /// Multiply the work and the working sets of the patterns, the programs and redis
    #[arg(short, long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub scale: u16,

    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}
