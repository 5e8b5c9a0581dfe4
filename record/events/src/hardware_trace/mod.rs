//! The event `cs_etm`: the trace of every branch, from the CoreSight units of Arm processors.

pub mod filter;
mod units;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::coresight::{CONFIG_TIMESTAMPS, Header, PMU, Unit};
use perfpipe_common::{Cpu, EventIndex};
use units::Options;

use crate::catalog::{Catalog, Pmu, quoted};
use crate::kernel::ANY_CPU;
use crate::spec::{Counter, EventSpec, Membership};

pub const NO_PMU: &str = "this machine has no `cs_etm`, which takes an Arm processor whose firmware describes \
    its CoreSight units, and is not shown to virtual machines: on such a machine, use a kernel built with \
    CONFIG_CORESIGHT, and `sudo modprobe -a coresight-etm4x coresight-tmc coresight-trbe`";
/// The config whose lower half names the sink.
const SINK_CONFIG: usize = 2;
const SINK_MASK: u64 = u32::MAX as u64;

/// The event that takes hardware trace, and how it sets the units up.
#[derive(Clone, Debug)]
pub struct HardwareTrace {
    /// Its position among the selected events.
    pub event: EventIndex,
    /// Every unit of the machine, as the event will set it up.
    units: Vec<Unit>,
    /// Whether the units write times into the trace.
    pub has_timestamps: bool,
}

impl HardwareTrace {
    /// Completes the config of the event among `specs` that traces, if there is one.
    pub fn prepare(
        catalog: &Catalog,
        specs: &mut [EventSpec],
        per_thread: bool,
    ) -> Result<Option<HardwareTrace>> {
        let mut found = (0..).map(EventIndex).zip(specs).filter(|(_, spec)| spec.is_hardware_trace());
        let Some((event, spec)) = found.next() else { return Ok(None) };
        ensure!(found.next().is_none(), "a CPU has one trace unit: name `{PMU}` only once");
        check_shape(spec)?;
        let pmu = catalog.pmu(PMU).context(NO_PMU)?;
        let mut units = units::read_all(pmu);
        ensure!(
            !units.is_empty(),
            "`{PMU}` has the trace unit of no CPU: `sudo modprobe coresight-etm4x`, or `coresight-etm3x` on \
             32-bit Arm, and see what `dmesg` says of it"
        );
        if let Some((term, cpu)) = Options::of(pmu, &spec.counter).first_lacking(&units) {
            bail!("the trace unit of CPU {cpu} cannot do `{term}`: leave the term out");
        }
        // HardwareTrace that follows one thread needs no marks of whose it is, nor of its order.
        if !per_thread {
            add_if_possible("timestamp", pmu, &units, spec);
            add_if_possible("contextid", pmu, &units, spec);
        }
        let options = Options::of(pmu, &spec.counter);
        units.iter_mut().for_each(|unit| options.configure(unit));
        spec.counter.cpus = Some(units.iter().map(|unit| unit.cpu).collect());
        Ok(Some(HardwareTrace { event, units, has_timestamps: options.timestamps }))
    }

    /// Whether this CPU can be traced.
    pub fn has_unit_on(&self, cpu: Cpu) -> bool {
        self.units.binary_search_by_key(&cpu, |unit| unit.cpu).is_ok()
    }

    /// What a decoder must know of the units on `cpus`. `release` is the kernel's, and `pmu` the attr's type.
    pub fn header(&self, pmu: u32, cpus: &[Cpu], release: &[u8], is_snapshot: bool) -> Header {
        let is_wanted = |unit: &&Unit| cpus.contains(&unit.cpu) || cpus.contains(&ANY_CPU);
        Header {
            version: if has_fixed_ids(release) { 1 } else { 2 },
            pmu,
            is_snapshot,
            units: self.units.iter().filter(is_wanted).copied().collect(),
        }
    }

    /// The config to store. Newer kernels have moved `timestamp`, and decoders look for it in its old place.
    pub fn stored_config(&self, config: u64) -> u64 {
        if self.has_timestamps { config | CONFIG_TIMESTAMPS } else { config }
    }
}

/// Carries out the term `@NAME`.
pub fn choose_sink(pmu: &Pmu, name: &str, counter: &mut Counter) -> Result<()> {
    let sinks = pmu.names_in("sinks");
    ensure!(!sinks.is_empty(), "this machine has no sink: `sudo modprobe -a coresight-tmc coresight-trbe`");
    ensure!(
        sinks.iter().any(|sink| sink == name),
        "there is no sink {}: choose from {}, or write {PMU}// to let the kernel choose",
        quoted(name),
        sinks.join(", ")
    );
    let id = pmu.hexadecimal(&format!("sinks/{name}")).with_context(|| {
        format!("sysfs gives no id for the sink {}: write {PMU}// to let the kernel choose", quoted(name))
    })?;
    counter.configs[SINK_CONFIG] = counter.configs[SINK_CONFIG] & !SINK_MASK | u64::from(id);
    Ok(())
}

fn check_shape(spec: &EventSpec) -> Result<()> {
    let own = &spec.overrides;
    ensure!(spec.membership == Membership::Alone, "`{PMU}` cannot be in a group: name it outside the braces");
    ensure!(
        own.rate.is_none() && own.call_graph.is_none() && own.max_stack.is_none() && own.branches.is_none(),
        "`{PMU}` takes no samples, so it has no period, freq, call-graph, max-stack or branch_type: leave the \
         term out, and choose the samples with --itrace when you read the recording"
    );
    match "pPS".chars().find(|&letter| spec.has(letter)) {
        Some(letter) => bail!("`{PMU}` takes no samples, so `{letter}` means nothing to it: leave it out"),
        None => Ok(()),
    }
}

/// Turns a field on, unless the user has set it or one of its variants, or some unit lacks it.
fn add_if_possible(field: &str, pmu: &Pmu, units: &[Unit], spec: &mut EventSpec) {
    let is_chosen = spec.overrides.fields.iter().any(|own| own.starts_with(field) || own == "config");
    let mut counter = spec.counter.clone();
    if !is_chosen
        && pmu.set_field(field, 1, &mut counter).is_ok()
        && Options::of(pmu, &counter).first_lacking(units).is_none()
    {
        spec.counter = counter;
    }
}

/// From Linux 6.3 on, the kernel hands out trace ids and reports them in records. Version 2 of the header
/// keeps decoders away that would go by the fixed ones.
fn has_fixed_ids(release: &[u8]) -> bool {
    let release = String::from_utf8_lossy(release);
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (6, 3))
}
