//! What can be wrong with a recording, and where.

use std::io;

use crate::FileOffset;

/// Why a recording could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty: record something first, with `perfpipe record COMMAND`")]
    Empty,
    #[error("it is not a perf.data recording: name a file written by `perfpipe record` or `perf record`")]
    Foreign,
    #[error("it is a profile, which has sums of samples and not the samples: name a recording")]
    Profile,
    #[error("it is a folder with no `data` file: name a recording inside it")]
    PlainFolder,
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
    pub offset: FileOffset,
    pub fault: Fault,
}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the {0} is cut short")]
    Truncated(&'static str),
    #[error("the {0} is invalid")]
    Invalid(&'static str),
    #[error("a record names an event that the recording does not describe")]
    UnknownEvent,
    #[error("the recorder was stopped before it finished the file")]
    Unfinished,
    #[error("the program that wrote the stream was killed or failed before its end")]
    BrokenOff,
}

impl Fault {
    /// Places the fault in the recording.
    pub fn at(self, offset: FileOffset) -> FormatError {
        FormatError { offset, fault: self }
    }
}
