//! A listing as text, in the two layouts that perf has.

use std::io::{self, Write};

use clap::ValueEnum;
use foldhash::HashMap;
use perfpipe_engine::{EventSummary, Module};
use perfpipe_profile::Weight;
use unicode_width::UnicodeWidthStr;

use super::{Instruction, Line, Listing, Row};

/// A share of a function from which a line is worth naming, and one from which it is hot. As in perf.
const WARM: f64 = 0.5;
const HOT: f64 = 5.0;
/// Encodings are padded to at most this many bytes.
const BYTES_ALIGNED: usize = 10;

/// What the percentages of a listing are shares of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum PercentType {
    /// Of the function's period
    #[default]
    LocalPeriod,
    /// Of the event's period
    GlobalPeriod,
    /// Of the function's samples
    LocalHits,
    /// Of the event's samples
    GlobalHits,
}

impl PercentType {
    /// The percentage of a weight, given the totals of its function and of its event.
    pub fn share(self, weight: Weight, function: Weight, event: Weight) -> f64 {
        let (part, whole) = match self {
            PercentType::LocalPeriod => (weight.period, function.period),
            PercentType::GlobalPeriod => (weight.period, event.period),
            PercentType::LocalHits => (weight.samples, function.samples),
            PercentType::GlobalHits => (weight.samples, event.samples),
        };
        100.0 * part as f64 / whole.max(1) as f64
    }
}

/// What the first column holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Column {
    /// Its share.
    #[default]
    Percent,
    /// Its number of samples.
    Samples,
    /// The sum of their periods.
    Period,
}

impl Column {
    /// What stands above it.
    pub fn heading(self) -> &'static str {
        match self {
            Column::Percent => "Percent",
            Column::Samples => "Samples",
            Column::Period => "Period",
        }
    }

    /// How much room it takes.
    pub fn width(self) -> usize {
        if self == Column::Period { 14 } else { 8 }
    }

    /// What it shows of a weight that has this share.
    pub fn figure(self, weight: Weight, share: f64) -> String {
        match self {
            Column::Percent => format!("{share:.2}"),
            Column::Samples => weight.samples.to_string(),
            Column::Period => weight.period.to_string(),
        }
    }
}

/// How a listing is shown.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The figure before each instruction.
    pub column: Column,
    /// What that is a share of, if it is one.
    pub percent_type: PercentType,
    /// The layout of `--stdio2`.
    pub compact: bool,
    /// Lines of source stand among the instructions.
    pub source: bool,
    /// Warm instructions name their line.
    pub print_line: bool,
    /// Files are named with their folders.
    pub full_paths: bool,
    /// Each instruction comes with its bytes.
    pub encodings: bool,
    /// Hot instructions are coloured.
    pub colors: bool,
}

/// A listing, and what it is a part of.
pub struct Page<'a> {
    pub(crate) listing: &'a Listing,
    pub(crate) module: &'a Module,
    pub(crate) event: &'a EventSummary,
    pub(crate) style: Style,
}

