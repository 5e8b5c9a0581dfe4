//! The flags for which events to sample, and what each sample holds.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use perfpipe_common::abi::{BranchFormat, SampleFormat};
use perfpipe_common::event_names::{GLIMPSES, HEAP, OFF_CPU_SWITCHES, OFF_CPU_WAKEUPS};
use perfpipe_events::catalog::Catalog;
use perfpipe_events::parse::{self, Choice};
use perfpipe_events::values::branch_filter;
use perfpipe_events::{EventSpec, HardwareTrace, Rate, Side, cgroups};

use super::choices::Choices;
use super::presets::{self, Preset};
use super::values;
use crate::sampling::{CallGraph, Method, Request, SampleContents, Snapshot};

const CONTENTS: &str = "What each sample holds";

#[derive(Args, Debug)]
pub struct SamplingArgs {
    #[command(flatten)]
    events: Choices,
    /// Samples a second, or `max` [default: 4000, or 999 with -g]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "How to sample")]
    freq: Option<Rate>,
    /// Fail, instead of slowing down, if the kernel's limit is below the frequency
    #[arg(long, help_heading = "How to sample")]
    strict_freq: bool,
    /// Take a sample every N events
    #[arg(short, long, value_name = "N", value_parser = values::period, conflicts_with = "freq")]
    #[arg(help_heading = "How to sample")]
    count: Option<Rate>,
    /// Record whole stacks, which are unwound while recording and need no frame pointers
    #[arg(short = 'g', help_heading = "How to sample")]
    call_chains: bool,
    /// Record call chains: dwarf is -g; dwarf,SIZE stores SIZE bytes of each stack, to be unwound later; fp[,DEPTH] follows frame pointers only; lbr asks the processor
    #[arg(long, value_name = "METHOD", value_parser = values::call_graph, help_heading = "How to sample")]
    call_graph: Option<CallGraph>,
    /// Leave the kernel's frames out of call chains
    #[arg(long, conflicts_with = "kernel_callchains", help_heading = "How to sample")]
    user_callchains: bool,
    /// Leave user space's frames out of call chains
    #[arg(long, help_heading = "How to sample")]
    kernel_callchains: bool,
    /// Take times from this clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = values::clock, help_heading = "How to sample")]
    clockid: Option<libc::clockid_t>,
    /// The size of each CPU's ring of samples, in pages or with B, K, M or G [default: 1M, more with -g, dwarf or tracepoints, or what fits]; after a comma, that of its ring of hardware trace [default: 4M]
    #[arg(short, long, value_name = "SIZE[,SIZE]", value_parser = values::ring_sizes, help_heading = "How to sample")]
    mmap_pages: Option<[Option<usize>; 2]>,
    /// Keep only the newest hardware trace, and write up to SIZE bytes of each ring on SIGUSR2, on `snapshot`, and with `e` at the end
    #[arg(short = 'S', long, value_name = "[e][SIZE]", value_parser = values::snapshot, help_heading = "How to sample")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "")]
    snapshot: Option<Snapshot>,
    /// Give rings to each thread, and not to each CPU. It implies -i
    #[arg(long, help_heading = "How to sample")]
    per_thread: bool,
    /// Leave out the threads and children that start later, and with -p the children that run already
    #[arg(short = 'i', long, help_heading = "How to sample")]
    no_inherit: bool,
    /// Sample the command or the processes of -p alone, with all their threads
    #[arg(long, help_heading = "What to sample", conflicts_with_all = ["all_cpus", "cpu", "uid"])]
    no_descendants: bool,
    /// Sample all events in user space only
    #[arg(long, conflicts_with = "all_kernel", help_heading = "How to sample")]
    all_user: bool,
    /// Sample all events in the kernel only
    #[arg(long, help_heading = "How to sample")]
    all_kernel: bool,
    /// Also record each context switch
    #[arg(long, help_heading = "How to sample")]
    switch_events: bool,
    /// Also record where threads wait, and for how long. It implies -g, and the default event is cpu-clock
    #[arg(long, help_heading = "How to sample")]
    off_cpu: bool,
    /// With --off-cpu, do not record the stack that ends each wait
    #[arg(long, requires = "off_cpu", help_heading = "How to sample")]
    no_wakers: bool,
    /// Sample the command's allocations, for the bytes that are allocated, live at the peak, and never freed. It implies -g
    #[arg(long, help_heading = "How to sample", conflicts_with_all = ["pid", "tid", "all_cpus", "cpu", "uid", "overwrite", "switch_output", "delay", "control", "call_graph", "clockid", "kernel_callchains", "no_inherit", "no_descendants", "per_thread"])]
    heap: bool,
    /// For `perfpipe stacks`.
    #[arg(long, hide = true, requires = "pid")]
    glimpse: bool,
    /// perf keeps the times only of longer waits. Here every wait has them.
    #[arg(long, hide = true, value_name = "MS", requires = "off_cpu")]
    off_cpu_thresh: Option<u64>,

