//! Decides the order of the records, and where FINISHED_ROUND may go.
//!
//! That marker promises that no later record is older than any record before the previous marker.
//! Readers sort and release what they hold on the strength of it, so files cannot lie end to end.

use std::ops::Range;

use perfpipe_common::Timestamp;

use crate::part::PartFile;
use crate::survey::Extent;

/// One thing to write.
#[derive(Debug)]
pub enum Step<'a> {
    Copy {
        file: &'a PartFile,
        bytes: Range<u64>,
        /// See [`Extent::aux_header`].
        aux_header: Option<u16>,
    },
    FinishedRound,
}

/// Orders all records. Those of one file keep their order, and files without times come first.
pub fn order<'a>(files: impl Iterator<Item = &'a PartFile>) -> Vec<Step<'a>> {
    let (timed, timeless): (Vec<&PartFile>, Vec<&PartFile>) = files.partition(|file| file.survey.has_times());
    let mut steps = Vec::new();
    for file in timeless {
        file.survey.extents.iter().for_each(|extent| push_copy(&mut steps, file, extent, extent.bytes.end));
    }
    match timed.as_slice() {
        [only] => keep_rounds(only, &mut steps),
        several => interleave(several, &mut steps),
    }
    steps
}

/// A file that has the timeline to itself keeps its markers, and so moves in one piece.
fn keep_rounds<'a>(file: &'a PartFile, steps: &mut Vec<Step<'a>>) {
    let extents = &file.survey.extents;
    let ends = extents.iter().skip(1).map(|next| next.bytes.start).chain([file.survey.end]);
    extents.iter().zip(ends).for_each(|(extent, end)| push_copy(steps, file, extent, end));
}

/// Sorts the extents by time, drops the old markers, and adds one wherever its promise is true.
fn interleave<'a>(files: &[&'a PartFile], steps: &mut Vec<Step<'a>>) {
    let mut extents = Vec::new();
    for &file in files {
        let own = &file.survey.extents;
        extents.extend(floors(own).into_iter().zip(own).map(|(floor, extent)| (floor, file, extent)));
    }
    extents.sort_by_key(|(floor, ..)| *floor);

    let (mut latest, mut latest_at_marker) = (Timestamp(0), Timestamp(0));
    for (floor, file, extent) in extents {
        if latest > latest_at_marker && floor >= latest_at_marker {
            steps.push(Step::FinishedRound);
            latest_at_marker = latest;
        }
        push_copy(steps, file, extent, extent.bytes.end);
        latest = latest.max(extent.times.last);
    }
}

/// For each extent, a time that no record from there to the end of the file is older than.
/// These never decrease, so a stable sort by them keeps the file in order.
fn floors(extents: &[Extent]) -> Vec<Timestamp> {
    let mut floors = vec![Timestamp(0); extents.len()];
    let mut earliest = Timestamp(u64::MAX);
    for (floor, extent) in floors.iter_mut().zip(extents).rev() {
        if !extent.times.is_empty() {
            earliest = earliest.min(extent.times.first);
            *floor = earliest;
        }
    }
    // An extent without times stays with the one before it.
    (1..floors.len()).for_each(|index| floors[index] = floors[index].max(floors[index - 1]));
    floors
}

/// Adds `extent`, and what follows it up to `end`, to the last step if that can take it.
fn push_copy<'a>(steps: &mut Vec<Step<'a>>, file: &'a PartFile, extent: &Extent, end: u64) {
    match steps.last_mut() {
        Some(Step::Copy { file: last, bytes, .. })
            if std::ptr::eq(*last, file)
                && bytes.end == extent.bytes.start
                && extent.aux_header.is_none() =>
        {
            bytes.end = end;
        }
        _ => steps.push(Step::Copy { file, bytes: extent.bytes.start..end, aux_header: extent.aux_header }),
    }
}
