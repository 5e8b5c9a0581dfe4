//! The README and the docs: every command ends as it should, and every link leads somewhere.

use std::path::{Path, PathBuf};
use std::{env, fs};

use perfpipe_tests::{Scratch, Tool, needs};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// What a command needs changed to run here, in this order.
const STAND_INS: &[(&str, &str)] = &[
    // A process of our own takes the place of the whole machine, and its end that of Ctrl-C.
    ("record -a -g --overwrite", "record -p $(lasting_process) -g --overwrite"),
    ("record -a", "record -p $(passing_process)"),
    ("-m ,16M -a", "-m ,16M ./app"),
    ("top -g -s", "top -p $(passing_process) -g -s"),
    ("record sleep", "record -p $(lasting_process) sleep"),
    ("record -g sleep", "record -g -p $(lasting_process) sleep"),
    ("stat -I 1000 -p 1234", "stat -I 100 --interval-count 2 -p $(lasting_process)"),
    ("stat --compare ./app", "stat -r 2 --compare ./app"),
    ("-p 1234 -- ", "-p $(lasting_process) -- "),
    ("-p 1234", "-p $(passing_process)"),
    ("stacks 1234", "stacks $(lasting_process)"),
    ("json 1234", "json $(lasting_process)"),
    ("-p PID", "-p ${PID:=$(lasting_process)}"),
    ("ctl,ack ./app", "ctl,ack ./app forever"),
    // Nobody waits that long.
    ("sleep 60", "await_recorder"),
    ("sleep 10", "sleep 0.1"),
    ("sleep 5", "sleep 0.1"),
    ("i < 1000000", "i < 60000"),
    ("{dummy,syscalls:*}", "{dummy,syscalls:*uname}"),
    // Few machines have these.
    ("fp java", "fp --dry-run java"),
    ("scp perf.data perf.data.tar.zst other:", "ls perf.data perf.data.tar.zst"),
    // perf would wait a second for its BPF thread.
    ("perf record", "perf record --no-bpf-event"),
];

/// A command that must fail. Every other one must exit with 0.
struct Failure {
    start: &'static str,
    status: u8,
    /// The words in which the command gives its reason.
    reason: &'static str,
    /// If a source of events in sysfs has one of these files, the command must succeed after all.
    unless: &'static [&'static str],
}

const FAILURES: [Failure; 4] = [
    Failure {
        start: "perfpipe stat --topdown",
        status: 1,
        reason: "top-down needs counters",
        unless: &["events/instructions", "events/inst_retired"],
    },
    Failure { start: "perfpipe record -e cs_etm", status: 1, reason: "has no `cs_etm`", unless: &["sinks"] },
    Failure {
        start: "perfpipe record -e '{cycles,instructions}",
        status: 1,
        reason: "has no counter that can sample",
        unless: &["events/instructions", "events/inst_retired"],
    },
    // The baseline in `PREPARATIONS` lacks `parse`, which has thus grown.
    Failure { start: "perfpipe diff main.folded", status: 1, reason: "is exceeded", unless: &[] },
];

impl Failure {
    fn is_due(&self) -> bool {
        let sources = fs::read_dir("/sys/bus/event_source/devices").unwrap();
        let mut sources = sources.map(|entry| entry.unwrap().path());
        !sources.any(|source| self.unless.iter().any(|file| source.join(file).exists()))
    }
}

fn with_its_status(line: &str) -> String {
    match FAILURES.iter().find(|failure| line.starts_with(failure.start) && failure.is_due()) {
        Some(Failure { status, reason, .. }) => format!("fails_with {status} '{reason}' {line}\n"),
        None => format!("{line}\n"),
    }
}

/// The starts of commands that other tests run: those of xtask, of its packages, and `clients`.
const ELSEWHERE: [&str; 4] = ["cargo ", "sudo apt ", "sudo tar ", "PERF=perfpipe cargo flamegraph"];
/// `slurm` runs its commands.
const ON_A_CLUSTER: &str = "tasks/many-machines.md";
const OF_HARDWARE_TRACE: &str = "tasks/coresight.md";

/// Makes the files that the commands take for granted.
const PROPERTIES: &str = "\
    ln app server; mkdir docs; ln -s \"$EXAMPLES\" docs/examples; echo 'all:;./app' >Makefile; echo >app.js
    perfpipe record -g ./app
    for name in app old new before after monday tuesday killed; do cp perf.data $name.data; done";

/// What single pages need besides.
const PREPARATIONS: [(&str, &str); 6] = [
    ("python.md", "printf 'def parse():\\n for _ in range(9000000): pass\\nparse()' >app.py"),
    ("tutorial.md", "cp docs/examples/latency.c ."),
    ("diff.md", "echo 'app;main 1' >main.folded"),
    ("off-cpu.md", "for name in before after; do perfpipe record --off-cpu -g -o $name.data ./app; done"),
    (
        "profiles.md",
        "for name in monday tuesday old; do perfpipe record -g -o $name.data ./app; done
         perfpipe report -i old.data -o old.profile",
    ),
    (
        "synth-and-merge.md",
        "for name in a b; do perfpipe record --synth=no -o $name.data ./app; done
         perfpipe record --threads --directory -o threads.data ./app",
    ),
];

