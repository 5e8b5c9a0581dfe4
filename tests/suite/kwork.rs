//! `kwork` gives perf's figures for the interrupts and work queues of the guest.

use perfpipe_tests::guest::kernel_recording;
use perfpipe_tests::{Scratch, Tool};

type Lines = Vec<Vec<String>>;

const SYMBOLS: &str = "--symfs . --kallsyms kallsyms";
/// The guest's last deed runs this work item on every CPU.
const REFRESH: &str = "(w)refresh_vm_stats";
/// The columns of `timehist`.
const END: usize = 1;
const CPU: usize = 2;
const NAME: usize = 3;
const DELAY: usize = 5;
/// The words of a table's row.
const COUNT: usize = 7;
const MAX_START: usize = 12;
const MAX_END: usize = 15;

/// A recording of the guest, and the perf that judges it.
struct Trial {
    scratch: Scratch,
    perf: Tool,
    /// Afterwards the tracepoints are switched off one by one, and perf pairs events across those gaps.
    until: String,
    /// Our `timehist`.
    runs: Lines,
}

/// The words of each line. We give perf's remark on unpaired events as warnings.
fn words(text: &str) -> Lines {
    let lines = text.lines().filter(|line| !line.contains("INFO:"));
    lines.map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
}

impl Trial {
    fn of(profiler: &str) -> Option<Trial> {
        let (perf, scratch) = (Tool::new_perf()?, kernel_recording(profiler, "kwork")?);
        let mut runs = words(&scratch.perfpipe("kwork timehist").args(SYMBOLS).text()).split_off(3);
        runs.truncate(runs.iter().rposition(|run| run[NAME] == REFRESH).unwrap() + 1);
        Some(Trial { until: format!("{}999", runs[runs.len() - 1][END]), scratch, perf, runs })
    }

    /// Ours, and then perf's.
    fn both(&self, arguments: &str) -> [Lines; 2] {
        // Shown only if the test fails, where the last such line is the culprit.
        eprintln!("kwork {arguments}");
        let window =
            if arguments.contains("--time") { String::new() } else { format!("--time ,{}", self.until) };
        [&Tool::perfpipe(), &self.perf].map(|tool| {
            words(&self.scratch.tool(tool, "kwork").args(arguments).args(&window).args("-i perf.data").text())
        })
    }

    /// The CPU of the first run with such a name.
    fn cpu_of(&self, prefix: &str) -> u32 {
        self.runs.iter().find(|run| run[NAME].starts_with(prefix)).unwrap()[CPU]
            .trim_matches(['[', ']'])
            .parse()
            .unwrap()
    }
}

#[track_caller]
fn assert_same([ours, perfs]: [Lines; 2], least: usize) {
    for (ours, perfs) in ours.iter().zip(&perfs) {
        assert_eq!(ours.join(" "), perfs.join(" "));
    }
    assert_eq!(ours.len(), perfs.len());
    assert!(ours.len() >= least, "{ours:?}");
}

fn run_times_are_perfs(trial: &Trial) {
    let window = format!("--time {}500,{}", trial.runs[trial.runs.len() / 2][0], trial.until);
    for flags in
        ["-S", "-s max", "-s count", "-n RCU -S", &format!("-C {} -S", trial.cpu_of("nvme")), &window]
    {
        let mut tables = trial.both(&format!("-k irq,softirq report {flags}"));
        // perf's load average is a fraction with a percent sign.
        tables.iter_mut().flatten().for_each(|line| line.retain(|word| !word.ends_with('%')));
        assert_same(tables, 6);
    }
    // perf's tables cannot be given the guest's symbols, and it loses the runs that change their CPU. These never do.
    let [ours, perfs] = trial.both("-k workqueue report");
    let is_bound = |row: &&Vec<String>| {
        trial.runs.iter().any(|run| {
            run[NAME] == REFRESH && row.get(MAX_START) == Some(&run[0]) && row.get(MAX_END) == Some(&run[END])
        })
    };
    let bound: Vec<_> = ours.iter().filter(is_bound).collect();
    assert!(bound.len() > 1, "{ours:?}");
    bound.iter().for_each(|row| {
        assert!(perfs.iter().any(|other| other.get(1..) == row.get(1..)), "perf lacks {row:?}")
    });
}

fn delays_are_perfs(trial: &Trial) {
    for flags in ["", "-s max", "-s count"] {
        let [ours, perfs] = trial.both(&format!("-k softirq latency {flags}"));
        // To a run without a raise, perf gives one that an earlier run left over, and so it counts more.
        let count = |row: &[String]| row.get(COUNT)?.parse::<u64>().ok();
        let inflated: Vec<_> = perfs
            .iter()
            .filter(|row| ours.iter().any(|own| own.get(..3) == row.get(..3) && count(own) < count(row)))
            .map(|row| row[..3].to_vec())
            .collect();
        assert!(inflated.len() < perfs.len() / 3, "{inflated:?}");
        let is_sound = |row: &Vec<String>| !inflated.iter().any(|work| row.starts_with(work));
        assert_same([ours, perfs].map(|rows| rows.into_iter().filter(is_sound).collect()), 10);
    }
}

fn lines_are_perfs(trial: &Trial) {
    let [ours, perfs] = trial.both(&format!("timehist {SYMBOLS}"));
    assert_eq!(ours[..3], perfs[..3]);
    let is_comparable = |run: &Vec<String>| !run[NAME].starts_with("(w)") || run[NAME] == REFRESH;
    let [ours, mut perfs] =
        [ours, perfs].map(|runs| runs.into_iter().skip(3).filter(is_comparable).collect::<Lines>());
    for (ours, perfs) in ours.iter().zip(&mut perfs) {
        if ours[NAME] == REFRESH && perfs.len() == DELAY {
            // One CPU queues them all, and perf finds only that CPU's own raise.
            perfs.push(ours[DELAY].clone());
        }
        perfs.truncate(ours.len());
    }
    assert!(ours.iter().filter(|run| run.len() > DELAY).count() > ours.len() / 4);
    assert_same([ours, perfs], 50);

    // perf shows the callchain of the latest begin, which is a run's own only where no two overlap.
    for (class, prefix) in [("irq", "nvme"), ("softirq", "(s)RCU")] {
        let lines = trial
            .both(&format!("-k {class} timehist -g --max-stack 6 -C {} {SYMBOLS}", trial.cpu_of(prefix)));
        assert!(lines[0][3..].iter().all(|run| run.iter().any(|word| word == "<-")));
        let without_delay = |run: Vec<String>| {
            run.into_iter()
                .enumerate()
                .filter(|(column, word)| *column != DELAY || word.parse::<f64>().is_err())
                .map(|(_, word)| word)
                .collect()
        };
        assert_same(lines.map(|runs| runs.into_iter().map(without_delay).collect()), 4);
    }
}

#[test]
fn perfs_recording_gives_perfs_figures() {
    let Some(trial) = Trial::of("perf") else { return };
    run_times_are_perfs(&trial);
    delays_are_perfs(&trial);
    lines_are_perfs(&trial);
}

#[test]
fn both_perfs_read_our_recording_and_the_new_one_agrees() {
    let Some(trial) = Trial::of("perfpipe") else { return };
    run_times_are_perfs(&trial);
    delays_are_perfs(&trial);
    lines_are_perfs(&trial);
    for view in ["report", "latency", "timehist"] {
        assert!(trial.scratch.perf("kwork").args(view).args("-i perf.data").text().contains("(s)RCU:9"));
    }
}
