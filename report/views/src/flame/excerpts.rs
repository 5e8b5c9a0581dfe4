//! The lines of source that a page carries: those around the sampled ones, for the heaviest functions first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_profile::command_lines::is_source;
use serde::Serialize;

use super::Graph;
use super::names::Site;
use crate::annotate::Annotator;
use crate::sortable_stacks;

/// Lighter functions keep their lines' figures, and lack the text.
const MOST_BYTES: usize = 2 << 20;
/// Where sampled lines are further apart than this, only those near them are shown.
const LONGEST_GAP: u32 = 30;
/// Each has a count for every site.
const MOST_COUNTERS: usize = 8;
const CONTEXT: u32 = 3;
const READABLE_BY_ALL: u32 = 0o004;

/// `SourceFile` in `data.js`.
#[derive(Debug, Default, Serialize)]
pub struct Excerpt {
    name: String,
    note: Option<String>,
    lines: BTreeMap<u32, String>,
}

/// One for each of the graph's files. Without an `annotator`, they have no text.
pub fn gather(graph: &Graph, annotator: Option<&Annotator>, workers: Workers) -> Vec<Excerpt> {
    let (sites, files) = (&graph.names.sites, &graph.names.files);
    let mut excerpts =
        Vec::from_iter(files.iter().map(|file| Excerpt { name: file.name.clone(), ..Excerpt::default() }));
    let Some(annotator) = annotator.filter(|_| !files.is_empty()) else { return excerpts };
    let mut counts = workers.at_most(MOST_COUNTERS).states(|| vec![0_u64; sites.len()]);
    share_out(&mut counts, graph.stacks.chunks(1), |samples, part| {
        for row in sortable_stacks::rows(part) {
            row.numbers.iter().for_each(|&site| samples[site as usize] += row.weight.samples);
        }
    });
    let samples = (0..sites.len()).map(|site| counts.iter().map(|samples| samples[site]).sum::<u64>());
    // Those that a filter has taken out must not stay behind as text.
    let sampled = Vec::from_iter(
        sites.iter().zip(samples).filter(|(site, samples)| site.file.is_some() && *samples > 0),
    );
    let mut functions =
        Vec::from_iter(sampled.chunk_by(|(a, _), (b, _)| (a.function, a.file) == (b.function, b.file)));
    functions.sort_by_key(|sites| Reverse(sites.iter().map(|(_, samples)| samples).sum::<u64>()));

    let mut room = MOST_BYTES;
    for sites in functions {
        let Some(number) = sites[0].0.file else { continue };
        let (file, excerpt) = (&files[number as usize], &mut excerpts[number as usize]);
        // A path is the word of the profiled program, and a page gets passed around.
        let is_private = |about: std::fs::Metadata| about.permissions().mode() & READABLE_BY_ALL == 0;
        if !is_source(&file.path) && annotator.place_of(&file.path).metadata().is_ok_and(is_private) {
            excerpt.note = Some("this file is private, and does not look like source".to_owned());
            continue;
        }
        for line in shown_lines(sites.iter().map(|(site, _)| *site)) {
            if room == 0 {
                excerpt.note.get_or_insert_with(|| {
                    "the page has no room for more source: use perfpipe annotate".to_owned()
                });
                break;
            }
            let (text, note) = annotator.line(&file.path, line, file.built_at);
            // The lines after a function may lie beyond the end of its file.
            if text.is_some() || sites.iter().any(|(site, _)| site.line == line) {
                excerpt.note = excerpt.note.take().or(note);
            }
            let Some(text) = text else { break };
            room = room.saturating_sub(text.len() + 1);
            excerpt.lines.insert(line, text);
        }
    }
    excerpts
}

/// `sites` are those of one function in one file, by line.
fn shown_lines<'a>(sites: impl Iterator<Item = &'a Site> + Clone) -> Vec<u32> {
    let mut anchors =
        Vec::from_iter(sites.flat_map(|site| [site.function_start, site.line]).filter(|&line| line > 0));
    anchors.sort_unstable();
    let runs = anchors.chunk_by(|a, b| b - a <= LONGEST_GAP);
    runs.flat_map(|run| run[0].saturating_sub(CONTEXT).max(1)..=run[run.len() - 1].saturating_add(CONTEXT))
        .collect()
}
