//! The real programs: Debian's builds, on the inputs in `benches/programs`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::harness::Harness;
use crate::workload::{Workload, debian_program, output_of};
use crate::{build, markdown};

struct Program {
    /// Of both the executable and its Debian package.
    name: &'static str,
    /// `{scale}` stands for the scale, `{history}` for a generated git repository, and `{target}`
    /// for the machine's triple.
    arguments: &'static [&'static str],
    variables: &'static [(&'static str, &'static str)],
}

const PROGRAMS: &[Program] = &[
    Program {
        name: "python3",
        arguments: &["orders.py", "{scale}"],
        variables: &[("PYTHONMALLOC", "malloc"), ("PYTHONHASHSEED", "1")],
    },
    Program {
        name: "perl",
        arguments: &["concordance.pl", "{scale}"],
        variables: &[("PERL_HASH_SEED", "1")],
    },
    Program { name: "ruby", arguments: &["pages.rb", "{scale}"], variables: &[] },
    Program { name: "lua5.4", arguments: &["expressions.lua", "{scale}"], variables: &[] },
    Program {
        name: "jq",
        arguments: &["-n", "--argjson", "scale", "{scale}", "-f", "events.jq"],
        variables: &[],
    },
    Program {
        name: "sqlite3",
        arguments: &["-bail", ":memory:", ".parameter set @scale {scale}", ".read ledger.sql"],
        variables: &[],
    },
    Program {
        name: "g++",
        arguments: &[
            "-quiet",
            "-imultiarch",
            "{target}",
            "-D_GNU_SOURCE",
            "-std=c++17",
            "-O2",
            "-DSCALE={scale}",
            "-o",
            "-",
            "templates.cpp",
        ],
        variables: &[],
    },
    Program {
        name: "git",
        arguments: &["--git-dir={history}", "log", "--patch", "--stat", "main"],
        variables: &[],
    },
];

pub fn workloads(harness: &Harness, set: &str) -> Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    for program in PROGRAMS {
        let name = format!("{set}/{}", program.name);
        if !harness.selects(&name) {
            continue;
        }
        match executable(program.name) {
            Ok(path) => {
                let arguments = program.arguments.iter().map(|text| expand(text, harness));
                let workload = Workload::new(&name, path).variables(program.variables);
                workloads.push(workload.arguments(arguments.collect::<Result<Vec<_>>>()?));
            }
            Err(missing) => markdown::skipped(&name, &missing),
        }
    }
    Ok(workloads)
}

/// A run is one process, since another glibc's loader reaches no children.
fn executable(name: &str) -> Result<PathBuf> {
    if name == "g++" {
        return Ok(build::printed(build::compiler(name)?.arg("-print-prog-name=cc1plus"))?.into());
    }
    debian_program(name, name)
}

fn expand(argument: &str, harness: &Harness) -> Result<String> {
    let scale = harness.options.scale.to_string();
    if argument == "{target}" {
        return build::printed(build::compiler("g++")?.arg("-print-multiarch"));
    }
    if argument.contains("{history}") {
        return Ok(argument.replace("{history}", &history(&scale)?.to_string_lossy()));
    }
    Ok(argument.replace("{scale}", &scale))
}

fn history(scale: &str) -> Result<PathBuf> {
    const SCRIPT: &str = r#"git init -q --bare "$1" && perl "$2" "$3" | git -C "$1" fast-import"#;
    let generator = build::source("programs/history.pl");
    let repository = build::product(format!("history-{scale}.git"));
    if !build::is_newer(&repository.join("refs/heads/main"), &generator) {
        if repository.exists() {
            fs::remove_dir_all(&repository)?;
        }
        let mut shell = Command::new("sh");
        output_of(shell.args(["-c", SCRIPT, "sh"]).args([&repository, &generator]).arg(scale))?;
    }
    Ok(repository)
}
