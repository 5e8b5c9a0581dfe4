//! Writes the tables and summaries as JSON. Addresses are strings, because a double cannot hold them.

use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use super::machine::MigrateType;
use super::order::Table;
use super::pages::{PageRow, PageSummary};
use super::slab::{SlabRow, SlabSummary, fragmentation};
use crate::{Names, Warnings};

#[derive(Serialize)]
struct Document<'a> {
    live: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    slab: Option<Allocator<SlabEntry, SlabSummary>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<Allocator<PageEntry<'a>, PageTotals>>,
    lost_events: u64,
    warnings: &'a Warnings,
}

#[derive(Serialize)]
struct Allocator<E, S> {
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<E>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocations: Option<Vec<E>>,
    summary: S,
}

#[derive(Serialize)]
struct CallSite {
    address: String,
    function: Option<String>,
    offset: Option<u64>,
}

impl CallSite {
    fn new(address: u64, function: Option<(String, u64)>) -> CallSite {
        let (function, offset) = function.unzip();
        CallSite { address: format!("{address:#x}"), function, offset }
    }
}

#[derive(Serialize)]
struct SlabEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    ptr: Option<String>,
    callsite: CallSite,
    bytes_allocated: u64,
    bytes_requested: u64,
    hits: u64,
    ping_pongs: u64,
    fragmentation_percent: f64,
}

#[derive(Serialize)]
struct PageEntry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<String>,
    callsite: CallSite,
    bytes: u64,
    hits: u64,
    order: u8,
    migrate_type: MigrateType,
    gfp_flags: u64,
    gfp_names: &'a str,
}

#[derive(Serialize)]
struct PageTotals {
    page_size: u64,
    #[serde(flatten)]
    requests: PageSummary,
    orders: Vec<OrderEntry>,
}

#[derive(Serialize)]
struct OrderEntry {
    order: u8,
    migrate_type: MigrateType,
    hits: u64,
}

fn entries<R, E>(table: &Option<Table<R>>, entry: impl Fn(&R) -> E) -> Option<Vec<E>> {
    table.as_ref().map(|table| table.rows.iter().map(entry).collect())
}

pub fn write(
    report: &Report<'_>,
    warnings: &Warnings,
    names: &Names<'_>,
    mut out: impl Write,
) -> io::Result<()> {
    let slab = report.slab.as_ref().map(|slab| {
        let entry = |row: &SlabRow| SlabEntry {
            ptr: row.object.map(|object| format!("{:#x}", object.0)),
            callsite: CallSite::new(row.site.0, names.kernel_symbol(row.site, row.moment)),
            bytes_allocated: row.allocated,
            bytes_requested: row.requested,
            hits: row.hits,
            ping_pongs: row.ping_pongs,
            fragmentation_percent: fragmentation(row.requested, row.allocated),
        };
        let (callers, allocations) = (entries(&slab.by_caller, entry), entries(&slab.by_alloc, entry));
        Allocator { callers, allocations, summary: slab.summary }
    });
    let page_size = report.machine.page_size;
    let page = report.pages.as_ref().map(|(pages, flags)| {
        let entry = |row: &PageRow| PageEntry {
            page: row.page.map(|page| format!("{page:#x}")),
            callsite: CallSite::new(row.site.address, row.site.site(names).and_then(|site| site.function())),
            bytes: row.pages().saturating_mul(page_size),
            hits: row.hits,
            order: row.request.order,
            migrate_type: row.request.migrate_type,
            gfp_flags: row.request.gfp,
            gfp_names: &flags[&row.request.gfp].full,
        };
        let orders = pages.by_order.iter().map(|(&(order, migrate_type), &hits)| OrderEntry {
            order,
            migrate_type,
            hits,
        });
        let summary = PageTotals { page_size, requests: pages.summary, orders: orders.collect() };
        Allocator {
            callers: entries(&pages.by_caller, entry),
            allocations: entries(&pages.by_alloc, entry),
            summary,
        }
    });
    let document =
        Document { live: report.options.only_live, slab, page, lost_events: report.lost_events, warnings };
    serde_json::to_writer(&mut out, &document)?;
    writeln!(out)
}
