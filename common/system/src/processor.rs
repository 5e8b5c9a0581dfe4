//! Which processor this machine has.

use std::path::PathBuf;
use std::{env, fs};

/// What tells one model of processor from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessorId {
    /// From the instruction `cpuid`.
    X86 {
        /// Such as `GenuineIntel`.
        vendor: String,
        /// Its family, model and stepping.
        numbers: [u32; 3],
    },
    /// The register `MIDR_EL1`.
    Arm(u64),
}

/// Where the PMUs and what their metrics depend on are looked up. As in perf, `SYSFS_PATH` names another machine's.
pub fn sysfs() -> PathBuf {
    env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from)
}

impl ProcessorId {
    /// That of a CPU, unless `PERF_CPUID` names another, as `GenuineIntel-6-8F-4` or `0x410fd4f0` do.
    pub fn of(cpu: u32) -> Option<ProcessorId> {
        let register =
            || fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
        match env::var("PERF_CPUID") {
            Ok(text) => ProcessorId::parse(&text),
            Err(_) => cpuid::id().or_else(|| ProcessorId::parse(&register().ok()?)),
        }
    }

    fn parse(text: &str) -> Option<ProcessorId> {
        let hexadecimal =
            |text: &str| u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok();
        match text.trim().split('-').collect::<Vec<_>>()[..] {
            [register] => hexadecimal(register).map(ProcessorId::Arm),
            [vendor, family, model, ref stepping @ ..] => {
                let stepping = stepping.first().map_or(Some(0), |text| hexadecimal(text))?;
                let numbers = [family.parse().ok()?, hexadecimal(model)? as u32, stepping as u32];
                Some(ProcessorId::X86 { vendor: vendor.to_owned(), numbers })
            }
            _ => None,
        }
    }

    /// As a recording's header has it.
    pub fn text(&self) -> String {
        match self {
            ProcessorId::X86 { vendor, numbers: [family, model, stepping] } => {
                format!("{vendor},{family},{model},{stepping}")
            }
            ProcessorId::Arm(register) => format!("{register:#018x}"),
        }
    }
}

pub use cpuid::{brand, time_stamp_frequency};

#[cfg(target_arch = "x86_64")]
mod cpuid {
    use std::arch::x86_64::{__cpuid, _rdtsc};
    use std::time::{Duration, Instant};

    use super::ProcessorId;

    fn text(words: impl IntoIterator<Item = u32>) -> String {
        let bytes = Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes));
        String::from_utf8_lossy(&bytes).trim_matches([' ', '\0']).to_owned()
    }

    pub fn id() -> Option<ProcessorId> {
        let (name, version) = (__cpuid(0), __cpuid(1).eax);
        let (family, model) = (version >> 8 & 15, version >> 4 & 15);
        let model = if family >= 6 { (version >> 16 & 15) << 4 | model } else { model };
        let family = if family == 15 { family + (version >> 20 & 255) } else { family };
        Some(ProcessorId::X86 {
            vendor: text([name.ebx, name.edx, name.ecx]),
            numbers: [family, model, version & 15],
        })
    }

    /// What its maker calls it.
    pub fn brand() -> Option<String> {
        let leaves = (__cpuid(0x8000_0000).eax >= 0x8000_0004).then_some(0x8000_0002..=0x8000_0004)?;
        Some(text(leaves.map(__cpuid).flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx])))
    }

    /// In hertz. It is measured, because virtual machines hide the leaves that state it.
    pub fn time_stamp_frequency() -> Option<f64> {
        // SAFETY: every x86_64 has the instruction, and it touches no memory.
        let now = || (Instant::now(), unsafe { _rdtsc() });
        let (start, first) = now();
        std::thread::sleep(Duration::from_millis(20));
        let (end, last) = now();
        Some(last.wrapping_sub(first) as f64 / (end - start).as_secs_f64())
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod cpuid {
    pub fn id() -> Option<super::ProcessorId> {
        None
    }

    /// What its maker calls it.
    pub fn brand() -> Option<String> {
        None
    }

    /// In hertz.
    pub fn time_stamp_frequency() -> Option<f64> {
        None
    }
}

#[test]
fn both_forms_of_an_id_are_read() {
    let text = |id| ProcessorId::parse(id).map(|id| id.text());
    assert_eq!(text("GenuineIntel-6-8F-4").unwrap(), "GenuineIntel,6,143,4");
    assert_eq!(text("0X410FD4F0\n").unwrap(), "0x00000000410fd4f0");
    assert_eq!(text("Intel-6"), None);
}
