//! Pairs each thread's leaving a CPU with its return, and keeps only the time that is certain.
//!
//! A full ring can swallow a return and the next leaving, which would join two waits and the run between
//! them. The news comes afterwards, so finished waits are held for a while, and a loss cuts each one back
//! to the last moment at which that ring still took records.

use std::collections::VecDeque;

use foldhash::HashMap;
use perfpipe_common::{Cpu, Pid, Tid, Timestamp};
use perfpipe_engine::StackId;
use perfpipe_engine::model::{BlockageId, Moment};

use super::turns::{Cause, Step, Turn};
use super::wakers::Waker;

/// So many finished waits are held, which is seconds' worth on a busy machine.
const HELD: usize = 1 << 19;

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: Option<Cpu>,
    pub start: Moment,
    pub end: Timestamp,
    pub chain: Option<StackId>,
    pub cause: Cause,
    pub blockage: Option<BlockageId>,
    pub waker: Option<Waker>,
    /// No return ended it, so it is real only if the thread did not exit.
    is_unfinished: bool,
    is_cut: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// With the stack that it is about to leave in.
    Running(Option<StackId>),
    Waiting(Wait),
    /// Newly born, or out of sight in a loss.
    Unknown,
    /// Whole CPUs still show its last switch, from which it never returns.
    Gone,
}

/// What is known of one CPU's ring.
#[derive(Clone, Copy, Debug, Default)]
struct Ring {
    /// The times of its last two switches. The record that makes room for a LOST is stamped before it, so
    /// only the older time is sure to lie before a loss.
    switches: [Timestamp; 2],
    announced_loss: u64,
    counted_loss: u64,
}

/// The waits that are missing from the result, in whole or in part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubts {
    pub cut: u64,
    pub unpaired: u64,
}

#[derive(Debug, Default)]
pub struct Waits {
    threads: HashMap<Tid, State>,
    rings: HashMap<Option<Cpu>, Ring>,
    /// In the order in which they finished, each with that time.
    held: VecDeque<(Timestamp, Wait)>,
    /// The start, as long as no record has been lost since.
    watched_since: Option<Moment>,
    has_started: bool,
    is_stopped: bool,
    has_lost_tasks: bool,
    latest: Timestamp,
    /// Since the start. Before it, some CPUs are watched and some are not yet.
    unpaired: u64,
    doubts: Doubts,
}

impl Waits {
    /// Turns must come in time order. Gives a wait that is now final, if there is one.
    pub fn take(&mut self, turn: &Turn) -> Option<Wait> {
        self.latest = self.latest.max(turn.moment.time);
        match turn.step {
            Step::Start => {
                // A thread that exited just now may have its last switch still to come. In a pause, its id
                // may have been given to another.
                self.threads.retain(|_, state| matches!(state, State::Gone) && !self.has_started);
                (self.watched_since, self.has_started) = (Some(turn.moment), true);
                (self.is_stopped, self.unpaired) = (false, 0);
            }
            Step::Stop => self.stop(turn.moment.time),
            Step::Loss(count) => {
                let ring = self.rings.entry(turn.cpu).or_default();
                ring.announced_loss = ring.announced_loss.saturating_add(count);
                let sure_until = ring.switches[0];
                self.lose_sight(sure_until);
            }
            Step::CountedLoss(count) => {
                let ring = self.rings.entry(turn.cpu).or_default();
                ring.counted_loss = ring.counted_loss.saturating_add(count);
            }
            Step::TaskLoss => self.has_lost_tasks = true,
            Step::Cycles(_) => {}
            Step::Found(..) | Step::Woken(_) => self.learn(turn),
            step => {
                if matches!(step, Step::Leave(_) | Step::Return) {
                    let switches = &mut self.rings.entry(turn.cpu).or_default().switches;
                    *switches = [switches[1], turn.moment.time];
                }
                // Zero is the idle task, and a thread that is nearly gone has no id.
                if turn.tid.0 > 0 && !self.is_stopped {
                    self.advance(turn);
                }
            }
        }
        if self.held.len() > HELD { self.release() } else { None }
    }

