//! The feature sections that say which machine, and which boot of it, a part was made on.

use std::os::unix::ffi::OsStringExt;
use std::{env, fs};

use perfpipe_common::{BuildId, FeatureId, Features};

use crate::processor::{self, ProcessorId};
use crate::{secrets, topology};

/// Readers parse the leading number to learn what the file can be trusted for.
const VERSION: &str = concat!("6.1.perfpipe-", env!("CARGO_PKG_VERSION"));

/// Describes this machine and this process's command line. What cannot be read is left out.
pub fn features() -> Features {
    let mut features = Features::default();
    let names = rustix::system::uname();
    let boot_id = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    features.set_host(names.nodename().to_bytes(), boot_id.trim_ascii());
    features.set_string(FeatureId::OSRELEASE, names.release().to_bytes());
    features.set_string(FeatureId::ARCH, names.machine().to_bytes());
    features.set_string(FeatureId::VERSION, VERSION.as_bytes());
    features.set_command_line(&secrets::masked(env::args_os().map(OsStringExt::into_vec)));

    let memory = rustix::system::sysinfo();
    let kilobytes = u128::from(memory.totalram) * u128::from(memory.mem_unit) / 1024;
    features.set(FeatureId::TOTAL_MEM, |out| _ = out.u64(kilobytes as u64));

    ProcessorId::of(0).inspect(|id| features.set_string(FeatureId::CPUID, id.text().as_bytes()));
    processor::brand().inspect(|brand| features.set_string(FeatureId::CPUDESC, brand.as_bytes()));
    topology::describe(&mut features);
    features
}

/// The build id of the running kernel.
pub fn kernel_build_id() -> Option<BuildId> {
    BuildId::of_notes(&fs::read("/sys/kernel/notes").ok()?)
}
