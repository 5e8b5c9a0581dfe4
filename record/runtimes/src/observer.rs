//! One thread's readers, for all processes.

use std::sync::Arc;

use foldhash::HashMap;
use perfpipe_common::Pid;
use perfpipe_common::records::Observation;

use crate::memory::{Blocks, Memory, ProcessMemory, View};
use crate::names::{Names, lock};
use crate::registry::{Loaded, Runtimes};
use crate::runtime::Reader;
use crate::sample::Sample;

/// Beyond this many processes, it starts over.
const MOST_PROCESSES: usize = 1 << 14;

/// Observes samples. Each thread has its own, so it takes no lock for what it has met before.
pub struct Observer {
    runtimes: Arc<Runtimes>,
    version: u64,
    readers: HashMap<Pid, Option<Watched>>,
    blocks: Blocks,
}

struct Watched {
    loaded: Arc<Loaded>,
    reader: Box<dyn Reader>,
}

impl std::fmt::Debug for Observer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl Observer {
    /// It has met no process yet.
    pub fn new(runtimes: Arc<Runtimes>) -> Observer {
        Observer { runtimes, version: 0, readers: HashMap::default(), blocks: Blocks::default() }
    }

    /// Whether any process has had a runtime.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.runtimes.version() > 0
    }

    /// Whether a process has one.
    pub fn has_runtime(&self, pid: Pid) -> bool {
        self.has_work() && self.runtimes.of(pid).is_some()
    }

    /// `None` if the sample has only native frames.
    pub fn observe(&mut self, sample: &Sample<'_>) -> Option<Observation> {
        let memory = ProcessMemory::of(sample.pid, sample.tid);
        let observation = self.observe_in(sample, &memory);
        if memory.was_denied() {
            let language = &self.readers.insert(sample.pid, None)??.loaded.build.language.name;
            lock(&self.runtimes.outbox).note(&format!(
                "stacks lack their {language} frames, because the process's memory may not be read: start it \
                 with perfpipe, run as root, or set kernel.yama.ptrace_scope=0"
            ));
            return None;
        }
        observation
    }

    /// The same, with any memory in place of the process's.
    pub fn observe_in(&mut self, sample: &Sample<'_>, memory: &dyn Memory) -> Option<Observation> {
        let (runtimes, pid) = (&*self.runtimes, sample.pid);
        if std::mem::replace(&mut self.version, runtimes.version()) != self.version {
            let is_current = |pid, watched: &Watched| {
                runtimes.of(pid).is_some_and(|now| Arc::ptr_eq(&now, &watched.loaded))
            };
            self.readers
                .retain(|&pid, watched| watched.as_ref().is_some_and(|watched| is_current(pid, watched)));
        }
        if self.readers.len() == MOST_PROCESSES {
            self.readers.clear();
        }
        let watch =
            |loaded: Arc<Loaded>| Watched { reader: loaded.build.runtime.reader(pid, loaded.bias), loaded };
        let Watched { loaded, reader } =
            self.readers.entry(pid).or_insert_with(|| runtimes.of_newcomer(pid).map(watch)).as_mut()?;
        let names = &mut Names { outbox: &runtimes.outbox, language: &loaded.build.language.name, pid };
        reader.observe(sample, &mut View::new(memory, &mut self.blocks), names)
    }
}
