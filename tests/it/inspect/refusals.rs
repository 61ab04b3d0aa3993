//! Bad input gets a message that names the cause, and whatever could still be read.

use std::fs::{self, OpenOptions};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSegment};

use super::subject::{Malloc, Subject, build, inspect, json, layout, list, number, view};
use crate::support::{
    CLEARHEAP, NOBODY, Run, clearheap, executable, have_root, public_scratch, scratch,
};

fn cut(core: &Path, len: u64) {
    OpenOptions::new().write(true).open(core).unwrap().set_len(len).unwrap();
}

/// Where `address` lies in a core.
fn offset(core: &[u8], address: u64) -> u64 {
    let file = object::File::parse(core).unwrap();
    let segment =
        file.segments().find(|s| (s.address()..s.address() + s.size()).contains(&address));
    segment.map(|segment| segment.file_range().0 + address - segment.address()).unwrap()
}

#[test]
fn no_such_process() {
    inspect("4194305", &[]).code(125).stderr_has("there is no process 4194305");
    layout("4194305", &[]).code(125).stderr_has("there is no process 4194305");
}

#[test]
fn no_permission() {
    if !have_root() {
        return;
    }
    let (subject, folder) = (Malloc::Glibc.start("idle.c", &[]), public_scratch());
    let command = executable(folder.path(), "clearheap", fs::read(CLEARHEAP).unwrap());
    let refused =
        Command::new(command).args(["inspect", &subject.pid]).uid(NOBODY).gid(NOBODY).run();
    refused.code(125).stderr_has("no permission").stderr_has("CAP_SYS_PTRACE");
}

#[test]
fn another_allocator() {
    let library = build("own_malloc.c", &["-shared", "-fPIC"]);
    let subject = Subject::start(Command::new(build("places.c", &[])).env("LD_PRELOAD", library));
    inspect(&subject.pid, &[]).code(125).stderr_has("malloc comes from own_malloc");
    layout(&subject.pid, &[]).success().stdout_has("stack").stderr_has("the heap is not shown");
}

#[test]
fn files_that_are_no_cores() {
    let folder = scratch();
    let text = executable(folder.path(), "text", "#!/bin/sh\n");
    let stub = executable(folder.path(), "stub", &fs::read(CLEARHEAP).unwrap()[..1000]);
    for name in ["inspect", "layout"] {
        let command = |path: &Path| clearheap().arg(name).arg(path).run();
        command(&text).code(125).stderr_has("is not an ELF file");
        command(folder.path()).code(125).stderr_has("is not an ELF file");
        command(&stub).code(125).stderr_has("damaged or cut-off ELF file");
        command(&folder.path().join("missing")).code(125).stderr_has("No such file");
    }
    let packed = Command::new("sh").args(["-c", "gzip <text >core.gz"]).current_dir(&folder).run();
    packed.success();
    inspect(folder.path().join("core.gz"), &[]).code(125).stderr_has("unpack it with gunzip");
    inspect(CLEARHEAP, &[]).code(125).stderr_has("not a core");
}

#[test]
fn the_page_does_not_take_the_place_of_the_core() {
    let mut subject = Malloc::Glibc.start("places.c", &[]);
    let Some(core) = subject.crash() else { return };
    inspect(&core, &["--html", core.to_str().unwrap()]).code(2).stderr_has("would be overwritten");
    inspect(&core, &[]).success();
}

#[test]
fn an_unknown_layout() {
    let mut subject = Malloc::Glibc.start("places.c", &[]);
    let Some(path) = subject.crash() else { return };
    let mut core = fs::read(&path).unwrap();
    // As if the arena had a new field, of one word, after its bins.
    let arena = offset(&core, number(&view(&path, &["arenas"])["arenas"][0]["address"])) as usize;
    core.copy_within(arena + 2144..arena + 2200, arena + 2152);
    fs::write(&path, core).unwrap();
    inspect(&path, &[]).code(125).stderr_has("unknown layout");

    let mut subject = Malloc::Clearheap.start("places.c", &[]);
    let Some(path) = subject.crash() else { return };
    let mut core = fs::read(&path).unwrap();
    let magic = clearheap_alloc::walk::Root::MAGIC;
    let root =
        core.as_chunks::<8>().0.windows(2).position(|words| words.as_flattened() == magic).unwrap();
    core[8 * root + magic.len()] += 1;
    fs::write(&path, core).unwrap();
    inspect(&path, &[]).code(125).stderr_has("another version of clearheap");
}

#[test]
fn a_cut_off_core() {
    let mut subject = Malloc::Glibc.start("churn.c", &["0", "small"]);
    let Some(path) = subject.crash() else { return };
    let core = fs::read(&path).unwrap();
    let whole = view(&path, &["chunks"]);
    let whole = list(&whole["chunks"]);

    cut(&path, core.len() as u64 - 20_000);
    assert_eq!(
        json(&inspect(&path, &["--json"]).success().stderr_has("cut off"))["mallinfo"],
        subject.facts["mallinfo"]
    );

    cut(&path, offset(&core, number(&whole[100]["start"])));
    let part =
        json(&inspect(&path, &["chunks", "--json"]).success().stderr_has("own state is missing"));
    let places = |chunks: &[serde_json::Value]| {
        Vec::from_iter(chunks[..100].iter().map(|chunk| number(&chunk["address"])))
    };
    assert_eq!(places(list(&part["chunks"])), places(whole));
    inspect(&path, &["verify"]).code(125).stdout_has("Incomplete");

    cut(&path, offset(&core, number(&whole[0]["start"])));
    inspect(&path, &[]).code(125).stderr_has("the core is cut off");
    layout(&path, &[]).success().stdout_has("libc.so.6").stderr_has("cut off");
    cut(&path, 100);
    inspect(&path, &[]).code(125).stderr_has("cut-off ELF file");
}

#[test]
fn a_core_from_gcore_without_its_notes() {
    let subject = Malloc::Glibc.start("churn.c", &["0", "small"]);
    let Some(path) = subject.gcore() else { return };
    let core = fs::read(&path).unwrap();
    let ends = object::File::parse(&*core)
        .unwrap()
        .segments()
        .map(|s| s.file_range())
        .map(|(at, len)| at + len)
        .max();
    cut(&path, ends.unwrap() - 1);
    assert_eq!(
        json(&inspect(&path, &["--json"]).success().stderr_has("cut off"))["mallinfo"],
        subject.facts["mallinfo"]
    );
}
