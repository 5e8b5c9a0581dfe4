//! The `record` subcommand of the kernel tools, which hands over to the recorder.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_system::siblings;

#[derive(Args, Debug)]
#[command(disable_help_flag = true)]
pub struct PresetArgs {
    /// The flags and the command, as for `perfpipe record`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "RECORD_ARGS")]
    words: Vec<OsString>,
}

impl PresetArgs {
    /// With these flags of the recorder's in front.
    pub fn preceded_by(&self, flags: Vec<OsString>) -> PresetArgs {
        PresetArgs { words: [&flags[..], &self.words].concat() }
    }

    /// Becomes the recorder, and so returns only if that fails.
    pub fn record(&self, presets: &[&str]) -> Result<()> {
        let mut recorder = Command::new(siblings::find("record")?);
        Err(recorder.arg("--preset").arg(presets.join(",")).args(&self.words).exec())
            .context("cannot start perfpipe-record")
    }
}
