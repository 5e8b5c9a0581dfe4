//! One try at opening a whole [`Setup`]. A try that fails closes all that it opened.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::records::AuxTrace;
use perfpipe_common::text::{counted, printable};
use perfpipe_common::{Cpu, Event, EventId, EventIndex, Pid, Tid};

use super::keepers::{Instance, Instances};
use super::kernel::{Scope, Site};
use super::layout::Layout;
use super::reading::Reading;
use super::{ANY_CPU, EventSet, Forms, Handle, Kernel, Opened, Request, Role, Setup, Source, cgroups};
use crate::ring::Ring;
use crate::target::{Target, Uid};
use crate::trace_ring::TraceRing;

/// A process that keeps starting threads never gives the same list twice. But a thread is missed only
/// if its creator had no events yet, so each listing covers one more generation.
const MAX_LISTINGS: usize = 16;
/// `/proc` can skip a thread when another ends during the listing, so one without news proves little.
const QUIET_LISTINGS: usize = 2;
/// How often to begin a group anew on a thread that keeps starting others.
const MAX_REGROUPINGS: usize = 8;

/// Why a try failed.
#[derive(Debug)]
pub enum Refusal {
    Open {
        event: EventIndex,
        thread: Option<Tid>,
        cpu: Cpu,
        error: io::Error,
    },
    Map(io::Error),
    MapTrace(io::Error),
    NoProcess(Pid),
    NoThread(Tid),
    /// What could not be done, and why.
    Other(&'static str, io::Error),
}

struct Attempt<'a, K: Kernel> {
    kernel: &'a K,
    setup: &'a Setup<'a>,
    request: &'a Request,
    layout: &'a Layout,
    events: Vec<Event>,
    shadowed: Vec<EventIndex>,
    instances: Instances<K::Handle>,
    sources: BTreeMap<RingKey, Source<K::Handle>>,
    /// Whether the thread that is being opened may have these events already.
    is_late: bool,
    late_ids: HashSet<EventId>,
    /// How many of a user's threads may not be sampled, and the refusal for the last of them.
    denied: (u64, Option<Refusal>),
}

/// Events share a ring if they agree in all of this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RingKey {
    cpu: Cpu,
    /// Only for a ring that follows its thread.
    thread: Option<Tid>,
    role: Role,
    traces: bool,
}

/// A group that is being opened on one thread and CPU.
struct Group<H> {
    leader: Arc<H>,
    size: usize,
}

