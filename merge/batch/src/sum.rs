//! The last step: adds up the parts, or names those that are missing.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow, bail, ensure};
use foldhash::HashSet;
use perfpipe_common::is_recording;
use perfpipe_common::text::{counted, printable_path};

use crate::Voice;
use crate::parts::Parts;
use crate::plan::{Plan, Task};

/// Adds profiles up into an output, and gives its warnings. The merge stage supplies it.
pub type AddUp = fn(&[PathBuf], &Path) -> Result<Vec<String>>;

/// The rest stay in the logs. What is missing is always named in full.
const MAX_WARNINGS: usize = 10;
/// The endings by which report chooses another format.
const VIEWS: [&str; 6] = ["html", "svg", "json", "gz", "folded", "parquet"];

pub fn check_output(output: &Path) -> Result<()> {
    let shown = printable_path(output);
    let is_special = output == Path::new("-")
        || output.as_os_str().as_encoded_bytes().ends_with(b"/")
        || ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|place| output.starts_with(place))
        || fs::metadata(output).is_ok_and(|existing| !existing.is_file());
    ensure!(!is_special, "the profile must go to a file, and {shown} is none: name one with -o");
    ensure!(
        !is_recording(output).unwrap_or(false) && output.extension().is_none_or(|end| end != "data"),
        "{shown} would be taken for a recording, or replace one: give -o a name that ends in .profile"
    );
    ensure!(
        output.extension().is_none_or(|end| VIEWS.iter().all(|view| !end.eq_ignore_ascii_case(view))),
        "batch writes a profile: give -o a name that ends in .profile, and make {shown} of it with `perfpipe report`"
    );
    Ok(())
}

/// Moves the sum of an earlier run to `NAME.old`, where it cannot pass for the result of this one.
pub fn set_aside(output: &Path) -> Result<()> {
    match fs::rename(output, output.with_added_extension("old")) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let shown = printable_path(output);
            bail!("cannot keep {shown} as {shown}.old: {error}: move it away, or give -o another name")
        }
        _ => Ok(()),
    }
}

/// Writes the output, unless a part is missing.
pub fn write(plan: &Plan, parts: &Parts, add_up: AddUp, voice: Voice) -> Result<()> {
    let finished = parts.finished()?;
    let missing: Vec<&Task> = plan.tasks.iter().filter(|task| !finished.contains(&task.part)).collect();
    ensure!(missing.is_empty(), name_missing(&missing, plan, parts));
    let profiles: Vec<PathBuf> = plan.tasks.iter().map(|task| parts.profile(&task.part)).collect();
    let warnings = add_up(&profiles, &plan.output).map_err(|error| {
        _ = set_aside(&plan.output);
        let cause = match parts.drop_damaged(plan.parts()) {
            0 => format!("{error:#}"),
            count => format!("{} had been damaged: run the same command again", counted(count, "part")),
        };
        anyhow!("{} was not written: {cause}", printable_path(&plan.output))
    })?;
    warnings.iter().for_each(|warning| voice.say(format!("warning: {warning}")));
    parts.keep_only(plan.parts());
    announce(plan, parts, voice);
    Ok(())
}

/// Says that the output is there, after what report had to say of the recordings.
pub fn announce(plan: &Plan, parts: &Parts, voice: Voice) {
    let mut speakers: BTreeMap<String, Vec<&Task>> = BTreeMap::new();
    for task in &plan.tasks {
        parts.messages(&task.part).into_iter().for_each(|line| speakers.entry(line).or_default().push(task));
    }
    for (line, tasks) in speakers.iter().take(MAX_WARNINGS) {
        let others = if tasks.len() > 1 { format!(" and {} more", tasks.len() - 1) } else { String::new() };
        voice.say(format!("{}{others}: {line}", tasks[0].title()));
    }
    if speakers.len() > MAX_WARNINGS {
        let rest = counted(speakers.len() - MAX_WARNINGS, "more line");
        voice.say(format!("see {}/*.log for {rest}", printable_path(parts.folder())));
    }
    let recordings: HashSet<&Path> = plan.tasks.iter().map(|task| task.recording.as_path()).collect();
    voice.say(format!(
        "wrote {} from {}",
        printable_path(&plan.output),
        counted(recordings.len(), "recording")
    ));
}

fn name_missing(missing: &[&Task], plan: &Plan, parts: &Parts) -> String {
    let (output, all) = (printable_path(&plan.output), counted(plan.tasks.len(), "task"));
    let mut message = format!("{output} was not written, because {} of {all} did not finish:", missing.len());
    for task in missing {
        let silent = if parts.log(&task.part).exists() { "its job was killed" } else { "it never started" };
        let reason = parts.messages(&task.part).into_iter().find(|line| !line.starts_with("warning"));
        _ = write!(message, "\n  {}: {}", task.title(), reason.as_deref().unwrap_or(silent));
    }
    let logs = printable_path(parts.folder());
    format!(
        "{message}\nRun the same command again to do only these, or move a recording away to do without it. \
         The logs are in {logs}."
    )
}
