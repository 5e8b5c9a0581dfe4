//! The flags of `perfpipe report` that show the recording itself.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::{Diagnostic, Engine, Options};
use perfpipe_views::inspect;

#[derive(Args, Debug)]
#[command(next_help_heading = "The recording itself")]
pub struct InspectArgs {
    /// First show where and how it was made
    #[arg(long)]
    header: bool,
    /// Show only that
    #[arg(long)]
    header_only: bool,
    /// Add the machine's topology to the header
    #[arg(short = 'I', long)]
    show_info: bool,
    /// Count its records by type, in place of the report
    #[arg(long)]
    stats: bool,
    /// List its threads, in place of the report
    #[arg(long)]
    tasks: bool,
    /// Show every record, in place of the report
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,
}

impl InspectArgs {
    pub fn wants_header(&self) -> bool {
        self.header || self.header_only || self.show_info
    }

    pub fn replaces_the_report(&self) -> bool {
        self.header_only || self.stats || self.tasks || self.dump_raw_trace
    }

    /// Writes nothing unless the header is wanted.
    pub fn write_header(&self, engine: &Engine, out: &mut dyn Write) -> Result<()> {
        if self.wants_header() {
            print(&inspect::header(&engine.recording, engine.input.path(), self.show_info), out)?;
        }
        Ok(())
    }

    /// Writes what takes the place of the report, and gives the warnings.
    pub fn write(&self, engine: Engine, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
        self.write_header(&engine, out)?;
        // No symbol is looked up, so the flags for those do not matter.
        let engine =
            Engine { options: Options { workers: engine.options.workers, ..Options::default() }, ..engine };
        if self.header_only {
            let damage = engine.recording.damage.iter();
            Ok(damage.map(|damage| format!("the header may be incomplete: {damage}").into()).collect())
        } else if self.dump_raw_trace {
            inspect::dump(engine, out)
        } else if self.tasks {
            inspect::tasks(engine, out)
        } else {
            inspect::stats(engine, out)
        }
    }
}

pub fn print_lines(lines: &[String]) -> Result<()> {
    print(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>(), &mut io::stdout())
}

pub fn print(text: &str, out: &mut dyn Write) -> Result<()> {
    out.write_all(text.as_bytes()).context(CANNOT_WRITE)
}
