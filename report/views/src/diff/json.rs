//! A comparison as JSON. Keys may be added, never removed.

use std::io::{self, Write};

use perfpipe_engine::EventSummary;
use perfpipe_profile::diff::{Change, Comparison, Key, Measure, Method};
use serde_json::{Value, json};

use crate::json::write_line;

/// Writes the comparisons, the rows that fail the gate, and the warnings as one object.
pub fn write(
    comparisons: &[Comparison<'_>],
    method: &Method,
    failures: &[String],
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let events = comparisons.iter().map(|Comparison { events: [before, after], rows, total }| {
        let rows: Vec<Value> = rows.iter().map(|change| row(change, &method.keys)).collect();
        json!({
            "name": after.name, "before": totals(before), "after": totals(after),
            "total": row(total, &[]), "rows": rows,
        })
    });
    let measure = if method.measure == Measure::Cost { "cost" } else { "share" };
    let events: Vec<Value> = events.collect();
    let whole = json!({"measure": measure, "events": events, "failures": failures, "warnings": warnings});
    write_line(&whole, out)
}

fn totals(event: &EventSummary) -> Value {
    json!({"name": event.name, "samples": event.total.samples, "period": event.total.period, "lost": event.lost})
}

fn row(change: &Change, keys: &[Key]) -> Value {
    let [before, after] = [0, 1].map(|side| {
        let weight = change.weights[side];
        json!({"samples": weight.samples, "period": weight.period, "percent": change.shares[side]})
    });
    let mut row = json!({
        "before": before,
        "after": after,
        "delta": change.delta(),
        "growth": change.growth.points,
        "margin": change.growth.margin,
        "noise": change.growth.is_noise(),
        "ratio": change.ratio(),
    });
    for (key, name) in keys.iter().zip(&change.names) {
        let key = match key {
            Key::Comm => "comm",
            Key::Dso => "dso",
            Key::Sym => "sym",
        };
        row[key] = name.as_str().into();
    }
    row
}
