//! `sched latency` and `sched timehist` give perf's figures, and those that a program measures itself.

use std::collections::{HashMap, HashSet};

use perfpipe_tests::guest::kernel_recording;
use perfpipe_tests::{Scratch, Tool, needs};
use serde_json::Value;

type Lines = Vec<Vec<String>>;

/// A recording of the guest, and the perf that judges it.
struct Trial {
    scratch: Scratch,
    perf: Tool,
    /// When each thread began to exit. perf then forgets it: its wait, its earlier runs, and its name or its id.
    exits: HashMap<String, f64>,
}

impl Trial {
    fn of(profiler: &str) -> Option<Trial> {
        let (perf, scratch) = (Tool::new_perf()?, kernel_recording(profiler, "sched")?);
        let records = scratch.tool(&perf, "script --show-task-events -F time").text();
        let exit = |line: &str| {
            let (time, ids) = line.split_once(": PERF_RECORD_EXIT(")?;
            Some((ids.split([':', ')']).nth(1)?.to_owned(), time.trim().parse().ok()?))
        };
        Some(Trial { exits: records.lines().filter_map(exit).collect(), perf, scratch })
    }

    /// The words of each line: ours, and then perf's.
    fn both(&self, arguments: &str) -> [Lines; 2] {
        // Shown only if the test fails, where the last such line is the culprit.
        eprintln!("sched {arguments}");
        [&Tool::perfpipe(), &self.perf].map(|tool| {
            let text = self.scratch.tool(tool, "sched -i perf.data").args(arguments).text();
            text.lines().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
        })
    }

    /// Only the kernel's symbols are at hand, and they take long to read.
    fn timehist(&self, flags: &str) -> [Lines; 2] {
        let symbols = if flags.contains("-g") { "--kallsyms kallsyms" } else { "--no-call-graph" };
        self.both(&format!("timehist --symfs . {symbols} {flags}"))
    }

    /// Whether a word such as `name[TID/PID]` names a thread that has begun to exit by then.
    fn is_forgotten(&self, word: &str, time: f64) -> bool {
        let tid = word.rsplit_once('[').and_then(|(_, ids)| ids.split(['/', ']']).next());
        word.starts_with(':')
            || tid.is_some_and(|tid| tid == "-1" || self.exits.get(tid).is_some_and(|&exit| exit <= time))
    }

    /// The time and the CPU of each line about such a thread.
    fn lines_of_forgotten(&self) -> HashSet<Vec<String>> {
        let is_about_one = |line: &Vec<String>| {
            time_of(line).is_some_and(|time| line[2..].iter().any(|word| self.is_forgotten(word, time)))
        };
        self.timehist("-w -M")
            .into_iter()
            .flatten()
            .filter(is_about_one)
            .map(|line| line[..2].to_vec())
            .collect()
    }

    /// After the command's end the CPUs stop recording one by one, and perf pairs events across those gaps.
    fn end(&self) -> f64 {
        self.exits.values().copied().fold(0.0, f64::max)
    }
}

fn time_of(line: &[String]) -> Option<f64> {
    line.first()?.parse().ok()
}

#[track_caller]
fn assert_same(ours: &[Vec<String>], perfs: &[Vec<String>]) {
    for (ours, perfs) in ours.iter().zip(perfs) {
        assert_eq!(ours.join(" "), perfs.join(" "));
    }
    assert_eq!(ours.len(), perfs.len());
    assert!(ours.len() > 3, "there is nothing but a heading");
}

fn latency_is_perfs(trial: &Trial) {
    for flags in ["", "-p", "-s runtime", "-p -s switch,max", "-p -s pid"] {
        let [ours, perfs] = trial.both(&format!("latency {flags}"));
        assert!(ours.iter().flatten().any(|word| word.starts_with("busy_kernel:")));
        // A thread that exits before the recorder has described it has no name in perf, which calls it `:TID:TID`.
        let tid = |line: &[String]| Some(line.first()?.rsplit_once(':')?.1.to_owned());
        let nameless: Vec<_> = perfs
            .iter()
            .filter(|line| line.first().is_some_and(|word| word.starts_with(':')))
            .map(|line| tid(line))
            .collect();
        // We give perf's remarks on gaps as warnings.
        let is_sound = |line: &Vec<String>| {
            line.first().is_none_or(|word| word != "INFO:") && !nameless.contains(&tid(line))
        };
        let [ours, perfs] = [ours, perfs].map(|lines| lines.into_iter().filter(is_sound).collect::<Lines>());
        assert_same(&ours, &perfs);
    }
}

