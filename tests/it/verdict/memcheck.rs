//! `clearheap-valgrind` says what the real valgrind says.

use std::fs;
use std::process::Command;

use super::{CLEARHEAP_VALGRIND, build, isolated, mistakes, on_mistakes};
use crate::support::{Run, have, scratch};

/// What `run` gives with each tool.
fn both<T>(run: impl Fn(Command) -> T) -> [T; 2] {
    [CLEARHEAP_VALGRIND, "valgrind"].map(|tool| run(isolated(tool)))
}

/// The log without its banner, ids and addresses, and without the frames of libraries.
fn essence(log: &str) -> Vec<String> {
    let lines = log.lines().skip_while(|line| !line.contains("Command: ")).skip(1);
    let lines = lines.filter_map(|line| line.splitn(3, "==").nth(2));
    let is_foreign =
        |line: &str| line.contains(" 0x") && line.contains(": ") && !line.contains("mistakes");
    let without_addresses = |line: &str| {
        Vec::from_iter(line.split(' ').filter(|word| !word.starts_with("0x"))).join(" ")
    };
    // valgrind counts a bad free among the frees.
    lines
        .filter(|line| !is_foreign(line) && !line.contains("total heap usage"))
        .map(without_addresses)
        .collect()
}

#[test]
fn the_log_is_the_same_line_for_line() {
    if !have("valgrind") {
        return;
    }
    let flags = "--leak-check=full --show-leak-kinds=all --error-markers=BEGIN,END";
    let cases = "stale_read stale_writes overflow underflow short_buffer double_free inner_free \
        mismatch lost lost_chain interior";
    let [ours, theirs] = both(|mut tool| on_mistakes(&mut tool, flags, cases).success().stderr);
    assert!(essence(&theirs).len() > 70, "{theirs}");
    assert_eq!(essence(&ours), essence(&theirs), "{ours}\n{theirs}");
}

#[test]
fn each_kind_of_leak_has_the_same_bytes_and_blocks() {
    if !have("valgrind") {
        return;
    }
    // valgrind takes glibc's table of a running thread for a leak, and clearheap does not.
    let folder = scratch();
    let glibc = "{\nglibc\nMemcheck:Leak\n...\nfun:_dl_allocate_tls\n}\n";
    fs::write(folder.path().join("glibc.supp"), glibc).unwrap();

    let [ours, theirs] = both(|mut tool| {
        tool.current_dir(&folder).arg("--suppressions=glibc.supp");
        let log = tool.arg(build("verdict/leaks.cpp", "-O0")).run().success().stderr;
        let is_kept = |line: &&str| {
            ["case ", " lost: ", "reachable: ", "no leaks"].iter().any(|text| line.contains(text))
        };
        let lines = log.lines().filter(is_kept).filter_map(|line| line.rsplit("==").next());
        Vec::from_iter(lines).join("\n")
    });
    assert!(theirs.matches("definitely lost").count() > 15, "{theirs}");
    assert!(ours == theirs, "{ours}\n--- but valgrind says\n{theirs}");
}

#[test]
fn the_xml_has_the_same_errors_and_keeps_text_as_text() {
    if !have("valgrind") || !have("python3") {
        return;
    }
    const SUMMARISE: &str = r#"
import sys, xml.etree.ElementTree as xml
root = xml.parse(sys.argv[1]).getroot()
print([part.tag for part in root], root.findtext("protocolversion"), root.findtext("args/argv/exe"))
for error in root.iter("error"):
    print([part.tag for part in error], error.findtext("kind"), error.findtext("what"))
    print(error.findtext("xwhat/text"), error.findtext("xwhat/leakedbytes"))
    print([[frame.findtext(key) for key in ("fn", "dir", "file", "line")]
           for frame in error.iter("frame") if frame.findtext("file") == "mistakes.cpp"])
print(sorted(count.text for count in root.iterfind("errorcounts/pair/count")))
"#;
    let folder = scratch();
    let (program, file) = (folder.path().join("a<b>&c"), folder.path().join("out.xml"));
    fs::hard_link(mistakes(), &program).unwrap();
    let [ours, theirs] = both(|mut tool| {
        tool.arg("--xml=yes").arg(format!("--xml-file={}", file.display())).arg(&program);
        tool.args("stale_writes short_buffer double_free mismatch lost_chain".split(' ')).run();
        Command::new("python3").args(["-c", SUMMARISE]).arg(&file).run().success().stdout
    });
    assert!(theirs.contains("a<b>&c") && theirs.contains("Leak_DefinitelyLost"), "{theirs}");
    assert_eq!(ours, theirs);
}
