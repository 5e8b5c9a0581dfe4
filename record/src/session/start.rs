//! Sets a recording up, and starts it.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::records::{Comm, Trailer};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Encoder, Metadata, Pid};
use perfpipe_events::{Kernel, Target};
use perfpipe_heap::Channel;
use perfpipe_runtimes::Runtimes;
use perfpipe_system::{cache, host};

use super::describing::{self, Describing};
use super::files::Files;
use super::marks::Marks;
use super::stills::Stills;
use super::{Session, hardware_trace, or_default, summary, unwinding};
use crate::cache::{Cache, ClaimName, Collector};
use crate::control::Control;
use crate::executions::Executions;
use crate::heap::Heap;
use crate::notice::Notice;
use crate::plan::Plan;
use crate::readers::{DuplicateFilter, Duties, Readers, SpareChains, Tally, TrackingState, Unwinding};
use crate::sampling::{self, Mappable};
use crate::workload::Workload;
use crate::{output, priority, signals};

impl<'a, H: Mappable> Session<'a, H> {
    /// Does all that can fail before it releases the workload, and touches an older output only after that.
    pub(super) fn start(
        kernel: &impl Kernel<Handle = H>,
        plan: &'a Plan,
        control: Option<Control>,
        workload: Option<&mut Workload>,
        heap: Option<Channel>,
    ) -> Result<Self> {
        let launched = workload.as_ref().map(|workload| Target::Launched(workload.pid()));
        let target = plan.target.clone().or(launched).context("there is nothing to record")?;
        let (mut request, cache_limit) = (plan.request.clone(), crate::cache::limit()?);
        let (unwinder, found_unwinder) = or_default(unwinding::start(&mut request, plan, &target));
        if let Some(error) =
            found_unwinder.as_ref().err().filter(|_| request.samples_heap || request.glimpses)
        {
            bail!("the stacks cannot be found, because {}", error.root_cause());
        }
        // Wakers are a bonus for those who may record them.
        let (events, sources) = sampling::open(kernel, &request, &target).or_else(|error| {
            request.events.pop_if(|spec| spec.samples_wakeups()).ok_or(error)?;
            sampling::open(kernel, &request, &target)
        })?;
        let mut metadata = Metadata { events: events.table.clone(), features: host::features() };
        plan.request.describe(&mut metadata);
        if let Some(clock) = plan.request.clock {
            crate::clock::describe(clock, &mut metadata.features);
        }
        let aux_header = hardware_trace::describe(&plan.request, &sources, &mut metadata)?;
        let reads_counters =
            events.table.iter().any(|(_, event)| event.attr.sample_type.contains(SampleFormat::READ));
        ensure!(
            !reads_counters || !(plan.flow.overwrite || plan.flow.rotation.is_some()),
            "`:S` cannot go with --overwrite or --switch-output, because the first sample of each part would \
             carry all that was counted before it: leave one out"
        );
        let describer =
            describing::prepare(plan, &target, events.samples_kernel(), &metadata, unwinder.as_ref())?;

        let mut cpus: Vec<_> = sources.iter().map(|source| source.cpu).collect();
        cpus.dedup();
        let runtimes = unwinder.as_ref().map(|_| Arc::<Runtimes>::default());
        let groups = plan.flow.threads.groups(&cpus, Path::new("/sys/devices/system"), unwinder.is_some());
        if let Some(cpu) = plan.flow.threads.named().find(|cpu| cpus.binary_search(cpu).is_err()) {
            plan.verbosity
                .note(format_args!("--threads names CPU {cpu}, which is offline or does not exist"));
        }
        plan.verbosity.detail(summary::opened(events.set.descriptor_count(), &sources, groups.len()));
        let mut files = Files::create(plan, metadata, groups.len())?;
        aux_header.iter().for_each(|records| files.output.append(records));
        let (notifier, notices) = channel();
        signals::forward(notifier.clone()).context("cannot listen for signals")?;
        let ((inbox, maps), remembers) = (channel(), plan.flow.rotation.is_some());
        let sizes = [plan.flow.most_bytes, plan.flow.rotation.and_then(|rotation| rotation.size)];
        let duties = Duties {
            duplicates: DuplicateFilter::if_needed(&events.table, &events.set.late_ids),
            spare_chains: SpareChains::if_needed(&events.table),
            collector: Some(inbox.clone()),
            tracking: Arc::new(TrackingState::new(matches!(target, Target::Cpus(_)))),
            remembers,
            watched_size: sizes.into_iter().flatten().min().map(u64::from),
            unwinding: unwinder.as_ref().zip(runtimes.clone()).map(|(unwinder, runtimes)| Unwinding {
                runtimes,
                forms: Arc::clone(&events.forms),
                pool: Arc::clone(&unwinder.pool),
                inbox: unwinder.inbox.clone(),
                recent_size: sampling::flight_recorder_size(&request, cpus.len()),
            }),
        };
        let (listener, execs) = channel();
        let executions = Executions {
            reads_lines: plan.command_lines,
            listener: heap.is_some().then_some(listener),
            ..Executions::default()
        };
        let start_stills = |unwinding: &Unwinding| {
            let start =
                |channel| Heap::start(channel, unwinding.holder(), &events.table, execs, notifier.clone());
            anyhow::Ok(Stills {
                holder: unwinding.holder(),
                heap: heap.map(start).transpose()?,
                tally: Tally::default(),
            })
        };
        let stills = duties.unwinding.as_ref().map(start_stills).transpose()?;
        let readers = Readers::start(sources, groups, duties, &files.output, &notifier).map_err(|error| {
            anyhow!("cannot start the readers: {error}: check `ulimit -n` and `ulimit -u`")
        })?;
        if let Some(control) = &control {
            let notifier = notifier.clone();
            control
                .listen(move |command| _ = notifier.send(Notice::Command(command)))
                .context("cannot start a thread")?;
        }

        let mut marks = Marks::if_needed(&events.table, &plan.request, &target);
        if let Target::Launched(pid) = target {
            files.output.append(&name_before_exec(pid));
        } else {
            let started =
                events.start_tracking().and_then(|()| events.set_sampling(!plan.request.starts_off, None));
            started.context("cannot enable the events")?;
            if let Some(marks) = marks.as_mut().filter(|_| !plan.request.starts_off) {
                files.output.append(&marks.start());
            }
        }
        if let Some(workload) = workload {
            workload.release(notifier.clone())?;
            workload.await_exec()?;
        }
        let started = Instant::now();
        files.output.commit();
        let old = ClaimName::of(&output::older_name(&plan.output));
        files.output.publish()?;
        let replaced =
            old.filter(|old| ClaimName::of(&output::older_name(&plan.output)).as_ref() != Some(old));

        let cache = open_cache(plan, cache_limit, events.samples_kernel(), replaced);
        let collector = Collector::start(
            events.table.clone(),
            cache,
            (inbox, maps),
            executions,
            runtimes.clone().map(|runtimes| (runtimes, notifier.clone())),
        )?;
        let describing = describer
            .map(|describer| Describing::start(describer, plan, &files.output, &collector))
            .transpose()?;
        // Only now, because threads and children inherit it.
        unwinder.iter().for_each(|_| _ = priority::raise(None));
        found_unwinder.unwrap_or_else(|error| plan.verbosity.note(format_args!("{error:#}")));
        events.set.notes.iter().for_each(|note| plan.verbosity.note(note));
        if plan.request.starts_off {
            plan.verbosity.note("Events disabled");
        } else if plan.command.is_empty() {
            plan.verbosity.note(summary::until_when(&target));
        }
        Ok(Session {
            plan,
            target,
            readers,
            events,
            files,
            marks,
            is_aux_on: !plan.request.starts_off,
            describing,
            described: Ok(()),
            next_description: started,
            collector,
            unwinder,
            runtimes,
            stills,
            is_hasty: false,
            control,
            schedule: plan.flow.schedule.clone(),
            started,
            notices,
            _notifier: notifier,
        })
    }
}

/// A recording is worth making without the cache too.
fn open_cache(plan: &Plan, limit: u64, with_kernel: bool, replaced: Option<ClaimName>) -> Option<Cache> {
    let folder = cache::folder().filter(|_| plan.keep_binaries)?;
    let explain = |error: &anyhow::Error| {
        let folder = printable_path(&folder);
        plan.verbosity.note(format_args!(
            "cannot keep the binaries in {folder}: {error}: name another folder in PERF_BUILDID_DIR, or use -N"
        ));
    };
    Cache::open(&folder, limit, with_kernel, replaced.map(|name| (name, &*plan.output)))
        .inspect_err(explain)
        .ok()
}

/// The events start in the middle of the exec, so a sample can precede the new name. This is perf's
/// name for that moment.
fn name_before_exec(pid: Pid) -> Vec<u8> {
    let mut bytes = Vec::new();
    let comm = Comm { pid, tid: pid.main_thread(), name: b"perf-exec", exec: false };
    _ = comm.encode(Trailer::Synthesized, &mut Encoder::native(&mut bytes));
    bytes
}
