//! The verdict as SARIF 2.1.0, which code scanning services show beside the source.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clearheap_wire::check::{FaultKind, LeakKind};
use serde::Serialize;
use serde_json::{Value, json};

use super::coverage::Coverage;
use super::source::Sources;
use super::words;
use crate::verdict::code::Code;
use crate::verdict::model::{Event, Fault, Leak, Outcome, Process, Verdict};

/// What relative paths start from.
const ROOT: &str = "SRCROOT";

/// A kind of finding.
struct Rule {
    id: String,
    description: &'static str,
    /// Its number in the Common Weakness Enumeration.
    weakness: u32,
}

struct Finding<'a> {
    rule: Rule,
    level: &'static str,
    sentence: String,
    /// Each with its caption. There is at least one.
    events: Vec<(String, &'a Event)>,
}

/// The document. A finding that several processes have is in it once.
pub fn sarif(verdict: &Verdict) -> impl Serialize {
    let sources = Sources::new();
    let (mut rules, mut results, mut seen) = (BTreeMap::new(), Vec::new(), HashSet::new());
    for process in &verdict.processes {
        for finding in
            process.faults.iter().map(fault).chain(process.leaks().iter().rev().map(leak))
        {
            if seen.insert((finding.rule.id.clone(), finding.events[0].1.stack.identity())) {
                results.push(result(&finding, process, &sources));
                rules.insert(finding.rule.id.clone(), finding.rule);
            }
        }
    }
    let rules = rules.into_values().map(|Rule { id, description, weakness }| {
        json!({
            "id": id,
            "shortDescription": { "text": description },
            "properties": { "tags": [format!("external/cwe/cwe-{weakness}")] },
        })
    });
    let gaps = Coverage::of(verdict).gaps.into_iter();
    let gaps = gaps.map(|gap| json!({ "level": "warning", "message": message(&gap) }));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "clearheap",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Value::from_iter(rules),
            }},
            "originalUriBaseIds": { ROOT: { "uri": uri(&sources.here().join("")) } },
            "invocations": [{
                "executionSuccessful": verdict.outcome() != Outcome::Unchecked,
                "toolExecutionNotifications": Value::from_iter(gaps),
            }],
            "results": results,
        }],
    })
}

fn fault(fault: &Fault) -> Finding<'_> {
    let (description, weakness) = match fault.kind {
        FaultKind::UseAfterFree => ("An access to a freed block", 416),
        FaultKind::HeapOverflow => ("An access past the end of a block", 788),
        FaultKind::HeapUnderflow => ("An access before the start of a block", 786),
        FaultKind::DoubleFree => ("A free of a freed block", 415),
        FaultKind::InvalidFree => ("A free of an address at which no block starts", 763),
        FaultKind::MismatchedFree => ("A free by the wrong function", 762),
    };
    let rule = Rule { id: words::fault_name(fault.kind).into(), description, weakness };
    Finding { rule, level: "error", sentence: words::fault(fault), events: words::events(fault) }
}

fn leak(leak: &Leak) -> Finding<'_> {
    let description = match leak.kind {
        LeakKind::DefinitelyLost => "Blocks to which no pointer is left",
        LeakKind::IndirectlyLost => "Blocks to which only lost blocks point",
        LeakKind::PossiblyLost => "Blocks to which only interior pointers are left",
        LeakKind::StillReachable => "Blocks that were never freed",
    };
    Finding {
        rule: Rule { id: words::leak_name(leak.kind), description, weakness: 401 },
        level: if leak.is_failing { "error" } else { "warning" },
        sentence: words::leak(leak),
        events: vec![(words::caption("allocated", &leak.allocated, false), &leak.allocated)],
    }
}

fn result(finding: &Finding, process: &Process, sources: &Sources) -> Value {
    let place = |(id, (caption, event)): (usize, &(String, &Event))| {
        let mut place = culprit(event, process, sources);
        (place["id"], place["message"]) = (id.into(), message(caption));
        place
    };
    let stack = |(caption, event): &(String, &Event)| {
        let frames =
            event.stack.0.iter().map(|it| json!({ "location": location(&it.code, sources) }));
        json!({ "message": message(caption), "frames": Value::from_iter(frames) })
    };
    let mut places = finding.events.iter().enumerate().map(place);
    json!({
        "ruleId": finding.rule.id,
        "level": finding.level,
        "message": message(&finding.sentence),
        "locations": [places.next()],
        "relatedLocations": Value::from_iter(places),
        "stacks": Value::from_iter(finding.events.iter().map(stack)),
    })
}

/// The innermost frame in the working folder, or else the next best. Services refuse a result that
/// names no file.
fn culprit(event: &Event, process: &Process, sources: &Sources) -> Value {
    let remoteness = |code: &&Code| match code.own_file() {
        Some(file) if sources.shorten(file).is_relative() => 0,
        Some(_) => 1,
        None if code.module.is_some() => 2,
        None => 3,
    };
    let codes = event.stack.callers().iter().map(|frame| &*frame.code);
    let program = Code { file: Some(process.name().into()), ..Code::default() };
    let best = codes.min_by_key(remoteness).filter(|code| code.module.is_some());
    location(best.unwrap_or(&program), sources)
}

fn location(code: &Code, sources: &Sources) -> Value {
    let mut location = json!({});
    let module = code.module.as_ref().and_then(|(path, _)| path.to_str());
    if let Some(path) = code.file.as_deref().or(module).map(|file| sources.shorten(file)) {
        let physical = &mut location["physicalLocation"];
        physical["artifactLocation"]["uri"] = uri(&path).into();
        if path.is_relative() {
            physical["artifactLocation"]["uriBaseId"] = ROOT.into();
        }
        if let Some(line) = code.line {
            physical["region"]["startLine"] = line.into();
        }
    }
    if let Some(function) = &code.function {
        location["logicalLocations"] =
            json!([{ "fullyQualifiedName": function, "kind": "function" }]);
    }
    location
}

/// Square brackets, as in `new[]`, would start a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
    json!({ "text": text })
}

fn uri(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let escaped: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    if path.is_absolute() { format!("file://{escaped}") } else { escaped }
}
