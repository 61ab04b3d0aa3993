//! The README and the docs show only commands and links that exist, and output that is true.
//!
//! A page's `console` blocks run in one shell, in a folder with `examples/`. Spacing, addresses and
//! the ids of processes and threads are not compared. `…` stands for any text in its line, or alone
//! for any lines. In a block that is marked `console varies`, numbers and charts may differ too.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::{CLEARHEAP, Run, clearheap, have, scratch};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GDB_PROMPT: &str = "(gdb) ";
/// Ends the output of each command.
const SEPARATOR: char = '\x1e';

struct Page {
    name: String,
    text: String,
}

impl Page {
    fn all() -> Vec<Self> {
        let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
        let mut paths = Vec::from_iter(docs.map(|entry| entry.unwrap().path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.sort();
        paths.push(Path::new(ROOT).join("README.md"));
        let read = |path: PathBuf| Self {
            name: path.strip_prefix(ROOT).unwrap().display().to_string(),
            text: fs::read_to_string(&path).unwrap(),
        };
        paths.into_iter().map(read).collect()
    }

    /// The first line and the rest of each fenced block.
    fn blocks(&self) -> impl Iterator<Item = (&str, &str)> {
        let fenced = self.text.split("\n```").skip(1).step_by(2);
        fenced.map(|block| block.split_once('\n').unwrap())
    }

    /// What lies between the fenced blocks.
    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("\n```").step_by(2)
    }

    fn examples(&self) -> Vec<Example<'_>> {
        let mut examples: Vec<Example> = Vec::new();
        for (kind, block) in self.blocks().filter(|(kind, _)| kind.starts_with("console")) {
            assert!(block.starts_with("$ "), "{}: no command before {block}", self.name);
            for line in block.lines() {
                if let Some(command) = line.strip_prefix("$ ") {
                    let varies = kind.ends_with("varies");
                    examples.push(Example { command, varies, ..Example::default() });
                    continue;
                }
                let example = examples.last_mut().unwrap();
                match line.strip_prefix(GDB_PROMPT) {
                    Some(input) => example.input.push(input),
                    None => example.shown.push(line),
                }
            }
        }
        examples
    }
}

#[derive(Default)]
struct Example<'page> {
    command: &'page str,
    input: Vec<&'page str>,
    shown: Vec<&'page str>,
    varies: bool,
}

impl Example<'_> {
    fn script(&self) -> String {
        let (command, input) = (self.command, self.input.join("\n"));
        format!(
            "{{ {command}\n}} <<'INPUT'\n{input}\nINPUT\nstatus=$?; echo -n {SEPARATOR}; (exit $status)\n"
        )
    }

    fn agrees_with(&self, output: &str) -> bool {
        let output = output.replace(GDB_PROMPT, "");
        let [shown, output] = [self.shown.clone(), output.lines().collect()].map(|lines| {
            let lines = lines.into_iter().map(|line| essence(line, self.varies));
            Vec::from_iter(lines.filter(|line| !line.is_empty()))
        });
        let characters = |line: &String| Vec::from_iter(line.chars());
        let lines_agree = |shown: &String, output: &String| {
            fits(&characters(shown), &characters(output), &'…', &char::eq)
        };
        fits(&shown, &output, &"…".to_owned(), &lines_agree)
    }
}

/// Whether `items` are as in `pattern`, where `any` stands for any number of them.
fn fits<T: Eq>(pattern: &[T], items: &[T], any: &T, agree: &dyn Fn(&T, &T) -> bool) -> bool {
    match (pattern, items) {
        ([first, rest @ ..], _) if first == any => {
            (0..=items.len()).any(|skipped| fits(rest, &items[skipped..], any, agree))
        }
        ([first, rest @ ..], [item, others @ ..]) => {
            agree(first, item) && fits(rest, others, any, agree)
        }
        _ => pattern.is_empty() && items.is_empty(),
    }
}

/// A line without what changes from run to run.
fn essence(line: &str, varies: bool) -> String {
    const BEFORE_IDS: [&str; 4] = ["process ", "Process ", "thread ", "=="];
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "µs", "ms", "s"];
    let is_chart = |letter| varies && matches!(letter, '▀'..='▟' | '·');
    let mut kept = String::new();
    for piece in line.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        let is_number = word.starts_with(|letter: char| letter.is_ascii_digit());
        let changes = (is_number && BEFORE_IDS.iter().any(|before| kept.ends_with(before)))
            || (word.starts_with("0x") && word.len() > 8)
            || (varies && (is_number || UNITS.contains(&word)));
        kept += if changes { "#" } else { word };
        kept.extend(piece[word.len()..].chars().filter(|&letter| !is_chart(letter)));
    }
    kept.retain(|letter| !letter.is_whitespace());
    while varies && ["#,#", "#.#", "##"].iter().any(|parts| kept.contains(parts)) {
        kept = kept.replace("#,#", "#").replace("#.#", "#").replace("##", "#");
    }
    kept
}

