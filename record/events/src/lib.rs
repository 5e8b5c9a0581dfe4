//! Events: their names, their attrs, opening them and reading their counts.
//!
//! [`parse::events`] looks names up in a [`Catalog`](catalog::Catalog), and a [`Selection`] ties them to a
//! [`Target`]. [`open_counters`] opens a selection for counting. A caller that wants more, such as samples, adds to
//! each attr, lays the events out in a [`Layout`] and calls [`open`]. Either way the result is an [`EventSet`].

mod advice;
mod anchor;
mod attempt;
pub mod catalog;
pub mod cgroups;
mod counters;
mod defined_probes;
mod fallbacks;
mod hardware_trace;
mod keepers;
mod kernel;
mod layout;
mod offered;
mod optional;
mod own_table;
pub mod parse;
mod reading;
mod refusal;
mod selection;
mod set;
mod spec;
pub mod target;
mod tripwire;
pub mod values;

pub use advice::explain;
pub use attempt::{Room, open};
pub use counters::open_counters;
pub use defined_probes::DefinedProbes;
pub use fallbacks::give_way;
pub use hardware_trace::HardwareTrace;
pub use keepers::{Instance, Measurement};
pub use kernel::{ANY_CPU, Descriptor, Handle, Kernel, Linux, Scope, Site};
pub use layout::Layout;
pub use offered::is_offered;
pub use reading::{Count, Reading};
pub use refusal::Refusal;
pub use selection::{Placement, Selection};
pub use set::EventSet;
pub use spec::{
    ChainMethod, Counter, EventSpec, Membership, Origin, Overrides, Rate, Side, Time, Tracepoint,
};
pub use target::Target;
pub use tripwire::Tripwire;
