//! Deals what happened out to threads and processes, each from its birth to its exit.

use foldhash::HashMap;
use perfpipe_common::{Pid, Tid, Timestamp};
use perfpipe_engine::model::{Model, ThreadName};

use super::collect::{Incident, Kind};

/// One owner of a tid.
#[derive(Debug)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    /// How many had its tid before.
    pub generation: u32,
    /// The position of its process's first thread.
    pub leader: usize,
    /// The last that it had.
    name: ThreadName,
    /// Zero if it was before the recording.
    pub born: Timestamp,
    pub exited: Option<Timestamp>,
    /// Positions in the list of all, in time order.
    pub incidents: Vec<usize>,
    pub samples: usize,
}

impl Thread {
    pub fn name(&self, model: &Model) -> String {
        model.name(self.name).into_owned()
    }

    /// The viewer tells threads and processes apart by nothing but their ids.
    pub fn unique(&self, id: i32) -> String {
        if self.generation == 0 { id.to_string() } else { format!("{id}.{}", self.generation) }
    }
}

#[derive(Default)]
struct Threads {
    all: Vec<Thread>,
    living: HashMap<Tid, usize>,
}

/// Every thread that the `incidents` tell of, which are in time order.
pub fn deal_out(incidents: &[Incident]) -> Vec<Thread> {
    let (mut threads, mut losses) = (Threads::default(), Vec::new());
    for (position, incident) in incidents.iter().enumerate() {
        let Incident { pid, tid, time, .. } = *incident;
        if let Kind::Lost { .. } = incident.kind {
            losses.push((position, threads.living.get(&tid).copied()));
            continue;
        }
        let is_birth = matches!(incident.kind, Kind::Born) && time.0 != 0;
        let number = if is_birth { threads.start(pid, tid, time) } else { threads.find(pid, tid) };
        let thread = &mut threads.all[number];
        if !matches!(incident.name, ThreadName::Unknown(_)) {
            thread.name = incident.name;
        }
        match incident.kind {
            Kind::Born => {}
            Kind::Exited => thread.exited = Some(time).filter(|time| time.0 != 0),
            _ => {
                thread.samples += usize::from(incident.is_sample());
                // A thread goes on for a moment after it says that it exits.
                thread.exited = thread.exited.map(|exited| exited.max(time));
                thread.incidents.push(position);
            }
        }
    }
    // A loss is that of a whole ring. It shows on the thread that next wrote there, or else on the busiest.
    let mut threads = threads.all;
    if let Some(busiest) = (0..threads.len()).max_by_key(|&number| threads[number].samples) {
        for (position, writer) in losses {
            let shown = writer.filter(|&writer| threads[writer].samples > 0).unwrap_or(busiest);
            threads[shown].incidents.push(position);
        }
        threads.iter_mut().for_each(|thread| thread.incidents.sort());
    }
    threads
}

impl Threads {
    fn find(&mut self, pid: Pid, tid: Tid) -> usize {
        let known = self.living.get(&tid).copied().filter(|&number| self.all[number].pid == pid);
        known.unwrap_or_else(|| self.start(pid, tid, Timestamp(0)))
    }

    fn start(&mut self, pid: Pid, tid: Tid, born: Timestamp) -> usize {
        let leader =
            if tid == pid.main_thread() { self.all.len() } else { self.find(pid, pid.main_thread()) };
        let number = self.all.len();
        let generation =
            self.living.insert(tid, number).map_or(0, |earlier| self.all[earlier].generation + 1);
        let (name, incidents) = (ThreadName::Unknown(tid), Vec::new());
        self.all.push(Thread {
            pid,
            tid,
            generation,
            leader,
            name,
            born,
            exited: None,
            incidents,
            samples: 0,
        });
        number
    }
}
