//! Sound heaps, against what the programs themselves know of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::process::Command;

use serde_json::{Value, json};

use super::subject::{Malloc, Subject, build, inspect, list, number, view};
use crate::support::{STATIC_LIBRARY, skip};

/// Checks the figures, and that each block that `churn` holds is in use, with its size.
fn check_churn(target: &OsStr, facts: &Value) -> Vec<Value> {
    assert_eq!(view(target, &[])["mallinfo"], facts["mallinfo"]);
    assert_eq!(view(target, &["verify"])["verdict"], "sound");

    let chunks = list(&view(target, &["chunks"])["chunks"]).to_vec();
    let in_use = chunks.iter().filter(|chunk| chunk["state"] == "in-use");
    let mut in_use: BTreeMap<_, _> =
        in_use.map(|chunk| (number(&chunk["address"]), number(&chunk["usable"]))).collect();
    for block in list(&facts["blocks"]) {
        assert_eq!(in_use.remove(&number(&block[0])), Some(number(&block[1])), "{block}");
    }
    // libc has a few blocks of its own. A tcache that was missed would leave hundreds.
    assert!(in_use.len() <= 16, "{in_use:x?}");
    chunks
}

fn churn_in_every_form(command: &mut Command) {
    let mut subject = Subject::start(command);
    let facts = subject.facts.clone();
    subject.in_every_form(|target| drop(check_churn(target, &facts)));
}

/// Returns the states that occur.
fn churn_live(command: &mut Command) -> BTreeSet<String> {
    let subject = Subject::start(command);
    let chunks = check_churn(subject.pid.as_ref(), &subject.facts);
    chunks.iter().map(|chunk| chunk["state"].as_str().unwrap().into()).collect()
}

#[test]
fn glibc_with_one_arena() {
    churn_in_every_form(Malloc::Glibc.command("churn.c").arg("0"));
}

#[test]
fn glibc_with_several_arenas() {
    churn_in_every_form(Malloc::Glibc.command("churn.c").arg("2"));
}

#[test]
fn glibc_with_threads_that_share_an_arena() {
    churn_live(Malloc::Glibc.command("churn.c").arg("3").env("MALLOC_ARENA_MAX", "1"));
}

#[test]
fn glibc_with_an_arena_of_several_regions() {
    assert!(churn_live(Malloc::Glibc.command("churn.c").args(["1", "large"])).contains("fence"));
}

#[test]
fn glibc_around_a_foreign_sbrk() {
    assert!(churn_live(Malloc::Glibc.command("churn.c").args(["0", "sbrk"])).contains("foreign"));
}

#[test]
fn glibc_when_the_break_cannot_move() {
    assert!(churn_live(Malloc::Glibc.command("churn.c").args(["1", "no-brk"])).contains("fence"));
}

#[test]
fn glibc_with_other_settings() {
    for tunables in
        ["tcache_count=100", "tcache_count=0", "tcache_max=65536", "hugetlb=1", "mmap_max=0"]
    {
        churn_live(
            Malloc::Glibc
                .command("churn.c")
                .args(["1", "small"])
                .env("GLIBC_TUNABLES", format!("glibc.malloc.{tunables}")),
        );
    }
}

#[test]
fn glibc_before_the_first_malloc() {
    let subject = Malloc::Glibc.start("idle.c", &[]);
    inspect(&subject.pid, &[]).success().stdout_has("has not called malloc yet");
}

#[test]
fn tcaches_laid_out_as_in_other_versions() {
    for layout in ["narrow", "counting-down"] {
        let subject = Subject::start(Command::new(build("other_tcache.c", &[])).arg(layout));
        if subject.facts == json!({}) && !skip("a glibc from 2.30 to 2.41") {
            return;
        }
        let bins = view(&subject.pid, &["bins"]);
        let cached = list(&bins["bins"]).iter().filter(|bin| bin["kind"] == "tcache");
        let cached = Value::from_iter(cached.map(|bin| json!([bin["min_size"], bin["count"]])));
        assert_eq!(cached, json!([[0x20, 3], [0x200, 2]]), "{layout}");
        assert_eq!(bins["bins"][1]["first"][0], subject.facts["last"]);
        let own = view(&subject.pid, &["chunks", "--address", subject.fact("tcache")]);
        assert_eq!(own["chunks"][0]["state"], "bookkeeping");
    }
}

