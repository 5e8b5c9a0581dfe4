//! A live trace: the recorder runs as a child, and the trace ends as it and its command do.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Pid, ReadError, Recording};
use perfpipe_engine::{Engine, Input, Recorder, Terminal};
use perfpipe_system::Destination;
use perfpipe_tools::trace::Tracer;
use rustix::process::{Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::TraceArgs;

pub fn trace(args: &TraceArgs) -> Result<()> {
    let (mut options, run) = (args.options(args.target.live_tasks())?, args.run_args());
    let words = args.target.for_recorder(&args.events, &options)?;
    // A file grows in place, so that it can be watched.
    let mut out: Box<dyn Write + Send> = match args.output.as_deref() {
        None => Box::new(io::stderr()),
        Some(path) if path == Path::new("-") => Box::new(io::stdout()),
        Some(path) => {
            let file = Destination::create(path, Destination::SHARED).and_then(Destination::publish);
            Box::new(file.with_context(|| format!("cannot write {}", printable_path(path)))?)
        }
    };
    let (mut recorder, pipe) = Recorder::spawn(&words, Terminal::Shared)?;
    let pid = recorder.pid();
    options.tasks.left_out.push(Pid(pid.as_raw_pid()));

    // Only now, so that the command inherits what we were given. A signal ends the recorder, and so the input.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let (listening, has_stopped) = (signals.handle(), AtomicBool::new(false));
    let stop = || {
        has_stopped.store(true, Ordering::Relaxed);
        _ = kill_process(pid, Signal::TERM);
    };
    let mut analyse = |recording: Recording| {
        let engine = Engine::new(recording, &Input::of_pipe(), args.symbols.options(run.workers(), false));
        perfpipe_tools::analyse(engine, Tracer::new(&options, &stop), &mut out, options.is_json)
    };
    let follow = || match Recording::from_child(pipe) {
        // The recorder has said why it could not start.
        Err(ReadError::Empty) => Ok(Vec::new()),
        recording => analyse(recording.context("cannot read the recorder's output")?),
    };
    // The recorder is not reaped before this thread has ended, so its id is still its own.
    let forward =
        || signals.forever().filter_map(Signal::from_named_raw).for_each(|it| _ = kill_process(pid, it));
    let warnings = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, forward).context("cannot start a thread")?;
        let _closer = Closer(listening);
        follow()
    })?;
    run.warn(&warnings);
    let status = recorder.wait()?;
    if has_stopped.into_inner() { Ok(()) } else { end_with(status) }
}

/// Ends the thread that forwards signals, however the trace ends.
struct Closer(signal_hook::iterator::Handle);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The recorder's status is its command's. Dying of a signal tells a shell what happened.
fn end_with(status: ExitStatus) -> Result<()> {
    if let Some(signal @ (SIGINT | SIGTERM | SIGHUP)) = status.signal() {
        emulate_default_handler(signal)?;
    }
    process::exit(status.code().with_context(|| format!("the recorder ended with {status}"))?)
}
