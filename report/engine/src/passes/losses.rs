//! Finds where records are missing.
//!
//! A ring tells of its loss only with the next record that it takes, which may be long afterwards, or never.
//! Meanwhile a thread can move on to another CPU, so a loss must also be marked where it began.

use foldhash::HashMap;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::Lost;
use perfpipe_common::{Cpu, FileOffset, Pid, Tid};

use super::scene::Scene;
use super::visit::Visit;
use crate::index::Index;
use crate::model::Moment;

/// A gap in the records of one CPU's ring.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// When it was announced, or when it began.
    pub moment: Moment,
    /// Whose ring it was.
    pub cpu: Option<Cpu>,
    /// The thread that ran when it was announced.
    pub task: Option<(Pid, Tid)>,
    /// How many records were lost. It is zero where a loss began.
    pub count: u64,
}

impl Visit<'_, '_> {
    /// What the record says, if it is a LOST.
    pub fn loss(self) -> Option<Loss> {
        let record = Some(self.record).filter(|record| record.kind == RecordType::LOST)?;
        let (fields, origin) = self.scene.index.metadata.events.split(record).ok()?;
        let count = Lost::decode(record, fields)?.count;
        Some(Loss { moment: self.moment(origin.time), cpu: origin.cpu, task: origin.task, count })
    }
}

impl Scene<'_> {
    /// A loss of no records just after each CPU's last sample before a loss. In a pipe, that sample may have been
    /// in an earlier batch, and the mark is then the first thing in this one.
    pub fn beginnings_of_losses(&self) -> Vec<Loss> {
        let (batch, Index { metadata, model, tally }) = (self.batch, self.index);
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
        marks.into_iter().map(|(moment, cpu)| Loss { moment, cpu, task: None, count: 0 }).collect()
    }
}
