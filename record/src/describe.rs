//! Runs synth and merge beside the capture, to describe what was there before the events started.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfpipe_common::abi::{AttrFlags, RecordType};
use perfpipe_common::records::{SampleId, Trailer, encode_record};
use perfpipe_common::{
    BuildIdEntry, ByteOrder, Encoder, Event, FileOffset, Metadata, Pid, Record, Recording, Records, Tid,
    Timestamp, Writer,
};
use perfpipe_events::Target;
use perfpipe_system::siblings;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::cache::{Inbox, Request};
use crate::messages::id_list;
use crate::output::Sink;
use crate::plan::Plan;
use crate::stage::{Stage, scratch_file};

/// The pipeline `synth | merge`, ready to run.
#[derive(Debug)]
pub struct Describer {
    synth: PathBuf,
    synth_args: Vec<String>,
    merge: PathBuf,
    metadata: Metadata,
    /// Where the unwind stage gets the records.
    pub unwinder: Option<Sender<Vec<u8>>>,
    /// Whether tasks are described for the unwind stage alone.
    pub withholds_tasks: bool,
    /// From when the description holds, unless that is from the start.
    pub time: Option<Timestamp>,
}

/// What the pipeline gave besides its records.
#[derive(Debug, Default)]
pub struct Description {
    pub build_ids: Vec<BuildIdEntry>,
    /// What synth printed, such as what it was not allowed to see.
    pub remarks: Vec<u8>,
    /// A copy of the records, if one was asked for.
    pub records: Vec<u8>,
    pub took: Duration,
}

impl Describer {
    /// Finds the programs. Gives `None` if there is nothing to describe.
    pub fn prepare(
        tasks: Option<&Target>,
        with_kernel: bool,
        plan: &Plan,
        metadata: &Metadata,
    ) -> Result<Option<Describer>> {
        let Some(mut synth_args) = synth_args(tasks, with_kernel) else { return Ok(None) };
        let contents = plan.request.contents;
        synth_args
            .extend((contents.no_descendants || contents.no_inherit).then(|| "--no-descendants".to_owned()));
        synth_args
            .extend(plan.synth_workers.into_iter().flat_map(|count| ["-j".to_owned(), count.to_string()]));
        // The recorder's own finder does that.
        synth_args.push("--no-identify".to_owned());
        let tracks_data =
            metadata.events.iter().any(|(_, event)| event.attr.flags.contains(AttrFlags::MMAP_DATA));
        synth_args.extend(tracks_data.then(|| "--data".to_owned()));
        let (synth, merge) = (siblings::find("synth")?, siblings::find("merge")?);
        // merge answers in the pipe form, which limits the ids of an event. One is enough to show it is real.
        let with_one_id =
            |event: &Event| Event { ids: event.ids.iter().copied().take(1).collect(), ..event.clone() };
        let events = metadata.events.as_slice().iter().map(with_one_id).collect();
        let metadata = Metadata { events, features: metadata.features.clone() };
        Ok(Some(Describer {
            synth,
            synth_args,
            merge,
            metadata,
            unwinder: None,
            withholds_tasks: false,
            time: None,
        }))
    }

    /// Runs the pipeline to its end, and appends its records to `sink`. A pipe has no table at its end,
    /// so it takes the build ids as records too.
    pub fn run(
        &self,
        sink: &mut Sink,
        inline_build_ids: bool,
        collector: &Inbox,
        remembers: bool,
    ) -> Result<Description> {
        let (started, events) = (Instant::now(), scratch_file("events")?);
        Writer::file(&events, &self.metadata)?.finish(&self.metadata)?;
        let (mut synth, tasks) = start(&self.synth, &self.synth_args, Stdio::null())?;
        // Only merge inherits this: the workload and synth are running already.
        fcntl_setfd(&events, FdFlags::empty())?;
        let merge_args = ["-o", "-", &format!("/proc/self/fd/{}", events.as_raw_fd()), "-"].map(String::from);
        let (mut merge, merged) = start(&self.merge, &merge_args, tasks.into())?;

        let mut copy = Vec::new();
        let copied = copy_records(merged, |records| {
            let timed = self.time.map(|time| self.with_time(records, time));
            let records = timed.as_deref().unwrap_or(records);
            self.unwinder.iter().for_each(|unwinder| _ = unwinder.send(records.to_vec()));
            let of_kernel = self.withholds_tasks.then(|| without_tasks(records));
            let records = of_kernel.as_deref().unwrap_or(records);
            sink.append(&[records]);
            _ = collector.send(Request::Records(records.to_vec(), None));
            copy.extend_from_slice(if remembers { records } else { &[] });
        });
        if sink.has_failed() {
            return Ok(Description::default());
        }
        // When synth fails, merge and the copy fail too, so the first failure is the one to show.
        let remarks = synth.wait()?;
        merge.wait()?;
        let mut build_ids = copied.context("cannot read what perfpipe-merge wrote")?;
        build_ids.retain(|entry| !self.withholds_tasks || entry.mode.is_kernel());
        if inline_build_ids {
            let mut records = Vec::new();
            build_ids.iter().for_each(|entry| _ = entry.encode(&mut Encoder::native(&mut records)));
            sink.append(&[&records]);
        }
        Ok(Description { build_ids, remarks, records: copy, took: started.elapsed() })
    }

