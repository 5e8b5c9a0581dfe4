//! One recording from start to end, as the main thread directs it.

mod commands;
mod describing;
mod files;
mod hardware_trace;
#[cfg(test)]
mod hardware_trace_tests;
mod marks;
mod runtimes;
mod start;
mod stills;
mod summary;
mod unwinding;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use describing::Describing;
use files::Files;
use marks::Marks;
use perfpipe_events::{Handle, Linux, Target};
use perfpipe_heap::Channel;
use perfpipe_runtimes::Runtimes;
use stills::Stills;

use crate::cache::{ClaimName, Collector};
use crate::control::{Command, Control};
use crate::heap::preload;
use crate::messages::size;
use crate::notice::Notice;
use crate::output::{self, Closed};
use crate::plan::Plan;
use crate::readers::Readers;
use crate::sampling::SampledEvents;
use crate::schedule::Schedule;
use crate::signals::{self, Ending};
use crate::unwinding::Unwinder;
use crate::workload::Workload;

/// The longest that a record waits in a ring, and so about the most that a kill can cost.
const TICK: Duration = Duration::from_millis(200);

/// A recording whose events are running.
struct Session<'a, H> {
    plan: &'a Plan,
    target: Target,
    readers: Readers,
    events: SampledEvents<H>,
    files: Files<'a>,
    marks: Option<Marks>,
    /// Whether the user wants hardware trace at this moment.
    is_aux_on: bool,
    describing: Option<Describing>,
    /// How the first one went, once it is over.
    described: Result<()>,
    /// The earliest time for another.
    next_description: Instant,
    collector: Collector,
    unwinder: Option<Unwinder>,
    runtimes: Option<Arc<Runtimes>>,
    /// There whenever the unwinder is.
    stills: Option<Stills>,
    /// Whether each sample wakes its reader.
    is_hasty: bool,
    control: Option<Control>,
    schedule: Schedule,
    started: Instant,
    notices: Receiver<Notice>,
    /// Keeps the channel open.
    _notifier: Sender<Notice>,
}

pub fn record(plan: &Plan) -> Result<Ending> {
    let control = plan.flow.control.as_ref().map(Control::open).transpose()?;
    output::withhold_from_children(&plan.output);
    let heap = plan
        .request
        .samples_heap
        .then(Channel::new)
        .transpose()
        .context("cannot share memory with the command")?;
    let variables = heap.as_ref().map(preload::environment).transpose()?.unwrap_or_default();
    let stdout = output::is_standard_output(&plan.output).then_some(rustix::stdio::stderr());
    let fork = || Workload::fork(&plan.command, &variables, stdout);
    let mut workload = (!plan.command.is_empty()).then(fork).transpose()?;
    signals::ignore_harmless();
    let mut session = Session::start(&Linux, plan, control, workload.as_mut(), heap)?;
    let (cause, ran) =
        or_default(if plan.request.glimpses { session.glimpse().map(|()| None) } else { session.run() });
    // The file is finished first, so that a workload that is slow to end cannot hold it up.
    let (closed, notices) = session.finish(cause == Some(Notice::Command(Command::Stop)))?;
    ran?;
    if closed == Closed::ReaderLeft && !matches!(cause, Some(Notice::Signal(_))) {
        return Ok(Ending::Exit(0));
    }
    // A command that outlived the recording is ended from here: that is no failure.
    let ended_it = matches!(cause, Some(Notice::WorkloadEnded | Notice::Signal(_)));
    let workload_ending = workload.as_mut().map(Workload::finish).filter(|_| ended_it);
    // Ctrl-C reaches the workload too, whose end can be the first to be noticed.
    let signal = cause.into_iter().chain(notices).find_map(|notice| match notice {
        Notice::Signal(signal) => Some(Ending::Signal(signal)),
        _ => None,
    });
    if let (None, Some(ending), Some(workload)) = (signal, workload_ending, &workload) {
        workload.obituary(ending).inspect(|note| plan.verbosity.note(note));
    }
    Ok(signal.or(workload_ending).unwrap_or(Ending::Exit(0)))
}

