//! Rebuilds callchains from the calls and returns that were traced.
//!
//! A chain lacks the callers from before its thread's trace began. Where the trace goes on in a place that
//! the chain does not explain, the chain starts again, so that it may be short but is not wrong.

use foldhash::HashMap;
use perfpipe_common::VirtAddr;

use crate::step::{Ending, Range};

/// Above this, the outer half is dropped.
const MOST_CALLS: usize = 8192;

/// The open calls of each thread at each level of privilege, which `K` tells apart.
#[derive(Debug)]
pub struct CallStacks<K> {
    running: Option<(K, CallStack)>,
    others: HashMap<K, CallStack>,
}

#[derive(Debug, Default)]
struct CallStack {
    /// Return addresses, outermost first.
    calls: Vec<VirtAddr>,
    last: Option<Range>,
}

impl<K> Default for CallStacks<K> {
    fn default() -> Self {
        CallStacks { running: None, others: HashMap::default() }
    }
}

impl<K: Copy + Eq + std::hash::Hash> CallStacks<K> {
    /// `is_unbroken` says that nothing ran between the CPU's last range and this one.
    pub fn enter(&mut self, key: K, range: &Range, is_unbroken: bool) {
        let other = self.running.take_if(|(running, _)| *running != key);
        let is_unbroken = is_unbroken && self.running.is_some();
        self.others.extend(other);
        let (_, stack) =
            self.running.get_or_insert_with(|| (key, self.others.remove(&key).unwrap_or_default()));
        stack.enter(range, is_unbroken);
    }

    /// The return addresses of the range that was entered last, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = VirtAddr> {
        self.running.iter().flat_map(|(_, stack)| stack.calls.iter().rev().copied())
    }
}

impl CallStack {
    fn enter(&mut self, range: &Range, is_unbroken: bool) {
        let Some(last) = self.last.replace(*range) else { return };
        match last.last {
            // After an interrupt or a system call, a thread goes on where it was.
            _ if !last.is_taken && (is_unbroken || range.start == last.end()) => {}
            Ending::Call if last.is_taken && is_unbroken => self.push(last.end()),
            // The function that was called is not in the trace.
            Ending::Call if range.start == last.end() => {}
            Ending::Jump | Ending::ConditionalJump if is_unbroken => {}
            // A table of jumps or a stub, unless it is how this code returns.
            Ending::IndirectJump if is_unbroken => _ = self.calls.pop_if(|top| *top == range.start),
            _ => self.calls.truncate(self.calls.iter().rposition(|&call| call == range.start).unwrap_or(0)),
        }
    }

    fn push(&mut self, call: VirtAddr) {
        if self.calls.len() == MOST_CALLS {
            self.calls.drain(..MOST_CALLS / 2);
        }
        self.calls.push(call);
    }
}
