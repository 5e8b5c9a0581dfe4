//! Decodes a sample record, and finds the thread that it hit.

use std::ops::Range;

use perfpipe_common::abi::{CpuMode, RecordType, SampleFormat};
use perfpipe_common::event_names::{OFF_CPU_TIME, SOFTWARE_BPF_OUTPUT};
use perfpipe_common::records::{Reading, Sample, SampleId, SampleTail, Task};
use perfpipe_common::{Cursor, Event, EventAttr, EventIndex, Pid, Record, Tid, VirtAddr};

use crate::index::{Chunk, Index};
use crate::model::{CounterKey, MachineId, Moment, ThreadName, ThreadState};

/// More than the threads that run by turns on the few CPUs of a chunk.
const THREAD_SLOTS: usize = 256;

/// One sample of one event.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// The recording's events, threads and maps.
    pub index: &'a Index,
    /// As it is stored.
    pub record: &'a Record<'a>,
    /// Its fields, up to the callchain.
    pub sample: &'a Sample<'a>,
    /// The event that wrote the record, which for a member of a sampled group is its leader.
    pub attr: &'a EventAttr,
    /// The event that it counts for.
    pub event: EventIndex,
    /// How many occurrences of that event it stands for.
    pub period: u64,
    /// Its place in time order.
    pub moment: Moment,
    /// The privilege level that it hit.
    pub mode: CpuMode,
    /// The thread that it hit, as that was then.
    pub thread: &'a ThreadState,
}

impl<'a> Hit<'a> {
    /// The first of the fields after the callchain. Empty if it is damaged.
    #[inline(always)]
    pub fn raw(&self) -> &'a [u8] {
        let mut fields = Cursor::new(self.sample.tail, self.record.order);
        let size = fields.u32().filter(|_| self.attr.sample_type.contains(SampleFormat::RAW));
        size.and_then(|size| fields.bytes(size.into())).unwrap_or_default()
    }

    /// The fields after the callchain. Empty if they are damaged.
    pub fn tail(&self) -> SampleTail<'a> {
        SampleTail::decode(self.sample, self.record, self.attr).unwrap_or_default()
    }
}

/// A record of the kernel's that is no sample.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    /// As it is stored.
    pub record: &'a Record<'a>,
    /// Its thread, time and CPU.
    pub origin: SampleId,
    /// The event that wrote it.
    pub event: EventIndex,
    /// Of the thread that it is about.
    pub name: ThreadName,
}

/// A worker's way into the samples of one batch. It must not outlive it, because the model then grows.
#[derive(Debug)]
pub struct SampleReader<'a> {
    index: &'a Index,
    threads: Vec<ThreadState>,
}

impl<'a> SampleReader<'a> {
    pub fn new(index: &'a Index) -> Self {
        let nobody = index.model.thread_at(MachineId::Host, Pid::NONE, Tid::NONE, Moment::FIRST);
        SampleReader { index, threads: vec![ThreadState { valid: Range::default(), ..nobody }; THREAD_SLOTS] }
    }

