//! One try at opening a whole [`Layout`]. A try that fails closes all that it opened.

use std::io;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::{AttrFlags, event_type};
use perfpipe_common::text::{counted, printable};
use perfpipe_common::{Cpu, Event, EventAttr, EventId, EventIndex, Pid, Tid, Uid};

use crate::defined_probes::DefinedProbes;
use crate::keepers::{Instance, Instances};
use crate::kernel::{ANY_CPU, Handle, Kernel, Scope, Site};
use crate::layout::Layout;
use crate::reading::Reading;
use crate::refusal::Refusal;
use crate::selection::Selection;
use crate::set::EventSet;
use crate::target::Target;
use crate::{anchor, cgroups};

/// A process that keeps starting threads never gives the same list twice. But a thread is missed only
/// if its creator had no events yet, so each listing covers one more generation.
const MAX_LISTINGS: usize = 16;
/// `/proc` can skip a thread when another ends during the listing, so one without news proves little.
const QUIET_LISTINGS: usize = 2;
/// How often to begin a group anew on a thread that keeps starting others.
const MAX_REGROUPINGS: usize = 8;

/// How many free descriptors the caller needs in the main table once the events are open.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// With fewer, the try fails.
    pub least: usize,
    /// With fewer, events move to keepers although they fit.
    pub plenty: usize,
}

type Adopt<'a, H> = dyn FnMut(&Instance<H>) -> Result<bool, Refusal> + 'a;

struct Attempt<'a, K: Kernel> {
    kernel: &'a K,
    selection: &'a Selection<'a>,
    layout: &'a Layout,
    events: Vec<Event>,
    instances: Instances<K::Handle>,
    adopt: &'a mut Adopt<'a, K::Handle>,
    /// Whether the thread that is being opened may have these events already.
    is_late: bool,
    late_ids: HashSet<EventId>,
    unsupported: HashSet<EventIndex>,
    /// Whether the user did not name the threads that are being opened, so that some may be left out.
    are_unnamed: bool,
    /// How many of those may not be sampled, and the refusal for the last of them.
    denied: (u64, Option<Refusal>),
    /// The tracepoint that stands for each probe which is inherited, by its selected event.
    tracepoints: HashMap<EventIndex, u64>,
    probes: DefinedProbes,
    /// The attrs to try for each thread's anchor, if it needs one.
    anchors: Option<[EventAttr; 2]>,
}

/// A group that is being opened on one thread and CPU.
struct Group<H> {
    leader: Arc<H>,
    size: usize,
}

/// Opens every event of `layout` on every CPU and thread of the target. They start out disabled.
///
/// `adopt` sees each instance while its descriptor is in the main table, and says whether it must stay there. Any
/// other may move to a keeper, and is then reached only through the [`EventSet`].
pub fn open<K: Kernel>(
    kernel: &K,
    selection: &Selection<'_>,
    layout: &Layout,
    room: Room,
    mut adopt: impl FnMut(&Instance<K::Handle>) -> Result<bool, Refusal>,
) -> Result<EventSet<K::Handle>, Refusal> {
    layout.count_cpus()?;
    let limit = usize::try_from(kernel.raise_descriptor_limit()).unwrap_or(usize::MAX);
    let free = limit.saturating_sub(kernel.descriptors_in_use());
    let selected = selection.specs.iter().zip(&layout.events);
    let mut probes = selected.filter(|(spec, _)| spec.may_probe_a_file()).map(|(_, event)| event.attr.flags);
    let mut attempt = Attempt {
        anchors: probes.find(|flags| flags.contains(AttrFlags::INHERIT)).map(anchor::attrs),
        kernel,
        selection,
        layout,
        events: layout.events.clone(),
        instances: Instances::new(),
        adopt: &mut adopt,
        is_late: false,
        late_ids: HashSet::default(),
        unsupported: HashSet::default(),
        are_unnamed: false,
        denied: (0, None),
        tracepoints: HashMap::default(),
        probes: DefinedProbes::for_at_most(selection.specs.iter().filter(|spec| spec.is_probe()).count()),
    };
    attempt.define_probes()?;
    match selection.target {
        Target::Cpus(_) => _ = attempt.open_thread(None)?,
        Target::Launched(pid) => attempt.open_named_thread(pid.main_thread())?,
        Target::Threads(tids) => tids.iter().try_for_each(|&tid| attempt.open_named_thread(tid))?,
        Target::Processes(pids) => attempt.open_processes(pids)?,
        Target::User(uid) => attempt.open_user(*uid)?,
    }
    let Attempt { events, mut instances, late_ids, unsupported, denied: (denied, _), probes, .. } = attempt;
    if instances.count_in_main_table() + room.plenty > free {
        instances.make_room();
    }
    if instances.count_in_main_table() + room.least > free {
        return Err(out_of_descriptors());
    }
    let denied = (denied > 0).then(|| {
        format!("left out {} with more privileges than this user: run as root", counted(denied, "thread"))
    });
    let notes = selection.notes.iter().cloned().chain(selection.inheritance_note(&events));
    let notes = notes.chain(layout.nowhere.iter().cloned()).chain(denied).collect();
    Ok(EventSet {
        events,
        late_ids,
        unsupported,
        notes,
        hooks: layout.count_hooks(),
        instances,
        members: layout.members(),
        _probes: probes,
    })
}

