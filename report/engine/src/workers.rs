//! Runs independent jobs on several threads.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crossbeam::utils::CachePadded;

use crate::timings::Phase;

/// Demangling and call graphs recurse, to a bounded depth.
pub const STACK_SIZE: usize = 16 << 20;

/// How many threads to use. The calling thread is one of them.
#[derive(Clone, Copy, Debug)]
pub struct Workers(NonZeroUsize);

/// A state for each worker. No two share a cache line, or each write would take that line from another core.
#[derive(Debug)]
pub struct States<S>(Vec<CachePadded<S>>);

impl<S> Deref for States<S> {
    type Target = [CachePadded<S>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<S> DerefMut for States<S> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<S> FromIterator<S> for States<S> {
    fn from_iter<I: IntoIterator<Item = S>>(states: I) -> Self {
        States(states.into_iter().map(CachePadded::new).collect())
    }
}

impl<S> IntoIterator for States<S> {
    type Item = S;
    type IntoIter = std::iter::Map<std::vec::IntoIter<CachePadded<S>>, fn(CachePadded<S>) -> S>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter().map(CachePadded::into_inner)
    }
}

impl Workers {
    /// Only the calling thread.
    pub const ONE: Workers = Workers(NonZeroUsize::MIN);

    /// `None` stands for every core that this process may use.
    pub fn new(count: Option<NonZeroUsize>) -> Workers {
        Workers(count.or(thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN))
    }

    /// It is at least 1.
    pub fn count(self) -> usize {
        self.0.get()
    }

    /// For work that is worth no more than `count` of them.
    pub fn at_most(self, count: usize) -> Workers {
        Workers(self.0.min(NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)))
    }

    /// One state for each worker, for [`share_out`] and [`write_in_order`].
    pub fn states<S>(self, make: impl FnMut() -> S) -> States<S> {
        std::iter::repeat_with(make).take(self.count()).collect()
    }

    /// The results of `work` on each job, in the order of the jobs.
    pub fn map<J, R: Send>(
        self,
        jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
        work: impl Fn(J) -> R + Sync,
    ) -> Vec<R> {
        let mut done = self.states(Vec::new);
        share_out(&mut done, jobs.into_iter().enumerate(), |done, (index, job)| {
            done.push((index, work(job)))
        });
        let mut results: Vec<(usize, R)> = done.into_iter().flatten().collect();
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Frees something large on another thread, if there is one to spare. Nobody waits for that.
    pub fn discard(self, value: impl Send + 'static) {
        if self.count() > 1 {
            _ = thread::Builder::new().spawn(|| drop(value));
        }
    }

    /// As [`map`](Self::map), for many jobs that each take a microsecond or so.
    pub fn map_each<'a, T: Sync, R: Send>(self, items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
        const PER_JOB: usize = 512;
        let mut results = Vec::with_capacity(items.len());
        let parts = self.map(items.chunks(PER_JOB), |part| Vec::from_iter(part.iter().map(&work)));
        parts.into_iter().for_each(|part| results.extend(part));
        results
    }

    /// A stable sort. Each worker sorts a part, and then merges what all parts have between two bounds.
    pub fn sort_by<T: Copy + Send + Sync>(
        self,
        items: &mut [T],
        compare: impl Fn(&T, &T) -> Ordering + Sync,
    ) {
        const SMALLEST_PART: usize = 4096;
        let length = items.len().div_ceil(self.count()).max(SMALLEST_PART);
        if items.len() <= length {
            return items.sort_by(compare);
        }
        let parts = self.map(items.chunks(length), |part| {
            let mut part = part.to_vec();
            part.sort_by(&compare);
            part
        });
        // More ranges than workers, because the bounds come from few samples.
        let ranges = 4 * parts.len();
        let mut samples =
            Vec::from_iter(parts.iter().flat_map(|part| part.iter().step_by(length.div_ceil(ranges))));
        samples.sort_by(|a, b| compare(a, b));
        let bounds = samples.into_iter().step_by(parts.len()).skip(1).map(Some).chain([None]);
        let (mut rests, mut room) = (Vec::from_iter(parts.iter().map(Vec::as_slice)), items);
        let jobs = Vec::from_iter(bounds.map(|bound| {
            let is_before = |item: &T| bound.is_none_or(|bound| compare(item, bound).is_lt());
            let runs = Vec::from_iter(
                rests.iter_mut().filter_map(|rest| rest.split_off(..rest.partition_point(is_before))),
            );
            (room.split_off_mut(..runs.iter().map(|run| run.len()).sum()).unwrap_or_default(), runs)
        }));
        self.map(jobs, |(range, runs)| {
            range.iter_mut().zip(runs.into_iter().flatten()).for_each(|(place, item)| *place = *item);
            range.sort_by(&compare);
        });
    }
}

/// Hands each job to whichever worker is free. If threads cannot be had, fewer do the work.
pub fn share_out<S: Send, J>(
    states: &mut [CachePadded<S>],
    jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
    work: impl Fn(&mut S, J) + Sync,
) {
    let jobs = jobs.into_iter();
    let _shared = (jobs.len() > 1).then(Phase::shared);
    let needed = jobs.len().min(states.len());
    let queue = Mutex::new(jobs);
    let next = || lock(&queue).next();
    let run = |state: &mut S| std::iter::from_fn(next).for_each(|job| work(state, job));
    with_helpers(&mut states[..needed], run, run);
}

