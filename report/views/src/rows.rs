//! Adds stacks up into the rows of a table.

use std::borrow::Cow;

use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_common::abi::CpuMode;
use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_engine::{Frame, FrameId};
use perfpipe_profile::{Bucket, ContextId, Profile, Stack, Weight};
use prefetch_index::prefetch_index;
use regex::Regex;

use super::classes::Classes;
use super::keys::{Column, Key, Measure, Subject};

/// How the `parent` key picks a frame of a callchain.
#[derive(Clone, Debug)]
pub(crate) struct Parent {
    pub(crate) pattern: Regex,
    /// The match nearest the root, not the leaf.
    pub(crate) outermost: bool,
    /// Leave out the stacks that have none.
    pub(crate) required: bool,
}

/// What makes a row, and how rows are ordered.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// Its keys make the rows. Rows are ordered by its columns in turn, measures heaviest first.
    pub(crate) order: Vec<Column>,
    /// Every frame of a callchain gets a row, which also counts what it called.
    pub children: bool,
    pub(crate) parent: Parent,
    /// Whether any column is about one privilege level.
    pub(crate) by_mode: bool,
    /// Show times to the nanosecond.
    pub(crate) nanoseconds: bool,
}

impl Grouping {
    /// Its columns that set rows apart.
    pub fn keys(&self) -> impl Iterator<Item = Key> + Clone {
        self.order.iter().filter_map(|column| column.key())
    }
}

/// What all the rows that a stack adds to have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    /// The event that they count.
    pub event: EventIndex,
    context: u32,
    /// The class of the parent or of a branch's source, plus one; or 0.
    other: u32,
}

/// What tells a row from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// What it shares with the other rows of its stacks.
    pub scope: Scope,
    /// The class of the frame that it is about.
    pub frame: u32,
}

impl RowKey {
    /// A row that has this [`class`](Self::class), whatever the key.
    #[inline]
    pub(crate) fn of_class(class: usize) -> RowKey {
        let class = class as u32;
        RowKey { scope: Scope { event: EventIndex(0), context: class, other: class }, frame: class }
    }

    /// Which of the things that `key` is about this row has.
    #[inline]
    pub(crate) fn class(self, key: Key) -> usize {
        (match key.subject() {
            Subject::Context => self.scope.context,
            Subject::Own => self.frame,
            Subject::Other => self.scope.other,
        }) as usize
    }
}

/// What a row adds up.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Of the samples that hit the row's own code.
    pub own: Weight,
    /// Own, and of all that the row's code called.
    pub with_children: Weight,
    /// The own period at each privilege level, if a column needs that.
    by_mode: Option<Box<[u64; CpuMode::GuestUser as usize + 1]>>,
}

impl Figures {
    pub(crate) fn add(&mut self, other: &Figures) {
        self.own += other.own;
        self.with_children += other.with_children;
        for (mode, &period) in other.by_mode.iter().flat_map(|periods| periods.iter().enumerate()) {
            self.add_in_mode(mode, period);
        }
    }

    fn add_in_mode(&mut self, mode: usize, period: u64) {
        let sum = &mut self.by_mode.get_or_insert_default()[mode];
        *sum = sum.saturating_add(period);
    }

    /// The number that a column shows, or shows the share of.
    #[inline]
    pub fn measure(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Overhead | Measure::Period => self.own.period,
            Measure::Children => self.with_children.period,
            Measure::Samples => self.own.samples,
            Measure::OverheadIn(mode) => self.by_mode.as_ref().map_or(0, |periods| periods[mode as usize]),
        }
    }
}

/// A row of a table, with its figures.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) key: RowKey,
    pub(crate) figures: Figures,
}

/// A profile, seen through a [`Grouping`].
#[derive(Debug)]
pub struct Rows<'a> {
    /// It has the stacks.
    pub profile: &'a Profile,
    /// What makes a row.
    pub grouping: &'a Grouping,
    contexts: Classes,
    frames: Classes,
    others: Classes,
    /// With the `parent` key, whether each frame matches its pattern.
    is_parent: Option<Vec<bool>>,
}

