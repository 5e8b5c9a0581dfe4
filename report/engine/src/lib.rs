//! The one way into a recording: its index, its model of threads and maps, and the frames of its samples.
//!
//! An [`Engine`] is an opened recording. A command reads it in one of two passes: [`Engine::fold`] visits the
//! records in any order on every core, and [`Engine::in_order`] hands them on by time. Either gives an
//! [`Outcome`], with the [`Catalog`] of all frames and the [`Diagnostic`]s for the user.

mod core_kinds;
mod diagnostics;
mod filter;
mod frames;
mod index;
mod input;
mod interner;
pub mod model;
mod options;
pub mod padding;
mod passes;
mod progress;
mod recorder;
mod reshape;
mod resolve;
mod time_ranges;
pub mod timings;
pub mod tracepoints;
pub mod workers;

pub use core_kinds::{JoinedEvents, without_kind_of_core};
pub use diagnostics::{Diagnostic, Findings, StackFlaw, Unnamed, WhyEmpty, WhyUnnamed, matters, share};
pub use filter::{Filter, Names, Window};
pub use frames::{
    Catalog, Detail, EventSummary, Exact, Frame, FrameId, FrameKind, Module, ModuleId, Spellings, StackId,
    Unit,
};
pub use index::{Index, TimeSpan};
pub use input::{Input, check_streams, forget_interrupt};
pub use interner::{Interner, SharedInterner};
pub use options::Options;
pub use passes::{
    ChunkNumber, Engine, Found, Harvest, InOrder, Lender, Loss, Merged, Naming, Needs, Outcome, Piece,
    Reshaped, Resolved, Resolver, Run, Scene, Timed, Visit, Visitor,
};
pub use recorder::{Recorder, Terminal};
pub use reshape::{Reshape, Selector, Traits};
pub use resolve::{
    ALL_HIDDEN, AddressCache, Code, CodeAddress, Excerpt, Hit, Library, Note, Place, SharedCache, SourceLine,
    StackEnd, Walker, binary_in_made_up_name,
};
pub use time_ranges::TimeRanges;
