//! What an input has turned out to hold.

use anyhow::Result;
use perfpipe_common::{Metadata, Recording};

use super::shared::InputArgs;

pub enum Source {
    Recording(Recording),
}

impl Source {
    pub fn open(input: &InputArgs) -> Result<Source> {
        input.open().map(Source::Recording)
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Source::Recording(recording) => &recording.metadata,
        }
    }

    /// `purpose` names what cannot do without the single samples.
    pub fn into_recording(self, _purpose: &str) -> Result<Recording> {
        match self {
            Source::Recording(recording) => Ok(recording),
        }
    }
}
