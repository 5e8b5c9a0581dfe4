//! The main thread's part in describing: at the start, and again after records of tasks and maps were lost.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use perfpipe_common::Metadata;
use perfpipe_events::{Handle, Target};

use super::{Session, or_default};
use crate::cache::Collector;
use crate::describe::{Describer, Description};
use crate::output::Output;
use crate::plan::Plan;
use crate::unwinding::Unwinder;

/// While losses go on, describing takes no more than one part in this many of the time.
const LARGEST_SHARE: u32 = 4;

/// A description that is being made.
pub struct Describing {
    thread: JoinHandle<Result<Description>>,
    started: Instant,
    pub is_first: bool,
}

impl Describing {
    pub fn start(
        describer: Describer,
        plan: &Plan,
        output: &Output,
        collector: &Collector,
    ) -> Result<Describing> {
        let (mut sink, inbox, is_first) = (output.sink(), collector.inbox(), describer.time.is_none());
        let (inline_build_ids, remembers) =
            (plan.build_id_table && output.is_stream(), plan.flow.rotation.is_some());
        let run = move || describer.run(&mut sink, inline_build_ids, &inbox, remembers);
        let thread = thread::Builder::new().name("perfpipe-tasks".to_owned()).spawn(run);
        Ok(Describing { thread: thread.context("cannot start a thread")?, started: Instant::now(), is_first })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

pub fn prepare(
    plan: &Plan,
    target: &Target,
    with_kernel: bool,
    metadata: &Metadata,
    unwinder: Option<&Unwinder>,
) -> Result<Option<Describer>> {
    let tasks = (plan.describe_tasks || unwinder.is_some()).then_some(target);
    match Describer::prepare(tasks, with_kernel, plan, metadata) {
        Err(error) if plan.describe_tasks => Err(anyhow!("{error}, or record with --synth=no")),
        // With --synth=no, the recorder must work on a machine that has no other stage.
        Err(error) => {
            plan.verbosity.note(format_args!("kernel samples will lack names, because {error}"));
            Ok(None)
        }
        Ok(mut describer) => {
            if let (Some(describer), Some(unwinder)) = (&mut describer, unwinder) {
                (describer.unwinder, describer.withholds_tasks) =
                    (Some(unwinder.inbox.clone()), !plan.describe_tasks);
            }
            Ok(describer)
        }
    }
}

impl<H: Handle> Session<'_, H> {
    pub(super) fn is_describing(&self) -> bool {
        self.describing.as_ref().is_some_and(|describing| !describing.is_finished())
    }

    /// Call it after a drain. A map that was lost would leave its code without names to the end.
    pub(super) fn describe_again_if_needed(&mut self) {
        if self.is_describing() || !self.plan.describe_tasks {
            return;
        }
        self.await_description();
        let is_due = Instant::now() >= self.next_description;
        let Some(time) = is_due.then(|| self.readers.tracking.take_loss()).flatten() else { return };
        let target = match self.target {
            Target::Launched(pid) => &Target::Processes(vec![pid]),
            ref attached => attached,
        };
        let describer =
            prepare(self.plan, target, false, &self.files.ledger.metadata, self.unwinder.as_ref());
        self.describing = describer.ok().flatten().and_then(|mut describer| {
            describer.time = Some(time);
            Describing::start(describer, self.plan, &self.files.output, &self.collector).ok()
        });
    }

    pub(super) fn await_description(&mut self) {
        let Some(Describing { thread, started, is_first }) = self.describing.take() else { return };
        let (description, outcome) =
            or_default(thread.join().unwrap_or_else(|_| Err(anyhow!("its thread panicked"))));
        // A later one is a repair, and the loss is counted whether or not it works.
        if is_first {
            self.described = outcome;
            self.plan.verbosity.relay(&description.remarks);
        } else {
            self.next_description = started + LARGEST_SHARE * description.took.max(Duration::from_millis(10));
        }
        self.files.ledger.history.add(&description.records);
        description.build_ids.into_iter().for_each(|entry| self.files.ledger.build_ids.insert(entry));
    }
}
