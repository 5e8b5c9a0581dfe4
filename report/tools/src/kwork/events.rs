//! Decodes the tracepoints of interrupts, softirqs and work queues.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::Field;
use perfpipe_common::{Metadata, Tid, VirtAddr};
use perfpipe_engine::{Hit, TimeRanges};

use super::Options;
use crate::{Decoder, Probe, Probes};

/// A kind of work that the kernel does apart from any thread's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
#[expect(missing_docs, reason = "clap would show the comments in the help")]
pub enum Class {
    Irq,
    Softirq,
    Workqueue,
}

impl Class {
    /// Every class.
    pub const ALL: [Class; 3] = [Class::Irq, Class::Softirq, Class::Workqueue];

    /// It is also that of the recorder's preset.
    pub fn name(self) -> &'static str {
        match self {
            Class::Irq => "irq",
            Class::Softirq => "softirq",
            Class::Workqueue => "workqueue",
        }
    }

    /// The field that tells its members apart.
    fn id_field(self) -> &'static str {
        match self {
            Class::Irq => "irq",
            Class::Softirq => "vec",
            Class::Workqueue => "work",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Raise,
    Begin,
    End,
}

/// Hardware raises an interrupt, so no tracepoint tells when.
const TRACEPOINTS: [(&str, Class, Step); 8] = [
    ("irq:irq_handler_entry", Class::Irq, Step::Begin),
    ("irq:irq_handler_exit", Class::Irq, Step::End),
    ("irq:softirq_raise", Class::Softirq, Step::Raise),
    ("irq:softirq_entry", Class::Softirq, Step::Begin),
    ("irq:softirq_exit", Class::Softirq, Step::End),
    ("workqueue:workqueue_activate_work", Class::Workqueue, Step::Raise),
    ("workqueue:workqueue_execute_start", Class::Workqueue, Step::Begin),
    ("workqueue:workqueue_execute_end", Class::Workqueue, Step::End),
];

/// An interrupt's or a softirq's number, or a work item's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source(pub u64);

/// What runs. Drivers may share an interrupt, and work items may follow each other at one address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Handler {
    /// The number says it all, or the event is no begin.
    Unstated,
    Driver(Box<[u8]>),
    Function(VirtAddr),
}

#[derive(Debug)]
pub struct Event {
    pub(crate) class: Class,
    pub(crate) step: Step,
    pub(crate) source: Source,
    pub(crate) handler: Handler,
    /// The thread that ran. Unlike the sample's own tid, it is still known while that thread exits.
    pub(crate) thread: Tid,
}

/// What a view reads.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// It cannot do without these.
    pub(crate) required: [Step; 2],
    pub(crate) optional: Option<Step>,
    /// How many frames of each begin.
    pub(crate) depth: usize,
}

impl Needs {
    pub(crate) fn reads(&self, step: Step) -> bool {
        self.required.contains(&step) || self.optional == Some(step)
    }
}

struct Layout {
    class: Class,
    step: Step,
    source: Field,
    handler: Option<Field>,
    thread: Field,
}

pub struct KworkDecoder {
    probes: Probes<Layout>,
    time: TimeRanges,
    depth: usize,
    pub(crate) softirq_names: Vec<(Source, String)>,
    /// Warnings for what the recording lacks.
    pub(crate) gaps: Vec<String>,
}

impl KworkDecoder {
    pub(crate) fn new(metadata: &Metadata, options: &Options, needs: Needs) -> Result<KworkDecoder> {
        let is_chosen = !options.classes.is_empty();
        let mut classes = if is_chosen { options.classes.clone() } else { Class::ALL.to_vec() };
        classes.retain(|&class| class != Class::Irq || !needs.required.contains(&Step::Raise));
        ensure!(
            !classes.is_empty(),
            "nothing tells when an irq was raised, so it has no delay: use `kwork report`"
        );

        let mut softirq_names = Vec::new();
        let probes = Probes::new(metadata, |probe| {
            let found = TRACEPOINTS.iter().find(|(name, ..)| name.split_once(':') == Some(probe.name()));
            let Some(&(_, class, step)) =
                found.filter(|(_, class, step)| classes.contains(class) && needs.reads(*step))
            else {
                return Ok(None);
            };
            if (class, step) == (Class::Softirq, Step::Begin) {
                softirq_names = symbolic_names(&probe.0.print_format);
            }
            Layout::new(probe, class, step).map(Some)
        })?;
        let mut gaps = check_tracepoints(&probes, &classes, is_chosen, needs)?;

        ensure!(
            !probes.lack(metadata, SampleFormat::CPU | SampleFormat::TIME | SampleFormat::RAW, |_| true),
            "the events lack their CPU, time or fields: record with `perfpipe kwork record`"
        );
        if needs.depth > 0
            && probes.lack(metadata, SampleFormat::CALLCHAIN, |layout| layout.step == Step::Begin)
        {
            gaps.push("the recording lacks callchains: record with `perfpipe kwork record -g`".to_owned());
        }
        Ok(KworkDecoder { probes, time: options.time.clone(), depth: needs.depth, softirq_names, gaps })
    }
}

