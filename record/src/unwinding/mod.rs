//! Has the unwind stage turn copied stacks into callchains, before they reach the output.
//!
//! Readers hold samples back in a [`Pool`]. In each round the main thread collects those and asks the stage,
//! and the readers write them with its answer. Without an answer they keep the kernel's chain, so a stage that
//! is slow or dead never costs a sample.

mod child;
pub mod live_stack;
mod watches;

use std::fs::File;
use std::mem::take;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use child::Child;
use perfpipe_common::unwinding::{Answer, Question};
use perfpipe_common::{EventTable, Metadata, PIPE_HEADER_SIZE, pipe_prologue};
use perfpipe_events::{Kernel, Linux, Target};
use watches::Watches;

use crate::history::History;
use crate::pool::{Block, Pool};
use crate::readers::{Held, Readers};
use crate::sampling::usable_cpus;

/// The stage starts over, without what has ended, once the records of tasks have doubled and exceed this.
const SMALL_HISTORY: usize = 2 << 20;
/// The stage gives up when a binary is shortened under it, as `cp` does. It is started again so many times.
const MOST_RESTARTS: u32 = 100;
/// A round's samples are cut if a watched word was written at any time in it, so rounds are short then.
const WATCHFUL_PAUSE: Duration = Duration::from_millis(20);

/// The main thread's end of the unwinding.
#[derive(Debug)]
pub struct Unwinder {
    pub pool: Arc<Pool>,
    /// Takes the records of tasks and maps, from any thread.
    pub inbox: Sender<Vec<u8>>,
    arrivals: Receiver<Vec<u8>>,
    /// Or why it is gone.
    child: Result<Child>,
    /// The file behind the pool.
    shared: File,
    restarts: u32,
    history: History,
    /// How much of the history the stage has. `None` if it has to start over.
    sent: Option<usize>,
    size_when_pruned: usize,
    /// The blocks of a question that was not answered in time. The stage may still be reading them.
    lent: Option<Vec<Arc<Block>>>,
    watches: Watches,
    had_samples: bool,
}

impl Unwinder {
    pub fn start(target: &Target) -> Result<Unwinder> {
        let cpus = Linux.online_cpus().map_or(1, |online| usable_cpus(&Linux, target, &online).len());
        let ((pool, shared), (inbox, arrivals)) = (Pool::new(cpus)?, channel());
        let child = Child::start(&shared)?;
        if !child.is_favoured {
            pool.prepare();
        }
        Ok(Unwinder {
            pool,
            inbox,
            arrivals,
            child: Ok(child),
            shared,
            restarts: 0,
            history: History::default(),
            sent: None,
            size_when_pruned: 0,
            lent: None,
            watches: Watches::default(),
            had_samples: false,
        })
    }

    /// Gets all samples that the rings and the readers hold into the output. `events` are as the readers hold
    /// them. Without `patience`, the stage is not asked. `own` are the main thread's, which get their chains in place.
    pub fn round(
        &mut self,
        readers: &Readers,
        own: &mut Vec<Held>,
        events: &EventTable,
        patience: Option<Duration>,
    ) -> Result<()> {
        let mut held = readers.collect_held().context("a reader failed")?;
        held.push(take(own));
        self.had_samples = held.iter().any(|held| !held.is_empty());
        // A sample's maps may have been in another ring, which was emptied just before they came.
        ensure!(!self.had_samples || readers.drain(), "a reader failed");
        self.arrivals.try_iter().for_each(|records| self.history.add(&records));
        if let Some(Err(error)) = patience.map(|patience| self.ask(&mut held, events, patience)) {
            let has_given_up =
                self.child.as_mut().is_ok_and(Child::has_given_up) && self.restarts < MOST_RESTARTS;
            self.child = if has_given_up { Child::start(&self.shared) } else { Err(error) };
            (self.restarts, self.sent, self.lent, self.watches) =
                (self.restarts + 1, None, None, Watches::default());
        }
        *own = held.pop().unwrap_or_default();
        ensure!(!self.had_samples || readers.write_held(held), "a reader failed");
        if self.history.records().len() > SMALL_HISTORY.max(2 * self.size_when_pruned) {
            self.history.prune(events);
            (self.sent, self.size_when_pruned) = (None, self.history.records().len());
        }
        Ok(())
    }

    fn ask(&mut self, held: &mut [Vec<Held>], events: &EventTable, patience: Duration) -> Result<()> {
        let Ok(child) = &mut self.child else { return Ok(()) };
        // Waiting for an old answer too would keep these samples from the disk for too long.
        if self.lent.is_some() && child.answer(Duration::ZERO)?.is_none() {
            return Ok(());
        }
        self.lent = None;
        let blocks: Vec<Arc<Block>> = held.iter().flatten().map(|held| Arc::clone(&held.block)).collect();
        let mut question =
            Question { blocks: blocks.iter().map(|block| block.range()).collect(), ..Question::default() };
        question.whole_stacks.extend(held.iter_mut().flatten().flat_map(|held| take(&mut held.whole_stacks)));
        self.watches.update(&mut question);
        if question == Question::default() {
            return child.check();
        }
        if self.sent.is_none() {
            let metadata = Metadata { events: events.clone(), ..Metadata::default() };
            (question.starts_over, question.records) =
                (true, pipe_prologue(&metadata)?.split_off(PIPE_HEADER_SIZE));
        }
        let records = self.history.records();
        question.records.extend_from_slice(&records[self.sent.replace(records.len()).unwrap_or(0)..]);
        child.ask(question);
        match child.answer(patience)? {
            Some(Answer { blocks: mut chains, wanted }) => {
                held.iter_mut()
                    .flatten()
                    .zip(&mut chains)
                    .for_each(|(held, chains)| held.chains = take(chains));
                self.watches.set(&wanted);
            }
            None => self.lent = Some(blocks),
        }
        Ok(())
    }

    /// Lets a stage that is behind catch up, before the last round.
    pub fn await_answer(&mut self, patience: Duration) {
        if let (Ok(child), Some(_)) = (&mut self.child, &self.lent)
            && matches!(child.answer(patience), Ok(Some(_)))
        {
            self.lent = None;
        }
    }

    /// How soon the next round should come, if that matters.
    pub fn longest_pause(&self) -> Option<Duration> {
        let is_urgent = self.watches.has_fresh() && self.lent.is_none();
        (self.had_samples && !self.watches.is_empty()).then_some(if is_urgent {
            Duration::ZERO
        } else {
            WATCHFUL_PAUSE
        })
    }

    /// Why the stage has ended before its time.
    pub fn failure(&self) -> Option<&Error> {
        self.child.as_ref().err()
    }
}
