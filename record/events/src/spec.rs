//! One event that `-e` names, once its name has been looked up.

use std::ffi::CString;
use std::sync::Arc;

use perfpipe_common::abi::{AttrFlags, BranchFormat, event_type};
use perfpipe_common::event_names::{
    GLIMPSES, HARDWARE_CYCLES, HEAP, OFF_CPU_SWITCHES, OFF_CPU_WAKEUPS, SOFTWARE, SOFTWARE_CPU_CLOCK,
    SOFTWARE_TASK_CLOCK,
};
use perfpipe_common::{Cpu, EventIndex};

const MAX_PRECISION: u8 = 3;
const LEVELS: [(char, AttrFlags); 3] =
    [('u', AttrFlags::EXCLUDE_USER), ('k', AttrFlags::EXCLUDE_KERNEL), ('h', AttrFlags::EXCLUDE_HV)];

/// What the kernel is to count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// The attr's `type`.
    pub kind: u32,
    /// The attr's `config`, `config1` and so on.
    pub configs: [u64; 5],
    /// What kind of source that is, which sysfs alone can tell for most types.
    pub origin: Origin,
    /// The only CPUs that its PMU has.
    pub cpus: Option<Vec<Cpu>>,
}

/// Which part of the machine makes the events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// The kernel's own counts and clocks.
    #[default]
    Software,
    /// The counters of the processor's cores.
    Core,
    /// Any other PMU in sysfs.
    Device,
    /// Arm's trace units, which report every branch and take no samples.
    HardwareTrace,
    /// A fixed place in the kernel, with its format.
    Tracepoint(Arc<Tracepoint>),
    /// With the attr's `bp_type`.
    Breakpoint(u32),
    /// With the function's name, unless it is given by its address.
    KernelProbe(Option<CString>),
    /// With the file's path.
    UserProbe(CString),
    /// No event of the kernel's.
    Time(Time),
}

/// A time that is read from a clock or from the kernel's accounts, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// By the clock on the wall.
    Elapsed,
    /// On a CPU, in user space.
    User,
    /// On a CPU, in the kernel.
    System,
}

/// What sysfs says of an event's counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    /// What a count is multiplied by.
    pub scale: Option<f64>,
    /// What it is then in, such as `Joules`.
    pub name: String,
    /// Whether all CPUs of a package read the same counter.
    pub is_per_package: bool,
    /// Whether it is a level, which no earlier reading is taken from.
    pub is_snapshot: bool,
}

/// The name that was written for an event. It may stand for several, on as many PMUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mention {
    /// How many names were written before it.
    pub number: usize,
    /// Without its modifiers.
    pub text: String,
}

/// A tracepoint, as tracefs describes it.
#[derive(Debug, PartialEq, Eq)]
pub struct Tracepoint {
    /// What comes before the colon, such as `sched`.
    pub system: String,
    pub(crate) name: String,
    pub(crate) id: u64,
    /// The text that says which fields it has, and how to print them.
    pub(crate) format: Vec<u8>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rate {
    /// Whatever suits the event.
    #[default]
    Default,
    /// The highest frequency that the kernel allows.
    Highest,
    /// So many samples a second.
    Frequency(u64),
    /// A sample every so many occurrences.
    Period(u64),
}

/// The kernel or user space: the two halves of a call chain, and where an event can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Above user space: system calls, interrupts and the kernel's threads.
    Kernel,
    /// A program's own code and its libraries.
    User,
}

/// What an event's terms ask for in place of the flags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub(crate) name: Option<String>,
    /// From `period` or `freq`.
    pub rate: Option<Rate>,
    /// The rate that an alias brings. It yields to the user's.
    pub usual_rate: Option<Rate>,
    /// From `call-graph`.
    pub call_graph: Option<ChainMethod>,
    /// From `stack-size`: the bytes of each stack to store.
    pub stack_size: Option<u32>,
    /// From `max-stack`: the most frames in a call chain.
    pub max_stack: Option<u16>,
    pub(crate) inherit: Option<bool>,
    /// From `branch_type`. It is empty for `no`.
    pub branches: Option<BranchFormat>,
    /// The fields and configs that terms have set, if only to zero.
    pub(crate) fields: Vec<String>,
}

/// The values of the term `call-graph`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainMethod {
    /// `no`: this event has no call chains, even if others do.
    None,
    /// `fp`: the kernel walks the stack.
    FramePointers,
    /// `dwarf`: the stack is copied and unwound.
    CopiedStack,
    /// `lbr`: the processor keeps a record of calls.
    BranchRecords,
}

/// An event's place in a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Membership {
    /// It is in no group.
    #[default]
    Alone,
    /// With the group's name, which may be empty.
    Leader(String),
    /// With its leader.
    Member(EventIndex),
}

