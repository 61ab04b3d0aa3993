//! `clearheap explain`, on the programs that textbooks use.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use clearheap_report::explain::Topic;
use serde_json::json;

use crate::browser::{BROWSER, evaluate};
use crate::support::{Finished, Run, clearheap, compile, have, scratch, source};

fn program(name: &str) -> PathBuf {
    compile(&format!("explain/{name}"), &["-g", "-O0", "-fno-builtin", "-pthread"])
}

fn command(options: &[&str], program: &Path) -> Command {
    let mut command = clearheap();
    command.arg("explain").args(options).arg("--").arg(program);
    command
}

fn explain(options: &[&str], name: &str) -> Text {
    Text::of(command(options, &program(name)).run().success())
}

fn explain_case(options: &[&str], case: &str) -> Text {
    Text::of(command(options, &program("paths.c")).arg(case).run().success())
}

/// What the command printed, with single spaces, and with `0x…` for each address.
struct Text(String);

impl Text {
    fn of(finished: Finished) -> Self {
        let word = |word: &str| match word.split_once("0x") {
            Some((before, after)) => {
                format!("{before}0x…{}", after.trim_start_matches(|c: char| c.is_ascii_hexdigit()))
            }
            None => word.into(),
        };
        let line = |line: &str| line.split_whitespace().map(word).collect::<Vec<_>>().join(" ");
        Self(finished.stderr.lines().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Asserts that each of `parts` comes after the one before.
    #[track_caller]
    fn has(&self, parts: &[&str]) -> &Self {
        let mut rest = self.0.as_str();
        for part in parts {
            let found = rest.split_once(part);
            rest = found.unwrap_or_else(|| panic!("no {part:?} where expected in:\n{}", self.0)).1;
        }
        self
    }

    fn count(&self, part: &str) -> usize {
        self.0.matches(part).count()
    }

    fn topics(&self) -> impl Iterator<Item = Topic> {
        let is_named = |topic: &Topic| self.0.contains(&format!("\n{} ", topic.name()));
        Topic::ALL.iter().copied().filter(is_named)
    }
}

#[test]
fn a_freed_block_waits_in_the_tcache_and_is_reused() {
    explain(&[], "reuse.c").has(&[
        "#1 malloc(24) = 0x… reuse.c:5 in main\n\
         source char *a = malloc(24);\n\
         size 24 + 8 for the header: a chunk of 32 bytes\n\
         brk no room: the break rises to 0x…",
        "top gives 32 bytes, for no bin offers a chunk\nsplit the other",
        "size 100 + 8 for the header, rounded up to a multiple of 16: a chunk of 112 bytes",
        "#3 free(0x…) reuse.c:7 in main\n\
         source free(a);\n\
         block a chunk of 32 bytes, in use since #1\n\
         tcache keeps it for this thread's next request of this size\n\
         PREV_INUSE stays set",
        "heap [tcache: 32][#2: 112][top: ",
        "#4 malloc(20)",
        "tcache gives the block of this size that this thread cached last",
        "The heap after #4\n\nmain arena, by brk",
        "0x… 32 1 ██ in use, holds 20 bytes #4\n0x… 112 1 ██ in use, holds 100 bytes #2\n",
        "The tcache and all bins are empty.",
    ]);
}

#[test]
fn neighbours_merge() {
    explain(&[], "merge.c").has(&[
        "#5 free",
        "unsorted bin gets the chunk as it is, for neither neighbour is free\n\
         PREV_INUSE is cleared in the chunk at 0x…",
        "#7 free",
        "merge joins the free chunk of 2,016 bytes just below, taken from the unsorted bin\n\
         merge joins the free chunk of 2,016 bytes just above, taken from the unsorted bin\n\
         unsorted bin gets the merged chunk of 6,048 bytes at 0x…\n\
         PREV_INUSE was already clear",
        "heap [free: 6,048][#4: 2,016][top: ",
        "#8 free",
        "merge joins top",
        "heap [top: ",
    ]);
}

#[test]
fn the_addresses_are_those_that_the_words_mean() {
    let text = command(&[], &program("merge.c")).run().success().stderr;
    let after = |marker: &str| {
        let rest = text.split_once(marker).unwrap().1;
        rest.split([' ', '\n', ':', ')']).next().unwrap()
    };
    let (a, b) = (after("#1 malloc(2000) = "), after("#2 malloc(2000) = "));
    assert_eq!(
        [after("#5 free("), after("6,048 bytes at "), after("cleared in the chunk at ")],
        [a, a, b]
    );
}

#[test]
fn realloc_grows_shrinks_moves_and_remaps() {
    explain(&[], "resize.c").has(&[
        "in place grows from 2,016 to 3,008 bytes, into top",
        "in place grows from 3,008 to 4,016 bytes, into the free chunk above\n\
         split the other 1,008 bytes go to a small bin",
        "in place shrinks from 4,016 to 2,016 bytes\nmerge the rest joins the free chunk of 1,008",
        "move the block cannot be resized where it lies",
        "top gives 9,008 bytes",
        "move the contents are copied",
        "unsorted bin gets the merged chunk of 5,024 bytes",
        "size 1,048,576 + 16 for the header, rounded up to whole pages",
        "mmap so large a chunk gets a mapping of its own",
        "mremap its mapping goes from",
        "munmap its mapping goes straight back to the kernel",
    ]);
}

#[test]
fn each_fit_takes_another_hole() {
    for (fit, choice) in [
        ("first", "first fit takes the first that fits: the chunk of 208 bytes"),
        ("best", "best fit takes the smallest that fits: all of the chunk of 128 bytes"),
        ("worst", "worst fit takes the largest: the chunk of 512 bytes"),
    ] {
        let text = explain(&["--fit", fit], "fit.c");
        text.has(&["#10 malloc(100)", "from the lowest address up: 208 · 512 · 128", choice]);
        assert_eq!(text.count("tcache"), 0);
    }
}

#[test]
fn calls_inside_libraries_are_marked_and_keep_their_place_in_the_output() {
    explain(&[], "library.cpp").has(&[
        "library.cpp:15 in main, inside libc",
        "library.cpp:11 in vector<script>::make()",
        "source static T *make() { return new T{7}; }",
        "library.cpp:18 in main, through std::vector::push_back",
        "source delete one;",
        "\nbetween\n",
        "library.cpp:21 in main",
        "library.cpp:22 in main, inside libc",
    ]);
}

#[test]
fn a_rust_programs_calls_lead_to_its_own_lines() {
    let built = compile("explain/vector.rs", &["-g"]);
    Text::of(command(&[], &built).run().success()).has(&[
        "inside Rust's runtime",
        "vector.rs:5 in vector::main, through alloc::vec::Vec::push",
        "source numbers.push(1_u32);",
    ]);
}

#[test]
fn every_topic_is_reached_and_documented() {
    let all = ["--limit", "1000"];
    let cases: [(&[&str], &str, &[&str]); _] = [
        (
            &["--tcache-count", "2"],
            "fastbin",
            &[
                "tcache is full: it has 2 blocks of this size\nfastbin keeps it",
                "fastbin gives its newest chunk",
                "consolidate the fastbins let go of 2 chunks",
            ],
        ),
        (
            &[],
            "bins",
            &[
                "unsorted bin gives all of its chunk of 2,016 bytes at 0x…\nPREV_INUSE is set",
                "sort the unsorted chunk of 2,016 bytes is no exact fit, and goes to a large bin\n\
             large bin gives its chunk of 2,016 bytes",
                "small bin gives its chunk of 496 bytes",
                "bins, each from its newest\nsmall bin 384 0x…",
            ],
        ),
        (&[], "aligned", &["calloc(80 bytes)", "aligned to 4096)", "are skipped for alignment"]),
        (
            &all,
            "slab",
            &[
                "a slot of 32 bytes, with no header",
                "new slab is needed",
                "new slab is made of that chunk",
                "slab gives a free slot\nrefill the tcache gets",
                "heap ",
                "slots in use]",
                "block a slot of 32 bytes",
                "malloc_trim(…)",
                "flush the tcache hands back",
                "empty slab frees 1 slab",
            ],
        ),
        (
            &all,
            "sparse",
            &[
                "dissolve cuts 1 sparse slab into chunks",
                "madvise ",
                "shrink the arena gives up",
                "source free(blocks[110]);\nblock a chunk of 1,040 bytes, in use since #111",
            ],
        ),
        (&["--skip", "4500"], "holes", &["a chunk of 224 bytes stands in for a slot"]),
        (&all, "depot", &["depot gives its newest chunk", "consolidate the depot lets go of"]),
        (&[], "foreign_break", &["new top does not adjoin the old one"]),
        (&["--skip", "2"], "overflow", &["damage the heap has been written over at 0x…"]),
        (&[], "too_much", &[") = NULL", "fail the heap cannot get that much memory"]),
    ];
    let mut reached = BTreeSet::new();
    for (options, case, parts) in cases {
        reached.extend(explain_case(options, case).has(parts).topics());
    }
    reached.extend(explain(&[], "resize.c").topics());
    for fit in ["first", "best", "worst"] {
        reached.extend(explain(&["--fit", fit], "fit.c").topics());
    }
    reached.extend(double_free().topics());
    assert_eq!(Vec::from_iter(reached), Topic::ALL);

    let manual = include_str!("../../docs/explain.md");
    for topic in Topic::ALL {
        assert!(manual.contains(&format!("`{}`", topic.name())), "{topic:?} is not documented");
    }
}

fn double_free() -> Text {
    let finished = command(&[], &program("paths.c")).arg("double_free").run();
    assert_eq!(finished.status.signal(), Some(libc::SIGABRT), "{finished}");
    Text::of(finished)
}

#[test]
fn a_call_that_aborts_is_told_with_its_cause() {
    double_free().has(&[
        "double free",
        "#3 free(0x…)",
        "already in the tcache since #2\nend the process ends inside this call",
        "The heap after #3",
    ]);
}

#[test]
fn a_thread_has_its_own_arena_and_empties_its_tcache_as_it_ends() {
    explain_case(&[], "thread").has(&[
        "in work, thread 2",
        "mmap no room: arena 1 maps",
        "thread 2 ends",
        "flush the tcache hands back 1 block",
        "arena 1, by mmap",
        "fastbin 64, arena 1 0x…",
    ]);
}

#[test]
fn the_calls_of_racing_threads_are_each_told_whole() {
    let text = explain_case(&["--limit", "1000"], "threads");
    assert_eq!(text.count(" in churn, thread "), 800);
    assert_eq!(text.count(" bytes, in use since #"), text.count(" free(0x…)"));
}

#[test]
fn a_signal_handlers_calls_are_told_like_any_other() {
    let text = explain_case(&["--limit", "100000"], "signals");
    assert_eq!((text.count(" malloc(777) = "), text.count("warning")), (5, 0));
}

#[test]
fn forks_and_execs_are_told_apart() {
    let text = explain_case(&[], "family");
    text.has(&[
        "paths family",
        "#1 malloc(24)",
        "== process",
        "#2 free(0x…)",
        "a chunk of 32 bytes",
    ]);
    text.has(&[": paths aligned", "#1 calloc(80 bytes)", "paths family", "#2 malloc(300)"]);
    assert_eq!(text.count("The heap after"), 3);

    let first = explain_case(&["--processes", "1"], "family");
    assert_eq!(first.has(&["1 of 3 processes were told"]).count("== process"), 1);
}

#[test]
fn a_window_starts_from_the_heap_as_it_stands() {
    let text = explain(&["--skip", "6", "--limit", "1"], "merge.c");
    text.has(&[
        "#7 free",
        "merged chunk of 6,048",
        "[free: 6,048][in use: 2,016][top: ",
        "--skip 7.",
    ]);
    assert_eq!(text.count("\n#"), 1);

    let large = explain_case(&["--skip", "4400", "--limit", "1"], "holes");
    assert!(large.has(&["of them in use"]).0.lines().count() < 60, "{}", large.0);
    explain(&["--skip", "8"], "merge.c").has(&["the program made no call after #8"]);
    explain_case(&[], "nothing").has(&["the program made no call to malloc"]);
}

#[test]
fn an_edited_source_is_not_quoted() {
    let folder = scratch();
    let (file, built) = (folder.path().join("copy.c"), folder.path().join("copy"));
    fs::copy(source("explain/reuse.c"), &file).unwrap();
    Command::new("cc").arg("-g").arg(&file).arg("-o").arg(&built).run().success();
    let later = SystemTime::now() + Duration::from_secs(5);
    File::open(&file).unwrap().set_modified(later).unwrap();
    let text = Text::of(command(&[], &built).run().success());
    assert_eq!(text.has(&["copy.c:5 in main"]).count("source "), 0);
}

#[test]
fn the_program_keeps_its_status_and_files_are_checked_first() {
    let (paths, folder) = (program("paths.c"), scratch());
    let file = folder.path().join("text");
    let finished =
        command(&["-o", file.to_str().unwrap()], &paths).args(["bins", "7"]).run().code(7);
    let text = fs::read_to_string(file).unwrap();
    assert!(
        finished.stderr.is_empty() && text.contains("#7 malloc(100)") && !text.contains('\x1b')
    );

    for option in ["-o", "--html"] {
        let finished = command(&[option, "/no/such/folder"], Path::new("echo")).arg("ran").run();
        assert_eq!(finished.code(125).stderr_has("cannot write /no/such/folder").stdout, "");
    }
    command(&["-o", "/dev/full"], &paths).arg("bins").run().code(125).stderr_has("No space left");
    command(&["--limit", "0"], &paths).run().code(2).stderr_has("--limit");
}

#[test]
fn the_page_steps_forwards_and_back() {
    if !have(BROWSER) {
        return;
    }
    let folder = scratch();
    let page = folder.path().join("page.html");
    let script = format!("{}; {}", program("merge.c").display(), program("library.cpp").display());
    let options = ["--html", page.to_str().unwrap(), "--processes", "9"];
    command(&options, Path::new("sh")).args(["-c", &script]).run().success();

    let seen = evaluate(
        &page,
        r##"const all = (selector) => [...document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((node) => node.textContent);
        const choose = (name) => {
            const chooser = document.querySelector("select");
            chooser.selectedIndex = texts("option").findLastIndex((it) => it.endsWith(name) && !it.includes(";"));
            chooser.dispatchEvent(new Event("change"));
        };
        const press = (key) => dispatchEvent(new KeyboardEvent("keydown", { key }));
        const look = () => all(".chunk").map((chunk) => `${chunk.classList[1]} ${chunk.firstChild.textContent}`).slice(0, -1);
        choose("merge");
        for (let call = 1; call < 6; call++) document.querySelector("#forward").click();
        const [sixth, flipped, bins] = [look(), texts(".flipped"), texts("#bins th")];
        press("ArrowRight");
        const [seventh, topics, end] = [look(), texts("#words th"), all(".end")[0].firstChild.textContent];
        press("End");
        const last = look();
        for (let call = 8; call > 6; call--) document.querySelector("#back").click();
        const again = look();
        choose("library");
        const sites = all("#calls div").map((call) => (call.click(), document.querySelector("#site")?.textContent));
        const isText = sites.some((site) => site?.includes("in vector<script>::make()"));
        return { sixth, flipped, bins, seventh, topics, end, last, again, isText };"##,
    );
    let sixth = ["free 2,016P=1", "used 2,016P=0", "free 2,016P=1", "used 2,016P=0"];
    let expected = json!({
        "sixth": sixth,
        "flipped": ["P=0"],
        "bins": ["unsorted bin"],
        "seventh": ["free 6,048P=1", "used 2,016P=0"],
        "topics": ["source", "block", "tcache", "merge", "merge", "unsorted bin", "PREV_INUSE"],
        "end": "the break",
        "last": [],
        "again": sixth,
        "isText": true,
    });
    assert_eq!(seen, expected);
}
