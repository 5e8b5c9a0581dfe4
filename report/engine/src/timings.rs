//! `--timings`: how long each step takes, and how much of it is serial.
//!
//! The log belongs to the thread that started it, so that a run without the flag carries nothing around.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// A row of the timings.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Reading the header.
    Open,
    /// Cutting the recording into chunks.
    Index,
    /// Building the model of threads and maps.
    Replay,
    /// Visiting the samples.
    Resolve,
    /// Joining what the workers found.
    Reduce,
    /// Writing the result.
    View,
}

/// In the order of [`Step`].
const STEPS: [&str; 6] = ["open", "index", "replay", "resolve", "reduce", "view"];

thread_local! {
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    wall: Duration,
    cpu: Duration,
    serial: Duration,
}

#[derive(Debug)]
struct Log {
    costs: [Cost; STEPS.len()],
    step: Step,
    is_serial: bool,
    /// The wall clock, the process's CPU time and this thread's at the last entry.
    last: (Instant, Duration, Duration),
}

fn clocks() -> (Instant, Duration, Duration) {
    let read = |clock| clock_gettime(clock).try_into().unwrap_or_default();
    (Instant::now(), read(ClockId::ProcessCPUTime), read(ClockId::ThreadCPUTime))
}

/// Charges the time since the last entry, and then makes a change.
fn enter<R>(change: impl FnOnce(&mut Log) -> R) -> Option<R> {
    LOG.with_borrow_mut(|log| {
        let (log, now) = (log.as_mut()?, clocks());
        let (cost, then) = (&mut log.costs[log.step as usize], std::mem::replace(&mut log.last, now));
        cost.wall += now.0 - then.0;
        cost.cpu += now.1 - then.1;
        cost.serial += if log.is_serial { now.2 - then.2 } else { Duration::ZERO };
        Some(change(log))
    })
}

/// Starts the log of the calling thread.
pub fn start() {
    LOG.set(Some(Log { costs: Default::default(), step: Step::Open, is_serial: true, last: clocks() }));
}

impl Step {
    /// What follows counts for this step. With a pipe, they take turns.
    pub fn begin(self) {
        enter(|log| log.step = self);
    }
}

/// While it lives, what this thread does is serial, or is shared out among the workers.
#[must_use]
pub(crate) struct Phase(Option<bool>);

impl Phase {
    pub(crate) fn serial() -> Phase {
        Phase(enter(|log| std::mem::replace(&mut log.is_serial, true)))
    }

    pub(crate) fn shared() -> Phase {
        Phase(enter(|log| std::mem::replace(&mut log.is_serial, false)))
    }
}

impl Drop for Phase {
    fn drop(&mut self) {
        self.0.and_then(|was_serial| enter(|log| log.is_serial = was_serial));
    }
}

/// Writes nothing unless the log was started.
pub fn write(out: &mut impl Write) -> io::Result<()> {
    let Some(costs) = enter(|log| log.costs) else { return Ok(()) };
    let sum = |part: fn(&Cost) -> Duration| costs.iter().map(part).sum();
    let total =
        Cost { wall: sum(|cost| cost.wall), cpu: sum(|cost| cost.cpu), serial: sum(|cost| cost.serial) };
    writeln!(out, "{:8}{:>10}{:>10}{:>10}", "step", "wall ms", "CPU ms", "serial ms")?;
    let steps = STEPS.into_iter().zip(costs).filter(|(_, cost)| !cost.wall.is_zero());
    for (name, cost) in steps.chain([("total", total)]) {
        let [wall, cpu, serial] = [cost.wall, cost.cpu, cost.serial].map(|time| time.as_secs_f64() * 1e3);
        writeln!(out, "{name:8}{wall:10.1}{cpu:10.1}{serial:10.1}")?;
    }
    writeln!(out, "serial share: {:.1}% of the CPU time", 100.0 * total.serial.div_duration_f64(total.cpu))
}
