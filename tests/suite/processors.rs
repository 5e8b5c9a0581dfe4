//! Processors that this machine is not: a sysfs like theirs, and made-up counters, for perfpipe and for the newer perf.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use perfpipe_tests::{Job, Scratch, Tool, needs};

const OF_INTEL: &str = "event=config:0-7 umask=config:8-15 edge=config:18 pc=config:19 any=config:21 inv=config:23 \
    cmask=config:24-31 in_tx=config:32 in_tx_cp=config:33 offcore_rsp=config1:0-63 ldlat=config1:0-15 frontend=config1:0-23";
const OF_AMD: &str =
    "event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31";
const OF_ARM: &str = "event=config:0-15 long=config1:0";

const SKYLAKE: &str = "topdown-slots-issued=event=0xe,umask=1";
const ICE_LAKE: &str = "slots=event=0,umask=4 topdown-retiring=event=0,umask=0x80 topdown-bad-spec=event=0,umask=0x81 \
    topdown-fe-bound=event=0,umask=0x82 topdown-be-bound=event=0,umask=0x83";
const GOLDEN_COVE: &str = "slots=event=0,umask=4 topdown-retiring=event=0,umask=0x80 topdown-bad-spec=event=0,umask=0x81 \
    topdown-fe-bound=event=0,umask=0x82 topdown-be-bound=event=0,umask=0x83 topdown-heavy-ops=event=0,umask=0x84 \
    topdown-br-mispredict=event=0,umask=0x85 topdown-fetch-lat=event=0,umask=0x86 topdown-mem-bound=event=0,umask=0x87";
const NEOVERSE: &str = "cpu_cycles=event=0x11 br_mis_pred=event=0x10 op_retired=event=0x3a op_spec=event=0x3b \
    stall_slot_backend=event=0x3d stall_slot_frontend=event=0x3e stall_slot=event=0x3f";

#[derive(Clone, Copy)]
pub struct Processor {
    /// As libpfm4 calls it.
    pub name: &'static str,
    id: &'static str,
    /// The events that the kernel itself names.
    aliases: &'static str,
}

pub const SKYLAKE_SERVER: Processor = Processor { name: "skx", id: "GenuineIntel-6-55-4", aliases: SKYLAKE };
pub const ICE_LAKE_SERVER: Processor =
    Processor { name: "icx", id: "GenuineIntel-6-6A-6", aliases: ICE_LAKE };
pub const SAPPHIRE_RAPIDS: Processor =
    Processor { name: "spr", id: "GenuineIntel-6-8F-8", aliases: GOLDEN_COVE };
pub const GRANITE_RAPIDS: Processor =
    Processor { name: "gnr", id: "GenuineIntel-6-AD-1", aliases: GOLDEN_COVE };
pub const ZEN_4: Processor = Processor { name: "amd64_fam19h_zen4", id: "AuthenticAMD-25-11-1", aliases: "" };
pub const ZEN_5: Processor = Processor { name: "amd64_fam1ah_zen5", id: "AuthenticAMD-26-2-1", aliases: "" };
pub const NEOVERSE_V1: Processor = Processor { name: "arm_v1", id: "0x00000000410fd400", aliases: NEOVERSE };
pub const NEOVERSE_N2: Processor = Processor { name: "arm_n2", id: "0x00000000410fd490", aliases: NEOVERSE };
pub const NEOVERSE_V2: Processor = Processor { name: "arm_v2", id: "0x00000000410fd4f0", aliases: NEOVERSE };

/// A folder that looks like a machine with one processor.
pub struct Machine {
    pub scratch: Scratch,
    processor: Processor,
}

