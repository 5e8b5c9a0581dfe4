//! Callchains as text for one line, without the frames that all of a tool's events have.

use foldhash::HashMap;
use perfpipe_engine::{Interner, StackId};

use crate::{Names, Site};

/// perf allows for two frames that are left out.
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

#[derive(Debug)]
pub struct Callchains {
    left_out: &'static [&'static str],
    known: HashMap<StackId, ChainId>,
    chains: Interner<Chain>,
}

impl Callchains {
    /// `left_out` names functions of the kernel.
    pub fn without(left_out: &'static [&'static str]) -> Callchains {
        Callchains { left_out, known: HashMap::default(), chains: Interner::default() }
    }

    #[inline]
    pub fn of(&mut self, stack: StackId, names: &Names<'_>) -> ChainId {
        *self.known.entry(stack).or_insert_with(|| {
            let frames: Vec<String> =
                names.sites(stack).flat_map(|site| frames(&site, self.left_out)).collect();
            let (text, json) = (frames.join(" <- "), serde_json::Value::from(frames));
            ChainId(self.chains.intern(Chain { text, json_text: json.to_string(), json }))
        })
    }

    #[inline]
    pub fn get(&self, id: ChainId) -> &Chain {
        &self.chains.values()[id.0 as usize]
    }
}

fn frames(site: &Site<'_>, left_out: &[&str]) -> Vec<String> {
    let name = site.name().unwrap_or("[unknown]");
    if site.is_kernel() && left_out.contains(&name) {
        return Vec::new();
    }
    site.inlined.iter().map(|name| format!("{name} (inlined)")).chain([name.to_owned()]).collect()
}
