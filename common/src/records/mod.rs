//! Records: their framing, and the fields of each type.

mod auxtrace;
mod branch;
mod build_id_entry;
mod framing;
mod mmap;
mod notes;
mod observation;
mod runtime_frames;
mod sample;
mod sample_id;
mod sample_tail;
mod sideband;
pub mod spare_chain;
mod stack_end;
mod stream_mark;
mod tagged;

pub use auxtrace::{Aux, AuxError, AuxTrace, TimeConversion};
pub use branch::{Branch, BranchStack};
pub use build_id_entry::BuildIdEntry;
pub use framing::{HEADER_SIZE, Record, RecordTooLong, Records, encode_record, finished_round};
pub use mmap::{FileIdentity, Mmap};
pub use notes::{Blocked, Caveat, CommandLine};
pub use observation::{Caller, Exit, Host, Observation, Run};
pub use runtime_frames::{Language, RuntimeFrame, RuntimeFrameId};
pub(crate) use sample::SampleLayout;
pub use sample::{CounterValue, Reading, Sample};
pub use sample_id::{SampleId, Trailer};
pub use sample_tail::{Registers, SampleTail, UserStack};
pub use sideband::{Cgroup, Comm, DeferredCallchain, Ksymbol, Lost, Switch, Task, Throttle};
pub use stack_end::StackEnd;
pub use stream_mark::StreamMark;
pub use tagged::{Identification, Owner};
