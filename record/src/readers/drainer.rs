//! Moves records from one reader's rings to the output.

use std::sync::{Arc, Mutex, PoisonError};

use perfpipe_common::Cpu;

use super::{DuplicateFilter, SpareChains, Tally};
use crate::build_ids::BuildIds;
use crate::cache::Inbox;
use crate::events::Role;
use crate::output::Sink;
use crate::ring::{Batch, Ring};

/// What readers learned on the way.
#[derive(Debug, Default)]
pub struct Findings {
    pub tally: Tally,
    pub build_ids: BuildIds,
}

#[derive(Debug)]
pub struct Drainer {
    rings: Vec<(Role, Cpu, Ring)>,
    sink: Sink,
    /// Shared, because a thread's birth is reported on one CPU and matters on all.
    duplicates: Option<Arc<Mutex<DuplicateFilter>>>,
    pub spare_chains: Option<SpareChains>,
    pub keeper: Option<Inbox>,
    pub findings: Findings,
}

impl Drainer {
    pub fn new(
        mut rings: Vec<(Role, Cpu, Ring)>,
        sink: Sink,
        duplicates: Option<Arc<Mutex<DuplicateFilter>>>,
    ) -> Drainer {
        // Tracking first, so that a file that is cut short has the maps for its samples.
        rings.sort_by_key(|&(role, cpu, _)| (role, cpu));
        Drainer { rings, sink, duplicates, spare_chains: None, keeper: None, findings: Findings::default() }
    }

    /// Empties every ring once, and says how many bytes that moved.
    pub fn drain(&mut self) -> usize {
        self.drain_up_to(Role::Samples)
    }

    pub fn drain_tracking(&mut self) -> usize {
        self.drain_up_to(Role::Tracking)
    }

    fn drain_up_to(&mut self, last: Role) -> usize {
        let Drainer { rings, sink, duplicates, spare_chains, keeper, findings } = self;
        let mut moved = 0;
        for (role, cpu, ring) in rings.iter_mut().take_while(|(role, ..)| *role <= last) {
            let mut deliver = |batch: Batch<'_>| {
                match spare_chains.as_mut().filter(|_| *role == Role::Samples) {
                    Some(chains) => chains.set_aside(batch, |piece| sink.append(&[piece])),
                    None => sink.append(&batch.0),
                }
                moved += batch.len();
                findings.tally.count(*role, batch);
                if *role == Role::Tracking {
                    let records = batch.0.concat();
                    findings.build_ids.note_maps(&records);
                    if let Some(keeper) = keeper {
                        _ = keeper.send(Some(records));
                    }
                }
            };
            ring.drain(|batch| match duplicates {
                None => deliver(batch),
                Some(filter) => {
                    let kept =
                        filter.lock().unwrap_or_else(PoisonError::into_inner).filter(*cpu, &batch.0.concat());
                    deliver(Batch([&kept, &[]]));
                }
            });
        }
        moved
    }

    pub fn has_failed(&self) -> bool {
        self.sink.has_failed()
    }
}
