//! The trace units in sysfs: what each can do, and how an event's config sets it up.

use perfpipe_common::Cpu;
use perfpipe_common::coresight::{CONFIG_TIMESTAMPS, Registers, TraceId, Unit};

use crate::catalog::Pmu;
use crate::spec::Counter;

/// The lower half of TRCDEVARCH on ETE: its version and its part.
const ETE_ARCHITECTURE: u32 = 0x5a13;

/// What changes the encoding of the trace.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    branch_broadcast: bool,
    cycle_counts: bool,
    /// The thread's id, from CONTEXTIDR_EL1.
    context_ids: bool,
    /// The same from CONTEXTIDR_EL2, where a kernel that runs at EL2 keeps it.
    virtual_context_ids: bool,
    pub timestamps: bool,
    return_stack: bool,
}

/// One option on one unit.
struct Setting {
    term: &'static str,
    is_wanted: bool,
    is_possible: bool,
    /// Its bits in TRCCONFIGR or ETMCR.
    bits: u32,
}

impl Options {
    pub fn of(pmu: &Pmu, counter: &Counter) -> Options {
        let bit = |place: u32| counter.configs[0] >> place & 1 == 1;
        Options {
            branch_broadcast: bit(8),
            cycle_counts: bit(12),
            context_ids: bit(14),
            virtual_context_ids: bit(15),
            timestamps: counter.configs[0] & CONFIG_TIMESTAMPS != 0 || pmu.is_set("timestamp", counter),
            return_stack: bit(29),
        }
    }

    /// The term and the CPU, if a unit cannot do as it is asked.
    pub fn first_lacking(self, units: &[Unit]) -> Option<(&'static str, Cpu)> {
        units.iter().find_map(|unit| {
            let lacking = self.settings(unit).into_iter().find(|it| it.is_wanted && !it.is_possible)?;
            Some((lacking.term, unit.cpu))
        })
    }

    /// The driver writes this register only once the event runs, so sysfs cannot tell its value.
    pub fn configure(self, unit: &mut Unit) {
        let wanted = self.settings(unit).into_iter().filter(|setting| setting.is_wanted);
        let (Registers::Etm3 { cr: register, .. } | Registers::Etm4 { configr: register, .. }) =
            &mut unit.registers;
        *register = wanted.fold(0, |bits, setting| bits | setting.bits);
    }

    fn settings(self, unit: &Unit) -> [Setting; 6] {
        let field = |register: u32, lowest: u32, width: u32| register >> lowest & ((1 << width) - 1);
        let setting = |term, is_wanted, is_possible, bits| Setting { term, is_wanted, is_possible, bits };
        match unit.registers {
            // The driver offers only three options on these.
            Registers::Etm3 { ccer, .. } => [
                setting("branch_broadcast", self.branch_broadcast, false, 0),
                setting("cycacc", self.cycle_counts, true, 1 << 12),
                setting("contextid", self.context_ids, false, 0),
                setting("contextid2", self.virtual_context_ids, false, 0),
                setting("timestamp", self.timestamps, field(ccer, 22, 1) == 1, 1 << 28),
                setting("retstack", self.return_stack, field(ccer, 23, 1) == 1, 1 << 29),
            ],
            Registers::Etm4 { idr0, idr2, .. } => {
                // An id needs all 4 bytes, and the second kind a VMID that can come from CONTEXTIDR_EL2.
                let has_ids = field(idr2, 5, 5) == 4;
                let has_virtual_ids = field(idr2, 10, 5) >= 4 && field(idr2, 29, 2) != 0;
                [
                    setting("branch_broadcast", self.branch_broadcast, field(idr0, 5, 1) == 1, 1 << 3),
                    setting("cycacc", self.cycle_counts, field(idr0, 7, 1) == 1, 1 << 4),
                    setting("contextid1", self.context_ids, has_ids, 1 << 6),
                    setting("contextid2", self.virtual_context_ids, has_virtual_ids, 1 << 7 | 1 << 15),
                    setting("timestamp", self.timestamps, field(idr0, 24, 5) != 0, 1 << 11),
                    setting("retstack", self.return_stack, field(idr0, 9, 1) == 1, 1 << 12),
                ]
            }
        }
    }
}

/// Sorted by CPU. A unit whose registers cannot be read is left out, since no decoder could follow it.
pub fn read_all(pmu: &Pmu) -> Vec<Unit> {
    let cpus = pmu.names_in(".").into_iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
    let mut units: Vec<Unit> = cpus.filter_map(|number| read(pmu, Cpu(number))).collect();
    units.sort_by_key(|unit| unit.cpu);
    units
}

fn read(pmu: &Pmu, cpu: Cpu) -> Option<Unit> {
    let register = |name: &str| pmu.hexadecimal(&format!("cpu{cpu}/{name}"));
    let registers = match register("trcidr/trcidr0") {
        Some(idr0) => Registers::Etm4 {
            configr: 0,
            idr0,
            idr1: register("trcidr/trcidr1")?,
            idr2: register("trcidr/trcidr2")?,
            idr8: register("trcidr/trcidr8")?,
            authstatus: register("mgmt/trcauthstatus")?,
            devarch: register("mgmt/trcdevarch").filter(|devarch| devarch & 0xffff == ETE_ARCHITECTURE),
        },
        None => Registers::Etm3 { cr: 0, ccer: register("mgmt/etmccer")?, idr: register("mgmt/etmidr")? },
    };
    // The id that kernels before 6.3 give to the unit.
    let id = TraceId(cpu.0.wrapping_mul(2).wrapping_add(0x10) as u8 & 0x7f);
    Some(Unit { cpu, id, registers, has_kernel_time: register("ts_source") == Some(1) })
}
