//! Flame graphs of one profile, or of the change between two: a page to explore, and a still picture.

mod blocks;
mod excerpts;
mod names;
pub mod page;
mod palette;
pub mod picture;
mod timeline;

use perfpipe_common::EventIndex;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::diff::{Growth, Measure, grain};
use perfpipe_profile::{Profile, Weight};
use serde::Serialize;

use self::names::{Names, Numbers};
use self::timeline::Timeline;
use crate::quantity::Quantity;
use crate::sortable_stacks::{self, Part};

/// Indexes of what a graph has one of for each profile. A single profile counts as `AFTER`.
const AFTER: usize = 0;
const BEFORE: usize = 1;

/// How a picture is drawn, and how a page opens.
#[derive(Debug, Serialize)]
pub struct Style {
    /// The heading.
    pub title: String,
    /// The root is at the top.
    pub icicle: bool,
    /// Stacks merge from their leaves.
    pub reverse: bool,
    /// The flags that chose the samples or changed their stacks.
    pub filters: Vec<String>,
    /// That of a picture, in pixels.
    #[serde(skip)]
    pub width: u32,
    /// A picture leaves out narrower ones. In pixels.
    #[serde(skip)]
    pub narrowest_box: f64,
}

/// A profile, and those of its events that the graph shows.
#[derive(Clone, Copy)]
struct Side<'a> {
    profile: &'a Profile,
    events: &'a [EventIndex],
}

/// What sets apart stacks that have the same functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    event: u32,
    side: u32,
    thread: u32,
    /// How many functions are further in than the one that the samples count for.
    own: u32,
    is_wait: bool,
}

/// Its numbers are sites, from the command to the leaf. Samples that a filter has taken out have none.
type Row<'a> = sortable_stacks::Row<'a, Origin>;

#[derive(Debug)]
struct Event {
    name: String,
    quantity: Quantity,
    /// What shares are of, for each side.
    totals: [Weight; 2],
    /// For the noise of a comparison.
    grain: Option<f64>,
}

/// What both forms are drawn from. Nothing in it depends on the profiles' ids.
pub struct Graph {
    /// Only a comparison has one.
    measure: Option<Measure>,
    events: Vec<Event>,
    names: Names,
    stacks: Vec<Part<Origin>>,
    timeline: Option<Timeline>,
    warnings: Vec<String>,
}

impl Graph {
    /// The graph of these events of a profile.
    pub fn new(profile: &Profile, events: &[EventIndex], workers: Workers) -> Graph {
        let warnings = profile.warnings.iter().map(ToString::to_string).collect();
        Graph {
            timeline: Timeline::of(profile),
            ..Graph::of_sides(&[Side { profile, events }], warnings, workers)
        }
    }

    /// Each of `pairs` is an event of `before` and the same event of `after`. `notes` are about
    /// the comparison itself, and come before the profiles' warnings.
    pub fn difference(
        [before, after]: [&Profile; 2],
        pairs: &[[EventIndex; 2]],
        measure: Measure,
        notes: Vec<String>,
        workers: Workers,
    ) -> Graph {
        let (old, new): (Vec<_>, Vec<_>) = pairs.iter().map(|&[old, new]| (old, new)).unzip();
        let warnings = [("before", before), ("after", after)]
            .into_iter()
            .flat_map(|(side, profile)| profile.warnings.iter().map(move |text| format!("{side}: {text}")));
        let sides = [Side { profile: after, events: &new }, Side { profile: before, events: &old }];
        let warnings = notes.into_iter().chain(warnings).collect();
        Graph { measure: Some(measure), ..Graph::of_sides(&sides, warnings, workers) }
    }

    fn of_sides(sides: &[Side<'_>], warnings: Vec<String>, workers: Workers) -> Graph {
        let event = |number: usize| {
            let summary = |side: usize| {
                sides.get(side).and_then(|side| side.profile.events.get(side.events[number].0 as usize))
            };
            let name = summary(AFTER).map(|event| event.name.clone()).unwrap_or_default();
            Event {
                quantity: Quantity::of(&name),
                name,
                totals: [AFTER, BEFORE]
                    .map(|side| summary(side).map(|event| event.total).unwrap_or_default()),
                grain: <&[Side<'_>; 2]>::try_from(sides).ok().and_then(|sides| {
                    grain(sides.map(|side| side.profile), sides.map(|side| side.events[number]))
                }),
            }
        };
        let names = Names::new(sides);
        let stacks = (0..).zip(sides).zip(&names.sides);
        let stacks = stacks.flat_map(|((number, side), numbers)| side.stacks(number, numbers, workers));
        Graph {
            measure: None,
            timeline: None,
            events: (0..sides[AFTER].events.len()).map(event).collect(),
            stacks: stacks.collect(),
            names,
            warnings,
        }
    }

    /// From now on, long names are drawn in their short forms.
    pub fn shorten_names(&mut self, workers: Workers) {
        self.names.shorten(workers);
    }

    fn is_difference(&self) -> bool {
        self.measure.is_some()
    }

    /// That of a box, in a comparison.
    fn growth(&self, weights: [Weight; 2], event: &Event) -> Option<Growth> {
        let in_order = |sides: [Weight; 2]| [sides[BEFORE], sides[AFTER]];
        Some(self.measure?.growth(in_order(weights), in_order(event.totals), event.grain))
    }

    /// The event that a picture shows, and that a page opens with.
    fn busiest_event(&self) -> usize {
        let samples = |&number: &usize| self.events[number].totals.map(|total| total.samples);
        (0..self.events.len()).rev().max_by_key(samples).unwrap_or(0)
    }
}

impl Side<'_> {
    fn stacks(&self, side: u32, numbers: &Numbers, workers: Workers) -> Vec<Part<Origin>> {
        let profile = self.profile;
        let shown_as =
            |own: EventIndex| (0..).zip(self.events).filter(move |(_, shown)| **shown == own).map(|it| it.0);
        let mut parts = Part::all(profile, workers, |part, stack, bucket| {
            let (context, frames) = (stack.context.0 as usize, bucket.frames(stack));
            for event in shown_as(profile.context(stack.context).event) {
                let mut spells = bucket.spells(stack).peekable();
                let origin = Origin {
                    event,
                    side,
                    thread: numbers.thread_of_context[context],
                    own: profile.position_of_leaf(stack, frames) as u32,
                    is_wait: spells.peek().is_some_and(|spell| spell.is_wait),
                };
                let calls = frames.iter().rev().map(|id| numbers.site_of_frame[id.0 as usize]);
                part.push(
                    numbers.site_of_context[context].into_iter().chain(calls),
                    origin,
                    stack.weight,
                    spells,
                );
            }
        });
        let mut left_out = Part::new();
        for &(own, spell) in &profile.left_out {
            for event in shown_as(own) {
                let origin = Origin { event, side, thread: 0, own: 0, is_wait: spell.is_wait };
                left_out.push(
                    std::iter::empty(),
                    origin,
                    Weight { period: spell.period, samples: 1 },
                    [spell],
                );
            }
        }
        parts.push(left_out);
        parts
    }
}
