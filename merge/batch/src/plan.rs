//! The tasks of one run, and the file in which its jobs find them.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use perfpipe_common::text::printable_path;
use perfpipe_system::Destination;

use crate::digest;
use crate::parts::{PartName, Parts};
use crate::recordings::{Found, Stamp};

const VERSION: &str = concat!("perfpipe ", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub struct Plan {
    /// The folder that the command was given in, where its relative paths start.
    pub start: PathBuf,
    pub report: PathBuf,
    pub output: PathBuf,
    pub flags: Vec<OsString>,
    pub tasks: Vec<Task>,
}

/// One run of report.
#[derive(Debug)]
pub struct Task {
    pub recording: PathBuf,
    pub stamp: Stamp,
    /// `K/N`, or `None` for the whole.
    pub shard: Option<String>,
    pub part: PartName,
    /// Whether its part was missing when the plan was made. Jobs share out these tasks by position.
    is_due: bool,
}

impl Task {
    pub fn title(&self) -> String {
        let name = printable_path(&self.recording);
        self.shard.as_ref().map_or_else(|| name.to_string(), |shard| format!("{name}, shard {shard}"))
    }
}

impl Plan {
    pub fn new(
        report: PathBuf,
        flags: &[OsString],
        output: &Path,
        recordings: &[Found],
        shards: u16,
        parts: &Parts,
    ) -> Result<Plan> {
        let start = env::current_dir().context("cannot tell the current folder")?;
        // Flags may hold relative paths.
        let settings = (VERSION, flags, (!flags.is_empty()).then_some(&start));
        let (finished, mut tasks) = (parts.finished()?, Vec::new());
        for Found { path, name, stamp, .. } in recordings {
            for number in 1..=shards {
                let shard = (shards > 1).then(|| format!("{number}/{shards}"));
                let part = PartName::new(name, digest((settings, name, stamp, &shard)));
                let is_due = !finished.contains(&part);
                tasks.push(Task { recording: path.clone(), stamp: *stamp, shard, part, is_due });
            }
        }
        Ok(Plan { start, report, output: output.to_owned(), flags: flags.to_vec(), tasks })
    }

    pub fn parts(&self) -> impl Iterator<Item = &PartName> {
        self.tasks.iter().map(|task| &task.part)
    }

    pub fn due(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.is_due)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || {
            let destination = Destination::create(path, Destination::SHARED)?;
            destination.file().write_all(&self.encode())?;
            destination.file().sync_data()?;
            destination.publish().map(drop)
        };
        write().with_context(|| format!("cannot write {}", printable_path(path)))
    }

    pub fn load(path: &Path) -> Result<Plan> {
        let shown = printable_path(path);
        let bytes = fs::read(path)
            .with_context(|| format!("cannot read {shown}, which must be in a folder that all nodes see"))?;
        Plan::decode(&bytes).with_context(|| {
            format!("{shown} is damaged, or from another version: run `perfpipe batch` again")
        })
    }

    /// Fields end in NUL, the one byte that no path or argument can hold.
    fn encode(&self) -> Vec<u8> {
        let mut fields: Vec<OsString> = vec![VERSION.into()];
        fields.extend([&self.start, &self.report, &self.output].map(OsString::from));
        fields.push(self.flags.len().to_string().into());
        fields.extend(self.flags.iter().cloned());
        fields.push(self.tasks.len().to_string().into());
        for task in &self.tasks {
            fields.push(task.recording.clone().into());
            let (stamp, shard) = (task.stamp.0.to_string(), task.shard.clone().unwrap_or_default());
            fields.extend([stamp, shard, task.part.0.clone(), task.is_due.to_string()].map(OsString::from));
        }
        fields.iter().flat_map(|field| field.as_bytes().iter().copied().chain([0])).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Plan> {
        fn parsed<T: std::str::FromStr>(field: Option<&OsStr>) -> Option<T> {
            field?.to_str()?.parse().ok()
        }
        let mut fields = bytes.split(|&byte| byte == 0).map(OsStr::from_bytes);
        fields.next().filter(|&version| version == VERSION)?;
        let (start, report, output) = (fields.next()?.into(), fields.next()?.into(), fields.next()?.into());
        let flags = (0..parsed(fields.next())?).map(|_: usize| fields.next().map(OsString::from));
        let flags = flags.collect::<Option<_>>()?;
        let tasks = (0..parsed(fields.next())?).map(|_: usize| {
            Some(Task {
                recording: fields.next()?.into(),
                stamp: Stamp(parsed(fields.next())?),
                shard: Some(parsed::<String>(fields.next())?).filter(|shard| !shard.is_empty()),
                part: PartName(parsed(fields.next())?),
                is_due: parsed(fields.next())?,
            })
        });
        Some(Plan { start, report, output, flags, tasks: tasks.collect::<Option<_>>()? })
    }
}
