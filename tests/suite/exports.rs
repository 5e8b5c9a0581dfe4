//! The real readers of pprof, the Firefox Profiler's format and Parquet give the totals of our tables.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use perfpipe_tests::{Counts, Running, Scratch, Tool, needs, parse_folded};
use serde_json::Value;

/// The threads and functions of `awkward.c`, as every view spells them.
const AWKWARD: [&str; 5] = ["</script>", "a;b", "#hash", r"\x1b[31mred", r"caf\xe9 'x'"];
const CLOCK: &str = "cpu-clock";

fn reader(variable: &str) -> Option<PathBuf> {
    let path = needs::path_in(variable);
    needs::holds(path.is_some(), &format!("{variable} to name its program, as `cargo xtask test` does"));
    path
}

/// A recording of two events, with awkward names and inlined functions, and an export of it.
fn exported(file: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build("awkward.c");
    scratch.build("chain.c");
    scratch.write("both.sh", "./chain; ./awkward");
    scratch.record(&Tool::perfpipe(), "-c 250000 -e page-faults/period=5/ -k monotonic -g sh both.sh");
    scratch.perfpipe("report -o").arg(file).succeeds();
    scratch
}

/// A recording that has no samples, and an export of it.
fn exported_empty(file: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.record(&Tool::perfpipe(), "-c 1000000000000 true");
    let said = scratch.perfpipe("report -o").arg(file).succeeds().stderr;
    assert!(said.contains("the recording has no samples"), "{said}");
    scratch
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("this is no list: {value}"))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("this is no text: {value}")).to_owned()
}

/// The `samples` or the `period` of each row of our table, by one key.
fn table(scratch: &Scratch, event: &str, key: &str, amount: &str) -> Counts<String> {
    let report =
        scratch.perfpipe(&format!("report --format json --no-children --event {event} --sort {key}"));
    let report: Value = serde_json::from_str(&report.text()).unwrap();
    let rows = list(&report["events"][0]["rows"]).iter();
    rows.map(|row| (text(&row[key]), row[amount].as_u64().unwrap())).collect()
}

/// The table has a row for each address that has no name, and the exports have one name for each binary.
fn named(functions: Counts<String>) -> Counts<String> {
    functions.regroup(|name| Some(if name.starts_with(['0', '[']) { "?".to_owned() } else { name.clone() }))
}

#[track_caller]
fn assert_has_awkward_names(counts: &Counts<String>) {
    for name in AWKWARD {
        assert!(counts.keys().any(|key| key == name), "{name} is not in {counts:?}");
    }
}

/// The first column of `pprof -top`, by the last.
fn pprof_top(scratch: &Scratch, pprof: &Path, flags: &str) -> Counts<String> {
    let top = scratch.job(pprof, &format!("-top -unit ns -nodefraction 0 {flags} profile.pb.gz")).succeeds();
    assert_eq!(top.stderr, "");
    let row = |line: &str| {
        let flat = line.split_whitespace().next().unwrap().trim_end_matches("ns").parse().unwrap();
        (line.splitn(4, '%').last().unwrap().trim().to_owned(), flat)
    };
    top.text().lines().skip_while(|line| !line.contains("flat%")).skip(1).map(row).collect()
}

#[test]
fn pprof_gives_our_totals_for_every_event_function_and_thread() {
    let Some(pprof) = reader("PERFPIPE_PPROF") else { return };
    let scratch = exported("profile.pb.gz");
    let top = |flags: &str| pprof_top(&scratch, &pprof, flags);
    let functions = named(top("-noinlines -sample_index cpu-clock"));
    functions.assert_equals(&named(table(&scratch, CLOCK, "sym", "period")));
    assert_has_awkward_names(&functions);
    named(top("-noinlines -sample_index page-faults/period=5/_samples")).assert_equals(&named(table(
        &scratch,
        "page-faults",
        "sym",
        "samples",
    )));

    let show = |flags: &str| scratch.job(&pprof, flags).arg("profile.pb.gz").text();
    let tags = show("-tags -sample_index cpu-clock_samples");
    let comms =
        tags.split("\n\n").find(|block| block.trim_start().starts_with("comm:")).unwrap().lines().skip(1);
    let comm = |line: &str| {
        let count: f64 = line.split_whitespace().next().unwrap().parse().unwrap();
        (line.split_once("): ").unwrap().1.to_owned(), count as u64)
    };
    let comms: Counts<String> = comms.map(comm).collect();
    comms.assert_equals(&table(&scratch, CLOCK, "comm", "samples"));
    assert_has_awkward_names(&comms);

    let lines = top("-lines -sample_index cpu-clock");
    assert!(
        lines.keys().any(|line| line.starts_with("inlined_leaf ") && line.ends_with("chain.c:8 (inline)"))
    );
    let listing = show("-sample_index cpu-clock -list inlined_leaf");
    assert!(listing.lines().any(|line| line.ends_with("The hot line.") && line.contains("ms")), "{listing}");
    let traces = show("-traces -sample_index cpu-clock").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(traces.contains("inlined_leaf (inline) inner inlined_middle (inline) outer main"), "{traces}");
    assert!(
        ["Time: ", "Duration: ", " pid: ", " tid: ", " thread: "].iter().all(|word| traces.contains(word))
    );
}

