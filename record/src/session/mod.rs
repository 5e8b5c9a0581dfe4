//! One recording from start to end, as the main thread directs it.

mod summary;

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam::channel::{Receiver, Sender, unbounded};
use perfpipe_common::records::{Comm, Lost, SampleId, Trailer};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Encoder, Metadata, Pid, cache, host};

use crate::cache::{Inbox, Keeper, Kept};
use crate::describe::{Describer, Description};
use crate::events::{self, Descriptor, EventSet, Linux, Source};
use crate::output::{self, Closed, Output};
use crate::plan::Plan;
use crate::readers::{DuplicateFilter, Duties, Findings, Readers, SpareChains, Tally, groups};
use crate::signals::{self, Ending};
use crate::target::Target;
use crate::workload::Workload;

/// The longest that a record waits in a ring, and so about the most that a kill can cost.
const TICK: Duration = Duration::from_millis(200);

/// What other threads tell the main thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Much was written, or writing failed.
    TickNow,
    WorkloadEnded,
    Signal(libc::c_int),
}

/// A recording whose events are running.
struct Session<'a> {
    plan: &'a Plan,
    target: Target,
    metadata: Metadata,
    readers: Readers,
    events: EventSet<Descriptor>,
    output: Output,
    describing: Option<JoinHandle<Result<Description>>>,
    keeper: Option<Keeper>,
    notices: Receiver<Notice>,
    /// Keeps the channel open.
    _notifier: Sender<Notice>,
}

pub fn record(plan: &Plan) -> Result<Ending> {
    let fork = || Workload::fork(&plan.command, output::is_standard_output(&plan.output));
    let mut workload = (!plan.command.is_empty()).then(fork).transpose()?;
    let mut session = Session::start(plan, workload.as_mut())?;
    let cause = session.run();
    // The file is finished first, so that a workload that is slow to end cannot hold it up.
    let (closed, notices) = session.finish()?;
    if closed == Closed::ReaderLeft && !matches!(cause, Some(Notice::Signal(_))) {
        return Ok(Ending::Exit(0));
    }
    // A command that only set the duration, and outlived the target, is ended from here: that is no failure.
    let workload_ending = workload.as_mut().map(Workload::finish).filter(|_| cause.is_some());
    // Ctrl-C reaches the workload too, whose end can be the first to be noticed.
    let signal = cause.into_iter().chain(notices.try_iter()).find_map(|notice| match notice {
        Notice::Signal(signal) => Some(Ending::Signal(signal)),
        Notice::TickNow | Notice::WorkloadEnded => None,
    });
    if let (None, Some(Ending::Signal(signal)), Some(workload)) = (signal, workload_ending, &workload) {
        let name = signal_hook::low_level::signal_name(signal)
            .map_or_else(|| format!("signal {signal}"), String::from);
        plan.verbosity.note(format_args!("`{}` was killed by {name}", workload.program()));
    }
    Ok(signal.or(workload_ending).unwrap_or(Ending::Exit(0)))
}

