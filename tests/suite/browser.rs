//! The browser and `top` in a real terminal. What each key does is tested beside the code.

mod terminal;

use std::fs::{self, File};

use perfpipe_tests::{Scratch, Tool};
use rustix::process::Signal;
use terminal::{Terminal, signal};

const STACKS: &[u8] = b"app;main;parse 3\napp;main;\x1b]0:owned\x07\xff\xe5\xae\xbd 1\n";
/// Each function of `phases` makes exactly 1,000 of these.
const FAULTS: &str = "-e page-faults:u -c 1";

fn table_rows(text: &str) -> Vec<String> {
    let rows = text.lines().filter(|line| line.contains("% ") && line.contains("] "));
    rows.map(|row| row.trim_start_matches(['+', '-']).split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

/// The process id in the last `ready PID` that `phases` printed.
fn ready_pid(text: &str) -> Option<i32> {
    text.rsplit_once("ready ")?.1.split_whitespace().next()?.parse().ok()
}

#[test]
fn the_browser_has_the_figures_of_the_text_table() {
    let scratch = Scratch::new();
    scratch.build("threads.c");
    scratch.record(&Tool::perfpipe(), "-e page-faults/period=1/ -g ./threads");
    let terminal = Terminal::open(&scratch);
    let cases = ["", "--no-children -n -s pid,sym", "-d threads,libc.so.6 --percentage relative"];
    for (number, flags) in cases.into_iter().enumerate() {
        terminal.run(&format!("pp report {flags}")).shows("(1 of 2: Tab)");
        terminal.press("P").shows(&format!("perf.hist.{}", 2 * number));
        terminal.press("Tab P").shows(&format!("perf.hist.{}", 2 * number + 1)).press("q").is_restored(0);
        let printed = [0, 1].map(|event| scratch.read(&format!("perf.hist.{}", 2 * number + event))).concat();
        let expected = table_rows(&scratch.perfpipe("report -g none").args(flags).text());
        assert!(expected.len() > 3, "{expected:?}");
        assert_eq!(table_rows(&String::from_utf8(printed).unwrap()), expected, "{flags}");
    }

    terminal.run("pp report").shows("Children").press("T").shows(":second name");
    terminal.press("Enter").shows("all › thread ").shows("in_renamed_thread").loses("in_main_thread");
    terminal.press("/ r e n a m e d Enter d").shows("› library threads");
}

#[test]
fn the_browser_shows_the_ratios_of_the_row_at_the_cursor() {
    let scratch = Scratch::new();
    crate::ratios::record(&scratch);
    let text = scratch.perfpipe("report -s sym").text();
    let line = text.lines().rfind(|line| line.ends_with(" second")).unwrap();
    let expected = format!("insn_per_cycle {}", line.split_whitespace().nth(1).unwrap());
    Terminal::open(&scratch).run("pp report").shows(&expected).press("q").is_restored(0);
}

#[test]
fn a_piped_recording_leads_to_its_hottest_line() {
    let scratch = Scratch::new();
    scratch.build("chain.c");
    let terminal = Terminal::open(&scratch);
    terminal.run("$PERFPIPE record -qN -e cpu-clock:u -g -o - ./chain | pp report").shows("Children");
    terminal.press("/ o u t e r Enter +").shows("calls").shows("inlined_middle (inlined)");
    terminal.press("a").shows("no sample hit");
    terminal.press("/ c a l l Enter Enter").shows("hottest line: chain.c:8").shows("// The hot line.");
    terminal.press("s").loses("// The hot line.").press("P").shows("Wrote inner.annotation");
    let listing = String::from_utf8(scratch.read("inner.annotation")).unwrap();
    let sum: f64 =
        listing.lines().filter_map(|line| line.split('│').next()?.trim().parse::<f64>().ok()).sum();
    assert!((sum - 100.0).abs() < 0.1, "{listing}");
    terminal.press("q q v").shows("▏main").press("q").is_restored(0);
}

#[test]
fn annotate_opens_at_the_function_with_the_table_behind_it() {
    let scratch = Scratch::new();
    scratch.build("chain.c");
    scratch.record(&Tool::perfpipe(), "./chain");
    let terminal = Terminal::open(&scratch);
    terminal.run("pp annotate inner").shows("hottest line: chain.c:8").shows("// The hot line.");
    terminal.press("q").shows("Overhead").press("q").is_restored(0);
}

#[test]
fn every_way_out_restores_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("stacks", STACKS);
    let terminal = Terminal::open(&scratch);
    let open = || terminal.run("pp report -i stacks").shows("\\x1b]0:owned\\x07\\xff宽");
    open().press("C-c").is_restored(0);
    for ending in [Signal::INT, Signal::TERM, Signal::HUP] {
        signal(open().pid(), ending);
        terminal.is_restored(128 + ending.as_raw());
    }
    open().press("C-z").is_restored(128 + Signal::STOP.as_raw());
    terminal.run("fg").shows("Children").press("v").shows("▏main");
    terminal.tmux("resize-window -x 12 -y 2");
    terminal.loses("help").shows("▏main").tmux("resize-window -x 110 -y 30");
    terminal.shows("help").press("q").is_restored(0);

    terminal.run("TERM=dumb pp report -i stacks").shows("# Samples:").is_restored(0);
    scratch.perfpipe("report -i stacks --tui").run().assert_refusal(&["--tui", "--stdio"]);

    // In a session of its own, it gets no SIGHUP.
    let pid = terminal.run("setsid -w pp report -i stacks").shows("Children").pid();
    terminal.tmux("kill-session");
    terminal.await_end_of(pid);
}

#[test]
fn top_follows_a_command_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    let terminal = Terminal::open(&scratch);
    let start = || {
        terminal
            .run(&format!("pp top {FAULTS} -d 1 ./phases first pause second second pause"))
            .shows("] first");
        let command =
            ready_pid(&terminal.press("w").await_screen("ready", |screen| screen.contains("ready ")));
        let top = terminal.press("w").pid();
        let recorder = fs::read_to_string(format!("/proc/{top}/task/{top}/children")).unwrap();
        [top, recorder.trim().parse().unwrap(), command.unwrap()]
    };
    let processes = start();
    terminal.press("Home f").shows("[frozen").press("f").shows("[live]");
    signal(processes[2], Signal::USR1);
    let screen = terminal.await_screen("a new first row", |screen| {
        table_rows(screen).first().is_some_and(|row| row.ends_with("second"))
    });
    assert!(table_rows(&screen)[1].ends_with("first"), "{screen}");
    terminal.press("Enter").shows("Annotate first").press("a").shows("hottest line: phases.c");
    terminal.press("q z").shows("Waiting for samples").press("q").is_restored(0);
    processes.into_iter().for_each(|pid| terminal.await_end_of(pid));

    terminal.run("pp top ./missing").shows("`./missing` was not found").is_restored(1);
    let processes = start();
    signal(processes[0], Signal::KILL);
    processes.into_iter().for_each(|pid| terminal.await_end_of(pid));
}

#[test]
fn top_prints_the_last_samples_of_a_process_that_has_gone_quiet() {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    let mut target = scratch.job("./phases", "pause first pause").spawn();
    target.await_message("ready");
    let top = scratch.perfpipe(&format!("top {FAULTS} -z -n -d 0.2 -s sym -p {}", target.pid()));
    let mut top = top.stdout(File::create(scratch.path("tables")).unwrap()).spawn();
    top.await_message("sampling until");
    target.signal(Signal::USR1);
    top.await_that(|| {
        let rows = table_rows(&String::from_utf8_lossy(&scratch.read("tables")));
        let counts = rows.iter().filter(|row| row.ends_with("] first"));
        counts.filter_map(|row| row.split(' ').nth(1)?.parse::<u32>().ok()).sum::<u32>() == 1000
    });
    target.signal(Signal::USR1);
    target.finish().assert_success();
    top.finish().assert_success();
}
