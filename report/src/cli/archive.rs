//! `perfpipe archive`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use perfpipe_common::text::printable_path;
use perfpipe_engine::Engine;
use perfpipe_repack::archive::{self, Bundle, Packing};
use perfpipe_symbols::Bytes;
use perfpipe_system::Destination;

use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
pub struct ArchiveArgs {
    /// The same as -i
    #[arg(value_name = "FILE", conflicts_with = "input")]
    recording: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    /// Where to write: NAME.tar.zst, NAME.tar.gz, NAME.tar, or - [default: the recording's name and .tar.zst]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Put the recording itself in too
    #[arg(long)]
    all: bool,
    /// How many threads to use [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl ArchiveArgs {
    pub fn run(&self) -> Result<()> {
        let input = self.input.or_named(self.recording.as_deref());
        let recording = input.open_recording()?;
        let is_piped = input.path() == Path::new("-");
        ensure!(
            !self.all || (!is_piped && input.path().is_file()),
            "--all takes a recording that is one regular file: make one with `perfpipe merge -o FILE`"
        );
        let usual = if is_piped { Path::new("perf.data") } else { input.path() };
        let output = self.output.clone().unwrap_or_else(|| usual.with_added_extension("tar.zst"));
        let name = printable_path(&output).into_owned();
        let packing = Packing::for_name(&output).with_context(|| {
            format!("cannot compress as {name} says: end the name in .tar.zst, .tar.gz or .tar")
        })?;
        let run = RunArgs { jobs: self.jobs, output, quiet: self.quiet };
        // It holds the kernel's addresses, and binaries that may be private.
        let destination = run.destination_with_mode(&input, Destination::PRIVATE)?.unless_terminal()?;
        let cannot_write = || format!("cannot write {name}");

        let engine = Engine::new(recording, &input, self.symbols.options(run.workers(), !self.quiet));
        let mut bundle = Bundle::new(destination.file(), packing).with_context(cannot_write)?;
        let lacks = archive::gather(engine, &mut bundle)?;
        if self.all {
            let bytes =
                Bytes::map(usual).with_context(|| format!("cannot read {}", printable_path(usual)))?;
            bundle
                .add(Path::new(usual.file_name().unwrap_or_default()), &bytes)
                .with_context(cannot_write)?;
        }
        let (files, size, is_stream) =
            (bundle.files, bundle.bytes as f64 / f64::from(1 << 20), destination.is_stream());
        bundle.finish().with_context(cannot_write)?;
        destination.publish().with_context(cannot_write)?;
        run.warn(&lacks);
        if !self.quiet && !is_stream {
            crate::say(format_args!(
                "wrote {name} (files: {files}, {size:.1} MiB unpacked); to use it: \
                 mkdir DIR && tar xf {name} -C DIR && perfpipe report --symfs DIR"
            ));
        }
        Ok(())
    }
}