    /// Visits the hits of a SAMPLE record: one, or one for each counter that it read and that has moved.
    /// A malformed record has none; the index has counted it.
    #[inline(always)]
    pub fn read(&mut self, record: &Record<'_>, chunk: &Chunk<'_>, mut visit: impl FnMut(&Hit<'_>)) {
        self.read_record(
            record,
            chunk,
            #[inline(always)]
            |hit| match hit.sample.reading {
                None => visit(hit),
                Some(reading) => visit_counters(hit, reading, &mut visit),
            },
        );
    }

    /// Visits a SAMPLE record as one hit of the event that wrote it, whatever counters it read.
    #[inline(always)]
    pub fn read_record(&mut self, record: &Record<'_>, chunk: &Chunk<'_>, visit: impl FnOnce(&Hit<'_>)) {
        let index = self.index;
        let Ok((event, mut sample)) = index.metadata.events.sample(record) else { return };
        let attr = &index.metadata.events[event].attr;
        let moment = index.model.clock().moment(sample.origin.time, chunk.section, record.offset);
        let mut mode = record.misc.cpu_mode();
        if attr.config == SOFTWARE_BPF_OUTPUT
            && let Some(wait) = unpack_wait(*record, &index.metadata.events[event])
        {
            (sample, mode) = (wait, CpuMode::User);
        }
        let (pid, tid) = sample.origin.task.unwrap_or((Pid::NONE, Tid::NONE));
        let machine = if mode.is_guest() { MachineId::Guest(pid) } else { MachineId::Host };
        let thread = self.thread(machine, pid, tid, moment);
        let period = sample.period.unwrap_or(attr.sample_period);
        visit(&Hit { index, record, sample: &sample, attr, event, period, moment, mode, thread });
    }

    pub fn read_other<'r>(&mut self, record: &'r Record<'r>, chunk: &Chunk<'_>) -> Option<Note<'r>> {
        use RecordType as T;
        let events = &self.index.metadata.events;
        let (mut fields, mut origin) = events.split(record).ok()?;
        let subject = match record.kind {
            T::COMM | T::MMAP | T::MMAP2 | T::NAMESPACES => Some((Pid(fields.i32()?), Tid(fields.i32()?))),
            T::FORK | T::EXIT => Task::decode(record, fields).map(|task| (task.pid, task.tid)),
            _ => None,
        };
        origin.task = origin.task.or(subject);
        let (pid, tid) = subject.or(origin.task).unwrap_or((Pid::NONE, Tid::NONE));
        let moment = self.index.model.clock().moment(origin.time, chunk.section, record.offset);
        let name = self.thread(MachineId::Host, pid, tid, moment).name;
        Some(Note { record, origin, event: events.owner(record).unwrap_or_default(), name })
    }

    #[inline(always)]
    fn thread(&mut self, machine: MachineId, pid: Pid, tid: Tid, moment: Moment) -> &ThreadState {
        let slot = &mut self.threads[tid.0 as usize % THREAD_SLOTS];
        if (slot.tid, slot.pid, slot.machine) != (tid, pid, machine) || !slot.valid.contains(&moment) {
            *slot = self.index.model.thread_at(machine, pid, tid, moment);
        }
        slot
    }
}

#[cold]
fn visit_counters(whole: &Hit<'_>, reading: Reading<'_>, visit: &mut dyn FnMut(&Hit<'_>)) {
    let (events, model) = (&whole.index.metadata.events, &whole.index.model);
    let tid = whole.sample.origin.task.map_or(Tid::NONE, |(_, tid)| tid);
    for counter in reading.counters() {
        let previous = model.previous_count(CounterKey::new(&counter, whole.attr, tid), whole.moment);
        let period = counter.value.saturating_sub(previous);
        let member = counter.id.map_or(Some(whole.event), |id| events.by_id(id));
        member.filter(|_| period > 0).inspect(|&event| visit(&Hit { event, period, ..*whole }));
    }
}

/// Since 6.16, perf's BPF program writes a wait when it is over, in whichever thread runs then. The
/// waiting thread, the duration and the user's stack are in the raw field.
#[cold]
fn unpack_wait<'a>(record: Record<'a>, event: &Event) -> Option<Sample<'a>> {
    if *event.name() != *OFF_CPU_TIME.as_bytes() {
        return None;
    }
    let sample = Sample::decode(&record, &event.attr).ok()?;
    let mut raw = Cursor::new(SampleTail::decode(&sample, &record, &event.attr).ok()?.raw, record.order);
    let (task, period, depth) = (Some((Pid(raw.i32()?), Tid(raw.i32()?))), Some(raw.u64()?), raw.u64()?);
    let callchain = raw.words(depth)?;
    // The first word is the marker of user space.
    let ip = callchain.get(1).map(VirtAddr);
    Some(Sample { origin: SampleId { task, ..sample.origin }, ip, period, callchain, ..sample })
}
