//! The events that the user chose, on their target: the attr and the placement that each has for any purpose.

use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::{Cpu, Event, EventAttr, EventIndex};

use crate::kernel::{ANY_CPU, Kernel};
use crate::optional::REMOVALS;
use crate::spec::{EventSpec, Membership, Origin};
use crate::target::Target;

/// Events and their target. It asks for less each time that it has to [`give_way`](crate::give_way).
#[derive(Debug)]
pub struct Selection<'a> {
    /// Whose work is counted.
    pub target: &'a Target,
    /// Each group's leader is followed by its members.
    pub specs: Vec<EventSpec>,
    /// Sorted. An event of the caller's own is opened on them all.
    pub online_cpus: Vec<Cpu>,
    /// Those that `specs` are opened on.
    pub chosen_cpus: Vec<Cpu>,
    /// Leaves out the threads and children that start later, unless an event's terms ask for them.
    pub no_inherit: bool,
    /// Leaves out the processes that the target has started or will start, but not its threads.
    pub no_descendants: bool,
    /// Sorted. Events on these take the kernel's own point of waking, which suits a ring of any size.
    pub spare_cpus: Vec<Cpu>,
    /// For the first events, in order: the folder of the only cgroup in which each counts.
    pub cgroups: &'a [Option<PathBuf>],
    /// What has been given up so far, for the user.
    pub notes: Vec<String>,
    /// Whether it takes no samples.
    pub(crate) only_counts: bool,
    /// Which of the optional features are given up.
    pub(crate) dropped: [bool; REMOVALS.len()],
}

/// How to open an event, besides its attr.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The selected event that it is, or is a second copy of. `None` for one of the caller's own.
    pub spec: Option<EventIndex>,
    /// For a member of a group: its leader, which comes before it.
    pub leader: Option<EventIndex>,
    /// For `PERF_EVENT_IOC_SET_FILTER`.
    pub filter: Option<CString>,
    /// The only CPUs that its PMU has, as on a hybrid processor.
    pub cpus: Option<Vec<Cpu>>,
    /// The function of a kprobe or the file of a uprobe. The kernel wants its address in `config1`.
    pub probe: Option<CString>,
}

impl<'a> Selection<'a> {
    /// Fails if the target names a CPU that is not online.
    pub fn new(kernel: &impl Kernel, specs: Vec<EventSpec>, target: &'a Target) -> Result<Selection<'a>> {
        let online_cpus = kernel.online_cpus().context("cannot list the CPUs: check that /sys is mounted")?;
        let (chosen_cpus, notes) = (cpus_of(target, &online_cpus)?, Vec::new());
        Ok(Selection {
            target,
            specs,
            online_cpus,
            chosen_cpus,
            no_inherit: false,
            no_descendants: false,
            spare_cpus: Vec::new(),
            cgroups: &[],
            notes,
            only_counts: false,
            dropped: Default::default(),
        })
    }

    /// Opens each event once for a thread, and not once for each CPU. Such events are inherited only if they count.
    pub fn follow_threads(&mut self) {
        (self.online_cpus, self.chosen_cpus) = (vec![ANY_CPU], vec![ANY_CPU]);
    }

    pub(crate) fn follows_threads(&self) -> bool {
        self.chosen_cpus == [ANY_CPU]
    }

    /// `sample` or `count`, for messages.
    pub(crate) fn verb(&self) -> &'static str {
        if self.only_counts { "count" } else { "sample" }
    }

    /// Adds to [`notes`](Self::notes), unless it is there.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// What the event counts, at which levels, and when it starts. It takes no samples.
    pub fn attr(&self, spec: &EventSpec) -> EventAttr {
        let flags = self.target_flags() | spec.flags();
        let mut attr = EventAttr {
            kind: spec.counter.kind,
            precise_ip: spec.precision(),
            flags,
            ..EventAttr::default()
        };
        [attr.config, attr.config1, attr.config2, attr.config3, attr.config4] = spec.counter.configs;
        if let Origin::Breakpoint(access) = spec.counter.origin {
            attr.bp_type = access;
        }
        // A group is inherited as a whole.
        self.set_inheritance(&mut attr.flags, self.should_inherit(&self.group_of(spec)[0]));
        if spec.leader().is_some() {
            attr.flags -= AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
        }
        attr
    }

