//! `.profile`: a resolved, aggregated result that needs no binaries, and adds up with any other.
//!
//! A [`Sum`] gives profiles in one canonical order, so equal content has equal bytes however it was put together.
//! The order of fields and variants in this file is the format: a change needs a new version in `file`.

mod chains;
mod file;
mod origins;
mod sum;

use std::ops::{AddAssign, Deref};

pub use chains::Chains;
pub use file::{Packed, ProfileError, is_profile};
pub use origins::{Fingerprint, Ledger, Origin, Slice};
use serde::{Deserialize, Deserializer, Serialize};
pub use sum::Sum;

use crate::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// What it was made of, so that nothing is added twice.
    pub origins: Vec<Origin>,
    pub events: Vec<Event>,
    pub notes: Vec<(Note, u64)>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub chains: Chains,
    pub groups: Vec<Group>,
}

/// Text that is safe on a terminal, whatever a file held.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Text(String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub name: Text,
    pub lost: u64,
    /// It has no samples of its own, and is here for its losses.
    pub is_hidden: bool,
}

/// Something that the result lacks. It comes with a count, which adds up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Note {
    pub counted: Counted,
    /// Below this share of the samples, it is not worth showing.
    pub least_percent: u8,
    pub text: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counted {
    Nothing,
    Stacks,
    Samples,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Module {
    pub name: Text,
    pub path: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// A position in [`Profile::modules`].
    pub module: Option<u32>,
    pub function: Option<Text>,
    /// For code in a file that has no name for it, the offset there. Otherwise 0.
    pub offset: u64,
    /// The number of a [`CpuMode`](crate::abi::CpuMode).
    pub mode: u8,
    pub is_inlined: bool,
    pub line: Option<(Text, u32)>,
}

/// The samples that share all but their stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub context: Context,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Context {
    /// A position in [`Profile::events`].
    pub event: u32,
    pub comm: Text,
    /// Keys and values, sorted by key.
    pub labels: Vec<(Text, Text)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// A position in [`Profile::chains`].
    pub chain: u32,
    pub weight: Weight,
}

/// How much something was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weight {
    pub period: u64,
    pub samples: u64,
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Weight) {
        self.period = self.period.saturating_add(other.period);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

impl Profile {
    pub fn samples(&self) -> u64 {
        self.groups
            .iter()
            .flat_map(|group| &group.rows)
            .fold(0, |sum, row| sum.saturating_add(row.weight.samples))
    }

    /// Groups that then have the same context become one in a [`Sum`].
    pub fn retain_labels(&mut self, keep: impl Fn(&str) -> bool) {
        self.groups.iter_mut().for_each(|group| group.context.labels.retain(|(key, _)| keep(key)));
    }

    /// Whether every position points at something. All else here relies on that.
    fn is_sound(&self) -> bool {
        let Some(chains) = self.chains.count(self.frames.len()) else { return false };
        let is_sound = |Group { context, rows }: &Group| {
            (context.event as usize) < self.events.len()
                && context.labels.is_sorted_by(|one, next| one.0 < next.0)
                && rows.iter().all(|row| (row.chain as usize) < chains)
        };
        self.frames
            .iter()
            .filter_map(|frame| frame.module)
            .all(|module| (module as usize) < self.modules.len())
            && self.groups.iter().all(is_sound)
            && self.origins.iter().all(|origin| origin.slice.is_sound())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Text {
        Text(printable(text.as_bytes()).into_owned())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Borrowed first, so that a false length fails before anything is allocated for it.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        <&str>::deserialize(deserializer).map(Text::from)
    }
}
