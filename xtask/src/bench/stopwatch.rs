//! Times a command line from a fresh process. Linux counts a parent's peak memory into that of each
//! child, so the benchmark, which holds whole reports, cannot do this itself. A process of its own can
//! also be started inside a namespace, after the set-up that must not be timed.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};

use crate::process::cannot_start;

/// The word that joins the programs of a pipeline.
pub const PIPE: &str = "|";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "/dev/null")]
    stdout: PathBuf,
    /// A file that is removed first, so that no run pays for dropping the last one's
    #[arg(long)]
    creates: Option<PathBuf>,
    #[arg(last = true, required = true)]
    words: Vec<String>,
}

/// The best time of all runs, and the memory of the largest process in any of them.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    /// Of all processes and all runs together.
    pub cpu_time: Duration,
    peak_kilobytes: u64,
}

impl Cost {
    /// Of these runs and the `other` ones.
    pub fn with(self, other: Cost) -> Cost {
        Cost {
            time: self.time.min(other.time),
            cpu_time: self.cpu_time + other.cpu_time,
            peak_kilobytes: self.peak_kilobytes.max(other.peak_kilobytes),
        }
    }

    pub fn megabytes(self) -> u64 {
        self.peak_kilobytes.div_ceil(1024)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.time.as_nanos(), self.cpu_time.as_nanos(), self.peak_kilobytes)
    }
}

impl FromStr for Cost {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Cost> {
        let figures: Vec<u64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let [time, cpu_time, peak_kilobytes] = figures[..] else { bail!("the stopwatch gave no figures") };
        Ok(Cost {
            time: Duration::from_nanos(time),
            cpu_time: Duration::from_nanos(cpu_time),
            peak_kilobytes,
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(path) = options.creates.as_ref().filter(|path| path.exists()) {
        // `perf record --threads` writes a folder.
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    let stdout = File::create(&options.stdout)?;
    let start = Instant::now();
    run_pipeline(&options.words, &stdout)?;
    let time = start.elapsed();
    let usage = usage_of_children()?;
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu_time = duration(usage.ru_utime) + duration(usage.ru_stime);
    println!("{}", Cost { time, cpu_time, peak_kilobytes: usage.ru_maxrss as u64 });
    Ok(())
}

fn run_pipeline(words: &[String], stdout: &File) -> Result<()> {
    let mut stages = words.split(|word| word == PIPE).peekable();
    let mut children: Vec<(&str, Child)> = Vec::new();
    while let Some([program, arguments @ ..]) = stages.next() {
        let input = children.last_mut().and_then(|(_, child)| child.stdout.take());
        let output = if stages.peek().is_some() { Stdio::piped() } else { stdout.try_clone()?.into() };
        let mut command = Command::new(program);
        command.args(arguments).stdin(input.map_or(Stdio::null(), Stdio::from)).stdout(output);
        children.push((program, command.spawn().with_context(|| cannot_start(&command))?));
    }
    for (program, mut child) in children {
        let status = child.wait()?;
        ensure!(status.success(), "{program} failed ({status})");
    }
    Ok(())
}

fn usage_of_children() -> io::Result<libc::rusage> {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the pointer is to room for one `rusage`, which is read only after the call has filled it.
    unsafe {
        if libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr()) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(usage.assume_init())
    }
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
