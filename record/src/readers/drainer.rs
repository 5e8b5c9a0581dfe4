//! Moves records from one reader's rings to the output.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};

use perfpipe_common::Cpu;
use perfpipe_common::records::AuxTrace;

use super::groups::Group;
use super::{DuplicateFilter, SpareChains, Tally, trace};
use crate::build_ids::BuildIds;
use crate::cache::Inbox;
use crate::events::{Role, Source};
use crate::output::Sink;
use crate::ring::Batch;
use crate::trace_ring::Stretch;

/// What readers learned while they wrote one file.
#[derive(Debug, Default)]
pub struct Findings {
    pub tally: Tally,
    pub build_ids: BuildIds,
    /// A copy of the tracking records, if one was asked for.
    pub tracking: Vec<u8>,
    /// Where among the records each AUXTRACE record lies.
    pub trace_places: Vec<u64>,
}

impl Findings {
    pub fn add(&mut self, mut other: Findings) {
        self.tally.add(&other.tally);
        self.build_ids.add(other.build_ids);
        self.tracking.append(&mut other.tracking);
        self.trace_places.append(&mut other.trace_places);
    }
}

/// What one reader did in the whole recording.
#[derive(Debug, Default)]
pub struct Totals {
    /// With the affinity that it really had.
    pub group: Group,
    pub samples: u64,
    pub wakeups: u64,
    /// Before compression.
    pub bytes: u64,
    pub lost: u64,
}

#[derive(Debug)]
pub struct Drainer<H> {
    sources: Vec<Source<H>>,
    pub delivery: Delivery,
}

/// All that happens to records once they are out of their ring.
#[derive(Debug)]
pub struct Delivery {
    /// By [`Role`].
    pub sinks: [Sink; 2],
    /// Shared, because a thread's birth is reported on one CPU and matters on all.
    duplicates: Option<Arc<Mutex<DuplicateFilter>>>,
    pub spare_chains: Option<SpareChains>,
    pub keeper: Option<Inbox>,
    pub remembers: bool,
    /// It emptied a ring of trace that was full, whose events the kernel has turned off.
    pub has_made_room: bool,
    pub findings: Findings,
    pub totals: Totals,
}

impl<H: AsFd> Drainer<H> {
    pub fn new(
        mut sources: Vec<Source<H>>,
        sinks: [Sink; 2],
        duplicates: Option<Arc<Mutex<DuplicateFilter>>>,
    ) -> Self {
        // Tracking first, so that a file that is cut short has the maps for its samples.
        sources.sort_by_key(|source| (source.role, source.cpu));
        let (findings, totals) = Default::default();
        let delivery = Delivery {
            sinks,
            duplicates,
            spare_chains: None,
            keeper: None,
            remembers: false,
            has_made_room: false,
            findings,
            totals,
        };
        Drainer { sources, delivery }
    }

    /// Empties once every ring that does not overwrite, and says how many bytes that moved.
    pub fn drain(&mut self) -> usize {
        self.drain_up_to(Role::Samples)
    }

    pub fn drain_tracking(&mut self) -> usize {
        self.drain_up_to(Role::Tracking)
    }

    pub fn snapshot(&mut self) {
        for Source { cpu, role, ring, owner, .. } in
            self.sources.iter_mut().filter(|source| source.ring.overwrites())
        {
            self.delivery.take(*role, *cpu, Batch([&ring.snapshot(owner.as_fd()), &[]]));
        }
    }

    /// The events that trace must be off.
    pub fn snapshot_trace(&mut self) {
        for Source { ring, trace, .. } in &mut self.sources {
            if let Some((label, trace)) = trace {
                trace.snapshot(ring, |stretch| self.delivery.take_trace(*label, stretch));
            }
        }
    }

    fn drain_up_to(&mut self, last: Role) -> usize {
        let before = self.delivery.totals.bytes;
        let sources = self.sources.iter_mut().take_while(|source| source.role <= last);
        for Source { cpu, role, ring, trace, .. } in sources.filter(|source| !source.ring.overwrites()) {
            let truncations = self.delivery.findings.tally.trace_truncations;
            ring.drain(|batch| self.delivery.take(*role, *cpu, batch));
            // The records come first, so that the file has the trace for every one of them.
            if let Some((label, trace)) = trace {
                let (was_cut, size) =
                    (self.delivery.findings.tally.trace_truncations > truncations, trace.size());
                trace.drain(ring, |stretch| {
                    // The kernel always keeps one byte free.
                    self.delivery.has_made_room |= was_cut || stretch.len() + 1 >= size;
                    self.delivery.take_trace(*label, stretch);
                });
            }
        }
        (self.delivery.totals.bytes - before) as usize
    }
}

impl Delivery {
    /// Whether the main thread has something to do that should not wait.
    pub fn needs_tick(&self) -> bool {
        self.has_made_room || self.sinks.iter().any(Sink::has_failed)
    }

    fn take_trace(&mut self, label: AuxTrace, stretch: Stretch<'_>) {
        self.findings.trace_places.extend(trace::write(
            label,
            stretch,
            &mut self.sinks[Role::Samples as usize],
        ));
        self.findings.tally.trace_bytes += stretch.len() as u64;
        self.totals.bytes += stretch.len() as u64;
    }

    fn take(&mut self, role: Role, cpu: Cpu, batch: Batch<'_>) {
        let Some(filter) = &self.duplicates else { return self.write(role, batch) };
        let kept = filter.lock().unwrap_or_else(PoisonError::into_inner).filter(cpu, &batch.0.concat());
        self.write(role, Batch([&kept, &[]]));
    }

    fn write(&mut self, role: Role, batch: Batch<'_>) {
        let sink = &mut self.sinks[role as usize];
        match self.spare_chains.as_mut().filter(|_| role == Role::Samples) {
            Some(chains) => chains.set_aside(batch, |piece| sink.append(&[piece])),
            None => sink.append(&batch.0),
        }
        let mut tally = Tally::default();
        tally.count(role, batch);
        self.findings.tally.add(&tally);
        self.totals.samples += tally.samples;
        self.totals.lost += tally.lost_samples + tally.lost_tracking;
        self.totals.bytes += batch.len() as u64;
        if role == Role::Tracking {
            let records = batch.0.concat();
            self.findings.build_ids.note_maps(&records);
            if self.remembers {
                self.findings.tracking.extend_from_slice(&records);
            }
            self.keeper.iter().for_each(|keeper| _ = keeper.send(Some(records.clone())));
        }
    }
}
