//! A listing as JSON. Addresses are strings of hex, because the kernel's do not fit a reader's numbers.

use perfpipe_engine::EventSummary;
use perfpipe_profile::Weight;
use serde_json::{Value, json};

use super::text::Page;
use super::{Inlined, Instruction, Line, LineIndex, Use};

/// What stands between the functions that have been `listed` and the next.
pub fn before_function(event: &EventSummary, listed: usize, in_other_events: usize) -> String {
    if listed > in_other_events {
        return ",\n".to_owned();
    }
    let (name, Weight { period, samples }) = (json!(event.name), event.total);
    let start = if listed == 0 { r#"{"events":["# } else { "]},\n" };
    format!(r#"{start}{{"name":{name},"samples":{samples},"period":{period},"functions":["#) + "\n"
}

pub fn function(page: &Page<'_>) -> Value {
    let Page { listing, module, event, style } = page;
    let percent = |weight| style.percent_type.share(weight, listing.total, event.total);
    let hex = |address: u64| format!("{address:#x}");
    let file = |line: Option<LineIndex>| line.map(|line| &listing.line(line).place.path);
    let number = |line: Option<LineIndex>| line.map(|line| listing.line(line).place.number);
    let line = |line: &Line| {
        json!({
            "file": line.place.path,
            "line": line.place.number,
            "text": line.text.as_ref().filter(|_| style.source),
            "samples": line.weight.samples,
            "period": line.weight.period,
            "percent": percent(line.weight),
            "samples_with_inlined": line.with_inlined.samples,
            "period_with_inlined": line.with_inlined.period,
        })
    };
    let inlined = |Inlined { function, called_at }: &Inlined| json!({"sym": function, "call_file": file(*called_at), "call_line": number(*called_at)});
    let instruction = |instruction: &Instruction| {
        let target = instruction.target.as_ref().map(|target| {
            let kind = match target.usage {
                Use::Jump => "jump",
                Use::Call => "call",
                Use::Data => "data",
            };
            json!({"kind": kind, "address": hex(target.address), "name": target.name})
        });
        json!({
            "address": hex(instruction.address),
            "offset": instruction.address - listing.start,
            "bytes": instruction.encoding(),
            "text": instruction.text(),
            "samples": instruction.weight.samples,
            "period": instruction.weight.period,
            "percent": percent(instruction.weight),
            "target": target,
            "file": file(instruction.line),
            "line": number(instruction.line),
            "inlined": Value::from_iter(instruction.inlined.iter().map(inlined)),
            "overlaps": instruction.overlaps,
        })
    };
    let mut function = json!({
        "sym": listing.name,
        "dso": module.name,
        "path": module.path,
        "address": hex(listing.start),
        "samples": listing.total.samples,
        "period": listing.total.period,
        "notes": listing.notes,
    });
    function["lines"] = listing.hottest_lines().into_iter().map(line).collect();
    function["instructions"] = listing.instructions.iter().map(instruction).collect();
    function
}
