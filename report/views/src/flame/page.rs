//! The page: one HTML file with its style, its scripts and all of the graph's stacks.
//!
//! Names and source travel as deflated JSON, and stacks as [`blocks`].

use std::io::{self, Write};

use perfpipe_demangle::brief;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::diff::Measure;
use perfpipe_profile::short_names::full_name;
use serde::Serialize;

use super::blocks::{self, Alike};
use super::excerpts::{self, Excerpt};
use super::names::{Function, Thread};
use super::palette::{self, SCALE, Scale};
use super::timeline::Timeline;
use super::{Graph, Style};
use crate::annotate::Annotator;
use crate::quantity::Quantity;
use crate::ratios::{FEWEST_SAMPLES, Quotient};
use crate::sortable_stacks;

const STACKS_PER_BLOCK: usize = 1 << 16;
const MARKUP: &str = include_str!("page/page.html");
const STYLE_SHEET: &str = include_str!("page/page.css");
/// They share one scope, and the last one starts the page.
const SCRIPTS: [&str; 22] = [
    include_str!("page/data.js"),
    include_str!("page/figures.js"),
    include_str!("page/pattern.js"),
    include_str!("page/search.js"),
    include_str!("page/reshape.js"),
    include_str!("page/times.js"),
    include_str!("page/partition.js"),
    include_str!("page/tree.js"),
    include_str!("page/sums.js"),
    include_str!("page/ratios.js"),
    include_str!("page/elements.js"),
    include_str!("page/address.js"),
    include_str!("page/paint.js"),
    include_str!("page/graph.js"),
    include_str!("page/tour.js"),
    include_str!("page/table.js"),
    include_str!("page/details.js"),
    include_str!("page/threads.js"),
    include_str!("page/tracks.js"),
    include_str!("page/timeline.js"),
    include_str!("page/app.js"),
    include_str!("page/controls.js"),
];

/// `Description` in `data.js`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description<'a> {
    #[serde(flatten)]
    style: &'a Style,
    scale: Scale,
    comparison: Option<&'static str>,
    clock: Option<&'a Timeline>,
    legend: [&'static str; 3],
    events: Vec<EventEntry<'a>>,
    first_event: usize,
    ratios: Vec<Quotient>,
    fewest_for_ratio: u64,
    functions: Vec<FunctionEntry<'a>>,
    /// For each site: its function less that of the site before, one more than its file, and its line.
    sites: Vec<u32>,
    files: Vec<Excerpt>,
    threads: &'a [Thread],
    warnings: &'a [String],
    stack_count: usize,
    frame_count: usize,
    spell_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventEntry<'a> {
    name: &'a str,
    quantity: Quantity,
    totals: [u64; 4],
    grain: Option<f64>,
}

/// The name, its label and its brief form if they differ from it, its parameters, the binary, the colour, and a letter
/// for each of command, kernel, inlined and unnamed.
type FunctionEntry<'a> = (&'a str, &'a str, String, String, &'a str, &'static str, String);

/// Writes the graph as one HTML page that needs no network. The `annotator` finds the source that goes into it.
pub fn write(
    graph: &Graph,
    style: &Style,
    annotator: Option<&Annotator>,
    workers: Workers,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows = sortable_stacks::sorted(&graph.stacks, workers, |a, b| {
        (a.numbers, a.origin).cmp(&(b.numbers, b.origin))
    });
    let stacks: Vec<Alike<'_, '_>> =
        rows.chunk_by(|a, b| (a.origin, a.numbers) == (b.origin, b.numbers)).collect();
    let blocks = workers
        .map(stacks.chunks(STACKS_PER_BLOCK), |stacks| blocks::encode(stacks, graph.timeline.as_ref()));
    let blocks = blocks.into_iter().collect::<io::Result<Vec<_>>>()?;
    let events = graph.events.iter().map(|event| {
        let [after, before] = event.totals;
        let totals = [after.period, after.samples, before.period, before.samples];
        EventEntry { name: &event.name, quantity: event.quantity, totals, grain: event.grain }
    });
    let sites = graph.names.sites.iter().scan(0, |last, site| {
        Some([
            site.function - std::mem::replace(last, site.function),
            site.file.map_or(0, |file| file + 1),
            site.line,
        ])
    });
    let description = Description {
        style,
        scale: SCALE,
        comparison: graph.measure.map(|measure| if measure == Measure::Cost { "cost" } else { "share" }),
        clock: graph.timeline.as_ref(),
        legend: [palette::USER[0], palette::KERNEL[0], palette::WAITING],
        events: events.collect(),
        first_event: graph.busiest_event(),
        ratios: Quotient::among(&Vec::from_iter(graph.events.iter().map(|event| event.name.as_str()))),
        fewest_for_ratio: FEWEST_SAMPLES,
        functions: workers.map_each(&graph.names.functions, describe),
        sites: sites.flatten().collect(),
        files: excerpts::gather(graph, annotator, workers),
        threads: &graph.names.threads,
        warnings: &graph.warnings,
        stack_count: stacks.len(),
        frame_count: stacks.iter().map(|alike| alike[0].numbers.len()).sum(),
        spell_count: blocks.iter().map(|block| block.spells).sum(),
    };
    let description = blocks::pack(&[&serde_json::to_vec(&description)?])?;

    out.write_all(
        MARKUP.replacen("<style></style>", &format!("<style>\n{STYLE_SHEET}</style>"), 1).as_bytes(),
    )?;
    writeln!(out, "<script type=\"text/plain\" id=\"description\">{description}</script>")?;
    for block in blocks {
        writeln!(out, "<script type=\"text/plain\" class=\"stacks\">{}</script>", block.text)?;
    }
    writeln!(out, "<script>\n{}</script>", SCRIPTS.concat())
}

fn describe(function: &Function) -> FunctionEntry<'_> {
    let Function { name, label, binary, is_command, is_kernel, is_inlined, is_unnamed, .. } = function;
    let marks = [(is_command, 'c'), (is_kernel, 'k'), (is_inlined, 'i'), (is_unnamed, 'u')];
    let letters = marks.into_iter().filter_map(|(holds, letter)| holds.then_some(letter)).collect();
    let brief = Some(brief(name)).filter(|brief| brief != name && !is_command).unwrap_or_default();
    let parameters = full_name(function.spelling()).split_off(name.len());
    (
        name,
        label.as_deref().unwrap_or_default(),
        brief,
        parameters,
        binary,
        palette::colour(function),
        letters,
    )
}
