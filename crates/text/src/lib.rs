//! Numbers, names, tables and pages as people read them.

pub mod page;

use std::fmt::{self, Display};
use std::io::{self, Write};

use anstyle::Style;

/// For what the eye should find first.
pub const BOLD: Style = Style::new().bold();
/// For titles and asides.
pub const DIM: Style = Style::new().dimmed();

/// A size, exact below 10 KiB and to three figures above.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        if self.0 < 10 << 10 && (self.0 == 0 || !self.0.is_multiple_of(1 << 10)) {
            return f.pad(&format!("{} B", self.0));
        }
        let power = self.0.ilog2() / 10;
        let value = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let decimals = match value {
            _ if value.fract() == 0.0 => 0,
            ..9.995 => 2,
            ..99.95 => 1,
            _ => 0,
        };
        // A half goes up, as in the pages. Formatting alone would take it to the even digit.
        let scale = 10_f64.powi(decimals as i32);
        let value = (value * scale).round() / scale;
        f.pad(&format!("{value:.decimals$} {}", UNITS[power as usize - 1]))
    }
}

/// A number with its thousands set apart.
pub struct Number(pub u64);

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1000 => write!(f, "{}", self.0),
            _ => write!(f, "{},{:03}", Self(self.0 / 1000), self.0 % 1000),
        }
    }
}

/// "1 chunk", "2 chunks".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", Number(number), if number == 1 { "" } else { "s" })
}

/// A name from the target, with no character left that a terminal would obey.
pub fn printable(name: &[u8]) -> String {
    String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}")
}

/// Columns as wide as their widest cell.
pub struct Table<const N: usize> {
    titles: [&'static str; N],
    rows: Vec<(Style, [String; N])>,
}

impl<const N: usize> Table<N> {
    /// A title that starts with `>` is that of a right-aligned column.
    pub fn new(titles: [&'static str; N]) -> Self {
        let heading = (DIM, titles.map(|title| title.trim_start_matches('>').to_owned()));
        let titled = heading.1.iter().any(|title| !title.is_empty());
        Self { titles, rows: Vec::from_iter(titled.then_some(heading)) }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.styled_row(Style::new(), cells);
    }

    /// Adds a row in one style.
    pub fn styled_row(&mut self, style: Style, cells: [&dyn Display; N]) {
        self.rows.push((style, cells.map(ToString::to_string)));
    }

    /// Leaves out the columns that have nothing but a title.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widths = || self.rows.iter().map(|(_, cells)| cells[column].chars().count());
            let title = usize::from(!self.titles[column].trim_start_matches('>').is_empty());
            if widths().skip(title).all(|width| width == 0) {
                0
            } else {
                widths().fold(0, usize::max)
            }
        });
        for (style, cells) in &self.rows {
            let mut line = String::new();
            for ((cell, title), width) in cells.iter().zip(self.titles).zip(widths) {
                // Formatting panics on a width beyond 16 bits.
                match width.min(u16::MAX.into()) {
                    0 => {}
                    width if title.starts_with('>') => line += &format!("  {cell:>width$}"),
                    width => line += &format!("  {cell:<width$}"),
                }
            }
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A value that may be unknown, and is then left blank.
pub struct Blank<T>(pub Option<T>);

impl<T: Display> Display for Blank<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |value| value.fmt(f))
    }
}

/// Writes a sentence in lines that fit a narrow terminal.
pub fn paragraph(out: &mut dyn Write, text: &str) -> io::Result<()> {
    const WIDTH: usize = 96;
    let mut column = 0;
    for word in text.split(' ') {
        if column > 0 && column + word.len() >= WIDTH {
            writeln!(out)?;
            column = 0;
        }
        write!(out, "{}{word}", if column == 0 { "" } else { " " })?;
        column += word.len() + 1;
    }
    writeln!(out)
}
