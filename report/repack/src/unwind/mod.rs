//! Turns copied stacks into plain callchains.

pub(crate) mod chain;
pub mod live;