    /// An event that counts nothing, and is in every thread that any selected event should reach.
    pub fn dummy_attr(&self) -> EventAttr {
        let mut flags = self.target_flags();
        let inherits =
            flags.contains(AttrFlags::INHERIT) || self.specs.iter().any(|spec| self.should_inherit(spec));
        self.set_inheritance(&mut flags, inherits);
        EventAttr { flags, ..EventAttr::dummy() }
    }

    /// Where the selected event at this position goes.
    pub fn placement(&self, index: EventIndex) -> Placement {
        let spec = &self.specs[index.0 as usize];
        Placement {
            spec: Some(index),
            leader: spec.leader(),
            filter: spec.filter.clone(),
            cpus: spec.counter.cpus.clone().filter(|_| !self.follows_threads()),
            probe: match &spec.counter.origin {
                Origin::KernelProbe(function) => function.clone(),
                Origin::UserProbe(path) => Some(path.clone()),
                _ => None,
            },
        }
    }

    /// The event, which must be borrowed from `specs`, with the others of its group.
    pub fn group_of<'s>(&'s self, spec: &'s EventSpec) -> &'s [EventSpec] {
        let leader = match spec.membership {
            Membership::Alone => return std::slice::from_ref(spec),
            Membership::Leader(_) => {
                self.specs.iter().position(|other| std::ptr::eq(other, spec)).unwrap_or(0)
            }
            Membership::Member(leader) => leader.0 as usize,
        };
        let members = self.specs[leader + 1..].iter().take_while(|other| other.leader().is_some()).count();
        &self.specs[leader..=leader + members]
    }

    /// Tells of the first event that cannot follow new threads, although it should.
    pub(crate) fn inheritance_note(&self, events: &[Event]) -> Option<String> {
        let is_denied = |(spec, event): &(&EventSpec, &Event)| {
            self.should_inherit(spec) && !event.attr.flags.contains(AttrFlags::INHERIT)
        };
        let note = "events with :S before Linux 6.12 miss the threads and children that start later: use -a to see those too";
        self.specs
            .iter()
            .zip(events)
            .filter(is_denied)
            .any(|(spec, _)| spec.has('S'))
            .then(|| note.to_owned())
    }

    /// Whether the processes that the target has started already belong to it.
    pub(crate) fn follows_descendants(&self) -> bool {
        !(self.no_inherit || self.no_descendants)
    }

    fn set_inheritance(&self, flags: &mut AttrFlags, inherits: bool) {
        flags.set(AttrFlags::INHERIT, inherits);
        flags.set(AttrFlags::INHERIT_THREAD, inherits && self.no_descendants);
    }

    fn target_flags(&self) -> AttrFlags {
        let inherit = if self.no_inherit { AttrFlags::empty() } else { AttrFlags::INHERIT };
        AttrFlags::DISABLED
            | match self.target {
                Target::Launched(_) => inherit | AttrFlags::ENABLE_ON_EXEC,
                Target::Processes(_) | Target::User(_) => inherit,
                Target::Threads(_) if self.only_counts => inherit,
                Target::Threads(_) | Target::Cpus(_) => AttrFlags::empty(),
            }
    }

    fn should_inherit(&self, spec: &EventSpec) -> bool {
        // The kernel lets no event be mapped that follows its thread and is inherited too.
        !matches!(self.target, Target::Cpus(_))
            && (self.only_counts || !self.follows_threads())
            && spec.overrides.inherit.unwrap_or(self.target_flags().contains(AttrFlags::INHERIT))
    }
}

fn cpus_of(target: &Target, online: &[Cpu]) -> Result<Vec<Cpu>> {
    let Target::Cpus(Some(chosen)) = target else { return Ok(online.to_vec()) };
    if let Some(cpu) = chosen.iter().find(|cpu| online.binary_search(cpu).is_err()) {
        bail!("CPU {cpu} is offline or does not exist: choose from those in /sys/devices/system/cpu/online");
    }
    Ok(chosen.clone())
}
