//! Compares two profiles by function.

mod align;
mod measure;
pub mod units;

pub use align::{Pairing, align, pair_events, spell_as_folded};
use foldhash::HashMap;
pub use measure::{Growth, Measure, STANDARD_ERRORS, grain};
use perfpipe_common::EventIndex;
use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_engine::{EventSummary, Frame, Interner};

use crate::folded::frame_name;
use crate::{Profile, Weight, percent};

/// What makes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "clap would show the comments in the help")]
pub enum Key {
    Comm,
    Dso,
    #[value(alias = "symbol")]
    Sym,
}

/// How samples count toward rows.
#[derive(Clone, Debug)]
pub struct Method {
    /// What makes a row.
    pub keys: Vec<Key>,
    /// A function also counts what it called.
    pub children: bool,
    /// A sample counts for the inlined function that it hit, as folded stacks have it.
    pub innermost: bool,
    /// What growth and noise are about.
    pub measure: Measure,
}

/// One event of each profile. Every pair of values is before, and then after.
#[derive(Debug)]
pub struct Comparison<'a> {
    /// The two events, with their totals.
    pub events: [&'a EventSummary; 2],
    /// In the order of their names.
    pub rows: Vec<Change>,
    /// All that passes the filters. It has no names.
    pub total: Change,
}

/// One row, before and after.
#[derive(Debug)]
pub struct Change {
    /// One for each key.
    pub names: Vec<String>,
    /// Its samples and its period.
    pub weights: [Weight; 2],
    /// In percent of the event's period.
    pub shares: [f64; 2],
    /// By the method's measure.
    pub growth: Growth,
}

impl Change {
    /// By how many points of percent its share grew.
    pub fn delta(&self) -> f64 {
        self.shares[1] - self.shares[0]
    }

    /// Of the periods themselves, not of the shares.
    pub fn ratio(&self) -> Option<f64> {
        let [before, after] = self.weights.map(|weight| weight.period as f64);
        (before > 0.0).then(|| after / before)
    }
}

/// The profiles must have been through [`align`]. Rows come in the order of their names.
pub fn compare<'a>(
    profiles: [&'a Profile; 2],
    events: [EventIndex; 2],
    method: &Method,
    workers: Workers,
) -> Comparison<'a> {
    let (mut commands, mut places) = (Interner::default(), Interner::default());
    let has = |key| method.keys.contains(&key);
    let mut weights: HashMap<(u32, u32), [Weight; 2]> = HashMap::default();
    for (side, (profile, event)) in profiles.into_iter().zip(events).enumerate() {
        let command_of: Vec<u32> = profile
            .contexts
            .iter()
            .map(|context| commands.intern(has(Key::Comm).then_some(&context.comm)))
            .collect();
        let place = |frame: &Frame| {
            (
                has(Key::Dso).then(|| profile.module_name(frame)),
                has(Key::Sym).then(|| frame_name(profile, frame)),
            )
        };
        let place_of: Vec<u32> = profile.frames.iter().map(|frame| places.intern(place(frame))).collect();
        for (key, weight) in add_up(profile, event, method, &command_of, &place_of, workers) {
            weights.entry(key).or_default()[side] += weight;
        }
    }

    let all = [0, 1].map(|side| {
        let stacks = profiles[side].stacks().map(|(stack, _)| stack);
        let of_event = stacks.filter(|stack| profiles[side].context(stack.context).event == events[side]);
        crate::sum(of_event.map(|stack| stack.weight))
    });
    let grain = grain(profiles, events);
    let events = [0, 1].map(|side| &profiles[side].events[events[side].0 as usize]);
    let totals = events.map(|event| event.total);
    let change = |names, weights: [Weight; 2]| {
        let shares = [0, 1].map(|side| percent(weights[side].period, totals[side].period));
        Change { names, weights, shares, growth: method.measure.growth(weights, totals, grain) }
    };
    let row = |((command, place), weights): ((u32, u32), [Weight; 2])| {
        let (binary, function) = &places.values()[place as usize];
        let name = |key: &Key| match key {
            Key::Comm => commands.values()[command as usize].cloned(),
            Key::Dso => binary.map(str::to_owned),
            Key::Sym => function.clone(),
        };
        change(method.keys.iter().filter_map(name).collect(), weights)
    };
    let mut rows: Vec<Change> = weights.into_iter().map(row).collect();
    rows.sort_unstable_by(|a, b| a.names.cmp(&b.names));
    Comparison { events, rows, total: change(Vec::new(), all) }
}

/// The weight of each command and place. A key may come more than once.
fn add_up(
    profile: &Profile,
    event: EventIndex,
    method: &Method,
    command_of: &[u32],
    place_of: &[u32],
    workers: Workers,
) -> impl Iterator<Item = ((u32, u32), Weight)> {
    let mut states = workers.states(<(HashMap<(u32, u32), Weight>, Vec<u32>)>::default);
    share_out(&mut states, &profile.buckets, |(weights, places), bucket| {
        for stack in bucket.stacks.iter().filter(|stack| profile.context(stack.context).event == event) {
            let chain = bucket.chain(stack);
            let own = chain.first().filter(|_| method.innermost).unwrap_or(&stack.leaf);
            let counted = chain.iter().filter(|_| method.children).chain([own]);
            places.clear();
            places.extend(counted.map(|frame| place_of[frame.0 as usize]));
            // A recursive function counts once.
            places.sort_unstable();
            places.dedup();
            for &place in places.iter() {
                *weights.entry((command_of[stack.context.0 as usize], place)).or_default() += stack.weight;
            }
        }
    });
    states.into_iter().flat_map(|(weights, _)| weights)
}
