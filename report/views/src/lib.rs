//! All that is shown of a recording or a [`Profile`](perfpipe_profile::Profile): tables, call graphs, flame graphs,
//! listings, single samples, and the formats of other tools.

pub mod annotate;
pub mod classes;
pub mod diff;
pub mod export;
pub mod flame;
pub mod folded;
pub mod graph;
pub mod inspect;
pub mod json;
pub mod keys;
mod leads;
pub mod order;
mod quantity;
pub mod ratios;
pub mod rows;
pub mod script;
mod sortable_stacks;
pub mod stacks;
pub mod table_flags;
pub mod text;
mod tracepoint_keys;
pub mod wording;

pub use rows::Grouping;