fn out_of_descriptors() -> Refusal {
    Refusal::Other("open the events", io::Error::from_raw_os_error(libc::EMFILE))
}

fn is_errno(error: &io::Error, errno: i32) -> bool {
    error.raw_os_error() == Some(errno)
}

impl<K: Kernel> Attempt<'_, K> {
    fn open_named_thread(&mut self, tid: Tid) -> Result<(), Refusal> {
        self.open_thread(Some(tid))?.then_some(()).ok_or(Refusal::NoThread(tid))
    }

    fn define_probes(&mut self) -> Result<(), Refusal> {
        for (event, spec) in (0..).map(EventIndex).zip(&self.selection.specs) {
            if !spec.is_probe() || !self.events[event.0 as usize].attr.flags.contains(AttrFlags::INHERIT) {
                continue;
            }
            let id = self.kernel.define_probe(&spec.counter, &mut self.probes).map_err(|error| {
                if error.raw_os_error().is_some() {
                    return Refusal::Open {
                        spec: Some(event),
                        thread: None,
                        cpu: self.layout.cpus[0].0,
                        error,
                    };
                }
                let cause =
                    format!("{error}: run as root on Linux 5.2 or later, or do without it by -a or -i");
                Refusal::Other(
                    "use tracefs, which a probe needs to follow new threads",
                    io::Error::other(cause),
                )
            })?;
            self.tracepoints.insert(event, id);
        }
        Ok(())
    }

    fn open_processes(&mut self, pids: &[Pid]) -> Result<(), Refusal> {
        let of_descendants = |kernel: &K| {
            let threads = kernel.descendants_of(pids).into_iter().map(|pid| kernel.threads_of(pid));
            Ok(threads.collect::<io::Result<Vec<_>>>()?.concat())
        };
        let earlier =
            self.selection.follows_descendants().then(|| of_descendants(self.kernel).unwrap_or_default());
        for &pid in pids {
            self.open_listed(|kernel| kernel.threads_of(pid), None)?
                .then_some(())
                .ok_or(Refusal::NoProcess(pid))?;
        }
        self.are_unnamed = true;
        earlier.map_or(Ok(()), |earlier| {
            self.open_listed(of_descendants, Some(HashSet::from_iter(earlier))).map(drop)
        })
    }

    fn open_user(&mut self, uid: Uid) -> Result<(), Refusal> {
        self.are_unnamed = true;
        if self.open_listed(|kernel| kernel.threads_of_user(uid), None)? {
            return Ok(());
        }
        Err(self.denied.1.take().unwrap_or_else(|| {
            let cause = format!("user {uid} runs no process: start one first, or sample every CPU with -a");
            Refusal::Other("attach", io::Error::other(cause))
        }))
    }

    /// A thread that is born during this has inherited all, some or none of the events, and the kernel
    /// does not tell which. So it gets events of its own, and the caller is told their ids.
    /// `earlier` is a listing from before their ancestors got events. Gives `false` if no thread was there to open.
    fn open_listed(
        &mut self,
        list: impl Fn(&K) -> io::Result<Vec<Tid>>,
        earlier: Option<HashSet<Tid>>,
    ) -> Result<bool, Refusal> {
        let (mut seen, mut any_alive, mut quiet) = (HashSet::default(), false, 0);
        for listing in 0..MAX_LISTINGS {
            let threads = with_room(&mut self.instances, || list(self.kernel))?;
            let mut threads =
                threads.map_err(|error| Refusal::Other("list the threads of a process", error))?;
            // The youngest come last, and may soon hand over to a child that would have no events.
            if listing > 0 {
                threads.reverse();
            }
            quiet += 1;
            for tid in threads.into_iter().filter(|&tid| seen.insert(tid)) {
                quiet = 0;
                self.is_late = earlier.as_ref().map_or(listing > 0, |earlier| !earlier.contains(&tid));
                match self.open_thread(Some(tid)) {
                    Err(refusal) if self.may_pass_over(&refusal) => {
                        self.denied = (self.denied.0 + 1, Some(refusal));
                    }
                    result => any_alive |= result?,
                }
            }
            if quiet == QUIET_LISTINGS {
                break;
            }
        }
        Ok(any_alive)
    }

    /// Users may not sample those of their own processes that have privileges, such as a key agent. If
    /// the event itself is what is denied, no thread gets opened, and the refusal comes up after all.
    fn may_pass_over(&self, refusal: &Refusal) -> bool {
        let Refusal::Open { spec, cpu, error, .. } = refusal else { return false };
        let is_threads_first = self.layout.cpus.first().is_some_and(|(first, events)| {
            first == cpu && events.first().is_some_and(|&event| self.layout.placement(event).spec == *spec)
        });
        self.are_unnamed && is_threads_first && is_errno(error, libc::EACCES)
    }

    /// Opens every event on every CPU. Gives `false` if the thread is gone.
    fn open_thread(&mut self, thread: Option<Tid>) -> Result<bool, Refusal> {
        if let Some(thread) = thread {
            self.open_anchor(thread)?;
        }
        let mut regroupings = 0;
        for (cpu, events) in &self.layout.cpus {
            while let Err(refusal) = self.open_on_cpu(thread, *cpu, events) {
                match &refusal {
                    Refusal::Open { error, .. } if is_errno(error, libc::ESRCH) => return Ok(false),
                    Refusal::Open { spec: Some(event), error, .. }
                        if self.has_lost_its_leader(*event, error) && regroupings < MAX_REGROUPINGS =>
                    {
                        regroupings += 1;
                        self.is_late = true;
                    }
                    _ => return Err(refusal),
                }
            }
        }
        Ok(true)
    }

    /// If the thread cannot have events, those that follow say why.
    fn open_anchor(&mut self, thread: Tid) -> Result<(), Refusal> {
        let site = Site { scope: Scope::Thread(thread), cpu: ANY_CPU, leader: None, probe: None };
        for attr in self.anchors.iter().flatten() {
            if let Ok(handle) = with_room(&mut self.instances, || self.kernel.open(attr, &site))? {
                self.instances.hold(handle);
                break;
            }
        }
        Ok(())
    }

    /// The kernel may swap the events of a thread with those of one that it has just started. It then
    /// refuses a member that it took before, because the leader is now another thread's.
    fn has_lost_its_leader(&self, event: EventIndex, error: &io::Error) -> bool {
        matches!(self.selection.target, Target::Processes(_) | Target::User(_))
            && is_errno(error, libc::EINVAL)
            && self.layout.placement(event).leader.is_some()
    }

    fn open_on_cpu(&mut self, thread: Option<Tid>, cpu: Cpu, events: &[EventIndex]) -> Result<(), Refusal> {
        let mut groups: HashMap<EventIndex, Group<K::Handle>> = HashMap::default();
        for &event in events {
            let placement = self.layout.placement(event);
            if placement.leader.into_iter().chain([event]).any(|event| self.unsupported.contains(&event)) {
                continue;
            }
            let (attr, is_defined) = self.attr_to_open(event, cpu);
            let group = placement.leader.and_then(|leader| groups.get_mut(&leader));
            let spec = placement.spec;
            let scope = match (thread, spec.and_then(|spec| self.selection.cgroups.get(spec.0 as usize))) {
                (Some(tid), _) => Scope::Thread(tid),
                (None, Some(Some(folder))) => Scope::Cgroup(folder),
                (None, _) => Scope::Everything,
            };
            let leader = group.as_ref().map(|group| &*group.leader);
            let site = Site { scope, cpu, leader, probe: placement.probe.as_deref().filter(|_| !is_defined) };
            let handle = with_room(&mut self.instances, || self.kernel.open(&attr, &site))?;
            // A thread can be traced by one event only, and this one has inherited it.
            if self.is_late
                && self.is_hardware_trace(event)
                && handle.as_ref().is_err_and(|it| is_errno(it, libc::EBUSY))
            {
                continue;
            }
            if handle.as_ref().is_err_and(|error| self.is_plainly_missing(&attr, event, error)) {
                self.unsupported.insert(event);
                continue;
            }
            let refusal = |error| {
                cgroups::fault(self.kernel, scope, cpu).unwrap_or(Refusal::Open { spec, thread, cpu, error })
            };
            let handle = Arc::new(handle.map_err(refusal)?);
            let position = group.map_or(0, |group| {
                group.size += 1;
                group.size - 1
            });
            if self.layout.last_member_of(event).is_some() {
                groups.insert(event, Group { leader: Arc::clone(&handle), size: 1 });
            }
            // A leader takes up room in the main table for as long as it is held here.
            groups.retain(|&leader, _| self.layout.last_member_of(leader) > Some(event));
            self.set_filter(&handle, event)?;
            let Event { attr, ids, .. } = &mut self.events[event.0 as usize];
            let id = handle.id().map_err(|error| Refusal::Other("read the id of an event", error))?;
            ids.push(id);
            self.late_ids.extend(self.is_late.then_some(id));
            let reading = Reading { format: attr.read_format, id, position };
            let instance = Instance { handle, event, cpu, thread, reading };
            let is_fixed = (self.adopt)(&instance)?;
            self.instances.push(instance, is_fixed);
        }
        Ok(())
    }

    /// Whether counting goes on without it. Starting over for each such event would take a time that grows with their square.
    fn is_plainly_missing(&self, attr: &EventAttr, event: EventIndex, error: &io::Error) -> bool {
        let is_generic = matches!(attr.kind, event_type::HARDWARE | event_type::HW_CACHE | event_type::RAW);
        let is_plain = is_generic && attr.config >> 32 == 0 && attr.precise_ip == 0;
        self.selection.only_counts
            && is_plain
            && is_errno(error, libc::ENOENT)
            && self.events[event.0 as usize].ids.is_empty()
    }

    /// It differs from the stored one only in how the kernel is to go about it. Also says if it is a defined probe.
    fn attr_to_open(&self, event: EventIndex, cpu: Cpu) -> (EventAttr, bool) {
        let mut attr = self.events[event.0 as usize].attr.clone();
        if self.selection.spare_cpus.binary_search(&cpu).is_ok() {
            attr.wakeup = 0;
        }
        let tracepoint = self.layout.placement(event).spec.and_then(|spec| self.tracepoints.get(&spec));
        if let Some(&id) = tracepoint {
            (attr.kind, attr.config, attr.config1, attr.config2) = (event_type::TRACEPOINT, id, 0, 0);
        }
        (attr, tracepoint.is_some())
    }

    fn is_hardware_trace(&self, event: EventIndex) -> bool {
        self.selection.specs.get(event.0 as usize).is_some_and(|spec| spec.is_hardware_trace())
    }

    fn set_filter(&self, handle: &K::Handle, event: EventIndex) -> Result<(), Refusal> {
        let Some(filter) = &self.layout.placement(event).filter else { return Ok(()) };
        handle.set_filter(filter).map_err(|error| {
            let name = self.events[event.0 as usize].name();
            let fix = if !self.is_hardware_trace(event) {
                "compare it with the fields in the tracepoint's `format` file, under /sys/kernel/tracing/events"
            } else if is_errno(&error, libc::EOPNOTSUPP) && matches!(self.selection.target, Target::Cpus(_)) {
                "a filter with @FILE needs a command, -p or -t, and ranges do not mix with `start` and `stop`"
            } else {
                "use fewer filters, do not mix ranges with `start` and `stop`, and give @FILE unless the kernel \
                 is traced"
            };
            let cause = format!(
                "the kernel refuses `{}` for `{}`: {error}: {fix}",
                printable(filter.as_bytes()),
                printable(&name),
            );
            Refusal::Other("set a filter", io::Error::other(cause))
        })
    }
}

/// Does something that needs a descriptor, and clears the main table if that is what it takes.
fn with_room<H: Handle, T>(
    instances: &mut Instances<H>,
    action: impl Fn() -> io::Result<T>,
) -> Result<io::Result<T>, Refusal> {
    loop {
        match action() {
            Err(error) if is_errno(&error, libc::EMFILE) => {
                instances.make_room().then_some(()).ok_or_else(out_of_descriptors)?;
            }
            result => return Ok(result),
        }
    }
}
