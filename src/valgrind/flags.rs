//! valgrind's flags. Each is honoured, or needless, or gets a line on what it will not do.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;

use clearheap_report::verdict::LeakKinds;
use clearheap_report::verdict::valgrind::{FilePattern, LeakCheck};
use clearheap_wire::check::LeakKind;

use super::settings::{Request, Settings, Target};

type Result<T = ()> = std::result::Result<T, String>;

/// These tune valgrind's own engine, or ask for what clearheap always does.
const NEEDLESS: &str = "allow-mismatched-debuginfo aspace-minaddr avg-transtab-entry-size \
    command-line-only core-redzone-size default-suppressions dsymutil expensive-definedness-checks \
    fair-sched freelist-big-blocks ignore-range-below-sp input-fd keep-debuginfo keep-stacktraces \
    kernel-variant max-stackframe max-threads num-transtab-sectors px-default px-file-backed \
    read-inline-info read-var-info resync-filter scheduling-quantum show-emwarns sigill-diagnostics \
    sim-hints smc-check unw-stack-scan-frames unw-stack-scan-thresh valgrind-stacksize \
    vex-guest-chase vex-guest-max-insns vex-iropt-level vex-iropt-register-updates vgdb-poll \
    vgdb-prefix vgdb-shadow-registers workaround-gcc296-bugs xtree-leak-file xtree-memory-file";

/// Flags for what clearheap lacks: their names, the values that ask for nothing, and what to say.
const UNMET: &[(&str, &[&str], &str)] = &[
    ("track-origins undef-value-errors", &["no"], "uninitialised values are not checked"),
    ("track-fds modify-fds", &["no"], "descriptors are not checked"),
    ("show-realloc-size-zero", &["no"], "a realloc to size 0 is not reported"),
    ("realloc-zero-bytes-frees", &["yes"], "a realloc to size 0 always frees"),
    ("vgdb vgdb-error vgdb-stop-at", &["no", "none"], "there is no gdbserver"),
    ("xtree-leak xtree-memory", &["no", "none"], "there is no xtree; see `clearheap record`"),
    ("malloc-fill free-fill", &[], "blocks are not filled with a chosen byte"),
    ("alignment", &["16"], "malloc aligns to 16 bytes"),
    ("redzone-size", &["16"], "the size of redzones is fixed"),
    ("partial-loads-ok", &["yes"], "an aligned load that is partly in its block always passes"),
    ("leak-check-heuristics", &["all"], "all heuristics are always used"),
    ("run-libc-freeres run-cxx-freeres", &["yes"], "the runtime's own blocks are always freed"),
    ("ignore-ranges", &[], "no addresses are left out; use a suppression"),
    ("merge-recursive-frames", &["0"], "recursive frames are not merged"),
    ("soname-synonyms", &[], "malloc is replaced in every shared library, and nowhere else"),
    ("require-text-symbol", &[], "symbols are not looked for"),
    ("extra-debuginfo-path debuginfo-server enable-debuginfod", &["no"], DEBUG_FILES),
];

const DEBUG_FILES: &str = "debug files are sought only beside their module and in /usr/lib/debug";

/// Where `valgrind-listener` listens.
const DEFAULT_PORT: u16 = 1500;

pub fn apply(settings: &mut Settings, flag: &OsStr) -> Result {
    let (name, value) = match flag.as_bytes().iter().position(|&byte| byte == b'=') {
        Some(at) => (&flag.as_bytes()[..at], Some(OsStr::from_bytes(&flag.as_bytes()[at + 1..]))),
        None => (flag.as_bytes(), None),
    };
    let name = &*String::from_utf8_lossy(name);
    let Some(long) = name.strip_prefix("--") else { return switch(settings, name, value) };
    // `--TOOL:flag` lets one file serve several tools.
    let long = match long.split_once(':') {
        Some(("memcheck", long)) => long,
        Some(_) => return Ok(()),
        None => long,
    };
    match value {
        Some(value) => option(settings, long, Value(value)),
        None => switch(settings, long, None),
    }
}

fn switch(settings: &mut Settings, name: &str, value: Option<&OsStr>) -> Result {
    let verbosity = &mut settings.format.verbosity;
    match (name, value) {
        ("-q" | "quiet", None) => *verbosity = verbosity.saturating_sub(1),
        ("-v" | "verbose", None) => *verbosity += 1,
        ("-s", None) => settings.format.lists_errors = true,
        ("-h" | "help" | "help-debug" | "help-dyn-options", None) => {
            settings.request = Request::Help
        }
        ("version", None) => settings.request = Request::Version,
        _ => {
            let is_option = option(settings, name, Value(OsStr::new(""))) != Err(unknown());
            return Err(if is_option { "it needs \"=\" and a value".into() } else { unknown() });
        }
    }
    Ok(())
}

