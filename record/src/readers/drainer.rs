//! Moves records from one reader's rings to the output.

use std::os::fd::AsFd;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use perfpipe_common::Cpu;
use perfpipe_common::records::AuxTrace;

use super::shadows::Copies;
use super::{DuplicateFilter, Held, Holder, PIECE_SIZE, Recent, SpareChains, Tally, TrackingState, auxtrace};
use crate::aux_ring::Stretch;
use crate::build_ids::BuildIds;
use crate::cache::{Inbox, Request};
use crate::output::Sink;
use crate::reader_groups::Group;
use crate::ring::{Ring, Role, Unread};
use crate::sampling::Source;

/// What readers learned while they wrote one file.
#[derive(Debug, Default)]
pub struct Findings {
    pub tally: Tally,
    pub build_ids: BuildIds,
    /// A copy of the tracking records, if one was asked for.
    pub tracking: Vec<u8>,
    /// Where among the records each AUXTRACE record lies.
    pub aux_places: Vec<u64>,
    /// Only in answer to the command that asks for them.
    pub held: Vec<Held>,
}

impl Findings {
    pub fn add(&mut self, mut other: Findings) {
        self.tally.add(&other.tally);
        self.build_ids.add(other.build_ids);
        self.tracking.append(&mut other.tracking);
        self.aux_places.append(&mut other.aux_places);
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
    pub holder: Option<Holder>,
    /// For each source, whether its ring of copies was left to fill up.
    has_stale_copies: Vec<bool>,
    /// Records in their stored form, and those that lie across the end of each kind of ring.
    buffers: [Vec<u8>; 3],
}

/// All that happens to records once they are out of their ring.
#[derive(Debug)]
pub struct Delivery {
    /// By [`Role`].
    pub sinks: [Sink; 2],
    /// Shared, because a thread's birth is reported on one CPU and matters on all.
    duplicates: Option<Arc<Mutex<DuplicateFilter>>>,
    pub spare_chains: Option<SpareChains>,
    pub collector: Option<Inbox>,
    pub tracking: Arc<TrackingState>,
    /// When the drain before this one began, and this one.
    drained_at: [SystemTime; 2],
    pub sleeps_since_tracking: u32,
    pub unwinder: Option<Sender<Vec<u8>>>,
    pub recent: Option<Recent>,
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
            collector: None,
            tracking: Arc::default(),
            drained_at: [SystemTime::now(); 2],
            sleeps_since_tracking: 0,
            unwinder: None,
            recent: None,
            remembers: false,
            has_made_room: false,
            findings,
            totals,
        };
        let has_stale_copies = vec![false; sources.len()];
        Drainer { sources, delivery, holder: None, has_stale_copies, buffers: Default::default() }
    }

    /// Empties once every ring that does not overwrite, and says how many bytes that moved.
    pub fn drain(&mut self) -> usize {
        self.drain_up_to(Role::Samples)
    }

    pub fn drain_tracking(&mut self) -> usize {
        self.drain_up_to(Role::Tracking)
    }

    /// Whether the main thread has something to do that should not wait.
    pub fn needs_tick(&mut self) -> bool {
        self.holder.as_mut().is_some_and(|holder| std::mem::take(&mut holder.wants_round))
            || self.delivery.has_made_room
            || self.delivery.sinks.iter().any(Sink::has_failed)
    }

    pub fn collect_held(&mut self) -> Vec<Held> {
        self.holder.as_mut().map(Holder::collect).unwrap_or_default()
    }

    pub fn write_held(&mut self, held: Vec<Held>) {
        let (Some(holder), [stored, ..]) = (&mut self.holder, &mut self.buffers) else { return };
        for held in held {
            holder.release(&held, stored);
            self.delivery.take_stored(held.cpu, stored, holder);
        }
    }

    pub fn snapshot(&mut self) {
        for records in self.delivery.recent.as_mut().map(Recent::take).unwrap_or_default() {
            self.delivery.write(Role::Samples, Unread([&records, &[]]));
        }
        for Source { cpu, role, ring, owner, .. } in
            self.sources.iter_mut().filter(|source| source.ring.overwrites())
        {
            self.delivery.take(*role, *cpu, Unread([&ring.snapshot(owner.as_fd()), &[]]));
        }
    }

    /// The events that trace must be off.
    pub fn snapshot_aux(&mut self) {
        for Source { ring, aux, .. } in &mut self.sources {
            if let Some((label, aux)) = aux {
                aux.snapshot(ring, |stretch| self.delivery.take_aux(*label, stretch));
            }
        }
    }

    fn drain_up_to(&mut self, last: Role) -> usize {
        let before = self.bytes_moved();
        self.delivery.drained_at = [self.delivery.drained_at[1], SystemTime::now()];
        let sources =
            self.sources.iter_mut().take_while(|source| source.role <= last).zip(&mut self.has_stale_copies);
        for (Source { cpu, role, ring, aux, copies, .. }, is_stale) in
            sources.filter(|(source, _)| !source.ring.overwrites())
        {
            let truncations = self.delivery.findings.tally.aux_truncations;
            match self.holder.as_mut().filter(|_| *role == Role::Samples && aux.is_none()) {
                None => {
                    let size = ring.size();
                    ring.drain(|batch| {
                        self.delivery.take(*role, *cpu, batch);
                        if *role == Role::Tracking {
                            self.delivery.tracking.note_fill(batch.len(), size);
                        }
                    });
                }
                Some(holder) => {
                    let copies =
                        copies.as_mut().and_then(|(ring, _)| usable(ring, is_stale, holder.is_full()));
                    ring.drain(|batch| self.delivery.sift(*cpu, (batch, copies), holder, &mut self.buffers));
                }
            }
            // The records come first, so that the file has the trace for every one of them.
            if let Some((label, aux)) = aux {
                let (was_cut, size) =
                    (self.delivery.findings.tally.aux_truncations > truncations, aux.size());
                aux.drain(ring, |stretch| {
                    // The kernel always keeps one byte free.
                    self.delivery.has_made_room |= was_cut || stretch.len() + 1 >= size;
                    self.delivery.take_aux(*label, stretch);
                });
            }
        }
        (self.bytes_moved() - before) as usize
    }

    fn bytes_moved(&self) -> u64 {
        self.delivery.totals.bytes + self.holder.as_ref().map_or(0, |holder| holder.bytes)
    }
}

