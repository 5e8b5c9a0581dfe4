//! Follows Arm CoreSight trace through a program's code. It knows nothing of recordings or processes.
//!
//! [`frames::split`] parts the CPUs that share a buffer. A [`Decoder`] turns one CPU's bytes into [`Step`]s,
//! and any number of decoders may run at once. A [`Follower`] takes a CPU's steps in order, and picks the
//! instructions and branches that become samples.

mod calls;
#[cfg(feature = "opencsd")]
mod decoder;
mod flags;
mod follower;
pub mod frames;
#[cfg(feature = "opencsd")]
mod opencsd;
#[cfg(feature = "opencsd")]
mod situation;
mod step;
mod stopwatch;

pub use calls::CallStacks;
#[cfg(feature = "opencsd")]
pub use decoder::Decoder;
pub use flags::BranchFlags;
pub use follower::{Follower, Hop, Observer, Wishes};
pub use step::{Gap, Owner, Program, Range, Step};

/// Why there can be no [`Decoder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecoderError {
    /// OpenCSD refuses the unit's configuration.
    #[error("the registers that the recording gives for its trace unit are not valid")]
    Registers,
    /// OpenCSD is not linked in.
    #[error("this perfpipe was built without its feature `coresight`")]
    NotBuilt,
}

/// Without the library there can be none.
#[cfg(not(feature = "opencsd"))]
#[derive(Debug)]
pub struct Decoder<'a, P>(std::convert::Infallible, std::marker::PhantomData<fn(&'a P)>);

#[cfg(not(feature = "opencsd"))]
impl<P> Decoder<'_, P> {
    /// Always fails.
    pub fn new(
        _: &[u8],
        _: perfpipe_common::coresight::Registers,
        _: perfpipe_common::records::TimeConversion,
    ) -> Result<Self, DecoderError> {
        Err(DecoderError::NotBuilt)
    }

    /// It can never be called.
    pub fn feed(&mut self, _: usize, _: &mut P, _: &mut Vec<Step>) {}
}