    /// The names and maps as records of the tracking event. A fork would make each process a new one.
    fn with_time(&self, records: &[u8], time: Timestamp) -> Vec<u8> {
        let (events, mut timed) = (&self.metadata.events, Vec::new());
        let Some(tracking) = events.as_slice().last() else { return timed };
        let records = Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten();
        for record in records.filter(|record| matches!(record.kind, RecordType::COMM | RecordType::MMAP2)) {
            let Ok((fields, _)) = events.split(&record) else { continue };
            // Both kinds start with the ids of their task.
            let mut ids = fields;
            let task = ids.i32().map(Pid).zip(ids.i32().map(Tid));
            let origin =
                SampleId { task, time: Some(time), id: tracking.ids.first().copied(), ..SampleId::default() };
            _ = encode_record(&mut Encoder::native(&mut timed), record.kind, record.misc, |out| {
                Trailer::Of(&tracking.attr, origin).encode(out.bytes(fields.rest()));
            });
        }
        timed
    }
}

fn synth_args(tasks: Option<&Target>, with_kernel: bool) -> Option<Vec<String>> {
    let mut args = match tasks {
        // The kernel itself reports the exec, the name and the maps of a command.
        None | Some(Target::Launched(_)) => with_kernel.then(|| vec!["--kernel-only".to_owned()])?,
        Some(Target::Processes(pids)) => vec!["-p".to_owned(), id_list(pids)],
        Some(Target::Threads(tids)) => vec!["-t".to_owned(), id_list(tids)],
        Some(Target::User(uid)) => vec!["-u".to_owned(), uid.to_string()],
        Some(Target::Cpus(_)) => vec!["-a".to_owned()],
    };
    args.extend((!with_kernel).then(|| "--no-kernel".to_owned()));
    args.extend(["-o", "-"].map(String::from));
    Some(args)
}

fn without_tasks(records: &[u8]) -> Vec<u8> {
    let records = Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten();
    let is_of_kernel =
        |record: &Record<'_>| record.misc.cpu_mode().is_kernel() || record.kind == RecordType::KSYMBOL;
    records.filter(is_of_kernel).flat_map(|record| record.bytes).copied().collect()
}

/// Copies the tasks and maps, and gives the build ids.
fn copy_records(pipe: File, mut deliver: impl FnMut(&[u8])) -> Result<Vec<BuildIdEntry>> {
    let Recording { mut metadata, body, .. } = Recording::from_file(pipe)?;
    let mut kept = Vec::new();
    for block in body.into_blocks(&metadata) {
        let block = block?;
        for record in block.records(metadata.order()) {
            // Round markers stay behind too: they say nothing true about the samples among these records.
            match record? {
                record if record.kind.is_from_kernel() => kept.extend_from_slice(record.bytes),
                record => metadata.absorb(&record)?,
            }
        }
        deliver(&kept);
        kept.clear();
    }
    Ok(metadata.features.build_ids().collect())
}

/// Also gives the program's standard output.
fn start(program: &Path, args: &[String], stdin: Stdio) -> Result<(Stage, File)> {
    let (output, stdout) = io::pipe()?;
    Ok((Stage::start(program, args, stdin, stdout.into())?, OwnedFd::from(output).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn synth_is_asked_only_for_what_the_samples_can_hit() {
        let line = |target, kernel| synth_args(Some(&target), kernel).map(|a| a.join(" "));
        assert_eq!(line(Target::Launched(Pid(5)), false), None);
        assert_eq!(line(Target::Launched(Pid(5)), true).unwrap(), "--kernel-only -o -");
        assert_eq!(line(Target::Processes(vec![Pid(5), Pid(6)]), false).unwrap(), "-p 5,6 --no-kernel -o -");
        assert_eq!(line(Target::Threads(vec![Tid(7)]), true).unwrap(), "-t 7 -o -");
        assert_eq!(line(Target::Cpus(None), true).unwrap(), "-a -o -");
        assert_eq!(synth_args(None, true).unwrap(), ["--kernel-only", "-o", "-"]);
    }
}
