//! Frames, which are what every view calls a place in code, and the one table that numbers them.
//!
//! Ids depend on which worker met a frame first, so no view may let them decide its output.

mod cache;
mod catalog;
mod frame;
mod functions;
mod table;

pub(crate) use cache::Frames;
pub use catalog::{Catalog, EventSummary, FrameId, Module, StackId, Unit};
pub use frame::{Detail, Exact, Frame, FrameKind, ModuleId, Spellings};
pub(crate) use functions::Window;
pub(crate) use table::FrameTable;