impl<'a> Rows<'a> {
    /// Sorts the profile's contexts and frames into classes. Nothing is added up yet.
    pub fn new(profile: &'a Profile, grouping: &'a Grouping, workers: Workers) -> Rows<'a> {
        let about = |subject| grouping.keys().filter(move |key| key.subject() == subject);
        let frame_classes = |subject| {
            let by_function = about(subject).any(Key::is_symbol);
            let whole = if by_function {
                Classes::of_functions(profile, workers)
            } else {
                Classes::single(profile.frames.len())
            };
            about(subject).filter(|key| key.is_source() || !by_function).fold(whole, |classes, key| {
                classes.split(profile.frames.iter().map(|frame| key.of_frame(Some(frame), profile)))
            })
        };
        let texts =
            |context| about(Subject::Context).map(|key| key.of_context(context, true)).collect::<Vec<_>>();
        let matches = |frame: &Frame| {
            frame.function.as_ref().is_some_and(|name| grouping.parent.pattern.is_match(name))
        };
        Rows {
            profile,
            grouping,
            contexts: Classes::new(profile.contexts.iter().map(texts)),
            frames: frame_classes(Subject::Own),
            others: frame_classes(Subject::Other),
            is_parent: grouping
                .keys()
                .any(|key| key == Key::PARENT)
                .then(|| profile.frames.iter().map(matches).collect()),
        }
    }

    /// `None` if the stack is to be left out.
    #[inline]
    pub fn scope(&self, stack: &Stack, chain: &[FrameId]) -> Option<Scope> {
        let other = match &self.is_parent {
            None => chain.first(),
            Some(is_parent) => {
                let mut parents = chain.iter().filter(|frame| is_parent[frame.0 as usize]);
                let parent =
                    if self.grouping.parent.outermost { parents.next_back() } else { parents.next() };
                if self.grouping.parent.required { Some(parent?) } else { parent }
            }
        };
        let has_other = self.others.examples.len() > 1 || self.is_parent.is_some();
        Some(Scope {
            event: self.profile.context(stack.context).event,
            context: self.contexts.of[stack.context.0 as usize],
            other: if has_other { other.map_or(0, |frame| self.others.of[frame.0 as usize] + 1) } else { 0 },
        })
    }

    /// The row of one frame of a stack.
    #[inline]
    pub fn key(&self, scope: Scope, frame: FrameId) -> RowKey {
        RowKey { scope, frame: self.class_of(frame) }
    }

    /// Frames of one class share their rows.
    #[inline]
    pub fn class_of(&self, frame: FrameId) -> u32 {
        self.frames.of[frame.0 as usize]
    }

    /// One of the frames that a row is about.
    pub fn example(&self, row: RowKey) -> FrameId {
        FrameId(self.frames.examples[row.frame as usize])
    }

    /// Makes the [`text`](Self::text) of these rows, a little later, quick.
    pub(crate) fn prefetch(&self, rows: impl Iterator<Item = RowKey> + Clone) {
        let frames = rows.map(|row| self.example(row).0 as usize);
        for frame in frames.clone() {
            // A frame straddles two cache lines.
            prefetch_index(&self.profile.frames, frame);
            prefetch_index(&self.profile.frames, frame + 1);
        }
        for name in frames.filter_map(|frame| self.profile.frames[frame].shown()) {
            [0, name.len()].into_iter().for_each(|at| prefetch_index(name.as_bytes(), at));
        }
    }

    /// How many classes of frames there are.
    pub fn frame_classes(&self) -> usize {
        self.frames.examples.len()
    }

    /// The rows of the stacks whose context is marked in `contexts`, in no order.
    pub(crate) fn gather(&self, contexts: &[bool], workers: Workers) -> Vec<Row> {
        // A table costs as much for each of its rows as a dozen stacks do.
        let stacks = self.profile.stack_count();
        let worth =
            (stacks * if self.grouping.children { 16 } else { 1 }).div_ceil(12 * self.frame_classes().max(1));
        let mut tables = workers.at_most(worth).states(|| RowTable::new(self.frame_classes()));
        share_out(&mut tables, &self.profile.buckets, |table, bucket| {
            self.add_bucket(bucket, contexts, table)
        });
        let mut tables = Vec::from_iter(tables);
        while tables.len() > 1 {
            let others = tables.split_off(tables.len().div_ceil(2));
            workers.map(tables.iter_mut().zip(others), |(table, other)| table.absorb(&other));
        }
        tables.pop().map(RowTable::into_rows).unwrap_or_default()
    }

    fn add_bucket(&self, bucket: &Bucket, contexts: &[bool], table: &mut RowTable) {
        for stack in bucket.stacks.iter().filter(|stack| contexts[stack.context.0 as usize]) {
            let chain = bucket.chain(stack);
            let Some(scope) = self.scope(stack, chain) else { continue };
            table.stacks += 1;
            let position = table.add_once(self.key(scope, stack.leaf), stack.weight);
            let figures = &mut table.rows[position].figures;
            figures.own += stack.weight;
            if self.grouping.by_mode {
                figures.add_in_mode(self.profile.frame(stack.leaf).mode as usize, stack.weight.period);
            }
            if self.grouping.children && !table.add_known(scope, chain, &self.frames.of, stack.weight) {
                chain.iter().for_each(|&frame| _ = table.add_once(self.key(scope, frame), stack.weight));
            }
        }
    }

    /// How many classes `key` is about.
    pub(crate) fn class_count(&self, key: Key) -> usize {
        match key.subject() {
            Subject::Context => self.contexts.examples.len(),
            Subject::Own => self.frames.examples.len(),
            Subject::Other if self.others.examples.is_empty() => 0,
            Subject::Other => self.others.examples.len() + 1,
        }
    }

    /// What a row shows for a key.
    pub fn text(&self, key: Key, row: RowKey) -> Cow<'a, str> {
        if key.subject() == Subject::Context {
            let example = ContextId(self.contexts.examples[row.scope.context as usize]);
            return key.of_context(self.profile.context(example), self.grouping.nanoseconds);
        }
        key.of_frame(self.frame(key, row), self.profile)
    }

    /// The frame that `key` is about. Only what the keys show of it is the same for the whole row.
    pub fn frame(&self, key: Key, row: RowKey) -> Option<&'a Frame> {
        let example = match key.subject() {
            Subject::Context => return None,
            Subject::Own => self.frames.examples[row.frame as usize],
            Subject::Other if self.is_parent.is_some() => {
                self.others.examples[row.scope.other.checked_sub(1)? as usize]
            }
            Subject::Other => self.others.examples[row.scope.other.saturating_sub(1) as usize],
        };
        Some(self.profile.frame(FrameId(example)))
    }
}

