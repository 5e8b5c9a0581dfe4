//! The listing of a function of Python, Java or the like, whose lines take the place of instructions.

use std::collections::BTreeMap;

use perfpipe_common::text::printable;
use perfpipe_engine::SourceLine;
use perfpipe_profile::Weight;

use super::sources::Sources;
use super::{Instruction, Line, LineIndex, Listing, Sampled};

/// Beyond this many, only the lines that have samples are shown.
const MOST_LINES: u32 = 10_000;

/// It goes from the function's first line to the last that was sampled.
pub fn listing(sampled: &Sampled, (path, first_line): (&[u8], u32), sources: &Sources) -> Listing {
    let mut weights = BTreeMap::<u32, Weight>::new();
    sampled
        .samples
        .iter()
        .for_each(|&(offset, weight)| *weights.entry(offset.0 as u32).or_default() += weight);
    let last = weights.keys().next_back().copied().unwrap_or(first_line);
    if last.saturating_sub(first_line) <= MOST_LINES {
        (first_line.max(1)..=last).for_each(|number| _ = weights.entry(number).or_default());
    }
    let (function, total) = (sampled.function.clone(), sampled.total);
    let (instructions, lines, notes, source_notes) = Default::default();
    let mut listing = Listing {
        name: function.name(),
        function,
        start: 0,
        total,
        instructions,
        lines,
        notes,
        source_notes,
        has_code: false,
        full_name: None,
        is_of_inlined: false,
    };
    for (number, weight) in weights {
        let (text, note) = sources.line(path, number, None);
        listing.source_notes.extend(note.filter(|_| listing.lines.is_empty()));
        listing.instructions.push(Instruction {
            address: number.into(),
            bytes: Default::default(),
            stem: format!("{number:<5} {}", text.as_deref().unwrap_or_default()),
            target: None,
            weight,
            line: Some(LineIndex(listing.lines.len())),
            inlined: Vec::new(),
            is_jump_target: false,
            overlaps: false,
        });
        let place = SourceLine { path: printable(path).into(), number, function_start: first_line };
        listing.lines.push(Line { place, text, weight, with_inlined: weight });
    }
    listing
}
