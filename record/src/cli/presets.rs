//! `--preset`: the tracepoints that each of the kernel tools reads.

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use perfpipe_events::catalog::{Catalog, Tracefs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Preset {
    Sched,
    Lock,
    Slab,
    Page,
    Irq,
    Softirq,
    Workqueue,
    Trace,
}

/// Tracepoints of one system. Of `a|b` the first that the kernel has is taken, and it may lack one that ends in `?`.
struct Recipe {
    system: &'static str,
    names: &'static str,
    /// What a kernel needs to have them.
    needs: &'static str,
}

impl Preset {
    fn recipe(self) -> Recipe {
        const FOR_TRACEPOINTS: &str = "a kernel built with CONFIG_EVENT_TRACING";
        let (system, names, needs) = match self {
            Preset::Sched => (
                "sched",
                "sched_switch sched_stat_runtime sched_process_fork sched_wakeup_new sched_migrate_task \
                 sched_waking|sched_wakeup sched_stat_wait? sched_stat_sleep? sched_stat_iowait?",
                FOR_TRACEPOINTS,
            ),
            Preset::Lock => ("lock", "contention_begin contention_end", "Linux 5.19 or later"),
            Preset::Slab => (
                "kmem",
                "kmalloc kfree kmem_cache_alloc kmem_cache_free kmalloc_node? kmem_cache_alloc_node?",
                FOR_TRACEPOINTS,
            ),
            Preset::Page => ("kmem", "mm_page_alloc mm_page_free", FOR_TRACEPOINTS),
            Preset::Irq => ("irq", "irq_handler_entry irq_handler_exit", FOR_TRACEPOINTS),
            Preset::Softirq => ("irq", "softirq_raise softirq_entry softirq_exit", FOR_TRACEPOINTS),
            Preset::Workqueue => (
                "workqueue",
                "workqueue_activate_work workqueue_execute_start workqueue_execute_end",
                FOR_TRACEPOINTS,
            ),
            Preset::Trace => {
                ("raw_syscalls", "sys_enter sys_exit", "a kernel built with CONFIG_FTRACE_SYSCALLS")
            }
        };
        Recipe { system, names, needs }
    }

    /// Whether a command only sets how long to record, as with perf's tool.
    pub fn records_whole_system(self) -> bool {
        !matches!(self, Preset::Lock | Preset::Trace)
    }

    /// Whether the tool finds its callers in call chains.
    pub fn needs_call_chains(self) -> bool {
        matches!(self, Preset::Lock | Preset::Page)
    }
}

impl Recipe {
    fn events(&self, tracefs: &Tracefs) -> Result<Vec<String>> {
        let Recipe { system, names, needs } = self;
        let event = |entry: &str| {
            let choices = || entry.trim_end_matches('?').split('|');
            match choices().find(|name| tracefs.has(system, name)) {
                // The tools pair events, so none may be skipped, whatever -F or -c ask of other events.
                Some(name) => Some(Ok(format!("{system}:{name}/period=1/"))),
                None if entry.ends_with('?') => None,
                None => Some(Err(anyhow!(
                    "this kernel lacks the tracepoint `{system}:{}`: record on {needs}",
                    choices().next()?
                ))),
            }
        };
        names.split(' ').filter_map(event).collect()
    }
}

/// The events of all the presets, as `-e` takes them.
pub fn event_list(presets: &[Preset], catalog: &Catalog) -> Result<String> {
    let (tracefs, mut presets) = (catalog.tracefs()?, presets.to_vec());
    presets.sort_unstable();
    presets.dedup();
    let events = presets.iter().map(|preset| preset.recipe().events(&tracefs));
    Ok(events.collect::<Result<Vec<_>>>()?.concat().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Machine;

    #[test]
    fn a_recipe_takes_what_the_kernel_has() {
        let machine = Machine::with_one_kind_of_core();
        let recipe =
            Recipe { system: "sched", names: "sched_waking|sched_wakeup rare? sched_switch?", needs: "" };
        let events = recipe.events(&machine.catalog().tracefs().unwrap()).unwrap();
        assert_eq!(events, ["sched:sched_wakeup/period=1/", "sched:sched_switch/period=1/"]);
    }

    #[test]
    fn what_is_missing_is_named_with_its_fix() {
        let machine = Machine::with_one_kind_of_core();
        let refusal = || event_list(&[Preset::Lock], &machine.catalog()).unwrap_err().to_string();
        assert!(refusal().contains("`lock:contention_begin`: record on Linux 5.19"), "{}", refusal());
        machine.remove("tracing");
        assert!(refusal().contains("mount -t tracefs"), "{}", refusal());
    }
}
