//! Each flag of report gives the figures and the trees that it gives in perf.

use perfpipe_tests::tolerated::{
    CHILDREN_COUNTED_TWICE, DSO_OF_CALLERS, END_OF_CUT_STACKS, ROWS_FILTERED_IN_PART, ROWS_OF_ZEROS,
    assert_same_symbols,
};
use perfpipe_tests::{Counts, Scratch, Table, Tool, needs, parse_outline};

with_each_perf!(sort_keys, call_graphs, columns_and_limits, filters, events_side_by_side, symbol_sources);

/// A recording of `mix`, and the perf that made it and judges it.
struct Trial<'a> {
    scratch: Scratch,
    perf: &'a Tool,
    /// Of the parent, of its thread and of the child.
    ids: Vec<String>,
}

impl<'a> Trial<'a> {
    fn new(perf: &'a Tool, options: &str) -> Self {
        let scratch = Scratch::new();
        scratch.build_mix();
        let record = scratch.tool(perf, "record -q -N --no-bpf-event -e cpu-clock:u --sample-cpu");
        let said = record.args(options).arg("./mix").succeeds().stderr;
        let ids = said.lines().find_map(|line| line.strip_prefix("ids: ")).unwrap();
        Trial { scratch, perf, ids: ids.split(' ').map(str::to_owned).collect() }
    }

    #[track_caller]
    fn agrees(&self, flags: &str) -> Counts<Vec<String>> {
        agreed_report(&self.scratch, self.perf, flags)
    }
}

pub fn outline(scratch: &Scratch, tool: &Tool, flags: &str) -> Counts<Vec<String>> {
    parse_outline(&scratch.tool(tool, "report --stdio --no-inline").args(flags).text())
}

/// Gives the report on which perfpipe and `perf` agree.
#[track_caller]
pub fn agreed_report(scratch: &Scratch, perf: &Tool, flags: &str) -> Counts<Vec<String>> {
    // Shown only if the test fails, where the last such line is the culprit.
    eprintln!("report {flags}");
    let ours = outline(scratch, &Tool::perfpipe(), flags);
    assert_same_symbols(&ours, &outline(scratch, perf, flags));
    ours
}

fn sort_keys(perf: &Tool) {
    let trial = Trial::new(perf, "-g");
    for keys in ["comm", "pid", "dso", "sym", "cpu", "+pid", "cpu,sym,comm"] {
        trial.agrees(&format!("-g none -n --sort {keys}"));
    }
    trial.agrees(&format!("-g none -n --sort time,sym --time-quantum 10ms {CHILDREN_COUNTED_TWICE}"));
    trial.agrees("-g none -n --sort parent -p ^in_").assert_has(&["in_child"]);
    trial.agrees("-g none -n --no-children -p ^recurse -x").assert_has(&["leaf", "recurse"]);

    // perf has no `tid` key, and its `pid` key is the thread.
    let by_thread = outline(&trial.scratch, &Tool::perfpipe(), "-g none -n --sort tid");
    by_thread.assert_equals(&outline(&trial.scratch, perf, "-g none -n --sort pid"));
    by_thread.assert_has(&[&format!("{}:side", trial.ids[1])]);
}

/// The system's perf judges, because 7.2 adds children to a hierarchy, and 6.1 and perfpipe do not.
#[test]
fn hierarchy() {
    let perf = Tool::perf();
    let trial = Trial::new(&perf, "-g");
    trial.agrees("--hierarchy -g none -n").assert_has(&["side"]);
    trial.agrees("--hierarchy --sort comm,sym");
    trial.agrees("--hierarchy --sort sym,pid --no-children --percent-limit 7.77");
}

fn call_graphs(perf: &Tool) {
    let trial = Trial::new(perf, "-g");
    for mode in ["graph", "fractal", "flat", "folded"] {
        for order in ["caller", "callee"] {
            trial.agrees(&format!("-g {mode},0.5,{order}")).assert_has(&["in_parent"]);
            trial.agrees(&format!("-g {mode},7.77,{order} --no-children"));
        }
    }
    trial.agrees("--sort comm");
    trial.agrees("--no-children -G");
    trial.agrees("--no-children --sort sym -g folded,0.5,1");
    trial.agrees(&format!("--max-stack 2 {END_OF_CUT_STACKS}"));
}

