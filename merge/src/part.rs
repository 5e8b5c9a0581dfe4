//! Opens the parts, and has each of their files surveyed.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, ensure};
use perfpipe_common::abi::RecordType;
use perfpipe_common::{BlockReader, Body, FormatError, Metadata, ReadError, Recording, Section};
use rustix::process::{Resource, getrlimit};

use crate::origin::Origin;
use crate::paths;
use crate::spool::Spool;
use crate::survey::{Survey, Surveyor};

/// Each open file is also a mapping, of which a process may have 65,530.
const MAX_OPEN_FILES: u64 = 16_384;
/// The standard streams, the output, the spool, and the part being opened.
const OTHER_DESCRIPTORS: u64 = 8;

/// One argument of the command line.
#[derive(Debug)]
pub struct Part {
    pub name: String,
    pub metadata: Metadata,
    pub shards: Vec<Shard>,
    header_damage: Option<FormatError>,
}

/// The records of one file or pipe. A folder has several shards.
#[derive(Debug, Default)]
pub struct Shard {
    /// Where the records lie; `None` for the spool.
    pub section: Option<Section>,
    pub survey: Survey,
}

impl Part {
    pub fn surveys(&self) -> impl Iterator<Item = &Survey> {
        self.shards.iter().map(|shard| &shard.survey)
    }

    pub fn damage(&self) -> Option<FormatError> {
        self.header_damage.or_else(|| self.surveys().find_map(|survey| survey.damage))
    }

    pub fn warning(&self) -> Option<String> {
        let (name, damage) = (&self.name, self.damage()?);
        let samples: u64 = self.surveys().map(|survey| survey.samples).sum();
        Some(format!("{name}: {damage}; every whole record up to there was kept (samples: {samples})"))
    }
}

/// Opens and surveys the parts. A pipe is read to its end before the next part is opened.
pub fn read_all(paths: &[PathBuf], spool: &mut Spool) -> Result<Vec<Part>> {
    // Half is left for the files of a folder, which are all open for a moment.
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let mut descriptors = (limit.saturating_sub(OTHER_DESCRIPTORS) / 2).min(MAX_OPEN_FILES) as usize;
    let (mut parts, mut origin) = (Vec::new(), Origin::default());
    for path in paths {
        let name = paths::name_of(path);
        let cannot_read = || format!("cannot read {name}");
        let Recording { mut metadata, body, damage, .. } = open(path).with_context(cannot_read)?;
        origin.admit(&name, &metadata)?;
        let shards = match body {
            Body::Mapped(sections) if sections.len() <= descriptors => {
                descriptors -= sections.len();
                sections
                    .into_iter()
                    .map(|section| Shard { section: Some(section), ..Shard::default() })
                    .collect()
            }
            body => {
                let blocks = body.into_blocks(&metadata);
                let shards = set_aside(blocks, &mut metadata, spool).with_context(cannot_read)?;
                origin.admit(&name, &metadata)?;
                shards
            }
        };
        parts.push(Part { name, metadata, shards, header_damage: damage });
    }
    survey_in_place(&mut parts);
    Ok(parts)
}

fn open(path: &Path) -> Result<Recording> {
    ensure!(
        !(paths::is_standard(path) && io::stdin().is_terminal()),
        "it is a terminal: pipe a recording in, or name a file"
    );
    Ok(Recording::open(path)?)
}

/// Copies records to the spool, except those that stand in for a header: `metadata` takes them in.
fn set_aside(blocks: BlockReader, metadata: &mut Metadata, spool: &mut Spool) -> Result<Vec<Shard>> {
    let (mut surveyors, mut kept) = (Vec::new(), Vec::new());
    let (mut section, mut damage) = (None, None);
    for block in blocks {
        let block = match block {
            Ok(block) => block,
            Err(ReadError::Format(error)) => {
                damage.get_or_insert(error);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        if section.replace(block.section) != Some(block.section) {
            surveyors.push(Surveyor::new(&metadata.events));
        }
        let Some(surveyor) = surveyors.last_mut() else { continue };
        kept.clear();
        for record in block.records(metadata.order()).flatten() {
            if let Err(error) = metadata.absorb(&record)
                && record.kind.is_metadata()
            {
                damage.get_or_insert(error);
            }
            if record.kind == RecordType::ATTR {
                surveyor.learn_layout(&metadata.events);
            }
            if !record.kind.is_metadata() {
                surveyor.add(&record, spool.end() + kept.len() as u64, &metadata.events);
                kept.extend_from_slice(record.bytes);
            }
        }
        spool.append(&kept)?;
    }
    let surveys = surveyors.into_iter().map(Surveyor::finish).chain([Survey { damage, ..Survey::default() }]);
    Ok(surveys.map(|survey| Shard { section: None, survey }).collect())
}

/// Surveys the mapped files side by side. The calling thread does whatever no other can be had for.
fn survey_in_place(parts: &mut [Part]) {
    let mut jobs = Vec::new();
    for Part { metadata, shards, .. } in parts {
        for Shard { section, survey } in shards {
            jobs.extend(section.as_ref().map(|section| (section, &*metadata, survey)));
        }
    }
    jobs.sort_by_key(|(section, ..)| section.bytes().len());
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(jobs.len());
    let jobs = Mutex::new(jobs);
    let take_largest = || jobs.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work = || {
        while let Some((section, metadata, survey)) = take_largest() {
            *survey = Survey::of(section, metadata);
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
}
