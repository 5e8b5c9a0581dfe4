//! Boots the emulated machines in which whole systems, and programs for aarch64, are recorded.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use crate::{Scratch, Tool, needs};

/// The first boot may also download a kernel.
const PATIENCE: Duration = Duration::from_secs(800);

/// The files that a script left behind in the guest, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

enum Machine {
    X86_64,
    Aarch64,
}

/// A script of `programs` that runs once, for all the tests that judge its files.
pub struct Guest {
    machine: Machine,
    script: &'static str,
    /// Sources in `programs`, and names on the PATH. perfpipe's stages come along anyway.
    programs: &'static [&'static str],
    files: OnceLock<Option<Files>>,
}

impl Guest {
    /// The x86_64 guest, with 8 CPUs in 2 nodes.
    pub const fn new(script: &'static str, programs: &'static [&'static str]) -> Guest {
        Guest { machine: Machine::X86_64, script, programs, files: OnceLock::new() }
    }

    /// The aarch64 guest, which has a PMU. Of the stages it has only the recorder.
    pub const fn of_aarch64(script: &'static str, programs: &'static [&'static str]) -> Guest {
        Guest { machine: Machine::Aarch64, script, programs, files: OnceLock::new() }
    }

    /// Boots the guest unless a test has done so. `None` if the test is to be skipped.
    pub fn files(&self) -> Option<&Files> {
        let (launcher, stages) = match self.machine {
            _ if !needs::debian() => return None,
            Machine::X86_64 if !needs::x86_64() => return None,
            Machine::X86_64 => ("run-in-vm", Tool::perfpipe().path().parent()?.to_owned()),
            Machine::Aarch64 => ("run-in-arm-vm", needs::aarch64_stages()?),
        };
        // A failure is remembered too, or each test would boot again.
        let files = self.files.get_or_init(|| std::panic::catch_unwind(|| self.boot(launcher, &stages)).ok());
        Some(files.as_ref().expect("the guest failed: the first test that needed it shows why"))
    }

    fn boot(&self, launcher: &str, stages: &Path) -> Files {
        let (built, results) = (Scratch::new(), Scratch::new());
        let (sources, installed): (Vec<&str>, Vec<&str>) =
            self.programs.iter().partition(|name| name.contains('.'));
        let (build, strip, names): (fn(&Scratch, &str), _, _) = match self.machine {
            Machine::X86_64 => {
                (Scratch::build, "strip", "perfpipe perfpipe-record perfpipe-synth perfpipe-merge")
            }
            Machine::Aarch64 => (Scratch::build_for_aarch64, "aarch64-linux-gnu-strip", "perfpipe-record"),
        };
        sources.iter().for_each(|source| build(&built, source));
        for stage in names.split(' ') {
            built.job(strip, "-o").arg(stage).arg(stages.join(stage)).succeeds();
        }
        // Jobs have a home of their own, and the kernel is to be downloaded only once.
        let usual_cache = || env::home_dir().expect("the user has a home").join(".cache").into();
        let cache = env::var_os("XDG_CACHE_HOME").unwrap_or_else(usual_cache);
        let launcher = format!("{}/machines/{launcher}", env!("CARGO_MANIFEST_DIR"));
        let job = built.job(launcher, "").env("XDG_CACHE_HOME", cache).patience(PATIENCE);
        let job =
            job.arg(format!("{}/programs/{}", env!("CARGO_MANIFEST_DIR"), self.script)).arg(results.folder());
        let job = built.files().iter().fold(job, |job, name| job.arg(built.path(name)));
        let outcome = job.args(&installed.join(" ")).run();
        assert!(outcome.status.success(), "{outcome}{}", outcome.text());
        results.files().into_iter().map(|name| (name.clone(), results.read(&name))).collect()
    }
}

/// A folder with the guest's `kallsyms`, and as `perf.data` what `PROFILER TOOL record` recorded there. Both are
/// as `programs/kernel_tools.sh` names them. A run is slow, so `PERFPIPE_GUEST_FILES` may name a folder that has them.
pub fn kernel_recording(profiler: &str, tool: &str) -> Option<Scratch> {
    static GUEST: Guest = Guest::new("kernel_tools.sh", &["busy_kernel.c", "perf"]);
    let scratch = Scratch::new();
    for (name, source) in
        [("kallsyms", &format!("{profiler}-kallsyms")), ("perf.data", &format!("{profiler}-{tool}.data"))]
    {
        match needs::path_in("PERFPIPE_GUEST_FILES") {
            Some(folder) => {
                scratch.write(name, std::fs::read(folder.join(source)).expect("the folder has the file"))
            }
            None => scratch.write(name, GUEST.files()?.get(source).expect("the guest made the file")),
        }
    }
    Some(scratch)
}
