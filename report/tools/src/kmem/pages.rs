//! Follows the page allocator's blocks from allocation to release.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use perfpipe_engine::StackId;
use serde::Serialize;

use super::Tables;
use super::events::PageAlloc;
use super::machine::{Machine, MigrateType};
use super::order::{SortKey, Sortable, Table};
use crate::{Names, Site};

/// How the names of the allocator's own functions start, after any underscores. Newer kernels add `_noprof`.
const ALLOCATOR: [&str; 13] = [
    "alloc_pages",
    "alloc_page_interleave",
    "alloc_frozen_pages",
    "get_free_page",
    "get_zeroed_page",
    "folio_alloc",
    "vma_alloc_folio",
    "vma_alloc_zeroed_movable_folio",
    "filemap_alloc_folio",
    "page_cache_alloc",
    "perf_trace_mm_page_alloc",
    "traceiter_mm_page_alloc",
    "trace_mm_page_alloc",
];

/// A frame of some callchain. Its address alone identifies it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallSite {
    pub address: u64,
    stack: StackId,
    depth: usize,
}

impl CallSite {
    /// The first frame outside the allocator, or else the last one.
    fn in_stack(stack: StackId, names: &Names<'_>) -> CallSite {
        let is_allocator =
            |name: &str| ALLOCATOR.iter().any(|start| name.trim_start_matches('_').starts_with(start));
        let sites = names.sites(stack).enumerate();
        let found =
            sites.clone().find(|(_, site)| !site.name().is_some_and(is_allocator)).or_else(|| sites.last());
        found.map(|(depth, site)| CallSite { address: site.offset(), stack, depth }).unwrap_or_default()
    }

    pub fn site<'a>(self, names: &Names<'a>) -> Option<Site<'a>> {
        names.sites(self.stack).nth(self.depth)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Request {
    pub order: u8,
    pub migrate_type: MigrateType,
    pub gfp: u64,
}

/// Equal requests from one call site, or for one page.
#[derive(Clone, Copy, Debug)]
pub struct PageRow {
    /// Only in the table by page, where the site is that of the last allocation.
    pub page: Option<u64>,
    pub site: CallSite,
    pub request: Request,
    pub hits: u64,
}

impl PageRow {
    pub fn pages(&self) -> u64 {
        self.hits.saturating_mul(1 << self.request.order)
    }
}

impl Sortable for PageRow {
    const USUAL: &[SortKey] = &[SortKey::Bytes, SortKey::Hit];

    fn compare(&self, other: &PageRow, key: SortKey) -> Ordering {
        match key {
            SortKey::Page => self.page.cmp(&other.page),
            SortKey::Callsite => self.site.address.cmp(&other.site.address),
            SortKey::Bytes => self.pages().cmp(&other.pages()),
            SortKey::Hit => self.hits.cmp(&other.hits),
            SortKey::Order => self.request.order.cmp(&other.request.order),
            SortKey::Migtype => self.request.migrate_type.cmp(&other.request.migrate_type),
            SortKey::Gfp => self.request.gfp.cmp(&other.request.gfp),
            SortKey::Ptr | SortKey::Pingpong | SortKey::Frag => Ordering::Equal,
        }
    }

    fn identity(&self) -> impl Ord {
        (self.page.unwrap_or(self.site.address), self.request)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub requests: u64,
    pub bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64) {
        (self.requests, self.bytes) = (self.requests + 1, self.bytes.saturating_add(bytes));
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PageSummary {
    /// With the failures.
    pub allocations: Tally,
    pub frees: Tally,
    pub allocated_and_freed: Tally,
    pub only_allocated: Tally,
    pub only_freed: Tally,
    pub failures: Tally,
    /// Allocations whose page was given out again, with no free between.
    pub missed_frees: u64,
}

#[derive(Default)]
pub struct Pages {
    tables: Tables,
    only_live: bool,
    sites: HashMap<StackId, CallSite>,
    /// For each block's first page, the position of its caller's row.
    live: HashMap<u64, u32>,
    positions: HashMap<(u64, Request), u32>,
    callers: Vec<PageRow>,
    /// Empty unless the table by page is to show more than the live blocks.
    pages: HashMap<(u64, Request), PageRow>,
    summary: PageSummary,
}

pub struct PageReport {
    pub by_caller: Option<Table<PageRow>>,
    pub by_alloc: Option<Table<PageRow>>,
    pub summary: PageSummary,
    pub by_order: BTreeMap<(u8, MigrateType), u64>,
    pub gfp_flags: BTreeSet<u64>,
}

impl Pages {
    pub fn new(tables: Tables, only_live: bool) -> Pages {
        Pages { tables, only_live, ..Pages::default() }
    }

    pub fn allocate(&mut self, alloc: &PageAlloc, stack: StackId, names: &Names<'_>, machine: &Machine) {
        let bytes = machine.page_size << alloc.order;
        self.summary.allocations.add(bytes);
        let Some(page) = alloc.page else { return self.summary.failures.add(bytes) };
        let migrate_type = machine.migrate_type(alloc.migrate_type);
        let request = Request { order: alloc.order, migrate_type, gfp: alloc.gfp };
        let site = *self.sites.entry(stack).or_insert_with(|| CallSite::in_stack(stack, names));
        let caller = *self.positions.entry((site.address, request)).or_insert_with(|| {
            self.callers.push(PageRow { page: None, site, request, hits: 0 });
            self.callers.len() as u32 - 1
        });
        self.summary.missed_frees += u64::from(self.live.insert(page, caller).is_some());
        if !self.only_live {
            self.callers[caller as usize].hits += 1;
            if self.tables.by_alloc.is_some() {
                let fresh = PageRow { page: Some(page), site, request, hits: 0 };
                let row = self.pages.entry((page, request)).or_insert(fresh);
                (row.site, row.hits) = (site, row.hits + 1);
            }
        }
    }

    pub fn free(&mut self, page: u64, order: u8, machine: &Machine) {
        let (summary, bytes) = (&mut self.summary, machine.page_size << order);
        summary.frees.add(bytes);
        match self.live.remove(&page) {
            Some(_) => summary.allocated_and_freed.add(bytes),
            None => summary.only_freed.add(bytes),
        }
    }

    pub fn finish(mut self) -> PageReport {
        let mut pages: Vec<_> = self.pages.into_values().collect();
        for (&page, &caller) in self.live.iter().filter(|_| self.only_live) {
            let caller = &mut self.callers[caller as usize];
            caller.hits += 1;
            pages.extend(self.tables.by_alloc.is_some().then_some(PageRow {
                page: Some(page),
                hits: 1,
                ..*caller
            }));
        }
        let gfp_flags = self.callers.iter().map(|row| row.request.gfp).collect();
        self.callers.retain(|row| row.hits > 0);
        let mut by_order = BTreeMap::new();
        for PageRow { request, hits, .. } in &self.callers {
            *by_order.entry((request.order, request.migrate_type)).or_default() += hits;
        }
        let PageSummary { allocations, allocated_and_freed: freed, failures, .. } = self.summary;
        let only_allocated = Tally {
            requests: allocations.requests - failures.requests - freed.requests,
            bytes: allocations.bytes.saturating_sub(failures.bytes).saturating_sub(freed.bytes),
        };
        PageReport {
            by_caller: self.tables.by_caller.map(|view| view.arrange(self.callers)),
            by_alloc: self.tables.by_alloc.map(|view| view.arrange(pages)),
            summary: PageSummary { only_allocated, ..self.summary },
            by_order,
            gfp_flags,
        }
    }
}
