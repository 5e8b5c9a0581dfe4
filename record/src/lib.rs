//! The record stage: opens events and copies their rings into a perf.data.
//!
//! [`Cli`] becomes a `Plan`. `sampling` opens what the plan asks for, `readers` empty the rings into the
//! `output`, `describe` runs synth and merge beside them, `unwinding` runs the unwind stage, `cache` keeps
//! the binaries, and `session` directs them all.

mod aux_ring;
mod build_ids;
mod cache;
mod cli;
mod clock;
pub mod commands;
mod control;
mod describe;
mod executions;
#[cfg(test)]
mod fake;
mod heap;
mod history;
pub mod list;
mod messages;
mod notice;
mod output;
mod plan;
mod pool;
mod priority;
mod reader_groups;
mod readers;
mod ring;
mod sampling;
mod schedule;
mod session;
mod signals;
mod sleepers;
mod stage;
pub mod stat;
#[cfg(test)]
mod tests;
mod unwinding;
mod workload;

use perfpipe_events::catalog::Catalog;

pub use cache::command as buildid_cache;
pub use cli::Cli;
pub use messages::print_error;
pub use signals::Ending;

/// Makes the recording that `cli` asks for, and says how this process should end.
pub fn run(cli: Cli) -> anyhow::Result<Ending> {
    let (is_dry_run, mut plan) = (cli.dry_run, cli.into_plan(&Catalog::of_this_machine())?);
    if is_dry_run {
        return Ok(Ending::Exit(0));
    }
    plan.output = output::pattern::resolve(plan.output, plan.verbosity)?;
    plan.request.is_rank = output::pattern::is_rank();
    session::record(&plan)
}
