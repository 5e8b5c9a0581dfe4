//! The block of comments that tells where and how a recording was made.

use std::path::Path;
use std::time::SystemTime;

use jiff::tz::TimeZone;
use perfpipe_common::features::{BpfProgram, ClockReference, Compression, Group, PmuCapabilities};
use perfpipe_common::text::printable;
use perfpipe_common::{Event, FeatureId, Features, Form, Metadata, Recording};

use super::{attr, events, joined, topology};

const BILLION: u64 = 1_000_000_000;
/// The features that perf 6.1 knows, from bit 1 on.
const FEATURE_NAMES: &str = "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM \
    CMDLINE EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT CACHE \
    SAMPLE_TIME MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED CPU_PMU_CAPS CLOCK_DATA \
    HYBRID_TOPOLOGY PMU_CAPS";
const CLOCK_NAMES: [(i32, &str); 5] =
    [(0, "realtime"), (1, "monotonic"), (4, "monotonic_raw"), (7, "boottime"), (11, "tai")];

/// The text of the block. `full` adds the topology of the machine.
pub fn header(recording: &Recording, path: &Path, full: bool) -> String {
    let (placement, is_pipe) = (&recording.placement, recording.form == Form::Pipe);
    let offset = if is_pipe { 0 } else { placement.data_offset.0 };
    let mut lines = vec![
        "========".to_owned(),
        format!("captured on    : {}", local_time(last_written(path), "%a %b %e %T %Y")),
        format!("header version : {}", u8::from(!placement.is_old)),
        format!("data offset    : {offset}"),
        format!("data size      : {}", placement.data_size),
        format!("feat offset    : {}", offset.saturating_add(placement.data_size)),
    ];
    let (mut features, mut missing) = (Vec::new(), String::new());
    let mut names = FEATURE_NAMES.split_whitespace();
    for id in (1..=FeatureId::CLN_SIZE.0).map(FeatureId) {
        let name = names.next();
        if id == FeatureId::EVENT_DESC {
            features.extend(recording.metadata.events.iter().map(|(_, one)| event(one, placement.attr_size)));
        } else if recording.metadata.features.get(id).is_none() {
            missing.extend(name.map(|name| format!("{name} ")));
        } else if topology::is_long(id) && !full {
            features.extend(name.map(|name| format!("{name} info available, use -I to display")));
        } else if let Some(lines) = feature(id, &recording.metadata) {
            features.extend(lines);
        } else {
            features.extend(name.map(|name| format!("{name} is damaged, or of an unknown version")));
        }
    }
    // perf meets the features of a pipe after it has closed the block.
    if !is_pipe {
        lines.append(&mut features);
        lines.push(format!("missing features: {missing}"));
    }
    let comments = |lines: &[String]| lines.iter().map(|line| format!("# {line}\n")).collect::<String>();
    [&comments(&lines), "# ========\n#\n", &comments(&features)].concat()
}

/// A recording does not store its date.
fn last_written(path: &Path) -> SystemTime {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    path.metadata().and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now())
}

fn local_time(time: SystemTime, format: &str) -> String {
    let time = jiff::Timestamp::try_from(time);
    time.map_or("unknown".to_owned(), |time| {
        time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
    })
}

fn event(event: &Event, attr_size: usize) -> String {
    let ids = if event.ids.is_empty() {
        String::new()
    } else {
        format!(", id = {{ {} }}", joined(&event.ids, ", "))
    };
    let fields = attr::fields(&event.attr, attr_size);
    let fields: String = fields.iter().map(|(name, value)| format!(", {name} = {value}")).collect();
    format!("event : name = {}, {ids}{fields}", printable(&event.name()))
}

