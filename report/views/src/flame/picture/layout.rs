//! Merges stacks into the boxes that are wide enough to draw.

use perfpipe_engine::workers::Workers;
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

/// So many stacks in one row of boxes are worth a worker.
const STACKS_PER_WORKER: usize = 4096;

#[derive(Clone, Copy)]
struct Stack<'a> {
    functions: &'a [u32],
    weight: Weight,
    side: u32,
    /// Its function in the row that is being laid out, if it reaches that.
    next: Option<u32>,
}

/// What stands on one box.
#[derive(Default)]
struct Callees<'s, 'a> {
    wide: Vec<(Placed, &'s mut [Stack<'a>])>,
    /// The box for all the others, and what those add to the counts.
    rest: Layout,
}

/// Callees stand heaviest first. `narrowest` is the least share of the whole that gets a box.
pub(super) fn lay_out<'a>(
    rows: impl Iterator<Item = Row<'a>>,
    reverse: bool,
    narrowest: f64,
    workers: Workers,
) -> Layout {
    let stack = |row: Row<'a>| Stack {
        functions: row.numbers,
        weight: row.weight,
        side: row.origin.side,
        next: None,
    };
    let mut stacks = Vec::from_iter(rows.map(stack));
    let root = Placed { content: Content::All, depth: 0, offset: 0, weights: weigh(&stacks) };
    let least = root.weights[AFTER].period as f64 * narrowest;
    // Each box with its narrow callees, and the positions here of the others.
    let (mut tree, mut row, mut count) = (Vec::new(), vec![(root, &mut stacks[..])], 1);
    while !row.is_empty() {
        let crew =
            workers.at_most(row.iter().map(|(_, stacks)| stacks.len()).sum::<usize>() / STACKS_PER_WORKER);
        let parents = std::mem::take(&mut row);
        for (parent, Callees { wide, rest }) in
            crew.map(parents, |(parent, stacks)| (parent, divide(parent, stacks, reverse, least)))
        {
            tree.push((parent, rest, count..count + wide.len()));
            count += wide.len();
            row.extend(wide);
        }
    }
    let (mut layout, mut waiting) = (Layout::default(), vec![0]);
    while let Some((parent, rest, wide)) = waiting.pop().map(|position| &tree[position]) {
        layout.boxes.extend([parent].into_iter().chain(&rest.boxes));
        layout.too_narrow = layout.too_narrow.saturating_add(rest.too_narrow);
        layout.vanished = layout.vanished.saturating_add(rest.vanished);
        waiting.extend(wide.clone());
    }
    layout
}

fn divide<'s, 'a>(parent: Placed, stacks: &'s mut [Stack<'a>], reverse: bool, least: f64) -> Callees<'s, 'a> {
    for Stack { functions, next, .. } in &mut *stacks {
        *next = if reverse { functions.iter().nth_back(parent.depth) } else { functions.get(parent.depth) }
            .copied();
    }
    stacks.sort_unstable_by_key(|stack| stack.next);
    let groups = stacks.chunk_by_mut(|a, b| a.next == b.next);
    let mut groups =
        Vec::from_iter(groups.filter_map(|stacks| Some((weigh(stacks), stacks[0].next?, stacks))));
    groups.sort_unstable_by_key(|(weights, function, _)| (u64::MAX - weights[AFTER].period, *function));

    let (mut callees, depth, mut offset) = (Callees::default(), parent.depth + 1, parent.offset);
    let (mut narrow, mut rest) = (0, [Weight::default(); 2]);
    for (weights, function, stacks) in groups {
        if weights[AFTER].samples == 0 {
            callees.rest.vanished = callees.rest.vanished.saturating_add(weights[BEFORE].samples);
        } else if weights[AFTER].period as f64 >= least {
            callees
                .wide
                .push((Placed { content: Content::Function(function), depth, offset, weights }, stacks));
            offset = offset.saturating_add(weights[AFTER].period);
        } else {
            narrow += 1;
            rest.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
        }
    }
    callees.rest.too_narrow = rest[AFTER].samples;
    if narrow > 0 && rest[AFTER].period as f64 >= least {
        callees.rest.boxes.push(Placed { content: Content::Narrow(narrow), depth, offset, weights: rest });
    }
    callees
}

fn weigh(stacks: &[Stack<'_>]) -> [Weight; 2] {
    let mut weights = [Weight::default(); 2];
    stacks.iter().for_each(|stack| weights[stack.side as usize] += stack.weight);
    weights
}
