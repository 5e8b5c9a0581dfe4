//! Finds the programs whose memory the sampler does not see, so that nobody takes their heaps for empty.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use perfpipe_common::text::{counted, printable};
use perfpipe_common::{Pid, Timestamp};
use perfpipe_heap::News;

use super::Entry;
use crate::executions::Exec;
use crate::messages::size;

/// A process that uses this much memory, and so many times what it has from malloc, gets most of it elsewhere.
const NOTABLE_MEMORY: u64 = 32 << 20;
const NOTABLE_RATIO: u64 = 4;
const PROGRAMS_NAMED: usize = 4;

#[derive(Debug, Default)]
pub struct BlindSpots {
    /// When the sampler was loaded into each process, and whether it found another malloc there.
    starts: HashMap<Pid, Vec<(Timestamp, bool)>>,
    /// By the name of a program: the memory that it used, and how much of that was seen.
    unexplained: BTreeMap<Vec<u8>, (u64, u64)>,
    pub untracked: u64,
    pub strangers: u32,
    pub was_given_up: bool,
}

impl BlindSpots {
    pub fn notice_start(&mut self, news: &News, has_own_malloc: bool) {
        self.starts.entry(news.pid).or_default().push((news.time, has_own_malloc));
    }

    /// Takes the end of a process that had `seen` bytes at most.
    pub fn compare(&mut self, end: &Entry, seen: u64) {
        if let Some((name, used)) = end
            .usage
            .as_ref()
            .filter(|(_, used)| *used > NOTABLE_MEMORY.max(seen.saturating_mul(NOTABLE_RATIO)))
        {
            let worst = self.unexplained.entry(name.clone()).or_default();
            *worst = (*worst).max((*used, seen));
        }
    }

    pub fn sentences(&self, execs: impl Iterator<Item = Exec>) -> Vec<String> {
        let mut execs = Vec::from_iter(execs);
        execs.sort_by_key(|exec| (exec.pid, exec.time));
        let (mut unloaded, mut replaced) = (BTreeSet::new(), BTreeSet::new());
        for (number, exec) in execs.iter().enumerate() {
            let until = execs
                .get(number + 1)
                .filter(|next| next.pid == exec.pid)
                .map_or(Timestamp(u64::MAX), |next| next.time);
            match self
                .starts
                .get(&exec.pid)
                .into_iter()
                .flatten()
                .find(|(time, _)| (exec.time..until).contains(time))
            {
                None => _ = unloaded.insert(&exec.name[..]),
                Some((_, has_own_malloc)) => replaced.extend(has_own_malloc.then_some(&exec.name[..])),
            }
        }
        let unexplained =
            self.unexplained.iter().filter(|(name, _)| !replaced.contains(&name[..])).take(PROGRAMS_NAMED);
        let unexplained = unexplained.map(|(name, &(used, seen))| {
            format!(
                "{} used {} of memory, and only {} of it came from malloc: its own allocator, its collector or its maps cannot be seen, but `record -g -e page-faults` shows where memory is first used",
                printable(name), size(used), size(seen)
            )
        });
        let others = [
            listed(&unloaded).map(|names| format!("the allocations of {names} cannot be seen: it is linked statically, as Go programs are, or runs as another user, or was started without LD_PRELOAD; link it with the C library dynamically, or use `record -g -e page-faults`")),
            listed(&replaced).map(|names| format!("the allocations of {names} cannot be seen, because it has a malloc of its own: build it with the system's allocator")),
            (self.untracked > 0).then(|| format!("{} are missing from the peak and the leaks, because too many were live: record for less long", counted(self.untracked, "sample"))),
            (self.strangers > 0).then(|| "processes in another PID namespace were left out: run perfpipe inside it".to_owned()),
            self.was_given_up.then(|| "later allocations are missing, because the recorder did not run for five seconds: record again".to_owned()),
        ];
        others.into_iter().flatten().chain(unexplained).collect()
    }
}

fn listed(names: &BTreeSet<&[u8]>) -> Option<String> {
    let more = names
        .len()
        .checked_sub(PROGRAMS_NAMED)
        .filter(|&more| more > 0)
        .map(|more| format!("{more} more").into());
    let all = Vec::from_iter(names.iter().take(PROGRAMS_NAMED).map(|name| printable(name)).chain(more));
    (!all.is_empty()).then(|| all.join(", "))
}
