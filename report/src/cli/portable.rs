//! Writing a `.profile`, and adding several inputs up into one.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_common::profile::{self as stored, Ledger, Sum};
use perfpipe_engine::{Diagnostic, Filter, Input};
use perfpipe_profile::{Dimensions, Source, portable};

use super::labels::{self, Label};
use super::load::{Job, LoadArgs, Reader};
use super::shared::RunArgs;

/// Gives the warnings.
pub fn write(job: Job<'_>, labels: &[Label], lines: bool, out: &mut dyn Write) -> Result<Vec<Diagnostic>> {
    let variation = job.args.variation();
    let (mut profile, warnings) = store(job, lines)?;
    profile.origins.iter_mut().for_each(|origin| {
        origin.recording = variation.iter().fold(origin.recording, |id, flags| id.varied(flags))
    });
    relabel(&mut profile, labels);
    let mut sum = Sum::default();
    sum.add(profile);
    sum.finish().write(out).context(CANNOT_WRITE)?;
    Ok(warnings)
}

/// The same samples under other labels are taken to be meant, and so count as another origin.
fn relabel(profile: &mut stored::Profile, changes: &[Label]) {
    profile.groups.iter_mut().for_each(|group| labels::set(&mut group.context.labels, changes));
    let mut changes = changes.to_vec();
    changes.sort();
    for (key, value) in changes {
        profile
            .origins
            .iter_mut()
            .for_each(|origin| origin.recording = origin.recording.varied(&key).varied(&value));
    }
}

fn store(job: Job<'_>, lines: bool) -> Result<(stored::Profile, Vec<Diagnostic>)> {
    let carried = if let Source::Stored(profile, _) = &job.source {
        Some((profile.origins.clone(), profile.notes.clone()))
    } else {
        None
    };
    let (slice, lines, name) = (job.filter.slice, lines || carried.is_some(), job.input.name());
    let profile = job.profile(Dimensions {
        callchain: true,
        lines,
        labels: true,
        portable: true,
        ..Dimensions::default()
    })?;
    let mut stored = portable::store(&profile, slice);
    // In a sum, nothing else says which of the recordings to repair.
    for damage in profile.warnings.iter().filter(|warning| warning.is_damage()).map(ToString::to_string) {
        let notes = stored.notes.iter_mut().filter(|(note, _)| *note.text == *damage);
        notes.for_each(|(note, _)| note.text = format!("{name}: {damage}").as_str().into());
    }
    if let Some(carried) = carried {
        (stored.origins, stored.notes) = carried;
    }
    Ok((stored, profile.warnings))
}

/// Recordings, profiles or folded stacks. Filters are left for the sum, so that its totals are of everything.
pub fn add_up(inputs: &[Input], load: &LoadArgs, run: &RunArgs, lines: bool) -> Result<Source> {
    let (mut sum, mut ledger) = (Sum::default(), Ledger::default());
    for input in inputs {
        run.spare(input)?;
        let profile = match load.open(input, run)? {
            Source::Stored(profile, _) => {
                ensure!(
                    !load.wall_clock,
                    "{} is a profile already: pass --wall-clock to the command that makes it",
                    input.name()
                );
                profile
            }
            source => {
                let source = load.sampled(source)?;
                store(
                    Job {
                        source,
                        input,
                        run,
                        args: load,
                        filter: Filter::default(),
                        is_filtered: false,
                        reader: Reader::Program,
                    },
                    lines,
                )?
                .0
            }
        };
        if let Err(earlier) = ledger.enter(&profile.origins, input) {
            bail!(
                "{} and {} hold the same samples, which would count twice: leave one out",
                earlier.name(),
                input.name()
            );
        }
        sum.add(profile);
    }
    Ok(Source::of_profile(sum.finish()))
}
