//! The results, as Markdown that also reads well in a terminal.

use std::iter::once;

use comfy_table::presets::ASCII_MARKDOWN;

use crate::allocator::Allocator;

/// A table with a column for each allocator.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(corner: &str, allocators: &[Allocator]) -> Self {
        let names = allocators.iter().map(|allocator| allocator.name.as_str());
        let mut table = comfy_table::Table::new();
        table.load_style(ASCII_MARKDOWN).set_header(once(corner).chain(names));
        Self(table)
    }

    pub fn row(&mut self, label: &str, cells: impl IntoIterator<Item = String>) {
        // The heading names the set.
        let label = label.split_once('/').map_or(label, |(_set, name)| name);
        self.0.add_row(once(label.to_owned()).chain(cells));
    }

    pub fn print(&self) {
        println!("{}\n", self.0);
    }
}

pub fn heading(title: &str, legend: &str) {
    println!("### {title}\n\n{legend}\n");
}

/// Among the results rather than the progress, so that a gap in them cannot go unnoticed.
pub fn skipped(name: &str, reason: &anyhow::Error) {
    println!("Skipped {name}: {reason}.\n");
}
