//! Which events of a recording tell of waiting, and which of running.

use anyhow::{Context, Result, ensure};
use perfpipe_common::event_names::{OFF_CPU_SWITCHES, OFF_CPU_TIME, OFF_CPU_WAKEUPS};
use perfpipe_common::tracepoints::Tracepoints;
use perfpipe_common::{EventIndex, Metadata, Tid};
use perfpipe_engine::{Hit, JoinedEvents, Unit};

#[derive(Clone, Debug)]
pub struct Roles {
    pub waiting: EventIndex,
    pub wakeups: Option<Wakeups>,
    /// Its samples bring their own durations, as those of perf's BPF program do.
    pub is_measured: bool,
    /// For the wall-clock view, the events that stand for CPU time. Otherwise empty.
    pub running: Vec<EventIndex>,
    pub runs_in_cycles: bool,
}

/// The event whose samples are of threads that wake others.
#[derive(Clone, Copy, Debug)]
pub struct Wakeups {
    pub event: EventIndex,
    /// Where its data has the id of the woken thread.
    pub woken_at: usize,
}

impl Roles {
    /// `None` if the samples need no more than adding up.
    pub fn of(metadata: &Metadata, wall_clock: bool) -> Result<Option<Roles>> {
        let events = &metadata.events;
        let named = |name: &str| events.iter().find(|(_, event)| *event.name() == *name.as_bytes());
        let switches = named(OFF_CPU_SWITCHES).map(|(index, _)| index);
        let wakeups = named(OFF_CPU_WAKEUPS).and_then(|(index, event)| {
            Some(Wakeups {
                event: index,
                woken_at: Tracepoints::of(metadata).get(&event.attr)?.field("pid")?.offset,
            })
        });
        let roles = |waiting| Roles {
            waiting,
            wakeups,
            is_measured: switches.is_none(),
            running: Vec::new(),
            runs_in_cycles: false,
        };
        if !wall_clock {
            return Ok(switches.map(roles));
        }
        let waiting = switches
            .or(named(OFF_CPU_TIME).map(|(index, _)| index))
            .context("--wall-clock needs the time that threads waited: record with --off-cpu")?;
        let counting = |unit| {
            events.iter().filter(move |(_, event)| Unit::of(&event.attr) == unit).map(|(index, _)| index)
        };
        // Each kind of core may have an event of its own.
        let joined = JoinedEvents::of(events);
        let of_every_kind = |unit| {
            let first = counting(unit).next().map(|first| joined.leader(first));
            Vec::from_iter(counting(unit).filter(|&event| Some(joined.leader(event)) == first))
        };
        let (clocks, running) = (of_every_kind(Unit::Nanoseconds), of_every_kind(Unit::Cycles));
        if !clocks.is_empty() {
            return Ok(Some(Roles { running: clocks, ..roles(waiting) }));
        }
        ensure!(
            !running.is_empty() && switches.is_some(),
            "--wall-clock finds no event that tells CPU time: record with -e cpu-clock"
        );
        Ok(Some(Roles { running, runs_in_cycles: true, ..roles(waiting) }))
    }

    pub fn is_wall_clock(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether a sample counts as it would in any profile.
    #[inline]
    pub fn counts_plainly(&self, hit: &Hit<'_>) -> bool {
        if self.is_wall_clock() { self.is_running(hit) } else { !self.tells_of_waits(hit.event) }
    }

    /// The event that has the waits once more, with their wakers. The wall clock must count each only once.
    pub fn with_wakers(&self) -> Option<EventIndex> {
        self.wakeups.filter(|_| !self.is_wall_clock()).map(|wakeups| wakeups.event)
    }

    pub fn tells_of_waits(&self, event: EventIndex) -> bool {
        event == self.waiting || self.wakeups.is_some_and(|wakeups| wakeups.event == event)
    }

    /// An idle CPU is no thread's time.
    pub fn is_running(&self, hit: &Hit<'_>) -> bool {
        self.running.contains(&hit.event) && hit.thread.tid != Tid(0)
    }
}
