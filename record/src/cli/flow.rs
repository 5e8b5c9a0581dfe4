//! The flags for how records get from the rings to the output, and for when they do.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use crate::control::Channel;
use crate::plan::{Flow, Rotation};
use crate::reader_groups::Threads;
use crate::schedule::Schedule;

#[derive(Args, Debug)]
pub struct FlowArgs {
    /// A reader thread for each cpu, core, package or numa node, or for each of MAPS/AFFINITY:...
    /// [default: one for up to eight CPUs of a node]
    #[arg(long, value_name = "SPEC", num_args = 0..=1, require_equals = true, default_missing_value = "cpu")]
    #[arg(help_heading = "Readers")]
    threads: Option<Threads>,
    /// Compress with zstd, at a level from 1 to 22 [default level: 1]
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = clap::value_parser!(u8).range(..=22), help_heading = "Readers")]
    compression_level: Option<u8>,
    /// It changes only how perf writes. Here the readers of other CPUs go on during a write anyway.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    aio: Option<Option<u8>>,
    /// Write perf's folder form, with a file for each reader
    #[arg(long, help_heading = "Readers")]
    directory: bool,

    /// Take commands from fifo:CTL[,ACK] or fd:CTL[,ACK]: enable, disable, snapshot, evlist, ping, stop
    #[arg(long, value_name = "CHANNEL", help_heading = "Control")]
    control: Option<Channel>,
    /// Start sampling after so many milliseconds, or sample in ranges such as 10-20,30-40; -1 waits for `enable`
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true, help_heading = "Control")]
    delay: Option<Schedule>,
    /// Keep only the newest samples, and write them on SIGUSR2, on `snapshot` and at the end
    #[arg(long, help_heading = "Control")]
    overwrite: bool,
    /// Start a new file on SIGUSR2 (`signal`), at a size (B, K, M, G) or after a time (s, m, h, d)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "signal")]
    #[arg(value_parser = rotation, help_heading = "Control")]
    switch_output: Option<Rotation>,
    /// Keep only the newest N of those files
    #[arg(long, value_name = "N", requires = "switch_output", help_heading = "Control")]
    switch_max_files: Option<NonZeroUsize>,
    /// Add the time to the name of the file
    #[arg(long, help_heading = "Control")]
    timestamp_filename: bool,
    /// Stop once this much has been written, in B, K, M or G
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Control")]
    max_size: Option<NonZeroU64>,
}

impl FlowArgs {
    pub fn into_flow(self) -> Result<Flow> {
        let schedule = self.delay.unwrap_or_default();
        ensure!(
            !schedule.never_starts() || self.control.is_some(),
            "-D -1 waits for the command `enable`, which needs --control"
        );
        Ok(Flow {
            threads: self.threads.unwrap_or_default(),
            compression: self.compression_level.filter(|&level| level > 0),
            directory: self.directory,
            control: self.control,
            schedule,
            overwrite: self.overwrite,
            stamps_names: self.timestamp_filename || self.switch_output.is_some(),
            rotation: self.switch_output,
            most_files: self.switch_max_files,
            most_bytes: self.max_size,
        })
    }
}

fn scaled(text: &str, units: [(char, u64); 4]) -> Option<NonZeroU64> {
    let (number, unit) =
        units.into_iter().find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    NonZeroU64::new(number.parse::<u64>().ok()?.checked_mul(unit)?)
}

const SIZES: [(char, u64); 4] = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];

fn size(text: &str) -> Result<NonZeroU64, &'static str> {
    scaled(&text.to_ascii_uppercase(), SIZES)
        .or(text.parse().ok())
        .ok_or("write a size above 0, such as 500M")
}

/// `M` is megabytes and `m` is minutes, so here the case matters.
fn rotation(text: &str) -> Result<Rotation, &'static str> {
    let mut rotation = Rotation::default();
    for part in text.split(',').map(str::trim).filter(|part| !part.eq_ignore_ascii_case("signal")) {
        match scaled(part, [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)]) {
            Some(seconds) => rotation.time = Some(Duration::from_secs(seconds.get())),
            None => {
                let bytes = scaled(&part.to_ascii_uppercase(), SIZES);
                rotation.size =
                    Some(bytes.ok_or("write `signal`, a size such as 100M, or a time such as 30s or 5m")?);
            }
        }
    }
    Ok(rotation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minutes_and_megabytes() {
        assert_eq!(rotation("signal"), Ok(Rotation::default()));
        let both = Rotation { size: NonZeroU64::new(2 << 20), time: Some(Duration::from_secs(120)) };
        assert_eq!(rotation("2m,2M"), Ok(both));
        assert!(["", "5", "0s", "1x", "99999999999999999G"].iter().all(|bad| rotation(bad).is_err()));
        assert_eq!([size("1k"), size("1024")], [NonZeroU64::new(1024).ok_or(""); 2]);
    }
}
