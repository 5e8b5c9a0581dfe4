//! The Firefox Profiler's processed format: one event as samples on a timeline, and the rest as markers.

mod collect;
mod tables;
mod threads;
mod track;

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Context, Result};
use collect::{Collect, Collector, Incident, Kind};
use perfpipe_common::{CANNOT_WRITE, EventIndex, FeatureId, Metadata, Timestamp};
use perfpipe_engine::model::Model;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Catalog, Diagnostic, Engine, Unit};
use perfpipe_profile::Weight;
use serde_json::{Value, json};
use tables::{Category, Tables};
use threads::Thread;
use track::Track;

use super::{command_line, conclude, gzip, header_text, needs, wall_clock};

/// The first in which threads share their tables. The viewer upgrades what is older than itself.
const FORMAT_VERSION: u32 = 60;
/// That of Firefox's own format, which went with it.
const GECKO_VERSION: u32 = 32;
/// The longest string that Chromium can hold. Firefox can hold twice as much.
const LARGEST_FOR_BROWSERS: usize = 512 << 20;
const MILLISECOND: u64 = 1_000_000;

/// The event that is shown as samples.
struct Sampled {
    event: EventIndex,
    unit: Unit,
    mean_period: f64,
    periods_differ: bool,
}

/// All that the threads are written from.
struct Timeline<'a> {
    model: &'a Model,
    catalog: &'a Catalog,
    incidents: Vec<Incident>,
    threads: Vec<Thread>,
    /// For each thread that leads a process, when the last of its threads exited.
    process_ends: Vec<Option<Timestamp>>,
    sampled: Sampled,
    /// The time of the first sample.
    start: Timestamp,
}

/// Gives the warnings.
pub fn write(engine: Engine, is_gzipped: bool, out: &mut dyn Write) -> Result<Vec<Diagnostic>> {
    let (workers, joined) = (engine.options.workers, engine.filter.joined.clone());
    let (index, mut collectors, mut catalog, mut warnings) = conclude(engine.fold(needs(false), &Collect)?);
    joined.add_up(&mut catalog.events);
    let tables = Tables::new(&mut collectors, &catalog, &index.model, workers);
    let incidents = in_order(collectors, workers, &mut warnings);
    let sampled = Sampled::choose(&incidents, &index.metadata, &catalog, &mut warnings);
    let timeline = Timeline::new(incidents, sampled, &index.model, &catalog);

    let parts = serialize(&timeline, &tables, timeline.meta(&index.metadata, &warnings), workers)?;
    let size: usize = parts.iter().map(Vec::len).sum();
    if size > LARGEST_FOR_BROWSERS {
        warnings.push(Diagnostic::Remark(format!(
            "the profile is {} MB of JSON, which a browser may refuse: narrow it with --time, --pid or --event",
            size >> 20
        )));
    }
    if is_gzipped {
        gzip::write(&parts, workers, out)
    } else {
        parts.iter().try_for_each(|part| out.write_all(part))
    }
    .context(CANNOT_WRITE)?;
    Ok(warnings)
}

fn in_order(collectors: Vec<Collector>, workers: Workers, warnings: &mut Vec<Diagnostic>) -> Vec<Incident> {
    let mut incidents =
        collectors.into_iter().map(|collector| collector.incidents).collect::<Vec<_>>().concat();
    // The counters that one sample read share a moment. They are in order already, and the sort is stable.
    workers.sort_by(&mut incidents, |a, b| (a.time, a.moment).cmp(&(b.time, b.moment)));
    let samples = incidents.iter().filter(|incident| incident.is_sample());
    let untimed = samples.clone().take_while(|sample| sample.time.0 == 0).count();
    if untimed > 0 && untimed < samples.count() {
        warnings.push(Diagnostic::Remark(format!(
            "the samples that have no time ({untimed}) are shown at the start"
        )));
    } else if untimed > 0 {
        warnings.push(Diagnostic::Remark(
            "the samples have no times, so they are shown a millisecond apart: record with -T".to_owned(),
        ));
        let mut now = 0;
        for incident in &mut incidents {
            now += MILLISECOND * u64::from(incident.is_sample());
            incident.time = Timestamp(now);
        }
    }
    incidents
}

