//! The file that is being written, and with `--switch-output` those before and after it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashMap;
use perfpipe_common::records::{Lost, SampleId, Trailer};
use perfpipe_common::text::{counted, printable_path};
use perfpipe_common::{Encoder, EventId, Metadata};
use perfpipe_events::Handle;

use super::summary;
use crate::build_ids::BuildIds;
use crate::cache::{Answer, Collector};
use crate::history::History;
use crate::output::{self, Closed, Output};
use crate::plan::Plan;
use crate::readers::{Findings, Readers, Tally};
use crate::ring::Role;
use crate::sampling::SampledEvents;

pub struct Files<'a> {
    pub output: Output,
    pub ledger: Ledger<'a>,
    opened: Instant,
    /// What the current file took over from the one before, which does not count towards its size.
    inherited: u64,
}

/// What outlasts a file.
pub struct Ledger<'a> {
    plan: &'a Plan,
    pub metadata: Metadata,
    pub history: History,
    pub build_ids: BuildIds,
    /// The losses that earlier files hold. The kernel's counts never start again.
    stored_losses: HashMap<EventId, u64>,
    /// What LOST records have told of so far, and what has been shown, by [`Role`].
    announced_losses: [u64; 2],
    shown_losses: [u64; 2],
    /// With a limit on their number: the finished files, oldest first.
    finished: VecDeque<PathBuf>,
    finished_bytes: u64,
}

impl<'a> Files<'a> {
    pub fn create(plan: &'a Plan, metadata: Metadata, readers: usize) -> Result<Files<'a>> {
        let output = Output::create(&plan.output, &metadata, &plan.flow, readers)?;
        let (history, build_ids, stored_losses, announced_losses, shown_losses, finished) =
            Default::default();
        let ledger = Ledger {
            plan,
            metadata,
            history,
            build_ids,
            stored_losses,
            announced_losses,
            shown_losses,
            finished,
            finished_bytes: 0,
        };
        Ok(Files { output, ledger, opened: Instant::now(), inherited: 0 })
    }

    /// Stores what has been found out about a mapped file.
    pub fn take(&mut self, answer: Answer) {
        match answer {
            Answer::Record(record) => {
                self.output.append(&record);
                self.ledger.plan.flow.rotation.iter().for_each(|_| self.ledger.history.add(&record));
            }
            Answer::Row(entry) => self.ledger.build_ids.insert(entry),
            Answer::Pong => {}
        }
    }

    pub fn total_size(&self) -> u64 {
        self.ledger.finished_bytes + self.output.size()
    }

    /// How long until the next file is due; `None` if no time will make it so.
    pub fn time_to_switch(&self) -> Option<Duration> {
        let rotation = self.ledger.plan.flow.rotation?;
        let is_full = rotation.size.is_some_and(|size| self.output.size() - self.inherited >= size.get());
        is_full
            .then_some(Duration::ZERO)
            .or(rotation.time.map(|time| time.saturating_sub(self.opened.elapsed())))
    }

    /// Starts the next file. The events run on meanwhile, and each record goes to one file or the other.
    pub fn switch(
        &mut self,
        readers: &Readers,
        own_samples: Tally,
        events: &SampledEvents<impl Handle>,
        collector: &mut Collector,
    ) -> Result<()> {
        let Ledger { plan, metadata, .. } = &self.ledger;
        let next = Output::create(&plan.output, metadata, &plan.flow, readers.count())?;
        let mut findings = readers.switch(&next).context("a reader failed")?;
        findings.tally.add(&own_samples);
        collector.catch_up(|answer| self.take(answer));
        self.ledger.history.add(&findings.tracking);
        self.ledger.history.prune(&self.ledger.metadata.events);
        let previous = std::mem::replace(&mut self.output, next);
        self.output.append(self.ledger.history.records());
        self.output.commit();
        (self.opened, self.inherited) = (Instant::now(), self.ledger.history.records().len() as u64);
        let closed = self.ledger.close(previous, findings, events, true);
        self.output.publish()?;
        closed.map(drop)
    }
}

impl Ledger<'_> {
    /// Completes a file that no other thread writes to any more, and says what it holds.
    pub fn close(
        &mut self,
        mut output: Output,
        findings: Findings,
        events: &SampledEvents<impl Handle>,
        has_succeeded: bool,
    ) -> Result<Closed> {
        let (plan, mut tally, mut metadata) = (self.plan, findings.tally, self.metadata.clone());
        output.append(&self.new_losses(events, &mut tally));
        self.build_ids.add(findings.build_ids);
        if plan.build_id_table && !output.is_stream() {
            self.build_ids.table().iter().for_each(|entry| metadata.features.add_build_id(entry));
        }
        if let Some((first, last)) = tally.span {
            metadata.features.set_sample_time(first, last);
        }
        output.end_round();
        if plan.request.hardware_trace.is_some() {
            output.index_aux(findings.aux_places, &mut metadata.features);
        }
        let (mut name, mut path, is_file) = (output.name(), plan.output.clone(), !output.is_stream());
        let closed = output.close(&metadata, has_succeeded);
        if plan.flow.stamps_names && !path.exists() {
            name = format!("the file that was {name} until it was moved");
        } else if plan.flow.stamps_names {
            path = output::stamp(&path)?;
            name = printable_path(&path).into_owned();
            // A file that a failure cut short must not push out a whole one.
            closed.iter().for_each(|_| self.remove_oldest_for(path.clone()));
        }
        match closed {
            Ok(Closed::Complete { bytes }) => {
                self.finished_bytes += bytes;
                let lines = summary::lines(&tally, &events.sampled_names(), &plan.request, &name, bytes);
                lines.iter().for_each(|line| plan.verbosity.note(line));
            }
            Err(_) if is_file => {
                let kept = output::count_samples(&path).unwrap_or(0);
                let lost = (tally.samples + tally.lost_samples).saturating_sub(kept);
                plan.verbosity
                    .note(format_args!("{name} holds {}, and {lost} were lost", counted(kept, "sample")));
            }
            _ => {}
        }
        closed
    }

