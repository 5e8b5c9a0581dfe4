//! The flags of the terminal browser.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use perfpipe_browser as browser;
use perfpipe_browser::Setup;
use perfpipe_common::text::printable_path;
use perfpipe_profile::{Profile, Source};
use perfpipe_views::inspect;
use perfpipe_views::table_flags::TableArgs;

use super::load::Job;

#[derive(Args, Debug)]
pub struct BrowseArgs {
    /// Open the browser, as happens anyway when the output is a terminal
    #[arg(long)]
    tui: bool,
}

impl BrowseArgs {
    /// `writes` is whether other flags ask for text or a file.
    pub fn is_wanted(&self, writes: bool) -> Result<bool> {
        if self.tui {
            ensure!(
                !writes,
                "--tui cannot go with a flag that asks for text or a file: leave one of them out"
            );
            ensure!(
                has_screen(),
                "--tui needs a terminal that can move its cursor: run it in one, or pass --stdio"
            );
        }
        Ok(!writes && has_screen())
    }

    pub fn run(&self, job: Job<'_>, table: &TableArgs) -> Result<()> {
        let (profile, setup) = load_for_browser(job, table)?;
        let profile = Arc::new(profile);
        perfpipe_engine::forget_interrupt();
        // The process is about to end, which frees the profile sooner than a drop would.
        std::mem::forget(profile.clone());
        browser::run(&setup, profile, None)?.carry_out()
    }
}

pub fn load_for_browser(job: Job<'_>, table: &TableArgs) -> Result<(Profile, Setup)> {
    let table = table.table(job.source.metadata(), &job.filter, true, false)?;
    job.require(table.dimensions)?;
    let (dimensions, path) = (browser::dimensions(&table), job.input.path());
    let header = match &job.source {
        Source::Recording(engine) => inspect::header(&engine.recording, path, false),
        Source::Stored(..) => "A profile has no header.".to_owned(),
        Source::Folded(..) => "Folded stacks have no header.".to_owned(),
    };
    let setup = Setup::new(table, job.run.workers(), printable_path(path).into_owned());
    let setup = Setup { header, is_relative: job.args.is_relative(), ..setup };
    Ok((job.for_people().profile(dimensions)?, setup))
}

/// Keys come from standard input if that is a terminal, and else from the process's own.
fn has_screen() -> bool {
    let has_keys = || io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok();
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb") && has_keys()
}
