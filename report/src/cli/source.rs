//! What an input has turned out to hold.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, bail};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::profile::{self as stored, Ledger, Packed, Sum};
use perfpipe_common::{Contents, Event, EventAttr, FeatureId, Metadata, Recording};

use super::shared::InputArgs;
use crate::profile::folded::{self, FoldedText};
use crate::profile::portable;

pub enum Source {
    Recording(Recording),
    /// The metadata is that of a recording with one event that has callchains.
    Folded(FoldedText, Metadata),
    Stored(stored::Profile, Metadata),
}

impl Source {
    pub fn open(input: &InputArgs) -> Result<Source> {
        match input.open_any()? {
            Contents::Recording(recording) => Ok(Source::Recording(recording)),
            Contents::Other(start, rest) if stored::is_profile(&start) => read_profiles(start.chain(rest))
                .map(Source::of_profile)
                .with_context(|| format!("cannot read {}", input.name())),
            Contents::Other(start, rest) => {
                let text =
                    FoldedText::read(start, rest).with_context(|| format!("cannot read {}", input.name()))?;
                let attr = EventAttr { sample_type: SampleFormat::CALLCHAIN, ..EventAttr::default() };
                let mut metadata = Metadata::default();
                metadata.events.push(Event { attr, ids: Vec::new(), name: Some(folded::EVENT.into()) });
                Ok(Source::Folded(text, metadata))
            }
        }
    }

    pub fn of_profile(profile: stored::Profile) -> Source {
        let metadata = portable::metadata(&profile);
        Source::Stored(profile, metadata)
    }

    pub fn label_keys(&self) -> Vec<String> {
        let Source::Stored(profile, _) = self else {
            return self
                .metadata()
                .features
                .string(FeatureId::HOSTNAME)
                .map(|_| portable::HOST.to_owned())
                .into_iter()
                .collect();
        };
        let keys: BTreeSet<&str> =
            profile.groups.iter().flat_map(|group| &group.context.labels).map(|label| &*label.0).collect();
        keys.into_iter().map(str::to_owned).collect()
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Source::Recording(recording) => &recording.metadata,
            Source::Folded(_, metadata) | Source::Stored(_, metadata) => metadata,
        }
    }

    pub fn is_folded(&self) -> bool {
        matches!(self, Source::Folded(..))
    }

    /// `purpose` names what cannot do without the single samples.
    pub fn into_recording(self, purpose: &str) -> Result<Recording> {
        match self {
            Source::Recording(recording) => Ok(recording),
            Source::Stored(..) => {
                bail!("{purpose} needs one recording, and the input is a profile or a sum: name a perf.data")
            }
            Source::Folded(..) => {
                bail!("{purpose} needs a recording, and the input has folded stacks: name a perf.data")
            }
        }
    }
}

/// The sum of the profiles that follow one another.
fn read_profiles(mut input: impl Read) -> Result<stored::Profile> {
    let (mut sum, mut ledger, mut number) = (Sum::default(), Ledger::default(), 0);
    while let Some(packed) = Packed::read(&mut input)? {
        let profile = packed.unpack()?;
        number += 1;
        if let Err(earlier) = ledger.enter(&profile.origins, number) {
            bail!(
                "its profiles {earlier} and {number} hold the same samples, which would count twice: leave one out"
            );
        }
        sum.add(profile);
    }
    Ok(sum.finish())
}
