//! `perfpipe script`: every sample in time order, as perf's text or as lines of JSON.

mod code;
mod fields;
mod jsonl;
mod memory;
mod text;
mod texts;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use code::CodeTexts;
use fields::{FieldOption, Layouts};
pub(crate) use jsonl::mode_name;
use perfpipe_common::abi::RecordType as T;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::{CANNOT_WRITE, Timestamp, VirtAddr};
use perfpipe_engine::tracepoints::Printers;
use perfpipe_engine::{CodeAddress, Diagnostic, Engine, Hit, Index, Needs, Resolver, Run, Scene, Visit};
pub(crate) use text::weights;

/// The form of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// perf's text
    #[default]
    Text,
    /// A JSON object on each line
    Jsonl,
}

/// The flags that say what to print.
#[derive(clap::Args, Debug)]
pub struct Script {
    /// The fields: comm, pid, tid, cpu, misc, time, period, event, flags, trace, addr, data_src, weight, ins_lat,
    /// cgroup, ip, sym, symoff, dso, dsoff, srcline, iregs, uregs, brstack, brstacksym, brstackoff, phys_addr,
    /// data_page_size, code_page_size. With + or - before each, they change the default. A leading hw:, sw:,
    /// trace:, raw: or break: picks a type of event
    #[arg(short = 'F', long, value_name = "FIELD,…", allow_hyphen_values = true)]
    fields: Vec<FieldOption>,
    /// Leave out callchains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Show times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Show times from the first sample on
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Show the time since the sample before
    #[arg(long)]
    deltatime: bool,
    /// Start with what the recording says of itself and its host
    #[arg(long)]
    pub header: bool,
    /// Show only that
    #[arg(long)]
    pub header_only: bool,
    /// Add the host's topology to the header
    #[arg(short = 'I', long)]
    pub show_info: bool,
    /// Also show threads that start, end or take a name
    #[arg(long)]
    show_task_events: bool,
    /// Also show new maps
    #[arg(long)]
    show_mmap_events: bool,
    /// Also show context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Also show where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Also show new cgroups
    #[arg(long)]
    show_cgroup_events: bool,
    /// Also show the namespaces of new tasks
    #[arg(long)]
    show_namespace_events: bool,
}

impl Script {
    /// Refuses the flags that the format has no use for.
    pub fn check(&self, format: Format) -> Result<()> {
        let for_text = [
            ("-F", !self.fields.is_empty()),
            ("--header", self.header || self.header_only),
            ("--reltime", self.reltime),
            ("--deltatime", self.deltatime),
        ];
        for (flag, is_given) in for_text {
            ensure!(!is_given || format == Format::Text, "{flag} is for text only: leave it out with jsonl");
        }
        Ok(())
    }

    /// The records to show besides samples.
    fn side_band(&self) -> Vec<T> {
        let choices: [(bool, &[T]); 7] = [
            // They are there only after `--itrace=e`.
            (true, &[T::AUXTRACE_ERROR]),
            (self.show_task_events, &[T::COMM, T::FORK, T::EXIT]),
            (self.show_mmap_events, &[T::MMAP, T::MMAP2]),
            (self.show_switch_events, &[T::SWITCH, T::SWITCH_CPU_WIDE]),
            (self.show_lost_events, &[T::LOST]),
            (self.show_cgroup_events, &[T::CGROUP]),
            (self.show_namespace_events, &[T::NAMESPACES]),
        ];
        let chosen = choices.into_iter().filter(|(is_chosen, _)| *is_chosen);
        chosen.flat_map(|(_, kinds)| kinds).copied().collect()
    }
}

/// Unless they unwind, so many workers make text faster than a pipe or a disk takes it.
const MOST_WRITERS: usize = 6;

/// What the workers share during a run of records.
struct Shared<'a> {
    script: &'a Script,
    format: Format,
    scene: &'a Scene<'a>,
    index: &'a Index,
    layouts: Layouts,
    code: &'a CodeTexts,
    max_stack: usize,
}

