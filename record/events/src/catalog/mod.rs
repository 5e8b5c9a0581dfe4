//! The events that a machine has: the generic ones, those of the PMUs in sysfs, and tracepoints.

pub mod generic;
mod pmu;
pub(crate) mod probes;
mod tracefs;
mod vendor;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use perfpipe_common::text::{format_cpu_list, printable};
use perfpipe_common::{FeatureId, Features};
use perfpipe_system::processor;
pub use pmu::Pmu;
pub(crate) use pmu::config_index;
pub use tracefs::Tracefs;
pub use vendor::{FILES_VARIABLE, Vendor, VendorEvent};

use crate::spec::EventSpec;

/// What a machine can count. Names are looked up in it.
#[derive(Debug)]
pub struct Catalog {
    /// Sorted by name.
    pub pmus: Vec<Pmu>,
    /// Where tracefs may be mounted. It is looked for only if a tracepoint is wanted.
    tracefs_places: Vec<PathBuf>,
    vendor: OnceLock<Result<Vendor, String>>,
}

impl Catalog {
    /// `devices` holds a folder for each PMU. It knows no names of a processor's maker.
    pub fn new(devices: &Path, tracefs_places: Vec<PathBuf>) -> Catalog {
        let pmus = names_in(devices).into_iter().filter_map(|name| Pmu::read(devices, name)).collect();
        Catalog { pmus, tracefs_places, vendor: OnceLock::from(Ok(Vendor::default())) }
    }

    /// Lists the PMUs in `/sys`.
    pub fn of_this_machine() -> Catalog {
        let devices = processor::sysfs().join("bus/event_source/devices");
        Catalog { vendor: OnceLock::new(), ..Catalog::new(&devices, tracefs::places()) }
    }

    /// It is loaded when it is first wanted, which the kernel's own names never do.
    pub fn vendor(&self) -> Result<&Vendor> {
        let loaded =
            self.vendor.get_or_init(|| Vendor::load(&self.pmus).map_err(|error| format!("{error:#}")));
        loaded.as_ref().map_err(|error| anyhow!("{error}"))
    }

    /// The one with exactly this name.
    pub fn pmu(&self, name: &str) -> Option<&Pmu> {
        self.pmus.iter().find(|pmu| pmu.name == name)
    }

    /// The PMU of each kind of core, if there are several kinds.
    pub fn hybrid_pmus(&self) -> Vec<&Pmu> {
        let cores: Vec<_> = self.pmus.iter().filter(|pmu| pmu.is_core).collect();
        if cores.len() > 1 { cores } else { Vec::new() }
    }

    /// The error says how to mount it, or how to get at it.
    pub fn tracefs(&self) -> Result<Tracefs> {
        Tracefs::find(&self.tracefs_places)
    }

    /// The sections of a recording's header that come from sysfs and tracefs.
    pub fn sections(&self, events: &[EventSpec]) -> Result<Features> {
        let mut features = Features::default();
        let tracepoints = || events.iter().filter_map(EventSpec::tracepoint);
        if tracepoints().next().is_some() {
            features.set_bytes(FeatureId::TRACING_DATA, &self.tracefs()?.section(tracepoints())?);
        }
        if !self.pmus.is_empty() {
            features.set(FeatureId::PMU_MAPPINGS, |out| {
                out.u32(self.pmus.len() as u32);
                self.pmus.iter().for_each(|pmu| _ = out.u32(pmu.kind).counted_string(pmu.name.as_bytes()));
            });
        }
        let kinds = self.hybrid_pmus();
        if !kinds.is_empty() {
            features.set(FeatureId::HYBRID_TOPOLOGY, |out| {
                out.u32(kinds.len() as u32);
                for pmu in kinds {
                    out.counted_string(pmu.name.as_bytes())
                        .counted_string(format_cpu_list(pmu.cpus()).as_bytes());
                }
            });
        }
        // By this, readers tell a stack of calls that is full from one that is whole.
        let capacities =
            self.pmus.iter().filter(|pmu| pmu.is_core).filter_map(|pmu| pmu.text("caps/branches"));
        if let Some(capacity) = capacities.max_by_key(|capacity| capacity.parse::<u32>().ok()) {
            features.set(FeatureId::CPU_PMU_CAPS, |out| {
                out.u32(1).counted_string(b"branches").counted_string(capacity.as_bytes());
            });
        }
        Ok(features)
    }
}

/// The sorted names in a folder. One that cannot be read has none.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The user's text, for a message.
pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(text.as_bytes()))
}

/// The question to ask of a user who typed `wrong`, if one of `names` is close to it.
pub fn suggestion(wrong: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let wrong = wrong.to_ascii_lowercase();
    let distance = |name: &str| {
        let name = name.to_ascii_lowercase();
        // A tracepoint is often typed without its system, or with the wrong one.
        let last_part = |text: &'_ str| text.rsplit(':').next().unwrap_or_default().to_owned();
        let whole = strsim::osa_distance(&wrong, &name);
        whole.min(1 + strsim::osa_distance(&last_part(&wrong), &last_part(&name)))
    };
    let rated = names.into_iter().map(|name| (distance(name.as_ref()), name));
    let (distance, name) = rated.min_by_key(|rated| rated.0)?;
    (distance <= (wrong.len() / 3).min(3)).then(|| format!("did you mean {}?", quoted(name.as_ref())))
}

/// A decimal number, or a hexadecimal one after `0x`.
pub(crate) fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
