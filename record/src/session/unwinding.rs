//! The main thread's part in unwinding: when samples are handed to the stage, and how long they wait for it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_events::{Handle, Target};
use perfpipe_system::siblings;

use super::Session;
use crate::plan::Plan;
use crate::sampling::Request;
use crate::unwinding::Unwinder;

/// With the pause between rounds, a sample is on the disk within a second.
const PATIENCE: Duration = Duration::from_millis(700);
/// Nothing follows the last round, so it can wait longer.
const LAST_PATIENCE: Duration = Duration::from_secs(3);
/// Samples cannot be unwound, nor named after a kill, before synth has described their maps.
const PATIENCE_FOR_SYNTH: Duration = Duration::from_secs(3);
/// The first rounds come sooner, so that a stack that is deeper than its copy is noticed early.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Gives the stage if the request needs it. Where it is missing, the request is changed to do without.
pub fn start(request: &mut Request, plan: &Plan, target: &Target) -> Result<Option<Unwinder>> {
    let start = || {
        // The stage needs the maps of what runs already, even if the recording is not to hold them.
        if plan.target.is_some() && !plan.describe_tasks {
            siblings::find("synth").and(siblings::find("merge"))?;
        }
        Unwinder::start(target)
    };
    let started = request.needs_unwinder().then(start).transpose();
    request.lacks_unwinder = started.is_err();
    started.context("stacks follow frame pointers only, and may lack callers")
}

impl<H: Handle> Session<'_, H> {
    /// Gets all that the rings hold into the output, unless it must wait for synth.
    pub(super) fn drain(&mut self) -> Result<()> {
        let lacks_maps = self.lacks_maps();
        let may_wait = lacks_maps && self.started.elapsed() < PATIENCE_FOR_SYNTH;
        let Some(unwinder) = self.unwinder.as_ref().filter(|_| !may_wait) else {
            ensure!(self.readers.drain(), "a reader failed");
            return Ok(());
        };
        let was_running = unwinder.failure().is_none();
        if !lacks_maps {
            self.find_sleepers()?;
        }
        self.unwind_round((!lacks_maps).then_some(PATIENCE))?;
        if let Some(error) = self.unwinder.as_ref().and_then(Unwinder::failure).filter(|_| was_running) {
            self.plan.verbosity.note(format_args!("from now on, samples keep the kernel's chain: {error:#}"));
        }
        Ok(())
    }

    /// Has the samples that are held written. Says whether the recorder had made any of them itself.
    pub(super) fn make_room(&mut self) -> Result<bool> {
        self.unwind_round(Some(PATIENCE))
    }

    fn unwind_round(&mut self, patience: Option<Duration>) -> Result<bool> {
        let (Some(unwinder), Some(stills)) = (&mut self.unwinder, &mut self.stills) else { return Ok(false) };
        let mut lent = stills.lend();
        unwinder.round(&self.readers, &mut lent.held, &self.events.forms.held, patience)?;
        let records = stills.take_back(lent);
        self.store_runtime_frames();
        self.files.output.append(&records);
        Ok(!records.is_empty())
    }

    /// The kernel itself reports the maps of a command.
    fn lacks_maps(&self) -> bool {
        !matches!(self.target, Target::Launched(_))
            && self
                .describing
                .as_ref()
                .is_some_and(|describing| describing.is_first && !describing.is_finished())
    }

    pub(super) fn time_to_unwind(&self) -> Option<Duration> {
        let early = self.started.elapsed().max(FIRST_PAUSE);
        Some(self.unwinder.as_ref()?.longest_pause().map_or(early, |pause| pause.min(early)))
    }

    /// Call it once the events are off. It fails if the stage did not last.
    pub(super) fn finish_unwinding(&mut self) -> Result<()> {
        if self.unwinder.is_some() && self.lacks_maps() {
            self.await_description();
        }
        let last_round = self.stop_heap().and_then(|()| {
            self.unwinder.iter_mut().for_each(|unwinder| unwinder.await_answer(LAST_PATIENCE));
            self.unwind_round(Some(LAST_PATIENCE))
        });
        self.runtimes.iter().for_each(|runtimes| runtimes.finish());
        last_round?;
        let Some(unwinder) = self.unwinder.take() else { return Ok(()) };
        if let Some(error) = unwinder.failure() {
            bail!(
                "every sample was kept, but the later stacks were not unwound, because {error:#}: record again"
            );
        }
        Ok(())
    }
}