/// Gives the warnings. A class that was not asked for by name may be missing, as long as another is whole.
fn check_tracepoints(
    probes: &Probes<Layout>,
    classes: &[Class],
    is_chosen: bool,
    needs: Needs,
) -> Result<Vec<String>> {
    let (mut gaps, mut all_missing, mut has_whole_class) = (Vec::new(), Vec::new(), false);
    let fix = "record with `perfpipe kwork record`";
    for &class in classes {
        let lacking = |steps: &[Step]| {
            let is_there = |step| probes.has(|layout| (layout.class, layout.step) == (class, step));
            let lacking = TRACEPOINTS
                .iter()
                .filter(|&&(_, of, step)| of == class && steps.contains(&step) && !is_there(step));
            lacking.map(|tracepoint| tracepoint.0).collect::<Vec<_>>()
        };
        let (missing, name) = (lacking(&needs.required), class.name());
        if missing.is_empty() {
            has_whole_class = true;
            let optional = lacking(needs.optional.as_slice()).into_iter();
            gaps.extend(
                optional.map(|what| format!("the recording lacks {what}, so {name} has no delays: {fix}")),
            );
        } else {
            let what = missing.join(" and ");
            gaps.push(format!(
                "the recording lacks {what}, so {name} is left out: {fix}, or choose with --kwork"
            ));
            all_missing.extend(missing);
        }
    }
    probes.require(
        |_| has_whole_class && (!is_chosen || all_missing.is_empty()),
        &all_missing.join(", "),
        "kwork",
    )?;
    Ok(gaps)
}

/// Reads pairs such as `{ 1, "TIMER" }`. Before Linux 4.1 a constant's name stands for the number, in the same order.
fn symbolic_names(print_format: &str) -> Vec<(Source, String)> {
    let pair = |(position, text): (u64, &str)| {
        let (number, name) = text.split_once('}')?.0.split_once(',')?;
        let name = name.trim().strip_prefix('"')?.strip_suffix('"')?;
        Some((Source(number.trim().parse().unwrap_or(position)), printable(name.as_bytes()).into_owned()))
    };
    (0..).zip(print_format.split('{').skip(1)).filter_map(pair).collect()
}

impl Layout {
    fn new(probe: Probe<'_>, class: Class, step: Step) -> Result<Layout> {
        let handler = match (class, step) {
            (Class::Irq, Step::Begin) => Some(probe.field("name")?),
            (Class::Workqueue, Step::Begin) => Some(probe.field("function")?),
            _ => None,
        };
        let (source, thread) = (probe.field(class.id_field())?, probe.field("common_pid")?);
        Ok(Layout { class, step, source, handler, thread })
    }
}

impl Decoder for KworkDecoder {
    type Event = Event;

    fn wants(&self, hit: &Hit<'_>) -> bool {
        self.probes.get(hit.event).is_some()
            && self.time.only_span(hit.index.start()).contains(hit.moment.time)
    }

    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<Event> {
        let Layout { class, step, source, handler, thread } = self.probes.get(hit.event)?;
        let handler = match (class, handler) {
            (_, None) => Handler::Unstated,
            (Class::Irq, Some(name)) => Handler::Driver(name.text(raw)?.into()),
            (_, Some(function)) => Handler::Function(VirtAddr(function.integer(raw)?)),
        };
        let (source, thread) = (Source(source.integer(raw)?), Tid(thread.integer(raw)? as i32));
        Some(Event { class: *class, step: *step, source, handler, thread })
    }

    fn depth(&self, event: &Event) -> usize {
        if event.step == Step::Begin { self.depth } else { 0 }
    }
}