    /// The last branches taken, of any kind
    #[arg(short, long, conflicts_with = "branch_filter", help_heading = CONTENTS)]
    branch_any: bool,
    /// The last branches of these kinds, such as any_call,u
    #[arg(short = 'j', long, value_name = "KIND,...", value_parser = branch_filter, help_heading = CONTENTS)]
    branch_filter: Option<BranchFormat>,
    /// The address of the data, and where it came from
    #[arg(short, long, help_heading = CONTENTS)]
    data: bool,
    /// The cost that the processor gives the event, such as a latency
    #[arg(short = 'W', long, help_heading = CONTENTS)]
    weight: bool,
    /// The event's raw data, and the CPU
    #[arg(short = 'R', long, help_heading = CONTENTS)]
    raw_samples: bool,
    /// The period, even if it is fixed
    #[arg(short = 'P', long, help_heading = CONTENTS)]
    period: bool,
    /// The CPU
    #[arg(long, help_heading = CONTENTS)]
    sample_cpu: bool,
    /// The registers of user space
    #[arg(long, value_name = "NAME,...", value_parser = values::registers, help_heading = CONTENTS)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    user_regs: Option<u64>,
    /// The registers at the interrupt
    #[arg(short = 'I', long, value_name = "NAME,...", value_parser = values::registers, help_heading = CONTENTS)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    intr_regs: Option<u64>,
}

impl SamplingArgs {
    pub fn request_from(mut self, catalog: &Catalog) -> Result<Request> {
        if self.heap {
            perfpipe_events::values::check_stack_copies()
                .map_err(|_| anyhow!("--heap works on x86_64 and aarch64 only"))?;
            self.add_own_events(&HEAP);
        }
        if self.glimpse {
            self.events.all.push(Choice::Events("cpu-clock".to_owned()));
            self.add_own_events(&[GLIMPSES]);
        }
        if self.off_cpu {
            self.add_off_cpu(catalog);
        }
        let mut events = parse::events(catalog, &self.events.all)?;
        if let Some(time) = events.iter().find(|spec| spec.time().is_some()) {
            bail!(
                "`{}` cannot be sampled: count it with `perfpipe stat`, or sample `cpu-clock`",
                time.name()
            );
        }
        let before_cgroups = self.events.events_before_cgroups(catalog)?.unwrap_or(events.len());
        // Switches happen in the kernel, whichever side the user cares for.
        for spec in events.iter_mut().filter(|spec| !spec.samples_switches() && !spec.samples_wakeups()) {
            spec.side = side(self.all_user, self.all_kernel);
        }
        let (hardware_trace, mut contents) = (self.hardware_trace(catalog, &mut events)?, self.contents());
        // Hardware trace names threads only, and the records of switches say whose they are.
        contents.context_switches |= hardware_trace.is_some();
        ensure!(
            contents.branches.is_empty()
                || !self.call_graph.is_some_and(|call_graph| call_graph.method == Method::Branches),
            "the processor records either branches or calls: use -b or -j with `--call-graph fp` or `dwarf`"
        );
        let call_graph = self.call_graph.or(self.call_chains.then(CallGraph::default));
        // A precise sample's registers are not those of its instruction, which can mislead the unwinder.
        if call_graph.is_some_and(|call_graph| call_graph.method == Method::Unwound) {
            events.iter_mut().for_each(|spec| spec.is_default = false);
        }
        let snapshot_size = self.snapshot.and_then(|snapshot| snapshot.size);
        let fits_snapshot =
            snapshot_size.map(|size| size.max(rustix::param::page_size()).next_power_of_two());
        Ok(Request {
            sections: catalog.sections(&events)?,
            cgroups: cgroups::folders(&self.events.cgroups, events.len(), before_cgroups)?,
            events,
            rate: self.count.or(self.freq).unwrap_or_default(),
            strict_frequency: self.strict_freq,
            call_graph,
            samples_heap: self.heap,
            glimpses: self.glimpse,
            contents,
            clock: self.clockid,
            ring_size: self.mmap_pages.and_then(|[records, _]| records),
            per_thread: self.per_thread,
            hardware_trace,
            aux_ring_size: self.mmap_pages.and_then(|[_, aux]| aux).or(fits_snapshot),
            snapshot: self.snapshot,
            ..Request::default()
        })
    }

