//! For a command that writes something for each record: the records are put in order first, and then worked on
//! by every core.

use std::io::{self, Write};

use anyhow::Result;
use perfpipe_common::records::SampleId;
use perfpipe_common::{Metadata, Timestamp};

use super::crew::Members;
use super::in_order::{Found, InOrder};
use super::merge::{Merged, Timed};
use super::scene::Scene;
use super::visit::{Hand, Visit, Visitor};
use crate::model::Moment;
use crate::workers::{States, share_out, write_in_order};

const CHUNKS_PER_WORKER: usize = 3;
/// Their text stays within a core's own cache.
const RECORDS_PER_JOB: usize = 128;
/// A few records can be slow, as when they load debug information, and are then shared out in smaller jobs.
const JOBS_PER_WORKER: usize = 8;

/// Records that follow one another in time, and the workers to deal with them. Each of those has an `S`.
pub struct Run<'a, S> {
    /// What all workers share.
    pub scene: &'a Scene<'a>,
    /// Whether the next run may be long in coming.
    pub is_before_pause: bool,
    entries: &'a [Entry],
    hands: States<(Hand<'a>, &'a mut S)>,
}

/// A record of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    moment: Moment,
    chunk: usize,
}

impl Timed for Entry {
    #[inline]
    fn moment(&self) -> Moment {
        self.moment
    }
}

impl<'a, S: Send> Run<'a, S> {
    /// How many records it has.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Gives the time of the record at a position, which is zero if it has none.
    pub fn times(&self) -> impl Fn(usize) -> Timestamp + Copy + use<'a, S> {
        let entries = self.entries;
        move |position| entries[position].moment.time
    }

    fn job_size(&self) -> usize {
        (self.entries.len() / (JOBS_PER_WORKER * self.hands.len()))
            .clamp(RECORDS_PER_JOB / 16, RECORDS_PER_JOB)
    }

    /// Writes the bytes that `format` makes of each record, in their order. It is also given the record's position.
    pub fn write(
        &mut self,
        out: &mut (dyn Write + Send),
        format: impl Fn(&mut S, usize, Visit<'_, 'a>, &mut Vec<u8>) + Sync,
    ) -> io::Result<()> {
        let size = self.job_size();
        let jobs = self.entries.chunks(size).enumerate();
        write_in_order(&mut self.hands, jobs, out, |(hand, state), (job, entries), bytes| {
            visit_each(hand, entries, |position, visit| format(state, job * size + position, visit, bytes));
        })
    }

    /// Has `work` add each record to a result. The results are for a few records each, and in their order.
    pub fn map<R: Default + Send>(&mut self, work: impl Fn(&mut S, Visit<'_, 'a>, &mut R) + Sync) -> Vec<R> {
        let size = self.job_size();
        let mut results: Vec<R> = self.entries.chunks(size).map(|_| R::default()).collect();
        let jobs = self.entries.chunks(size).zip(&mut results);
        share_out(&mut self.hands, jobs, |(hand, state), (entries, result)| {
            visit_each(hand, entries, |_, visit| work(state, visit, result));
        });
        results
    }
}

#[inline(always)]
fn visit_each<'a>(hand: &mut Hand<'a>, entries: &[Entry], mut visit: impl FnMut(usize, Visit<'_, 'a>)) {
    let chunks = &hand.resolver.scene.batch.chunks;
    // Another core may have read them last.
    entries.iter().for_each(|entry| chunks[entry.chunk].prefetch(entry.moment.offset()));
    for (position, entry) in entries.iter().enumerate() {
        let chunk = &chunks[entry.chunk];
        if let Some(record) = chunk.record_at(entry.moment.offset()) {
            visit(position, hand.visit(&record, chunk, entry.chunk));
        }
    }
}

/// Gathers the records that are wanted into runs.
pub(super) struct Runs<'w, S, W, T> {
    pub members: Members<S>,
    wants: &'w W,
    take: T,
    entries: Vec<Entry>,
    chunks: usize,
}

pub(super) struct Picker<'w, W>(&'w W);

impl<'w, S, W, T> Runs<'w, S, W, T> {
    pub fn new(members: Members<S>, wants: &'w W, take: T) -> Self {
        Runs { members, wants, take, entries: Vec::new(), chunks: 0 }
    }
}

impl<S: Default, W, T: FnMut(Run<'_, S>) -> Result<()>> Runs<'_, S, W, T> {
    fn hand_on(&mut self, scene: &Scene<'_>, is_before_pause: bool) -> Result<()> {
        (self.take)(Run {
            scene,
            is_before_pause,
            entries: &self.entries,
            hands: self.members.hands(scene),
        })?;
        self.entries.clear();
        self.chunks = 0;
        Ok(())
    }
}

impl<'w, S: Default, W, T> InOrder for Runs<'w, S, W, T>
where
    W: Fn(&mut Visit<'_, '_>, &SampleId) -> bool + Sync,
    T: FnMut(Run<'_, S>) -> Result<()>,
{
    type Item = Entry;
    type State = ();
    type Visitor = Picker<'w, W>;

    fn visitor(&mut self, _: &Metadata) -> Result<Picker<'w, W>> {
        Ok(Picker(self.wants))
    }

    fn take(&mut self, entries: Merged<'_, Entry>, scene: &Scene<'_>) -> Result<()> {
        self.entries.extend(entries);
        self.chunks += 1;
        let workers = scene.workers.count();
        if self.chunks < CHUNKS_PER_WORKER * workers
            || self.entries.len() < JOBS_PER_WORKER * RECORDS_PER_JOB * workers
        {
            Ok(())
        } else {
            self.hand_on(scene, false)
        }
    }

    fn pause(&mut self, scene: &Scene<'_>) -> Result<()> {
        self.hand_on(scene, true)
    }
}

impl<W: Fn(&mut Visit<'_, '_>, &SampleId) -> bool + Sync> Visitor for Picker<'_, W> {
    type State = Found<Entry, ()>;

    #[inline(always)]
    fn visit(&self, found: &mut Self::State, mut visit: Visit<'_, '_>) {
        if let Some((origin, moment)) = visit.origin()
            && (self.0)(&mut visit, &origin)
        {
            found.items.push(Entry { moment, chunk: visit.position });
        }
    }
}