impl Sampled {
    /// An event that measures time comes first, and then the one with the most samples.
    fn choose(
        incidents: &[Incident],
        metadata: &Metadata,
        catalog: &Catalog,
        warnings: &mut Vec<Diagnostic>,
    ) -> Sampled {
        let mut totals = vec![(Weight::default(), 0); metadata.events.len()];
        for incident in incidents {
            if let Kind::Sample { event, period, .. } = incident.kind {
                let (total, longest) = &mut totals[event.0 as usize];
                *total += Weight { period, samples: 1 };
                *longest = period.max(*longest);
            }
        }
        let units = metadata.events.iter().map(|(index, event)| (index, Unit::of(&event.attr)));
        let seen: Vec<_> = units.zip(totals).filter(|(_, (total, _))| total.samples > 0).collect();
        let best =
            seen.iter().min_by_key(|((_, unit), (total, _))| (*unit == Unit::Events, Reverse(total.samples)));
        let without_samples = ((EventIndex(0), Unit::Events), (Weight { period: 1, samples: 1 }, 1));
        let ((event, unit), (total, longest)) = best.copied().unwrap_or(without_samples);
        if seen.len() > 1 {
            warnings.push(Diagnostic::Remark(format!(
                "of {} events, {} is shown as samples and the rest as markers; --event picks another",
                seen.len(),
                catalog.events[event.0 as usize].name
            )));
        }
        let mean_period = total.period as f64 / total.samples as f64;
        let periods_differ = longest.saturating_mul(total.samples) != total.period;
        Sampled { event, unit, mean_period, periods_differ }
    }

    /// The weights add up to the number of samples, and their shares are those of the periods.
    fn weight(&self, period: u64) -> f64 {
        const STEPS: f64 = 1e6;
        (period as f64 / self.mean_period * STEPS).round() / STEPS
    }
}

