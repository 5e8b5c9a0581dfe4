//! One try at opening a whole [`Setup`]. A try that fails closes all that it opened.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::{Cpu, Event, EventId, EventIndex, Pid, Tid};

use super::{EventSet, Handle, Instance, Kernel, Opened, Role, Setup, Source};
use crate::target::Target;

/// A process that keeps starting threads never gives the same list twice. But a thread is missed only
/// if its creator had no events yet, so each listing covers one more generation.
const MAX_LISTINGS: usize = 8;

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
    NoProcess(Pid),
    NoThread(Tid),
    /// What could not be done, and why.
    Other(&'static str, io::Error),
}

struct Attempt<'a, K: Kernel> {
    kernel: &'a K,
    setup: &'a Setup<'a>,
    events: Vec<Event>,
    instances: Vec<Instance<K::Handle>>,
    sources: BTreeMap<(Cpu, Role), Source<K::Handle>>,
    late_ids: HashSet<EventId>,
}

pub fn open_all<K: Kernel>(kernel: &K, setup: &Setup<'_>) -> Result<Opened<K::Handle>, Refusal> {
    let mut attempt = Attempt {
        kernel,
        setup,
        events: setup.events(),
        instances: Vec::new(),
        sources: BTreeMap::new(),
        late_ids: HashSet::default(),
    };
    match setup.target {
        Target::Cpus(_) => _ = attempt.open_thread(None)?,
        Target::Launched(pid) => attempt.open_named_thread(pid.main_thread())?,
        Target::Threads(tids) => tids.iter().try_for_each(|&tid| attempt.open_named_thread(tid))?,
        Target::Processes(pids) => pids.iter().try_for_each(|&pid| attempt.open_process(pid))?,
    }
    let Attempt { events, instances, sources, late_ids, .. } = attempt;
    let set = EventSet { table: events.into_iter().collect(), late_ids, notes: setup.notes(), instances };
    Ok((set, sources.into_values().collect()))
}

impl<K: Kernel> Attempt<'_, K> {
    fn open_named_thread(&mut self, tid: Tid) -> Result<(), Refusal> {
        self.open_thread(Some(tid))?.then_some(()).ok_or(Refusal::NoThread(tid))
    }

    /// A thread that is born during this has inherited all, some or none of the events, and the kernel
    /// does not tell which. So it gets events of its own, and the readers drop what comes twice.
    fn open_process(&mut self, pid: Pid) -> Result<(), Refusal> {
        let (mut seen, mut any_alive) = (HashSet::default(), false);
        for listing in 0..MAX_LISTINGS {
            let threads = self.kernel.threads_of(pid);
            let mut threads =
                threads.map_err(|error| Refusal::Other("list the threads of a process", error))?;
            threads.retain(|&tid| seen.insert(tid));
            if threads.is_empty() {
                break;
            }
            let first = self.instances.len();
            for tid in threads {
                any_alive |= self.open_thread(Some(tid))?;
            }
            if listing > 0 {
                self.late_ids.extend(self.instances[first..].iter().map(|instance| instance.id));
            }
        }
        any_alive.then_some(()).ok_or(Refusal::NoProcess(pid))
    }

    /// Opens every event on every CPU. Gives `false` if the thread is gone.
    fn open_thread(&mut self, thread: Option<Tid>) -> Result<bool, Refusal> {
        for &cpu in &self.setup.online_cpus {
            let is_sampled = self.setup.sampled_cpus.contains(&cpu);
            for event in (0..self.events.len() as u32).map(EventIndex) {
                if !is_sampled && self.setup.role_of(event) == Role::Samples {
                    continue;
                }
                match self.kernel.open(&self.events[event.0 as usize].attr, thread, cpu) {
                    Ok(handle) => self.connect(Arc::new(handle), event, cpu)?,
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(false),
                    Err(error) => return Err(Refusal::Open { event, thread, cpu, error }),
                }
            }
        }
        Ok(true)
    }

    /// The first event of a role on a CPU gets a ring, and the others share it.
    fn connect(&mut self, handle: Arc<K::Handle>, event: EventIndex, cpu: Cpu) -> Result<(), Refusal> {
        let role = self.setup.role_of(event);
        if let Some(source) = self.sources.get(&(cpu, role)) {
            handle
                .share_ring_of(&source.owner)
                .map_err(|error| Refusal::Other("let events share a ring", error))?;
        } else {
            let overwrites = self.events[event.0 as usize].attr.flags.contains(AttrFlags::WRITE_BACKWARD);
            let ring = handle.map_ring(self.setup.ring_size(role), overwrites).map_err(Refusal::Map)?;
            self.sources.insert((cpu, role), Source { cpu, role, ring, owner: Arc::clone(&handle) });
        }
        let id = handle.id().map_err(|error| Refusal::Other("read the id of an event", error))?;
        self.events[event.0 as usize].ids.push(id);
        self.instances.push(Instance { handle, event, id });
        Ok(())
    }
}
