//! Plays the kernel's part on the rings of a [`FakeKernel`], with the offsets of `perf_event_open(2)`.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use perfpipe_common::records::{Aux, SampleId, Trailer};
use perfpipe_common::{Cpu, Encoder, EventAttr, Pid, Tid, Timestamp};
use perfpipe_events::ANY_CPU;

use super::kernel::{FakeEvent, FakeKernel};

const AUX_HEAD: usize = 1056;
const AUX_TAIL: usize = 1064;
const AUX_OFFSET: usize = 1072;
const AUX_SIZE: usize = 1080;

/// A thread on a CPU at a moment.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub cpu: Cpu,
    pub tid: Tid,
    pub time: u64,
}

impl FakeKernel {
    /// Writes a record as the event that traces does, or else as the one that tracks maps.
    pub fn report(&self, has_aux: bool, at: Moment, write: impl FnOnce(Trailer<'_>, &mut Encoder<'_>)) {
        self.with_event(has_aux, at, |event, origin| {
            let (mut bytes, attr): (_, &EventAttr) = (Vec::new(), &event.attr);
            write(Trailer::Of(attr, origin), &mut Encoder::native(&mut bytes));
            event.memory.as_mut().unwrap().1.produce(&bytes);
        });
    }

    /// Adds one stretch of trace. Gives `false` if the event is off, or goes off because there is no room.
    pub fn write_aux(&self, at: Moment, bytes: &[u8], flags: u64) -> bool {
        let aux = self.with_event(true, at, |event, _| {
            let (file, ring) = event.memory.as_ref().filter(|_| event.is_on)?;
            let [head, tail, offset, size] =
                [AUX_HEAD, AUX_TAIL, AUX_OFFSET, AUX_SIZE].map(|place| ring.position(place).load(SeqCst));
            let (length, end) = (bytes.len() as u64, head + bytes.len() as u64);
            if !event.overwrites_aux && end - tail >= size {
                event.is_on = false;
                return Some(Aux { offset: head, size: 0, flags: flags | Aux::TRUNCATED });
            }
            (head..)
                .zip(bytes)
                .for_each(|(at, &byte)| file.write_all_at(&[byte], offset + at % size).unwrap());
            ring.position(AUX_HEAD).store(end, SeqCst);
            Some(if event.overwrites_aux {
                Aux { offset: end, size: length, flags: flags | Aux::OVERWRITE }
            } else {
                Aux { offset: head, size: length, flags }
            })
        });
        aux.inspect(|aux| self.report(true, at, |trailer, out| aux.encode(trailer, out).unwrap()));
        aux.is_some_and(|aux| aux.size > 0)
    }

    fn with_event<T>(&self, has_aux: bool, at: Moment, act: impl FnOnce(&mut FakeEvent, SampleId) -> T) -> T {
        let mut state = self.state();
        let is_meant = |event: &FakeEvent| {
            let is_there = event.cpu == at.cpu.0 || (event.cpu == ANY_CPU.0 && event.thread == Some(at.tid));
            is_there
                && event.memory.is_some()
                && if has_aux { event.aux_size > 0 } else { event.attr.is_dummy() }
        };
        let (&id, event) = state.open.iter_mut().find(|(_, event)| is_meant(event)).unwrap();
        let (task, time) = (Some((Pid(at.tid.0), at.tid)), Some(Timestamp(at.time)));
        act(event, SampleId { task, time, id: Some(id), cpu: Some(at.cpu), stream_id: None })
    }
}