    /// Ends the waits that are still open, at `end` or at the latest turn.
    pub fn finish(mut self, end: Timestamp, mut charge: impl FnMut(Wait)) -> Doubts {
        self.stop(end.max(self.latest));
        // A ring that took no record after its loss never announced it.
        let silent = self.rings.values().filter(|ring| ring.counted_loss > ring.announced_loss);
        if let Some(sure_until) = silent.map(|ring| ring.switches[1]).min() {
            self.lose_sight(sure_until);
        }
        while !self.held.is_empty() {
            self.release().into_iter().for_each(&mut charge);
        }
        self.doubts
    }

    /// Adds to what is known of a wait that goes on.
    fn learn(&mut self, turn: &Turn) {
        let Some(State::Waiting(wait)) = self.threads.get_mut(&turn.tid) else { return };
        match turn.step {
            Step::Found(chain, blockage) if wait.chain.is_none() => {
                (wait.chain, wait.blockage) = (Some(chain), Some(blockage))
            }
            // The kernel also gives the woken thread's own event a sample, which comes second and lacks user frames.
            Step::Woken(waker) if wait.cause != Cause::Preempted => _ = wait.waker.get_or_insert(waker),
            _ => {}
        }
    }

    fn advance(&mut self, turn: &Turn) {
        let Turn { moment, pid, tid, cpu, step } = *turn;
        let wait = |start, cpu, chain, cause| Wait {
            pid,
            tid,
            cpu,
            start,
            end: moment.time,
            chain,
            cause,
            blockage: None,
            waker: None,
            is_unfinished: false,
            is_cut: false,
        };
        let state = self.threads.get(&tid).copied();
        // One that was seen asleep just after the start may have run until then.
        let missed_return = matches!(state, Some(State::Waiting(wait)) if wait.cause != Cause::Earlier);
        let next = match (step, state) {
            (Step::Birth, _) | (Step::Exec, Some(State::Gone)) => State::Unknown,
            (Step::Exit, _) | (_, Some(State::Gone)) => State::Gone,
            (Step::Asleep, None) => State::Waiting(wait(moment, None, None, Cause::Earlier)),
            (Step::Stack(chain), _) => State::Running(Some(chain)),
            (Step::Leave(cause), Some(State::Running(chain))) => {
                State::Waiting(wait(moment, cpu, chain, cause))
            }
            (Step::Leave(cause), _) => State::Waiting(wait(moment, cpu, None, cause)),
            (Step::Return, state) => {
                match (state, self.watched_since) {
                    (Some(State::Waiting(wait)), _) => self.hold(wait, moment.time),
                    (None, Some(start)) => self.hold(wait(start, None, None, Cause::Earlier), moment.time),
                    (None, None) if self.has_started => self.doubts.cut += 1,
                    (None | Some(State::Running(_)), _) => self.unpaired += 1,
                    _ => {}
                }
                State::Running(None)
            }
            _ => return,
        };
        self.unpaired += u64::from(missed_return && !matches!(step, Step::Return));
        self.threads.insert(tid, next);
    }

    fn hold(&mut self, wait: Wait, end: Timestamp) {
        self.held.push_back((end, Wait { end, ..wait }));
    }

    fn release(&mut self) -> Option<Wait> {
        let (_, wait) = self.held.pop_front()?;
        let is_unsure = self.has_lost_tasks && (wait.is_unfinished || wait.cause == Cause::Earlier);
        self.doubts.cut += u64::from(wait.is_cut || is_unsure);
        (!is_unsure && wait.end > wait.start.time).then_some(wait)
    }

    fn stop(&mut self, time: Timestamp) {
        self.end_open_waits(time, true);
        self.doubts.unpaired += std::mem::take(&mut self.unpaired);
        self.is_stopped = true;
    }

    /// Any thread may have run, unseen, at any time after `sure_until`.
    fn lose_sight(&mut self, sure_until: Timestamp) {
        self.end_open_waits(self.latest, false);
        self.watched_since = None;
        for (_, wait) in self.held.iter_mut().rev().take_while(|(finished, _)| *finished > sure_until) {
            (wait.end, wait.is_cut) = (wait.end.min(sure_until), true);
        }
    }

    fn end_open_waits(&mut self, end: Timestamp, is_unfinished: bool) {
        let mut open = Vec::new();
        for state in self.threads.values_mut().filter(|state| !matches!(state, State::Gone)) {
            if let State::Waiting(wait) = std::mem::replace(state, State::Unknown) {
                open.push(Wait { is_unfinished, ..wait });
            }
        }
        open.sort_unstable_by_key(|wait| wait.tid);
        open.into_iter().for_each(|wait| self.hold(wait, end));
    }
}
