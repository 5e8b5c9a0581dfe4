//! Opens the parts, and sets aside the records of those that cannot stay open.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::StreamMark;
use perfpipe_common::{BlockReader, Body, Metadata, ReadError, Recording};
use rustix::process::{Resource, getrlimit};

use crate::origin::Origin;
use crate::part::{Part, PartFile};
use crate::paths;
use crate::spool::Spool;
use crate::survey::{Survey, Surveyor};

/// Each open file is also a mapping, of which a process may have 65,530.
const MAX_OPEN_FILES: u64 = 16_384;
/// The standard streams, the output, the spool, and the part being opened.
const OTHER_DESCRIPTORS: u64 = 8;

/// Opens the parts, and surveys those that come as a stream. A pipe is read to its end before the next
/// part is opened.
pub fn all(paths: &[PathBuf], spool: &mut Spool) -> Result<Vec<Part>> {
    // Half is left for the files of a folder, which are all open for a moment.
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let mut descriptors = (limit.saturating_sub(OTHER_DESCRIPTORS) / 2).min(MAX_OPEN_FILES) as usize;
    let (mut parts, mut origin) = (Vec::new(), Origin::default());
    for path in paths {
        let name = paths::name_of(path);
        let cannot_read = || format!("cannot read {name}");
        let Recording { mut metadata, body, damage, .. } = open(path).with_context(cannot_read)?;
        origin.admit(&name, &metadata)?;
        let files = match body {
            Body::Mapped(sections) if sections.len() <= descriptors => {
                descriptors -= sections.len();
                sections
                    .into_iter()
                    .map(|section| PartFile { section: Some(section), ..PartFile::default() })
                    .collect()
            }
            body => {
                let blocks = body.into_blocks(&metadata);
                let files = set_aside(blocks, &mut metadata, spool).with_context(cannot_read)?;
                origin.admit(&name, &metadata)?;
                files
            }
        };
        parts.push(Part { name, metadata, files, header_damage: damage });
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
fn set_aside(blocks: BlockReader, metadata: &mut Metadata, spool: &mut Spool) -> Result<Vec<PartFile>> {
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
    Ok(surveys.map(|survey| PartFile { section: None, survey }).collect())
}