/// Remembers a number for each row. Most profiles have few scopes, so the first of them get an array
/// each, which spares nearly every hash lookup.
#[derive(Debug)]
pub(crate) struct RowCache {
    /// For each class of frame, one more than the number, or 0.
    arrays: Vec<(Scope, Vec<u32>)>,
    /// The array that was last used.
    current: usize,
    frame_classes: usize,
    others: HashMap<RowKey, u32>,
    /// The last scope that was found to have no array.
    without_array: Option<Scope>,
}

impl RowCache {
    const ARRAYS: usize = 16;

    pub(crate) fn new(frame_classes: usize) -> Self {
        RowCache {
            arrays: Vec::new(),
            current: 0,
            frame_classes,
            others: HashMap::default(),
            without_array: None,
        }
    }

    /// `look_up` is called once for each key, and must not give `u32::MAX`.
    #[inline(always)]
    pub(crate) fn get(&mut self, key: RowKey, look_up: impl FnOnce() -> u32) -> u32 {
        let slot = match self.arrays.get_mut(self.current) {
            Some((scope, array)) if *scope == key.scope => &mut array[key.frame as usize],
            _ => self.slot_in_other_scope(key),
        };
        if *slot == 0 {
            *slot = look_up() + 1;
        }
        *slot - 1
    }

