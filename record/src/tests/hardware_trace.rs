//! The attrs, rings and headers of hardware trace.

use perfpipe_common::abi::SampleFormat;
use perfpipe_common::coresight::{Header, Registers, TraceId, Unit};
use perfpipe_events::ANY_CPU;

use super::*;
use crate::sampling::Snapshot;

/// The config, and the register that the first unit gets from it.
fn config_and_register(machine: &Machine, flags: &str) -> (u64, u32) {
    let request = plan(machine, flags).unwrap().request;
    let (Registers::Etm3 { cr: register, .. } | Registers::Etm4 { configr: register, .. }) =
        request.hardware_trace.unwrap().header(8, &[ANY_CPU], b"", false).units[0].registers;
    (request.events[0].counter.configs[0], register)
}

#[track_caller]
fn assert_refused(machine: &Machine, flags: &str, part: &str) {
    let message = format!("{:#}", open_on(&FakeKernel::willing(), machine, flags).unwrap_err());
    assert!(message.contains(part), "{flags}: {message}");
}

#[test]
fn the_event_has_a_sink_no_frequency_and_rings_of_its_own() {
    let (kernel, machine) = (FakeKernel::willing(), Machine::with_trace_units());
    let (events, sources) =
        open_on(&kernel, &machine, "-F 99 -g -e cs -e cs_etm/@tmc_etr0,configid=7/u").unwrap();
    let attr = &events.table[EventIndex(1)].attr;
    assert_eq!((attr.kind, attr.config2, attr.sample_period), (8, 0x7_9a3c_0f21, 1));
    assert!(!attr.flags.intersects(AttrFlags::FREQ | AttrFlags::EXCLUDE_GUEST));
    assert!(
        attr.sample_type.contains(SampleFormat::CPU) && !attr.sample_type.contains(SampleFormat::CALLCHAIN)
    );
    let sizes: Vec<_> = sources.iter().map(|source| source.aux.as_ref().map(|it| it.1.size())).collect();
    assert_eq!(sizes, [None, None, Some(4 << 20)].repeat(2));
}

#[test]
fn ids_and_timestamps_are_the_default_for_cpus_whose_units_have_them() {
    let machine = Machine::with_trace_units();
    let of = |flags| config_and_register(&machine, flags);
    assert_eq!(of("-e cs_etm//"), (0x1000_4000, 0x840));
    assert_eq!(of("-e cs_etm// --per-thread"), (0, 0));
    assert_eq!(of("-e cs_etm/timestamp=0,contextid2/"), (0x8000, 0x8080));
    assert_eq!(of("-e cs_etm/cycacc,retstack,branch_broadcast/ --per-thread"), (0x2000_1100, 0x1018));
    // A kernel at EL2, and new enough to have moved the timestamp.
    machine.write("devices/cs_etm/format/contextid", "config:15");
    machine.write("devices/cs_etm/format/timestamp", "config:4-7");
    assert_eq!(of("-e cs_etm//"), (0x8010, 0x8880));
    assert_eq!(
        plan(&machine, "-e cs_etm//").unwrap().request.hardware_trace.unwrap().stored_config(0x10),
        0x1000_0010
    );
    machine.write("devices/cs_etm/cpu1/trcidr/trcidr0", "0xea1");
    machine.write("devices/cs_etm/cpu1/trcidr/trcidr2", "0x488");
    assert_eq!(of("-e cs_etm//"), (0, 0));
    assert_refused(&machine, "-e cs_etm/timestamp/", "CPU 1 cannot do `timestamp`");
}

#[test]
fn the_header_has_each_kind_of_unit_on_the_traced_cpus() {
    let machine = Machine::with_trace_units();
    machine.write("devices/cs_etm/cpu0/mgmt/trcdevarch", "0x47704a13");
    machine.write("devices/cs_etm/cpu1/mgmt/trcdevarch", "0x47705a13");
    machine.write("devices/cs_etm/cpu1/ts_source", "-1");
    machine.write("devices/cs_etm/cpu10/mgmt/etmccer", "0x344008f2");
    machine.write("devices/cs_etm/cpu10/mgmt/etmidr", "0x410cf250");
    let hardware_trace = plan(&machine, "-S -e cs_etm/cycacc/").unwrap().request.hardware_trace.unwrap();
    let header = hardware_trace.header(8, &[ANY_CPU], b"6.1.0-18-arm64", true);
    let etm4 = |devarch| {
        let (idr0, idr1, idr2) = (0x2800_0ea1, 0x4100_f422, 0x2000_1088);
        Registers::Etm4 { configr: 0x810, idr0, idr1, idr2, idr8: 0, authstatus: 0xcc, devarch }
    };
    let etm3 = Registers::Etm3 { cr: 0x1000_1000, ccer: 0x3440_08f2, idr: 0x410c_f250 };
    let unit = |cpu, id, registers, has_kernel_time| Unit {
        cpu: Cpu(cpu),
        id: TraceId(id),
        registers,
        has_kernel_time,
    };
    let units = vec![
        unit(0, 0x10, etm4(None), true),
        unit(1, 0x12, etm4(Some(0x4770_5a13)), false),
        unit(10, 0x24, etm3, false),
    ];
    assert_eq!(header, Header { version: 1, pmu: 8, is_snapshot: true, units });
    let newer = hardware_trace.header(8, &[Cpu(1)], b"6.12.3", true);
    assert_eq!((newer.version, newer.units.as_slice()), (2, &header.units[1..2]));
}

