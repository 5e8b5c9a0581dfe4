//! Gathers what happened to each thread, in no order, and the distinct stacks.

use foldhash::HashMap;
use perfpipe_common::abi::{ReadFormat, RecordType};
use perfpipe_common::records::{Comm, Lost, Switch, Task};
use perfpipe_common::{EventIndex, Pid, Tid, Timestamp};
use perfpipe_engine::model::{Moment, ThreadName};
use perfpipe_engine::{FrameId, Visit, Visitor};

/// Something that happened to a thread.
#[derive(Clone, Copy, Debug)]
pub struct Incident {
    /// Zero if it is not known.
    pub time: Timestamp,
    pub moment: Moment,
    pub pid: Pid,
    pub tid: Tid,
    pub name: ThreadName,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `stack` is the collector's number, until it is replaced with a row of the table of stacks.
    Sample {
        event: EventIndex,
        period: u64,
        stack: u32,
    },
    Born,
    Renamed {
        by_exec: bool,
    },
    Exited,
    LeftCpu {
        preempted: bool,
    },
    EnteredCpu,
    Lost {
        event: EventIndex,
        count: u64,
    },
}

impl Incident {
    pub fn is_sample(&self) -> bool {
        matches!(self.kind, Kind::Sample { .. })
    }
}

/// What one worker has found.
#[derive(Default)]
pub struct Collector {
    pub incidents: Vec<Incident>,
    /// Each from its innermost frame outward, with its number.
    pub stacks: HashMap<Box<[FrameId]>, u32>,
}

pub struct Collect;

impl Visitor for Collect {
    type State = Collector;

    #[inline]
    fn visit(&self, Collector { incidents, stacks }: &mut Collector, mut visit: Visit<'_, '_>) {
        if !visit.is_sample() {
            return incidents.extend(side_band(visit));
        }
        visit.samples(|hit, resolver| {
            let event = resolver.scene.filter.joined.leader(hit.event);
            let (name, resolved, next) =
                (resolver.thread_name(hit), resolver.resolve(hit), stacks.len() as u32);
            let stack = stacks.get(resolved.stack).copied().unwrap_or_else(|| {
                stacks.insert(resolved.stack.into(), next);
                next
            });
            incidents.push(Incident {
                time: hit.sample.origin.time.unwrap_or_default(),
                moment: hit.moment,
                pid: hit.thread.pid,
                tid: hit.thread.tid,
                name,
                kind: Kind::Sample { event, period: hit.period, stack },
            });
        });
    }
}

fn side_band(mut visit: Visit<'_, '_>) -> Option<Incident> {
    use RecordType as T;
    let record = visit.record;
    let is_switch = matches!(record.kind, T::SWITCH | T::SWITCH_CPU_WIDE);
    if !is_switch && !matches!(record.kind, T::FORK | T::EXIT | T::COMM | T::LOST | T::LOST_SAMPLES) {
        return None;
    }
    let (events, note) = (&visit.scene.index.metadata.events, visit.note()?);
    let (fields, mut task) = (events.split(record).ok()?.0, note.origin.task);
    let kind = match record.kind {
        T::FORK | T::EXIT => {
            task = Task::decode(record, fields).map(|task| (task.pid, task.tid));
            if record.kind == T::FORK { Kind::Born } else { Kind::Exited }
        }
        T::COMM => {
            let comm = Comm::decode(record, fields)?;
            task = Some((comm.pid, comm.tid));
            Kind::Renamed { by_exec: comm.exec }
        }
        // The recorder's final count, which repeats the LOST records and belongs to no moment.
        T::LOST_SAMPLES if events[note.event].attr.read_format.contains(ReadFormat::LOST) => return None,
        T::LOST | T::LOST_SAMPLES => {
            let event = visit.scene.filter.joined.leader(note.event);
            Kind::Lost { event, count: Lost::decode(record, fields)?.count }
        }
        _ => match Switch::decode(record, fields)? {
            Switch { out: true, preempted, .. } => Kind::LeftCpu { preempted },
            _ => Kind::EnteredCpu,
        },
    };
    let moment = visit.moment(note.origin.time);
    // A thread's birth and death count whatever part of its life is shown.
    let is_shown =
        matches!(kind, Kind::Born | Kind::Exited) || visit.scene.window.admits_time(Some(moment.time));
    let (pid, tid) = task.unwrap_or((Pid::NONE, Tid::NONE));
    is_shown.then_some(Incident { time: moment.time, moment, pid, tid, name: note.name, kind })
}
