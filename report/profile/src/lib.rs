//! The resolved, aggregated result, its stored form, and the comparison of two. Every aggregate view reads a
//! [`Profile`] and nothing else.
//!
//! Ids depend on which worker met a frame first, so no view may let them decide its output.

mod addresses;
mod blame;
mod build;
pub mod command_lines;
mod contexts;
pub mod diff;
mod dimensions;
pub mod folded;
pub mod live;
pub mod off_cpu;
pub mod portable;
mod reshaping;
pub mod short_names;
mod source;
mod source_names;
mod stacks;
mod tracepoint_texts;
mod worker;

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::time::SystemTime;

pub use addresses::Addresses;
pub use contexts::{BranchOutcome, Context, ContextId, ThreadLabel};
pub use dimensions::{Cell, Dimensions, TracepointKey};
use perfpipe_common::EventIndex;
pub use perfpipe_common::profile::Weight;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Catalog, Diagnostic, Filter, Frame, FrameId, TimeSpan};
pub use source::Source;
use source_names::SourceNames;
pub use stacks::{Bucket, Spell, Stack};

/// The weight of each distinct stack. It dereferences to the [`Catalog`] of its events, binaries and frames.
#[derive(Debug, Default)]
pub struct Profile {
    /// What the numbers in its stacks stand for.
    pub(crate) catalog: Catalog,
    /// Indexed by [`ContextId`].
    pub contexts: Vec<Context>,
    /// Each distinct stack is in exactly one.
    pub buckets: Vec<Bucket>,
    /// Only with [`Dimensions::addresses`].
    pub addresses: Option<Addresses>,
    /// Empty if the times are not known.
    pub sample_times: TimeSpan,
    /// Whether each sample has its [`Spell`].
    pub has_timeline: bool,
    /// Those of the samples that filters have taken out, and that the totals still count.
    pub left_out: Vec<(EventIndex, Spell)>,
    /// With [`Dimensions::lines`], for each module: source that was written after this time may be other text.
    pub built_at: Vec<Option<SystemTime>>,
    /// What was lost, cut or left unnamed.
    pub warnings: Vec<Diagnostic>,
    /// Only with [`Dimensions::portable`].
    pub(crate) provenance: Option<portable::Provenance>,
    /// Whether [`Profile::shorten_names`] was called.
    pub has_short_names: bool,
    /// `--full-source-path`.
    pub(crate) full_source_paths: bool,
    source_names: OnceLock<SourceNames>,
}

impl Deref for Profile {
    type Target = Catalog;

    #[inline]
    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl DerefMut for Profile {
    fn deref_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}

impl Profile {
    /// The context with this number.
    #[inline]
    pub fn context(&self, id: ContextId) -> &Context {
        &self.contexts[id.0 as usize]
    }

    /// Every stack with its callchain, in no order.
    pub fn stacks(&self) -> impl Iterator<Item = (&Stack, &[FrameId])> {
        self.buckets.iter().flat_map(|bucket| bucket.stacks.iter().map(|stack| (stack, bucket.chain(stack))))
    }

    /// How many distinct stacks it has.
    pub fn stack_count(&self) -> usize {
        self.buckets.iter().map(|bucket| bucket.stacks.len()).sum()
    }

    /// The name of a frame's source file, with as many folders as tell it from the profile's others.
    pub fn source_file(&self, frame: &Frame) -> Option<&str> {
        self.source_names.get_or_init(|| SourceNames::new(self, self.full_source_paths)).of(frame)
    }

    /// That name and the line, as `NAME:NUMBER`.
    pub fn source_line(&self, frame: &Frame) -> Option<String> {
        Some(format!("{}:{}", self.source_file(frame)?, frame.line.as_ref()?.number))
    }

    /// Where the frame that a stack's samples count for is among its `frames`.
    pub fn position_of_leaf(&self, stack: &Stack, frames: &[FrameId]) -> usize {
        let real = frames.iter().position(|&frame| !self.frame(frame).is_inlined()).unwrap_or(0);
        if frames.get(real) == Some(&stack.leaf) {
            return real;
        }
        // With lines, the leaf is at that of the innermost inlined function.
        let function = |frame: FrameId| {
            let Frame { module, address, function, kind, .. } = self.frame(frame);
            (module, address, kind, function)
        };
        frames.iter().position(|&frame| function(frame) == function(stack.leaf)).unwrap_or(real)
    }

    /// From now on, views show long names and command lines in their short forms.
    pub fn shorten_names(&mut self, workers: Workers) {
        self.has_short_names = true;
        let named = Vec::from_iter(self.catalog.frames.iter_mut().filter(|frame| frame.function.is_some()));
        let spellings =
            named.iter().map(|frame| (frame.function.as_deref().unwrap_or_default(), frame.symbol()));
        let labels = short_names::of_functions(&Vec::from_iter(spellings), workers);
        named.into_iter().zip(labels).for_each(|(frame, label)| frame.set_label(label));
        self.shorten_command_lines();
    }

