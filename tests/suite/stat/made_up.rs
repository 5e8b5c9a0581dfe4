//! What only other machines have, on made-up counts.

use std::fs;

use perfpipe_tests::needs;

use crate::processors::{Machine, SAPPHIRE_RAPIDS, counts, stat};

#[test]
fn a_count_that_took_turns_is_scaled_and_marked_and_one_that_had_none_is_no_zero() {
    let Some(machine) = Machine::with(SAPPHIRE_RAPIDS) else { return };
    let made_up = "4:11=500/25,4:12=0/0";
    for flags in ["stat -e r11,r12", "stat --no-scale -e r11,r12"] {
        let Some(perf) = machine.perf(flags) else { return };
        let [ours, perfs] = [machine.perfpipe(flags).unwrap(), perf]
            .map(|job| Vec::from_iter(stat(job, made_up).iter().map(|fields| fields[..5].join(" "))));
        assert_eq!(ours, perfs);
    }
    let text = machine.perfpipe("stat -e r11,r12 --log-fd 1 true").unwrap().env("MADE_UP", made_up).text();
    assert!([" 2000 ", "(25.00%)", "<not counted>"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn sysfs_gives_the_scale_the_unit_and_the_cpus_of_an_event() {
    let Some(machine) = Machine::with(SAPPHIRE_RAPIDS) else { return };
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let reads = "reads=event=4 reads.scale=0.25 reads.unit=MiB";
    machine.add_pmu("uncore_imc_0", "type=20 cpumask=0", "event=config:0-7", reads);
    machine.add_pmu("uncore_imc_1", "type=21 cpumask=0", "event=config:0-7", reads);
    machine.add_pmu(
        "llc",
        &format!("type=22 cpumask={online}"),
        "event=config:0-7",
        "used=event=1 used.per-pkg=1",
    );
    let (made_up, flags) = ("14:4=10,15:4=20,16:1=7", "stat -e uncore_imc/reads/,llc/used/");
    let lines = stat(machine.perfpipe(flags).unwrap(), made_up);
    let packages = perfpipe_tests::Scratch::new()
        .job("sh", "-c")
        .arg("cat /sys/devices/system/cpu/cpu[0-9]*/topology/die_cpus | sort -u | wc -l")
        .text();
    assert_eq!(lines[0][..3], ["7.50", "MiB", "uncore_imc/reads/"]);
    assert_eq!(lines[1][0], (7 * packages.trim().parse::<u32>().unwrap()).to_string());
    let Some(perf) = machine.perf(flags) else { return };
    assert!(stat(perf, made_up).iter().map(|line| &line[..2]).eq(lines.iter().map(|line| &line[..2])));
}

fn hybrid() -> Option<Machine> {
    let machine = Machine::with(SAPPHIRE_RAPIDS)?;
    fs::remove_dir_all(machine.scratch.path("sys/bus/event_source/devices/cpu")).unwrap();
    machine.add_pmu("cpu_core", "type=4 cpus=0", "event=config:0-7", "");
    machine.add_pmu("cpu_atom", "type=10 cpus=1", "event=config:0-7", "");
    Some(machine)
}

#[test]
fn each_kind_of_core_has_its_row_unless_they_are_merged() {
    let Some(machine) = hybrid() else { return };
    let rows = |flags: &str| {
        let found = counts(machine.perfpipe(flags).unwrap(), "0:400000000=300,0:a00000000=20");
        Vec::from_iter(found.into_iter().map(|(name, count)| format!("{name} {count}")))
    };
    assert_eq!(rows("stat -e cycles"), ["cpu_atom/cycles/ 20", "cpu_core/cycles/ 300"]);
    assert_eq!(rows("stat -e cycles --hybrid-merge"), ["cycles 320"]);
    assert_eq!(rows("stat -e cycles --cputype atom"), ["cpu_atom/cycles/ 20"]);
}

#[test]
fn an_event_that_one_kind_of_core_lacks_leaves_the_others_with_their_kinds() {
    let Some(machine) = hybrid() else { return };
    // Without its PMU, an event would count 7.
    let made_up = "0:0=7,0:1=7,0:400000000=300,0:a00000000=20,0:400000001=600,0:a00000001=0/102";
    let lines = stat(machine.perfpipe("stat -e cycles,instructions").unwrap(), made_up);
    let mut rows = Vec::from_iter(lines.iter().map(|fields| format!("{} {}", fields[2], fields[0])));
    rows.sort();
    let expected = [
        "atom/cycles/ 20",
        "atom/instructions/ <not supported>",
        "core/cycles/ 300",
        "core/instructions/ 600",
    ];
    assert_eq!(rows, expected.map(|row| format!("cpu_{row}")));

    let group =
        machine.perfpipe("stat -e {cpu_atom/instructions/,cpu_atom/cycles/},cpu_core/cycles/ true").unwrap();
    let said = group.env("MADE_UP", made_up).succeeds().stderr;
    assert!(said.contains("<not supported>") && !said.contains("none of the sampled CPUs"), "{said}");
}

#[test]
fn a_metric_has_no_figure_if_a_kind_of_core_that_ran_the_program_did_not_count() {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let Some(machine) = hybrid().filter(|_| needs::holds(online != "0\n", "two CPUs")) else { return };
    let figure = |metric: &str, on_atom: &str| {
        let job = machine.perfpipe(&format!("stat -M {metric}")).unwrap();
        let lines = stat(job, &format!("1:1=100,0:400000000=300,0:400000001=600,{on_atom}"));
        let line = lines.iter().find(|fields| fields.last().unwrap().ends_with(metric));
        line.and_then(|fields| fields[fields.len() - 2].parse::<f64>().ok())
    };
    // The dummy event tells for how long the program ran on each CPU.
    let never_there = "1:9=0/0";
    assert_eq!(figure("cycles_frequency", "0:a00000000=100"), Some(4.0));
    assert_eq!(figure("cycles_frequency", &format!("0:a00000000=0/0,{never_there}")), Some(3.0));
    assert_eq!(figure("cycles_frequency", "0:a00000000=0/0"), None);

    let lacks_cycles = "0:a00000000=0/101";
    let idle = format!("{lacks_cycles},0:a00000001=0/0,{never_there}");
    assert_eq!(figure("insn_per_cycle", &idle), Some(2.0));
    assert_eq!(figure("insn_per_cycle", &format!("{lacks_cycles},0:a00000001=100")), None);
}
