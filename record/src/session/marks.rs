//! For `--off-cpu`: the records that say when switches were being watched.
//!
//! A waiting thread writes nothing, so without these no reader could tell how long a wait lasted that
//! the start or the end of the recording cut. They are UNTHROTTLE and THROTTLE records of the event that
//! samples switches: every reader of the format knows them, and the kernel never throttles that event.

use perfpipe_common::abi::RecordType;
use perfpipe_common::event_names::OFF_CPU_SWITCHES;
use perfpipe_common::records::{SampleId, Throttle, Trailer};
use perfpipe_common::{Encoder, Event, EventIndex, EventTable, Pid, Tid, Timestamp};
use perfpipe_events::target::{is_asleep, process_of, threads_of};
use perfpipe_events::{Kernel, Linux, Target};

use crate::clock;
use crate::sampling::Request;

const EVERY_THREAD: (Pid, Tid) = (Pid::NONE, Tid::NONE);

pub struct Marks {
    pub index: EventIndex,
    event: Event,
    clock: libc::clockid_t,
    /// The target, if all of its threads are sure to have the event.
    watched: Option<Target>,
    has_descendants: bool,
    is_on: bool,
    /// Those threads, until their stacks are looked for.
    pub sleepers: Vec<(Pid, Tid)>,
}

impl Marks {
    pub fn if_needed(table: &EventTable, request: &Request, target: &Target) -> Option<Marks> {
        let (index, event) = table.iter().find(|(_, event)| *event.name() == *OFF_CPU_SWITCHES.as_bytes())?;
        Some(Marks {
            index,
            event: event.clone(),
            clock: request.clock?,
            watched: (!request.contents.no_inherit || matches!(target, Target::Threads(_)))
                .then(|| target.clone()),
            sleepers: Vec::new(),
            has_descendants: !request.contents.no_descendants,
            // The exec turns these on, and nothing waits from before it.
            is_on: matches!(target, Target::Launched(_)) && !request.starts_off,
        })
    }

    /// Call it after the event is enabled. It also names the threads that sleep already, and may never wake.
    pub fn start(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if !std::mem::replace(&mut self.is_on, true) {
            let time = clock::kernel_time(self.clock);
            let mut sleepers =
                self.watched.as_ref().map(|target| threads(target, self.has_descendants)).unwrap_or_default();
            sleepers.retain(|&(_, tid)| is_asleep(tid));
            for &task in [EVERY_THREAD].iter().chain(&sleepers) {
                self.encode(RecordType::UNTHROTTLE, task, time, &mut bytes);
            }
            self.sleepers = sleepers;
        }
        bytes
    }

    /// Call it before the event is disabled.
    pub fn stop(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if std::mem::take(&mut self.is_on) {
            self.encode(RecordType::THROTTLE, EVERY_THREAD, clock::kernel_time(self.clock), &mut bytes);
        }
        bytes
    }

    fn encode(&self, kind: RecordType, task: (Pid, Tid), time: Timestamp, bytes: &mut Vec<u8>) {
        let id = self.event.ids.first().copied().unwrap_or_default();
        let origin = SampleId { task: Some(task), time: Some(time), id: Some(id), ..SampleId::default() };
        let trailer = Trailer::Of(&self.event.attr, origin);
        _ = Throttle { time, id, stream_id: id.0 }.encode(kind, trailer, &mut Encoder::native(bytes));
    }
}

/// None for a user or for whole CPUs: most threads of a machine sleep for good, and would bury the others.
pub fn threads(target: &Target, has_descendants: bool) -> Vec<(Pid, Tid)> {
    let of_family = |pids: &[Pid]| {
        let descendants = if has_descendants { Linux.descendants_of(pids) } else { Vec::new() };
        let family = [pids, &descendants].concat();
        let of_process =
            |pid: Pid| threads_of(pid).unwrap_or_default().into_iter().map(move |tid| (pid, tid));
        family.into_iter().flat_map(of_process).collect()
    };
    match target {
        Target::Launched(pid) => of_family(&[*pid]),
        Target::Processes(pids) => of_family(pids),
        Target::Threads(tids) => tids.iter().filter_map(|&tid| Some((process_of(tid)?, tid))).collect(),
        Target::User(_) | Target::Cpus(_) => Vec::new(),
    }
}
