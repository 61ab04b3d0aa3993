//! `clearheap layout`: where text, data, bss, heap and stacks lie, and what an address is.

mod areas;
mod file;
mod place;
mod process;

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use self::file::FileLayout;
use self::place::Place;
use self::process::ProcessLayout;
use crate::Report;
use crate::address::Address;
use crate::elf::ElfFile;
use crate::error::Result;
use crate::heap::{self, Doubts, Heap};
use crate::target::Source;

/// What to ask of a file or a process.
#[derive(Clone, Copy)]
pub enum Question {
    /// All its parts.
    Parts {
        /// And the functions and variables in each.
        symbols: bool,
    },
    /// What one address is.
    Address(Address),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    File(FileLayout),
    Process(ProcessLayout),
    Place(Box<Place>),
}

/// The answer to a [`Question`].
#[derive(Serialize)]
pub struct Layout {
    #[serde(flatten)]
    answer: Answer,
    notes: Vec<String>,
}

impl Layout {
    /// Of a program, a library or an object file, or of the process that left a core.
    pub fn of_file(path: PathBuf, question: Question) -> Result<Self> {
        let file = ElfFile::open(&path)?;
        if file.is_core() {
            return Self::of_process(&Source::Core(path), question);
        }
        let binary = file.parse()?;
        let mut notes = Vec::new();
        if !binary.has_sections() {
            notes.push("the file has no sections, so these are the loader's segments".into());
        } else if binary.is_stripped() && !matches!(question, Question::Parts { symbols: false }) {
            notes
                .push("the file is stripped, so only the symbols that it exports are known".into());
        }
        let answer = match question {
            Question::Parts { symbols } => Answer::File(FileLayout::new(&file, &binary, symbols)),
            Question::Address(address) => {
                Answer::Place(Box::new(Place::in_file(&file, &binary, address)?))
            }
        };
        Ok(Self { answer, notes })
    }

    /// Of a process. It need not have a heap that can be read.
    pub fn of_process(source: &Source, question: Question) -> Result<Self> {
        heap::until_settled(source, || {
            let (target, refusal) = source.open_or_observe()?;
            let mut notes = Vec::from_iter(target.cut_off.clone());
            let heap = refusal.map_or_else(|| Heap::open(&target, None), Err);
            let heap = heap
                .inspect_err(|error| notes.push(format!("the heap is not shown: {error}")))
                .ok();
            let (answer, doubts) = match question {
                Question::Parts { symbols } => {
                    target.resume();
                    let layout = ProcessLayout::new(&target, heap.as_ref(), symbols);
                    (Answer::Process(layout), Doubts::default())
                }
                Question::Address(address) => {
                    let (place, findings) = Place::in_process(&target, heap.as_ref(), address);
                    notes.extend(findings.damage.first().map(|damage| damage.warning()));
                    notes.extend(findings.unchecked.first().cloned());
                    let doubts = heap.map(|heap| heap.doubts(findings)).unwrap_or_default();
                    (Answer::Place(Box::new(place)), doubts)
                }
            };
            Ok((Self { answer, notes }, doubts))
        })
    }
}

impl Report for Layout {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.answer {
            Answer::File(file) => file.write(out),
            Answer::Process(process) => process.write(out),
            Answer::Place(place) => place.write(out),
        }
    }

    fn warnings(&self) -> Vec<String> {
        self.notes.clone()
    }
}
