//! The main thread's part in reading the frames of runtimes.

use perfpipe_events::{Handle, Target};

use super::Session;
use crate::cache::Answer;
use crate::signals;

impl<H: Handle> Session<'_, H> {
    /// Stores what the frames of the samples so far mean. Call it after a round of unwinding.
    pub(super) fn store_runtime_frames(&mut self) {
        let Some(runtimes) = &self.runtimes else { return };
        let (records, notes) = runtimes.take_news();
        if !records.is_empty() {
            self.files.take(Answer::Record(records));
        }
        notes.iter().for_each(|note| self.plan.verbosity.note(note));
    }

    /// From the first runtime on that needs it, each sample wakes the reader of its CPU, on that CPU.
    pub(super) fn hasten_readers_if_needed(&mut self) {
        if self.is_hasty || !self.runtimes.as_ref().is_some_and(|runtimes| runtimes.needs_haste()) {
            return;
        }
        self.is_hasty = true;
        // Where readers are sampled too, waking one can cause the next sample, unless that takes time.
        let samples_readers = matches!(self.target, Target::Cpus(_) | Target::User(_));
        let forms = &self.events.forms;
        let wakes = |event| forms.is_unwound(event) && (forms.is_steady(event) || !samples_readers);
        let hastened = signals::allow_waking()
            .and_then(|signal| self.events.set.signal_samples(signal, self.readers.pin(), wakes));
        _ = hastened.inspect_err(|error| {
            self.plan.verbosity.note(format_args!(
                "many stacks will lack the frames of their interpreter: cannot wake the readers: {error}"
            ))
        });
    }
}
