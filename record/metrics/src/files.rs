//! The metrics in the JSON files of Intel's perfmon, in both its forms, and of Arm's telemetry solution.

use perfpipe_events::catalog::Catalog;
use serde_json::Value;

use crate::metric::Metric;

pub fn metrics(file: &Value, catalog: &Catalog) -> Vec<Metric> {
    let listed = items(&file["Metrics"]).chain(items(file)).filter_map(|entry| of_intel(entry, catalog));
    let named = file["metrics"].as_object().into_iter().flatten();
    listed.chain(named.filter_map(|(name, entry)| of_arm(name, entry, file))).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn unit(name: &str) -> String {
    if name.starts_with("percent") { "%" } else { name }.to_owned()
}

fn of_intel(entry: &Value, catalog: &Catalog) -> Option<Metric> {
    let aliases = |key, meaning: fn(&str) -> String| {
        items(&entry[key])
            .map(move |it| (text(&it["Alias"]), meaning(it["Name"].as_str().unwrap_or_default())))
    };
    // Such as `100%` or `1e-6MB/s`.
    let scaled = entry["ScaleUnit"].as_str().unwrap_or_default();
    let scale =
        (1..=scaled.len()).rev().find_map(|end| Some((scaled.get(..end)?.parse().ok()?, &scaled[end..])));
    let (scale, name) = scale.unwrap_or((1.0, entry["UnitOfMeasure"].as_str().unwrap_or_default()));
    // Intel's metrics for a hybrid processor are those of its large cores, unless they say otherwise.
    let pmu = entry["Unit"].as_str().unwrap_or("cpu_core");
    Some(Metric {
        name: entry["MetricName"].as_str()?.to_owned(),
        groups: text(&entry["MetricGroup"])
            .split(';')
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect(),
        description: text(&entry["BriefDescription"]),
        formula: entry["Formula"].as_str().or(entry["MetricExpr"].as_str())?.to_owned(),
        unit: unit(name),
        scale,
        pmu: catalog.hybrid_pmus().iter().any(|kind| kind.name == pmu).then(|| pmu.to_owned()),
        aliases: aliases("Events", event).chain(aliases("Constants", |name| format!("#{name}"))).collect(),
        ..Metric::default()
    })
}

/// Turns Intel's `UOPS_EXECUTED.CORE:c2:SUP` into `UOPS_EXECUTED.CORE/cmask=2/k`.
fn event(written: &str) -> String {
    const SHARES: [(&str, &str); 8] = [
        ("RETIRING", "retiring"),
        ("BAD_SPECULATION", "bad-spec"),
        ("FRONTEND_BOUND", "fe-bound"),
        ("BACKEND_BOUND", "be-bound"),
        ("HEAVY_OPERATIONS", "heavy-ops"),
        ("BRANCH_MISPREDICTS", "br-mispredict"),
        ("FETCH_LATENCY", "fetch-lat"),
        ("MEMORY_BOUND", "mem-bound"),
    ];
    const FIELDS: [(&str, &str); 6] = [
        ("ocr_msr_val=", "config1"),
        ("eq", "eq"),
        ("c", "cmask"),
        ("e", "edge"),
        ("i", "inv"),
        ("u", "umask"),
    ];
    let mut parts = written.split(':');
    let (name, mut terms, mut levels) = (parts.next().unwrap_or(written), Vec::new(), "");
    if let Some((_, share)) = SHARES.iter().find(|share| name.strip_prefix("PERF_METRICS.") == Some(share.0))
    {
        return format!("topdown-{share}");
    }
    for part in parts {
        let field = |&(prefix, field): &(&str, &str)| {
            let value = part
                .strip_prefix(prefix)
                .filter(|value| value.starts_with(|it: char| it.is_ascii_digit()))?;
            Some(format!("{field}={value}"))
        };
        match part {
            "SUP" | "sup" => levels = "k",
            "USER" | "user" => levels = "u",
            "perf_metrics" => {}
            // What is not known here is refused by name as a term.
            _ => terms.push(FIELDS.iter().find_map(field).unwrap_or_else(|| part.to_owned())),
        }
    }
    match (terms.is_empty(), levels) {
        (true, "") => name.to_owned(),
        (true, _) => format!("{name}:{levels}"),
        (false, _) => format!("{name}/{}/{levels}", terms.join(",")),
    }
}

fn of_arm(name: &str, entry: &Value, file: &Value) -> Option<Metric> {
    let groups = file["groups"]["metrics"].as_object().into_iter().flatten();
    let groups = groups.filter(|(_, group)| items(&group["metrics"]).any(|member| member == name));
    Some(Metric {
        name: name.to_owned(),
        groups: groups.map(|(name, _)| name.clone()).collect(),
        description: text(&entry["description"]),
        formula: entry["formula"].as_str()?.to_owned(),
        unit: unit(entry["units"].as_str().unwrap_or_default()),
        scale: 1.0,
        ..Metric::default()
    })
}
