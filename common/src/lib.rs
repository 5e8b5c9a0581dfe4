//! The formats that the perfpipe stages exchange.
//!
//! [`Recording::open`] reads perf.data in any of its forms, and [`Writer`] writes it. Records are
//! borrowed from the input and decoded on demand: [`Records`] walks them, and an [`EventTable`]
//! says which layout each one has. [`profile`] is the other format: results that add up.

pub mod abi;
mod attr;
mod build_id;
pub mod coresight;
mod error;
pub mod event_names;
mod events;
pub mod features;
mod ids;
mod metadata;
pub mod profile;
pub mod ratios;
mod read;
pub mod records;
pub mod text;
pub mod tracepoints;
pub mod unwinding;
mod wire;
mod write;

pub use attr::EventAttr;
pub use build_id::BuildId;
pub use error::{Fault, FormatError, ReadError};
pub use events::{Event, EventIndex, EventTable};
pub use features::{FeatureId, Features};
pub use ids::{Cpu, EventId, FileOffset, Pid, Tid, Timestamp, Uid, VirtAddr};
pub use metadata::Metadata;
pub use read::{
    Block, BlockReader, Body, Contents, Form, PIPE_HEADER_SIZE, Placement, Recording, Section, is_recording,
};
pub use records::{BuildIdEntry, Record, Records};
pub use wire::{ByteOrder, Cursor, Encoder, Words};
pub use write::{CANNOT_WRITE, FileLayout, Standby, Writer, pipe_prologue};
