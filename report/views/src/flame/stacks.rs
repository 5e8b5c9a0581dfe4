//! The stacks of a graph, as lists of function numbers in an order that the workers have no say in.

use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Bucket, Weight};

use super::Side;
use super::names::{Names, Numbers};

/// What sets apart stacks that have the same functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub event: u32,
    pub side: u32,
    pub thread: u32,
    /// How many of the innermost functions are inlined into the one that the samples count for.
    pub inlined: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// From the command to the leaf.
    pub functions: &'a [u32],
    pub origin: Origin,
    pub weight: Weight,
}

/// The stacks of one bucket.
#[derive(Debug, Default)]
struct Part {
    functions: Vec<u32>,
    /// Each with where its functions start and end.
    rows: Vec<(Origin, Weight, usize, usize)>,
}

#[derive(Debug)]
pub struct Stacks(Vec<Part>);

impl Stacks {
    pub fn new(sides: &[Side<'_>], names: &Names, workers: Workers) -> Stacks {
        let parts = (0..).zip(sides).zip(&names.sides).flat_map(|((number, side), numbers)| {
            workers.map(&side.profile.buckets, |bucket| Part::new(bucket, number, side, numbers))
        });
        Stacks(parts.collect())
    }

    /// In no particular order, and some may be alike.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.iter().flat_map(|part| {
            part.rows.iter().map(|&(origin, weight, start, end)| Row {
                functions: &part.functions[start..end],
                origin,
                weight,
            })
        })
    }

    /// No two are alike.
    pub fn sorted(&self, workers: Workers) -> Vec<Row<'_>> {
        let mut rows: Vec<Row<'_>> = self.rows().collect();
        workers.sort_by(&mut rows, |a, b| a.functions.cmp(b.functions).then_with(|| a.origin.cmp(&b.origin)));
        rows.dedup_by(|next, kept| {
            let is_alike = next.origin == kept.origin && next.functions == kept.functions;
            if is_alike {
                kept.weight += next.weight;
            }
            is_alike
        });
        rows
    }
}

impl Part {
    fn new(bucket: &Bucket, number: u32, side: &Side<'_>, numbers: &Numbers) -> Part {
        let mut part = Part::default();
        for stack in &bucket.stacks {
            let chain = match bucket.chain(stack) {
                [] => std::slice::from_ref(&stack.leaf),
                chain => chain,
            };
            let (context, event) = (stack.context.0 as usize, side.profile.context(stack.context).event);
            for (shown, _) in (0..).zip(side.events).filter(|(_, shown)| **shown == event) {
                let start = part.functions.len();
                part.functions.extend(numbers.function_of_context[context]);
                part.functions.extend(chain.iter().rev().map(|id| numbers.function_of_frame[id.0 as usize]));
                let inlined = chain.iter().position(|&id| !side.profile.frame(id).is_inlined()).unwrap_or(0);
                let thread = numbers.thread_of_context[context];
                let origin = Origin { event: shown, side: number, thread, inlined: inlined as u32 };
                part.rows.push((origin, stack.weight, start, part.functions.len()));
            }
        }
        part
    }
}
