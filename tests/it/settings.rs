//! `docs/settings.md` agrees with the heap.

use clearheap_alloc::process::mallopt_setting;
use clearheap_alloc::setting::Setting;

use crate::support::{Run, compile, preloaded};

/// The cells of the first table after `heading`, without their backticks.
fn table(heading: &str) -> Vec<Vec<&'static str>> {
    let lines = include_str!("../../docs/settings.md").lines().skip_while(|line| *line != heading);
    let rows = lines.skip_while(|line| !line.starts_with('|')).skip(2);
    let cells = |row: &'static str| {
        row.split(" |").map(|cell| cell.trim_matches([' ', '|', '`'])).collect()
    };
    rows.take_while(|line| line.starts_with('|')).map(cells).collect()
}

#[test]
fn each_flag_has_its_help_and_its_default() {
    let rows = table("# Settings");
    assert_eq!(rows.len(), Setting::ALL.len());
    for (row, setting) in rows.iter().zip(Setting::ALL) {
        let about = setting.about();
        assert_eq!(row[0].split(' ').next().unwrap(), format!("--{}", about.name));
        let default = (row[1] != "none").then(|| about.values.parse(row[1].as_bytes()).unwrap());
        assert_eq!((default, row[2]), (setting.default(), about.help));
    }
}

#[test]
fn each_of_glibcs_names_reaches_the_heap() {
    let parameters = [
        ("M_MXFAST", libc::M_MXFAST),
        ("M_TRIM_THRESHOLD", libc::M_TRIM_THRESHOLD),
        ("M_TOP_PAD", libc::M_TOP_PAD),
        ("M_MMAP_THRESHOLD", libc::M_MMAP_THRESHOLD),
        ("M_MMAP_MAX", libc::M_MMAP_MAX),
        ("M_PERTURB", libc::M_PERTURB),
        ("M_ARENA_MAX", libc::M_ARENA_MAX),
    ];
    let rows = table("## glibc's names");
    for (name, number) in parameters {
        let row = rows.iter().find(|row| row[1] == name).expect(name);
        assert_eq!(mallopt_setting(number).unwrap().about().name, row[0]);
    }
    for row in rows {
        let mut program = preloaded("true");
        program.env("GLIBC_TUNABLES", format!("{}=x", row[3]));
        let variable = Some(row[2]).filter(|name| !name.is_empty());
        let run = program.envs(variable.map(|name| (name, "x"))).run().success();
        for name in variable.into_iter().chain([row[3]]) {
            assert!(run.stderr.contains(&format!("clearheap: ignoring {name}=x")), "{run}");
        }
    }
}

#[test]
fn each_variable_overrides_the_one_before() {
    let mut program = preloaded(compile("link/fresh_byte.c", &[]));
    for (variable, value, complement) in [
        ("MALLOC_PERTURB_", "017", "f0\n"),
        ("GLIBC_TUNABLES", "glibc.malloc.perturb=0x1f", "e0\n"),
        ("CLEARHEAP_PERTURB", "47", "d0\n"),
    ] {
        assert_eq!(program.env(variable, value).run().success().stdout, complement);
    }
}