fn lines_are_perfs(trial: &Trial) {
    let (exits, end) = (trial.lines_of_forgotten(), trial.end());
    let [all, _] = trial.timehist("");
    let mut names =
        all.iter().flatten().filter_map(|word| word.strip_prefix("busy_kernel[")?.strip_suffix(']'));
    let (tid, pid) = names.find_map(|ids| ids.split_once('/')).unwrap();
    let cpu: u32 = all[all.len() / 2][1].trim_matches(['[', ']']).parse().unwrap();
    let is_sound =
        |line: &Vec<String>| time_of(line).is_none_or(|time| time < end && !exits.contains(&line[..2]));
    let sound = |flags: &str| {
        trial.timehist(flags).map(|lines| lines.into_iter().filter(is_sound).collect::<Lines>())
    };
    // No real-time thread need have run.
    let [ours, perfs] = sound("--prio 0");
    assert_eq!(ours, perfs);
    for flags in [
        "-g",
        "-g --max-stack 2 -w -M -V -n --state --show-prio -P",
        "-I",
        "--prio 120",
        &format!("-p {pid} -w"),
        &format!("-t {tid}"),
        &format!("-C {cpu}"),
    ] {
        let [ours, perfs] = sound(flags);
        assert_same(&ours, &perfs);
    }

    // To a run that the window's start cuts, perf adds the part before it as wait and delay.
    let time = |line: usize| format!("{}500", all[line][0]);
    let [ours, perfs] =
        trial.timehist(&format!("--time {},{}", time(all.len() / 4), time(all.len() / 2))).map(|lines| {
            let mut cpus = HashSet::new();
            let run = |line: Vec<String>| (!cpus.insert(line[1].clone()), line);
            lines.into_iter().skip(3).map(run).collect::<Vec<_>>()
        });
    assert_eq!(ours.len(), perfs.len());
    for ((is_whole, ours), (_, perfs)) in ours.iter().zip(&perfs) {
        assert_eq!((&ours[..2], ours.last()), (&perfs[..2], perfs.last()));
        // A run that the window's end cuts is shown with that time, and not with its own.
        let uncut = all.iter().find(|line| time_of(line) >= time_of(ours) && line[1] == ours[1]).unwrap();
        assert!(!is_whole || exits.contains(&uncut[..2]) || ours == perfs, "{ours:?} {perfs:?}");
    }
}

/// perf leaves out the threads that have exited, so its totals are smaller. It counts migrations only with -M.
fn summaries_are_perfs(trial: &Trial) {
    let until_end = format!("-s --state --time ,{:.6}", trial.end());
    // Given an end, perf does not count the first switch of each CPU.
    let (mut cpus, [all, _]) = (HashSet::new(), trial.timehist(""));
    let firsts: Vec<_> =
        all.iter().skip(3).filter(|line| cpus.insert(&line[1])).map(|line| &line[2]).collect();
    for flags in ["-s -M", "-s -I -M -g", &until_end] {
        let [ours, perfs] = trial.timehist(flags);
        let is_sound = |line: &&Vec<String>| {
            let text = line.join(" ");
            // perf takes a CPU that never left the idle task, or never entered it, for idle throughout.
            let is_different = ["Total number", "Total run", "entire time", ": 0.000 msec"]
                .iter()
                .any(|words| text.contains(words));
            let lacks_first = flags == until_end
                && (text.contains("Total scheduling")
                    || line.first().is_some_and(|task| firsts.contains(&task)));
            // It also tells callchains apart by addresses that have no name.
            !is_different
                && !lacks_first
                && !line.iter().take(1).any(|word| trial.is_forgotten(word, f64::MAX))
                && !text.contains("0x")
        };
        let lines: Vec<_> = perfs.iter().filter(is_sound).collect();
        assert!(lines.len() > 15, "{perfs:?}");
        lines.iter().for_each(|line| assert!(ours.contains(line), "we lack {line:?}"));
        assert!(ours.iter().flatten().any(|word| word.starts_with("busy_kernel[")));
    }
}

#[test]
fn perfs_recording_gives_perfs_figures() {
    let Some(trial) = Trial::of("perf") else { return };
    latency_is_perfs(&trial);
    lines_are_perfs(&trial);
    summaries_are_perfs(&trial);
}

#[test]
fn both_perfs_read_our_recording_and_the_new_one_agrees() {
    let Some(trial) = Trial::of("perfpipe") else { return };
    latency_is_perfs(&trial);
    lines_are_perfs(&trial);
    for view in ["latency", "timehist --no-call-graph"] {
        assert!(trial.scratch.perf("sched -i perf.data").args(view).text().contains("busy_kernel"));
    }
}

#[test]
fn a_sleep_of_100_ms_is_a_wait_of_that_length() {
    let Some(with_tracefs) = needs::tracefs() else { return };
    let scratch = Scratch::new();
    scratch.build("sleepers.c");
    let record = scratch.job(with_tracefs, "").arg(Tool::perfpipe().path());
    let measured =
        record.args("record -k monotonic -e sched:sched_switch -e sched:sched_waking ./sleepers").text();
    let shown: Value =
        serde_json::from_str(&scratch.perfpipe("sched timehist --format json").text()).unwrap();
    // Other processes may come between any two threads, and then the recording lacks the second one's arrival.
    let is_right = |line: &str| {
        let (name, took) = line.split_once(' ').unwrap();
        let runs = shown["events"].as_array().unwrap().iter().filter(|run| run["task"]["comm"] == name);
        let took: u64 = took.parse().unwrap();
        runs.filter_map(|run| run["wait"].as_u64())
            .any(|wait| wait > 99_000_000 && (took - 1_000_000..=took).contains(&wait))
    };
    assert!(measured.lines().any(is_right), "{measured}{shown:#}");
}
