//! What all sets share: the choice of workloads, and the order of runs.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use crate::allocator::Allocator;
use crate::options::Options;

#[derive(Clone)]
pub struct Harness {
    pub allocators: Vec<Allocator>,
    pub options: Options,
    selected_any: Rc<Cell<bool>>,
}

impl Harness {
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self { allocators: Allocator::chosen(&options)?, options, selected_any: Rc::default() })
    }

    /// For a set with allocators of its own.
    pub fn among(&self, allocators: Vec<Allocator>) -> Self {
        Self { allocators, ..self.clone() }
    }

    /// Whether a filter names this set, which otherwise does not run.
    pub fn asks_for(&self, set: &str) -> bool {
        self.options.filters.iter().any(|filter| filter.starts_with(&format!("{set}/")))
    }

    /// Whether the filters let a workload run.
    pub fn selects(&self, name: &str) -> bool {
        let filters = &self.options.filters;
        let selected = filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
        self.selected_any.update(|any| any || selected);
        selected
    }

    /// The results of each allocator's runs of one workload. Each round starts one allocator later
    /// than the last, so that neither drift nor a neighbour in the order favours anyone.
    pub fn interleave<T>(
        &self,
        name: &str,
        mut run: impl FnMut(&Allocator) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        eprintln!("running {name}");
        let count = self.allocators.len();
        let mut results: Vec<Vec<T>> = self.allocators.iter().map(|_| Vec::new()).collect();
        for round in 0..usize::from(self.options.rounds) {
            for index in (round..round + count).map(|turn| turn % count) {
                let allocator = &self.allocators[index];
                let result =
                    run(allocator).with_context(|| format!("{name} on {}", allocator.name));
                results[index].push(result?);
            }
        }
        Ok(results)
    }

    /// Fails unless all runs of a workload gave the same output.
    pub fn check_agreement<T>(
        &self,
        name: &str,
        results: &[Vec<T>],
        output: impl Fn(&T) -> &str,
    ) -> Result<()> {
        let expected = output(&results[0][0]);
        for (allocator, runs) in self.allocators.iter().zip(results) {
            ensure!(
                runs.iter().all(|run| output(run) == expected),
                "{name}: an output on {} differs from the first on {}",
                allocator.name,
                self.allocators[0].name
            );
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.selected_any.get(), "no workload's name contains any of the filters");
        Ok(())
    }
}
