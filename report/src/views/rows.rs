//! Adds stacks up into the rows of a table.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_common::abi::CpuMode;
use regex::Regex;

use super::classes::Classes;
use super::keys::{Column, Key, Measure, Subject};
use crate::profile::{ContextId, Frame, FrameId, Profile, Shard, Stack, Weight};
use crate::workers::{Workers, share_out};

/// How the `parent` key picks a frame of a callchain.
#[derive(Clone, Debug)]
pub struct Parent {
    pub pattern: Regex,
    /// The match nearest the root, not the leaf.
    pub outermost: bool,
    /// Leave out the stacks that have none.
    pub required: bool,
}

/// What makes a row, and how rows are ordered.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// Its keys make the rows. Rows are ordered by its columns in turn, measures heaviest first.
    pub order: Vec<Column>,
    /// Every frame of a callchain gets a row, which also counts what it called.
    pub children: bool,
    pub parent: Parent,
    /// Show times to the nanosecond.
    pub nanoseconds: bool,
}

impl Grouping {
    pub fn keys(&self) -> impl Iterator<Item = Key> + Clone {
        self.order.iter().filter_map(|column| column.key())
    }
}

/// What all the rows that a stack adds to have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub event: EventIndex,
    context: u32,
    /// The class of the parent or of a branch's source, plus one; or 0.
    other: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    pub scope: Scope,
    pub frame: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub own: Weight,
    /// Own, and of all that the row's code called.
    pub with_children: Weight,
    /// The own period at each privilege level.
    by_mode: [u64; CpuMode::GuestUser as usize + 1],
}

impl Figures {
    pub fn add(&mut self, other: &Figures) {
        self.own += other.own;
        self.with_children += other.with_children;
        self.by_mode.iter_mut().zip(other.by_mode).for_each(|(own, other)| *own = own.saturating_add(other));
    }

    pub fn measure(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Overhead | Measure::Period => self.own.period,
            Measure::Children => self.with_children.period,
            Measure::Samples => self.own.samples,
            Measure::OverheadIn(mode) => self.by_mode[mode as usize],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub key: RowKey,
    pub figures: Figures,
}

/// A profile, seen through a [`Grouping`].
#[derive(Debug)]
pub struct Rows<'a> {
    pub profile: &'a Profile,
    pub grouping: &'a Grouping,
    contexts: Classes,
    frames: Classes,
    others: Classes,
    /// With the `parent` key, whether each frame matches its pattern.
    is_parent: Option<Vec<bool>>,
}

impl<'a> Rows<'a> {
    pub fn new(profile: &'a Profile, grouping: &'a Grouping) -> Rows<'a> {
        let about = |subject| grouping.keys().filter(move |key| key.subject() == subject);
        let frame_classes = |subject| match about(subject).next() {
            _ if about(subject).any(Key::is_symbol) => Classes::of_functions(profile),
            Some(key) => Classes::new(profile.frames.iter().map(|frame| key.of_frame(Some(frame), profile))),
            None => Classes::new(profile.frames.iter().map(|_| ())),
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
                .any(|key| key == Key::Parent)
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

    #[inline]
    pub fn key(&self, scope: Scope, frame: FrameId) -> RowKey {
        RowKey { scope, frame: self.frames.of[frame.0 as usize] }
    }

    pub fn frame_classes(&self) -> usize {
        self.frames.examples.len()
    }

    /// All rows, in the order to show them; those of each event together.
    pub fn gather(&self, workers: Workers) -> Vec<Row> {
        let mut tables = workers.states(|| RowTable::new(self.frame_classes()));
        share_out(&mut tables, &self.profile.shards, |table, shard| self.add_shard(shard, table));
        let mut rows: Vec<Row> =
            tables.into_iter().flat_map(|table| table.rows).map(|(row, _)| row).collect();
        rows.sort_unstable_by_key(|row| row.key);
        rows.dedup_by(|row, kept| (row.key == kept.key).then(|| kept.figures.add(&row.figures)).is_some());
        rows.sort_by(|a, b| a.key.scope.event.cmp(&b.key.scope.event).then_with(|| self.compare(a, b)));
        rows
    }

    fn add_shard(&self, shard: &Shard, table: &mut RowTable) {
        for stack in &shard.stacks {
            let chain = shard.chain(stack);
            let Some(scope) = self.scope(stack, chain) else { continue };
            table.stacks += 1;
            let figures = table.add_once(self.key(scope, stack.leaf), stack.weight);
            figures.own += stack.weight;
            let in_mode = &mut figures.by_mode[self.profile.frame(stack.leaf).mode as usize];
            *in_mode = in_mode.saturating_add(stack.weight.period);
            if self.grouping.children {
                chain.iter().for_each(|&frame| _ = table.add_once(self.key(scope, frame), stack.weight));
            }
        }
    }

    /// Rows that tie keep the order of their keys, which does not depend on the workers.
    pub fn compare(&self, a: &Row, b: &Row) -> std::cmp::Ordering {
        let mut orderings = self.grouping.order.iter().map(|column| match *column {
            // Of two rows with the same total, the caller has less of its own, and comes first.
            Column::Measure(Measure::Children) => {
                let rank = |row: &Row| (Reverse(row.figures.with_children.period), row.figures.own.period);
                rank(a).cmp(&rank(b))
            }
            Column::Measure(measure) => b.figures.measure(measure).cmp(&a.figures.measure(measure)),
            Column::Key(key @ (Key::Pid | Key::Tid | Key::Tgid | Key::Cpu | Key::Time | Key::Cycles)) => {
                let number = |row| {
                    let text = self.text(key, row);
                    (text.bytes().take_while(u8::is_ascii_digit).count(), text)
                };
                number(a.key).cmp(&number(b.key))
            }
            Column::Key(key) => self.text(key, a.key).cmp(&self.text(key, b.key)),
        });
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
    }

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

/// Remembers, for each class of frame, the last scope that it was seen in and what that led to. Most
/// profiles have few scopes, so this spares nearly every hash lookup.
#[derive(Debug)]
pub struct RowCache<T>(Vec<Option<(Scope, T)>>);

impl<T: Copy> RowCache<T> {
    pub fn new(frame_classes: usize) -> Self {
        RowCache(vec![None; frame_classes])
    }

    #[inline]
    pub fn get(&mut self, key: RowKey, look_up: impl FnOnce() -> T) -> T {
        let slot = &mut self.0[key.frame as usize];
        slot.take_if(|(scope, _)| *scope != key.scope);
        slot.get_or_insert_with(|| (key.scope, look_up())).1
    }
}

/// One worker's rows.
struct RowTable {
    /// Each with the number of the last stack that added to it.
    rows: Vec<(Row, usize)>,
    positions: HashMap<RowKey, u32>,
    cache: RowCache<u32>,
    stacks: usize,
}

impl RowTable {
    fn new(frame_classes: usize) -> RowTable {
        RowTable {
            rows: Vec::new(),
            positions: HashMap::default(),
            cache: RowCache::new(frame_classes),
            stacks: 0,
        }
    }

    /// A recursive function counts once for each stack.
    #[inline]
    fn add_once(&mut self, key: RowKey, weight: Weight) -> &mut Figures {
        let position = self.cache.get(key, || {
            *self.positions.entry(key).or_insert_with(|| {
                self.rows.push((Row { key, figures: Figures::default() }, 0));
                self.rows.len() as u32 - 1
            })
        });
        let (row, last_stack) = &mut self.rows[position as usize];
        if std::mem::replace(last_stack, self.stacks) != self.stacks {
            row.figures.with_children += weight;
        }
        &mut row.figures
    }
}