impl<'a> Session<'a> {
    /// Does all that can fail before it releases the workload, and touches an older output only after that.
    fn start(plan: &'a Plan, workload: Option<&mut Workload>) -> Result<Session<'a>> {
        let launched = workload.as_ref().map(|workload| Target::Launched(workload.pid()));
        let target = plan.target.clone().or(launched).context("there is nothing to record")?;
        let (events, sources) = events::open(&Linux, &plan.request, &target)?;
        let mut metadata = Metadata { events: events.table.clone(), features: host::features() };
        if let Some(clock) = plan.request.clock {
            crate::clock::describe(clock, &mut metadata.features);
        }
        let describer = prepare_describer(plan, &target, events.samples_kernel(), &metadata)?;

        let mut output = Output::create(&plan.output, &metadata)?;
        let (notifier, notices) = unbounded();
        signals::forward(notifier.clone()).context("cannot listen for signals")?;
        let (inbox, maps) = unbounded();
        let readers = start_readers(
            plan,
            &events,
            sources,
            &output,
            plan.keep_binaries.then(|| inbox.clone()),
            &notifier,
        )?;
        match target {
            Target::Launched(pid) => output.append(&name_before_exec(pid)),
            _ => events
                .start_tracking()
                .and_then(|()| events.set_sampling(true, None))
                .context("cannot enable the events")?,
        }
        if let Some(workload) = workload {
            workload.release(notifier.clone())?;
        }
        output.commit();
        output.publish()?;
        let keeper = start_keeper(plan, events.samples_kernel(), (inbox, maps));
        let describe = |describer: Describer| {
            let (mut sink, inline_build_ids) = (output.sink(), plan.build_id_table && output.is_stream());
            let inbox = keeper.as_ref().map(Keeper::inbox);
            thread::Builder::new()
                .name("describe".to_owned())
                .spawn(move || describer.run(&mut sink, inline_build_ids, inbox.as_ref()))
        };
        let describing = describer.map(describe).transpose().context("cannot start a thread")?;
        events.notes.iter().for_each(|note| plan.verbosity.note(note));
        if plan.command.is_empty() {
            plan.verbosity.note(summary::until_when(&target));
        }
        Ok(Session {
            plan,
            target,
            metadata,
            readers,
            events,
            output,
            describing,
            keeper,
            notices,
            _notifier: notifier,
        })
    }

    /// Ticks until something ends the recording. Gives the notice that did, if it was one.
    fn run(&mut self) -> Option<Notice> {
        loop {
            if let Ok(notice @ (Notice::WorkloadEnded | Notice::Signal(_))) = self.notices.recv_timeout(TICK)
            {
                return Some(notice);
            }
            if !self.tick() || self.target.has_ended() {
                return None;
            }
        }
    }

    /// Gives `false` if the recording cannot go on.
    fn tick(&mut self) -> bool {
        let drained = self.readers.drain();
        // A marker lets consumers resolve the samples before it, which they cannot do without the maps.
        if drained && self.describing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.output.end_round();
        }
        self.output.commit();
        drained && !self.output.has_failed()
    }

    /// Stops the events and completes the output. Whatever failed, the output keeps all that it can.
    fn finish(self) -> Result<(Closed, Receiver<Notice>)> {
        let Session {
            plan,
            target,
            mut metadata,
            readers,
            events,
            mut output,
            describing,
            keeper,
            notices,
            ..
        } = self;
        let disabled = events.disable().context("cannot disable the events");
        let (Findings { mut tally, mut build_ids }, read) =
            or_default(readers.stop().context("a reader failed"));
        output.commit();
        let join =
            |thread: JoinHandle<_>| thread.join().unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
        let (description, described) =
            or_default(describing.map_or_else(|| Ok(Description::default()), join));

        store_losses(&events, &mut tally, &mut output);
        // Copying may take a while, and a kill meanwhile must not cost the description.
        output.commit();
        let kept = keeper.map_or_else(Kept::default, Keeper::finish);
        description.build_ids.into_iter().chain(kept.build_ids).for_each(|entry| build_ids.insert(entry));
        if plan.build_id_table && !output.is_stream() {
            build_ids.into_table().iter().for_each(|entry| metadata.features.add_build_id(entry));
        }
        if let Some((first, last)) = tally.span {
            metadata.features.set_sample_time(first, last);
        }
        output.end_round();
        let name = output.name();
        let closed = output.close(&metadata)?;
        disabled.and(read)?;

        if let Closed::Complete { bytes } = closed {
            plan.verbosity.relay(&description.remarks);
            let lines = summary::lines(&tally, &events.sampled_names(), &name, bytes);
            lines.iter().chain(&kept.note).for_each(|line| plan.verbosity.note(line));
        }
        match described
            .with_context(|| format!("{name} lacks the names and maps of what was already running"))
        {
            // A target that ended at once cannot be described, through no fault of anyone's.
            Err(error) if target.has_ended() => plan.verbosity.note(format_args!("{error:#}")),
            result => result?,
        }
        Ok((closed, notices))
    }
}

