//! `report --tasks`: every thread that a recording names.

use std::io::Write;

use anyhow::{Context, Result};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::{Diagnostic, Engine};

/// Writes a line for each, by process, and gives the warnings.
pub fn tasks(engine: Engine, out: &mut dyn Write) -> Result<Vec<Diagnostic>> {
    let outcome = engine.index()?;
    let model = &outcome.index.model;
    let mut tasks = Vec::from_iter(model.named_tasks());
    tasks.sort_by_key(|(task, _)| *task);
    let mut text = "#      pid      tid     ppid  comm\n".to_owned();
    text.extend(tasks.into_iter().map(|((pid, tid), thread)| {
        let name = model.last_name(thread).map(|name| model.name(name)).unwrap_or_default();
        format!(
            "{:>10} {:>8} {:>8} |{name}\n",
            pid.0,
            tid.0,
            model.parent(thread).map_or(-1, |parent| parent.0)
        )
    }));
    out.write_all(text.as_bytes()).context(CANNOT_WRITE)?;
    Ok(outcome.diagnostics())
}
