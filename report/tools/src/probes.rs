//! Finds the tracepoints and fields that a tool reads, by name.

use anyhow::{Context, Result, ensure};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::tracepoints::{Field, Tracepoint, Tracepoints};
use perfpipe_common::{EventIndex, Metadata};

/// What a tool makes of each event of a recording: usually the fields that it will read.
#[derive(Debug)]
pub struct Probes<T>(Vec<Option<T>>);

/// A tracepoint of the recording.
#[derive(Clone, Copy, Debug)]
pub struct Probe<'a>(pub &'a Tracepoint);

impl<T> Probes<T> {
    /// `choose` gives `None` for a tracepoint that the tool has no use for.
    pub fn new(
        metadata: &Metadata,
        mut choose: impl FnMut(Probe<'_>) -> Result<Option<T>>,
    ) -> Result<Probes<T>> {
        let tracepoints = Tracepoints::of(metadata);
        let chosen = metadata
            .events
            .iter()
            .map(|(_, event)| tracepoints.get(&event.attr).map_or(Ok(None), |found| choose(Probe(found))));
        chosen.collect::<Result<_>>().map(Probes)
    }

    #[inline]
    pub fn get(&self, event: EventIndex) -> Option<&T> {
        self.0.get(event.0 as usize)?.as_ref()
    }

    pub fn has(&self, fits: impl Fn(&T) -> bool) -> bool {
        self.0.iter().flatten().any(fits)
    }

    /// Whether the samples of some event that `matters` lack a part of `format`.
    pub fn lack(&self, metadata: &Metadata, format: SampleFormat, matters: fn(&T) -> bool) -> bool {
        let mut events = metadata.events.iter().filter(|&(index, _)| self.get(index).is_some_and(matters));
        events.any(|(_, event)| !event.attr.sample_type.contains(format))
    }

    /// Fails unless some event `fits`. `names` says which tracepoints those would be, and `tool` who records them.
    pub fn require(&self, fits: impl Fn(&T) -> bool, names: &str, tool: &str) -> Result<()> {
        ensure!(
            self.has(fits),
            "the recording lacks {names}, or its format: record with `perfpipe {tool} record`"
        );
        Ok(())
    }
}

impl<'a> Probe<'a> {
    /// The system and the name, to match on.
    pub fn name(self) -> (&'a str, &'a str) {
        (&self.0.system, &self.0.name)
    }

    pub fn field(self, name: &str) -> Result<Field> {
        let (system, tracepoint) = self.name();
        self.optional(name).with_context(|| {
            format!(
                "{}:{} has no field `{name}` in this recording, so its kernel is not supported",
                system.escape_debug(),
                tracepoint.escape_debug()
            )
        })
    }

    pub fn optional(self, name: &str) -> Option<Field> {
        self.0.field(name).cloned()
    }
}