#[test]
fn a_cpu_without_a_unit_is_named() {
    let machine = Machine::with_trace_units();
    machine.remove("devices/cs_etm/cpu1");
    let (events, sources) = open_on(&FakeKernel::willing(), &machine, "-e cs_etm//").unwrap();
    assert!(events.set.notes[0].starts_with("CPU 1 has no trace unit"), "{:?}", events.set.notes);
    assert_eq!(sources.iter().filter(|source| source.aux.is_some()).count(), 1);
    assert_refused(&machine, "-C 1 -e cs_etm//", "choose another with -C");
    machine.remove("devices/cs_etm/cpu0");
    assert_refused(&machine, "-e cs_etm//", "modprobe coresight-etm4x");
    machine.remove("devices/cs_etm");
    assert_refused(&machine, "-e cs_etm/@tmc_etr0/", "CONFIG_CORESIGHT");
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let machine = Machine::with_trace_units();
    for flag in ["-z", "--directory", "--switch-output", "--overwrite", "--off-cpu"] {
        assert_refused(&machine, &format!("-e cs_etm// {flag}"), &format!("cannot go with {flag}"));
    }
    for (flags, part) in [
        ("-e cs_etm/@etr/", "choose from tmc_etf0, tmc_etr0"),
        ("-e cs_etm", "write cs_etm//"),
        ("-e cs_etm//,cs_etm//", "only once"),
        ("-e {cs_etm//,cs}", "cannot be in a group"),
        ("-e cs_etm/freq=9/", "takes no samples"),
        ("-e cs_etm//p", "`p` means nothing"),
        ("-e cs_etm// -k mono", "cannot go with -k"),
        ("-e cs_etm// -a --per-thread", "follow CPUs"),
        ("-e cs_etm// -S2M -m ,1M", "larger than its ring"),
        ("-S", "--overwrite"),
        ("-m 8,8", "second size"),
        ("-e cs_etm//,sched:sched_switch --filter start~1", "an -e of its own"),
    ] {
        assert_refused(&machine, flags, part);
    }
}

#[test]
fn the_value_of_s_may_follow_it_directly_but_not_in_the_command() {
    let machine = Machine::with_trace_units();
    let request = plan(&machine, "-Se100K -e cs_etm//").unwrap().request;
    let expected = Snapshot { at_exit: true, size: Some(100 << 10) };
    assert_eq!((request.snapshot, request.aux_ring_size), (Some(expected), Some(128 << 10)));
    assert_eq!(plan(&machine, "ls -Se").unwrap().command, ["ls", "-Se", "true"]);
}

#[test]
fn only_a_default_ring_shrinks_to_fit() {
    let machine = Machine::with_trace_units();
    let kernel = FakeKernel { lockable_bytes: 6 << 20, ..FakeKernel::willing() };
    let notes = open_on(&kernel, &machine, "-e cs_etm//").unwrap().0.set.notes;
    assert!(notes[0].contains("only 2.0 MiB of trace"), "{notes:?}");
    let message = open_on(&kernel, &machine, "-e cs_etm// -m ,4M").unwrap_err().to_string();
    assert!(message.contains("lower the second size of -m"), "{message}");
}

#[test]
fn a_thread_that_inherited_the_trace_while_attaching_is_no_failure() {
    let kernel =
        FakeKernel::refusing(|attr, tid| (attr.kind == 8 && tid == Some(Tid(2))).then_some(libc::EBUSY));
    let (machine, flags) = (Machine::with_trace_units(), format!("-e cs_etm// -p {NO_REAL_PID}"));
    kernel.listings.replace(vec![vec![Tid(1)], vec![Tid(1), Tid(2)]]);
    assert_eq!(open_on(&kernel, &machine, &flags).unwrap().0.table[EventIndex(0)].ids.len(), 2);
    assert!(open_on(&kernel, &machine, &flags).unwrap_err().to_string().contains("another recording"));
}

#[test]
fn filters_reach_the_kernel_as_numbers() {
    let flags = "-e cs_etm// --filter filter~16/0x20 --filter start~1,stop~2";
    let filter = plan(&Machine::with_trace_units(), flags).unwrap().request.events[0].filter.clone();
    assert_eq!(filter.as_deref(), Some(c"filter 0x10/0x20,start 0x1,stop 0x2"));
}
