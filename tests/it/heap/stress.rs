//! Ways in which allocators break real software. Each program's top comment says what it demands.
//!
//! Those that depend on start-up, threads, fork, the break or symbol binding run in every way that
//! they can be linked. How much memory a pattern takes does not depend on that.

use std::fs;

use super::program::{EVERY_WAY, PRELOADED, Program, WITH_SHARED_LIBC, Way, passed, plugin};
use crate::support::source;

macro_rules! cases {
    ($($name:ident.$extension:ident: $ways:ident,)*) => {
        const FILES: &[&str] = &[$(stringify!($name.$extension)),*];
        $(
            #[test]
            fn $name() {
                assert_passes(concat!("stress/", stringify!($name.$extension)), $ways);
            }
        )*
    };
}

cases! {
    absent_owner.c: PRELOADED,
    aligned_reuse.c: PRELOADED,
    before_main.c: WITH_SHARED_LIBC,
    brk_blocked.c: EVERY_WAY,
    calloc_lazy.c: PRELOADED,
    calloc_reuse.c: PRELOADED,
    coroutines.c: EVERY_WAY,
    deep_bind.c: PRELOADED,
    errno_rules.c: EVERY_WAY,
    foreign_sbrk.c: EVERY_WAY,
    fork_handlers.c: EVERY_WAY,
    fork_threads.c: EVERY_WAY,
    forked_worker.c: PRELOADED,
    huge_align.c: PRELOADED,
    idle_threads.c: PRELOADED,
    many_mappings.c: PRELOADED,
    mlockall.c: PRELOADED,
    new_handler.cpp: EVERY_WAY,
    oom_recovery.c: EVERY_WAY,
    partial_new.cpp: EVERY_WAY,
    plugin_new.c: PRELOADED,
    plugin_reload.cpp: WITH_SHARED_LIBC,
    producer_consumer.c: PRELOADED,
    realloc_growth.c: PRELOADED,
    repeating_spike.c: PRELOADED,
    rlimits.c: EVERY_WAY,
    rss_return.c: PRELOADED,
    short_threads.c: PRELOADED,
    silent_spike.c: PRELOADED,
    size_phases.c: PRELOADED,
    small_process.c: EVERY_WAY,
    soak.c: EVERY_WAY,
    survivors.c: EVERY_WAY,
    thread_exit.cpp: EVERY_WAY,
    tiny_stack.c: EVERY_WAY,
    usable_size.c: PRELOADED,
    wrapped_libc.c: EVERY_WAY,
}

fn assert_passes(name: &str, ways: &[Way]) {
    let has_plugin = fs::read_to_string(source(name)).unwrap().contains("#ifdef PLUGIN");
    let plugin = has_plugin.then(|| plugin(name).display().to_string());
    for program in Program::build(name, ways) {
        let run = program.run(plugin.as_deref().as_slice(), &[]);
        assert!(passed(&run), "{run}");
        println!("{name}: {}", run.stdout.lines().last().unwrap_or_default());
    }
}

/// A thread's first call builds its arena's tree.
#[test]
fn tiny_stack_under_a_fit() {
    for program in Program::build("stress/tiny_stack.c", PRELOADED) {
        let run = program.run(&[], &[("CLEARHEAP_FIT", "first")]);
        assert!(passed(&run), "{run}");
    }
}

#[test]
fn every_program_is_listed() {
    for entry in fs::read_dir(source("stress")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        assert!(file.ends_with(".h") || FILES.contains(&&*file), "no test runs {file}");
    }
}