fn pages_beneath(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| pages_beneath(&entry.unwrap().path())).collect();
    }
    path.extension().filter(|end| *end == "md").map(|_| path.to_owned()).into_iter().collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = pages_beneath(&Path::new(ROOT).join("docs"));
    paths.sort();
    paths.extend(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name)));
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Lines of shell with no blank line between them.
fn paragraphs(page: &str) -> Vec<String> {
    let blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let own = |paragraph: &str| {
        let lines = paragraph.lines().filter(|line| !ELSEWHERE.iter().any(|start| line.starts_with(start)));
        lines.collect::<Vec<_>>().join("\n")
    };
    blocks.flat_map(|block| block.split("\n\n")).map(own).filter(|lines| !lines.is_empty()).collect()
}

struct Reader {
    scratch: Scratch,
    tracefs: &'static str,
    namespace: &'static str,
}

impl Reader {
    fn new() -> Option<Reader> {
        let has_judges =
            ["PPROF", "DUCKDB", "INFERNO"].map(|name| needs::path_in(&format!("PERFPIPE_{name}")));
        needs::holds(has_judges.iter().all(Option::is_some), "pprof, DuckDB and inferno").then_some(())?;
        Some(Reader {
            scratch: Scratch::new(),
            tracefs: needs::tracefs()?,
            namespace: needs::pid_namespace()?,
        })
    }

    #[track_caller]
    fn types(&self, commands: &str) {
        let ours = Tool::perfpipe().path().parent().unwrap().to_owned();
        let path = env::join_paths([ours].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())));
        let commands = STAND_INS.iter().fold(commands.to_owned(), |text, (from, to)| text.replace(from, to));
        let commands: String = commands.lines().map(with_its_status).collect();
        let shell = self.scratch.job(self.tracefs, "unshare").args(self.namespace);
        let shell = shell.arg(format!("{ROOT}/tests/programs/manual.sh")).arg(commands);
        shell.env("PATH", path.unwrap()).env("EXAMPLES", format!("{ROOT}/docs/examples")).succeeds();
    }
}

/// Every `step`th page, so that several tests share the work.
fn follow(first: usize, step: usize) {
    let Some(reader) = Reader::new() else { return };
    reader.scratch.build_as("app", "manual.c", "");
    reader.types(PROPERTIES);
    let recording = reader.scratch.read("perf.data");
    for (path, page) in pages().into_iter().skip(first).step_by(step) {
        if path.ends_with(ON_A_CLUSTER) || path.ends_with(OF_HARDWARE_TRACE) {
            continue;
        }
        reader.scratch.write("perf.data", &recording);
        PREPARATIONS
            .iter()
            .filter(|(name, _)| path.ends_with(name))
            .for_each(|(_, lines)| reader.types(lines));
        paragraphs(&page).iter().for_each(|paragraph| reader.types(paragraph));
    }
}

#[test]
fn the_commands_of_even_pages_work() {
    follow(0, 2);
}

#[test]
fn the_commands_of_odd_pages_work() {
    follow(1, 2);
}

#[test]
fn the_commands_for_hardware_trace_work() {
    let Some((reader, case)) = Reader::new().zip(needs::testdata("coresight/synthetic")) else { return };
    let page = fs::read_to_string(Path::new(ROOT).join("docs").join(OF_HARDWARE_TRACE)).unwrap();
    reader.scratch.write("perf.data", fs::read(case.join("threads-raw.data")).unwrap());
    for paragraph in paragraphs(&page) {
        let with_code = format!(" --symfs {} --itrace", case.join("symfs").display());
        reader.types(&paragraph.replace(" --itrace", &with_code).replace(" parse ", " beta_leaf "));
    }
}

#[test]
fn every_stand_in_and_failure_is_still_needed() {
    let mut all: String =
        pages().iter().flat_map(|(_, page)| paragraphs(page)).map(|text| text + "\n").collect();
    for (from, to) in STAND_INS {
        assert!(all.contains(from), "no command has `{from}`");
        all = all.replace(from, to);
    }
    for Failure { start, .. } in FAILURES {
        assert!(all.lines().any(|line| line.starts_with(start)), "no command starts with `{start}`");
    }
}

#[test]
fn the_index_leads_to_every_page() {
    let docs = Path::new(ROOT).join("docs");
    let index = fs::read_to_string(docs.join("README.md")).unwrap();
    for path in pages_beneath(&docs) {
        let name = path.strip_prefix(&docs).unwrap().to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "the index lacks {name}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept =
            heading.trim_matches(['#', ' ']).replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = String::from_utf8_lossy(&fs::read(target).expect(link)).into_owned();
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            assert!(
                heading.is_empty() || headings.any(|found| found == heading),
                "{}: {link}",
                path.display()
            );
        }
    }
}
