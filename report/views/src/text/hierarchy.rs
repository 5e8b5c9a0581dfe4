//! `--hierarchy`: a level for each key, with the sums of what is beneath.

use std::cmp::Reverse;

use perfpipe_profile::percent;

use super::sections::{Line, Section};
use crate::keys::Key;
use crate::rows::Rows;

/// Puts the rows of a section under a heading for each level of its keys.
pub fn nest(section: &mut Section, rows: &Rows<'_>, percent_limit: f64) {
    let keys: Vec<Key> = section.keys(rows.grouping).collect();
    let total = section.totals[0].period;
    let nester = Nester {
        rows,
        keys: &keys,
        is_shown: &|line| percent(line.figures[0].own.period, total) >= percent_limit,
    };
    let mut lines = std::mem::take(&mut section.lines);
    nester.add(&mut lines, 0, &mut section.lines);
}

struct Nester<'a> {
    rows: &'a Rows<'a>,
    keys: &'a [Key],
    is_shown: &'a dyn Fn(&Line) -> bool,
}

impl Nester<'_> {
    /// `lines` are in the table's order, which the last level keeps.
    fn add(&self, lines: &mut [Line], level: usize, out: &mut Vec<Line>) {
        if level + 1 >= self.keys.len() {
            return out.extend(
                lines.iter().filter(|line| (self.is_shown)(line)).map(|line| Line { level, ..line.clone() }),
            );
        }
        let text = |line: &Line| self.rows.text(self.keys[level], line.key);
        lines.sort_by_cached_key(text);
        let mut parts: Vec<(Line, &mut [Line])> = Vec::new();
        for part in lines.chunk_by_mut(|a, b| text(a) == text(b)) {
            let mut heading = Line { level, is_heading: true, ..part[0].clone() };
            for line in &part[1..] {
                heading.figures.iter_mut().zip(&line.figures).for_each(|(sum, figures)| sum.add(figures));
            }
            parts.push((heading, part));
        }
        parts.sort_by_key(|(heading, _)| Reverse(heading.figures[0].own));
        for (heading, part) in parts.into_iter().filter(|(heading, _)| (self.is_shown)(heading)) {
            out.push(heading);
            self.add(part, level + 1, out);
        }
    }
}
