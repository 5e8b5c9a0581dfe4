//! What record has read of a sample's runtime. It goes to the unwind stage just before that sample, and is never stored.

use std::ops::Range;

use super::{Record, RecordTooLong, RuntimeFrameId, tagged};
use crate::{Cursor, Encoder, VirtAddr};

/// A runtime's frames, and how to find their places among the native ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    /// Those of an interpreter are in order, innermost first.
    pub runs: Vec<Run>,
    /// The code of an interpreter's main function. A stack that has it and no run could not be read.
    pub interpreter: Vec<Range<VirtAddr>>,
    /// Code that can be left only as a run says.
    pub generated: Range<VirtAddr>,
    /// From here upward, the thread's stack was still as sampled when an interpreter's frames were read.
    pub changed_below: VirtAddr,
    /// If the thread has left native frames that are all in this code, the sample may count for the later moment.
    pub dispensable: Range<VirtAddr>,
}

/// The frames that one native frame stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Which that is.
    pub host: Host,
    /// Innermost first.
    pub frames: Vec<RuntimeFrameId>,
}

/// How a run's native frame is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// The one that holds this address of the stack. There must be one.
    Around(VirtAddr),
    /// The next that is in [`Observation::interpreter`]. There must be one.
    NextInterpreter,
    /// One of generated code that has this frame pointer, if there is one.
    WithFramePointer(VirtAddr),
    /// One that is exactly here, if there is one.
    At {
        /// Where its code runs, or will go on.
        address: VirtAddr,
        /// Where its part of the stack starts.
        stack_pointer: VirtAddr,
        /// How to go on from it.
        exit: Exit,
    },
}

/// The way from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// As for any other code.
    ByRules,
    /// The runtime has worked it out.
    To(Caller),
    /// So many bytes lie on top of its return address, and it leaves the frame pointer alone. A table knows better.
    UnlessDescribed(u64),
    /// The caller lies beyond the copy of the stack.
    Beyond,
    /// There is none that is sure to be right.
    Unknown,
}

/// The registers with which a caller goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The return address.
    pub address: VirtAddr,
    /// Where its part of the stack starts.
    pub stack_pointer: VirtAddr,
    /// The register, whatever it is used for.
    pub frame_pointer: u64,
}

impl Observation {
    const TAG: &'static [u8; 8] = b"PPobserv";

    /// `None` for any other record.
    pub fn of(record: &Record<'_>) -> Option<Observation> {
        let fields = &mut tagged::fields(record, Self::TAG)?;
        let range = |fields: &mut Cursor<'_>| Some(address(fields)?..address(fields)?);
        let (changed_below, generated, dispensable) = (address(fields)?, range(fields)?, range(fields)?);
        let interpreter = (0..fields.u64()?).map(|_| range(fields)).collect::<Option<_>>()?;
        let runs = (0..fields.u64()?).map(|_| Run::decode(fields)).collect::<Option<_>>()?;
        Some(Observation { runs, interpreter, generated, changed_below, dispensable })
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        tagged::encode(out, Self::TAG, |out| {
            out.u64(self.changed_below.0).u64(self.generated.start.0).u64(self.generated.end.0);
            out.u64(self.dispensable.start.0).u64(self.dispensable.end.0);
            out.u64(self.interpreter.len() as u64);
            self.interpreter.iter().for_each(|part| _ = out.u64(part.start.0).u64(part.end.0));
            out.u64(self.runs.len() as u64);
            self.runs.iter().for_each(|run| run.encode(out));
        })
    }
}

impl Run {
    fn encode(&self, out: &mut Encoder<'_>) {
        out.u32(self.frames.len() as u32);
        match self.host {
            Host::Around(place) => out.u32(0).u64(place.0),
            Host::NextInterpreter => out.u32(1),
            Host::WithFramePointer(place) => out.u32(2).u64(place.0),
            Host::At { address, stack_pointer, exit } => {
                match exit {
                    Exit::ByRules => out.u32(3),
                    Exit::Beyond => out.u32(4),
                    Exit::Unknown => out.u32(5),
                    Exit::UnlessDescribed(pushed) => out.u32(7).u64(pushed),
                    Exit::To(caller) => {
                        out.u32(6).u64(caller.address.0).u64(caller.stack_pointer.0).u64(caller.frame_pointer)
                    }
                };
                out.u64(address.0).u64(stack_pointer.0)
            }
        };
        self.frames.iter().for_each(|frame| _ = out.u64(frame.0));
    }

    fn decode(fields: &mut Cursor<'_>) -> Option<Run> {
        let count = fields.u32()?;
        let host = match fields.u32()? {
            0 => Host::Around(address(fields)?),
            1 => Host::NextInterpreter,
            2 => Host::WithFramePointer(address(fields)?),
            kind => {
                let exit = match kind {
                    3 => Exit::ByRules,
                    4 => Exit::Beyond,
                    5 => Exit::Unknown,
                    7 => Exit::UnlessDescribed(fields.u64()?),
                    _ => Exit::To(Caller {
                        address: address(fields)?,
                        stack_pointer: address(fields)?,
                        frame_pointer: fields.u64()?,
                    }),
                };
                Host::At { address: address(fields)?, stack_pointer: address(fields)?, exit }
            }
        };
        Some(Run {
            host,
            frames: (0..count).map(|_| RuntimeFrameId::at(address(fields)?)).collect::<Option<_>>()?,
        })
    }
}

fn address(fields: &mut Cursor<'_>) -> Option<VirtAddr> {
    fields.u64().map(VirtAddr)
}
