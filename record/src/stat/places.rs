//! What counts are added up by: nothing, CPUs, the parts of the machine that hold them, or threads.

use std::fs;

use anyhow::{Result, ensure};
use clap::Args;
use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, Tid};
use perfpipe_events::{ANY_CPU, Target};
use perfpipe_system::topology;

#[derive(Args, Debug)]
#[command(next_help_heading = "What to add up by")]
#[group(id = "per", multiple = true)]
pub struct AggregationArgs {
    /// Show each CPU, and each PMU of a kind that has several
    #[arg(short = 'A', long, alias = "no-merge")]
    no_aggr: bool,
    /// Show each core
    #[arg(long)]
    per_core: bool,
    /// Show each cluster of cores
    #[arg(long)]
    per_cluster: bool,
    /// Show each cache of this level, such as L2 [default: the last]
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, value_parser = level)]
    per_cache: Option<Option<i32>>,
    /// Show each die
    #[arg(long)]
    per_die: bool,
    /// Show each socket
    #[arg(long)]
    per_socket: bool,
    /// Show each NUMA node
    #[arg(long)]
    per_node: bool,
    /// Show each thread, with those that it starts later
    #[arg(long)]
    per_thread: bool,
}

fn level(text: &str) -> Result<i32, &'static str> {
    text.trim_start_matches(['l', 'L'])
        .parse()
        .ok()
        .filter(|level| (1..=4).contains(level))
        .ok_or("write L1, L2, L3 or L4")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Whole,
    Cpu,
    Core,
    Cluster,
    Cache(Option<i32>),
    Die,
    Socket,
    Node,
    Thread,
}

impl AggregationArgs {
    pub fn aggregation(&self) -> Aggregation {
        let chosen = [
            (self.per_thread, Aggregation::Thread),
            (self.per_core, Aggregation::Core),
            (self.per_cluster, Aggregation::Cluster),
            (self.per_cache.is_some(), Aggregation::Cache(self.per_cache.flatten())),
            (self.per_die, Aggregation::Die),
            (self.per_socket, Aggregation::Socket),
            (self.per_node, Aggregation::Node),
            (self.no_aggr, Aggregation::Cpu),
        ];
        chosen.into_iter().find(|choice| choice.0).map_or(Aggregation::Whole, |choice| choice.1)
    }
}

impl Aggregation {
    pub fn check(self, target: Option<&Target>) -> Result<()> {
        let is_of_cpus = matches!(target, Some(Target::Cpus(_)));
        match self {
            Aggregation::Whole | Aggregation::Cpu => {}
            Aggregation::Thread => ensure!(
                target.is_some() && !is_of_cpus,
                "--per-thread shows threads that run already: add -p or -t"
            ),
            _ => ensure!(is_of_cpus, "--per-{} counts whole CPUs: add -a or -C", self.key()),
        }
        Ok(())
    }

    /// As in JSON and in the flag.
    pub fn key(self) -> &'static str {
        match self {
            Aggregation::Whole | Aggregation::Cpu => "cpu",
            Aggregation::Core => "core",
            Aggregation::Cluster => "cluster",
            Aggregation::Cache(_) => "cache",
            Aggregation::Die => "die",
            Aggregation::Socket => "socket",
            Aggregation::Node => "node",
            Aggregation::Thread => "thread",
        }
    }

    /// Whether a line says how many counters it adds up.
    pub fn shows_counters(self) -> bool {
        !matches!(self, Aggregation::Whole | Aggregation::Cpu | Aggregation::Thread)
    }
}

/// One of the things that counts are added up by. The whole target has an empty label.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    order: [i32; 4],
    pub label: String,
}

/// Finds each place once. A thread's name is read then, while it still runs.
#[derive(Debug)]
pub struct Places {
    aggregation: Aggregation,
    known: HashMap<(Cpu, Option<Tid>), usize>,
    pub all: Vec<Place>,
}

impl Places {
    pub fn new(aggregation: Aggregation) -> Places {
        Places { aggregation, known: HashMap::default(), all: Vec::new() }
    }

    /// Its position in `all`.
    pub fn of(&mut self, cpu: Cpu, thread: Option<Tid>) -> usize {
        let key = if self.aggregation == Aggregation::Thread { (ANY_CPU, thread) } else { (cpu, None) };
        *self.known.entry(key).or_insert_with(|| {
            let place = locate(self.aggregation, key.0, key.1);
            // Threads are many, and no two share a place.
            let found = key.1.is_none().then(|| self.all.iter().position(|known| *known == place)).flatten();
            found.unwrap_or_else(|| {
                self.all.push(place);
                self.all.len() - 1
            })
        })
    }
}

fn locate(aggregation: Aggregation, cpu: Cpu, thread: Option<Tid>) -> Place {
    if let Some(tid) = thread {
        let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
        let label = format!("{}-{tid}", printable(name.strip_suffix(b"\n").unwrap_or(&name)));
        return Place { order: [tid.0, 0, 0, 0], label };
    }
    if aggregation == Aggregation::Whole || cpu == ANY_CPU {
        return Place::default();
    }
    let [socket, die, core] = topology::place(cpu);
    let in_die = |numbers: [i32; 2], name: String| {
        ([socket, die, numbers[0], numbers[1]], format!("S{socket}-D{die}{name}"))
    };
    let (order, label) = match aggregation {
        Aggregation::Core => in_die([core, 0], format!("-C{core}")),
        Aggregation::Cluster => {
            let cluster = topology::id(cpu, "cluster_id");
            in_die([cluster, 0], format!("-CLS{cluster}"))
        }
        Aggregation::Cache(level) => {
            let [level, id] = topology::cache(cpu, level).unwrap_or([level.unwrap_or(0), 0]);
            in_die([level, id], format!("-L{level}-ID{id}"))
        }
        Aggregation::Die => in_die([0, 0], String::new()),
        Aggregation::Socket => ([socket, 0, 0, 0], format!("S{socket}")),
        Aggregation::Node => {
            let node =
                topology::nodes().into_iter().find(|node| node.1.contains(&cpu)).map_or(0, |node| node.0);
            ([node as i32, 0, 0, 0], format!("N{node}"))
        }
        _ => ([cpu.0 as i32, 0, 0, 0], format!("CPU{cpu}")),
    };
    Place { order, label }
}
