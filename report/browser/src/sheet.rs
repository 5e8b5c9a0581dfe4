//! The rows of one event that the zooms and the search leave, and the stacks behind them.

use std::cmp::Reverse;

use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_engine::FrameId;
use perfpipe_profile::{Profile, Weight, sum};
use perfpipe_views::classes::Classes;
use perfpipe_views::graph::{Path, node_classes};
use perfpipe_views::keys::{Key, Measure, Subject};
use perfpipe_views::order::RowOrder;
use perfpipe_views::ratios::Ratios;
use perfpipe_views::rows::{RowKey, Rows};
use perfpipe_views::text::sections::{self, Line, Section};

use super::Setup;
use super::state::State;
use super::zoom::Zoom;

/// With one of these, all frames of a row lie in one function.
pub const FUNCTION_KEYS: &[Key] = &[Key::SYMBOL, Key::SYMBOL_TO];
/// With one of these, they lie in one binary.
pub const LIBRARY_KEYS: &[Key] = &[Key::SYMBOL, Key::SYMBOL_TO, Key::DSO, Key::DSO_TO];

/// What is worked out once for a profile.
pub struct Data<'a> {
    pub profile: &'a Profile,
    pub setup: &'a Setup,
    pub rows: Rows<'a>,
    pub functions: Classes,
    order: RowOrder,
}

impl<'a> Data<'a> {
    pub fn new(profile: &'a Profile, setup: &'a Setup) -> Data<'a> {
        let rows = Rows::new(profile, &setup.grouping, setup.workers);
        let functions =
            node_classes(profile, setup.style.graph.is_some_and(|graph| graph.by_line), setup.workers);
        Data { profile, setup, order: RowOrder::new(&rows, setup.workers), rows, functions }
    }

    /// Whether the table has any of `wanted`.
    pub fn has_key(&self, wanted: &[Key]) -> bool {
        self.setup.grouping.keys().any(|key| wanted.contains(&key))
    }
}

/// The tables of all events, for the tasks that are zoomed into.
pub struct Tables {
    pub contexts: Vec<bool>,
    pub sections: Vec<Section>,
    pub ratios: Ratios,
}

impl Tables {
    pub fn new(data: &Data<'_>, zooms: &[Zoom]) -> Tables {
        let Data { rows, order, setup, .. } = data;
        let admits = |context| zooms.iter().all(|zoom| zoom.admits_context(context));
        let contexts: Vec<bool> = data.profile.contexts.iter().map(admits).collect();
        let mut sections = sections::gather(rows, order, &contexts, &setup.style.groups, setup.workers);
        // The state knows a table by its position, which a refresh must not change.
        sections.retain(|section| section.has_samples() || setup.is_live);
        Tables { sections, ratios: Ratios::new(rows, order, &contexts, setup.workers), contexts }
    }
}

/// The table as it is shown.
pub struct Sheet {
    /// Its totals are what percentages are shares of.
    pub section: Section,
    /// The event whose call trees are shown, and its position in the section.
    pub event: Option<EventIndex>,
    pub member: usize,
    /// For each context, whether its samples are shown.
    pub contexts: Vec<bool>,
    /// What the rows that pass the zooms and the search hit themselves.
    pub passed: Weight,
    pub below_limit: usize,
}

