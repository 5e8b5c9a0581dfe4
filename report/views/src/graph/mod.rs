//! The call graph under each row of a table.

mod print;
mod style;
mod tree;

use foldhash::HashMap;
use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_profile::{Bucket, Profile};
use prefetch_index::prefetch_index;
pub use style::{GraphOption, GraphStyle, Mode, Order, Value};
use tree::LOOKAHEAD;
pub use tree::{Path, TreeBuilder};

use super::classes::Classes;
use super::rows::{RowCache, RowKey, Rows};

/// A stack that a row counts, and where in its callchain the row's frame is.
#[derive(Clone, Copy, Debug)]
struct Occurrence {
    bucket: u32,
    /// A bucket has few stacks.
    stack: u16,
    /// [`WHOLE`] for the row of the stack's leaf.
    position: u16,
}

const WHOLE: u16 = u16::MAX;

/// The stacks behind some rows.
#[derive(Debug)]
pub(crate) struct Graphs<'a> {
    rows: &'a Rows<'a>,
    style: GraphStyle,
    functions: Classes,
    numbers: HashMap<RowKey, u32>,
    /// What each worker found, for each row.
    found: Vec<Vec<Vec<Occurrence>>>,
}

struct Finder {
    found: Vec<Vec<Occurrence>>,
    cache: RowCache,
}

/// The frames that a call tree takes for one.
pub fn node_classes(profile: &Profile, by_line: bool, workers: Workers) -> Classes {
    let functions = Classes::of_functions(profile, workers);
    if by_line { functions.split(profile.frames.iter().map(|frame| &frame.line)) } else { functions }
}

impl<'a> Graphs<'a> {
    /// Finds the stacks of the `wanted` rows, in one pass over the profile.
    pub(crate) fn new(
        rows: &'a Rows<'a>,
        wanted: impl Iterator<Item = RowKey>,
        style: GraphStyle,
        workers: Workers,
    ) -> Self {
        let numbers: HashMap<RowKey, u32> = wanted.zip(0..).collect();
        let functions = node_classes(rows.profile, style.by_line, workers);
        let mut graphs = Graphs { rows, style, functions, numbers, found: Vec::new() };
        let mut finders = workers.states(|| Finder {
            found: vec![Vec::new(); graphs.numbers.len()],
            cache: RowCache::new(rows.frame_classes()),
        });
        share_out(&mut finders, rows.profile.buckets.iter().enumerate(), |finder, (number, bucket)| {
            graphs.find(number as u32, bucket, finder)
        });
        graphs.found = finders.into_iter().map(|finder| finder.found).collect();
        graphs
    }

    fn find(&self, number: u32, bucket: &Bucket, finder: &mut Finder) {
        for (index, stack) in (0..).zip(&bucket.stacks) {
            let chain = bucket.chain(stack);
            let Some(scope) = self.rows.scope(stack, chain).filter(|_| !chain.is_empty()) else { continue };
            let mut note = |frame, position| {
                let key = self.rows.key(scope, frame);
                let number_or_beyond =
                    || self.numbers.get(&key).copied().unwrap_or(self.numbers.len() as u32);
                let Some(found) = finder.found.get_mut(finder.cache.get(key, number_or_beyond) as usize)
                else {
                    return;
                };
                // Of a recursive function's frames, the one that the graph starts from is met first.
                if found.last().is_none_or(|last| (last.stack, last.bucket) != (index, number)) {
                    found.push(Occurrence { stack: index, bucket: number, position });
                }
            };
            note(stack.leaf, WHOLE);
            if self.rows.grouping.children {
                let frames = (0..WHOLE).zip(chain);
                match self.style.order {
                    Order::Caller => frames.rev().for_each(|(position, &frame)| note(frame, position)),
                    Order::Callee => frames.for_each(|(position, &frame)| note(frame, position)),
                }
            }
        }
    }

    /// One worker builds the largest graph, so more than this many would only hold more stacks at once.
    pub(crate) fn useful_workers(&self) -> usize {
        let sizes = || {
            (0..self.numbers.len()).map(|row| self.found.iter().map(|found| found[row].len()).sum::<usize>())
        };
        sizes().sum::<usize>().div_ceil(sizes().max().unwrap_or(0).max(1)) + 1
    }

    pub(crate) fn builder(&self) -> TreeBuilder<'_> {
        TreeBuilder::new(&self.functions)
    }

    /// Appends the graph of a wanted row whose own column shows `row_period`, of an event with `total` in all.
    pub(crate) fn print(
        &self,
        row: RowKey,
        row_period: u64,
        total: u64,
        builder: &mut TreeBuilder<'_>,
        text: &mut Vec<u8>,
    ) {
        let number = self.numbers[&row] as usize;
        let found = self.found.iter().map(|found| &found[number]);
        let bucket_of = |occurrence: &Occurrence| &self.rows.profile.buckets[occurrence.bucket as usize];
        let path_of = |occurrence: &Occurrence| {
            let bucket = bucket_of(occurrence);
            let stack = &bucket.stacks[usize::from(occurrence.stack)];
            let (chain, position) = (bucket.chain(stack), usize::from(occurrence.position));
            let frames = match self.style.order {
                _ if occurrence.position == WHOLE => chain,
                Order::Caller => &chain[..=position],
                Order::Callee => &chain[position..],
            };
            Path { frames, weight: stack.weight }
        };
        let mut paths = Vec::with_capacity(found.clone().map(Vec::len).sum());
        for found in found {
            for (position, occurrence) in found.iter().enumerate() {
                let later = found.get(position + LOOKAHEAD);
                later.inspect(|later| prefetch_index(&bucket_of(later).stacks, later.stack.into()));
                paths.push(path_of(occurrence));
            }
        }
        let tree = builder.build(None, paths, &self.style, total);
        print::Printer { profile: self.rows.profile, style: self.style, total, text }
            .print(&tree, row_period);
    }
}