impl Machine {
    pub fn with(processor: Processor) -> Option<Machine> {
        let machine = Machine { scratch: Scratch::new(), processor };
        let (is_arm, scratch) = (machine.is_arm(), &machine.scratch);
        needs::x86_64().then_some(())?;
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/made_up_counters.c");
        let compiler = if is_arm { "aarch64-linux-gnu-gcc" } else { "cc" };
        scratch.job(compiler, "-shared -fPIC -O1 -o counters.so").arg(source).succeeds();
        let libpfm = needs::fetched(if is_arm { "PERFPIPE_AARCH64_LIBPFM" } else { "PERFPIPE_LIBPFM" })?;
        symlink(libpfm.join("libpfm.so.4"), scratch.path("libpfm.so.4")).unwrap();
        fs::create_dir_all(scratch.path("sys/devices")).unwrap();
        symlink("/sys/devices/system", scratch.path("sys/devices/system")).unwrap();
        machine.add_pmu("software", "type=1", "", "");
        let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
        match processor.id.as_bytes()[0] {
            b'G' => machine.add_pmu("cpu", "type=4", OF_INTEL, processor.aliases),
            b'A' => machine.add_pmu("cpu", "type=4", OF_AMD, processor.aliases),
            _ => {
                let files = format!(
                    "type=8 caps/slots={:#x} cpus={online}",
                    if processor.name == "arm_n2" { 5 } else { 8 }
                );
                machine.add_pmu("armv8_pmuv3_0", &files, OF_ARM, processor.aliases);
            }
        }
        Some(machine)
    }

    /// Each list has entries of the form `FILE=TEXT`.
    pub fn add_pmu(&self, name: &str, files: &str, format: &str, events: &str) {
        for (folder, list) in [("", files), ("format", format), ("events", events)] {
            for (file, text) in list.split_whitespace().map(|entry| entry.split_once('=').unwrap()) {
                let path =
                    self.scratch.path("sys/bus/event_source/devices").join(name).join(folder).join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{text}\n")).unwrap();
            }
        }
    }

    fn is_arm(&self) -> bool {
        self.processor.id.starts_with("0x")
    }

    fn on_it(&self, job: Job, arguments: &str) -> Job {
        let job = job.env("SYSFS_PATH", self.scratch.path("sys")).env("PERF_CPUID", self.processor.id);
        let job =
            job.env("LIBPFM_FORCE_PMU", self.processor.name).env("LD_LIBRARY_PATH", self.scratch.folder());
        let preload = if self.is_arm() { "GUEST_PRELOAD" } else { "LD_PRELOAD" };
        job.env(preload, self.scratch.path("counters.so")).args(arguments)
    }

    pub fn perfpipe(&self, arguments: &str) -> Option<Job> {
        if !self.is_arm() {
            return Some(self.on_it(self.scratch.perfpipe(""), arguments));
        }
        let emulator =
            self.scratch.job("qemu-aarch64", "-L /usr/aarch64-linux-gnu -E LD_PRELOAD=./counters.so");
        Some(self.on_it(
            emulator.arg(needs::aarch64_stages()?.join("perfpipe-record")),
            &format!("--as-{arguments}"),
        ))
    }

    pub fn perf(&self, arguments: &str) -> Option<Job> {
        let perf = match self.is_arm() {
            true => needs::fetched("PERFPIPE_AARCH64_PERF")?,
            false => Tool::new_perf()?.path().to_owned(),
        };
        Some(self.on_it(self.scratch.job(perf, ""), arguments))
    }
}

/// The fields of each line of `stat -x ';'`, on the counts that `made_up` describes.
pub fn stat(job: Job, made_up: &str) -> Vec<Vec<String>> {
    let outcome = job.env("MADE_UP", made_up).args("-x ; --log-fd 1 true").succeeds();
    outcome.text().lines().map(|line| line.split(';').map(str::to_owned).collect()).collect()
}

/// The counts by their events' names.
pub fn counts(job: Job, made_up: &str) -> BTreeMap<String, String> {
    stat(job, made_up).into_iter().map(|fields| (fields[2].to_lowercase(), fields[0].clone())).collect()
}
