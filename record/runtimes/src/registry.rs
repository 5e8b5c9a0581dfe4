//! Which process runs which runtime.

use std::fs::File;
use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use perfpipe_common::records::{Language, Mmap};
use perfpipe_common::{Encoder, Pid, Timestamp};
use perfpipe_system::family::PARENT_FIELD;

use crate::binary::Binary;
use crate::memory::Pointer;
use crate::names::{Outbox, lock};
use crate::runtime::{Recogniser, Runtime, unknown};
use crate::{dotnet, hotspot, process, python, v8};

const RECOGNISERS: [Recogniser; 4] =
    [python::RECOGNISER, hotspot::RECOGNISER, v8::RECOGNISER, dotnet::RECOGNISER];
/// Beyond this many files, all are examined anew.
const MOST_FILES: usize = 1 << 16;
/// In place of the time of a map, for a forked child. It is earlier than any exec.
const INHERITED: Timestamp = Timestamp(1);

/// A runtime's binary.
pub(crate) struct Build {
    pub runtime: Box<dyn Runtime>,
    pub language: Language,
    binary: Binary,
}

/// A runtime in one process.
pub(crate) struct Loaded {
    pub build: Arc<Build>,
    pub bias: u64,
    since: Timestamp,
}

/// What all threads of a recorder know of its processes' runtimes.
#[derive(Default)]
pub struct Runtimes {
    /// By the path and the identity of each file that was examined.
    builds: Mutex<HashMap<String, Option<Arc<Build>>>>,
    processes: Mutex<HashMap<Pid, Arc<Loaded>>>,
    languages: Mutex<HashSet<String>>,
    /// It changes with `processes`, and is 0 until the first.
    version: AtomicU64,
    has_fleeting: AtomicBool,
    pub(crate) outbox: Mutex<Outbox>,
}

impl std::fmt::Debug for Runtimes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Runtimes").finish_non_exhaustive()
    }
}

