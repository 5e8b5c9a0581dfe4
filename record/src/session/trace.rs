//! The main thread's part in hardware trace: describing it, keeping it running, and taking snapshots.

use anyhow::{Context, Result, ensure};
use perfpipe_common::{Encoder, Event, FeatureId, Metadata};

use super::Session;
use crate::events::{Handle, Source, Trace};

/// The records that must come before any trace. It also makes the stored attr one that decoders understand.
pub fn describe<H>(trace: &Trace, sources: &[Source<H>], metadata: &mut Metadata) -> Result<Vec<u8>> {
    let mut events: Vec<Event> = metadata.events.as_slice().to_vec();
    let attr = &mut events[trace.event.0 as usize].attr;
    attr.config = trace.stored_config(attr.config);
    let traced = || sources.iter().filter(|source| source.trace.is_some());
    let cpus: Vec<_> = traced().map(|source| source.cpu).collect();
    let mut header =
        trace.header(attr.kind, &cpus, metadata.features.string(FeatureId::OSRELEASE).unwrap_or(&[]));
    metadata.events = events.into_iter().collect();

    let mut bytes = Vec::new();
    let out = &mut Encoder::native(&mut bytes);
    // perf takes the conversion as it stands when it meets the header.
    match traced().find_map(|source| source.ring.time_conversion()) {
        Some(conversion) => conversion.encode(out)?,
        // perf would turn every timestamp into zero, and decode nothing.
        None => header.units.iter_mut().for_each(|unit| unit.has_kernel_time = false),
    }
    header.encode(out).ok().context("the format cannot describe so many trace units: choose CPUs with -C")?;
    Ok(bytes)
}

impl<H: Handle> Session<'_, H> {
    /// The kernel turns off an event that finds its ring full, and does not always say so. Call it after a drain.
    pub(super) fn resume_trace(&self) -> Result<()> {
        let trace = self.plan.request.trace.as_ref().filter(|_| self.is_tracing);
        let resumed = trace.map_or(Ok(()), |trace| self.events.resume(trace.event));
        resumed.context("cannot turn the trace on again")
    }

    pub(super) fn snapshot_trace(&mut self, trace: &Trace) -> Result<()> {
        self.events.set_sampling(false, Some(trace.event)).context("cannot pause the trace")?;
        ensure!(self.readers.snapshot(), "a reader failed");
        self.resume_trace()?;
        self.files.output.commit();
        self.plan.verbosity.note(format_args!("wrote a snapshot to {}", self.files.output.name()));
        Ok(())
    }
}
