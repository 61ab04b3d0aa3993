//! A server that shrinks: redis is filled, loses nine keys in ten, and goes on serving.

mod server;
mod traffic;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;

use self::server::Server;
use self::traffic::{REQUESTS, Traffic};
use crate::allocator::Allocator;
use crate::harness::Harness;
use crate::markdown::{self, Table};
use crate::statistics::Sample;
use crate::witness::Witness;
use crate::workload::{Workload, debian_program};

const NAME: &str = "redis";
const KEYS: usize = 250_000;
/// A time rather than a count, so that every allocator has equally long to give memory back.
const SERVING: Duration = Duration::from_secs(2);

struct Outcome {
    requests_per_second: f64,
    full_mib: f64,
    shrunk_mib: f64,
    digest: String,
}

pub fn report(harness: &Harness) -> Result<()> {
    if !harness.selects(NAME) {
        return Ok(());
    }
    let program = match debian_program("redis-server", "redis-server") {
        Ok(program) => program,
        Err(missing) => {
            markdown::skipped(NAME, &missing);
            return Ok(());
        }
    };
    let keys = KEYS * usize::from(harness.options.scale);
    let traffic = Traffic::generate(keys)?;
    let results = harness.interleave(NAME, |allocator| run(&program, allocator, &traffic))?;
    harness.check_agreement(NAME, &results, |outcome| &outcome.digest)?;

    let mut table = Table::new("", &harness.allocators);
    let cells = |quantity: fn(&Outcome) -> f64| {
        let samples = results.iter().map(move |runs| Sample::of(runs, quantity));
        samples.map(|sample| format!("{:.0} ({:.0}%)", sample.median(), sample.spread()))
    };
    table.row("Thousand requests a second", cells(|outcome| outcome.requests_per_second / 1e3));
    table.row("RSS when full, MiB", cells(|outcome| outcome.full_mib));
    table.row("RSS at the end, MiB", cells(|outcome| outcome.shrunk_mib));
    let legend = format!(
        "{keys} keys, 90% deleted, then {SERVING:?} of reads and writes: median (spread). Rounds: {}.",
        harness.options.rounds
    );
    markdown::heading("redis-server", &legend);
    table.print();
    Ok(())
}

fn run(program: &Path, allocator: &Allocator, traffic: &Traffic) -> Result<Outcome> {
    let folder = TempDir::new()?;
    let (command, witness) = Witness::attend(&Workload::new(NAME, program.into()), allocator)?;
    let server = Server::start(command, folder.path().join("socket"))?;

    server.send(traffic.fill.path())?;
    let full_mib = server.rss_mib()?;
    server.send(traffic.delete.path())?;
    let (start, mut requests) = (Instant::now(), 0);
    while start.elapsed() < SERVING {
        server.send(traffic.serve.path())?;
        requests += REQUESTS;
    }
    let requests_per_second = requests as f64 / start.elapsed().as_secs_f64();
    let shrunk_mib = server.rss_mib()?;

    let digest = server.digest()?;
    server.stop()?;
    witness.verify()?;
    Ok(Outcome { requests_per_second, full_mib, shrunk_mib, digest })
}
