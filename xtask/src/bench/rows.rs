//! The rows of the benchmark. To add one, add a line to [`ALL`] and a function that prepares it.

use std::thread;

use anyhow::{Result, anyhow};

use super::answer::Answer;
use super::arena::Arena;
use super::contest::Contest;
use super::job::Job;
use super::workloads::{self, deep, deep_compressed, deep_stream, forks};
use super::{copied_stacks, coresight, firefox, fleet, large, sched};
use crate::tools;

pub struct Row {
    pub name: &'static str,
    /// How many times as fast as its peer perfpipe must be.
    pub floor: f64,
    pub goal: f64,
    pub max_megabytes: Option<u64>,
    /// The files that must be read. The time that `cat` needs for them is the row's limit.
    pub inputs: &'static str,
    /// Makes the inputs, and checks that both sides give the same answer, which also warms the cache.
    pub prepare: fn(&Arena) -> Result<Contest>,
}

const fn row(name: &'static str, floor: f64, goal: f64, prepare: fn(&Arena) -> Result<Contest>) -> Row {
    Row { name, floor, goal, max_megabytes: None, inputs: "", prepare }
}

impl Row {
    const fn reading(self, inputs: &'static str) -> Row {
        Row { inputs, ..self }
    }
}

pub const ALL: &[Row] = &[
    row("deep-flat", 12.0, 20.0, |arena| table(arena, deep(arena)?, FLAT, ROUNDING)).reading("deep.data"),
    row("deep-flat-saved", 12.0, 20.0, |arena| saved_table(arena, deep(arena)?, FLAT, ROUNDING))
        .reading("deep.data"),
    row("deep-zstd", 5.0, 8.0, |arena| table(arena, deep_compressed(arena)?, FLAT, ROUNDING)),
    row("deep-pipe", 10.0, 25.0, |arena| piped_table(arena, deep_stream(arena)?)),
    row("deep-children", 50.0, 100.0, |arena| table(arena, deep(arena)?, CHILDREN, FEW_OTHER_CALLERS)),
    Row {
        max_megabytes: Some(300),
        ..row("deep-graph", 80.0, 150.0, |arena| table(arena, deep(arena)?, "", FEW_OTHER_CALLERS))
    },
    row("deep-folded", 35.0, 60.0, |arena| folded(arena, deep(arena)?)),
    row("deep-script", 18.0, 25.0, |arena| script(arena, deep(arena)?)),
    row("forks", 20.0, 50.0, |arena| table(arena, forks(arena)?, CHILDREN, SOME_OTHER_CALLERS))
        .reading("forks.data"),
    row("forks-saved", 20.0, 50.0, |arena| saved_table(arena, forks(arena)?, CHILDREN, SOME_OTHER_CALLERS))
        .reading("forks.data"),
    row("build", 20.0, 50.0, build).reading("build.data"),
    row("dwarf-folded", 18.0, 25.0, copied_stacks::dwarf_folded).reading("rustc.data"),
    row("dwarf-firefox", 2.5, 4.0, firefox::race),
    row("inlines", 50.0, 100.0, copied_stacks::inlines),
    row("large-binary", 50.0, 100.0, copied_stacks::large_binary).reading("large large.data"),
    row("large-recording", 1.0, 20.0, large_recording).reading("long.data"),
    row("sched-timehist", 6.0, 10.0, sched::timehist),
    row("sched-latency", 6.0, 10.0, sched::latency),
    row("coresight-script", 5.0, 10.0, coresight::script),
    row("coresight-report", 8.0, 20.0, coresight::report),
    row("synth", 3.0, 5.0, synth),
    row("record-true", 50.0, 150.0, record_true),
    row("merge", 0.8, 1.0, |arena| merge(arena, 1)),
    row("merge-parts", 0.8, 1.0, |arena| merge(arena, 3)),
    row("merge-profiles", 40.0, 100.0, fleet::race),
];

const FLAT: &str = "--no-children -g none";
const CHILDREN: &str = "-g none";

