//! The main thread's part in hardware trace: describing it, keeping it running, and taking snapshots.

use anyhow::{Context, Result, ensure};
use perfpipe_common::{Encoder, Event, EventIndex, FeatureId, Metadata};
use perfpipe_events::Handle;

use super::Session;
use crate::sampling::{Request, Source};

/// The records that must come before any trace. It also makes the stored attr one that decoders understand.
pub fn describe<H>(
    request: &Request,
    sources: &[Source<H>],
    metadata: &mut Metadata,
) -> Result<Option<Vec<u8>>> {
    let Some(hardware_trace) = &request.hardware_trace else { return Ok(None) };
    let mut events: Vec<Event> = metadata.events.as_slice().to_vec();
    let attr = &mut events[hardware_trace.event.0 as usize].attr;
    attr.config = hardware_trace.stored_config(attr.config);
    let with_aux = || sources.iter().filter(|source| source.aux.is_some());
    let cpus: Vec<_> = with_aux().map(|source| source.cpu).collect();
    let release = metadata.features.string(FeatureId::OSRELEASE).unwrap_or(&[]);
    let mut header = hardware_trace.header(attr.kind, &cpus, release, request.snapshot.is_some());
    metadata.events = events.into_iter().collect();

    let mut bytes = Vec::new();
    let out = &mut Encoder::native(&mut bytes);
    // perf takes the conversion as it stands when it meets the header.
    match with_aux().find_map(|source| source.ring.time_conversion()) {
        Some(conversion) => conversion.encode(out)?,
        // perf would turn every timestamp into zero, and decode nothing.
        None => header.units.iter_mut().for_each(|unit| unit.has_kernel_time = false),
    }
    header.encode(out).ok().context("the format cannot describe so many trace units: choose CPUs with -C")?;
    Ok(Some(bytes))
}

impl<H: Handle> Session<'_, H> {
    pub(super) fn aux_event(&self) -> Option<EventIndex> {
        self.plan.request.hardware_trace.as_ref().map(|hardware_trace| hardware_trace.event)
    }

    /// The kernel turns off an event that finds its ring full, and does not always say so. Call it after a drain.
    pub(super) fn resume_aux(&self) -> Result<()> {
        let resumed =
            self.aux_event().filter(|_| self.is_aux_on).map_or(Ok(()), |event| self.events.resume(event));
        resumed.context("cannot turn the trace on again")
    }

    pub(super) fn snapshot_aux(&mut self) -> Result<()> {
        self.events.set_sampling(false, self.aux_event()).context("cannot pause the trace")?;
        ensure!(self.readers.snapshot(), "a reader failed");
        self.resume_aux()?;
        self.files.output.commit();
        self.plan.verbosity.note(format_args!("wrote a snapshot to {}", self.files.output.name()));
        Ok(())
    }
}
