//! The callchains of switches as text, without the scheduler's own frames.

use foldhash::HashMap;

use crate::analysis::{Site, StackId, Stacks};
use crate::interner::Interner;

const SCHEDULER_FRAMES: [&str; 3] = ["schedule", "__schedule", "preempt_schedule"];

/// perf allows for the two frames of the scheduler that most switches have.
pub fn depth_for(max_stack: usize) -> usize {
    max_stack.saturating_add(2)
}

/// Callchains that read the same have one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChainId(u32);

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    pub text: String,
    pub json: serde_json::Value,
    pub json_text: String,
}

#[derive(Debug, Default)]
pub struct Callchains {
    known: HashMap<StackId, ChainId>,
    chains: Interner<Chain>,
}

impl Callchains {
    #[inline]
    pub fn of(&mut self, stack: StackId, stacks: &Stacks) -> ChainId {
        *self.known.entry(stack).or_insert_with(|| {
            let frames: Vec<String> = stacks.sites(stack).flat_map(frames).collect();
            let (text, json) = (frames.join(" <- "), serde_json::Value::from(frames));
            ChainId(self.chains.intern(Chain { text, json_text: json.to_string(), json }))
        })
    }

    #[inline]
    pub fn get(&self, id: ChainId) -> &Chain {
        &self.chains.values()[id.0 as usize]
    }
}

fn frames(site: &Site) -> Vec<String> {
    let name = site.name().unwrap_or("[unknown]");
    if site.is_kernel() && SCHEDULER_FRAMES.contains(&name) {
        return Vec::new();
    }
    site.inlined.iter().map(|name| format!("{name} (inlined)")).chain([name.to_owned()]).collect()
}