#[test]
fn a_static_program_without_symbols() {
    for flags in [&["-static", "-s"][..], &["-static", "-s", "-u", "malloc", STATIC_LIBRARY]] {
        churn_live(Command::new(build("churn.c", flags)).arg("1"));
    }
}

#[test]
fn a_32_bit_program() {
    if !std::path::Path::new("/usr/lib32/libc.so").exists() && !skip("libc6-dev-i386") {
        return;
    }
    let flags = ["-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"];
    churn_in_every_form(Command::new(build("churn.c", &flags)).arg("2"));
}

#[test]
fn clearheap_with_several_threads() {
    churn_in_every_form(Malloc::Clearheap.command("churn.c").arg("2"));
}

#[test]
fn blocks_that_another_thread_freed_are_not_in_use() {
    for malloc in [Malloc::Glibc, Malloc::Clearheap] {
        churn_live(malloc.command("churn.c").args(["2", "handover"]));
    }
}

#[test]
fn clearheap_under_a_placement_policy() {
    let states = churn_live(
        Malloc::Clearheap.command("churn.c").args(["0", "sbrk"]).env("CLEARHEAP_FIT", "first"),
    );
    assert!(states.contains("tree"), "{states:?}");
}

#[test]
fn the_views_agree_with_each_other() {
    for malloc in [Malloc::Glibc, Malloc::Clearheap] {
        let subject = malloc.start("churn.c", &["2"]);
        let [summary, bins, chunks] =
            ["summary", "bins", "chunks"].map(|name| view(&subject.pid, &[name]));
        let chunks = list(&chunks["chunks"]);
        let sum = |items: &[Value], field, keep: &dyn Fn(&Value) -> bool| -> u64 {
            items.iter().filter(|item| keep(item)).map(|item| number(&item[field])).sum()
        };
        assert_eq!(summary["allocator"], format!("{malloc:?}").to_lowercase());
        assert_eq!(
            summary["bytes"]["in_use"],
            sum(chunks, "usable", &|chunk| chunk["state"] == "in-use")
        );
        assert_eq!(
            sum(chunks, "size", &|_| true),
            ["arena", "hblkhd"].map(|f| number(&summary["mallinfo"][f])).iter().sum::<u64>()
        );
        for kind in ["tcache", "fastbin", "unsorted", "small-bin", "large-bin", "top"] {
            let count = chunks.iter().filter(|chunk| chunk["state"] == kind).count() as u64;
            assert_eq!(
                sum(list(&bins["bins"]), "count", &|bin| bin["kind"] == kind),
                count,
                "{kind}"
            );
            assert_eq!(
                sum(list(&bins["bins"]), "bytes", &|bin| bin["kind"] == kind),
                sum(chunks, "size", &|chunk| chunk["state"] == kind),
                "{kind}"
            );
            assert!(count > 0 || malloc == Malloc::Clearheap, "{kind}");
        }
        let threads: BTreeSet<_> =
            list(&bins["bins"]).iter().filter_map(|bin| bin["thread"].as_u64()).collect();
        assert_eq!(threads.len(), 3);

        let slots = chunks.iter().filter(|chunk| chunk["slot"] == true).count() as u64;
        assert_eq!(
            ["in_use", "cached", "free"]
                .map(|f| sum(list(&bins["slabs"]), f, &|_| true))
                .iter()
                .sum::<u64>(),
            slots
        );
        assert_eq!(slots > 0, malloc == Malloc::Clearheap);
        for name in ["summary", "arenas", "bins", "chunks"] {
            inspect(&subject.pid, &[name]).success().stdout_has("(churn)");
        }
    }
}

#[test]
fn chunks_are_filtered_by_address_size_and_state() {
    let subject = Malloc::Glibc.start("churn.c", &["0"]);
    let chunks = |words: &[&str]| {
        list(&view(&subject.pid, &[&["chunks"], words].concat())["chunks"]).to_vec()
    };
    let all = chunks(&[]);
    let only = |keep: &dyn Fn(&Value) -> bool| {
        Vec::from_iter(all.iter().filter(|chunk| keep(chunk)).cloned())
    };

    let middling = only(&|chunk| {
        (0x400..=0x800).contains(&number(&chunk["size"])) && chunk["state"] == "in-use"
    });
    assert!(middling.len() > 10);
    assert_eq!(chunks(&["--size", "1K..0x800", "--state", "in-use"]), middling);
    let cached = only(&|chunk| chunk["state"] == "tcache" || chunk["state"] == "fastbin");
    assert_eq!(chunks(&["--state", "cached"]), cached);
    let inside = |index: usize| format!("{:#x}", number(&all[index]["address"]) + 4);
    assert_eq!(chunks(&["--address", &inside(20)]), all[20..=20]);
    assert_eq!(chunks(&["--address", &format!("{}..{}", inside(20), inside(30))]), all[20..=30]);

    inspect(&subject.pid, &["chunks", "--size", "9..1"])
        .code(2)
        .stderr_has("ends before it starts");
    inspect(&subject.pid, &["chunks", "--address", "main"])
        .code(2)
        .stderr_has("expected an address");
}

