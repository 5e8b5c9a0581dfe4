//! `kmem stat`: who allocated the kernel's memory, how much of it was wasted, and what is still held.

mod events;
mod gfp;
mod json;
mod machine;
mod order;
mod pages;
mod slab;
mod text;

use std::io::{BufWriter, Write};

use anyhow::Result;
use events::{KmemDecoder, KmemEvent};
use gfp::GfpNames;
use machine::Machine;
pub use order::{SortKey, View};
use pages::{PageReport, Pages};
use perfpipe_common::Metadata;
use perfpipe_engine::TimeRanges;
use slab::{Slab, SlabReport};
use text::Text;

use crate::{Analysis, Events, Names, Output, Warnings, What};

/// What is shown for one allocator, besides its summary.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    /// The table with a row for each call site.
    pub by_caller: Option<View>,
    /// The table with a row for each address or page.
    pub by_alloc: Option<View>,
}

/// What `kmem stat` is asked for.
#[derive(Debug)]
pub struct Options {
    /// `None` leaves the slab allocator out.
    pub slab: Option<Tables>,
    /// `None` leaves the page allocator out.
    pub page: Option<Tables>,
    /// Only the events in it count.
    pub time: TimeRanges,
    /// Whether the tables leave out what was freed.
    pub only_live: bool,
    /// Call sites are shown as addresses.
    pub raw_addresses: bool,
    /// How far a callchain is searched for the call site.
    pub max_stack: usize,
}

impl Options {
    fn has_page_tables(&self) -> bool {
        self.page.as_ref().is_some_and(|page| page.by_caller.is_some() || page.by_alloc.is_some())
    }
}

/// `kmem stat`: who allocated how much, and what was freed.
pub struct Allocations {
    options: Options,
    machine: Machine,
    slab: Slab,
    pages: Pages,
    lost_events: u64,
    impossible_events: u64,
}

struct Report<'a> {
    options: &'a Options,
    machine: &'a Machine,
    slab: Option<SlabReport>,
    pages: Option<(PageReport, GfpNames)>,
    lost_events: u64,
}

impl Allocations {
    /// `metadata` tells of the recorded machine.
    pub fn new(options: Options, metadata: &Metadata) -> Allocations {
        Allocations {
            machine: Machine::of(metadata),
            slab: Slab::new(options.slab.clone().unwrap_or_default(), options.only_live),
            pages: Pages::new(options.page.clone().unwrap_or_default(), options.only_live),
            options,
            lost_events: 0,
            impossible_events: 0,
        }
    }
}

impl Analysis for Allocations {
    type Decoder = KmemDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<KmemDecoder> {
        KmemDecoder::new(metadata, &self.options)
    }

    fn consume(&mut self, run: Events<'_, KmemEvent>, names: &Names<'_>, _: &mut Output<'_>) -> Result<()> {
        let span = names.span(&self.options.time);
        for at in run.filter(|at| span.contains(at.time())) {
            match &at.what {
                What::Event(KmemEvent::SlabAlloc(alloc)) => {
                    self.slab.allocate(alloc, at.moment, at.cpu, || self.machine.node_of(at.cpu));
                }
                What::Event(KmemEvent::SlabFree(object)) => self.slab.free(*object, at.cpu),
                What::Event(KmemEvent::PageAlloc(alloc)) => {
                    self.pages.allocate(alloc, at.stack, names, &self.machine);
                }
                What::Event(KmemEvent::PageFree { page, order }) => {
                    self.pages.free(*page, *order, &self.machine)
                }
                What::Event(KmemEvent::Impossible) => self.impossible_events += 1,
                What::Lost(count) => self.lost_events = self.lost_events.saturating_add(*count),
            }
        }
        Ok(())
    }

    fn finish(self, warnings: &mut Warnings, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        let Allocations { options, machine, slab, pages, lost_events, impossible_events } = self;
        let pages = options.page.as_ref().map(|_| pages.finish()).map(|pages| {
            let flags = gfp::names(&pages.gfp_flags, machine.page_format.as_ref(), names.metadata.order());
            (pages, flags)
        });
        let slab = options.slab.as_ref().map(|_| slab.finish());
        let report = Report { options: &options, machine: &machine, slab, pages, lost_events };
        report.warn(warnings);
        KmemDecoder::new(names.metadata, &options)?.warn(names.metadata, &options, warnings);
        warnings.add_if(lost_events > 0, "frees may be among the lost events, so what seems live may not be");
        warnings.count(
            impossible_events,
            "events were left out, because no kernel has their order or migrate type",
        );
        let (is_json, mut out) = (out.is_json, BufWriter::new(&mut out.sink));
        if is_json {
            json::write(&report, warnings, names, &mut out)?;
        } else {
            Text { report: &report, names, out: &mut out }.write()?;
        }
        Ok(out.flush()?)
    }
}

impl Report<'_> {
    fn warn(&self, warnings: &mut Warnings) {
        let given_again =
            "were given out again with no free in the recording, so they are not counted as freed or live";
        if let Some(SlabReport { summary, .. }) = &self.slab {
            warnings.count(
                summary.frees_without_allocation,
                "slab frees have no allocation in the recording, and add no bytes",
            );
            warnings.count(summary.missed_frees, &format!("slab objects {given_again}"));
            warnings.count(
                summary.allocations_on_unknown_node,
                "allocations asked for a node, but the recording does not give their CPU's, so none counts as crossing",
            );
        }
        if let Some((pages, _)) = &self.pages {
            warnings.count(pages.summary.missed_frees, &format!("pages {given_again}"));
        }
    }
}
