//! The table of ratios. It is all comments, so a script that reads perf's tables sees none of it.

use std::io::{self, Write};

use perfpipe_engine::padding::left_aligned;
use unicode_width::UnicodeWidthStr;

use crate::keys::Column;
use crate::ratios::{FEWEST_SAMPLES, Ratios};
use crate::rows::{RowKey, Rows};

pub fn write(ratios: &Ratios, rows: &Rows<'_>, most_rows: usize, out: &mut dyn Write) -> io::Result<()> {
    let shown = &ratios.rows[..ratios.rows.len().min(most_rows)];
    if shown.is_empty() {
        return Ok(());
    }
    let keys = || rows.grouping.keys().filter(|key| !key.is_field());
    let names = ratios.quotients.iter().map(|quotient| quotient.name.clone());
    let heading = names.chain(keys().map(|key| Column::Key(key).heading().trim().to_owned())).collect();
    let cells = |&row: &RowKey| {
        let values = ratios.quotients.iter().zip(ratios.values(row));
        let values = values.map(|(quotient, value)| value.map_or("-".to_owned(), |it| quotient.text(it)));
        Vec::from_iter(values.chain(keys().map(|key| rows.text(key, row).into_owned())))
    };
    let lines = Vec::from_iter([heading].into_iter().chain(shown.iter().map(cells)));
    let widest = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..lines[0].len()).map(widest));
    writeln!(
        out,
        "#\n# Ratios of the rows' own events, where they have {FEWEST_SAMPLES} samples or more\n#"
    )?;
    for line in &lines {
        let aligned = line.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < ratios.quotients.len() {
                format!("{cell:>width$}")
            } else {
                left_aligned(cell, width)
            }
        });
        writeln!(out, "# {}", Vec::from_iter(aligned).join("  ").trim_end())?;
    }
    writeln!(out, "#")
}
