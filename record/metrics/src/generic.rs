//! The metrics that need only generic events, under perf's names.

use perfpipe_common::ratios;

use crate::metric::Metric;

/// The time on a CPU, in nanoseconds.
const CLOCK: &str = "(cpu\\-clock if #target_cpu else task\\-clock)";

/// Each with its event, and its unit with the nanoseconds that that is for.
const RATES: [(&str, &str, &str, f64); 5] = [
    ("cs_per_second", "context-switches", "cs/sec", 1e9),
    ("migrations_per_second", "cpu-migrations", "migrations/sec", 1e9),
    ("page_faults_per_second", "page-faults", "faults/sec", 1e9),
    ("branch_frequency", "branches", "M/sec", 1e3),
    ("cycles_frequency", "cycles", "GHz", 1.0),
];

pub fn metrics() -> Vec<Metric> {
    let metric = |name: &str, description: String, formula: String, unit: &str, scale: f64| Metric {
        name: name.to_owned(),
        description,
        formula,
        unit: unit.to_owned(),
        scale,
        ..Metric::default()
    };
    let escaped = |event: &str| event.replace('-', "\\-");
    let busy = metric(
        "CPUs_utilized",
        "How many CPUs were busy".to_owned(),
        format!("{CLOCK} / duration_time"),
        "CPUs",
        1e-9,
    );
    let rates = RATES.map(|(name, event, unit, scale)| {
        metric(
            name,
            format!("{event} over the time on a CPU"),
            format!("{} / {CLOCK}", escaped(event)),
            unit,
            scale,
        )
    });
    let ratios = ratios::ALL.iter().map(|ratio| {
        let [part, whole] = [ratio.part, ratio.whole].map(|names| names.split(' ').next().unwrap_or(names));
        let (unit, scale) = if ratio.is_share { ("%", 100.0) } else { (part, 1.0) };
        metric(
            ratio.name,
            format!("{part} over {whole}"),
            format!("{} / {}", escaped(part), escaped(whole)),
            unit,
            scale,
        )
    });
    [busy].into_iter().chain(rates).chain(ratios).collect()
}
