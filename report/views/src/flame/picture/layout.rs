//! Merges stacks into the boxes that are wide enough to draw.

use foldhash::HashMap;
use perfpipe_profile::Weight;

use crate::flame::{AFTER, BEFORE, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    All,
    Function(u32),
    /// So many boxes, each too narrow to draw.
    Narrow(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub content: Content,
    pub depth: usize,
    /// The period that lies to its left.
    pub offset: u64,
    pub weights: [Weight; 2],
}

#[derive(Debug, Default)]
pub struct Layout {
    /// The root is first.
    pub boxes: Vec<Placed>,
    /// The samples of stacks that go on where the picture cannot follow.
    pub too_narrow: u64,
    /// The samples of stacks that only the earlier profile has.
    pub vanished: u64,
}

/// Callees stand heaviest first. `narrowest` is the least share of the whole that gets a box.
pub(super) fn lay_out(rows: Vec<Row<'_>>, reverse: bool, narrowest: f64) -> Layout {
    let root = Placed { content: Content::All, depth: 0, offset: 0, weights: weigh(&rows) };
    let least = root.weights[AFTER].period as f64 * narrowest;
    let (mut layout, mut waiting) = (Layout::default(), vec![(root, rows)]);
    while let Some((parent, rows)) = waiting.pop() {
        layout.boxes.push(parent);
        let mut groups: HashMap<u32, Vec<Row<'_>>> = HashMap::default();
        for row in rows.into_iter().filter(|row| row.numbers.len() > parent.depth) {
            let position = if reverse { row.numbers.len() - 1 - parent.depth } else { parent.depth };
            groups.entry(row.numbers[position]).or_default().push(row);
        }
        let mut groups: Vec<_> =
            groups.into_iter().map(|(function, rows)| (weigh(&rows), function, rows)).collect();
        groups.sort_unstable_by_key(|(weights, function, _)| (u64::MAX - weights[AFTER].period, *function));

        let (depth, mut offset) = (parent.depth + 1, parent.offset);
        let (mut narrow, mut rest) = (0, [Weight::default(); 2]);
        for (weights, function, rows) in groups {
            if weights[AFTER].samples == 0 {
                layout.vanished = layout.vanished.saturating_add(weights[BEFORE].samples);
            } else if weights[AFTER].period as f64 >= least {
                waiting.push((Placed { content: Content::Function(function), depth, offset, weights }, rows));
                offset = offset.saturating_add(weights[AFTER].period);
            } else {
                narrow += 1;
                rest.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
            }
        }
        layout.too_narrow = layout.too_narrow.saturating_add(rest[AFTER].samples);
        if narrow > 0 && rest[AFTER].period as f64 >= least {
            layout.boxes.push(Placed { content: Content::Narrow(narrow), depth, offset, weights: rest });
        }
    }
    layout
}

fn weigh(rows: &[Row<'_>]) -> [Weight; 2] {
    let mut weights = [Weight::default(); 2];
    rows.iter().for_each(|row| weights[row.origin.side as usize] += row.weight);
    weights
}