fn option(settings: &mut Settings, name: &str, value: Value) -> Result {
    let format = &mut settings.format;
    match name {
        "tool" => settings.other_tool = Some(value.text()).filter(|tool| tool != "memcheck"),

        "leak-check" => {
            let (no, summary, full) = (LeakCheck::No, LeakCheck::Summary, LeakCheck::Full);
            format.leak_check =
                value.choice(&[("no", no), ("summary", summary), ("yes", full), ("full", full)])?;
        }
        "leak-resolution" => {
            settings.leak_context =
                value.choice(&[("low", 2), ("med", 4), ("high", usize::MAX)])?;
        }
        "show-leak-kinds" => settings.shown = value.text().parse()?,
        "errors-for-leak-kinds" => settings.failing = value.text().parse()?,
        "show-reachable" if value.boolean()? => settings.shown = LeakKinds::ALL,
        "show-reachable" => settings.shown.set(LeakKind::StillReachable, false),
        "show-possibly-lost" => settings.shown.set(LeakKind::PossiblyLost, value.boolean()?),
        "show-mismatched-frees" => settings.shows_mismatches = value.boolean()?,
        "freelist-vol" => {
            let kib = value.number(0..=10_000_000_000)? >> 10;
            settings.quarantine_kib = settings.quarantine_kib.max(kib as u32);
        }

        "error-exitcode" => settings.error_status = value.number(INTEGERS)? as u8,
        "exit-on-first-error" => settings.stops = value.boolean()?,
        "error-limit" => format.limits_errors = value.boolean()?,
        "show-error-list" => {
            format.lists_errors = value.choice(&[("no", false), ("yes", true), ("all", true)])?;
        }
        "suppressions" => settings.suppressions.push(value.0.into()),
        "gen-suppressions" => {
            // Nobody is asked first, as `yes` would have it.
            format.proposes = value.choice(&[("no", false), ("yes", true), ("all", true)])?;
        }

        "trace-children" => settings.traces_children = value.boolean()?,
        "trace-children-skip" => settings.skip.paths = value.list(),
        "trace-children-skip-by-arg" => settings.skip.arguments = value.list(),
        "child-silent-after-fork" => format.silences_forks = value.boolean()?,
        "main-stacksize" => settings.stack_bytes = Some(value.number(1..=i64::MAX)? as u64),

        "log-fd" => settings.log = value.descriptor()?,
        "log-file" => settings.log = Target::Files(FilePattern::parse(value.0)?),
        "log-socket" => settings.log = value.socket()?,
        "xml" => settings.wants_xml = value.boolean()?,
        "xml-fd" => settings.xml = Some(value.descriptor()?),
        "xml-file" => settings.xml = Some(Target::Files(FilePattern::parse(value.0)?)),
        "xml-socket" => settings.xml = Some(value.socket()?),
        "xml-user-comment" => format.xml_comment = Some(value.text()),

        "num-callers" => format.callers = value.number(1..=500)? as usize,
        "show-below-main" => settings.shows_start = value.boolean()?,
        "demangle" => format.is_mangled = !value.boolean()?,
        "time-stamp" => format.has_times = value.boolean()?,
        "fullpath-after" => format.path_starts.push(value.text()),
        "error-markers" => {
            let text = value.text();
            let (before, after) = text.split_once(',').unwrap_or((&text, ""));
            format.markers = [before, after].map(|it| (!it.is_empty()).then(|| it.into()));
        }

        _ => return not_honoured(settings, name, &value.text()),
    }
    Ok(())
}

fn not_honoured(settings: &mut Settings, name: &str, value: &str) -> Result {
    let is_in = |names: &str| names.split(' ').any(|known| known == name);
    let flag = format!("--{name}={value}");
    if is_in(NEEDLESS) {
        settings.needless.push(flag);
        return Ok(());
    }
    let (_, harmless, reason) =
        UNMET.iter().find(|(names, ..)| is_in(names)).ok_or_else(unknown)?;
    settings.unmet.retain(|(earlier, _)| earlier != name);
    if !harmless.contains(&value) {
        settings.unmet.push((name.into(), format!("Note: {flag} has no effect: {reason}")));
    }
    Ok(())
}

fn unknown() -> String {
    "unknown option; see --help".into()
}

const INTEGERS: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// What follows a flag's `=`.
#[derive(Clone, Copy)]
struct Value<'a>(&'a OsStr);

impl Value<'_> {
    fn text(self) -> String {
        self.0.to_string_lossy().into()
    }

    fn list(self) -> Vec<String> {
        self.text().split(',').filter(|item| !item.is_empty()).map(String::from).collect()
    }

    fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(word, _)| self.0 == *word).map(|&(_, choice)| choice);
        let words = || Vec::from_iter(choices.iter().map(|&(word, _)| word)).join(" or ");
        found.ok_or_else(|| format!("expected {}", words()))
    }

    fn boolean(self) -> Result<bool> {
        self.choice(&[("yes", true), ("no", false)])
    }

    fn number(self, range: RangeInclusive<i64>) -> Result<i64> {
        let number = self.text().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| match range == INTEGERS {
            true => "expected a number".into(),
            false => format!("expected a number from {} to {}", range.start(), range.end()),
        })
    }

    fn descriptor(self) -> Result<Target> {
        Ok(Target::Descriptor(self.number(INTEGERS)? as i32))
    }

    fn socket(self) -> Result<Target> {
        let text = self.text();
        let without_port =
            |_| text.parse::<IpAddr>().map(|host| SocketAddr::new(host, DEFAULT_PORT));
        let address = text.parse().or_else(without_port);
        Ok(Target::Socket(address.map_err(|_| "expected an IP address and a port")?))
    }
}