impl Sheet {
    pub fn new(data: &Data<'_>, tables: &Tables, state: &State) -> Sheet {
        let none = Section { totals: vec![Weight::default()], ..Section::default() };
        let whole = tables.sections.get(state.section).unwrap_or(&none);
        let (style, member) = (&data.setup.style, state.member.min(whole.totals.len() - 1));
        let lines = whole.lines.iter().filter(|line| passes(line, data, state)).cloned().collect();
        let mut section = Section {
            title: whole.title.clone(),
            totals: whole.totals.clone(),
            events: whole.events.clone(),
            lines,
        };

        let own = |lines: &[Line], member: usize| sum(lines.iter().map(|line| line.figures[member].own));
        let passed = own(&section.lines, member);
        if state.is_relative && (!state.zooms.is_empty() || state.search.is_some()) {
            for (member, total) in section.totals.iter_mut().enumerate() {
                // A row may have called more than all the rows hit themselves.
                let with_children = section.lines.iter().map(|line| line.figures[member].with_children);
                *total = with_children.fold(own(&section.lines, member), Weight::max);
            }
        }
        let measure = if state.orders_by_self { Measure::Overhead } else { Measure::Children };
        if state.orders_by_self || member > 0 {
            section.lines.sort_by_key(|line| Reverse(line.figures[member].measure(measure)));
        }
        let (limit, all) = (state.percent_limit.unwrap_or(style.percent_limit), section.lines.len());
        style.arrange(&mut section, &data.rows, member, limit);

        let event = whole.events.get(member).copied();
        let contexts = data.profile.contexts.iter().zip(&tables.contexts);
        let contexts = contexts.map(|(context, &passes)| passes && Some(context.event) == event).collect();
        let below_limit = all - section.lines.iter().filter(|line| !line.is_heading).count();
        Sheet { section, event, member, contexts, passed, below_limit }
    }

    pub fn total(&self) -> Weight {
        self.section.totals[self.member]
    }

    /// The callchains that each of the `wanted` rows counts, from one pass over the profile.
    pub fn callchains<'a>(&self, data: &Data<'a>, wanted: &[RowKey]) -> Vec<Vec<Path<'a>>> {
        let (profile, rows) = (data.profile, &data.rows);
        let (mut numbers, mut classes) = (HashMap::default(), vec![false; rows.frame_classes()]);
        for (number, &(mut key)) in wanted.iter().enumerate() {
            key.scope.event = self.event.unwrap_or_default();
            numbers.insert(key, number);
            classes[key.frame as usize] = true;
        }
        let frames = (0..profile.frames.len() as u32).map(FrameId);
        let is_wanted: Vec<bool> = frames.map(|frame| classes[rows.class_of(frame) as usize]).collect();

        let parts = data.setup.workers.map(&profile.buckets, |bucket| {
            let (mut found, mut last_stacks) = (vec![Vec::new(); wanted.len()], vec![None; wanted.len()]);
            let stacks = bucket.stacks.iter().filter(|stack| self.contexts[stack.context.0 as usize]);
            for (index, stack) in stacks.enumerate() {
                let chain = bucket.chain(stack);
                let Some(scope) = rows.scope(stack, chain) else { continue };
                let callers = if rows.grouping.children { chain } else { &[] };
                let counted = callers.iter().chain([&stack.leaf]).filter(|frame| is_wanted[frame.0 as usize]);
                for &number in counted.filter_map(|&frame| numbers.get(&rows.key(scope, frame))) {
                    if last_stacks[number].replace(index) != Some(index) {
                        found[number].push(Path { frames: chain, weight: stack.weight });
                    }
                }
            }
            found
        });
        let of_row = |number: usize| parts.iter().map(|part| &part[number][..]).collect::<Vec<_>>().concat();
        (0..wanted.len()).map(of_row).collect()
    }
}

fn passes(line: &Line, data: &Data<'_>, state: &State) -> bool {
    let frame = data.profile.frame(data.rows.example(line.key));
    let is_searched =
        |key: &Key| !data.has_key(FUNCTION_KEYS) || (key.subject() != Subject::Context && *key != Key::DSO);
    state.zooms.iter().all(|zoom| !data.has_key(LIBRARY_KEYS) || zoom.admits_frame(frame, data.profile))
        && state.search.as_ref().is_none_or(|search| {
            let mut keys = data.setup.grouping.keys().filter(is_searched);
            keys.any(|key| {
                let frame = data.rows.frame(key, line.key).filter(|_| key.is_symbol());
                search.matches(&data.rows.text(key, line.key))
                    || frame.is_some_and(|frame| search.matches_full_name(frame))
            })
        })
}