impl Runtimes {
    /// Takes in a map of code. Its file is opened only if it is new.
    pub fn notice_map(&self, map: &Mmap<'_>, time: Timestamp, open: impl FnOnce() -> Option<File>) {
        let key = format!("{:?}{}", map.identity, map.path.escape_ascii());
        let mut builds = lock(&self.builds);
        if !builds.contains_key(&key) {
            let Some(file) = open() else { return };
            if builds.len() == MOST_FILES {
                builds.clear();
            }
            builds.insert(key.clone(), self.examine(&file));
        }
        let Some(build) = builds[&key].clone() else { return };
        let Some(bias) = build.binary.bias(Pointer(map.start.0), map.file_offset) else { return };
        if lock(&self.languages).insert(build.language.name.clone()) {
            _ = build.language.encode(&mut Encoder::native(&mut lock(&self.outbox).records));
        }
        self.has_fleeting.fetch_or(build.runtime.is_fleeting(), Ordering::Relaxed);
        let mut processes = lock(&self.processes);
        // Of two runtimes in one process, the first calls the second.
        let stays = |old: &Arc<Loaded>| {
            old.since > time
                || old.build.language != build.language
                || (old.bias == bias && Arc::ptr_eq(&old.build, &build))
        };
        if !processes.get(&map.pid).is_some_and(|old| stays(old) && old.since != INHERITED) {
            build.runtime.meet(map.pid);
            processes.insert(map.pid, Arc::new(Loaded { build, bias, since: time }));
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Takes in the start of a process.
    pub fn notice_fork(&self, parent: Pid, child: Pid) {
        let mut processes = lock(&self.processes);
        let Some(Loaded { build, bias, .. }) = processes.get(&parent).map(|loaded| &**loaded) else { return };
        if build.runtime.survives_fork() && !processes.contains_key(&child) {
            let inherited = Loaded { build: Arc::clone(build), bias: *bias, since: INHERITED };
            processes.insert(child, Arc::new(inherited));
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Takes in that a process has ended, or has become another program.
    pub fn notice_end(&self, pid: Pid, time: Timestamp) {
        let mut processes = lock(&self.processes);
        if processes.get(&pid).is_some_and(|loaded| loaded.since <= time) {
            let ended = processes.remove(&pid);
            self.version.fetch_add(1, Ordering::Relaxed);
            // Leaving may wait for the process, and the readers of rings need this lock.
            drop(processes);
            ended.inspect(|loaded| loaded.build.runtime.leave(pid));
        }
    }

    /// Whether each sample should be observed before its thread runs on, and so on its own CPU.
    pub fn needs_haste(&self) -> bool {
        self.has_fleeting.load(Ordering::Relaxed)
    }

    /// The records that define the frames of the observations so far, and what the user should be told.
    pub fn take_news(&self) -> (Vec<u8>, Vec<String>) {
        let mut outbox = lock(&self.outbox);
        (take(&mut outbox.records), take(&mut outbox.notes))
    }

    /// Leaves the processes that run on as they were found.
    pub fn finish(&self) {
        let all = take(&mut *lock(&self.processes));
        all.into_iter().for_each(|(pid, loaded)| loaded.build.runtime.leave(pid));
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    pub(crate) fn of(&self, pid: Pid) -> Option<Arc<Loaded>> {
        lock(&self.processes).get(&pid).cloned()
    }

    /// A child can be sampled before the record of its fork has come.
    pub(crate) fn of_newcomer(&self, pid: Pid) -> Option<Arc<Loaded>> {
        self.of(pid).or_else(|| {
            let parent = Pid(process::statistic(pid, PARENT_FIELD)? as i32);
            // After an exec it has nothing of its parent's.
            self.of(parent).filter(|_| process::program(pid) == process::program(parent))?;
            self.notice_fork(parent, pid);
            self.of(pid)
        })
    }

    fn examine(&self, file: &File) -> Option<Arc<Build>> {
        let (kind, binary) = Binary::recognise(file, &RECOGNISERS.map(|recogniser| recogniser.symbols))?;
        let runtime = (RECOGNISERS[kind].recognise)(binary.clone());
        let runtime = runtime.inspect_err(|name| lock(&self.outbox).note(&unknown(name))).ok()?;
        Some(Arc::new(Build { language: runtime.language(), runtime, binary }))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};
    use std::sync::Weak;
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;
    use crate::runtime::Reader;

    /// It survives a fork, as Python does. On leaving, it tells whether the processes could be looked up meanwhile.
    struct StandIn(Weak<Runtimes>, Sender<bool>);

    impl Runtime for StandIn {
        fn language(&self) -> Language {
            Language::new("Stand-in", false, "")
        }

        fn is_fleeting(&self) -> bool {
            false
        }

        fn survives_fork(&self) -> bool {
            true
        }

        fn leave(&self, _: Pid) {
            self.1.send(self.0.upgrade().unwrap().processes.try_lock().is_ok()).unwrap();
        }

        fn reader(&self, _: Pid, _: u64) -> Box<dyn Reader> {
            unreachable!("nothing is sampled")
        }
    }

    fn with_runtime_in(pid: Pid) -> (Arc<Runtimes>, Receiver<bool>) {
        let (runtimes, (sender, leavings)) = (Arc::<Runtimes>::default(), channel());
        let runtime = Box::new(StandIn(Arc::downgrade(&runtimes), sender));
        let build = Arc::new(Build { language: runtime.language(), runtime, binary: Binary::default() });
        lock(&runtimes.processes).insert(pid, Arc::new(Loaded { build, bias: 0, since: Timestamp(2) }));
        (runtimes, leavings)
    }

    #[test]
    fn readers_do_not_wait_while_a_process_is_left() {
        let (runtimes, leavings) = with_runtime_in(Pid(7));
        runtimes.notice_fork(Pid(7), Pid(8));
        runtimes.notice_end(Pid(8), Timestamp(3));
        runtimes.finish();
        assert_eq!(Vec::from_iter(leavings.try_iter()), [true, true]);
    }

    #[test]
    fn a_child_has_its_parents_runtime_only_until_it_runs_another_program() {
        let script = "(read pid rest </proc/self/stat; echo $pid; read go; exec cat); exit";
        let mut shell = Command::new("sh");
        let mut shell =
            shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (parent, child) = (Pid(shell.id() as i32), Pid(lines.next().unwrap().parse().unwrap()));
        let inherits = || with_runtime_in(parent).0.of_newcomer(child).is_some();
        assert!(inherits());

        shell.stdin.as_ref().unwrap().write_all(b"go\nfrom cat\n").unwrap();
        assert_eq!(lines.next().unwrap(), "from cat");
        assert!(!inherits());
        shell.wait().unwrap();
    }
}