/// What each example prints.
fn run(examples: &[Example]) -> Vec<String> {
    let folder = scratch();
    symlink(Path::new(ROOT).join("examples"), folder.path().join("examples")).unwrap();
    let own = Path::new(CLEARHEAP).parent().unwrap().to_owned();
    let path = env::var_os("PATH").unwrap();
    let path = env::join_paths([own].into_iter().chain(env::split_paths(&path))).unwrap();
    // The shell leads a process group of its own, and ends what the examples leave running in it.
    let start = "exec 2>&1; trap 'trap \"\" TERM; kill 0' EXIT\n".to_owned();
    let script = examples.iter().fold(start, |script, example| script + &example.script());
    let mut shell = Command::new("bash");
    shell.args(["-c", &script]).current_dir(&folder).env_clear().env("PATH", path);
    shell.env("HOME", folder.path()).env("LC_ALL", "C.UTF-8");
    let finished = shell.run();
    let outputs = Vec::from_iter(finished.stdout.split_terminator(SEPARATOR).map(String::from));
    assert_eq!(outputs.len(), examples.len(), "{finished}");
    outputs
}

#[test]
fn the_examples_print_what_is_shown() {
    let (mut count, mut mistakes) = (0, Vec::new());
    for page in Page::all() {
        let examples = page.examples();
        if examples.iter().any(|example| example.command.contains("gdb")) && !have("gdb") {
            continue;
        }
        count += examples.len();
        for (example, output) in examples.iter().zip(run(&examples)) {
            if !example.agrees_with(&output) {
                mistakes.push(format!("{}:\n$ {}\n{output}", page.name, example.command));
            }
        }
    }
    assert!(count > 0);
    assert!(mistakes.is_empty(), "these print something else:\n\n{}", mistakes.join("\n"));
}

#[test]
fn only_what_changes_between_runs_is_overlooked() {
    let agrees = |shown: &'static str, varies, output| {
        Example { shown: shown.lines().collect(), varies, ..Example::default() }.agrees_with(output)
    };
    let shown = "Process 12: 0x55d0c0de02a0  0x21\n…\nhas … 24 B";
    assert!(agrees(shown, false, "Process 345: 0x7f00000010 0x21\none\ntwo\nhas room for 24 B"));
    assert!(!agrees(shown, false, "Process 12: 0x55d0c0de02a0 0x31\nhas 24 B"));
    assert!(!agrees(shown, false, "Process 12: 0x55d0c0de02a0 0x21\nhas\n24 B"));
    assert!(!agrees(shown, false, "Process 12: 0x55d0c0de02a0 0x21\nhas 24 B\nmore"));
    assert!(agrees(shown, true, "Process 12: 0x10 0x31 ▁█\nhas 1,200.5 KiB"));
    assert!(!agrees(shown, true, "Process 12: 0x10 0x31\nlacks 24 B"));
}

/// Commands on the reader's own programs cannot be run, but their words can be looked up.
#[test]
fn the_commands_name_real_subcommands_and_options() {
    let mut helps = BTreeMap::new();
    for page in Page::all() {
        let blocks = page.blocks().filter(|&(kind, _)| kind == "sh").map(|(_, block)| block);
        let quoted = page.prose().flat_map(|text| text.split('`').skip(1).step_by(2));
        for line in blocks.flat_map(str::lines).chain(quoted) {
            let Some(words) = line.strip_prefix("clearheap ") else { continue };
            let words = words.split([' ', '[', ']', '=']).filter(|word| !word.is_empty());
            let words = Vec::from_iter(words.take_while(|word| !["--", "#", "|"].contains(word)));
            // `inspect` has a view after its target.
            let is_view = |word: &&str| word.chars().all(|letter| letter.is_ascii_lowercase());
            let names = match words[..] {
                ["inspect", _, view, ..] if is_view(&view) => vec!["inspect", "1", view],
                [name, ..] if is_view(&name) => vec![name],
                _ => continue,
            };
            let help = helps
                .entry(names.join(" "))
                .or_insert_with(|| clearheap().args(&names).arg("--help").run().success().stdout);
            for option in words.iter().filter(|word| word.starts_with("--")) {
                let is_known = help.split([' ', '\n', '[', '=']).any(|word| word == *option);
                assert!(is_known, "{}: {line} has an unknown {option}", page.name);
            }
        }
    }
    assert!(helps.len() > 3);
}

#[test]
fn the_links_lead_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    let mut broken = Vec::new();
    for page in Page::all() {
        let own = Path::new(ROOT).join(&page.name);
        let links = page.prose().flat_map(|text| text.split("](").skip(1));
        let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { own.clone() } else { own.with_file_name(file) };
            let text = fs::read_to_string(&path).unwrap_or_default();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            if !path.exists() || !(section.is_empty() || headings.any(|h| anchor(h) == section)) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
