//! What `clearheap inspect` costs on a heap of millions of chunks, beside dumping it with gcore.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::allocator::Allocator;
use crate::build;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Witness;
use crate::workload::{Workload, debian_program, output_of};

const CHUNKS: u64 = 3_000_000;

/// The heaps that `many.c` builds, and what is asked about each.
const CASES: [(&str, &[&str]); 3] = [
    ("all", &["summary", "verify", "leaks", "chunks", "gcore"]),
    ("shuffled", &["summary"]),
    ("binned", &["summary", "verify"]),
];

struct Cost {
    seconds: f64,
    stopped_seconds: f64,
    peak_mib: f64,
}

/// A program with a large heap. It ends with its standard input.
struct Subject {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Subject {
    fn start(workload: &Workload, allocator: &Allocator) -> Result<Self> {
        let mut command = workload.command_on(allocator);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut subject = Self { child, output };
        subject.listen()?;
        Ok(subject)
    }

    fn listen(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    /// The longest time for which it has not run, since it was last asked.
    fn longest_stop(&mut self) -> Result<f64> {
        self.child.stdin.as_mut().context("no pipe")?.write_all(b".")?;
        Ok(self.listen()?["longest_pause"].as_f64().context("no answer")? / 1000.0)
    }

    fn cost_of(&mut self, question: &str, glibc: &Allocator) -> Result<Cost> {
        let (pid, folder) = (self.child.id().to_string(), tempfile::tempdir()?);
        let workload = match question {
            "gcore" => Workload::new(question, debian_program("gcore", "gdb")?).arguments([&pid]),
            view => Workload::new(view, PathBuf::from(env!("CARGO_BIN_EXE_clearheap")))
                .arguments(["inspect", &pid, view]),
        };
        let (mut command, witness) = Witness::attend(&workload, glibc)?;
        self.longest_stop()?;
        let start = Instant::now();
        output_of(command.current_dir(&folder).stdout(Stdio::null()))?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(Cost { seconds, stopped_seconds: self.longest_stop()?, peak_mib: witness.verify()? })
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

pub fn report(harness: &Harness) -> Result<()> {
    let glibc = Allocator::built_in("glibc")?;
    let harness = &harness.among(vec![glibc.clone(), Allocator::built_in("clearheap")?]);
    let chunks = CHUNKS * u64::from(harness.options.scale);
    let mut table = Table::new("Heap, question", &harness.allocators);
    let mut has_rows = false;
    for (heap, questions) in CASES {
        let name = format!("inspect/{heap}");
        if !harness.selects(&name) {
            continue;
        }
        let program = build::compile(&build::source("../tests/programs/inspect/many.c"), &[])?;
        let workload = Workload::new(&name, program).arguments([&chunks.to_string(), heap]);
        let results: Vec<Vec<Vec<Cost>>> = harness.interleave(&name, |allocator| {
            let mut subject = Subject::start(&workload, allocator)?;
            questions.iter().map(|question| subject.cost_of(question, &glibc)).collect()
        })?;
        for (index, question) in questions.iter().enumerate() {
            let cells = results.iter().map(|runs| cell(runs, index));
            table.row(&format!("{heap}, {question}"), cells);
        }
        has_rows = true;
    }
    if has_rows {
        let legend = format!(
            "A live heap of {chunks} chunks: the time, how long the process was stopped, and the \
             inspector's peak RSS."
        );
        markdown::heading("Inspecting", &legend);
        table.print();
    }
    Ok(())
}

fn cell(runs: &[Vec<Cost>], question: usize) -> String {
    let median =
        |quantity: fn(&Cost) -> f64| Sample::of(runs, |run| quantity(&run[question])).median();
    format!(
        "{:.2} s, {:.2} s, {:.0} MiB",
        median(|cost| cost.seconds),
        median(|cost| cost.stopped_seconds),
        median(|cost| cost.peak_mib)
    )
}
