//! `perfpipe buildid-list`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::BuildId;
use perfpipe_common::text::printable_path;
use perfpipe_engine::{Engine, Options};
use perfpipe_views::inspect::build_ids;

use super::inspect::print_lines;
use super::shared::InputArgs;

#[derive(Args, Debug)]
pub struct BuildidListArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Only the binaries that a sample hit
    #[arg(short = 'H', long)]
    with_hits: bool,
    /// Show the build id of the running kernel
    #[arg(short, long)]
    kernel: bool,
    /// Show the running kernel and its modules, with their addresses
    #[arg(short = 'm', long)]
    kernel_maps: bool,
    #[arg(short, long, hide = true)]
    verbose: bool,
}

impl BuildidListArgs {
    pub fn run(&self) -> Result<()> {
        print_lines(&if self.kernel {
            vec![build_ids::of_running_kernel()?.to_string()]
        } else if self.kernel_maps {
            build_ids::of_kernel_maps()?
        } else if let Some(path) = self.input.named()
            && let Some(file) = open_elf(path)
        {
            let lacks_id =
                || format!("{} has no build id: link it with -Wl,--build-id", printable_path(path));
            vec![BuildId::of_elf(&file).with_context(lacks_id)?.to_string()]
        } else {
            build_ids::of_recording(Engine::open(&self.input, Options::default())?, self.with_hits)?
        })
    }
}

/// A FIFO is not opened, because closing it again would end its writer.
fn open_elf(path: &Path) -> Option<File> {
    let (file, mut magic) = (path.is_file().then(|| File::open(path))?.ok()?, [0; 4]);
    file.read_exact_at(&mut magic, 0).ok()?;
    (&magic == b"\x7fELF").then_some(file)
}
