//! pprof's gzipped protocol buffer: a sample for each distinct stack of each thread.

mod locations;
mod proto;

use std::io::{self, Write};

use locations::Locations;
use perfpipe_common::Metadata;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Interner, Unit};
use perfpipe_profile::{Context, Profile, Weight};
use prost::Message;

use super::gzip;
use crate::classes::Classes;
use crate::quantity::Quantity;
use crate::sortable_stacks::{self, Part, Row};

const STACKS_PER_JOB: usize = 4096;

/// The table of strings, which starts with the empty one.
struct Strings(Interner<String>);

impl Strings {
    fn new() -> Strings {
        let mut strings = Strings(Interner::default());
        strings.of("");
        strings
    }

    fn of(&mut self, text: &str) -> i64 {
        self.0.intern(text.to_owned()).into()
    }
}

/// `metadata` is that of the input which the profile was made of.
pub fn write(
    profile: &Profile,
    metadata: &Metadata,
    workers: Workers,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut strings, mut head) = (Strings::new(), proto::Profile::default());
    let columns = describe_events(profile, metadata, &mut strings, &mut head);
    describe_time(profile, metadata, &mut head);
    head.comment =
        profile.warnings.iter().map(|warning| strings.of(&format!("warning: {warning}"))).collect();
    let locations = Locations::new(profile, workers);
    locations.describe(&mut strings, &mut head);

    let contexts = Classes::new(profile.contexts.iter().map(|context| {
        let thread = context.thread.as_ref().map(|thread| (thread.pid, thread.tid, &thread.name));
        (context.event.0, &context.comm, thread, context.labels.as_deref())
    }));
    let stacks = Part::all(profile, workers, |part, stack, bucket| {
        part.push(
            locations.ids(bucket.frames(stack)),
            contexts.of[stack.context.0 as usize],
            stack.weight,
            [],
        )
    });
    let traces =
        sortable_stacks::merged(&stacks, workers, |a, b| (a.origin, a.numbers).cmp(&(b.origin, b.numbers)));

    // Only the contexts that are left: what a filter took out must not stay behind among the strings.
    let mut labelled = vec![(0, Vec::new()); contexts.examples.len()];
    for class in traces.chunk_by(|a, b| a.origin == b.origin).map(|alike| alike[0].origin as usize) {
        let context = &profile.contexts[contexts.examples[class] as usize];
        labelled[class] = (columns[context.event.0 as usize], labels(context, &mut strings));
    }
    let mut parts = workers.map(traces.chunks(STACKS_PER_JOB), |traces| {
        let sample = |trace: &Row<'_, u32>| {
            let (column, label) = &labelled[trace.origin as usize];
            let mut value = vec![0; head.sample_type.len()];
            value[*column..][..2].copy_from_slice(&[trace.weight.samples, trace.weight.period].map(signed));
            let location_id = trace.numbers.iter().map(|&id| id.into()).collect();
            proto::Sample { location_id, value, label: label.clone() }
        };
        proto::Profile { sample: traces.iter().map(sample).collect(), ..Default::default() }.encode_to_vec()
    });
    head.string_table = strings.0.into_values();
    parts.insert(0, head.encode_to_vec());
    gzip::write(&parts, workers, out)
}

/// Each event has two sample types: its count of samples, and then its period. Gives where each pair starts.
fn describe_events(
    profile: &Profile,
    metadata: &Metadata,
    strings: &mut Strings,
    head: &mut proto::Profile,
) -> Vec<usize> {
    let mut totals = vec![Weight::default(); profile.events.len()];
    for (stack, _) in profile.stacks() {
        totals[profile.context(stack.context).event.0 as usize] += stack.weight;
    }
    let mut shown: Vec<usize> = (0..totals.len()).filter(|&event| totals[event].samples > 0).collect();
    if shown.is_empty() {
        // pprof refuses a profile that has no sample type.
        shown.push(profile.events.iter().position(|event| !event.is_hidden).unwrap_or(0));
    }
    let (mut columns, mut most) = (vec![0; totals.len().max(1)], None);
    for &event in &shown {
        let name = profile.events.get(event).map_or("period", |event| &event.name);
        let unit = match metadata.events.as_slice().get(event).map(|event| Unit::of(&event.attr)) {
            Some(Unit::Nanoseconds) => "nanoseconds",
            _ => Quantity::of(name).unit(),
        };
        let count =
            if shown.len() == 1 && name != "samples" { "samples" } else { &format!("{name}_samples") };
        let [count, period] = [(count, "count"), (name, unit)]
            .map(|(name, unit)| proto::ValueType { name: strings.of(name), unit: strings.of(unit) });
        columns[event] = head.sample_type.len();
        head.sample_type.extend([count, period]);
        let total = totals.get(event).copied().unwrap_or_default();
        if most < Some(total.samples) {
            most = Some(total.samples);
            (head.default_sample_type, head.period_type) = (period.name, Some(period));
            head.period = signed(total.period / total.samples.max(1));
        }
    }
    columns
}

fn describe_time(profile: &Profile, metadata: &Metadata, head: &mut proto::Profile) {
    let span = profile.sample_times;
    if let Some(duration) = span.last.0.checked_sub(span.first.0) {
        head.duration_nanos = signed(duration);
        head.time_nanos = super::wall_clock(metadata, span.first).unwrap_or(0);
    }
}

/// The ids are numbers, because `-tagfocus pid=7` looks at no other labels.
fn labels(context: &Context, strings: &mut Strings) -> Vec<proto::Label> {
    let mut all = vec![("comm", &*context.comm, 0)];
    all.extend(
        context.labels.iter().flat_map(|labels| labels.iter()).map(|(key, value)| (&**key, &**value, 0)),
    );
    if let Some(thread) = &context.thread {
        all.extend([("thread", &*thread.name, 0), ("pid", "", thread.pid.0), ("tid", "", thread.tid.0)]);
    }
    let label = |(key, text, number): (_, _, i32)| proto::Label {
        key: strings.of(key),
        text: strings.of(text),
        number: number.into(),
    };
    all.into_iter().map(label).collect()
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