/// While there is no room for copies, their ring is left to fill up: the kernel then stops making them.
fn usable<'a>(copies: &'a mut Ring, is_stale: &mut bool, has_no_room: bool) -> Option<&'a mut Ring> {
    if std::mem::replace(is_stale, has_no_room) && !has_no_room {
        copies.drain(|_| {});
    }
    Some(copies).filter(|_| !has_no_room)
}

impl Delivery {
    fn take_aux(&mut self, label: AuxTrace, stretch: Stretch<'_>) {
        self.findings.aux_places.extend(auxtrace::write(
            label,
            stretch,
            &mut self.sinks[Role::Samples as usize],
        ));
        self.findings.tally.aux_bytes += stretch.len() as u64;
        self.totals.bytes += stretch.len() as u64;
    }

    fn take(&mut self, role: Role, cpu: Cpu, batch: Unread<'_>) {
        let Some(filter) = &self.duplicates else { return self.write(role, batch) };
        let kept = filter.lock().unwrap_or_else(PoisonError::into_inner).filter(cpu, &batch.0.concat());
        self.write(role, Unread([&kept, &[]]));
    }

    /// The ring of copies is looked at after that of the samples, so it has all of theirs.
    fn sift(
        &mut self,
        cpu: Cpu,
        (batch, copies): (Unread<'_>, Option<&mut Ring>),
        holder: &mut Holder,
        [stored, wrapped_sample, wrapped_copy]: &mut [Vec<u8>; 3],
    ) {
        let (forms, duplicates) = (holder.forms(), self.duplicates.clone());
        let sift = |copies: Unread<'_>| {
            let mut copies = Copies::new(copies.unwrapped(wrapped_copy));
            for record in batch.unwrapped(wrapped_sample) {
                let filter =
                    duplicates.as_ref().map(|filter| filter.lock().unwrap_or_else(PoisonError::into_inner));
                if filter.and_then(|mut filter| filter.is_duplicate(cpu, &record)) != Some(true) {
                    holder.sift(&forms, cpu, &record, &mut copies, stored);
                }
                if stored.len() >= PIECE_SIZE {
                    self.take_stored(cpu, stored, holder);
                }
            }
            copies.used()
        };
        match copies {
            Some(ring) => ring.drain_part(sift),
            None => _ = { sift }(Unread::EMPTY),
        }
        self.take_stored(cpu, stored, holder);
    }

    /// Empties `records`.
    fn take_stored(&mut self, cpu: Cpu, records: &mut Vec<u8>, holder: &mut Holder) {
        let not_unwound = std::mem::take(&mut holder.not_unwound);
        match &mut self.recent {
            _ if records.is_empty() => {}
            Some(recent) => recent.add(cpu, records),
            None => {
                self.findings.tally.not_unwound += not_unwound;
                self.write(Role::Samples, Unread([records, &[]]));
            }
        }
        records.clear();
    }

    fn write(&mut self, role: Role, batch: Unread<'_>) {
        let sink = &mut self.sinks[role as usize];
        match self.spare_chains.as_mut().filter(|_| role == Role::Samples) {
            Some(chains) => chains.set_aside(batch, |piece| sink.append(&[piece])),
            None => sink.append(&batch.0),
        }
        let mut tally = Tally::default();
        tally.count(role, batch);
        self.tracking.note(role, batch, &tally);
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
            self.sleeps_since_tracking = 0;
            self.unwinder.iter().for_each(|unwinder| _ = unwinder.send(records.clone()));
            _ = self
                .collector
                .as_ref()
                .map(|inbox| inbox.send(Request::Records(records, Some(self.drained_at[0]))));
        }
    }
}
