//! Follows the slab allocator's objects from allocation to release.

use std::cmp::Ordering;

use foldhash::HashMap;
use perfpipe_common::{Cpu, VirtAddr};
use perfpipe_engine::model::Moment;
use serde::Serialize;

use super::Tables;
use super::events::SlabAlloc;
use super::order::{SortKey, Sortable, Table};

/// What a request for no bytes is given. A failure gives zero.
const ZERO_SIZE_POINTER: u64 = 16;

/// The allocations of one call site, or at one address.
#[derive(Clone, Copy, Debug)]
pub struct SlabRow {
    /// Only in the table by address, where the site is that of the last allocation.
    pub object: Option<VirtAddr>,
    pub site: VirtAddr,
    /// When the site had its name.
    pub moment: Moment,
    pub requested: u64,
    pub allocated: u64,
    pub hits: u64,
    /// How many were freed on another CPU.
    pub ping_pongs: u64,
}

impl SlabRow {
    fn new(object: Option<VirtAddr>, site: VirtAddr, moment: Moment) -> SlabRow {
        SlabRow { object, site, moment, requested: 0, allocated: 0, hits: 0, ping_pongs: 0 }
    }

    fn add(&mut self, object: &Object) {
        self.requested = self.requested.saturating_add(object.requested);
        self.allocated = self.allocated.saturating_add(object.allocated);
        self.hits += 1;
    }
}

/// The share of the allocated bytes that nobody asked for, in percent.
pub fn fragmentation(requested: u64, allocated: u64) -> f64 {
    if allocated == 0 { 0.0 } else { 100.0 - 100.0 * requested as f64 / allocated as f64 }
}

impl Sortable for SlabRow {
    const USUAL: &[SortKey] = &[SortKey::Frag, SortKey::Hit, SortKey::Bytes];

    fn compare(&self, other: &SlabRow, key: SortKey) -> Ordering {
        match key {
            SortKey::Ptr => self.object.cmp(&other.object),
            SortKey::Callsite => self.site.cmp(&other.site),
            SortKey::Bytes => self.allocated.cmp(&other.allocated),
            SortKey::Hit => self.hits.cmp(&other.hits),
            SortKey::Pingpong => self.ping_pongs.cmp(&other.ping_pongs),
            SortKey::Frag => fragmentation(self.requested, self.allocated)
                .total_cmp(&fragmentation(other.requested, other.allocated)),
            SortKey::Page | SortKey::Order | SortKey::Migtype | SortKey::Gfp => Ordering::Equal,
        }
    }

    fn identity(&self) -> impl Ord {
        (self.object, self.site)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SlabSummary {
    pub allocations: u64,
    pub failures: u64,
    pub bytes_requested: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    /// Those that asked for another node than their CPU's.
    pub cross_node_allocations: u64,
    /// Those that asked for a node, on a CPU whose own is not known.
    pub allocations_on_unknown_node: u64,
    pub frees_without_allocation: u64,
    /// Those whose address was given out again, with no free between.
    pub missed_frees: u64,
}

struct Object {
    /// The position of its call site's row.
    caller: u32,
    cpu: Option<Cpu>,
    requested: u64,
    allocated: u64,
}

#[derive(Default)]
pub struct Slab {
    tables: Tables,
    only_live: bool,
    live: HashMap<VirtAddr, Object>,
    positions: HashMap<VirtAddr, u32>,
    callers: Vec<SlabRow>,
    /// Empty unless the table by address is to show more than the live objects.
    addresses: HashMap<VirtAddr, SlabRow>,
    summary: SlabSummary,
}

pub struct SlabReport {
    pub by_caller: Option<Table<SlabRow>>,
    pub by_alloc: Option<Table<SlabRow>>,
    pub summary: SlabSummary,
}

impl Slab {
    pub fn new(tables: Tables, only_live: bool) -> Slab {
        Slab { tables, only_live, ..Slab::default() }
    }

    pub fn allocate(
        &mut self,
        alloc: &SlabAlloc,
        moment: Moment,
        cpu: Option<Cpu>,
        own_node: impl FnOnce() -> Option<u32>,
    ) {
        let (summary, &SlabAlloc { site, object: address, requested, allocated, node }) =
            (&mut self.summary, alloc);
        if address.0 == 0 {
            return summary.failures += 1;
        }
        summary.allocations += 1;
        summary.bytes_requested = summary.bytes_requested.saturating_add(requested);
        summary.bytes_allocated = summary.bytes_allocated.saturating_add(allocated);
        if let Some(node) = node {
            match own_node() {
                Some(own) => summary.cross_node_allocations += u64::from(own != node),
                None => summary.allocations_on_unknown_node += 1,
            }
        }
        let caller = *self.positions.entry(site).or_insert_with(|| {
            self.callers.push(SlabRow::new(None, site, moment));
            self.callers.len() as u32 - 1
        });
        let object = Object { caller, cpu, requested, allocated };
        if !self.only_live {
            self.callers[caller as usize].add(&object);
            if self.tables.by_alloc.is_some() {
                let row = self.addresses.entry(address).or_insert(SlabRow::new(Some(address), site, moment));
                (row.site, row.moment) = (site, moment);
                row.add(&object);
            }
        }
        if address.0 != ZERO_SIZE_POINTER {
            summary.missed_frees += u64::from(self.live.insert(address, object).is_some());
        }
    }

    pub fn free(&mut self, address: VirtAddr, cpu: Option<Cpu>) {
        let Some(object) = self.live.remove(&address) else {
            return self.summary.frees_without_allocation += u64::from(address.0 > ZERO_SIZE_POINTER);
        };
        self.summary.bytes_freed = self.summary.bytes_freed.saturating_add(object.allocated);
        if object.cpu != cpu && !self.only_live {
            self.callers[object.caller as usize].ping_pongs += 1;
            self.addresses.entry(address).and_modify(|row| row.ping_pongs += 1);
        }
    }

    pub fn finish(mut self) -> SlabReport {
        let mut addresses: Vec<_> = self.addresses.into_values().collect();
        for (&address, object) in self.live.iter().filter(|_| self.only_live) {
            let caller = &mut self.callers[object.caller as usize];
            caller.add(object);
            if self.tables.by_alloc.is_some() {
                let mut row = SlabRow::new(Some(address), caller.site, caller.moment);
                row.add(object);
                addresses.push(row);
            }
        }
        self.callers.retain(|row| row.hits > 0);
        SlabReport {
            by_caller: self.tables.by_caller.map(|view| view.arrange(self.callers)),
            by_alloc: self.tables.by_alloc.map(|view| view.arrange(addresses)),
            summary: self.summary,
        }
    }
}