fn columns_and_limits(perf: &Tool) {
    let trial = Trial::new(perf, "-g");
    trial.agrees("--percent-limit 7.77");
    trial.agrees("-g none --show-total-period --show-cpu-utilization");
    trial.agrees("-g none -F +period");
    trial.agrees(&format!("-g none -F overhead,sample,period,sym {ROWS_OF_ZEROS}"));
    // `Table` asks for a separator with `-t`.
    let [ours, perfs] =
        [&Tool::perfpipe(), perf].map(|tool| Table::of(trial.scratch.tool(tool, "report")).shares());
    assert_same_symbols(&ours, &perfs);
}

fn filters(perf: &Tool) {
    // perf needs the first and last time for shares, and notes them only while it collects build ids.
    let trial = Trial::new(perf, "-g --no-buildid-mmap");
    let samples = trial.scratch.tool(perf, "script -G -F cpu,time,ip,sym").text();
    let samples: Vec<Vec<_>> = samples.lines().map(|line| line.split_whitespace().collect()).collect();
    let cpu: u32 = samples[0][0].trim_matches(['[', ']']).parse().unwrap();
    let [start, stop] = [1, 2].map(|third| samples[samples.len() * third / 3][1].trim_end_matches(':'));
    let filters = [
        "--comms side,child".to_owned(),
        "--comms side --percentage relative".to_owned(),
        format!("--pid {}", trial.ids[0]),
        format!("--pid {}", trial.ids[2]),
        format!("--tid {},{}", trial.ids[1], trial.ids[2]),
        format!("--dsos mix {DSO_OF_CALLERS}"),
        format!("--cpu {cpu}"),
        format!("--time {start},{stop}"),
        format!("--time {start},"),
        "--time 50%/2".to_owned(),
        "--time 0%-10%,30%-100%".to_owned(),
    ];
    for filter in filters {
        trial.agrees(&format!("-g none -n {ROWS_FILTERED_IN_PART} {filter}"));
    }
    trial.agrees("--no-children -n --symbols middle");
}

fn events_side_by_side(perf: &Tool) {
    Trial::new(perf, "-e task-clock:u").agrees("-n --group");
}

fn symbol_sources(perf: &Tool) {
    let trial = Trial::new(perf, "");
    let scratch = &trial.scratch;
    let moved = scratch.path("root").join(scratch.folder().strip_prefix("/").unwrap());
    std::fs::create_dir_all(&moved).unwrap();
    std::fs::rename(scratch.path("mix"), moved.join("mix")).unwrap();
    trial.agrees("-n --symfs root").assert_has(&["leaf"]);
}

#[test]
fn branch_stacks() {
    let Some(recording) = needs::testdata("corpus/files/quipper-branch-4.14.data") else { return };
    let scratch = Scratch::new();
    scratch.write("perf.data", std::fs::read(recording).unwrap());
    agreed_report(&scratch, &Tool::perf(), "-b -n --symfs . --sort comm,dso_from,dso_to,mispredict");
}

#[test]
fn source_files_of_one_name_stay_apart() {
    let scratch = Scratch::new();
    for folder in ["x", "y"] {
        std::fs::create_dir(scratch.path(folder)).unwrap();
        let source =
            format!("static volatile long sink;\nvoid {folder}(void) {{ while (sink < 30000000) sink++; }}");
        scratch.write(&format!("{folder}/util.c"), source);
    }
    scratch.write("main.c", "void x(void), y(void); int main(void) { x(), y(); }");
    scratch.job("cc", "-g main.c x/util.c y/util.c -o twins").succeeds();
    scratch.record(&Tool::perfpipe(), "--all-user ./twins");
    let rows = |flags: &str| {
        let table = scratch.perfpipe("report -q -t ,").args(flags).text();
        let mut rows =
            Vec::from_iter(table.lines().filter_map(|row| Some(row.split_once(',')?.1.to_owned())));
        rows.retain(|row| row.contains("util.c"));
        rows.sort();
        rows
    };
    assert_eq!(rows("-s srcline"), ["x/util.c:2", "y/util.c:2"]);
    assert_eq!(rows("-s srcfile"), ["x/util.c", "y/util.c"]);
    let whole = ["x", "y"].map(|folder| format!("{}/{folder}/util.c", scratch.folder().display()));
    assert_eq!(rows("-s srcfile --full-source-path"), whole);
}
