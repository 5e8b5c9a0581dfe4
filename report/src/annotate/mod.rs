//! A function's source and instructions, with the samples of each.
//!
//! It needs a profile that was built with [`Dimensions::addresses`](crate::profile::Dimensions), and reads
//! code, debug information and source only when a listing is asked for. The profile holds all that it needs.

mod listing;

use anyhow::{Result, bail};
pub use listing::{Inlined, Instruction, Line, LineIndex, Listing, Row, Target};
use perfpipe_common::EventIndex;
pub use perfpipe_disassembly::{Syntax, Use};

use crate::profile::{ContextId, Frame, ModuleId, Profile};

/// It stays valid in later snapshots of a live profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub module: ModuleId,
}

/// Makes listings. It remembers the source files that it has read, and belongs to no one profile.
#[derive(Debug, Default)]
pub struct Annotator {}

impl Annotator {
    /// The listing of a function, with its samples of `event` in the contexts that `admits` passes. An
    /// error, shown with `{:#}`, is a sentence for the user.
    pub fn listing(
        &self,
        _profile: &Profile,
        _function: &Function,
        _event: EventIndex,
        _admits: impl Fn(ContextId) -> bool,
    ) -> Result<Listing> {
        bail!("annotate is not supported")
    }
}

/// The function to annotate for a frame. For an inlined one, the error says where it was inlined.
pub fn function_of(_profile: &Profile, _frame: &Frame) -> Result<Function> {
    bail!("annotate is not supported")
}
