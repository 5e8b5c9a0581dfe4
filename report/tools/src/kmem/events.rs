//! Reads the tracepoints of the slab and page allocators, in the forms of old and new kernels.

use anyhow::{Result, ensure};
use perfpipe_common::abi::{CpuMode, SampleFormat};
use perfpipe_common::tracepoints::Field;
use perfpipe_common::{Metadata, VirtAddr};
use perfpipe_engine::Hit;

use super::Options;
use crate::{Decoder, Probe, Probes, Warnings};

/// More than the page allocator ever puts between its caller and the tracepoint.
const MOST_FRAMES: usize = 16;
/// Far above any kernel's largest order, and low enough that no size overflows.
const MOST_ORDER: u64 = 31;

#[derive(Clone, Copy, Debug)]
pub enum KmemEvent {
    SlabAlloc(SlabAlloc),
    SlabFree(VirtAddr),
    PageAlloc(PageAlloc),
    PageFree {
        page: u64,
        order: u8,
    },
    /// A field holds what no kernel writes.
    Impossible,
}

#[derive(Clone, Copy, Debug)]
pub struct SlabAlloc {
    pub(crate) site: VirtAddr,
    pub(crate) object: VirtAddr,
    pub(crate) requested: u64,
    pub(crate) allocated: u64,
    /// The memory node that was asked for, if any.
    pub(crate) node: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct PageAlloc {
    /// Its frame number, or before Linux 4.1 the address of its `struct page`. `None` for a failure.
    pub(crate) page: Option<u64>,
    pub(crate) gfp: u64,
    pub(crate) order: u8,
    pub(crate) migrate_type: u8,
    depth: u8,
}

enum Layout {
    SlabAlloc { site: Field, object: Field, requested: Field, allocated: Field, node: Option<Field> },
    SlabFree { object: Field },
    PageAlloc { page: Field, order: Field, gfp: Field, migrate_type: Field },
    PageFree { page: Field, order: Field },
}

impl Layout {
    fn of(probe: Probe<'_>, options: &Options) -> Result<Option<Layout>> {
        let page = || probe.optional("page").map_or_else(|| probe.field("pfn"), Ok);
        let (slab, pages) = (options.slab.is_some(), options.page.is_some());
        Ok(Some(match probe.name() {
            ("kmem", "kmalloc" | "kmalloc_node" | "kmem_cache_alloc" | "kmem_cache_alloc_node") if slab => {
                Layout::SlabAlloc {
                    site: probe.field("call_site")?,
                    object: probe.field("ptr")?,
                    requested: probe.field("bytes_req")?,
                    allocated: probe.field("bytes_alloc")?,
                    node: probe.optional("node"),
                }
            }
            ("kmem", "kfree" | "kmem_cache_free") if slab => Layout::SlabFree { object: probe.field("ptr")? },
            ("kmem", "mm_page_alloc") if pages => Layout::PageAlloc {
                page: page()?,
                order: probe.field("order")?,
                gfp: probe.field("gfp_flags")?,
                migrate_type: probe.field("migratetype")?,
            },
            ("kmem", "mm_page_free") if pages => {
                Layout::PageFree { page: page()?, order: probe.field("order")? }
            }
            _ => return Ok(None),
        }))
    }
}

pub struct KmemDecoder {
    probes: Probes<Layout>,
    /// The page tables alone name callers from callchains.
    most_frames: usize,
}

impl KmemDecoder {
    pub(crate) fn new(metadata: &Metadata, options: &Options) -> Result<KmemDecoder> {
        let probes = Probes::new(metadata, |probe| Layout::of(probe, options))?;
        if options.slab.is_some() {
            ensure!(
                probes.has(|layout| matches!(layout, Layout::SlabAlloc { .. })),
                "the recording lacks kmem:kmalloc, or its format: record with `perfpipe kmem --slab record`, \
                 or pass --page for a recording of pages"
            );
        }
        if options.page.is_some() {
            probes.require(
                |layout| matches!(layout, Layout::PageAlloc { .. }),
                "kmem:mm_page_alloc",
                "kmem --page",
            )?;
        }
        let most_frames = if options.has_page_tables() { options.max_stack.min(MOST_FRAMES) } else { 0 };
        Ok(KmemDecoder { probes, most_frames })
    }

    /// Warns of what the recording lacks.
    pub(crate) fn warn(&self, metadata: &Metadata, options: &Options, warnings: &mut Warnings) {
        warnings.add_if(
            options.slab.is_some() && !self.probes.has(|layout| matches!(layout, Layout::SlabFree { .. })),
            "the recording lacks kmem:kfree and kmem:kmem_cache_free, so every object seems live",
        );
        warnings.add_if(
            options.page.is_some() && !self.probes.has(|layout| matches!(layout, Layout::PageFree { .. })),
            "the recording lacks kmem:mm_page_free, so every page seems live",
        );
        let is_page_alloc = |layout: &Layout| matches!(layout, Layout::PageAlloc { .. });
        warnings.add_if(
            options.has_page_tables() && self.probes.lack(metadata, SampleFormat::CALLCHAIN, is_page_alloc),
            "the call sites of pages need callchains, which this recording lacks: record with -g",
        );
    }

    fn kernel_depth(&self, hit: &Hit<'_>) -> u8 {
        let mut depth = 0;
        hit.walk_recorded(self.most_frames, |code| depth += u8::from(code.mode == CpuMode::Kernel));
        depth
    }
}

impl Decoder for KmemDecoder {
    type Event = KmemEvent;

    fn wants(&self, hit: &Hit<'_>) -> bool {
        self.probes.get(hit.event).is_some()
    }

    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<KmemEvent> {
        Some(match self.probes.get(hit.event)? {
            Layout::SlabAlloc { site, object, requested, allocated, node } => {
                KmemEvent::SlabAlloc(SlabAlloc {
                    site: VirtAddr(site.integer(raw)?),
                    object: VirtAddr(object.integer(raw)?),
                    requested: requested.integer(raw)?,
                    allocated: allocated.integer(raw)?,
                    node: match node {
                        Some(node) => u32::try_from(node.integer(raw)? as i32).ok(),
                        None => None,
                    },
                })
            }
            Layout::SlabFree { object } => KmemEvent::SlabFree(VirtAddr(object.integer(raw)?)),
            Layout::PageAlloc { page, order, gfp, migrate_type } => {
                let (number, order) = (page.integer(raw)?, order.integer(raw)?);
                let failure = if page.name == "pfn" { u64::MAX >> (64 - 8 * page.size) } else { 0 };
                match u8::try_from(migrate_type.integer(raw)?) {
                    Ok(migrate_type) if order <= MOST_ORDER => KmemEvent::PageAlloc(PageAlloc {
                        page: Some(number).filter(|&number| number != failure),
                        gfp: gfp.integer(raw)?,
                        order: order as u8,
                        migrate_type,
                        depth: self.kernel_depth(hit),
                    }),
                    _ => KmemEvent::Impossible,
                }
            }
            Layout::PageFree { page, order } => match order.integer(raw)? {
                order @ ..=MOST_ORDER => KmemEvent::PageFree { page: page.integer(raw)?, order: order as u8 },
                _ => KmemEvent::Impossible,
            },
        })
    }

    fn depth(&self, event: &KmemEvent) -> usize {
        if let KmemEvent::PageAlloc(alloc) = event { alloc.depth.into() } else { 0 }
    }
}
