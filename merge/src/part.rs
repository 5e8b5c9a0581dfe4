//! Opens the parts, and has each of their files surveyed.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::StreamMark;
use perfpipe_common::{BlockReader, Body, Fault, FormatError, Metadata, ReadError, Recording, Section};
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

impl Shard {
    /// Where all its records lie, if none is damaged.
    pub fn bytes(&self) -> Range<u64> {
        match &self.section {
            Some(section) => section.offset().0..section.offset().plus(section.bytes().len()).0,
            None => self.survey.extents.first().map_or(0..0, |first| first.bytes.start..self.survey.end),
        }
    }
}

impl Part {
    pub fn surveys(&self) -> impl Iterator<Item = &Survey> {
        self.shards.iter().map(|shard| &shard.survey)
    }

    pub fn damage(&self) -> Option<FormatError> {
        self.header_damage.or_else(|| self.surveys().find_map(|survey| survey.damage))
    }

    pub fn broke_off(&self) -> bool {
        self.surveys().filter_map(|survey| survey.damage).any(|damage| damage.fault == Fault::BrokenOff)
    }

    pub fn warning(&self) -> Option<String> {
        let (name, damage) = (&self.name, self.damage()?);
        let samples: u64 = self.surveys().map(|survey| survey.samples).sum();
        Some(format!("{name}: {damage}; every whole record up to there was kept (samples: {samples})"))
    }
}

/// Opens the parts, and surveys those that come as a stream. A pipe is read to its end before the next
/// part is opened.
pub fn open_all(paths: &[PathBuf], spool: &mut Spool) -> Result<Vec<Part>> {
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
    Ok(parts)
}

fn open(path: &Path) -> Result<Recording> {
    ensure!(
        !(paths::is_standard(path) && io::stdin().is_terminal()),
        "it is a terminal: pipe a recording in, or name a file"
    );
    // Each of these messages states its cause already.
    Recording::open(path).map_err(|error| anyhow!("{error}"))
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
            if !record.kind.is_metadata() && StreamMark::of(&record).is_none() {
                surveyor.add(&record, spool.end() + kept.len() as u64, &metadata.events);
                kept.extend_from_slice(record.bytes);
            }
        }
        spool.append(&kept)?;
    }
    let surveys = surveyors.into_iter().map(Surveyor::finish).chain([Survey { damage, ..Survey::default() }]);
    Ok(surveys.map(|survey| Shard { section: None, survey }).collect())
}

/// Surveys the mapped files on other threads while this one runs `meanwhile`, and then does what is left.
pub fn survey_in_place<T>(parts: &mut [Part], meanwhile: impl FnOnce(&[Part]) -> T) -> T {
    let surveys: Vec<_> = parts.iter().flat_map(|part| &part.shards).map(|_| OnceLock::new()).collect();
    let shards = parts.iter().flat_map(|part| part.shards.iter().map(|shard| (shard, &part.metadata)));
    let mut jobs = Vec::new();
    for ((shard, metadata), survey) in shards.zip(&surveys) {
        jobs.extend(shard.section.as_ref().map(|section| (section, metadata, survey)));
    }
    jobs.sort_by_key(|(section, ..)| section.bytes().len());
    let threads = (thread::available_parallelism().map_or(1, NonZeroUsize::get) - 1).min(jobs.len());
    let jobs = Mutex::new(jobs);
    let take_largest = || jobs.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work = || {
        while let Some((section, metadata, survey)) = take_largest() {
            survey.get_or_init(|| Survey::of(section, metadata));
        }
    };
    let result = thread::scope(|scope| {
        (0..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        let result = meanwhile(parts);
        work();
        result
    });
    for (shard, survey) in parts.iter_mut().flat_map(|part| &mut part.shards).zip(surveys) {
        if let Some(survey) = survey.into_inner() {
            shard.survey = survey;
        }
    }
    result
}
