//! `verify`: the first broken header or link, its neighbours, and who probably broke it.

use std::collections::VecDeque;
use std::io::{self, Write};

use anstyle::AnsiColor;
use clearheap_text::{BOLD, Bytes, count, paragraph};
use serde::Serialize;

use super::Verdict;
use super::dump::dump;
use super::row::{Columns, PREVIEW, Printer, Row};
use crate::address::Address;
use crate::heap::{Cause, Damage, Depth, Findings, Heap, State};
use crate::target::Reader;

/// Chunks that are shown on either side of the damage.
const AROUND: usize = 2;

#[derive(Serialize)]
pub struct Verification {
    pub verdict: Verdict,
    chunks_checked: u64,
    lists_checked: u64,
    /// Around the first damage.
    neighbours: Vec<Row>,
    /// The block whose user probably did it.
    culprit: Option<Address>,
    #[serde(skip)]
    memory: Vec<(Address, Vec<u8>)>,
}

impl Verification {
    pub fn gather(heap: &Heap) -> (Self, Findings) {
        let mut chunks_checked = 0;
        let findings =
            heap.walk(Depth::Records, |chunk| chunks_checked += u64::from(!chunk.block.is_empty()));
        let mut verification = Self {
            verdict: if findings.unchecked.is_empty() {
                Verdict::Sound
            } else {
                Verdict::Incomplete
            },
            chunks_checked,
            lists_checked: findings.bins.len() as u64,
            neighbours: Vec::new(),
            culprit: None,
            memory: Vec::new(),
        };
        if let Some(damage) = findings.damage.first() {
            verification.verdict = Verdict::Damaged;
            verification.investigate(heap, damage);
        }
        (verification, findings)
    }

    fn investigate(&mut self, heap: &Heap, damage: &Damage) {
        let at = damage.address;
        let (mut near, mut after) = (VecDeque::new(), 0);
        heap.walk(Depth::Links, |chunk| {
            if heap.regions[chunk.region].span.contains(at) && after < AROUND {
                after += usize::from(chunk.extent.start > at);
                if after == 0 && near.len() > AROUND {
                    near.pop_front();
                }
                near.push_back(*chunk);
            }
        });
        let mut blocks = near.iter().filter(|chunk| !chunk.block.is_empty());
        let culprit = match damage.cause {
            Cause::Overflow => blocks.rfind(|chunk| chunk.block.end <= at),
            Cause::WriteAfterFree | Cause::DoubleFree => {
                blocks.rfind(|chunk| chunk.block.start <= at)
            }
            Cause::StrayWrite => None,
        };
        self.culprit = culprit.map(|chunk| chunk.address());
        let mut reader = Reader::new(heap.target);
        self.neighbours = near.iter().map(|chunk| Row::read(heap, &mut reader, chunk)).collect();

        let line = PREVIEW as u64;
        let lines = (at.align_down(line) - 2 * line).span(4 * line).step_by(line);
        self.memory =
            lines.filter_map(|start| Some((start, heap.target.bytes(start.span(line))?))).collect();
    }

    pub fn write(&self, out: &mut dyn Write, damage: &[Damage]) -> io::Result<()> {
        /// Further damage is mostly the same mistake seen from another side.
        const SHOWN: usize = 5;
        let checked = format!(
            "{} and {}",
            count(self.chunks_checked, "chunk"),
            count(self.lists_checked, "list")
        );
        let Some((first, further)) = damage.split_first() else {
            let (green, yellow) =
                (AnsiColor::Green.on_default().bold(), AnsiColor::Yellow.on_default().bold());
            return match self.verdict {
                Verdict::Sound => writeln!(
                    out,
                    "{green}Sound:{green:#} the headers and links of {checked} agree."
                ),
                _ => writeln!(
                    out,
                    "{yellow}Incomplete:{yellow:#} {checked} agree, but not all of the heap could be checked."
                ),
            };
        };

        let red = AnsiColor::Red.on_default().bold();
        writeln!(out, "{red}Damaged at {}{red:#}", first.address)?;
        paragraph(out, &sentence(&first.problem))?;
        writeln!(out)?;
        paragraph(out, &self.accusation(first))?;
        self.write_neighbours(out, first.address)?;
        if !further.is_empty() {
            writeln!(out, "\n{BOLD}Further damage{BOLD:#}")?;
            for damage in further.iter().take(SHOWN) {
                writeln!(out, "  {}  {}", damage.address, damage.problem)?;
            }
            if further.len() > SHOWN {
                writeln!(out, "  and more, which --json lists")?;
            }
        }
        Ok(())
    }

    fn accusation(&self, damage: &Damage) -> String {
        let culprit = self.neighbours.iter().find(|row| Some(row.chunk.address()) == self.culprit);
        let Some(Row { chunk, .. }) = culprit else {
            return "Likely cause: a write through a stray pointer, or past the end of what lies before.".into();
        };
        let deed = match (damage.cause, chunk.state) {
            (Cause::Overflow, State::InUse) => "was written past its end",
            (Cause::Overflow, _) => "was written past its end, and has been freed",
            (Cause::DoubleFree, _) => "was freed twice",
            _ => "was written to after it was freed",
        };
        format!(
            "Likely culprit: the block of {} at {} {deed}.",
            Bytes(chunk.block.len()),
            chunk.address()
        )
    }

    fn write_neighbours(&self, out: &mut dyn Write, at: Address) -> io::Result<()> {
        let sign = |here| if here { '>' } else { ' ' };
        if !self.neighbours.is_empty() {
            let mut columns = Columns::default();
            self.neighbours.iter().for_each(|row| columns.fit(&row.chunk));
            writeln!(out, "\n{BOLD}Neighbours{BOLD:#}")?;
            let mut printer = Printer::new(columns);
            printer.write_titles(out)?;
            for row in &self.neighbours {
                printer.write_row(out, sign(row.chunk.extent.contains(at)), row)?;
            }
        }
        writeln!(out, "\n{BOLD}Memory{BOLD:#}")?;
        for (start, bytes) in &self.memory {
            writeln!(
                out,
                "{} {start}  {}",
                sign(start.span(PREVIEW as u64).contains(at)),
                dump(bytes, PREVIEW)
            )?;
        }
        Ok(())
    }
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
