//! What an input has turned out to hold.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::profile::{self as stored, Ledger, Packed, Sum};
use perfpipe_common::{Contents, Event, EventAttr, FeatureId, Metadata};
use perfpipe_engine::{Engine, Filter, Input, Options};

use crate::folded::{self, FoldedText};
use crate::{Dimensions, Profile, portable};

/// Anything that a profile can be made of.
#[expect(clippy::large_enum_variant, reason = "a command has one or two")]
pub enum Source {
    /// A perf.data in any form.
    Recording(Engine),
    /// Folded stacks. The metadata is that of a recording with one event that has callchains.
    Folded(FoldedText, Metadata),
    /// A `.profile`, or the sum of several inputs. The metadata is that of a recording with its events.
    Stored(stored::Profile, Metadata),
}

impl Source {
    /// Of a recording, only the header is read.
    pub fn open(input: &Input, options: &Options) -> Result<Source> {
        let cannot_read = || format!("cannot read {}", input.name());
        match input.open()? {
            Contents::Recording(recording) => {
                Ok(Source::Recording(Engine::new(recording, input, options.clone())))
            }
            Contents::Other(start, rest) if stored::is_profile(&start) => {
                read_profiles(start.chain(rest)).map(Source::of_profile).with_context(cannot_read)
            }
            Contents::Other(start, rest) => {
                let text = FoldedText::read(start, rest).with_context(cannot_read)?;
                let attr = EventAttr { sample_type: SampleFormat::CALLCHAIN, ..EventAttr::default() };
                let mut metadata = Metadata::default();
                metadata.events.push(Event { attr, ids: Vec::new(), name: Some(folded::EVENT.into()) });
                Ok(Source::Folded(text, metadata))
            }
        }
    }

    /// Of the filter, only times, CPUs and the slice are applied. [`Profile::filter`] does the rest.
    pub fn profile(
        self,
        input: &Input,
        dimensions: Dimensions,
        filter: &Filter,
        options: &Options,
    ) -> Result<Profile> {
        let dimensions = dimensions.for_filter(filter);
        ensure!(
            !dimensions.branches || filter.reshape.is_idle(),
            "branches have no stacks to focus on, hide or collapse: pass --no-branch-stack"
        );
        match self {
            Source::Recording(engine) => {
                crate::build::build(Engine { filter: filter.clone(), ..engine }, dimensions)
            }
            Source::Stored(stored, _) => Ok(portable::load(stored, dimensions, options)),
            Source::Folded(text, _) => {
                text.profile(dimensions, options).with_context(|| format!("cannot read {}", input.name()))
            }
        }
    }

    /// For a stored profile that has been read already.
    pub fn of_profile(profile: stored::Profile) -> Source {
        let metadata = portable::metadata(&profile);
        Source::Stored(profile, metadata)
    }

    /// The keys of the labels that its samples have.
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

    /// Its events and its header.
    pub fn metadata(&self) -> &Metadata {
        match self {
            Source::Recording(engine) => engine.metadata(),
            Source::Folded(_, metadata) | Source::Stored(_, metadata) => metadata,
        }
    }

    /// Whether it is folded stacks, which have nothing but names.
    pub fn is_folded(&self) -> bool {
        matches!(self, Source::Folded(..))
    }

    /// `purpose` names what cannot do without the single samples.
    pub fn into_engine(self, purpose: &str) -> Result<Engine> {
        match self {
            Source::Recording(engine) => Ok(engine),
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
