//! The pipeline run stage by stage, for the tests that look at its parts.

use perfpipe_tests::{Running, Scratch};

/// Starts `app`, and waits until all its maps are in place.
pub fn start_app(scratch: &Scratch) -> Running {
    scratch.build("app.c");
    let mut app = scratch.job(scratch.path("app"), "forever").spawn();
    app.await_message("ready");
    app
}

/// Makes a command last until `app` has had a tenth of a second more on a CPU, however busy the machine.
pub fn wait_for_work(scratch: &Scratch, app: &Running) -> &'static str {
    let script = format!(
        "ticks() {{ cut -d ' ' -f 14 /proc/{}/stat; }}
         end=$(($(ticks) + 10))
         while [ $(ticks) -lt $end ]; do sleep 0.05; done",
        app.pid()
    );
    scratch.write("wait.sh", script);
    "sh wait.sh"
}

/// Writes `raw.data`, `tasks.data` and `perf.data` for a process that was already running.
pub fn record_synth_and_merge(scratch: &Scratch) {
    let app = start_app(scratch);
    let (pid, wait) = (app.pid(), wait_for_work(scratch, &app));
    scratch.perfpipe(&format!("record --synth=no -g -p {pid} -o raw.data -- {wait}")).succeeds();
    scratch.perfpipe(&format!("synth -p {pid} -o tasks.data")).succeeds();
    scratch.perfpipe("merge -o perf.data tasks.data raw.data").succeeds();
}
