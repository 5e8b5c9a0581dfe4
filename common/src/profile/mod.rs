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
pub use origins::{Fingerprint, Ledger, Origin, Shard};
use serde::{Deserialize, Deserializer, Serialize};
pub use sum::Sum;

use crate::text::printable;

/// Resolved stacks and their weights. It needs no binaries, and holds nothing that depends on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// What it was made of, so that nothing is added twice.
    pub origins: Vec<Origin>,
    /// What was sampled.
    pub events: Vec<Event>,
    /// What the result lacks, each with its count.
    pub notes: Vec<(Note, u64)>,
    /// The binaries that frames refer to.
    pub modules: Vec<Module>,
    /// Each distinct frame, once.
    pub frames: Vec<Frame>,
    /// Each distinct stack, as positions in `frames`.
    pub chains: Chains,
    /// The weights.
    pub groups: Vec<Group>,
}

/// Text that is safe on a terminal, whatever a file held.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Text(String);

/// Something that was sampled. Events of the same name add up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// As a report shows it.
    pub name: Text,
    /// How many samples never reached the recording.
    pub lost: u64,
    /// It has no samples of its own, and is here for its losses.
    pub is_hidden: bool,
}

/// Something that the result lacks. It comes with a count, which adds up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Note {
    /// What the count is of.
    pub counted: Counted,
    /// Below this share of the samples, it is not worth showing.
    pub least_percent: u8,
    /// The words for the user.
    pub text: Text,
}

/// What the count of a [`Note`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counted {
    /// The note holds for the whole, and its count is not shown.
    Nothing,
    /// Stacks that it applies to.
    Stacks,
    /// Samples that it applies to.
    Samples,
}

/// A binary, or a place such as the kernel that code came from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Module {
    /// The short name, which the sort key `dso` shows.
    pub name: Text,
    /// As it was recorded.
    pub path: Text,
}

/// One place in a stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// A position in [`Profile::modules`].
    pub module: Option<u32>,
    /// `None` if the code has no name.
    pub function: Option<Text>,
    /// For code that has no name, its offset in its file. For a function with a `line`, its first line. 0 if
    /// that is not known.
    pub start: u64,
    /// The number of a [`CpuMode`](crate::abi::CpuMode).
    pub mode: u8,
    /// The compiler put its code into the frame of its caller.
    pub is_inlined: bool,
    /// The source file and the line in it.
    pub line: Option<(Text, u32)>,
}

/// The samples that share all but their stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// What they share.
    pub context: Context,
    /// One for each distinct stack.
    pub rows: Vec<Row>,
}

/// All that tells samples apart, besides their stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Context {
    /// A position in [`Profile::events`].
    pub event: u32,
    /// The thread's name.
    pub comm: Text,
    /// Keys and values, sorted by key.
    pub labels: Vec<(Text, Text)>,
}

/// The samples of a [`Group`] that have one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// A position in [`Profile::chains`].
    pub chain: u32,
    /// What those samples add up to.
    pub weight: Weight,
}

/// How much something was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weight {
    /// The sum of the samples' periods.
    pub period: u64,
    /// How many there were.
    pub samples: u64,
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Weight) {
        self.period = self.period.saturating_add(other.period);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

impl Frame {
    /// Makes it a frame of its whole function.
    pub fn forget_line(&mut self) {
        if self.line.take().is_some() && self.function.is_some() {
            self.start = 0;
        }
    }
}

impl Profile {
    /// How many samples it holds, of all events.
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
