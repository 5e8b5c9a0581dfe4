//! Finds where records are missing.
//!
//! A ring tells of its loss only with the next record that it takes, which may be long afterwards, or never.
//! Meanwhile a thread can move on to another CPU, so a loss must also be marked where it began.

use foldhash::HashMap;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::Lost;
use perfpipe_common::{Cpu, FileOffset, Pid, Record, Tid};

use super::{Occurrence, StackId, What};
use crate::index::{Batch, Chunk, Index};
use crate::model::{Moment, ThreadName};

/// What a record says, if it is a LOST and belongs to this batch.
#[inline(never)]
pub fn announcement<E>(record: Record<'_>, chunk: &Chunk<'_>, index: &Index) -> Option<Occurrence<E>> {
    let record = Some(&record).filter(|record| record.kind == RecordType::LOST)?;
    let (fields, origin) = index.metadata.events.split(record).ok()?;
    let lost = Lost::decode(record, fields)?;
    let moment = index.model.clock().moment(origin.time, chunk.section, record.offset);
    chunk.window.contains(moment.time).then(|| loss(moment, origin.cpu, origin.task, lost.count))
}

/// A loss of no records just after each CPU's last sample before a loss. In a pipe, that sample may have been
/// in an earlier batch, and the mark is then the first thing in this one.
pub fn beginnings<E>(batch: &Batch<'_>) -> Vec<Occurrence<E>> {
    let Index { metadata, model, tally, .. } = batch.index;
    if tally.losses.is_empty() {
        return Vec::new();
    }
    let (mut last_samples, mut marks) = (HashMap::default(), Vec::new());
    for chunk in &batch.chunks {
        for record in chunk.records().flatten() {
            if record.kind == RecordType::SAMPLE
                && let Ok((_, sample)) = metadata.events.sample(&record)
            {
                let just_after = FileOffset(record.offset.0 + 1);
                last_samples.insert(
                    sample.origin.cpu,
                    model.clock().moment(sample.origin.time, chunk.section, just_after),
                );
            } else if record.kind == RecordType::LOST
                && let Ok((_, origin)) = metadata.events.split(&record)
                && origin.time.is_some_and(|time| time >= chunk.window.first)
            {
                marks.push((last_samples.get(&origin.cpu).copied().unwrap_or(Moment::FIRST), origin.cpu));
            }
        }
    }
    // The recorder's final count does not say which ring never had room again.
    let (announced, counted) =
        tally.losses.values().fold((0_u128, 0_u128), |(announced, counted), losses| {
            (announced + u128::from(losses.in_ring), counted + u128::from(losses.samples))
        });
    if counted > announced {
        marks.extend(last_samples.into_iter().map(|(cpu, moment)| (moment, cpu)));
    }
    marks.into_iter().map(|(moment, cpu)| loss(moment, cpu, None, 0)).collect()
}

fn loss<E>(moment: Moment, cpu: Option<Cpu>, task: Option<(Pid, Tid)>, count: u64) -> Occurrence<E> {
    let (pid, tid) = task.unwrap_or((Pid::NONE, Tid::NONE));
    Occurrence {
        moment,
        cpu,
        pid,
        tid,
        name: ThreadName::Unknown(tid),
        stack: StackId::EMPTY,
        what: What::Lost(count),
    }
}
