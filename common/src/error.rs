//! What can be wrong with a recording, and where.

use std::io;

use crate::FileOffset;

/// Why a recording could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The system refused to open or read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has no bytes at all.
    #[error("it is empty: record something first, with `perfpipe record COMMAND`")]
    Empty,
    /// It starts with no known magic.
    #[error("it is not a perf.data recording: name a file written by `perfpipe record` or `perf record`")]
    Foreign,
    /// It is a `.profile`.
    #[error("it is a profile, which has sums of samples and not the samples: name a recording")]
    Profile,
    /// It is a folder, but not of the directory form.
    #[error("it is a folder with no `data` file: name a recording inside it")]
    PlainFolder,
    /// Its bytes are at fault.
    #[error("{0}: nothing can be recovered, so copy or record it again")]
    Format(FormatError),
}

/// By hand, because a derived one would make the fault a source too, and so show it twice.
impl From<FormatError> for ReadError {
    fn from(error: FormatError) -> ReadError {
        ReadError::Format(error)
    }
}

/// A fault in the bytes of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault} at offset {offset}")]
pub struct FormatError {
    /// Where the damage starts.
    pub offset: FileOffset,
    /// What is wrong there.
    pub fault: Fault,
}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The named structure ends early.
    #[error("the {0} is cut short")]
    Truncated(&'static str),
    /// The named field has a value that cannot be.
    #[error("the {0} is invalid")]
    Invalid(&'static str),
    /// A record has an id that no event has.
    #[error("a record names an event that the recording does not describe")]
    UnknownEvent,
    /// The header was never completed.
    #[error("the recorder was stopped before it finished the file")]
    Unfinished,
    /// A pipe that promised to mark its end did not.
    #[error("the program that wrote the stream was killed or failed before its end")]
    BrokenOff,
}

impl Fault {
    /// Places the fault in the recording.
    pub fn at(self, offset: FileOffset) -> FormatError {
        FormatError { offset, fault: self }
    }
}
