//! The columns of a table: their widths, headings and cells.

use std::borrow::Cow;
use std::fmt::Write as _;

use perfpipe_engine::padding::{Append, columns, left_aligned};
use perfpipe_profile::{Weight, percent, sum};
use prefetch_index::prefetch_index;

use super::TableStyle;
use super::sections::{Line, Section};
use crate::keys::{Column, Key, Measure, level_tag};
use crate::order::RowOrder;
use crate::rows::{RowKey, Rows};

const GAP: &str = "  ";
/// One long name must not push every other row off the screen. Such a cell is shown whole, out of line.
const WIDEST: usize = 100;
/// More than fit on a screen beneath the heading.
const FIRST_LINES: usize = 1000;
/// What each level of a hierarchy moves right by.
const LEVEL: usize = 3;

pub struct Layout<'a> {
    rows: &'a Rows<'a>,
    style: &'a TableStyle,
    /// With their widths. In a hierarchy, the measures only.
    columns: Vec<(Column, usize)>,
    /// In a hierarchy, the key of each level.
    levels: Vec<Key>,
    /// For each column, unless its cells are made line by line.
    cells: Vec<Option<Cells<'a>>>,
}

/// The cells of a column, made once for all rows that show the same. That is not for symbols, whose tags may differ.
struct Cells<'a> {
    ranks: &'a [u32],
    /// For each rank that a row has, the text and the columns that it takes.
    texts: Vec<Option<(Box<str>, usize)>>,
}

impl<'a> Layout<'a> {
    pub fn new(rows: &'a Rows<'a>, order: &'a RowOrder, section: &Section, style: &'a TableStyle) -> Self {
        let levels = section.keys(rows.grouping).filter(|_| style.hierarchy).collect();
        let mut layout = Layout { rows, style, columns: Vec::new(), levels, cells: Vec::new() };
        let shown = || style.columns.iter().copied().filter(|&column| section.shows(column));
        for column in shown() {
            let mut cells = None;
            let width = match column {
                Column::Measure(Measure::Samples | Measure::Period) => 12 * section.totals.len(),
                Column::Measure(_) => 8 * section.totals.len(),
                Column::Key(key) if style.hierarchy || style.fixed.iter().any(|(fixed, _)| *fixed == key) => {
                    continue;
                }
                Column::Key(key) => {
                    // Nothing follows the last column, so only the heading's dots show its width.
                    let is_last = shown().next_back() == Some(column);
                    cells = order
                        .ranks(key)
                        .filter(|_| !is_last && !key.is_symbol())
                        .map(|ranks| layout.cells(key, ranks, section));
                    let lines = section.lines.iter().take(if is_last { FIRST_LINES } else { usize::MAX });
                    let widest = match &cells {
                        Some(Cells { texts, .. }) => texts.iter().flatten().map(|text| text.1).max(),
                        None => lines.map(|line| columns(layout.cell(key, line.key).as_bytes())).max(),
                    };
                    widest.unwrap_or(0).min(WIDEST)
                }
            };
            layout.columns.push((column, width.max(column.heading().len())));
            layout.cells.push(cells);
        }
        layout
    }

