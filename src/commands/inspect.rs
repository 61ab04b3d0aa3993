//! `clearheap inspect`

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clearheap_alloc::setting::Values;
use clearheap_inspect::view::{Filter, Inspection, Verdict, View};
use clearheap_inspect::{Address, Allocator, Source, State};

use crate::error::{Result, Status};
use crate::output;
use crate::target::{self, parse_address};

/// Show what is in the heap of a process or a core, be it glibc's or clearheap's
///
/// The program needs no preparation and no debug symbols. A running one is stopped while its heap
/// is read, and is never written to.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, disable_help_subcommand = true)]
#[command(subcommand_value_name = "VIEW", subcommand_help_heading = "Views")]
pub struct Args {
    /// A process id, or the path of a core file
    #[arg(value_name = "PID|CORE")]
    target: PathBuf,
    #[command(subcommand)]
    view: Option<ViewArgs>,
    #[command(flatten)]
    options: target::Options,
    /// Also write a page with a zoomable map of the heap
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Which heap to read in a program that has both
    #[arg(long, global = true, value_parser = allocator_parser())]
    heap: Option<Allocator>,
}

const AFTER_HELP: &str = "\
Examples:
  clearheap inspect 4242
  clearheap inspect 4242 chunks --state in-use --size 1K..
  clearheap inspect core.4242 verify

The exit status is 23 if `verify` finds damage, and 125 if the heap cannot be read, or if `verify` \
cannot read all of it.";

#[derive(clap::Subcommand)]
enum ViewArgs {
    /// Why RSS is this high (the default)
    Summary,
    /// Each arena's figures and regions
    Arenas,
    /// Every tcache, fastbin, bin, top and size of slab
    Bins,
    /// Each chunk's address, size word, state and first bytes
    Chunks {
        /// Only those that hold this address, or touch this range (A..B, A.. or ..B)
        #[arg(long, value_name = "RANGE", value_parser = |text: &str| range(text, |end| Ok(parse_address(end)?.0)))]
        address: Option<RangeInclusive<u64>>,
        /// Only those of this size, header included, or in this range (0x20, 1K..64K)
        #[arg(long, value_name = "RANGE", value_parser = |text: &str| range(text, parse_size))]
        size: Option<RangeInclusive<u64>>,
        /// Only those in one of these states; `free` includes every bin and top
        #[arg(long, value_delimiter = ',', value_parser = State::filter_names())]
        state: Vec<String>,
    },
    /// The blocks that nothing points to
    Leaks,
    /// The first broken header or link, and its likely culprit
    Verify,
}

impl Args {
    pub fn execute(self) -> Result<Status> {
        let source = self.options.process(&self.target).unwrap_or(Source::Core(self.target));
        let view = self.view.map_or(View::Summary, View::from);
        let inspection = Inspection::new(&source, self.heap, &view, self.html.is_some())?;
        // The page comes first, as a closed pipe ends the command. Its failure must not cost the text.
        let written =
            self.html.map_or(Ok(()), |path| output::file(&path, |out| inspection.write_page(out)));
        self.options.print(&inspection)?;
        written?;
        Ok(match inspection.verdict() {
            Some(Verdict::Damaged) => Status::Fault,
            Some(Verdict::Incomplete) => Status::Failed,
            Some(Verdict::Sound) | None => Status::Success,
        })
    }
}

impl From<ViewArgs> for View {
    fn from(view: ViewArgs) -> Self {
        match view {
            ViewArgs::Summary => Self::Summary,
            ViewArgs::Arenas => Self::Arenas,
            ViewArgs::Bins => Self::Bins,
            ViewArgs::Chunks { address, size, state } => {
                let [addresses, sizes] = [address, size].map(|range| range.unwrap_or(0..=u64::MAX));
                let addresses = Address(*addresses.start())..=Address(*addresses.end());
                Self::Chunks(Filter { addresses, sizes, states: state })
            }
            ViewArgs::Leaks => Self::Leaks,
            ViewArgs::Verify => Self::Verify,
        }
    }
}

fn allocator_parser() -> impl TypedValueParser<Value = Allocator> {
    PossibleValuesParser::new([Allocator::Clearheap, Allocator::Glibc].map(Allocator::name)).map(
        |name| {
            if name == Allocator::Glibc.name() { Allocator::Glibc } else { Allocator::Clearheap }
        },
    )
}

/// Both ends are part of the range.
fn range(
    text: &str,
    parse: fn(&str) -> Result<u64, &'static str>,
) -> Result<RangeInclusive<u64>, &'static str> {
    let Some((low, high)) = text.split_once("..") else {
        return parse(text).map(|only| only..=only);
    };
    let end = |text: &str, open| if text.is_empty() { Ok(open) } else { parse(text) };
    Some(end(low, 0)?..=end(high, u64::MAX)?)
        .filter(|range| !range.is_empty())
        .ok_or("it ends before it starts")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = Values::UpTo(usize::MAX).parse(text.as_bytes());
    size.map(|size| size as u64).ok_or("expected a size such as 48, 0x30 or 4K")
}
