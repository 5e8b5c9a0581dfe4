//! A comparison as a table.

use std::io::{self, BufWriter, Write};

use perfpipe_engine::workers::Workers;
use perfpipe_profile::diff::{Change, Comparison, Key, Measure, Method};
use perfpipe_profile::short_names;
use unicode_width::UnicodeWidthStr;

const NOISE: &str = "~";

/// How the table is shown.
#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    /// How the rows were made.
    pub method: &'a Method,
    /// The names of the two inputs.
    pub inputs: &'a [String; 2],
    /// Periods stand beside the shares.
    pub periods: bool,
    /// Put between the columns, in place of padding.
    pub separator: Option<&'a str>,
    /// Long names are shown as they are.
    pub full_names: bool,
    /// No comments.
    pub bare: bool,
}

/// Writes a table for each pair of events.
pub fn write(comparisons: &[Comparison<'_>], style: &Style<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    for (number, comparison) in comparisons.iter().enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        if !style.bare {
            write_totals(comparison, style, &mut out)?;
        }
        write_rows(&comparison.rows, style, &mut out)?;
    }
    out.flush()
}

fn write_totals(comparison: &Comparison<'_>, style: &Style<'_>, out: &mut dyn Write) -> io::Result<()> {
    let [before, after] = comparison.events.map(|event| event.total);
    let growth = 100.0 * (after.period as f64 / before.period.max(1) as f64 - 1.0);
    writeln!(out, "# Event '{}'", comparison.events[1].name)?;
    let [old, new] =
        [before, after].map(|total| format!("{} samples, event count {}", total.samples, total.period));
    writeln!(out, "# Before: {old}, in {}", style.inputs[0])?;
    writeln!(out, "# After:  {new} ({growth:+.1}%), in {}", style.inputs[1])?;
    match style.method.measure {
        Measure::Cost => writeln!(
            out,
            "# Ratio is a row's cost, after over before, and {NOISE} marks one within sampling noise. Delta is the change in share.\n#"
        ),
        Measure::Share => writeln!(
            out,
            "# Delta is the change in share, and {NOISE} marks one within sampling noise. Ratio compares event counts.\n#"
        ),
    }
}

fn write_rows(rows: &[Change], style: &Style<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut headings = vec!["Baseline", "After", "Delta", "Noise", "Ratio"];
    headings.extend(["Base period", "Period"].into_iter().filter(|_| style.periods));
    let figures = headings.len();
    headings.extend(style.method.keys.iter().map(|key| match key {
        Key::Comm => "Command",
        Key::Dso => "Shared Object",
        Key::Sym => "Symbol",
    }));
    let mut lines: Vec<Vec<String>> = rows.iter().map(|change| cells(change, style)).collect();
    let symbols = style.method.keys.iter().position(|key| *key == Key::Sym);
    if let Some(at) = symbols.filter(|_| !style.full_names && style.separator.is_none()) {
        let short = short_names::of_names(rows.iter().map(|change| change.names[at].as_str()), Workers::ONE);
        for (line, change) in lines.iter_mut().zip(rows) {
            short.get(change.names[at].as_str()).inspect(|short| line[figures + at].clone_from(short));
        }
    }
    let widest = |(column, heading): (usize, &&str)| {
        lines.iter().map(|line| line[column].width()).fold(heading.len(), usize::max)
    };
    let widths: Vec<usize> = headings.iter().enumerate().map(widest).collect();
    let mut write_line = |margin: &str, cells: &[String]| {
        if let Some(separator) = style.separator {
            let cells: Vec<String> = cells.iter().map(|cell| cell.replace(separator, ".")).collect();
            return writeln!(out, "{}{}", margin.trim_start(), cells.join(separator));
        }
        let padded = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(if column + 1 == cells.len() { 0 } else { width - cell.width() });
            if column < figures { padding + cell } else { cell.clone() + &padding }
        });
        writeln!(out, "{margin}{}", padded.collect::<Vec<_>>().join("  "))
    };
    if !style.bare {
        write_line("# ", &headings.iter().map(|&heading| heading.to_owned()).collect::<Vec<_>>())?;
        if style.separator.is_none() {
            write_line("# ", &widths.iter().map(|&width| ".".repeat(width.min(60))).collect::<Vec<_>>())?;
        }
    }
    lines.iter().try_for_each(|line| write_line("  ", line))
}

fn cells(change: &Change, style: &Style<'_>) -> Vec<String> {
    let share = |side: usize| {
        if change.weights[side].samples == 0 { String::new() } else { format!("{:.2}%", change.shares[side]) }
    };
    let ratio = match change.ratio() {
        None => "new".to_owned(),
        Some(_) if change.weights[1].samples == 0 => "gone".to_owned(),
        Some(ratio) => format!("{ratio:.2}x"),
    };
    let noise = if change.growth.is_noise() { NOISE } else { "" }.to_owned();
    let mut cells = vec![share(0), share(1), format!("{:+.2}%", change.delta()), noise, ratio];
    cells.extend(change.weights.iter().filter(|_| style.periods).map(|weight| weight.period.to_string()));
    cells.extend(change.names.iter().cloned());
    cells
}
