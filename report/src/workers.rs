//! Runs independent jobs on several threads.

use std::cmp::Ordering;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// Demangling and call graphs recurse, to a bounded depth.
pub const STACK_SIZE: usize = 16 << 20;

/// How many threads to use. The calling thread is one of them.
#[derive(Clone, Copy, Debug)]
pub struct Workers(NonZeroUsize);

impl Workers {
    /// `None` stands for every core that this process may use.
    pub fn new(count: Option<NonZeroUsize>) -> Workers {
        Workers(count.or(thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN))
    }

    pub fn count(self) -> usize {
        self.0.get()
    }

    /// One state for each worker, for [`share_out`] and [`write_in_order`].
    pub fn states<S>(self, make: impl FnMut() -> S) -> Vec<S> {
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

    /// A stable sort. Each worker sorts a part, and the last sort only has to merge them.
    pub fn sort_by<T: Send>(self, items: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
        const SMALLEST_PART: usize = 4096;
        let parts = items.chunks_mut(items.len().div_ceil(self.count()).max(SMALLEST_PART));
        self.map(parts, |part| part.sort_by(&compare));
        items.sort_by(compare);
    }
}

/// Hands each job to whichever worker is free. If threads cannot be had, fewer do the work.
pub fn share_out<S: Send, J>(
    states: &mut [S],
    jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
    work: impl Fn(&mut S, J) + Sync,
) {
    share_out_after(|| (), states, jobs, work);
}

/// As [`share_out`], but the calling thread does `first` while the others begin.
pub fn share_out_after<S: Send, J, R>(
    first: impl FnOnce() -> R,
    states: &mut [S],
    jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
    work: impl Fn(&mut S, J) + Sync,
) -> R {
    let jobs = jobs.into_iter();
    let needed = jobs.len().min(states.len());
    let queue = Mutex::new(jobs);
    let next = || lock(&queue).next();
    let run = |state: &mut S| std::iter::from_fn(next).for_each(|job| work(state, job));
    let Some((own, others)) = states[..needed].split_first_mut() else { return first() };
    thread::scope(|scope| {
        for state in others {
            _ = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || run(state));
        }
        let result = first();
        run(own);
        result
    })
}

/// Formats jobs in parallel, and writes their text in the order of the jobs. A worker holds one job's
/// text at a time, so a slow reader costs no memory.
pub fn write_in_order<S: Send, J>(
    states: &mut [S],
    jobs: impl IntoIterator<Item = J, IntoIter: ExactSizeIterator + Send>,
    out: &mut (dyn Write + Send),
    format: impl Fn(&mut S, J, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    struct Turn<'a> {
        next: usize,
        out: &'a mut (dyn Write + Send),
        result: io::Result<()>,
    }
    let (turn, changed) = (Mutex::new(Turn { next: 0, out, result: Ok(()) }), Condvar::new());
    let mut states: Vec<_> = states.iter_mut().map(|state| (state, Vec::new(), false)).collect();
    share_out(&mut states, jobs.into_iter().enumerate(), |(state, text, failed), (index, job)| {
        text.clear();
        if !*failed {
            format(state, job, text);
        }
        let mut turn = changed
            .wait_while(lock(&turn), |turn| turn.next != index)
            .unwrap_or_else(PoisonError::into_inner);
        if turn.result.is_ok() {
            turn.result = turn.out.write_all(text);
        }
        *failed = turn.result.is_err();
        turn.next += 1;
        changed.notify_all();
    });
    turn.into_inner().unwrap_or_else(PoisonError::into_inner).result
}

/// A worker that panics takes the process with it, so poisoning needs no handling.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