/// What one worker owns, from the start of the recording to its end.
#[derive(Default)]
struct Worker {
    chain: Vec<CodeAddress>,
    /// The text of a tracepoint, before it is quoted.
    tracepoint: Vec<u8>,
}

/// Gives the warnings.
pub fn write(
    mut engine: Engine,
    script: &Script,
    format: Format,
    out: &mut (dyn Write + Send),
) -> Result<Vec<Diagnostic>> {
    // A bad choice of fields fails before anything is read.
    Layouts::new(engine.metadata(), script, format)?;
    if !engine.metadata().events.iter().any(|(_, event)| perfpipe_engine::Walker::unwinds(&event.attr)) {
        engine.options.workers = engine.options.workers.at_most(MOST_WRITERS);
    }
    let (side_band, mut code) = (script.side_band(), CodeTexts::default());
    let (max_stack, mut first, mut previous) = (engine.options.max_stack, None, None);
    let wants = |visit: &mut Visit<'_, '_>, origin: &SampleId| {
        if visit.is_sample() {
            visit.is_admitted(origin)
        } else {
            side_band.contains(&visit.record.kind) && visit.scene.window.admits_cpu(origin.cpu)
        }
    };
    let outcome = engine.records_in_order(Needs::default(), wants, |mut run: Run<'_, Worker>| {
        let (scene, index) = (run.scene, run.scene.index);
        let layouts = Layouts::new(&index.metadata, script, format)?;
        code.catch_up(scene.names_version);
        let shared = Shared { script, format, scene, index, layouts, code: &code, max_stack };
        // Synthesized records have no time to count from.
        let (count, time_at, real) =
            (run.count(), run.times(), |time: Timestamp| Some(time).filter(|time| time.0 != 0));
        first = first.or_else(|| (0..count).map(time_at).find_map(real));
        let before = |position: usize| position.checked_sub(1).map_or(previous, |at| real(time_at(at)));
        let base = |position: usize| match (script.reltime, script.deltatime) {
            (true, _) => first.unwrap_or_default(),
            (_, true) => before(position).unwrap_or(time_at(position)),
            _ => Timestamp(0),
        };
        run.write(out, |worker, position, visit, text| worker.write(visit, base(position), &shared, text))
            .context(CANNOT_WRITE)?;
        previous = before(count).or(previous);
        Ok(())
    })?;
    let metadata = &outcome.index.metadata;
    let notes = Layouts::new(metadata, script, format)?.missing_formats(metadata, &Printers::of(metadata));
    Ok(notes.into_iter().map(Diagnostic::Remark).chain(outcome.diagnostics()).collect())
}

/// A branch from outside the hardware trace has no code to name.
#[inline]
fn count_leaf(leaf: &code::Text, hit: &Hit<'_>, layout: &fields::Layout, resolver: &mut Resolver<'_>) {
    let is_from_outside = layout.is_branch && hit.sample.ip == Some(VirtAddr(0));
    resolver.count_leaf(leaf.binary, leaf.is_named || is_from_outside);
}

impl Worker {
    /// `base` is the time that counts as zero.
    #[inline]
    fn write(&mut self, mut visit: Visit<'_, '_>, base: Timestamp, shared: &Shared<'_>, out: &mut Vec<u8>) {
        let (record, is_text) = (visit.record, shared.format == Format::Text);
        if visit.is_sample() {
            return visit.unfiltered_samples(|hit, resolver| {
                if is_text {
                    text::sample(self, hit, resolver, base, shared, out)
                } else {
                    jsonl::sample(self, hit, resolver, shared, out)
                }
            });
        }
        if let Some(gap) = (record.kind == T::AUXTRACE_ERROR).then(|| AuxError::decode(record)).flatten() {
            return if is_text { text::gap(gap, out) } else { jsonl::gap(gap, out) };
        }
        let Some(note) = visit.note() else { return };
        if is_text { text::side_band(&note, base, shared, out) } else { jsonl::side_band(&note, shared, out) }
    }
}