impl<H: Handle> Session<'_, H> {
    /// Ticks until something ends the recording. Gives the notice that did, if it was one.
    fn run(&mut self) -> Result<Option<Notice>> {
        loop {
            let change = self.schedule.next_change().map(|time| time.saturating_sub(self.started.elapsed()));
            let soonest = [change, self.files.time_to_switch(), self.time_to_unwind()];
            let patience = soonest.into_iter().flatten().fold(TICK, Duration::min);
            match self.notices.recv_timeout(patience).unwrap_or(Notice::TickNow) {
                notice @ (Notice::WorkloadEnded | Notice::Signal(_) | Notice::Command(Command::Stop)) => {
                    return Ok(Some(notice));
                }
                Notice::Command(command) => {
                    self.obey(&command)?;
                    self.control.iter().for_each(Control::acknowledge);
                }
                Notice::Dump => self.dump()?,
                Notice::TickNow => {}
            }
            while let Some(on) = self.schedule.take_due(self.started.elapsed()) {
                self.set_sampling(on, None)?;
            }
            self.flush()?;
            if self.files.output.has_failed() || self.target.has_ended() {
                return Ok(None);
            }
            if let Some(most) = self.plan.flow.most_bytes.filter(|most| self.files.total_size() >= most.get())
            {
                self.plan.verbosity.note(format_args!("stopping at the --max-size of {}", size(most.get())));
                return Ok(None);
            }
            if self.files.time_to_switch() == Some(Duration::ZERO) {
                self.dump()?;
            }
        }
    }

    /// Puts all that the rings hold in the output, where a kill cannot cost it.
    fn flush(&mut self) -> Result<()> {
        self.hasten_readers_if_needed();
        self.drain()?;
        self.resume_aux()?;
        self.describe_again_if_needed();
        // A pipe's reader looks at a map one round later, and must know its file by then.
        let are_files_known = self.collector.poll(|answer| self.files.take(answer));
        // A flight recorder's samples are older than the records that were written meanwhile.
        if are_files_known && !self.plan.flow.overwrite {
            self.end_round();
        }
        self.files.output.commit();
        Ok(())
    }

    /// A marker lets consumers resolve the samples before it, which they cannot do without the maps. The
    /// samples of the heap's peak and leaks come last, with the times of their allocations.
    fn end_round(&mut self) {
        if !self.is_describing() && !self.plan.request.samples_heap {
            self.files.output.end_round();
        }
    }

    /// Writes what a flight recorder holds, and starts the next file if there is to be more than one.
    fn dump(&mut self) -> Result<()> {
        if self.plan.request.snapshot.is_some() {
            return self.snapshot_aux();
        }
        if self.unwinder.is_some() {
            self.await_description();
            self.drain()?;
        }
        if self.plan.flow.overwrite {
            ensure!(self.readers.snapshot(), "a reader failed");
            self.await_description();
            self.collector.catch_up(|answer| self.files.take(answer));
            self.end_round();
            self.files.output.commit();
        }
        if self.plan.flow.rotation.is_some() {
            self.await_description();
            let own =
                self.stills.as_mut().map(|stills| std::mem::take(&mut stills.tally)).unwrap_or_default();
            self.files.switch(&self.readers, own, &self.events, &mut self.collector)?;
        } else if self.plan.flow.overwrite {
            self.plan.verbosity.note(format_args!("wrote a snapshot to {}", self.files.output.name()));
        }
        Ok(())
    }

    /// Stops the events and completes the output. Whatever failed, the output keeps all that it can.
    /// Also gives the notices that have come meanwhile.
    fn finish(mut self, was_told_to: bool) -> Result<(Closed, Vec<Notice>)> {
        if self.unwinder.is_some() && self.marks.as_ref().is_some_and(|marks| !marks.sleepers.is_empty()) {
            self.await_description();
            // A reader that fails says why when it is stopped.
            _ = self.find_sleepers();
        }
        self.marks.iter_mut().for_each(|marks| self.files.output.append(&marks.stop()));
        let disabled = self.events.disable().context("cannot disable the events");
        if self.plan.request.snapshot.is_some_and(|it| it.at_exit) {
            // A reader that fails says why when it is stopped.
            self.readers.snapshot();
        }
        let unwound = self.finish_unwinding();
        let ((mut findings, totals), read) = or_default(self.readers.stop().context("a reader failed"));
        self.files.output.commit();
        self.await_description();
        self.collector.catch_up(|answer| self.files.take(answer));
        self.finish_heap();
        self.stills.iter().for_each(|stills| findings.tally.add(&stills.tally));
        self.files.output.commit();

        let Session { plan, target, events, files, described, collector, control, notices, .. } = self;
        let Files { output, mut ledger, .. } = files;
        totals
            .iter()
            .enumerate()
            .for_each(|(number, own)| plan.verbosity.detail(summary::reader(number, own)));
        let name = output.name();
        let closed = ledger.close(output, findings, &events, read.is_ok() && unwound.is_ok());
        control.iter().filter(|_| was_told_to).for_each(Control::acknowledge);
        // Rotated files have other names, and any of them may need the builds.
        let recording = ClaimName::of(&plan.output).filter(|_| !plan.flow.stamps_names);
        collector.finish(recording, ledger.build_ids.has_vdso_32, plan.verbosity);
        let closed = closed?;
        disabled.and(read).and(unwound)?;

        match described
            .with_context(|| format!("{name} lacks the names and maps of what was already running"))
        {
            // A target that ended at once cannot be described, through no fault of anyone's.
            Err(error) if target.has_ended() => plan.verbosity.note(format_args!("{error:#}")),
            result => result?,
        }
        events.closing_note().inspect(|note| plan.verbosity.note(note));
        Ok((closed, notices.try_iter().collect()))
    }
}

/// Sets an error aside until the output is safe.
fn or_default<T: Default>(result: Result<T>) -> (T, Result<()>) {
    match result {
        Ok(value) => (value, Ok(())),
        Err(error) => (T::default(), Err(error)),
    }
}
