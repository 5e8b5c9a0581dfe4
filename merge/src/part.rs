//! A part of a recording, and the surveys of its files.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use perfpipe_common::{Fault, FormatError, Metadata, Section};

use crate::survey::Survey;

/// One argument of the command line.
#[derive(Debug)]
pub struct Part {
    pub name: String,
    pub metadata: Metadata,
    pub files: Vec<PartFile>,
    pub header_damage: Option<FormatError>,
}

/// The records of one file or pipe. A part that is a folder has several.
#[derive(Debug, Default)]
pub struct PartFile {
    /// Where the records lie; `None` for the spool.
    pub section: Option<Section>,
    pub survey: Survey,
}

impl PartFile {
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
        self.files.iter().map(|file| &file.survey)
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

/// Surveys the mapped files on other threads while this one runs `meanwhile`, and then does what is left.
pub fn survey_in_place<T>(parts: &mut [Part], meanwhile: impl FnOnce(&[Part]) -> T) -> T {
    let surveys: Vec<_> = parts.iter().flat_map(|part| &part.files).map(|_| OnceLock::new()).collect();
    let files = parts.iter().flat_map(|part| part.files.iter().map(|file| (file, &part.metadata)));
    let mut jobs = Vec::new();
    for ((file, metadata), survey) in files.zip(&surveys) {
        jobs.extend(file.section.as_ref().map(|section| (section, metadata, survey)));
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
    for (file, survey) in parts.iter_mut().flat_map(|part| &mut part.files).zip(surveys) {
        if let Some(survey) = survey.into_inner() {
            file.survey = survey;
        }
    }
    result
}