const EXACT: f64 = 0.0;
/// Where perf has a row for each address and we have one for their function, the shares round differently.
const ROUNDING: f64 = 0.0005;
/// perfpipe looks a return address up at the call before it, and perf at the address itself. They differ
/// where a function ends in a call, and where code without frame pointers leaves stray words on a stack.
const FEW_OTHER_CALLERS: f64 = 0.001;
/// The same, for programs that have no frame pointers at all.
const SOME_OTHER_CALLERS: f64 = 0.02;
/// A linker merges functions whose code is the same, which then have several names.
const SOME_OTHER_NAMES: f64 = 0.02;

/// Each row must have exactly perf's samples. `tolerance` is for the shares of its callers.
fn table(arena: &Arena, recording: &str, options: &str, tolerance: f64) -> Result<Contest> {
    let options = format!("report --stdio --no-inline -i {recording} {options}");
    checked_table(arena, |tool| tool.args(&options), EXACT, tolerance)
}

/// Both sides get a copy of the kernel's symbols, so that the kernel need not print them.
fn saved_table(arena: &Arena, recording: &str, options: &str, tolerance: f64) -> Result<Contest> {
    arena.job("cat").arg("/proc/kallsyms").redirect("kallsyms").run()?;
    table(arena, recording, &format!("{options} --kallsyms kallsyms"), tolerance)
}

/// The tools demangle Rust differently, and each may choose another of the names of a merged function.
fn build(arena: &Arena) -> Result<Contest> {
    let options = format!("report --stdio --no-inline --no-demangle {CHILDREN} -i {}", large::build(arena)?);
    checked_table(arena, |tool| tool.args(&options), SOME_OTHER_NAMES, SOME_OTHER_CALLERS)
}

fn large_recording(arena: &Arena) -> Result<Contest> {
    let recording = large::recording(arena)?;
    let host = large::little_memory(arena, recording)?;
    let options = format!("report --stdio --no-inline -i {recording} {FLAT}");
    checked_table(arena, |tool| tool.args(&options).inside(&host), EXACT, ROUNDING)
}

/// Both sides read from a real pipe, which `cat` fills.
fn piped_table(arena: &Arena, stream: &str) -> Result<Contest> {
    let report = |tool: Job| tool.args("report --stdio --no-inline -i -").args(FLAT);
    checked_table(arena, |tool| arena.job("cat").arg(stream).pipe(report(tool)), EXACT, ROUNDING)
}

/// Samples must match exactly by command and binary. The tolerances are for those of functions, and for shares.
fn checked_table(arena: &Arena, report: impl Fn(Job) -> Job, names: f64, shares: f64) -> Result<Contest> {
    let ours = report(arena.perfpipe()).args("-n --full-names").read()?;
    let right = report(arena.perf()).arg("-n").read()?;
    Answer::of_binaries(&ours).expect(&Answer::of_binaries(&right), EXACT)?;
    Answer::of_samples(&ours).expect(&Answer::of_samples(&right), names)?;
    Answer::of_shares(&ours).expect(&Answer::of_shares(&right), shares)?;
    Ok(Contest { ours: report(arena.perfpipe()), peers: arena.each_perf(report) })
}

fn folded(arena: &Arena, recording: &str) -> Result<Contest> {
    let inferno = tools::inferno(arena.build_of_peers())?;
    let ours = arena.perfpipe().args(&format!("report --no-inline --format folded -i {recording}"));
    let peer = |perf: Job| perf.args(&format!("script --no-inline -i {recording}")).pipe(arena.job(&inferno));
    let right = Answer::of_folded(&peer(arena.perf()).read()?)?;
    Answer::of_folded(&ours.read()?)?.expect(&right, FEW_OTHER_CALLERS)?;
    Ok(Contest { ours, peers: arena.each_perf(peer) })
}

fn script(arena: &Arena, recording: &str) -> Result<Contest> {
    let script = |tool: Job| tool.args("script --no-inline -i").arg(recording);
    let answer = |tool| script(tool).read_with(|text| Answer::of_script(text));
    answer(arena.perfpipe())?.expect(&answer(arena.perf())?, FEW_OTHER_CALLERS)?;
    Ok(Contest { ours: script(arena.perfpipe()), peers: arena.each_perf(script) })
}