    fn hardware_trace(&self, catalog: &Catalog, events: &mut [EventSpec]) -> Result<Option<HardwareTrace>> {
        let ring_size = self.mmap_pages.and_then(|[_, aux]| aux);
        let Some(prepared) = HardwareTrace::prepare(catalog, events, self.per_thread)? else {
            ensure!(
                self.snapshot.is_none(),
                "-S takes snapshots of hardware trace: add `-e cs_etm//`, or for samples use --overwrite"
            );
            ensure!(
                ring_size.is_none(),
                "the second size of -m is for hardware trace: add `-e cs_etm//`, or give one size"
            );
            return Ok(None);
        };
        ensure!(
            self.clockid.is_none(),
            "hardware trace cannot go with {}, because its times follow the kernel's own clock: leave one out",
            if self.off_cpu { "--off-cpu" } else { "-k" }
        );
        let wanted = self.snapshot.and_then(|snapshot| snapshot.size);
        ensure!(
            wanted.zip(ring_size).is_none_or(|(wanted, ring)| wanted <= ring),
            "a snapshot cannot be larger than its ring: lower -S, or raise the second size of -m"
        );
        Ok(Some(prepared))
    }

    /// Adds what the presets record. `sees_recorder` says whether the target includes perfpipe itself.
    pub fn add_presets(&mut self, presets: &[Preset], sees_recorder: bool, catalog: &Catalog) -> Result<()> {
        let mut choices = vec![Choice::Events(presets::event_list(presets, catalog)?)];
        // Writing out one system call takes another, without end.
        choices
            .extend((sees_recorder && presets.contains(&Preset::Trace)).then_some(Choice::ExcludeRecorder));
        self.events.prepend(choices);
        // The kernel's tools read only the kernel's frames, so they need no copies of stacks.
        if !self.call_chains && !self.off_cpu && presets.iter().any(|preset| preset.needs_call_chains()) {
            self.call_graph.get_or_insert(CallGraph { max_depth: 0, method: Method::FramePointers });
        }
        Ok(())
    }

    /// The kernel takes no sample of these. It gives them ids, and tells of the maps that their stacks need.
    fn add_own_events(&mut self, names: &[&str]) {
        self.events.all.extend(
            names.iter().map(|name| Choice::Events(format!("bpf-output/period={},name={name}/u", 1 << 30))),
        );
        (self.call_chains, self.clockid) = (true, Some(libc::CLOCK_MONOTONIC));
    }

    fn add_off_cpu(&mut self, catalog: &Catalog) {
        // Waits are in nanoseconds, and a clock's samples add to them as they are.
        if self.events.all.is_empty() {
            self.events.all.push(Choice::Events("cpu-clock".to_owned()));
        }
        // A software event has no record of branches.
        let method = if self.call_graph.is_some_and(|it| it.method == Method::Branches) {
            ",call-graph=dwarf"
        } else {
            ""
        };
        let event = format!("context-switches/period=1,branch_type=no,name={OFF_CPU_SWITCHES}{method}/");
        self.events.all.push(Choice::Events(event));
        let wakeups = Choice::Events(format!("sched:sched_waking/name={OFF_CPU_WAKEUPS}{method}/"));
        let is_there = !self.no_wakers && parse::events(catalog, std::slice::from_ref(&wakeups)).is_ok();
        self.events.all.extend(is_there.then_some(wakeups));
        (self.call_chains, self.switch_events, self.sample_cpu) = (true, true, true);
        // The recorder stamps the start and the end itself, and cannot read the kernel's own clock.
        self.clockid.get_or_insert(libc::CLOCK_MONOTONIC);
    }

    pub fn has_cgroups(&self) -> bool {
        !self.events.cgroups.is_empty()
    }

    fn contents(&self) -> SampleContents {
        use SampleFormat as F;
        let fields = [
            (self.data, F::ADDR | F::DATA_SRC),
            (self.weight, F::WEIGHT_STRUCT),
            (self.raw_samples, F::RAW | F::CPU),
            (self.period, F::PERIOD),
            (self.sample_cpu, F::CPU),
        ];
        SampleContents {
            fields: fields
                .into_iter()
                .filter_map(|(is_wanted, fields)| is_wanted.then_some(fields))
                .collect(),
            branches: self.branch_filter.or(self.branch_any.then_some(BranchFormat::ANY)).unwrap_or_default(),
            user_registers: self.user_regs.unwrap_or(0),
            interrupt_registers: self.intr_regs.unwrap_or(0),
            chain_side: side(self.user_callchains, self.kernel_callchains),
            context_switches: self.switch_events,
            no_inherit: self.no_inherit || self.per_thread,
            no_descendants: self.no_descendants,
        }
    }
}

fn side(user: bool, kernel: bool) -> Option<Side> {
    user.then_some(Side::User).or(kernel.then_some(Side::Kernel))
}
