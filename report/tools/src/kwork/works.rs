//! Numbers and names each work: one handler of one source, on one CPU.

use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, VirtAddr};
use serde_json::{Value, json};

use super::Options;
use super::events::{Class, Event, Handler, Source};
use crate::{Names, Occurrence};

/// In the order of their first begins.
#[derive(Clone, Copy, Debug)]
pub struct WorkId(pub usize);

#[derive(Debug)]
pub struct Work {
    pub class: Class,
    pub cpu: Cpu,
    pub source: Source,
    /// Of the driver, the softirq or the function.
    pub name: Option<String>,
    /// As perf shows it.
    pub label: String,
    /// Whether it passes the filters.
    pub is_shown: bool,
}

impl Work {
    /// The keys that a row and a line have in common.
    pub fn json(&self) -> Value {
        let Work { class, cpu, source: Source(source), name, label, .. } = self;
        let mut keys = json!({"type": class.name(), "label": label, "name": name, "cpu": cpu.0});
        match class {
            Class::Workqueue => keys["address"] = json!(format!("{source:#x}")),
            _ => keys["number"] = json!(source),
        }
        keys
    }
}

#[derive(Debug, Default)]
pub struct Works {
    pub softirq_names: Vec<(Source, String)>,
    ids: HashMap<(Class, Cpu, Source, Handler), WorkId>,
    functions: HashMap<VirtAddr, Option<String>>,
    /// By their ids.
    pub all: Vec<Work>,
}

impl Works {
    #[inline]
    pub fn find(
        &mut self,
        at: &Occurrence<Event>,
        begin: &Event,
        options: &Options,
        names: &Names<'_>,
    ) -> WorkId {
        let (class, cpu, source) = (begin.class, at.cpu.unwrap_or_default(), begin.source);
        *self.ids.entry((class, cpu, source, begin.handler.clone())).or_insert_with(|| {
            let name = match &begin.handler {
                Handler::Unstated => {
                    self.softirq_names.iter().find(|known| known.0 == source).map(|known| known.1.clone())
                }
                Handler::Driver(name) => Some(printable(name).into_owned()),
                &Handler::Function(address) => {
                    let look_up = || names.kernel_symbol(address, at.moment).map(|(name, _)| name);
                    self.functions.entry(address).or_insert_with(look_up).clone()
                }
            };
            let known = name.as_deref().unwrap_or("[unknown]");
            let label = match class {
                Class::Irq => format!("{known}:{}", source.0),
                Class::Softirq => format!("(s){known}:{}", source.0),
                Class::Workqueue if name.is_some() => format!("(w){known}"),
                Class::Workqueue => format!("(w){:#x}", source.0),
            };
            let has_name = |wanted: &String| name.as_ref() == Some(wanted) || label == *wanted;
            let is_shown = options.cpus.admits(Some(cpu)) && options.name.as_ref().is_none_or(has_name);
            self.all.push(Work { class, cpu, source, name, label, is_shown });
            WorkId(self.all.len() - 1)
        })
    }

    /// How many functions have no name, so that their work items go by their address.
    pub fn nameless(&self) -> u64 {
        self.functions.values().filter(|name| name.is_none()).count() as u64
    }
}