impl<'a> Timeline<'a> {
    fn new(
        incidents: Vec<Incident>,
        sampled: Sampled,
        model: &'a Model,
        catalog: &'a Catalog,
    ) -> Timeline<'a> {
        let first = incidents.iter().find(|incident| incident.is_sample() && incident.time.0 != 0);
        let (start, threads) =
            (first.map(|first| first.time).unwrap_or_default(), threads::deal_out(&incidents));
        let mut process_ends: Vec<_> = threads.iter().map(|thread| thread.exited).collect();
        for thread in &threads {
            let end = &mut process_ends[thread.leader];
            *end = end.zip(thread.exited).map(|(one, other)| one.max(other));
        }
        Timeline { model, catalog, incidents, threads, process_ends, sampled, start }
    }

    fn milliseconds(&self, time: Timestamp) -> f64 {
        time.0.saturating_sub(self.start.0) as f64 / MILLISECOND as f64
    }

    fn shown_threads(&self) -> Vec<&Thread> {
        let mut shown: Vec<&Thread> = self.threads.iter().filter(|thread| thread.samples > 0).collect();
        shown.sort_by_key(|thread| thread.leader);
        shown
    }

    /// The usual time from one sample of a thread to its next, in milliseconds.
    fn interval(&self) -> f64 {
        let mut gaps = Vec::new();
        if self.sampled.unit == Unit::Nanoseconds {
            gaps.push(self.sampled.mean_period as u64);
        } else if let Some(busiest) = self.threads.iter().max_by_key(|thread| thread.samples) {
            let incidents = busiest.incidents.iter().map(|&position| &self.incidents[position]);
            let samples = incidents
                .filter(|one| matches!(one.kind, Kind::Sample { event, .. } if event == self.sampled.event));
            gaps.extend(samples.clone().zip(samples.skip(1)).map(|(one, next)| next.time.0 - one.time.0));
        }
        gaps.sort_unstable();
        gaps.get(gaps.len() / 2).filter(|&&gap| gap > 0).map_or(1.0, |&gap| gap as f64 / MILLISECOND as f64)
    }

    fn meta(&self, metadata: &Metadata, warnings: &[Diagnostic]) -> Value {
        let (shown, text) = (self.shown_threads(), |id| header_text(metadata, id));
        let busiest = (0..shown.len()).min_by_key(|&position| Reverse(shown[position].samples));
        let product = busiest.map(|position| self.threads[shown[position].leader].name(self.model));
        let entry = |label: &str, value: &str| json!({"label": label, "format": "string", "value": value});
        let event = self.catalog.events.get(self.sampled.event.0 as usize).map(|event| event.name.clone());
        let facts =
            [("Event", event), ("Host", text(FeatureId::HOSTNAME)), ("Command", command_line(metadata))];
        let facts = facts.iter().filter_map(|(label, value)| Some(entry(label, value.as_ref()?)));
        let entries = facts.chain(warnings.iter().map(|warning| entry("Warning", &warning.to_string())));
        let ends = shown.iter().filter_map(|thread| thread.incidents.last());
        let (end, interval) = (ends.map(|&position| self.incidents[position].time).max(), self.interval());
        let cpu_unit = if self.sampled.unit == Unit::Cycles { "variable CPU cycles" } else { "ns" };
        let mut meta = json!({
            "version": GECKO_VERSION,
            "preprocessedProfileVersion": FORMAT_VERSION,
            "product": product.as_deref().unwrap_or("perfpipe"),
            "importedFrom": "perfpipe",
            "processType": 0,
            "stackwalk": 1,
            "symbolicated": true,
            "symbolicationNotSupported": true,
            "usesOnlyOneStackType": true,
            "sourceCodeIsNotOnSearchfox": true,
            "startTime": wall_clock(metadata, self.start).unwrap_or(0) as f64 / MILLISECOND as f64,
            "interval": interval,
            // The viewer's own guess leaves out the markers before the first sample and after the last.
            "profilingStartTime": 0,
            "profilingEndTime": self.milliseconds(end.unwrap_or_default()) + interval,
            "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": cpu_unit},
            "categories": Category::all(),
            "markerSchema": track::marker_schemas(),
            "initialSelectedThreads": [busiest.unwrap_or(0)],
            "extra": [{"label": "Recording", "entries": Value::from_iter(entries)}],
        });
        let machine = [
            ("oscpu", text(FeatureId::OSRELEASE).map(|release| format!("Linux {release}"))),
            ("abi", text(FeatureId::ARCH)),
            ("CPUName", text(FeatureId::CPUDESC)),
        ];
        machine
            .into_iter()
            .for_each(|(key, value)| value.into_iter().for_each(|value| meta[key] = value.into()));
        meta
    }
}

/// The JSON, in parts that are made side by side.
fn serialize(
    timeline: &Timeline<'_>,
    tables: &Tables<'_>,
    meta: Value,
    workers: Workers,
) -> Result<Vec<Vec<u8>>> {
    enum Part<'a> {
        Head,
        Stacks,
        Thread(usize, Option<&'a Thread>),
    }
    let shown = timeline.shown_threads();
    let threads =
        (0..shown.len().max(1)).map(|position| Part::Thread(position, shown.get(position).copied()));
    let parts = workers.map(Vec::from_iter([Part::Head, Part::Stacks].into_iter().chain(threads)), |part| {
        let mut out = Vec::new();
        match part {
            Part::Head => {
                let (libraries, shared) = tables.describe(&track::marker_names(timeline.catalog));
                write!(out, r#"{{"meta":{meta},"libs":{libraries},"shared":"#)?;
                serde_json::to_writer(&mut out, &shared)?;
                // The stacks are one more member of that object.
                out.pop();
            }
            Part::Stacks => {
                out.extend(br#","stackTable":"#);
                serde_json::to_writer(&mut out, &tables.stacks)?;
                out.extend(br#"},"threads":["#);
            }
            Part::Thread(position, thread) => {
                out.extend((position > 0).then_some(b','));
                let track = thread.map_or_else(Track::placeholder, |thread| Track::new(thread, timeline));
                serde_json::to_writer(&mut out, &track)?;
            }
        }
        Ok(out)
    });
    parts.into_iter().chain([Ok(b"]}\n".to_vec())]).collect()
}
