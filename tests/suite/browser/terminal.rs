//! A shell in a tmux of the test's own.

use std::fs;
use std::time::{Duration, Instant};

use perfpipe_tests::{Running, Scratch, Tool};
use rustix::process::{Pid, Signal, kill_process};

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Terminal<'a> {
    scratch: &'a Scratch,
    _server: Running,
}

impl<'a> Terminal<'a> {
    /// In its shell, `pp` runs perfpipe and leaves its id in the file `pid`.
    pub fn open(scratch: &'a Scratch) -> Terminal<'a> {
        let perfpipe = Tool::perfpipe();
        scratch.write("pp", "#!/bin/sh\necho $$ > pid\nexec \"$PERFPIPE\" \"$@\"\n");
        scratch.job("chmod", "+x pp").succeeds();
        let server = scratch.job("tmux", "-u -D -S socket -f /dev/null").env("PERFPIPE", perfpipe.path());
        let mut server = server.env("LC_ALL", "C.UTF-8").env("NO_COLOR", "").spawn();
        server.await_that(|| scratch.job("tmux", "-N -S socket list-sessions").run().status.success());
        let terminal = Terminal { scratch, _server: server };
        terminal.tmux("new-session -d -x 110 -y 30 bash --norc --noprofile --noediting");
        terminal.run("PATH=.:$PATH; stty -g > modes; echo shell-$((1 + 1))").shows("shell-2");
        terminal
    }

    pub fn tmux(&self, command: &str) -> String {
        self.scratch.job("tmux", "-u -N -S socket").args(command).text()
    }

    pub fn run(&self, line: &str) -> &Self {
        self.scratch.job("tmux", "-N -S socket send-keys -l").arg(format!("{line}\r")).succeeds();
        self
    }

    /// Keys by tmux's names for them.
    pub fn press(&self, keys: &str) -> &Self {
        self.tmux(&format!("send-keys {keys}"));
        self
    }

    #[track_caller]
    pub fn await_screen(&self, wanted: &str, is_so: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux("capture-pane -p");
            if is_so(&screen) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "waiting for {wanted}:\n{screen}");
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.await_screen(text, |screen| screen.contains(text));
        self
    }

    #[track_caller]
    pub fn loses(&self, text: &str) -> &Self {
        self.await_screen(&format!("the end of {text}"), |screen| !screen.contains(text));
        self
    }

    /// The shell's own screen is back, with its cursor and its modes, and the last command gave `status`.
    #[track_caller]
    pub fn is_restored(&self, status: i32) {
        // Until the shell is in the foreground, what is typed may still go to the program.
        self.await_screen("the shell", |_| {
            self.tmux("display -p #{alternate_on}#{cursor_flag}#{pane_current_command}").trim() == "01bash"
        });
        self.run("echo status $? $(stty -g | cmp - modes && echo same).")
            .shows(&format!("status {status} same."));
        self.run("clear").loses("same.");
    }

    /// That of the last `pp`.
    pub fn pid(&self) -> i32 {
        String::from_utf8(self.scratch.read("pid")).unwrap().trim().parse().unwrap()
    }

    #[track_caller]
    pub fn await_end_of(&self, pid: i32) {
        let is_running =
            || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        let start = Instant::now();
        while is_running() {
            assert!(start.elapsed() < PATIENCE, "process {pid} was left behind");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}
