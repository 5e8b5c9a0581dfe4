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
use perfpipe_common::abi::SampleFormat;
use perfpipe_engine::TimeSpan;
use slab::{Slab, SlabReport};
use text::Text;

use super::{Analysis, Events, Names, Probes, What};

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
    pub span: Option<TimeSpan>,
    /// Whether the tables leave out what was freed.
    pub only_live: bool,
    /// Call sites are shown as addresses.
    pub raw_addresses: bool,
    /// How far a callchain is searched for the call site.
    pub max_stack: usize,
    /// JSON in place of perf's columns.
    pub is_json: bool,
}

/// `kmem stat`: who allocated how much, and what was freed.
pub struct Allocations<'a> {
    options: Options,
    machine: Machine,
    slab: Slab,
    pages: Pages,
    lost_events: u64,
    impossible_events: u64,
    out: &'a mut (dyn Write + Send),
}

struct Report<'a> {
    options: &'a Options,
    machine: &'a Machine,
    slab: Option<SlabReport>,
    pages: Option<(PageReport, GfpNames)>,
    lost_events: u64,
}

impl<'a> Allocations<'a> {
    /// It writes to `out` at the end.
    pub fn new(options: Options, metadata: &Metadata, out: &'a mut (dyn Write + Send)) -> Allocations<'a> {
        Allocations {
            machine: Machine::of(metadata),
            slab: Slab::new(options.slab.clone().unwrap_or_default(), options.only_live),
            pages: Pages::new(options.page.clone().unwrap_or_default(), options.only_live),
            options,
            lost_events: 0,
            impossible_events: 0,
            out,
        }
    }
}

impl Analysis for Allocations<'_> {
    type Decoder = KmemDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<KmemDecoder> {
        KmemDecoder::new(metadata, &self.options)
    }

    fn consume(&mut self, run: Events<'_, KmemEvent>, names: &Names<'_>) -> Result<()> {
        for at in run.filter(|at| self.options.span.is_none_or(|span| span.contains(at.time()))) {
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

    fn finish(self, warnings: &[String], names: &Names<'_>) -> Result<Vec<String>> {
        let Allocations { options, machine, slab, pages, lost_events, impossible_events, out } = self;
        let pages = options.page.as_ref().map(|_| pages.finish()).map(|pages| {
            let flags = GfpNames::new(&pages.gfp_flags, machine.page_format.as_ref(), names.metadata.order());
            (pages, flags)
        });
        let slab = options.slab.as_ref().map(|_| slab.finish());
        let report = Report { options: &options, machine: &machine, slab, pages, lost_events };
        let mut own = report.warnings(names.metadata)?;
        own.extend((impossible_events > 0).then(|| {
            format!(
                "{impossible_events} events were left out, because no kernel has their order or migrate type"
            )
        }));
        let mut out = BufWriter::new(out);
        if options.is_json {
            json::write(&report, &[warnings, &own].concat(), names, &mut out)?;
        } else {
            Text { report: &report, names, out: &mut out }.write()?;
        }
        out.flush()?;
        Ok(own)
    }
}

impl Report<'_> {
    fn warnings(&self, metadata: &Metadata) -> Result<Vec<String>> {
        let decoder = KmemDecoder::new(metadata, self.options)?;
        let mut warnings = Vec::new();
        let mut count =
            |count: u64, what: &str| warnings.extend((count > 0).then(|| format!("{count} {what}")));
        let given_again =
            "were given out again with no free in the recording, so they are not counted as freed or live";
        if let Some(SlabReport { summary, .. }) = &self.slab {
            count(
                summary.frees_without_allocation,
                "slab frees have no allocation in the recording, and add no bytes",
            );
            count(summary.missed_frees, &format!("slab objects {given_again}"));
            count(
                summary.allocations_on_unknown_node,
                "allocations asked for a node, but the recording does not give their CPU's, so none counts as crossing",
            );
        }
        if let Some((pages, _)) = &self.pages {
            count(pages.summary.missed_frees, &format!("pages {given_again}"));
        }

        let page_allocs =
            Probes::new(metadata, |probe| Ok((probe.name() == ("kmem", "mm_page_alloc")).then_some(())))?;
        let lacks_stacks = metadata.events.iter().any(|(index, event)| {
            page_allocs.get(index).is_some() && !event.attr.sample_type.contains(SampleFormat::CALLCHAIN)
        });
        let names_callers =
            |(pages, _): &(PageReport, _)| pages.by_caller.is_some() || pages.by_alloc.is_some();
        for (applies, warning) in [
            (
                self.slab.is_some() && !decoder.has_slab_frees(),
                "the recording lacks kmem:kfree and kmem:kmem_cache_free, so every object seems live",
            ),
            (
                self.pages.is_some() && !decoder.has_page_frees(),
                "the recording lacks kmem:mm_page_free, so every page seems live",
            ),
            (
                lacks_stacks && self.pages.as_ref().is_some_and(names_callers),
                "the call sites of pages need callchains, which this recording lacks: record with -g",
            ),
            (self.lost_events > 0, "frees may be among the lost events, so what seems live may not be"),
        ] {
            warnings.extend(applies.then(|| warning.to_owned()));
        }
        Ok(warnings)
    }
}
