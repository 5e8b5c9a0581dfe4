//! The things that a user is warned of.

use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_common::{EventTable, FormatError};
use perfpipe_symbols::{Missing, Problem};

use crate::frames::Unit;
use crate::index::Index;
use crate::model::{Binary, BinaryKind};
use crate::resolve::StackEnd;

/// One thing that the user should know about a result. It is shown as a sentence.
#[derive(Clone, Debug)]
pub enum Diagnostic {
    /// The records end early.
    Damage(FormatError),
    /// So many records could not be decoded, of which this is the first.
    Malformed(u64, FormatError),
    /// So many records are of types that only their writer knows.
    ForeignRecords(u64),
    /// The kernel paused sampling so many times.
    Throttled(u64),
    /// So many bytes of hardware trace were not decoded.
    UndecodedTrace(u64),
    /// A ring had no room.
    Lost {
        /// How many records.
        count: u64,
        /// `None` for the records about tasks and maps.
        event: Option<String>,
        /// A tracepoint has no frequency to lower.
        is_tracepoint: bool,
    },
    /// Some stacks lack frames.
    Stacks {
        /// What they lack.
        flaw: StackFlaw,
        /// How many do.
        count: u64,
        /// How many there are.
        total: u64,
    },
    /// Code in one binary has no names.
    Unnamed {
        /// The binary.
        path: String,
        /// The reason.
        why: WhyUnnamed,
        /// How many samples hit that code. None do if it only made calls.
        count: u64,
        /// How many there are.
        total: u64,
    },
    /// The same goes for so many more binaries, with so many samples.
    MoreUnnamed(usize, u64),
    /// The debug information of this binary, and of so many others, has a problem.
    DebugFile(String, usize, Problem),
    /// The recording has no samples.
    NoSamples(WhyEmpty),
    /// It has some, but none passes the filter.
    NoneAdmitted,
    /// What one command has to say about its own work.
    Remark(String),
}

/// What is wrong with a stack.
#[derive(Clone, Debug)]
pub enum StackFlaw {
    /// It ends early, for a reason that needs no more facts.
    Cut(StackEnd),
    /// It is deeper than its copy, which has this size. The size is 0 once the copy has been unwound.
    ShortCopy(u32),
    /// It has as many frames as the kernel was told to follow, which is 0 for its default.
    DepthLimit(u16),
    /// It ends in code that has no unwind rules.
    NoRules {
        /// The binary. `None` if nothing was mapped there.
        path: Option<String>,
        /// Whether a JIT made the code.
        is_generated: bool,
        /// Whether some of the stacks end in other binaries.
        has_others: bool,
    },
    /// It skips the caller of a probed function.
    MissingCaller,
    /// It has a leaf and nothing else, as when frame pointers are followed in code without them.
    NoCallers,
    /// It has only native frames, because those of its interpreter could not be trusted.
    Unread,
}

/// The likely reason that a recording has no samples.
#[derive(Clone, Copy, Debug)]
pub enum WhyEmpty {
    /// Its events measure time on a CPU.
    Idle,
    /// They count something that need not happen.
    NeverOccurred,
    /// It has none that would take samples.
    NoEvents,
    /// Nothing tells, or another warning does.
    Unknown,
}

/// Why code has no name.
#[derive(Clone, Debug)]
pub enum WhyUnnamed {
    /// Its binary has no symbols at all.
    Missing(Missing),
    /// Its file was found, and lacks that symbol.
    Stripped,
    /// The list of the kernel or of a JIT lacks it.
    Uncovered,
    /// Nothing was mapped there.
    NoMap,
}

impl From<String> for Diagnostic {
    fn from(sentence: String) -> Diagnostic {
        Diagnostic::Remark(sentence)
    }
}

impl Diagnostic {
    /// For a result that has no samples, and `others` for its warnings so far.
    pub fn empty(is_filtered: bool, why: WhyEmpty, others: &[Diagnostic]) -> Diagnostic {
        let explains = |other: &Diagnostic| {
            other.is_damage() || matches!(other, Diagnostic::Lost { .. } | Diagnostic::UndecodedTrace(_))
        };
        let why = if others.iter().any(explains) { WhyEmpty::Unknown } else { why };
        if is_filtered { Diagnostic::NoneAdmitted } else { Diagnostic::NoSamples(why) }
    }

    /// Whether it is about the bytes of the file, and not about what was recorded.
    pub fn is_damage(&self) -> bool {
        matches!(self, Diagnostic::Damage(_) | Diagnostic::Malformed(..))
    }
}

impl WhyEmpty {
    /// For a recording of these events.
    pub fn of(events: &EventTable) -> WhyEmpty {
        let attrs = events.iter().map(|(_, event)| &event.attr).filter(|attr| !attr.is_dummy());
        match attrs.map(|attr| Unit::of(attr) != Unit::Events).max() {
            None => WhyEmpty::NoEvents,
            Some(true) => WhyEmpty::Idle,
            Some(false) => WhyEmpty::NeverOccurred,
        }
    }
}

impl StackFlaw {
    /// That of the stacks which end so. `None` if they are whole.
    pub fn of_end(end: StackEnd, index: &Index) -> Option<StackFlaw> {
        let attrs = || index.metadata.events.iter().map(|(_, event)| &event.attr);
        let sizes = attrs().map(|attr| attr.sample_stack_user);
        match end {
            StackEnd::Whole => None,
            StackEnd::CopyTooShort => Some(StackFlaw::ShortCopy(sizes.max().unwrap_or(0))),
            StackEnd::KernelLimit => {
                // An unwound stack reaches it only where the kernel's chain stands in for missing rules.
                let depth = attrs().map(|attr| attr.sample_max_stack).max().unwrap_or(0);
                Some(if depth == MOST_FRAMES { StackFlaw::Cut(end) } else { StackFlaw::DepthLimit(depth) })
            }
            end => Some(StackFlaw::Cut(end)),
        }
    }
}

impl WhyUnnamed {
    /// For a binary whose symbols were found.
    pub fn within(binary: &Binary) -> WhyUnnamed {
        if binary.kind == BinaryKind::File { WhyUnnamed::Stripped } else { WhyUnnamed::Uncovered }
    }
}
