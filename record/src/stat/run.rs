//! One run: starts the command, switches the events when it is time or when asked, and reads them.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::process::Command as Process;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use perfpipe_events::{Target, Time};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::counters::{Counters, Reading};
use super::cpu_times;
use super::plan::{Plan, say};
use super::sheet::Sheet;
use crate::control::{Command, Control};
use crate::messages::answer;
use crate::notice::Notice;
use crate::signals::{self, Ending};
use crate::workload::Workload;

/// How often to look whether the processes that were attached to still run.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

pub struct Run {
    pub sheet: Sheet,
    pub usage: Option<libc::rusage>,
    pub ending: Ending,
    /// Whether the user has asked for an end.
    pub was_interrupted: bool,
}

/// Takes the time since the start, and the counts since the last interval.
pub type OnInterval<'a> = dyn FnMut(Duration, &Sheet) -> Result<()> + 'a;

/// What lasts from one run to the next.
pub struct Runner<'a> {
    plan: &'a Plan,
    control: Option<Control>,
    notices: (Sender<Notice>, Receiver<Notice>),
    /// Opening events raises it, which no command should inherit.
    descriptor_limit: Rlimit,
    said: HashSet<String>,
}

/// How long counting has been on.
#[derive(Default)]
struct Stopwatch {
    past: Duration,
    since: Option<Instant>,
}

impl Stopwatch {
    fn switch(&mut self, on: bool) {
        (self.past, self.since) = (self.elapsed(), on.then(Instant::now));
    }