impl Page<'_> {
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (listing, style) = (self.listing, self.style);
        if style.source || style.print_line {
            self.write_summary(out)?;
        }
        self.write_heading(out)?;
        let longest = listing.instructions.iter().map(|instruction| instruction.bytes.len()).max();
        let encoding_width = 3 * longest.unwrap_or(0).min(BYTES_ALIGNED);
        for row in listing.rows(style.source) {
            match row {
                Row::Source { line, inlined_from } => {
                    self.write_source(listing.line(line), inlined_from.as_deref(), out)
                }
                Row::Instruction(at) => {
                    self.write_instruction(&listing.instructions[at], encoding_width, out)
                }
            }?;
        }
        writeln!(out)
    }

    fn write_summary(&self, out: &mut impl Write) -> io::Result<()> {
        let mut lines = self.listing.hottest_lines();
        // Without their text, the layers of a library's inlined calls say little.
        let places = self.listing.instructions.iter().flat_map(Instruction::lines);
        let inlined_from: HashMap<_, _> =
            places.filter_map(|(line, function)| Some((&self.listing.line(line).place, function?))).collect();
        lines.retain(|line| {
            let counts_calls = line.text.is_some() || !inlined_from.contains_key(&line.place);
            self.local_share(if counts_calls { line.with_inlined } else { line.weight }) >= WARM
        });
        let Some(width) = lines.iter().map(|line| line.location(self.style.full_paths).width()).max() else {
            return Ok(());
        };
        let title = format!("Sorted summary for {} in {}", self.listing.name, self.module_name());
        writeln!(out, "{title}\n{}", rule(&title))?;
        let has_inlined = lines.iter().any(|line| line.with_inlined != line.weight);
        if has_inlined {
            writeln!(out, "{:>1$} {2:>1$}", "Self", self.style.column.width(), "+Inlined")?;
        }
        for line in lines {
            let both = if has_inlined { format!(" {}", self.cell(line.with_inlined)) } else { String::new() };
            let text =
                match (line.text.as_deref().filter(|_| self.style.source), inlined_from.get(&line.place)) {
                    (None, Some(function)) => &format!("// in {function}"),
                    (text, _) => text.unwrap_or_default().trim_start(),
                };
            let place = line.location(self.style.full_paths);
            let padding = " ".repeat(width - place.width());
            let row = format!("{}{both} {place}{padding}  {text}", self.cell(line.weight));
            writeln!(out, "{}", row.trim_end())?;
        }
        writeln!(out)
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let (Listing { name, start, total, .. }, event, width) =
            (self.listing, &self.event.name, self.style.column.width());
        let name = self.listing.full_name.as_ref().unwrap_or(name);
        let kind = self.style.percent_type.to_possible_value();
        let (samples, percent) =
            (total.samples, kind.map(|kind| kind.get_name().replace('-', " ")).unwrap_or_default());
        let column = self.style.column.heading();
        if self.style.compact {
            let period = total.period;
            writeln!(
                out,
                "Samples: {samples} of event '{event}', Event count (approx.): {period}, [percent: {percent}]"
            )?;
            return writeln!(out, "{name}() {}\n{column:>width$}", self.module.path);
        }
        let title = format!(
            "{column:>width$} |\tSource code & Disassembly of {} for {event} ({samples} samples, percent: {percent})",
            self.module_name()
        );
        let address = if self.listing.has_code { format!("{start:016x} ") } else { String::new() };
        writeln!(out, "{title}\n{}\n{:width$} : {address}<{name}>:", rule(&title), "")
    }

    fn write_source(&self, line: &Line, inlined_from: Option<&str>, out: &mut impl Write) -> io::Result<()> {
        let weight = line.with_inlined;
        let mut about = line.location(self.style.full_paths);
        about.extend(inlined_from.map(|function| format!(", inlined from {function}")));
        if weight.samples > 0 {
            let unit = if self.style.column == Column::Percent { "%" } else { "" };
            about += &format!(", {}{unit} on this line", self.number(weight));
        }
        let (width, bar) = (self.style.column.width(), if self.style.compact { "" } else { " :" });
        match &line.text {
            Some(text) => writeln!(out, "{:width$}{bar} {:<5} {text}  // {about}", "", line.place.number),
            None => writeln!(out, "{:width$}{bar} // {about}", ""),
        }
    }

    fn write_instruction(
        &self,
        instruction: &Instruction,
        encoding_width: usize,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (Instruction { address, weight, .. }, style) = (instruction, self.style);
        let encoding = if style.encodings {
            format!("{:encoding_width$} ", instruction.encoding())
        } else {
            String::new()
        };
        if style.compact {
            let start = self.listing.start;
            let cell =
                if weight.samples > 0 { self.cell(*weight) } else { " ".repeat(self.style.column.width()) };
            let (label, text) = (instruction.label(start), instruction.short_text(start));
            write!(out, "{cell} {label:>9} {encoding}{} {text}", instruction.arrow())?;
        } else if !self.listing.has_code {
            write!(out, "{} : {}", self.cell(*weight), instruction.text())?;
        } else {
            write!(out, "{} : {address:>8x}:   {encoding}{}", self.cell(*weight), instruction.text())?;
        }
        if instruction.overlaps {
            write!(out, "  (starts inside the instruction above)")?;
        }
        match instruction.line.filter(|_| style.print_line && self.local_share(*weight) >= WARM) {
            Some(line) => writeln!(out, " // {}", self.listing.line(line).location(style.full_paths)),
            None => writeln!(out),
        }
    }

    fn number(&self, weight: Weight) -> String {
        let share = self.style.percent_type.share(weight, self.listing.total, self.event.total);
        self.style.column.figure(weight, share)
    }

    fn cell(&self, weight: Weight) -> String {
        let cell = format!("{:>1$}", self.number(weight), self.style.column.width());
        match self.local_share(weight) {
            HOT.. if self.style.colors => format!("\x1b[31m{cell}\x1b[m"),
            WARM.. if self.style.colors => format!("\x1b[32m{cell}\x1b[m"),
            _ => cell,
        }
    }

    fn local_share(&self, weight: Weight) -> f64 {
        let kind =
            if self.listing.total.period > 0 { PercentType::LocalPeriod } else { PercentType::LocalHits };
        kind.share(weight, self.listing.total, self.event.total)
    }

    fn module_name(&self) -> &str {
        if self.style.full_paths { &self.module.path } else { &self.module.name }
    }
}

fn rule(title: &str) -> String {
    "-".repeat(title.width().min(110))
}