    fn cells(&self, key: Key, ranks: &'a [u32], section: &Section) -> Cells<'a> {
        let mut texts = vec![None; ranks.iter().max().map_or(0, |&highest| highest as usize + 1)];
        for line in &section.lines {
            texts[ranks[line.key.class(key)] as usize].get_or_insert_with(|| {
                let text = self.cell(key, line.key);
                let used = columns(text.as_bytes());
                (text.into(), used)
            });
        }
        Cells { ranks, texts }
    }

    pub fn heading(&self, section: &Section) -> String {
        let mut text = "#\n".to_owned();
        for (key, value) in &self.style.fixed {
            _ = writeln!(text, "# {}: {value}", if *key == Key::SYMBOL { "symbol" } else { key.json_name() });
        }
        let Weight { period, samples } = sum(section.totals.iter().copied());
        _ = writeln!(text, "# Samples: {} of {}", rounded(samples), section.title);
        _ = write!(text, "# Event count (approx.): {period}\n#\n# ");

        let has_children = self.style.columns.contains(&Column::Measure(Measure::Children));
        let name = |column| match column {
            Column::Measure(Measure::Overhead) if has_children => "Self",
            _ => column.heading(),
        };
        let levels: Vec<&str> = self.levels.iter().map(|&key| Column::Key(key).heading().trim()).collect();
        if let Some(separator) = &self.style.separator {
            let names = self.columns.iter().map(|&(column, _)| name(column).trim());
            return text + &Vec::from_iter(names.chain(levels)).join(separator) + "\n";
        }
        let aligned = |&(column, width): &(Column, usize)| match column {
            Column::Key(_) => left_aligned(name(column), width),
            Column::Measure(_) => format!("{:>width$}", name(column)),
        };
        let mut cells: Vec<String> = self.columns.iter().map(aligned).collect();
        if self.style.hierarchy {
            let margin = " ".repeat(LEVEL * levels.len().saturating_sub(1));
            cells = vec![margin + &cells.join(GAP), levels.join(" / ")];
        }
        let dots: Vec<String> = cells.iter().map(|cell| ".".repeat(columns(cell.as_bytes()))).collect();
        text + cells.join(GAP).trim_end() + "\n# " + &dots.join(GAP) + "\n#\n"
    }

    /// Makes the writing of these lines, a little later, quick.
    pub fn prefetch(&self, lines: &[Line]) {
        self.rows.prefetch(lines.iter().map(|line| line.key));
        for (cells, (column, _)) in self.cells.iter().zip(&self.columns) {
            if let Some((cells, key)) = cells.as_ref().zip(column.key()) {
                lines.iter().for_each(|line| prefetch_index(cells.ranks, line.key.class(key)));
            }
        }
    }

    pub fn line(&self, line: &Line, section: &Section, text: &mut Vec<u8>) {
        let separator = self.style.separator.as_deref();
        if separator.is_none() {
            text.fill(b' ', GAP.len() + LEVEL * line.level);
        }
        let level = self.levels.get(line.level).map(|&key| (Column::Key(key), 0));
        let last = self.columns.len() + usize::from(level.is_some());
        for (number, (column, width)) in (1..).zip(self.columns.iter().copied().chain(level)) {
            let width =
                if separator.is_some() || (number == last && column.key().is_some()) { 0 } else { width };
            match (column, separator) {
                (Column::Measure(measure), _) => write_measure(measure, line, section, width, text),
                (Column::Key(key), None) => match self.known_cell(number - 1, key, line.key) {
                    Some((cell, used)) => _ = text.put(&**cell).fill(b' ', width.saturating_sub(*used)),
                    None => {
                        let margin = LEVEL * self.levels.len().saturating_sub(1);
                        let (tag, name) = self.parts_of_cell(key, line.key);
                        let used = if width == 0 { 0 } else { tag.len() + columns(name.as_bytes()) };
                        text.fill(b' ', margin).put(tag).put(&*name).fill(b' ', width.saturating_sub(used));
                    }
                },
                (Column::Key(key), Some(separator)) => {
                    let cell = self.cell(key, line.key).trim_start().replace(separator, ".");
                    text.put(separator.repeat(line.level)).put(cell);
                }
            }
            text.extend_from_slice(if number == last { "\n" } else { separator.unwrap_or(GAP) }.as_bytes());
        }
    }

    #[inline]
    fn known_cell(&self, column: usize, key: Key, row: RowKey) -> Option<&(Box<str>, usize)> {
        let Cells { ranks, texts } = self.cells.get(column)?.as_ref()?;
        texts[ranks[row.class(key)] as usize].as_ref()
    }

    fn cell(&self, key: Key, row: RowKey) -> String {
        let (tag, name) = self.parts_of_cell(key, row);
        [tag, &name].concat()
    }

    fn parts_of_cell(&self, key: Key, row: RowKey) -> (&'static str, Cow<'a, str>) {
        let text = self.rows.text(key, row);
        let tag = match key {
            Key::PID | Key::TID | Key::TGID => "       ".get(text.find(':').unwrap_or(0)..),
            _ if key.is_symbol() => self.rows.frame(key, row).map(|frame| level_tag(frame.mode)),
            _ => None,
        };
        (tag.unwrap_or_default(), text)
    }
}

fn write_measure(measure: Measure, line: &Line, section: &Section, width: usize, text: &mut Vec<u8>) {
    let width = width / line.figures.len();
    for (member, (figures, total)) in line.figures.iter().zip(&section.totals).enumerate() {
        // A space parts the events of a group, however wide their figures are.
        let (value, width) = (figures.measure(measure), width.saturating_sub(member.min(1)));
        text.fill(b' ', member.min(1));
        match measure {
            Measure::Samples | Measure::Period => text.decimal(value, width),
            _ => text.hundredths(percent(value, total.period), width.saturating_sub(1)).put("%"),
        };
    }
}

/// A count as perf heads a table with it, such as `930K` or `808 `.
fn rounded(mut count: u64) -> String {
    let mut units = [' ', 'K', 'M', 'G'].into_iter().peekable();
    let mut unit = units.next();
    while count > 1000 && units.peek().is_some() {
        (count, unit) = (count / 1000, units.next());
    }
    format!("{count}{}", unit.unwrap_or(' '))
}
