//! Writes the tables and summaries in perf's columns.

use perfpipe_engine::padding::left_aligned;
use std::io::{Result, Write};

use super::Report;
use super::gfp::GfpNames;
use super::machine::MigrateType;
use super::order::Table;
use super::pages::{PageReport, PageRow};
use super::slab::{SlabReport, SlabRow, fragmentation};
use crate::Names;

const RULE_WIDTH: usize = 105;
/// The summary has rows up to this order even if they are empty.
const USUAL_LAST_ORDER: u8 = 10;
/// With the name in a row, and the heading in the summary.
const MIGRATE_TYPES: [(MigrateType, &str, &str); 5] = [
    (MigrateType::Unmovable, "UNMOVABL", "Unmovable"),
    (MigrateType::Reclaimable, "RECLAIM", "Reclaimable"),
    (MigrateType::Movable, "MOVABLE", "Movable"),
    (MigrateType::Reserved, "RESERVED", "Reserved"),
    (MigrateType::CmaOrIsolated, "CMA/ISLT", "CMA/Isolated"),
];

pub struct Text<'a, W> {
    pub report: &'a Report<'a>,
    pub names: &'a Names<'a>,
    pub out: W,
}

impl<W: Write> Text<'_, W> {
    pub fn write(&mut self) -> Result<()> {
        if let Some(slab) = &self.report.slab {
            for (table, heading) in [(&slab.by_caller, "Callsite"), (&slab.by_alloc, "Alloc Ptr")] {
                table.iter().try_for_each(|table| self.slab_table(table, heading))?;
            }
            self.slab_summary(slab)?;
        }
        if let Some((pages, flags)) = &self.report.pages {
            if self.report.options.has_page_tables() {
                writeln!(self.out, "#\n# GFP flags\n# ---------")?;
                for (value, name) in flags {
                    writeln!(self.out, "# {value:08x}: {:>2$}: {}", name.short, name.full, widest(flags))?;
                }
            }
            let page = if self.report.machine.has_frame_numbers() { "PFN" } else { "Page" };
            for (table, heading) in [(&pages.by_caller, None), (&pages.by_alloc, Some(page))] {
                table.iter().try_for_each(|table| self.page_table(table, heading, flags))?;
            }
            self.page_summary(pages)?;
        }
        Ok(())
    }

    fn rule(&mut self) -> Result<()> {
        writeln!(self.out, "{}", "-".repeat(RULE_WIDTH))
    }

    fn extent(&self) -> &'static str {
        if self.report.options.only_live { "Live" } else { "Total" }
    }

    fn slab_table(&mut self, table: &Table<SlabRow>, heading: &str) -> Result<()> {
        let columns =
            |[a, b, c, d, e, f]: [&str; 6]| format!(" {a:<34} | {b:<15} | {c:<15} | {d:<8} | {e:<9} | {f}");
        let [allocated, requested] = ["alloc", "req"].map(|what| format!("{}_{what}/Per", self.extent()));
        self.rule()?;
        writeln!(self.out, "{}", columns([heading, &allocated, &requested, "Hit", "Ping-pong", "Frag"]))?;
        self.rule()?;
        for &SlabRow { object, site, moment, requested, allocated, hits, ping_pongs } in &table.rows {
            let is_named = object.is_none() && !self.report.options.raw_addresses;
            let name = match is_named.then(|| self.names.kernel_symbol(site, moment)).flatten() {
                Some((name, into)) => format!("{name}+{into:x}"),
                None => format!("{:#x}", object.unwrap_or(site).0),
            };
            let name = left_aligned(&name, 34);
            writeln!(
                self.out,
                " {name} | {allocated:>9}/{:<5} | {requested:>9}/{:<5} | {hits:>8} | {ping_pongs:>9} | {:>6.3}%",
                allocated / hits,
                requested / hits,
                fragmentation(requested, allocated)
            )?;
        }
        if table.rows_left_out > 0 {
            writeln!(self.out, "{}   ", columns(["..."; 6]))?;
        }
        self.rule()
    }

    fn slab_summary(&mut self, SlabReport { summary, .. }: &SlabReport) -> Result<()> {
        let (requested, allocated, freed) =
            (summary.bytes_requested, summary.bytes_allocated, summary.bytes_freed);
        let out = &mut self.out;
        writeln!(out, "\nSUMMARY (SLAB allocator)\n========================")?;
        writeln!(out, "Total bytes requested: {requested}")?;
        writeln!(out, "Total bytes allocated: {allocated}")?;
        writeln!(out, "Total bytes freed:     {freed}")?;
        if allocated > freed {
            writeln!(out, "Net total bytes allocated: {}", allocated - freed)?;
        }
        let wasted = allocated.saturating_sub(requested);
        writeln!(out, "Total bytes wasted on internal fragmentation: {wasted}")?;
        writeln!(out, "Internal fragmentation: {:.6}%", fragmentation(requested, allocated))?;
        writeln!(out, "Cross CPU allocations: {}/{}", summary.cross_node_allocations, summary.allocations)?;
        if summary.failures > 0 {
            writeln!(out, "Failed allocations: {}", summary.failures)?;
        }
        Ok(())
    }

    fn page_table(
        &mut self,
        table: &Table<PageRow>,
        page_heading: Option<&str>,
        flags: &GfpNames,
    ) -> Result<()> {
        let (width, machine) = (widest(flags).max("GFP flags".len()), self.report.machine);
        let columns = |[page, a, b, c, d, e, f]: [&str; 7]| {
            let page = page_heading.map(|_| format!(" {page:<16} |")).unwrap_or_default();
            format!("{page} {a:<16} | {b:<9} | {c:<5} | {d:<8} | {e:<width$} | {f}")
        };
        let (page, size) = (page_heading.unwrap_or_default(), format!("{:>5} alloc (KB)", self.extent()));
        writeln!(self.out)?;
        self.rule()?;
        writeln!(
            self.out,
            "{}",
            columns([page, &size, "Hits", "Order", "Mig.type", "GFP flags", "Callsite"])
        )?;
        self.rule()?;
        for row in &table.rows {
            match row.page {
                Some(page) if machine.has_frame_numbers() => write!(self.out, " {page:>16} |")?,
                Some(page) => write!(self.out, " {page:016x} |")?,
                None => {}
            }
            write!(
                self.out,
                " {:>16} | {:>9} | {:>5} | {:>8} | {:<width$} | ",
                row.pages().saturating_mul(machine.page_size) / 1024,
                row.hits,
                row.request.order,
                MIGRATE_TYPES[row.request.migrate_type as usize].1,
                flags[&row.request.gfp].short
            )?;
            let site = row.site.site(self.names).filter(|_| !self.report.options.raw_addresses);
            match site.and_then(|site| site.name()) {
                Some(name) => writeln!(self.out, "{name}")?,
                None => writeln!(self.out, "{:x}", row.site.address)?,
            }
        }
        if table.rows_left_out > 0 {
            writeln!(self.out, "{}", columns(["..."; 7]))?;
        }
        self.rule()
    }

    fn page_summary(&mut self, PageReport { summary, by_order, .. }: &PageReport) -> Result<()> {
        let out = &mut self.out;
        writeln!(out, "\nSUMMARY (page allocator)\n========================")?;
        for (what, tally, gap) in [
            ("Total allocation requests", summary.allocations, ""),
            ("Total free requests", summary.frees, "\n"),
            ("Total alloc+freed requests", summary.allocated_and_freed, ""),
            ("Total alloc-only requests", summary.only_allocated, ""),
            ("Total free-only requests", summary.only_freed, "\n"),
            ("Total allocation failures", summary.failures, "\n"),
        ] {
            writeln!(out, "{what:<30}: {:>16}   [ {:>16} KB ]{gap}", tally.requests, tally.bytes / 1024)?;
        }
        let mut line = |first: &str, cells: [String; 5]| {
            writeln!(out, "{first:>5}{}", cells.map(|cell| format!("  {cell:>12}")).concat())
        };
        line("Order", MIGRATE_TYPES.map(|(_, _, heading)| heading.to_owned()))?;
        line("-----", MIGRATE_TYPES.map(|_| "-".repeat(12)))?;
        for order in 0..=by_order.keys().map(|&(order, _)| order).fold(USUAL_LAST_ORDER, u8::max) {
            let cell = |(kind, _, _)| by_order.get(&(order, kind)).map_or(".".to_owned(), u64::to_string);
            line(&order.to_string(), MIGRATE_TYPES.map(cell))?;
        }
        Ok(())
    }
}

/// The length of the longest short name.
fn widest(flags: &GfpNames) -> usize {
    flags.values().map(|name| name.short.len()).max().unwrap_or(0)
}