fn prepare_describer(
    plan: &Plan,
    target: &Target,
    with_kernel: bool,
    metadata: &Metadata,
) -> Result<Option<Describer>> {
    let tasks = plan.describe_tasks.then_some(target);
    match Describer::prepare(tasks, with_kernel, plan.synth_workers, metadata) {
        Err(error) if plan.describe_tasks => Err(anyhow!("{error}, or record with --synth=no")),
        // With --synth=no, the recorder must work on a machine that has no other stage.
        Err(error) => {
            plan.verbosity.note(format_args!("kernel samples will lack names, because {error}"));
            Ok(None)
        }
        prepared => prepared,
    }
}

/// A recording is worth making without the cache too.
fn start_keeper(
    plan: &Plan,
    with_kernel: bool,
    channel: (Inbox, Receiver<Option<Vec<u8>>>),
) -> Option<Keeper> {
    let folder = cache::folder().filter(|_| plan.keep_binaries)?;
    let explain = |error: &std::io::Error| {
        let folder = printable_path(&folder);
        plan.verbosity.note(format_args!(
            "cannot keep the binaries in {folder}: {error}: name another folder in PERF_BUILDID_DIR, or use -N"
        ));
    };
    Keeper::start(&folder, with_kernel, channel).inspect_err(explain).ok()
}

fn start_readers(
    plan: &Plan,
    events: &EventSet<Descriptor>,
    sources: Vec<Source<Descriptor>>,
    output: &Output,
    keeper: Option<Inbox>,
    notifier: &Sender<Notice>,
) -> Result<Readers> {
    let mut cpus: Vec<_> = sources.iter().map(|source| source.cpu).collect();
    cpus.dedup();
    let groups = groups::for_this_machine(&cpus);
    plan.verbosity.detail(summary::opened(events.descriptor_count(), &sources, groups.len()));
    let duplicates = DuplicateFilter::if_needed(&events.table, &events.late_ids);
    let duties = Duties { duplicates, spare_chains: SpareChains::if_needed(&events.table), keeper };
    Readers::start(sources, groups, duties, output, notifier)
        .map_err(|error| anyhow!("cannot start the readers: {error}: check `ulimit -n` and `ulimit -u`"))
}

/// The events start in the middle of the exec, so a sample can precede the new name. This is perf's
/// name for that moment.
fn name_before_exec(pid: Pid) -> Vec<u8> {
    let mut bytes = Vec::new();
    let comm = Comm { pid, tid: pid.main_thread(), name: b"perf-exec", exec: false };
    _ = comm.encode(Trailer::Synthesized, &mut Encoder::native(&mut bytes));
    bytes
}

/// Ends the recording with each event's total loss, as perf does, and corrects the tally by it.
fn store_losses(events: &EventSet<Descriptor>, tally: &mut Tally, output: &mut Output) {
    let (mut bytes, mut totals) = (Vec::new(), Tally::default());
    for loss in events.losses() {
        *totals.lost(events.role_of(loss.event)) += loss.count;
        let trailer = Trailer::Of(
            &events.table[loss.event].attr,
            SampleId { id: Some(loss.id), ..SampleId::default() },
        );
        _ = Lost { id: None, count: loss.count }.encode(trailer, &mut Encoder::native(&mut bytes));
    }
    tally.lost_samples = tally.lost_samples.max(totals.lost_samples);
    tally.lost_tracking = tally.lost_tracking.max(totals.lost_tracking);
    output.append(&bytes);
}

/// Sets an error aside until the output is safe.
fn or_default<T: Default>(result: Result<T>) -> (T, Result<()>) {
    match result {
        Ok(value) => (value, Ok(())),
        Err(error) => (T::default(), Err(error)),
    }
}
