//! Flame graphs of one profile, or of the change between two: a page to explore, and a still picture.

mod label;
mod names;
pub mod page;
mod palette;
pub mod picture;
mod stacks;

use perfpipe_common::EventIndex;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Profile, Weight};
use serde::Serialize;

use self::names::Names;
use self::stacks::Stacks;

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
}

/// A profile, and those of its events that the graph shows.
#[derive(Clone, Copy)]
struct Side<'a> {
    profile: &'a Profile,
    events: &'a [EventIndex],
}

#[derive(Debug)]
struct Event {
    name: String,
    /// What shares are of, for each side.
    totals: [Weight; 2],
}

/// What both forms are drawn from. Nothing in it depends on the profiles' ids.
pub struct Graph {
    is_difference: bool,
    events: Vec<Event>,
    names: Names,
    stacks: Stacks,
    warnings: Vec<String>,
}

impl Graph {
    /// The graph of these events of a profile.
    pub fn new(profile: &Profile, events: &[EventIndex], workers: Workers) -> Graph {
        Graph::of_sides(
            &[Side { profile, events }],
            profile.warnings.iter().map(ToString::to_string).collect(),
            workers,
        )
    }

    /// Each of `pairs` is an event of `before` and the same event of `after`. `notes` are about
    /// the comparison itself, and come before the profiles' warnings.
    pub fn difference(
        [before, after]: [&Profile; 2],
        pairs: &[[EventIndex; 2]],
        notes: Vec<String>,
        workers: Workers,
    ) -> Graph {
        let (old, new): (Vec<_>, Vec<_>) = pairs.iter().map(|&[old, new]| (old, new)).unzip();
        let warnings = [("before", before), ("after", after)]
            .into_iter()
            .flat_map(|(side, profile)| profile.warnings.iter().map(move |text| format!("{side}: {text}")));
        let sides = [Side { profile: after, events: &new }, Side { profile: before, events: &old }];
        Graph::of_sides(&sides, notes.into_iter().chain(warnings).collect(), workers)
    }

    fn of_sides(sides: &[Side<'_>], warnings: Vec<String>, workers: Workers) -> Graph {
        let event = |number: usize| {
            let summary = |side: usize| {
                sides.get(side).and_then(|side| side.profile.events.get(side.events[number].0 as usize))
            };
            Event {
                name: summary(AFTER).map(|event| event.name.clone()).unwrap_or_default(),
                totals: [AFTER, BEFORE]
                    .map(|side| summary(side).map(|event| event.total).unwrap_or_default()),
            }
        };
        let names = Names::new(sides);
        Graph {
            is_difference: sides.len() > 1,
            events: (0..sides[AFTER].events.len()).map(event).collect(),
            stacks: Stacks::new(sides, &names, workers),
            names,
            warnings,
        }
    }

    /// The event that a picture shows, and that a page opens with.
    fn busiest_event(&self) -> usize {
        let samples = |&number: &usize| self.events[number].totals.map(|total| total.samples);
        (0..self.events.len()).rev().max_by_key(samples).unwrap_or(0)
    }
}

impl Event {
    /// Whether its periods are nanoseconds, as those of `cpu-clock:u` and `offcpu-time` are.
    fn is_time(&self) -> bool {
        let name = self.name.split([':', '/']).next().unwrap_or_default();
        name.ends_with("-clock") || name.ends_with("-time")
    }
}