/// The task and map records of a recording as perf prints them, such as `COMM: sh:7/7`.
fn side_band(arena: &Arena, recording: &str) -> Result<Vec<String>> {
    let text = arena.perf().args("script --show-task-events --show-mmap-events -i").arg(recording).read()?;
    Ok(text.lines().filter_map(|line| Some(line.split_once("PERF_RECORD_")?.1.to_owned())).collect())
}

fn synth(arena: &Arena) -> Result<Contest> {
    let crowd = workloads::crowd(arena)?;
    let ours = arena.perfpipe().args("synth -a").output("ours.data").inside(&crowd);
    let peer = |perf: Job, threads: u32| {
        let options = format!("record -a -e dummy -B -N --no-bpf-event --num-thread-synthesize {threads}");
        perf.args(&options).output("peer.data").arg("true").inside(&crowd)
    };
    // Threads take their ids in a race with processes, so two crowds are alike only without them.
    let answer = |job: &Job, recording| -> Result<Answer> {
        job.run()?;
        let records = side_band(arena, recording)?;
        let of_crowd = records.iter().filter(|record| record.contains("crowd"));
        Ok(Answer::of_lines(of_crowd.map(|record| match record.split_once(": [") {
            Some((_task, map)) => map,
            None => record.rsplit_once(':').map_or(record.as_str(), |(name, _task)| name),
        })))
    };
    answer(&ours, "ours.data")?.expect(&answer(&peer(arena.perf(), 1), "peer.data")?, EXACT)?;
    let peers = [1, 2].into_iter().flat_map(|threads| {
        let jobs = arena.each_perf(|perf| peer(perf, threads)).into_iter();
        jobs.map(move |(name, job)| (format!("{name}, threads: {threads}"), job))
    });
    Ok(Contest { ours, peers: peers.collect() })
}

fn record_true(arena: &Arena) -> Result<Contest> {
    let record = |tool: Job| tool.arg("record").output("true.data").arg("true");
    let mapped_files = |tool| -> Result<Answer> {
        record(tool).run()?;
        let records = side_band(arena, "true.data")?;
        let maps = records.iter().filter(|record| record.starts_with("MMAP2"));
        Ok(Answer::of_lines(maps.filter_map(|map| Some(map.split_once("]: ")?.1))))
    };
    mapped_files(arena.perfpipe())?.expect(&mapped_files(arena.perf())?, EXACT)?;
    Ok(Contest { ours: record(arena.perfpipe()), peers: arena.each_perf(record) })
}

/// Merges synth's part with `count` raw ones that were recorded side by side, and so overlap in time.
/// The parts are not kept between benchmarks, because the code under test makes them.
fn merge(arena: &Arena, count: usize) -> Result<Contest> {
    let command = workloads::deep_command(arena, 20_000)?;
    let raw_parts: Vec<String> = (0..count).map(|number| format!("raw-{number}.data")).collect();
    let record = arena.perfpipe().args("record --synth=no -q -e cpu-clock --call-graph fp -F 20000");
    thread::scope(|scope| {
        let jobs = raw_parts.iter().map(|part| record.clone().output(part).args(&command));
        let recorders: Vec<_> = jobs.map(|job| scope.spawn(move || job.run())).collect();
        recorders
            .into_iter()
            .try_for_each(|recorder| recorder.join().map_err(|_| anyhow!("a thread failed"))?)
    })?;
    arena.perfpipe().args(&format!("synth -p {}", std::process::id())).output("tasks.data").run()?;

    let parts = format!("tasks.data {}", raw_parts.join(" "));
    let ours = arena.perfpipe().arg("merge").output("merged.data").args(&parts);
    ours.run()?;
    let answer = |recordings: &str| -> Result<Answer> {
        let mut lines = Vec::new();
        for recording in recordings.split(' ') {
            let samples = arena.perf().args("script --ns -G -F tid,time,ip -i").arg(recording).read()?;
            lines.extend(samples.lines().map(str::to_owned).chain(side_band(arena, recording)?));
        }
        Ok(Answer::of_lines(lines.iter().map(String::as_str)))
    };
    answer("merged.data")?.expect(&answer(&parts)?, EXACT)?;
    Ok(Contest {
        ours,
        peers: vec![("cat".to_owned(), arena.job("cat").args(&parts).redirect("joined.data"))],
    })
}
