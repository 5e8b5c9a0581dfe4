//! The page: one HTML file with its style, its scripts and all of the graph's stacks.
//!
//! Names travel as JSON. Stacks travel in blocks that are deflated and in base64, each by one worker.
//! A block is LEB128 numbers: for each stack, how many functions it shares with the one before, how
//! many follow, its event, side, thread, inlined frames, samples and period, and the functions that follow.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::diff::Measure;
use prost::encoding::encode_varint;
use serde::Serialize;

use super::names::{Function, Thread};
use super::palette::{self, SCALE, Scale};

use super::{Graph, Row, Style};
use crate::{sortable_stacks, wording};

const STACKS_PER_BLOCK: usize = 1 << 14;
const MARKUP: &str = include_str!("page/page.html");
const STYLE_SHEET: &str = include_str!("page/page.css");
/// They share one scope, and the last one starts the page.
const SCRIPTS: [&str; 10] = [
    include_str!("page/data.js"),
    include_str!("page/figures.js"),
    include_str!("page/tree.js"),
    include_str!("page/elements.js"),
    include_str!("page/paint.js"),
    include_str!("page/graph.js"),
    include_str!("page/table.js"),
    include_str!("page/threads.js"),
    include_str!("page/app.js"),
    include_str!("page/controls.js"),
];

/// `Description` in `data.js`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description<'a> {
    #[serde(flatten)]
    style: &'a Style,
    scale: Option<Comparison>,
    legend: [&'static str; 2],
    events: Vec<EventEntry<'a>>,
    first_event: usize,
    functions: Vec<FunctionEntry<'a>>,
    threads: &'a [Thread],
    warnings: &'a [String],
    stack_count: usize,
    frame_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison {
    #[serde(flatten)]
    scale: Scale,
    by_cost: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventEntry<'a> {
    name: &'a str,
    is_time: bool,
    totals: [u64; 4],
    grain: Option<f64>,
}

/// The name, the short name, the binary, the colour, and a letter for each of command, kernel and inlined.
type FunctionEntry<'a> = (&'a str, String, &'a str, &'static str, String);

/// Writes the graph as one HTML page that needs no network.
pub fn write(graph: &Graph, style: &Style, workers: Workers, out: &mut dyn Write) -> io::Result<()> {
    let rows = sortable_stacks::merged(&graph.stacks, workers, |a, b| {
        (a.numbers, a.origin).cmp(&(b.numbers, b.origin))
    });
    let events = graph.events.iter().map(|event| {
        let [after, before] = event.totals;
        let totals = [after.period, after.samples, before.period, before.samples];
        EventEntry { name: &event.name, is_time: event.is_time(), totals, grain: event.grain }
    });
    let description = Description {
        style,
        scale: graph.measure.map(|measure| Comparison { scale: SCALE, by_cost: measure == Measure::Cost }),
        legend: [palette::USER[0], palette::KERNEL[0]],
        events: events.collect(),
        first_event: graph.busiest_event(),
        functions: graph.names.functions.iter().map(describe).collect(),
        threads: &graph.names.threads,
        warnings: &graph.warnings,
        stack_count: rows.len(),
        frame_count: rows.iter().map(|row| row.numbers.len()).sum(),
    };
    // Without a `<`, nothing can end a script or begin a comment.
    let description = serde_json::to_string(&description)?.replace('<', "\\u003c");

    out.write_all(
        MARKUP.replacen("<style></style>", &format!("<style>\n{STYLE_SHEET}</style>"), 1).as_bytes(),
    )?;
    writeln!(out, "<script type=\"application/json\" id=\"description\">{description}</script>")?;
    for block in workers.map(rows.chunks(STACKS_PER_BLOCK), encode) {
        writeln!(out, "<script type=\"text/plain\" class=\"stacks\">{}</script>", block?)?;
    }
    writeln!(out, "<script>\n{}</script>", SCRIPTS.concat())
}

fn describe(function: &Function) -> FunctionEntry<'_> {
    let marks = [(function.is_command, 'c'), (function.is_kernel, 'k'), (function.is_inlined, 'i')];
    let letters = marks.into_iter().filter_map(|(holds, letter)| holds.then_some(letter)).collect();
    let short = wording::short_name(&function.name).unwrap_or_default();
    (&function.name, short, &function.binary, palette::colour(function), letters)
}

fn encode(rows: &[Row<'_>]) -> io::Result<String> {
    let (mut bytes, mut previous) = (Vec::new(), &[][..]);
    for &Row { numbers: functions, origin, weight } in rows {
        let shared = functions.iter().zip(previous).take_while(|(new, old)| new == old).count();
        let rest = &functions[shared..];
        let head =
            [shared as u32, rest.len() as u32, origin.event, origin.side, origin.thread, origin.inlined];
        let numbers = head.map(u64::from).into_iter().chain([weight.samples, weight.period]);
        numbers.for_each(|number| encode_varint(number, &mut bytes));
        rest.iter().for_each(|&function| encode_varint(function.into(), &mut bytes));
        previous = functions;
    }
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::new(2));
    deflater.write_all(&bytes)?;
    Ok(STANDARD.encode(deflater.finish()?))
}
