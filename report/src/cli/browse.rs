//! The flags of the terminal browser.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use perfpipe_common::text::printable_path;

use super::load::Job;
use super::source::Source;
use super::table::{Table, TableArgs};
use crate::browser::{self, Setup};
use crate::inspect;
use crate::profile::{Dimensions, Profile};
use crate::workers::Workers;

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
        super::shared::forget_interrupt();
        // The process is about to end, which frees the profile sooner than a drop would.
        std::mem::forget(profile.clone());
        browser::run(&setup, profile, None)?.carry_out()
    }
}

pub fn load_for_browser(job: Job<'_>, table: &TableArgs) -> Result<(Profile, Setup)> {
    let table = table.table(job.source.metadata(), &job.selection, true, false)?;
    job.require(table.dimensions)?;
    let (dimensions, path) = (dimensions(&table), job.input.path());
    let mut header = Vec::new();
    match &job.source {
        Source::Recording(recording) => inspect::header(recording, path, false, &mut header)?,
        Source::Stored(..) => header.extend_from_slice(b"A profile has no header."),
        Source::Folded(..) => header.extend_from_slice(b"Folded stacks have no header."),
    }
    let setup = Setup {
        header: String::from_utf8_lossy(&header).into_owned(),
        is_relative: job.args.is_relative(),
        ..setup(table, job.run.workers(), printable_path(path).into_owned())
    };
    Ok((job.profile(dimensions)?, setup))
}

/// Keys come from standard input if that is a terminal, and else from the process's own.
fn has_screen() -> bool {
    let has_keys = || io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok();
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb") && has_keys()
}

/// What the table needs, and what zooming and annotating do.
pub fn dimensions(table: &Table) -> Dimensions {
    Dimensions { thread: true, addresses: true, ..table.dimensions }
}

pub fn setup(table: Table, workers: Workers, title: String) -> Setup {
    Setup {
        grouping: table.grouping,
        style: table.style,
        workers,
        title,
        header: String::new(),
        is_live: false,
        is_relative: false,
        has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    }
}

/// What the browser is given for some folded stacks and flags.
#[cfg(test)]
pub fn browser_for_test(stacks: &str, flags: &str) -> (Profile, Setup) {
    #[derive(clap::Parser)]
    struct Flags {
        #[command(flatten)]
        input: super::shared::InputArgs,
        #[command(flatten)]
        run: super::shared::RunArgs,
        #[command(flatten)]
        load: super::load::LoadArgs,
        #[command(flatten)]
        table: TableArgs,
    }
    let open = || {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, stacks)?;
        let path = file.path().to_string_lossy();
        let words = ["report", "-j1", "-i", &path].into_iter().chain(flags.split_whitespace());
        let Flags { input, run, load, table } = clap::Parser::try_parse_from(words)?;
        let (profile, setup) = load_for_browser(load.job(Source::open(&input)?, &input, &run)?, &table)?;
        anyhow::Ok((profile, Setup { has_colour: true, title: String::new(), ..setup }))
    };
    open().expect("the stacks and the flags are sound")
}