/// One event to count or to sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    /// The name without its modifiers.
    pub(crate) base_name: String,
    /// The modifiers that follow the name.
    pub(crate) modifiers: String,
    pub(crate) group_modifiers: String,
    /// What `--all-user` or `--all-kernel` chose.
    pub side: Option<Side>,
    /// What the name stands for.
    pub counter: Counter,
    /// Where it comes from.
    pub mention: Mention,
    /// How to show its counts.
    pub unit: Unit,
    /// What its terms ask for.
    pub overrides: Overrides,
    /// Its place in a group.
    pub membership: Membership,
    /// For the kernel, from `--filter` and `--exclude-perf`.
    pub filter: Option<CString>,
    /// How many steps of precision the kernel has refused.
    pub(crate) precision_given_up: u8,
    /// Whether the kernel was left out against the user's wish.
    pub is_restricted: bool,
    /// Whether perfpipe chose the event, and wants the best precision for it.
    pub is_default: bool,
}

impl EventSpec {
    /// What a recording calls it: the term `name`, or else as it was written.
    pub fn name(&self) -> String {
        self.with_modifiers(&self.base_name)
    }

    /// The name that it shares with those of the other PMUs.
    pub fn shared_name(&self) -> String {
        self.with_modifiers(&self.mention.text)
    }

    fn with_modifiers(&self, base: &str) -> String {
        match &self.overrides.name {
            Some(name) => name.clone(),
            // Tools find their tracepoints by the exact name.
            None if self.modifiers.is_empty() || self.tracepoint().is_some() => base.to_owned(),
            None if base.ends_with('/') => format!("{base}{}", self.modifiers),
            None => format!("{base}:{}", self.modifiers),
        }
    }

    /// Whether it or its group has a modifier such as `u` or `S`.
    pub fn has(&self, modifier: char) -> bool {
        self.modifiers.contains(modifier) || self.group_modifiers.contains(modifier)
    }

    /// `None` unless it is a member of a group that another event leads.
    pub fn leader(&self) -> Option<EventIndex> {
        if let Membership::Member(leader) = self.membership { Some(leader) } else { None }
    }

    /// Its format, if it is a tracepoint.
    pub fn tracepoint(&self) -> Option<&Tracepoint> {
        if let Origin::Tracepoint(tracepoint) = &self.counter.origin { Some(tracepoint) } else { None }
    }

    /// Which, if it is `duration_time` or one of its kin.
    pub fn time(&self) -> Option<Time> {
        if let Origin::Time(time) = self.counter.origin { Some(time) } else { None }
    }

    /// Whether it is `cpu-clock` or `task-clock`.
    pub fn is_clock(&self) -> bool {
        self.counter.kind == event_type::SOFTWARE && self.counter.configs[0] <= SOFTWARE_TASK_CLOCK
    }

    /// Whether its PMU belongs to no core, and so counts all that a part of the machine does.
    pub fn is_uncore(&self) -> bool {
        self.counter.origin == Origin::Device && self.counter.cpus.is_some()
    }

    /// Whether it is a probe in the kernel or in a file.
    pub fn is_probe(&self) -> bool {
        matches!(self.counter.origin, Origin::KernelProbe(_) | Origin::UserProbe(_))
    }

    /// Whether it is a probe in a file, or a tracepoint that `perf probe` has defined and that may be one.
    pub(crate) fn may_probe_a_file(&self) -> bool {
        matches!(self.counter.origin, Origin::UserProbe(_))
            || self.tracepoint().is_some_and(|it| String::from_utf8_lossy(&it.format).contains(" __probe_"))
    }

    /// Whether it is `cs_etm`.
    pub fn is_hardware_trace(&self) -> bool {
        self.counter.origin == Origin::HardwareTrace
    }

    /// Whether it passes through the kernel's tracing code, which has filters and fills the raw field.
    pub fn is_tracepoint_or_probe(&self) -> bool {
        self.tracepoint().is_some() || self.is_probe()
    }

    /// Whether each occurrence is of interest, and not just a sample of them.
    pub fn marks_a_place(&self) -> bool {
        self.is_tracepoint_or_probe() || matches!(self.counter.origin, Origin::Breakpoint(_))
    }

    /// Whether it is the event of `--off-cpu`.
    pub fn samples_switches(&self) -> bool {
        self.overrides.name.as_deref() == Some(OFF_CPU_SWITCHES)
    }

    /// Whether it is the event of `--off-cpu` that samples who wakes a thread.
    pub fn samples_wakeups(&self) -> bool {
        self.overrides.name.as_deref() == Some(OFF_CPU_WAKEUPS)
    }

    /// Whether the recorder makes its samples, and the kernel none.
    pub fn is_made_by_recorder(&self) -> bool {
        self.overrides.name.as_deref().is_some_and(|name| name == GLIMPSES || HEAP.contains(&name))
    }