    /// The same for the command lines alone.
    pub fn shorten_command_lines(&mut self) {
        let lines = Vec::from_iter(self.contexts.iter().map(|context| context.command_line.clone()));
        let short = command_lines::shortened(lines.iter().flatten().map(|line| &**line));
        for (context, line) in self.contexts.iter_mut().zip(&lines) {
            context.short_command_line = line.as_deref().map(|line| short[line].as_str().into());
        }
    }

    /// How many samples were lost, of all events.
    pub fn lost(&self) -> u64 {
        self.events
            .iter()
            .filter(|event| !event.is_hidden)
            .fold(0, |sum, event| sum.saturating_add(event.lost))
    }

    /// Whether it has no stacks.
    pub fn is_empty(&self) -> bool {
        self.buckets.iter().all(|bucket| bucket.stacks.is_empty())
    }

    /// Whether any event had samples, before filters by name.
    pub fn had_samples(&self) -> bool {
        self.events.iter().any(|event| event.total.samples > 0)
    }

    /// Keeps the stacks that the filter admits, and hides the events that it does not. The totals stay as they are.
    /// Events that it counts as one become one.
    pub fn filter(&mut self, filter: &Filter, workers: Workers) {
        self.contexts.iter_mut().for_each(|context| context.event = filter.joined.leader(context.event));
        filter.joined.add_up(&mut self.events);
        if !filter.reshape.is_idle() {
            self.reshape(&filter.reshape, workers);
        }
        let admits = |context: &Context| {
            let task = context.thread.as_ref().map(|thread| (thread.pid, thread.tid));
            filter.admits_thread(context.event, task, &context.comm)
                && filter.admits_labels(|key| context.label(key))
        };
        self.retain(admits, |profile, frame| filter.admits_frame(frame, profile.module(frame)));
        if let Some(event) = filter.event {
            (0..).zip(&mut self.events).for_each(|(index, summary)| summary.is_hidden = index != event.0);
        }
    }

    /// Keeps the stacks whose context and leaf both pass. The totals stay as they are.
    pub fn retain(&mut self, context: impl Fn(&Context) -> bool, leaf: impl Fn(&Profile, &Frame) -> bool) {
        let contexts: Vec<bool> = self.contexts.iter().map(context).collect();
        let leaves: Vec<bool> = self.frames.iter().map(|frame| leaf(self, frame)).collect();
        if !contexts.contains(&false) && !leaves.contains(&false) {
            return;
        }
        // A wait counts for the code that waited, and also goes by its cause.
        let is_cause =
            |frame: &Frame| self.module(frame).is_some_and(|module| module.name == off_cpu::OFF_CPU_MODULE);
        let causes: Vec<bool> =
            self.frames.iter().zip(&leaves).map(|(frame, &passes)| passes && is_cause(frame)).collect();
        self.retain_stacks(|stack, frames| {
            contexts[stack.context.0 as usize]
                && (leaves[stack.leaf.0 as usize] || causes[frames[0].0 as usize])
        });
        if let Some(Addresses { sampled, .. }) = &mut self.addresses {
            sampled.retain(|sample| contexts[sample.context.0 as usize] && leaves[sample.leaf.0 as usize]);
        }
    }

    fn retain_stacks(&mut self, keeps: impl Fn(&Stack, &[FrameId]) -> bool) {
        let Profile { buckets, contexts, left_out, .. } = self;
        for bucket in buckets {
            bucket.retain(&keeps, |stack, spell| {
                left_out.push((contexts[stack.context.0 as usize].event, spell))
            });
        }
    }

    /// For a process that is about to end, which frees a large profile at once.
    pub fn into_warnings(mut self) -> Vec<Diagnostic> {
        const SLOW_TO_FREE: usize = 1000;
        let warnings = std::mem::take(&mut self.warnings);
        if self.frames.len() >= SLOW_TO_FREE {
            std::mem::forget(self);
        }
        warnings
    }

    /// Makes each event's total that of the stacks that are left.
    pub fn recount(&mut self) {
        self.left_out.clear();
        let events = &mut self.catalog.events;
        events.iter_mut().for_each(|event| event.total = Weight::default());
        for stack in self.buckets.iter().flat_map(|bucket| &bucket.stacks) {
            events[self.contexts[stack.context.0 as usize].event.0 as usize].total += stack.weight;
        }
    }
}

/// `part` as a percentage of `whole`, or 0 if that is.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// The sum of some weights.
pub fn sum(weights: impl IntoIterator<Item = Weight>) -> Weight {
    let mut sum = Weight::default();
    weights.into_iter().for_each(|weight| sum += weight);
    sum
}
