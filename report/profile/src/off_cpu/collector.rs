//! A worker's part: adds up the plain samples, finds the records that tell when threads ran, and resolves the
//! stacks that they stopped in.

use std::sync::{Arc, Mutex};

use perfpipe_common::Tid;
use perfpipe_common::abi::{AttrFlags, RecordType};
use perfpipe_common::records::{Comm, Lost, Switch, Task};
use perfpipe_engine::workers::lock;
use perfpipe_engine::{Found, Hit, Resolver, Visit, Visitor};

use super::charges::{Charges, Story};
use super::roles::{Roles, Wakeups};
use super::turns::{Cause, Step, Turn};
use super::wakers::Waker;
use crate::contexts::ContextKey;
use crate::worker::{Adder, Worker};

#[derive(Clone)]
pub struct Collector<'a> {
    pub adder: &'a Adder,
    pub roles: &'a Roles,
    /// The waits that came with their durations.
    pub measured: Arc<Mutex<Charges>>,
}

impl Visitor for Collector<'_> {
    type State = Found<Turn, Worker>;

    fn visit(&self, found: &mut Self::State, mut visit: Visit<'_, '_>) {
        self.adder.add(&mut found.state, &mut visit, |hit| self.roles.counts_plainly(hit));
        // A wait is made of several records, so all waits go to one slice.
        if !visit.scene.filter.slice.is_first() {
            return;
        }
        if !visit.is_sample() {
            found.items.extend(other_turn(&visit, self.roles));
        } else if self.roles.runs_in_cycles
            || visit
                .scene
                .index
                .metadata
                .events
                .owner(visit.record)
                .is_ok_and(|event| self.roles.tells_of_waits(event))
        {
            visit.unfiltered_samples(|hit, resolver| found.items.extend(self.turn(hit, resolver)));
        }
    }
}

impl Collector<'_> {
    fn turn(&self, hit: &Hit<'_>, resolver: &mut Resolver<'_>) -> Option<Turn> {
        let (Adder { dimensions, max_stack, .. }, origin) = (self.adder, hit.sample.origin);
        let is_admitted = resolver.scene.window.admits(origin.time, origin.cpu);
        let mut stack = || resolver.stack_id(hit, *max_stack);
        let (mut tid, wakeups) =
            (hit.thread.tid, self.roles.wakeups.filter(|wakeups| wakeups.event == hit.event));
        let step = if self.roles.is_running(hit) {
            Step::Cycles(hit.period)
        } else if let Some(Wakeups { woken_at, .. }) = wakeups {
            let waker;
            (tid, waker) = Waker::decode(hit, woken_at, stack())?;
            Step::Woken(waker)
        } else if hit.event != self.roles.waiting || hit.thread.tid == Tid(0) {
            return None;
        } else if let Some(blockage) = hit.index.model.blockage_at(tid, hit.moment.time) {
            Step::Found(stack(), blockage)
        } else if !self.roles.is_measured {
            Step::Stack(stack())
        } else {
            let context = ContextKey::of(hit.event, hit.thread, origin.cpu, hit.moment.time, *dimensions);
            let stack = is_admitted.then(stack)?;
            lock(&self.measured).add(context, Story::of_sleep(stack), hit.period, None);
            return None;
        };
        Some(Turn { moment: hit.moment, pid: hit.thread.pid, tid, cpu: origin.cpu, step })
    }
}

fn other_turn(visit: &Visit<'_, '_>, roles: &Roles) -> Option<Turn> {
    use RecordType as T;
    let (record, events) = (visit.record, &visit.scene.index.metadata.events);
    if roles.is_measured || !record.kind.is_from_kernel() {
        return None;
    }
    let (fields, origin) = events.split(record).ok()?;
    let (mut pid, mut tid) = origin.task?;
    let step = match record.kind {
        T::SWITCH | T::SWITCH_CPU_WIDE => match Switch::decode(record, fields)? {
            Switch { out: false, .. } => Step::Return,
            Switch { preempted: true, .. } => Step::Leave(Cause::Preempted),
            Switch { .. } => Step::Leave(Cause::Sleeping),
        },
        T::FORK | T::EXIT => {
            let task = Task::decode(record, fields).filter(|task| !task.synthesized)?;
            (pid, tid) = (task.pid, task.tid);
            if record.kind == T::FORK { Step::Birth } else { Step::Exit }
        }
        T::COMM => Comm::decode(record, fields).filter(|comm| comm.exec).map(|_| Step::Exec)?,
        T::THROTTLE | T::UNTHROTTLE if events.owner(record) != Ok(roles.waiting) => return None,
        T::THROTTLE => Step::Stop,
        T::UNTHROTTLE if tid == Tid::NONE => Step::Start,
        T::UNTHROTTLE => Step::Asleep,
        T::LOST | T::LOST_SAMPLES => match Lost::decode(record, fields)? {
            _ if events[events.owner(record).ok()?].attr.flags.contains(AttrFlags::TASK) => Step::TaskLoss,
            Lost { id: Some(_), count } => Step::Loss(count),
            // With a time, it is the processor's own loss, which costs no switch.
            Lost { count, .. } if origin.time?.0 == 0 => Step::CountedLoss(count),
            Lost { .. } => return None,
        },
        _ => return None,
    };
    let moment = visit.moment(origin.time);
    Some(Turn { moment, pid, tid, cpu: origin.cpu, step })
}