pub fn open_all<K: Kernel>(
    kernel: &K,
    setup: &Setup<'_>,
    request: &Request,
) -> Result<Opened<K::Handle>, Refusal> {
    let events = setup.events();
    let layout = Layout::new(kernel, setup, &events)?;
    let mut attempt = Attempt {
        kernel,
        setup,
        request,
        layout: &layout,
        events,
        shadowed: setup.shadowed(),
        instances: Instances::new(),
        sources: BTreeMap::new(),
        is_late: false,
        late_ids: HashSet::default(),
        denied: (0, None),
    };
    match setup.target {
        Target::Cpus(_) => _ = attempt.open_thread(None)?,
        Target::Launched(pid) => attempt.open_named_thread(pid.main_thread())?,
        Target::Threads(tids) => tids.iter().try_for_each(|&tid| attempt.open_named_thread(tid))?,
        Target::Processes(pids) => pids.iter().try_for_each(|&pid| attempt.open_process(pid))?,
        Target::User(uid) => attempt.open_user(*uid)?,
    }
    let Attempt { events, shadowed, mut instances, sources, late_ids, denied: (denied, _), .. } = attempt;
    if !layout.leaves_plenty(instances.count_in_main_table()) {
        instances.make_room();
    }
    if !layout.leaves_enough(instances.count_in_main_table()) {
        return Err(out_of_descriptors());
    }
    let (members, hooks) = (layout.members(), layout.count_hooks(&events));
    let mut notes = [setup.notes(), layout.notes].concat();
    notes.extend((denied > 0).then(|| {
        format!("left out {} with more privileges than this user: run as root", counted(denied, "thread"))
    }));
    let forms = Arc::new(Forms::new(events, setup.unwound(), shadowed, request.contents.user_registers));
    let set = EventSet { table: forms.stored.clone(), forms, late_ids, notes, instances, members, hooks };
    Ok((set, sources.into_values().collect()))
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

    fn open_process(&mut self, pid: Pid) -> Result<(), Refusal> {
        self.open_listed(|kernel| kernel.threads_of(pid))?.then_some(()).ok_or(Refusal::NoProcess(pid))
    }

    fn open_user(&mut self, uid: Uid) -> Result<(), Refusal> {
        if self.open_listed(|kernel| kernel.threads_of_user(uid))? {
            return Ok(());
        }
        Err(self.denied.1.take().unwrap_or_else(|| {
            let cause = format!("user {uid} runs no process: start one first, or sample every CPU with -a");
            Refusal::Other("attach", io::Error::other(cause))
        }))
    }

    /// A thread that is born during this has inherited all, some or none of the events, and the kernel
    /// does not tell which. So it gets events of its own, and the readers drop what comes twice.
    /// Gives `false` if no thread was there to open.
    fn open_listed(&mut self, list: impl Fn(&K) -> io::Result<Vec<Tid>>) -> Result<bool, Refusal> {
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
                self.is_late = listing > 0;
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
        let Refusal::Open { event, cpu, error, .. } = refusal else { return false };
        let is_threads_first = self
            .layout
            .cpus
            .first()
            .is_some_and(|(first, events)| (first, events.first()) == (cpu, Some(event)));
        matches!(self.setup.target, Target::User(_)) && is_threads_first && is_errno(error, libc::EACCES)
    }

    /// Opens every event on every CPU. Gives `false` if the thread is gone.
    fn open_thread(&mut self, thread: Option<Tid>) -> Result<bool, Refusal> {
        let mut regroupings = 0;
        for (cpu, events) in &self.layout.cpus {
            while let Err(refusal) = self.open_on_cpu(thread, *cpu, events) {
                match &refusal {
                    Refusal::Open { error, .. } if is_errno(error, libc::ESRCH) => return Ok(false),
                    Refusal::Open { event, error, .. }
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

    /// The kernel may swap the events of a thread with those of one that it has just started. It then
    /// refuses a member that it took before, because the leader is now another thread's.
    fn has_lost_its_leader(&self, event: EventIndex, error: &io::Error) -> bool {
        matches!(self.setup.target, Target::Processes(_) | Target::User(_))
            && is_errno(error, libc::EINVAL)
            && self.layout.placement(event).leader.is_some()
    }

    fn open_on_cpu(&mut self, thread: Option<Tid>, cpu: Cpu, events: &[EventIndex]) -> Result<(), Refusal> {
        let mut groups: HashMap<EventIndex, Group<K::Handle>> = HashMap::default();
        for &event in events {
            let (placement, attr) = (self.layout.placement(event), &self.events[event.0 as usize].attr);
            let group = placement.leader.and_then(|leader| groups.get_mut(&leader));
            let original = self.shadowed_by(event).unwrap_or(event);
            let scope = match (thread, self.request.cgroups.get(original.0 as usize)) {
                (Some(tid), _) => Scope::Thread(tid),
                (None, Some(Some(folder))) => Scope::Cgroup(folder),
                (None, _) => Scope::Everything,
            };
            let leader = group.as_ref().map(|group| &*group.leader);
            let site = Site { scope, cpu, leader, probe: placement.probe.as_deref() };
            let handle = with_room(&mut self.instances, || self.kernel.open(attr, &site))?;
            // A thread can be traced by one event only, and this one has inherited it.
            if self.is_late
                && self.traces(event)
                && handle.as_ref().is_err_and(|it| is_errno(it, libc::EBUSY))
            {
                continue;
            }
            let refusal = |error| {
                cgroups::fault(self.kernel, scope, cpu).unwrap_or(Refusal::Open {
                    event: original,
                    thread,
                    cpu,
                    error,
                })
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
            self.connect(handle, event, thread, cpu, position)?;
        }
        Ok(())
    }

    fn shadowed_by(&self, event: EventIndex) -> Option<EventIndex> {
        self.shadowed.get((event.0 as usize).checked_sub(self.events.len() - self.shadowed.len())?).copied()
    }

    fn traces(&self, event: EventIndex) -> bool {
        self.request.trace.as_ref().is_some_and(|trace| trace.event == event)
    }

    fn set_filter(&self, handle: &K::Handle, event: EventIndex) -> Result<(), Refusal> {
        let Some(filter) = &self.layout.placement(event).filter else { return Ok(()) };
        handle.set_filter(filter).map_err(|error| {
            let name = self.events[event.0 as usize].name();
            let fix = if !self.traces(event) {
                "compare it with the fields in the tracepoint's `format` file, under /sys/kernel/tracing/events"
            } else if is_errno(&error, libc::EOPNOTSUPP) && matches!(self.setup.target, Target::Cpus(_)) {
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

    /// The first event of a role on a CPU gets a ring, and the others share it.
    fn connect(
        &mut self,
        handle: Arc<K::Handle>,
        event: EventIndex,
        thread: Option<Tid>,
        cpu: Cpu,
        position: usize,
    ) -> Result<(), Refusal> {
        let (role, traces) = (self.setup.role_of(event), self.traces(event));
        let key = RingKey { cpu, thread: thread.filter(|_| cpu == ANY_CPU), role, traces };
        let is_shadow = self.shadowed_by(event).is_some();
        let owner = self.sources.get(&key).and_then(|source| match &source.copies {
            _ if !is_shadow => Some(&source.owner),
            copies => copies.as_ref().map(|(_, owner)| owner),
        });
        let owns_ring = owner.is_none();
        if let Some(owner) = owner {
            handle.share_ring_of(owner).map_err(|error| Refusal::Other("let events share a ring", error))?;
        } else if let Some(source) = self.sources.get_mut(&key) {
            let ring = handle.map_ring(self.setup.copy_ring, false).map_err(Refusal::Map)?;
            source.copies = Some((ring, Arc::clone(&handle)));
        } else {
            let overwrites = self.events[event.0 as usize].attr.flags.contains(AttrFlags::WRITE_BACKWARD);
            let ring = handle.map_ring(self.setup.ring_size(role), overwrites).map_err(Refusal::Map)?;
            let trace = traces.then(|| self.map_trace_ring(&handle, &ring, thread, cpu)).transpose()?;
            self.sources
                .insert(key, Source { cpu, role, ring, trace, copies: None, owner: Arc::clone(&handle) });
        }
        let Event { attr, ids, .. } = &mut self.events[event.0 as usize];
        let id = handle.id().map_err(|error| Refusal::Other("read the id of an event", error))?;
        ids.push(id);
        self.late_ids.extend(self.is_late.then_some(id));
        let reading = Reading { format: attr.read_format, id, position };
        self.instances.push(Instance { handle, event, cpu, reading }, owns_ring);
        Ok(())
    }

    fn map_trace_ring(
        &self,
        handle: &K::Handle,
        records: &Ring,
        thread: Option<Tid>,
        cpu: Cpu,
    ) -> Result<(AuxTrace, TraceRing), Refusal> {
        let (size, snapshot) =
            (self.setup.trace_ring, self.request.trace.as_ref().and_then(|it| it.snapshot));
        let ring = handle.map_trace_ring(records, size, snapshot.map(|it| it.size.unwrap_or(size)));
        let cpu = Some(cpu).filter(|&cpu| cpu != ANY_CPU);
        // Some versions of perf look a ring up by its number, and others by its CPU.
        let count = || self.sources.keys().filter(|key| key.traces).count() as u32;
        let number = cpu.map_or_else(count, |cpu| cpu.0);
        let label = AuxTrace { ring: number, tid: thread.unwrap_or(Tid::NONE), cpu, ..AuxTrace::default() };
        Ok((label, ring.map_err(Refusal::MapTrace)?))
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