    fn remove_oldest_for(&mut self, newest: PathBuf) {
        let Some(most) = self.plan.flow.most_files else { return };
        self.finished.push_back(newest);
        // Whoever collects the files may have taken it already.
        let surplus = self.finished.len().saturating_sub(most.get());
        self.finished.drain(..surplus).for_each(|oldest| _ = output::remove_recording(&oldest));
    }

    /// Records of each event's loss in this file, with which perf also ends one. They correct the tally.
    fn new_losses(&mut self, events: &SampledEvents<impl Handle>, tally: &mut Tally) -> Vec<u8> {
        let (mut bytes, mut totals) = (Vec::new(), Tally::default());
        for loss in events.losses() {
            let count = loss
                .count
                .lost
                .saturating_sub(self.stored_losses.insert(loss.id, loss.count.lost).unwrap_or(0));
            *totals.lost(events.role_of(loss.event)) += loss.count.lost;
            let origin = SampleId { id: Some(loss.id), cpu: Some(loss.cpu), ..SampleId::default() };
            let trailer = Trailer::Of(&events.table[loss.event].attr, origin);
            if count > 0 {
                _ = Lost { id: None, count }.encode(trailer, &mut Encoder::native(&mut bytes));
            }
        }
        // A LOST record can land a file later than the count of the same loss, so only sums from the start compare.
        for role in [Role::Tracking, Role::Samples] {
            let (announced, shown) =
                (&mut self.announced_losses[role as usize], &mut self.shown_losses[role as usize]);
            *announced += *tally.lost(role);
            *tally.lost(role) = (*announced).max(*totals.lost(role)).saturating_sub(*shown);
            *shown += *tally.lost(role);
        }
        bytes
    }
}
