//! What formulas ask about the machine, by perf's names and by Intel's, in small letters.

use std::collections::BTreeSet;
use std::fs;

use perfpipe_events::catalog::Catalog;
use perfpipe_system::{processor, topology};

/// The nanoseconds in one of its units, if the name is for the time that has passed.
pub fn unit_of_duration(name: &str) -> Option<f64> {
    match name {
        "duration_time" | "durationtimeinseconds" => Some(1e9),
        "durationtimeinmilliseconds" => Some(1e6),
        _ => None,
    }
}

pub fn value(name: &str, catalog: &Catalog, pmu: Option<&str>, counts_all_cpus: bool) -> Option<f64> {
    let distinct = |depth: usize| {
        BTreeSet::from_iter(topology::online().into_iter().map(|cpu| topology::place(cpu)[..depth].to_vec()))
            .len() as f64
    };
    let has_siblings = || {
        fs::read_to_string(processor::sysfs().join("devices/system/cpu/smt/active"))
            .is_ok_and(|text| text.trim() == "1")
    };
    let pmus = |name| catalog.pmus.iter().filter(|pmu| pmu.is_one_of(name)).count() as f64;
    Some(match name {
        "smt_on" | "hyperthreading_on" => has_siblings().into(),
        "threads_per_core" => 1.0 + f64::from(has_siblings()),
        "core_wide" | "target_cpu" => counts_all_cpus.into(),
        "num_cpus" | "num_cpus_online" | "system.sockets[0].cpus.count * system.socket_count" => {
            topology::online().len() as f64
        }
        "num_packages" | "socket_count" => distinct(1),
        "num_dies" => distinct(2),
        "num_cores" => distinct(3),
        "cores_per_socket" => distinct(3) / distinct(1),
        "chas_per_socket" => pmus("uncore_cha"),
        "has_pmem" => processor::sysfs().join("firmware/acpi/tables/NFIT").exists().into(),
        "system_tsc_freq" => processor::time_stamp_frequency()?,
        "slots" => {
            let own =
                catalog.pmus.iter().find(|own| own.is_core && pmu.is_none_or(|name| name == own.name))?;
            own.hexadecimal("caps/slots").filter(|&slots| slots > 0)?.into()
        }
        // Intel names some constants by their values.
        number => number.parse().ok()?,
    })
}
