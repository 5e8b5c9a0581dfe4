//! The real binaries together, and against real perf.

mod bad_input;
mod contracts;
mod corpus;
mod endings;
mod inspect;
mod perf_reads_ours;
mod same_as_perf;
mod stages;