/// The calling thread does `own` with the first state, while a thread for each other state does `help`.
fn with_helpers<S: Send, R>(
    states: &mut [CachePadded<S>],
    help: impl Fn(&mut S) + Sync,
    own: impl FnOnce(&mut S) -> R,
) -> Option<R> {
    let (first, others) = states.split_first_mut()?;
    thread::scope(|scope| {
        for state in others {
            _ = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || help(state));
        }
        Some(further_down_the_stack(|| own(first)))
    })
}

/// The helpers read the callers' variables all the time, so what `work` writes must not share a cache line with those.
#[inline(never)]
fn further_down_the_stack<R>(work: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn call<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
    let gap = CachePadded::new(0_u8);
    let result = call(work);
    std::hint::black_box(&gap);
    result
}

/// Any worker may `produce` a job's result, and the calling thread takes them all to `consume`, in the order of the
/// jobs. Workers get only a few jobs ahead of it.
pub(crate) fn pipeline<S: Send, J: Sync, R: Send, E>(
    states: &mut [CachePadded<S>],
    jobs: &[J],
    produce: impl Fn(&mut S, &J) -> R + Sync,
    mut consume: impl FnMut(&J, R) -> Result<(), E>,
) -> Result<(), E> {
    struct Line<R> {
        begun: usize,
        consumed: usize,
        done: BTreeMap<usize, R>,
    }
    let (lead, needed) = (2 * states.len(), jobs.len().min(states.len()));
    let (line, changed) = (Mutex::new(Line { begun: 0, consumed: 0, done: BTreeMap::new() }), Condvar::new());
    // Produces one result, or waits until that may be possible.
    let advance = |state: &mut S, mut guard: MutexGuard<'_, Line<R>>| {
        let number = guard.begun;
        if number == jobs.len() || number >= guard.consumed + lead {
            return drop(changed.wait(guard));
        }
        guard.begun += 1;
        drop(guard);
        let result = produce(state, &jobs[number]);
        lock(&line).done.insert(number, result);
        changed.notify_all();
    };
    let help = |state: &mut S| {
        while let Some(guard) = Some(lock(&line)).filter(|guard| guard.begun < jobs.len()) {
            advance(state, guard);
        }
    };
    let own = |state: &mut S| {
        let outcome = jobs.iter().enumerate().try_for_each(|(number, job)| {
            loop {
                let mut guard = lock(&line);
                if let Some(result) = guard.done.remove(&number) {
                    guard.consumed += 1;
                    drop(guard);
                    changed.notify_all();
                    let _serial = Phase::serial();
                    break consume(job, result);
                }
                advance(state, guard);
            }
        });
        lock(&line).begun = jobs.len();
        changed.notify_all();
        outcome
    };
    let _shared = Phase::shared();
    with_helpers(&mut states[..needed], help, own).unwrap_or(Ok(()))
}

/// Formats jobs in parallel, and writes their text in the order of the jobs. Workers get only a few jobs ahead of the
/// output, so a slow reader costs no memory.
pub fn write_in_order<S: Send, J>(
    states: &mut [CachePadded<S>],
    jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
    out: &mut (dyn Write + Send),
    format: impl Fn(&mut S, J, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    struct Line {
        next: usize,
        done: BTreeMap<usize, Vec<u8>>,
        sleepers: usize,
        result: io::Result<()>,
    }
    let line = Mutex::new(Line { next: 0, done: BTreeMap::new(), sleepers: 0, result: Ok(()) });
    let (out, changed, lead) = (Mutex::new(out), Condvar::new(), 2 * states.len());
    let mut states: States<_> = states.iter_mut().map(|state| (&mut **state, Vec::new())).collect();
    share_out(&mut states, jobs.into_iter().enumerate(), |(state, spare), (number, job)| {
        let mut guard = lock(&line);
        guard.sleepers += 1;
        guard = changed
            .wait_while(guard, |line| number >= line.next + lead && line.result.is_ok())
            .unwrap_or_else(PoisonError::into_inner);
        guard.sleepers -= 1;
        if guard.result.is_err() {
            return;
        }
        drop(guard);
        let mut text = std::mem::take(spare);
        text.clear();
        format(state, job, &mut text);
        // Whoever finishes the next text writes it and all that follow it, so nobody waits for a turn.
        let mut guard = lock(&line);
        guard.done.insert(number, text);
        while let (next, Ok(())) = (guard.next, &guard.result)
            && let Some(text) = guard.done.remove(&next)
        {
            drop(guard);
            let result = lock(&out).write_all(&text);
            (*spare, guard) = (text, lock(&line));
            (guard.next, guard.result) = (next + 1, result);
            if guard.sleepers > 0 {
                changed.notify_all();
            }
        }
    });
    line.into_inner().unwrap_or_else(PoisonError::into_inner).result
}

/// A worker that panics takes the process with it, so poisoning needs no handling.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn any_number_of_workers_sort_as_one_stable_sort_does() {
    for (count, length, kinds) in
        [(1, 9000, 50), (2, 4097, 3), (3, 20_000, 1), (7, 50_001, 100_000), (64, 30_000, 9)]
    {
        let mut items =
            Vec::from_iter((0..length).map(|at: u64| (at.wrapping_mul(0x9e37_79b9) / 64 % kinds, at)));
        let mut expected = items.clone();
        expected.sort_unstable();
        Workers::new(NonZeroUsize::new(count)).sort_by(&mut items, |a, b| a.0.cmp(&b.0));
        assert!(items == expected, "{count} workers");
    }
}