/// The lines of one section, or `None` if it cannot be decoded.
fn feature(id: FeatureId, metadata: &Metadata) -> Option<Vec<String>> {
    use FeatureId as F;
    let features = &metadata.features;
    let mut fields = features.get(id)?;
    let text = |label| {
        // Some recorders write an empty section for a text that they do not know.
        let text = features.string(id).or(features.get(id)?.rest().is_empty().then_some(b""))?;
        Some(vec![format!("{label} : {}", printable(text))])
    };
    Some(match id {
        F::HOSTNAME => text("hostname")?,
        F::OSRELEASE => text("os release")?,
        F::VERSION => text("perf version")?,
        F::ARCH => text("arch")?,
        F::CPUDESC => text("cpudesc")?,
        F::CPUID => text("cpuid")?,
        F::NRCPUS => {
            let (available, online) = features.cpu_counts()?;
            vec![format!("nrcpus online : {online}"), format!("nrcpus avail : {available}")]
        }
        F::TOTAL_MEM => vec![format!("total memory : {} kB", fields.u64()?)],
        F::CMDLINE => {
            let words =
                features.command_line()?.into_iter().map(|word| printable(word).replace('\'', "\\'") + " ");
            vec![format!("cmdline : {}", words.collect::<String>())]
        }
        F::BRANCH_STACK => vec!["contains samples with branch stack".to_owned()],
        F::AUXTRACE => vec!["contains AUX area data (e.g. instruction trace)".to_owned()],
        F::STAT => vec!["contains stat data".to_owned()],
        F::PMU_MAPPINGS => {
            let pmus = features
                .pmu_mappings()?
                .into_iter()
                .map(|(kind, name)| format!("{} = {kind}", printable(name)));
            vec![format!("pmu mappings: {}", or_not_available(joined(pmus, ", ")))]
        }
        F::GROUP_DESC => {
            let line = |group: &Group| format!("group: {}", events::group_name(group, &metadata.events));
            features.groups()?.iter().map(line).collect()
        }
        F::SAMPLE_TIME => sample_times(features)?,
        F::CLOCKID => vec![format!("clockid frequency: {} MHz", fields.u64()?.saturating_mul(1000))],
        F::CLOCK_DATA => clock_reference(features.clock_reference()?),
        F::DIR_FORMAT => vec![format!("directory data version : {}", fields.u64()?)],
        F::BPF_PROG_INFO => features.bpf_programs()?.iter().flat_map(bpf_program).collect(),
        F::BPF_BTF => features.btf_ids()?.iter().map(|id| format!("btf info of id {id}")).collect(),
        F::COMPRESSED => {
            let Compression { method, level, ratio } = features.compression()?;
            let method = if method == 1 { "Zstd" } else { "Unknown" };
            vec![format!("compressed : {method}, level = {level}, ratio = {ratio}")]
        }
        F::CPU_PMU_CAPS => vec![capabilities(&features.cpu_pmu_capabilities()?)],
        F::PMU_CAPS => features.pmu_capabilities()?.iter().map(capabilities).collect(),
        F::E_MACHINE => {
            vec![format!("e_machine : {}", fields.u32()?), format!("  e_flags : {}", fields.u32()?)]
        }
        F::CLN_SIZE => vec![format!("cacheline size: {}", fields.u32()?)],
        _ => topology::lines(id, features)?,
    })
}

fn or_not_available(list: String) -> String {
    if list.is_empty() { "not available".to_owned() } else { list }
}

fn seconds_to_the_microsecond(nanoseconds: u64) -> String {
    format!("{}.{:06}", nanoseconds / BILLION, nanoseconds % BILLION / 1000)
}

fn sample_times(features: &Features) -> Option<Vec<String>> {
    let (first, last) = features.sample_time()?;
    Some(vec![
        format!("time of first sample : {}", seconds_to_the_microsecond(first.0)),
        format!("time of last sample : {}", seconds_to_the_microsecond(last.0)),
        format!("sample duration : {:10.3} ms", last.0.saturating_sub(first.0) as f64 / 1e6),
    ])
}

fn clock_reference(ClockReference { clock, unix_nanoseconds, time }: ClockReference) -> Vec<String> {
    let name = CLOCK_NAMES.iter().find(|known| known.0 == clock).map_or("unknown", |known| known.1);
    let wall = SystemTime::UNIX_EPOCH + std::time::Duration::from_nanos(unix_nanoseconds);
    let (date, unix) = (local_time(wall, "%F %T%.6f"), seconds_to_the_microsecond(unix_nanoseconds));
    let own = format!("{}.{:09}", time.0 / BILLION, time.0 % BILLION);
    vec![
        format!("clockid: {name} ({clock})"),
        format!("reference time: {date} = {unix} (TOD) = {own} ({name})"),
    ]
}

fn bpf_program(program: &BpfProgram<'_>) -> Vec<String> {
    let tag: String = program.tag.iter().map(|byte| format!("{byte:02x}")).collect();
    let separator = if program.name.is_empty() { "" } else { "_" };
    let title = format!("bpf_prog_info {}: bpf_prog_{tag}{separator}{}", program.id, printable(program.name));
    match program.functions.as_slice() {
        [(start, size)] => vec![format!("{title} addr {start} size {size}")],
        functions => {
            let line = |(number, (start, size))| format!("\tsub_prog {number}: addr {start} size {size}");
            [title].into_iter().chain(functions.iter().copied().enumerate().map(line)).collect()
        }
    }
}

fn capabilities(of: &PmuCapabilities<'_>) -> String {
    let entries = of.entries.iter().map(|(name, value)| format!("{}={}", printable(name), printable(value)));
    format!("{} pmu capabilities: {}", printable(of.pmu), or_not_available(joined(entries, ", ")))
}