    /// For each class of frame, one more than its number in the scope that was last used, or 0.
    #[inline(always)]
    fn array_of(&self, scope: Scope) -> Option<&[u32]> {
        self.arrays.get(self.current).filter(|(own, _)| *own == scope).map(|(_, array)| &array[..])
    }

    #[inline(never)]
    fn slot_in_other_scope(&mut self, key: RowKey) -> &mut u32 {
        let search = || self.arrays.iter().position(|(scope, _)| *scope == key.scope);
        let known = (self.without_array != Some(key.scope)).then(search).flatten();
        if known.is_none() && self.arrays.len() == Self::ARRAYS {
            self.without_array = Some(key.scope);
            return self.others.entry(key).or_default();
        }
        self.current = known.unwrap_or_else(|| {
            self.arrays.push((key.scope, vec![0; self.frame_classes]));
            self.arrays.len() - 1
        });
        &mut self.arrays[self.current].1[key.frame as usize]
    }
}

/// One worker's rows.
struct RowTable {
    rows: Vec<Row>,
    /// For each row, its weight with children, and the number of the last stack that added to that. Every
    /// frame touches these, so they are kept close together.
    totals: Vec<(Weight, u32)>,
    positions: RowCache,
    stacks: u32,
}

impl RowTable {
    fn new(frame_classes: usize) -> RowTable {
        RowTable {
            rows: Vec::with_capacity(2 * frame_classes),
            totals: Vec::with_capacity(2 * frame_classes),
            positions: RowCache::new(frame_classes),
            stacks: 0,
        }
    }

    #[inline(always)]
    fn position(&mut self, key: RowKey) -> usize {
        let add = || {
            self.rows.push(Row { key, figures: Figures::default() });
            self.totals.push(Default::default());
            self.rows.len() as u32 - 1
        };
        self.positions.get(key, add) as usize
    }

    /// Gives the row's position.
    #[inline(always)]
    fn add_once(&mut self, key: RowKey, weight: Weight) -> usize {
        let position = self.position(key);
        add_once(&mut self.totals[position], self.stacks, weight);
        position
    }

    /// The quick way for a whole chain. It gives up at a frame that has no row yet.
    #[inline(never)]
    fn add_known(&mut self, scope: Scope, chain: &[FrameId], classes: &[u32], weight: Weight) -> bool {
        let Some(positions) = self.positions.array_of(scope) else { return false };
        let (totals, stack) = (&mut self.totals[..], self.stacks);
        chain.iter().all(|frame| {
            let position = positions[classes[frame.0 as usize] as usize].wrapping_sub(1);
            totals.get_mut(position as usize).map(|total| add_once(total, stack, weight)).is_some()
        })
    }

    fn into_rows(mut self) -> Vec<Row> {
        self.rows.iter_mut().zip(self.totals).for_each(|(row, total)| row.figures.with_children = total.0);
        self.rows
    }

    fn absorb(&mut self, other: &RowTable) {
        for (row, total) in other.rows.iter().zip(&other.totals) {
            let position = self.position(row.key);
            self.totals[position].0 += total.0;
            self.rows[position].figures.add(&row.figures);
        }
    }
}

/// A recursive function counts once for each stack.
#[inline(always)]
fn add_once((total, last_stack): &mut (Weight, u32), stack: u32, weight: Weight) {
    if std::mem::replace(last_stack, stack) != stack {
        *total += weight;
    }
}
