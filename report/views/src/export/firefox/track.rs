//! One thread as the viewer reads it: its samples and its markers, column by column.

use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::Catalog;
use perfpipe_engine::Unit;
use serde::Serialize;
use serde_json::{Value, json};

use super::Timeline;
use super::collect::Kind;
use super::tables::Category;
use super::threads::Thread;

/// The markers that are not named after an event. Their names are the first strings, before the events'.
#[derive(Clone, Copy)]
enum Label {
    LostSamples,
    LostRecords,
    Exec,
    Renamed,
    Blocked,
    Preempted,
}

const LABELS: [&str; 6] = ["Lost samples", "Lost records", "Exec", "Renamed", "Blocked", "Preempted"];

pub fn marker_names(catalog: &Catalog) -> Vec<String> {
    LABELS.into_iter().chain(catalog.events.iter().map(|event| &*event.name)).map(str::to_owned).collect()
}

/// How the viewer shows each [`Details`].
pub fn marker_schemas() -> Value {
    let schema = |name: &str, label: &str, is_on_timeline: bool, fields: &[[&str; 3]]| {
        let places = ["marker-chart", "marker-table", "timeline-overview"];
        let fields =
            fields.iter().map(|[key, label, format]| json!({"key": key, "label": label, "format": format}));
        json!({
            "name": name,
            "tableLabel": label,
            "display": places[..2 + usize::from(is_on_timeline)],
            "fields": Value::from_iter(fields),
        })
    };
    let lost = [["count", "Count", "integer"], ["event", "Event", "string"]];
    json!([
        schema("Sample", "period {marker.data.period}", false, &[["period", "Period", "integer"]]),
        schema("Lost", "{marker.data.count} of {marker.data.event}", true, &lost),
        schema("Command", "{marker.data.command}", false, &[["command", "Command", "string"]]),
    ])
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Details<'a> {
    Sample { period: u64, cause: Cause },
    Lost { count: u64, event: &'a str },
    Command { command: String },
}

#[derive(Serialize)]
struct Cause {
    stack: u32,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Track<'a> {
    name: String,
    is_main_thread: bool,
    tid: String,
    register_time: f64,
    unregister_time: Option<f64>,
    process_name: String,
    process_type: &'static str,
    pid: String,
    process_startup_time: f64,
    process_shutdown_time: Option<f64>,
    paused_ranges: [(); 0],
    show_markers_in_timeline: bool,
    samples: Samples,
    markers: Markers<'a>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    stack: Vec<u32>,
    time: Vec<f64>,
    /// `None` if each counts once.
    weight: Option<Vec<f64>>,
    weight_type: &'static str,
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu_delta: Option<Vec<u64>>,
    length: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Markers<'a> {
    name: Vec<usize>,
    start_time: Vec<f64>,
    end_time: Vec<Option<f64>>,
    /// 0 for an instant, 1 for an interval.
    phase: Vec<u8>,
    category: Vec<u8>,
    data: Vec<Option<Details<'a>>>,
    length: usize,
}

impl<'a> Track<'a> {
    /// The viewer cannot open a profile that has no thread.
    pub fn placeholder() -> Track<'a> {
        let (name, id) = ("no samples".to_owned(), "0".to_owned());
        Track {
            process_name: name.clone(),
            name,
            is_main_thread: true,
            tid: id.clone(),
            pid: id,
            process_type: "default",
            samples: Samples { weight_type: "samples", ..Samples::default() },
            ..Track::default()
        }
    }

    pub fn new(thread: &Thread, timeline: &'a Timeline<'a>) -> Track<'a> {
        let (leader, at) = (&timeline.threads[thread.leader], |time| timeline.milliseconds(time));
        let mut track = Track {
            name: thread.name(timeline.model),
            is_main_thread: thread.tid == thread.pid.main_thread(),
            tid: thread.unique(thread.tid.0),
            register_time: at(thread.born),
            unregister_time: thread.exited.map(at),
            process_name: leader.name(timeline.model),
            pid: leader.unique(thread.pid.0),
            process_startup_time: at(leader.born),
            process_shutdown_time: timeline.process_ends[thread.leader].map(at),
            show_markers_in_timeline: true,
            ..Track::placeholder()
        };
        track.fill(thread, timeline);
        track
    }

    fn fill(&mut self, thread: &Thread, timeline: &'a Timeline<'a>) {
        let (samples, markers, sampled) = (&mut self.samples, &mut self.markers, &timeline.sampled);
        let (mut periods, mut off_cpu) = (Vec::new(), None);
        let summary = |event: EventIndex| &timeline.catalog.events[event.0 as usize];
        for incident in thread.incidents.iter().map(|&position| &timeline.incidents[position]) {
            let time = timeline.milliseconds(incident.time);
            match incident.kind {
                Kind::Sample { event, period, stack } if event == sampled.event => {
                    samples.stack.push(stack);
                    samples.time.push(time);
                    periods.push(period);
                }
                Kind::Sample { event, period, stack } => {
                    let details = Details::Sample { period, cause: Cause { stack } };
                    markers.add(LABELS.len() + event.0 as usize, time, None, Some(details));
                }
                Kind::Lost { event, count } => {
                    let label =
                        if summary(event).is_hidden { Label::LostRecords } else { Label::LostSamples };
                    let details = Details::Lost { count, event: &summary(event).name };
                    markers.add(label as usize, time, None, Some(details));
                }
                Kind::Renamed { by_exec } if incident.time != Timestamp(0) => {
                    let label = if by_exec { Label::Exec } else { Label::Renamed };
                    let command = timeline.model.name(incident.name).into_owned();
                    markers.add(label as usize, time, None, Some(Details::Command { command }));
                }
                Kind::LeftCpu { preempted } => {
                    off_cpu = Some((if preempted { Label::Preempted } else { Label::Blocked }, time));
                }
                Kind::EnteredCpu => {
                    if let Some((label, since)) = off_cpu.take() {
                        markers.add(label as usize, since, Some(time), None);
                    }
                }
                Kind::Born | Kind::Exited | Kind::Renamed { .. } => {}
            }
        }
        samples.length = periods.len();
        samples.weight =
            sampled.periods_differ.then(|| periods.iter().map(|&period| sampled.weight(period)).collect());
        samples.cpu_delta = (sampled.unit != Unit::Events).then_some(periods);
    }
}

impl<'a> Markers<'a> {
    fn add(&mut self, name: usize, start: f64, end: Option<f64>, details: Option<Details<'a>>) {
        self.name.push(name);
        self.start_time.push(start);
        self.end_time.push(end);
        self.phase.push(end.is_some().into());
        self.category.push(Category::Other as u8);
        self.data.push(details);
        self.length += 1;
    }
}
