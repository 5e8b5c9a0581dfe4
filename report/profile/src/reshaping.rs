//! Gives a profile the stacks that the user's [`Reshape`] makes of its own.

use perfpipe_common::event_names::HEAP;
use perfpipe_common::text::printable;
use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_engine::{ALL_HIDDEN, Frame, FrameId, FrameKind, Reshape, Traits};

use crate::blame::rank;
use crate::stacks::{Batch, StackTable};
use crate::{ContextId, Profile};

impl Profile {
    /// The totals stay as they are.
    pub(crate) fn reshape(&mut self, reshape: &Reshape, workers: Workers) {
        for (flag, selector) in reshape.selectors() {
            if !self.frames.iter().any(|frame| selector.matches(frame, self.module(frame))) {
                let text = printable(selector.text.as_bytes());
                let advice = "write a function's name as a table shows it, dso:LIBRARY or /PATTERN/";
                self.warnings.push(format!("{flag} {text} matches no frame: {advice}").into());
            }
        }
        let traits =
            Vec::from_iter(self.frames.iter().map(|frame| reshape.traits(frame, self.module(frame))));
        let of = |frame: &FrameId| traits[frame.0 as usize];
        self.retain_stacks(|_, frames| reshape.is_in_focus(frames.iter().map(of)));

        let hidden = FrameId(self.frames.len() as u32);
        self.frames.push(Frame::named(FrameKind::Marker, None, ALL_HIDDEN.to_owned()));
        let is_of_heap = |context: ContextId| {
            HEAP.contains(&self.events[self.contexts[context.0 as usize].event.0 as usize].name.as_str())
        };
        let stacks = StackTable::default();
        let mut states = workers.states(<(Batch, Vec<Traits>, Vec<usize>, Vec<FrameId>)>::default);
        share_out(&mut states, &self.buckets, |(batch, traits, kept, chain), bucket| {
            for stack in &bucket.stacks {
                let frames = bucket.frames(stack);
                let own = self.position_of_leaf(stack, frames);
                traits.clear();
                traits.extend(frames.iter().map(of));
                let leaf = match reshape.apply(traits, own, kept) {
                    Some(position) if position == own => stack.leaf,
                    // An allocation or a wait counts for the user's code, also among inlined functions.
                    Some(position) if position < own && (position > 0 || is_of_heap(stack.context)) => {
                        let inlined = kept.iter().rev().filter(|at| (position..=own).contains(at));
                        let rank =
                            |frame: &FrameId| rank(self.frame(*frame), self.module(self.frame(*frame)));
                        inlined.map(|&at| frames[at]).max_by_key(rank).unwrap_or(stack.leaf)
                    }
                    position => position.map_or(hidden, |position| frames[position]),
                };
                chain.clear();
                chain.extend(
                    kept.iter().map(|&position| frames[position]).chain(kept.is_empty().then_some(hidden)),
                );
                stacks.add_timed(batch, (stack.context, leaf, chain), stack.weight, bucket.spells(stack));
            }
        });
        self.buckets = stacks.finish(states.into_iter().map(|state| state.0), workers);
    }
}
