//! What an input has turned out to hold.

use anyhow::{Context, Result, bail};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::{Event, EventAttr, Input, Metadata, Recording};

use super::shared::InputArgs;
use crate::profile::folded::{self, FoldedText};

pub enum Source {
    Recording(Recording),
    /// The metadata is that of a recording with one event that has callchains.
    Folded(FoldedText, Metadata),
}

impl Source {
    pub fn open(input: &InputArgs) -> Result<Source> {
        match input.open_any()? {
            Input::Recording(recording) => Ok(Source::Recording(recording)),
            Input::Other(start, rest) => {
                let text =
                    FoldedText::read(start, rest).with_context(|| format!("cannot read {}", input.name()))?;
                let attr = EventAttr { sample_type: SampleFormat::CALLCHAIN, ..EventAttr::default() };
                let mut metadata = Metadata::default();
                metadata.events.push(Event { attr, ids: Vec::new(), name: Some(folded::EVENT.into()) });
                Ok(Source::Folded(text, metadata))
            }
        }
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Source::Recording(recording) => &recording.metadata,
            Source::Folded(_, metadata) => metadata,
        }
    }

    pub fn is_folded(&self) -> bool {
        matches!(self, Source::Folded(..))
    }

    /// `purpose` names what cannot do without the single samples.
    pub fn into_recording(self, purpose: &str) -> Result<Recording> {
        match self {
            Source::Recording(recording) => Ok(recording),
            Source::Folded(..) => {
                bail!("{purpose} needs a recording, and the input has folded stacks: name a perf.data")
            }
        }
    }
}
