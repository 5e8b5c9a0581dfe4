//! Gathers what happened to each thread, in no order, and the distinct stacks.

use foldhash::HashMap;
use perfpipe_common::abi::{ReadFormat, RecordType};
use perfpipe_common::records::{Comm, Lost, Switch, Task};
use perfpipe_common::{EventIndex, Pid, Record, Tid, Timestamp};

use crate::export::samples::{Resolver, Scope};
use crate::index::{Batch, Chunk};
use crate::model::{Moment, ThreadName};
use crate::profile::FrameId;
use crate::resolve::SampleReader;
use crate::workers::share_out;

const SAMPLES_PER_JOB: usize = 256;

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

pub fn collect(
    batch: &Batch<'_>,
    scope: &Scope<'_>,
    resolvers: &mut [Resolver],
    collectors: &mut [Collector],
) {
    let mut states: Vec<_> = (collectors.iter_mut().zip(resolvers))
        .map(|(collector, resolver)| (collector, resolver, SampleReader::new(batch.index), Vec::new()))
        .collect();
    share_out(&mut states, &batch.chunks, |(collector, resolver, reader, put_off), chunk| {
        let must_wait = scope.shared.library.is_loading_kernel();
        for record in chunk.records().flatten() {
            chunk.read_ahead(&record);
            if record.kind != RecordType::SAMPLE {
                collector.incidents.extend(side_band(&record, chunk, reader, batch, scope));
            } else if must_wait && record.misc.cpu_mode().is_kernel() {
                put_off.push((record, chunk));
            } else {
                collector.add_sample(&record, chunk, reader, resolver, scope);
            }
        }
        scope.request.progress.advance(chunk.bytes.len());
    });
    let put_off: Vec<_> = states.iter_mut().flat_map(|state| std::mem::take(&mut state.3)).collect();
    share_out(&mut states, put_off.chunks(SAMPLES_PER_JOB), |(collector, resolver, reader, _), samples| {
        samples
            .iter()
            .for_each(|(record, chunk)| collector.add_sample(record, chunk, reader, resolver, scope));
    });
}

impl Collector {
    fn add_sample(
        &mut self,
        record: &Record<'_>,
        chunk: &Chunk<'_>,
        reader: &mut SampleReader<'_>,
        resolver: &mut Resolver,
        scope: &Scope<'_>,
    ) {
        reader.read(record, chunk, |hit| {
            let Some(resolved) = resolver.resolve(hit, scope) else { return };
            let next = self.stacks.len() as u32;
            let stack = self.stacks.get(resolved.stack).copied().unwrap_or_else(|| {
                self.stacks.insert(resolved.stack.into(), next);
                next
            });
            self.incidents.push(Incident {
                time: hit.sample.origin.time.unwrap_or_default(),
                moment: hit.moment,
                pid: hit.thread.pid,
                tid: hit.thread.tid,
                name: resolved.name,
                kind: Kind::Sample { event: hit.event, period: hit.period, stack },
            });
        });
    }
}

fn side_band(
    record: &Record<'_>,
    chunk: &Chunk<'_>,
    reader: &mut SampleReader<'_>,
    batch: &Batch<'_>,
    scope: &Scope<'_>,
) -> Option<Incident> {
    use RecordType as T;
    let is_switch = matches!(record.kind, T::SWITCH | T::SWITCH_CPU_WIDE);
    if !is_switch && !matches!(record.kind, T::FORK | T::EXIT | T::COMM | T::LOST | T::LOST_SAMPLES) {
        return None;
    }
    let (events, note) = (&batch.index.metadata.events, reader.read_other(record, chunk)?);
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
            Kind::Lost { event: note.event, count: Lost::decode(record, fields)?.count }
        }
        _ => match Switch::decode(record, fields)? {
            Switch { out: true, preempted, .. } => Kind::LeftCpu { preempted },
            _ => Kind::EnteredCpu,
        },
    };
    let moment = batch.index.model.clock().moment(note.origin.time, chunk.section, record.offset);
    // A thread's birth and death count whatever part of its life is shown.
    let is_shown =
        matches!(kind, Kind::Born | Kind::Exited) || scope.shared.window.admits_time(Some(moment.time));
    let (pid, tid) = task.unwrap_or((Pid::NONE, Tid::NONE));
    is_shown.then_some(Incident { time: moment.time, moment, pid, tid, name: note.name, kind })
}