    fn has_chosen_levels(&self) -> bool {
        self.side.is_some() || LEVELS.iter().any(|level| self.has(level.0))
    }

    /// The attr's flags that the modifiers stand for.
    pub(crate) fn flags(&self) -> AttrFlags {
        use AttrFlags as F;
        let mut flags = F::empty();
        if LEVELS.iter().any(|level| self.has(level.0)) {
            flags.extend(LEVELS.into_iter().filter(|level| !self.has(level.0)).map(|level| level.1));
        }
        if let Some(side) = self.side {
            flags.set(F::EXCLUDE_KERNEL, side == Side::User);
            flags.set(F::EXCLUDE_USER, side == Side::Kernel);
        }
        flags.set(F::EXCLUDE_IDLE, self.has('I'));
        flags.set(F::EXCLUDE_HOST, self.has('G') && !self.has('H'));
        // Nothing describes the maps of a virtual machine's guest, so its samples would be nameless.
        // But most devices cannot tell guests apart, and refuse to be asked.
        let leaves_out_guests =
            self.has('H') || !matches!(self.counter.origin, Origin::Device | Origin::HardwareTrace);
        flags.set(F::EXCLUDE_GUEST, leaves_out_guests && !self.has('G'));
        // The kernel schedules a group as a whole, and takes these from its leader only.
        flags.set(F::PINNED, self.has('D') && self.leader().is_none());
        flags.set(F::EXCLUSIVE, self.has('e') && self.leader().is_none());
        flags
    }

    /// Whether its modifiers leave the kernel in.
    pub fn samples_kernel(&self) -> bool {
        !self.flags().contains(AttrFlags::EXCLUDE_KERNEL)
    }

    /// The precision that the user insists on.
    pub(crate) fn least_precision(&self) -> usize {
        self.modifiers.matches('p').count() + self.group_modifiers.matches('p').count()
    }

    fn wants_best_precision(&self) -> bool {
        self.has('P') || (self.is_default && self.counter.origin == Origin::Core)
    }

    pub(crate) fn precision(&self) -> u8 {
        if self.wants_best_precision() {
            MAX_PRECISION - self.precision_given_up
        } else {
            self.least_precision().min(MAX_PRECISION.into()) as u8
        }
    }

    /// Says whether there was any to give up.
    pub(crate) fn lower_precision(&mut self) -> bool {
        let can = self.wants_best_precision() && usize::from(self.precision()) > self.least_precision();
        self.precision_given_up += u8::from(can);
        can
    }

    /// Leaves the kernel out, unless the user chose the levels. Says whether that changed anything.
    pub(crate) fn restrict_to_user_space(&mut self) -> bool {
        // Of the tracepoints, only those of system calls count as user space: the others would stay silent.
        let is_in_kernel = self.is_probe() || self.tracepoint().is_some_and(|it| it.system != "syscalls");
        let is_open = !self.has_chosen_levels() && !is_in_kernel && self.time().is_none();
        if is_open {
            self.modifiers.push('u');
            self.is_restricted = true;
        }
        is_open
    }

    /// Takes the PMU out of a generic event's config. Says whether it had one.
    pub(crate) fn leave_pmu_to_cpu(&mut self) -> bool {
        let is_generic = matches!(self.counter.kind, event_type::HARDWARE | event_type::HW_CACHE);
        let has_pmu = is_generic && self.counter.configs[0] >> 32 != 0 && self.counter.cpus.is_some();
        if has_pmu {
            self.counter.configs[0] &= u64::from(u32::MAX);
        }
        has_pmu
    }

    /// Whether it counts cycles, on any kind of core.
    pub fn is_cycles(&self) -> bool {
        self.counter.kind == event_type::HARDWARE
            && u64::from(self.counter.configs[0] as u32) == HARDWARE_CYCLES
    }

    /// Whether it advances whenever its target runs: cycles, or one of the two clocks.
    pub fn measures_time(&self) -> bool {
        self.is_cycles() || self.is_clock()
    }

    /// Turns cycles into the timer that stands in for them. That of one kind of core keeps to its CPUs.
    pub fn replace_cycles_with_timer(&mut self) {
        let timer = SOFTWARE[SOFTWARE_CPU_CLOCK as usize][0];
        let pmu = self.base_name.split_once('/').filter(|_| self.counter.cpus.is_some());
        self.base_name = pmu.map_or_else(|| timer.to_owned(), |(pmu, _)| format!("{pmu}/{timer}/"));
        let cpus = self.counter.cpus.take();
        self.counter =
            Counter { cpus, ..Counter::new(event_type::SOFTWARE, SOFTWARE_CPU_CLOCK, Origin::Software) };
    }
}

impl Counter {
    pub(crate) fn new(kind: u32, config: u64, origin: Origin) -> Counter {
        Counter { kind, configs: [config, 0, 0, 0, 0], origin, cpus: None }
    }
}
