//! Pairs the scheduler's events: each arrival on a CPU with the wait before it, and with its end.
//!
//! ```text
//! leaves a CPU       is woken      migrates      arrives       leaves
//!      |------------------- wait -------------------|--- run ----|
//!                       |---------- delay ----------|
//!                       |- pre-mig. -|
//! ```

use perfpipe_common::{Cpu, Tid, Timestamp};
use perfpipe_engine::model::Model;

use super::events::{Event, State, Subject, Switch};
use super::tasks::{Each, TaskId, Tasks};
use crate::{Occurrence, Warnings};

/// A task's stay on a CPU. A duration is `None` if the recording does not hold its beginning.
#[derive(Clone, Copy, Debug)]
pub struct Stay {
    pub task: TaskId,
    pub since: Timestamp,
    pub prio: i16,
    /// With the state in which it was spent.
    pub wait: Option<(u64, State)>,
    pub delay: Option<u64>,
    pub pre_migration: u64,
    /// Whether no event before it mentions the task.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Switched {
    pub prev: TaskId,
    /// `None` if the arrival of `prev` is not known.
    pub ended: Option<Stay>,
    pub begun: Stay,
}

#[derive(Clone, Copy, Debug, Default)]
struct Whereabouts {
    is_known: bool,
    running_on: Option<Cpu>,
    left: Option<(Timestamp, State)>,
    ready: Option<Timestamp>,
    migrated: Timestamp,
    /// How many losses there had been when the rest was written.
    losses: u64,
}

#[derive(Debug, Default)]
struct Processor {
    idle: Option<TaskId>,
    stay: Option<Stay>,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub tasks: Tasks,
    whereabouts: Each<Whereabouts>,
    cpus: Each<Processor>,
    losses: u64,
    cut_by_losses: u64,
    without_arrival: u64,
    without_wakeup: u64,
}

impl Tracker {
    #[inline(always)]
    pub fn switch(&mut self, at: &Occurrence<Event>, switch: &Switch, model: &Model) -> Switched {
        let (cpu, now) = (at.cpu.unwrap_or_default(), at.time());
        self.tasks.compare_ids(at.tid, switch.prev.tid);
        let (prev, next) = (self.on_cpu(&switch.prev, at, model), self.on_cpu(&switch.next, at, model));

        let leaving = self.whereabouts(prev);
        let ready = (switch.state == State::RUNNABLE).then_some(now);
        (leaving.is_known, leaving.running_on, leaving.left, leaving.ready) =
            (true, None, Some((now, switch.state)), ready);

        let arriving = self.whereabouts(next);
        let Whereabouts { is_known, left, ready, migrated, .. } = *arriving;
        (arriving.is_known, arriving.running_on, arriving.left, arriving.ready) =
            (true, Some(cpu), None, None);
        let begun = Stay {
            task: next,
            since: now,
            prio: switch.next_prio,
            wait: left.and_then(|(time, state)| Some((now.0.checked_sub(time.0)?, state))),
            delay: ready.and_then(|time| now.0.checked_sub(time.0)),
            pre_migration: ready
                .filter(|_| migrated < now)
                .map_or(0, |time| migrated.0.saturating_sub(time.0)),
            is_first: !is_known,
        };
        self.without_wakeup += u64::from(left.is_some() && ready.is_none() && switch.next.tid != Tid(0));

        let before = self.cpus.at(cpu.0).stay.replace(begun);
        let ended = before.filter(|stay| stay.task == prev && stay.since <= now);
        self.without_arrival += u64::from(before.is_some() && ended.is_none());
        Switched { prev, ended, begun }
    }

    /// A thread that runs, or is ready to, can be woken too, which changes nothing.
    #[inline(always)]
    pub fn wake(
        &mut self,
        at: &Occurrence<Event>,
        subject: &Subject,
        by: Tid,
        is_new: bool,
        model: &Model,
    ) -> TaskId {
        self.tasks.compare_ids(at.tid, by);
        let mut task = self.tasks.find_named(subject, at.moment, model);
        if is_new && self.whereabouts(task).is_known {
            self.tasks.retire(subject.tid);
            task = self.tasks.find_named(subject, at.moment, model);
        }
        let woken = self.whereabouts(task);
        woken.is_known = true;
        if woken.running_on.is_none() {
            woken.ready.get_or_insert(at.time());
        }
        task
    }

    pub fn migrate(&mut self, at: &Occurrence<Event>, subject: &Subject, by: Tid, model: &Model) -> TaskId {
        self.tasks.compare_ids(at.tid, by);
        let task = self.tasks.find_named(subject, at.moment, model);
        self.whereabouts(task).migrated = at.time();
        task
    }

    /// Any CPU may bring a thread's run time up to date, so this also tells where the thread runs.
    #[inline(always)]
    pub fn runner(&mut self, at: &Occurrence<Event>, tid: Tid, model: &Model) -> (TaskId, Option<Cpu>) {
        let task = self.tasks.find(tid, at.moment, model);
        let running = self.whereabouts(task);
        running.is_known = true;
        (task, running.running_on.or(at.cpu))
    }

    /// Any task may have run in the gap, so no wait is paired across it. Stays on other CPUs still are.
    pub fn lose(&mut self, cpu: Option<Cpu>) {
        self.losses += 1;
        let known = self.cpus.iter().count() as u32;
        for number in cpu.map_or(0..known, |cpu| cpu.0..cpu.0.saturating_add(1).min(known)) {
            self.cut_by_losses += u64::from(self.cpus.at(number).stay.take().is_some());
        }
    }

    #[inline(always)]
    fn on_cpu(&mut self, subject: &Subject, at: &Occurrence<Event>, model: &Model) -> TaskId {
        if subject.tid != Tid(0) {
            return self.tasks.find_named(subject, at.moment, model);
        }
        *self.cpus.at(at.cpu.unwrap_or_default().0).idle.get_or_insert_with(|| self.tasks.add_idle())
    }

    #[inline(always)]
    fn whereabouts(&mut self, task: TaskId) -> &mut Whereabouts {
        let known = self.whereabouts.at(task.0);
        if known.losses != self.losses {
            self.cut_by_losses += u64::from(known.left.is_some() || known.ready.is_some());
            *known = Whereabouts { is_known: known.is_known, losses: self.losses, ..Whereabouts::default() };
        }
        known
    }

    pub fn warn(&self, warnings: &mut Warnings) {
        warnings
            .count(self.cut_by_losses, "waits or runs are left out, because events were lost during them");
        warnings.count(
            self.without_arrival,
            "switches end a run whose beginning was not recorded, so its times are left out: \
             `perfpipe sched record` records all threads",
        );
        warnings.count(
            self.without_wakeup,
            "sleeps end with no wake-up recorded during them, so their delays are left out",
        );
        warnings.add_if(
            self.tasks.has_other_ids,
            "the recorder ran in a PID namespace, so threads have the host's ids, and their processes are unknown",
        );
    }
}