    fn elapsed(&self) -> Duration {
        self.past + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl<'a> Runner<'a> {
    pub fn new(plan: &'a Plan) -> Result<Runner<'a>> {
        let (control, notices) = (plan.control.as_ref().map(Control::open).transpose()?, channel());
        Ok(Runner {
            plan,
            control,
            notices,
            descriptor_limit: getrlimit(Resource::Nofile),
            said: HashSet::default(),
        })
    }

    /// Call it once every inherited descriptor has been taken, since it opens some.
    pub fn listen(&self) -> Result<()> {
        signals::forward(self.notices.0.clone()).context("cannot listen for signals")?;
        let notifier = self.notices.0.clone();
        let take = move |command| _ = notifier.send(Notice::Command(command));
        self.control.as_ref().map_or(Ok(()), |control| control.listen(take)).context("cannot start a thread")
    }

    fn note(&mut self, text: &str) {
        if !self.plan.style.is_quiet && self.said.insert(text.to_owned()) {
            say(text);
        }
    }

    pub fn run(
        &mut self,
        command: &[OsString],
        stdout: Option<BorrowedFd<'_>>,
        on_interval: &mut OnInterval<'_>,
    ) -> Result<Run> {
        let plan = self.plan;
        hook("--pre", &plan.hooks[0])?;
        if plan.syncs {
            rustix::fs::sync();
        }
        let mut workload = (!command.is_empty()).then(|| Workload::fork(command, &[], stdout)).transpose()?;
        let launched = workload.as_ref().map(|workload| Target::Launched(workload.pid()));
        let subject = plan.target.clone().or(launched).context("there is nothing to count")?;
        let starts_by_exec = plan.target.is_none() && !plan.schedule.starts_off;
        let target = match subject {
            Target::Launched(pid) if !starts_by_exec => Target::Threads(vec![pid.main_thread()]),
            ref other => other.clone(),
        };
        let mut counters = Counters::open(plan, &target)?;
        plan.rows.notes.iter().chain(&counters.notes).for_each(|note| self.note(note));

        let wants_cpu_times =
            plan.rows.specs.iter().any(|spec| spec.time().is_some_and(|time| time != Time::Elapsed));
        let cpu_times = || {
            wants_cpu_times
                .then(|| cpu_times::of_running(&subject, !plan.no_inherit && !plan.no_descendants))
                .flatten()
        };
        let mut first = Reading::default();
        first.cpu_times = cpu_times();
        match (starts_by_exec, plan.schedule.starts_off) {
            (true, _) => counters.start_uncore(),
            (_, false) => counters.switch(true, None),
            _ => Ok(()),
        }
        .context("cannot turn the events on")?;
        let now = Instant::now();
        let released =
            workload.as_mut().map(|workload| workload.release(self.notices.0.clone())).transpose()?;
        let start = released.filter(|_| starts_by_exec).unwrap_or(now);
        let mut stopwatch =
            Stopwatch { past: Duration::ZERO, since: (!plan.schedule.starts_off).then_some(start) };

        let (mut previous, mut schedule, mut intervals) = (None, plan.schedule.clone(), 0);
        let mut has_all_intervals = false;
        let mut cause = loop {
            let next_interval = plan.interval.and_then(|interval| interval.checked_mul(intervals + 1));
            let watch = workload
                .is_none()
                .then(|| start.elapsed() + WATCH_INTERVAL)
                .filter(|_| !matches!(subject, Target::Cpus(_)));
            let soonest =
                [next_interval, schedule.next_change(), plan.timeout, watch].into_iter().flatten().min();
            let notice = match soonest.and_then(|time| start.checked_add(time)) {
                Some(deadline) => {
                    self.notices.1.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                }
                None => self.notices.1.recv().ok(),
            };
            match notice {
                Some(Notice::WorkloadEnded | Notice::Signal(_) | Notice::Command(Command::Stop)) => {
                    break notice;
                }
                Some(Notice::Command(command)) => self.obey(&command, &counters, &mut stopwatch)?,
                _ => {}
            }
            let time = start.elapsed();
            while let Some(on) = schedule.take_due(time) {
                self.switch(on, None, &counters, &mut stopwatch)?;
            }
            let is_due = next_interval.is_some_and(|due| due <= time);
            has_all_intervals = is_due && plan.most_intervals == Some(intervals + 1);
            if has_all_intervals
                || plan.timeout.is_some_and(|timeout| timeout <= time)
                || (workload.is_none() && subject.has_ended())
            {
                break None;
            }
            if is_due {
                let mut reading = counters.read();
                (reading.elapsed, reading.cpu_times, intervals) =
                    (stopwatch.elapsed(), cpu_times(), intervals + 1);
                on_interval(time, &counters.sheet(previous.as_ref().unwrap_or(&first), &reading))?;
                previous = Some(reading);
            }
        };
        let (time, elapsed) = (start.elapsed(), stopwatch.elapsed());
        // To wait for it earlier would wake this thread, and cost the command a context switch.
        workload.as_mut().map_or(Ok(()), Workload::await_exec)?;
        // What goes on running would go on counting while the others are read.
        if !(plan.target.is_none() && cause == Some(Notice::WorkloadEnded)) {
            _ = counters.switch(false, None);
        }
        let mut last = counters.read();
        (last.elapsed, last.cpu_times) = (elapsed, cpu_times());
        let mut last_interval = |last: &Reading| match plan.interval {
            Some(_) => on_interval(time, &counters.sheet(previous.as_ref().unwrap_or(&first), last)),
            None => Ok(()),
        };
        if has_all_intervals {
            last_interval(&last)?;
            cause = workload.as_ref().and_then(|_| self.await_end());
        }
        let (ending, was_interrupted) = self.finish(cause, workload.as_mut());
        let usage = workload.and_then(|workload| workload.usage).filter(|_| plan.target.is_none());
        if !has_all_intervals {
            last.cpu_times = usage.as_ref().map(cpu_times::of_usage).or(last.cpu_times);
            last_interval(&last)?;
        }
        let sheet = counters.sheet(&first, &last);
        drop(counters);
        _ = setrlimit(Resource::Nofile, self.descriptor_limit);
        Ok(Run { sheet, usage, ending, was_interrupted })
    }

    /// Call it after each run, once the counts are safe.
    pub fn clean_up(&self) -> Result<()> {
        hook("--post", &self.plan.hooks[1])
    }

    fn await_end(&self) -> Option<Notice> {
        self.notices.1.iter().find(|notice| {
            let ends =
                matches!(notice, Notice::WorkloadEnded | Notice::Signal(_) | Notice::Command(Command::Stop));
            self.control.iter().filter(|_| !ends).for_each(Control::acknowledge);
            ends
        })
    }

    /// Ends the command if it still runs, which is no failure. Also says whether the user has asked for the end.
    fn finish(&mut self, cause: Option<Notice>, workload: Option<&mut Workload>) -> (Ending, bool) {
        let has_ended = cause == Some(Notice::WorkloadEnded);
        let mut notices = Vec::from_iter(cause);
        let ending = workload.map(|workload| {
            let ending = workload.finish();
            // Its notice must not end the next run.
            notices.extend(
                self.notices
                    .1
                    .iter()
                    .take(if has_ended { 0 } else { usize::MAX })
                    .take_while(|it| *it != Notice::WorkloadEnded),
            );
            (ending, workload.obituary(ending))
        });
        notices.extend(self.notices.1.try_iter());
        notices
            .iter()
            .filter(|it| matches!(it, Notice::Command(_)))
            .for_each(|_| self.control.iter().for_each(Control::acknowledge));
        let signal = notices.iter().find_map(|it| {
            if let Notice::Signal(signal) = it { Some(Ending::Signal(*signal)) } else { None }
        });
        let (ending, obituary) = ending
            .filter(|_| has_ended && signal.is_none())
            .unwrap_or((signal.unwrap_or(Ending::Exit(0)), None));
        obituary.inspect(|note| self.note(note));
        (ending, signal.is_some() || notices.contains(&Notice::Command(Command::Stop)))
    }

    fn obey(&self, command: &Command, counters: &Counters<'_>, stopwatch: &mut Stopwatch) -> Result<()> {
        match command {
            Command::Sample { on, event } => self.switch(*on, event.as_deref(), counters, stopwatch)?,
            Command::ListEvents(_) => {
                answer(&counters.names().map(|name| format!("{name}\n")).collect::<String>())
            }
            Command::Unknown(line) => {
                say(format_args!("`{line}` is no command: send enable, disable, evlist, ping or stop"))
            }
            Command::Snapshot | Command::Ping | Command::Stop => {}
        }
        self.control.iter().for_each(Control::acknowledge);
        Ok(())
    }

    fn switch(
        &self,
        on: bool,
        name: Option<&str>,
        counters: &Counters<'_>,
        stopwatch: &mut Stopwatch,
    ) -> Result<()> {
        if name.is_some_and(|name| {
            !counters.names().any(|own| own == name || own.strip_suffix(":u") == Some(name))
        }) {
            say(format_args!(
                "no counted event is named `{}`: `evlist` lists them",
                name.unwrap_or_default()
            ));
            return Ok(());
        }
        if on || name.is_none() {
            stopwatch.switch(on);
        }
        counters.switch(on, name).context("cannot turn the events on or off")
    }
}

fn hook(flag: &str, command: &Option<OsString>) -> Result<()> {
    let Some(command) = command else { return Ok(()) };
    let status = Process::new("/bin/sh").arg("-c").arg(command).status().context("cannot run /bin/sh")?;
    ensure!(status.success(), "the command of {flag} has failed, with {status}");
    Ok(())
}
