//! `perfpipe-report`.

use std::process::ExitCode;

use clap::Parser;
use perfpipe_report::Cli;

/// It backs the heap with huge pages, which spares most page faults and TLB misses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    perfpipe_report::run(&Cli::parse())
}