#[test]
fn glibc_with_lists_longer_than_is_worth_reading_link_by_link() {
    for order in ["shuffled", "binned"] {
        let subject = Malloc::Glibc.start("many.c", &["40000", order]);
        assert_eq!(view(&subject.pid, &["verify"])["verdict"], "sound");
        assert!((20_001..20_010).contains(&number(&view(&subject.pid, &[])["blocks_in_use"])));
    }
}

#[test]
fn glibc_summary_says_what_pins_top_and_what_a_trim_returns() {
    const SLACK: u64 = 256 << 10;
    let mut subject = Malloc::Glibc.start("spike.c", &[]);
    let status = format!("/proc/{}/smaps_rollup", subject.pid);
    let kernel_rss = || {
        let text = std::fs::read_to_string(&status).unwrap();
        text.split("Rss:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            << 10
    };
    let (rss, before) = (kernel_rss(), view(&subject.pid, &[]));
    assert_eq!(before["rss"], rss);
    let parts: u64 = before["resident"].as_object().unwrap().values().map(number).sum();
    assert_eq!(parts + number(&before["outside_heap"]), rss);
    assert!(number(&before["resident"]["free"]).abs_diff(32 << 20) < SLACK, "{before}");
    assert!(
        number(&before["resident"]["in_use"]) < SLACK
            && number(&before["bytes"]["in_use"]) > 16 << 20
    );
    let remarks = before["remarks"].to_string();
    assert!(remarks.contains("pinned") && remarks.contains(subject.fact("pin")), "{remarks}");

    subject.step();
    let after = view(&subject.pid, &[]);
    let returned = number(&before["resident"]["free"]) - number(&after["resident"]["free"]);
    assert!(returned.abs_diff(number(&before["trimmable"])) <= 8 << 10, "{before} {after}");
    assert!((rss - kernel_rss()).abs_diff(returned) < SLACK);
    assert!(number(&after["given_back"]).abs_diff(32 << 20) < SLACK);
    assert_eq!(after["remarks"], json!([]));
}

#[test]
fn leaks_are_sorted_by_kind_size_and_type() {
    for malloc in [Malloc::Glibc, Malloc::Clearheap] {
        malloc.start("leaky.cpp", &[]).in_every_form(|target| {
            let leaks = view(target, &["leaks"]);
            let group = |group: &Value| {
                json!([
                    number(&group["size"]).min(1 << 20),
                    group["blocks"],
                    group["indirect"],
                    group["type"]
                ])
            };
            let expected = json!([
                [1 << 20, 1, false, null],
                [328, 10, true, null],
                [216, 10, false, "shop::Order<long>"],
                [408, 5, false, null],
                [488, 1, false, null],
                [440, 1, true, null],
                [424, 1, false, null],
                [424, 1, true, null],
            ]);
            assert_eq!(
                Value::from_iter(list(&leaks["leaks"]).iter().map(group)),
                expected,
                "{malloc:?}"
            );
            // A thread's table of thread-local storage is held by its second entry.
            assert!((5000..5500).contains(&number(&leaks["possibly_lost"]["bytes"])), "{leaks}");
            inspect(target, &["leaks"])
                .success()
                .stdout_has("shop::Order<long>")
                .stdout_has("lost text");
        });
    }
}

#[test]
fn either_heap_of_a_program_can_be_chosen() {
    let subject = Malloc::Clearheap.start("places.c", &[]);
    inspect(&subject.pid, &["--heap", "glibc"]).success().stdout_has("has not called malloc yet");
    let subject = Malloc::Glibc.start("places.c", &[]);
    inspect(&subject.pid, &["--heap", "clearheap"]).code(125).stderr_has("does not use clearheap");
}