#[test]
fn pprof_reads_a_profile_of_folded_stacks_and_one_of_nothing() {
    let Some(pprof) = reader("PERFPIPE_PPROF") else { return };
    let scratch = exported_empty("profile.pb.gz");
    assert!(scratch.job(&pprof, "-raw profile.pb.gz").text().contains("the recording has no samples"));

    scratch.write("stacks.folded", "app;main;parse<T>(int) 30\napp;main 7\napp;parse<T>(int) 1\n");
    scratch.perfpipe("report -i stacks.folded -o profile.pb.gz").succeeds();
    let expected = [("parse<T>(int)".to_owned(), 31), ("main".to_owned(), 7)];
    pprof_top(&scratch, &pprof, "").assert_equals(&expected.into_iter().collect());
    for format in ["firefox", "parquet"] {
        scratch
            .perfpipe("report -i stacks.folded --format")
            .arg(format)
            .run()
            .assert_refusal(&["a recording"]);
    }
}

fn query(scratch: &Scratch, duckdb: &Path, sql: &str) -> Vec<Value> {
    let rows = scratch.job(duckdb, "-jsonlines -c").arg(sql).text();
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}

#[test]
fn duckdb_gives_our_totals_and_stacks() {
    let Some(duckdb) = reader("PERFPIPE_DUCKDB") else { return };
    let scratch = exported("samples.parquet");
    let sums = |key: &str, amount: &str, event: &str| -> Counts<String> {
        let sql = format!(
            "SELECT {key} AS key, ({amount})::BIGINT AS amount FROM 'samples.parquet'
             WHERE starts_with(event, '{event}') GROUP BY 1"
        );
        let rows = query(&scratch, &duckdb, &sql);
        rows.iter().map(|row| (text(&row["key"]), row["amount"].as_u64().unwrap())).collect()
    };
    for (key, column) in [("comm", "comm"), ("sym", "coalesce(sym, '[none]')")] {
        let periods = named(sums(column, "sum(period)", CLOCK));
        periods.assert_equals(&named(table(&scratch, CLOCK, key, "period")));
        assert_has_awkward_names(&periods);
    }
    sums("dso", "count(*)", "page-faults").assert_equals(&table(&scratch, "page-faults", "dso", "samples"));

    let stacks = sums("array_to_string(list_reverse(list_append(stack, comm)), '\n')", "sum(period)", CLOCK);
    let stacks =
        stacks.regroup(|stack| Some(Vec::from_iter(stack.lines().map(|name| name.replace(';', ":")))));
    stacks.assert_equals(&parse_folded(&scratch.perfpipe("report --format folded --event cpu-clock").text()));
    let lines = sums("concat(parse_filename(srcfile), ':', line, ' ', mode)", "count(*)", CLOCK);
    assert!(lines.keys().any(|line| line == "chain.c:8 user"), "{lines:?}");

    let sql = "SELECT host, time, pid, tid, printf('0x%x', ip) AS ip, year(wall_time::TIMESTAMP) AS year
               FROM 'samples.parquet'";
    let (rows, script) = (query(&scratch, &duckdb, sql), scratch.perfpipe("script --format jsonl").text());
    assert_eq!(rows.len(), script.lines().count());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for (row, sample) in rows.iter().zip(script.lines()) {
        let sample: Value = serde_json::from_str(sample).unwrap();
        assert!(["time", "pid", "tid", "ip"].iter().all(|key| row[key] == sample[key]), "{row} for {sample}");
        assert!(row["host"] == host && row["year"].as_u64() > Some(2020), "{row}");
    }
}

#[test]
fn duckdb_reads_pipes_compressed_recordings_and_an_empty_one_together() {
    let Some(duckdb) = reader("PERFPIPE_DUCKDB") else { return };
    let scratch = exported_empty("empty.parquet");
    let sql = "SELECT decode(value) AS said FROM parquet_kv_metadata('empty.parquet')
               WHERE decode(key) = 'perfpipe.warnings'";
    assert!(text(&query(&scratch, &duckdb, sql)[0]["said"]).contains("the recording has no samples"));

    scratch.build("chain.c");
    scratch.record(&Tool::perfpipe(), "-z -g ./chain");
    scratch.perfpipe("report -o packed.parquet").succeeds();
    let piped =
        scratch.perfpipe("merge -o - perf.data").pipe(scratch.perfpipe("report -i - --format parquet"));
    scratch.write("piped.parquet", piped.succeeds().stdout);
    let rows = query(&scratch, &duckdb, "SELECT count(*) AS samples FROM '*.parquet'");
    assert_eq!(rows[0]["samples"], 2 * table(&scratch, CLOCK, "comm", "samples").total());
}

/// The Firefox Profiler with a profile open. Its server listens on a socket in the scratch folder.
struct FirefoxProfiler<'a> {
    scratch: &'a Scratch,
    program: &'a OsStr,
    _server: Running,
}

impl<'a> FirefoxProfiler<'a> {
    /// Not by `load`, which gives the server half a second to start, and leaves it running for ever.
    fn open(scratch: &'a Scratch, program: &'a OsStr) -> Self {
        let mut server = scratch.job(program, "--daemon profile.json.gz --session test").spawn();
        let log = scratch.path(".profiler-cli/test.log");
        server.await_that(|| {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            assert!(!log.contains("Failed to load"), "{log}");
            log.contains("Profile loaded successfully")
        });
        FirefoxProfiler { scratch, program, _server: server }
    }

    fn ask(&self, question: &str) -> Value {
        serde_json::from_str(&self.scratch.job(self.program, question).args("--json --session test").text())
            .unwrap()
    }
}

#[test]
fn the_firefox_profiler_gives_our_totals_for_every_event_and_function() {
    let Some(program) = reader("PERFPIPE_FIREFOX_PROFILER") else { return };
    let scratch = exported("profile.json.gz");
    let profiler = FirefoxProfiler::open(&scratch, program.as_os_str());
    let threads = profiler.ask("thread list --limit 0");
    let threads = list(&threads["threads"]);
    assert_has_awkward_names(&threads.iter().map(|thread| (text(&thread["name"]), 1)).collect());

    let all = threads.iter().map(|thread| text(&thread["threadHandle"])).collect::<Vec<_>>().join(",");
    let functions = profiler.ask(&format!("thread functions --limit 0 --thread {all}"));
    let column = |amount: &str| -> Counts<String> {
        let functions = list(&functions["functions"]).iter();
        functions.map(|function| (text(&function["name"]), function[amount].as_u64().unwrap())).collect()
    };
    let folded = scratch.perfpipe("report --format folded --weight samples --event cpu-clock").text();
    let innermost = parse_folded(&folded).regroup(|stack| stack.last().cloned());
    column("selfSamples").regroup(|name| Some(name.replace(';', ":"))).assert_equals(&innermost);
    assert_has_awkward_names(&column("totalSamples"));

    let markers = profiler.ask(&format!("thread markers --has-stack --thread {all}"));
    assert_eq!(markers["filteredMarkerCount"], table(&scratch, "page-faults", "comm", "samples").total());
    let tree = scratch
        .job(&program, "thread samples-top-down --session test --search inlined_leaf --thread")
        .arg(all);
    let tree = tree.text();
    assert!(tree.contains("chain!inlined_middle (inl)") && tree.contains("chain!inner ["), "{tree}");
}

#[test]
fn the_firefox_profiler_opens_an_empty_profile() {
    let Some(program) = reader("PERFPIPE_FIREFOX_PROFILER") else { return };
    let scratch = exported_empty("profile.json.gz");
    let meta = FirefoxProfiler::open(&scratch, program.as_os_str()).ask("profile meta").to_string();
    assert!(meta.contains("the recording has no samples"), "{meta}");
}

#[test]
fn firefox_spreads_out_samples_that_have_no_time() {
    let scratch = Scratch::new();
    scratch.build("chain.c");
    scratch.record(&Tool::perf(), "--per-thread --no-timestamp ./chain");
    let export = scratch.perfpipe("report --format firefox").succeeds();
    assert!(export.stderr.contains("the samples have no times"), "{export}");
    let profile: Value = serde_json::from_slice(&export.stdout).unwrap();
    let times = list(&profile["threads"][0]["samples"]["time"]);
    assert!(
        times.len() > 1 && (0..).zip(times).all(|(number, time)| *time == f64::from(number)),
        "{times:?}"
    );
}

#[test]
fn a_terminal_gets_no_binary_format_and_a_closed_pipe_is_no_failure() {
    use rustix::fs::{Mode, OFlags, open};
    let scratch = Scratch::new();
    scratch.record(&Tool::perfpipe(), "true");
    for format in ["pprof", "parquet"] {
        let terminal =
            open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let report = scratch.perfpipe("report --format").arg(format).stdout(Stdio::from(terminal));
        report.run().assert_refusal(&["terminal", "-o "]);
    }
    for format in ["pprof", "firefox", "parquet"] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(scratch.perfpipe("report -q --format").arg(format).stdout(closed).succeeds().stderr, "");
    }
}
