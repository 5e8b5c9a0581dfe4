//! From flags to attrs, on machines with counters that the one running the tests may lack.

use libc::{EACCES, EINVAL, ENOENT, ENOSPC, EOPNOTSUPP, EPERM};
use perfpipe_common::abi::{AttrFlags as F, BranchFormat as B, ReadFormat, SampleFormat as S};
use perfpipe_common::{FeatureId, Metadata};
use perfpipe_events::Placement;
use perfpipe_events::values::USER_REGISTERS;

use super::*;
use crate::sampling::Setup;

/// The name, the attr and the placement of each sampled event.
fn events_on(machine: &Machine, flags: &str) -> Vec<(String, EventAttr, Placement)> {
    let (request, target) = (plan(machine, flags).unwrap().request, Target::Launched(Pid(7)));
    let setup = Setup::new(&FakeKernel::willing(), &request, &target).unwrap();
    let all = setup.selection.specs.iter().zip(setup.events());
    all.map(|(spec, (event, placement))| (spec.name(), event.attr, placement)).collect()
}

fn events(flags: &str) -> Vec<(String, EventAttr, Placement)> {
    events_on(&Machine::with_one_kind_of_core(), flags)
}

fn attrs<const N: usize>(flags: &str) -> [EventAttr; N] {
    events(flags).into_iter().map(|event| event.1).collect::<Vec<_>>().try_into().unwrap()
}

type Rule = fn(&EventAttr, Option<Tid>) -> Option<i32>;

fn opened(flags: &str, refuse: Rule) -> Result<(SampledEvents<FakeHandle>, Metadata)> {
    let request = request(flags)?;
    let (events, _) = open(&FakeKernel::refusing(refuse), &request, &Target::Launched(Pid(7)))?;
    let mut metadata = Metadata { events: events.table.clone(), ..Metadata::default() };
    request.describe(&mut metadata);
    Ok((events, metadata))
}

#[test]
fn names_give_their_configs() {
    for (text, kind, configs) in [
        ("r003c", 4, [0x3c, 0, 0]),
        ("LLC-store-misses", 3, [0x1_0102, 0, 0]),
        ("l1d-miss", 3, [0x1_0000, 0, 0]),
        ("branch-misses", 0, [5, 0, 0]),
        ("cpu/event=0x3c/", 4, [0x3c, 0, 0]),
        ("cpu/event=0x1c0,umask=2,inv/u", 4, [0x1_0080_02c0, 0, 0]),
        ("cpu/r1a8,config2=9/", 4, [0x1a8, 0, 9]),
        ("cpu/instructions/", 0, [1, 0, 0]),
        ("cpu/ldlat=30,mem-loads/P", 4, [0x1cd, 30, 0]),
        ("MEM-loads:pp", 4, [0x1cd, 3, 0]),
        ("needy/umask=4/", 4, [0x401, 0, 0]),
        ("energy-pkg", 9, [2, 0, 0]),
        ("software/config=3/", 1, [3, 0, 0]),
        ("mem:0x1000/2:w", 5, [0, 0x1000, 2]),
        ("mem:4096/period=2/u", 5, [0, 0x1000, 4]),
        ("kretprobe:vfs_read", 6, [1, 0, 0]),
        ("kprobe:vfs_read+0x10", 6, [0, 0, 16]),
    ] {
        let [(name, attr, _)] = &events(&format!("-e {text}"))[..] else { panic!("{text}") };
        assert_eq!((&**name, attr.kind, [attr.config, attr.config1, attr.config2]), (text, kind, configs));
    }
    assert_eq!(events("-e energy-pkg")[0].2.cpus, Some(vec![Cpu(1)]));
}

#[test]
fn terms_go_before_flags() {
    let flags = "-F 99 --call-graph dwarf,64 -e loads,cs/call-graph=no,freq=5,no-inherit/,cs/stack-size=9,max-stack=4/";
    let [alias, bare, deep] = attrs(flags);
    assert_eq!((alias.sample_period, alias.flags.contains(F::FREQ), alias.sample_stack_user), (99, true, 64));
    assert!(
        bare.sample_period == 5
            && !bare.sample_type.contains(S::CALLCHAIN)
            && !bare.flags.contains(F::INHERIT)
    );
    assert_eq!((deep.sample_period, deep.sample_stack_user, deep.sample_max_stack), (99, 16, 4));
    assert_eq!(attrs("-e loads,cpu/freq=7,loads/").map(|attr| attr.sample_period), [1000, 7]);
    assert_eq!(events("-e cs/name='a,b/c'/u")[0].0, "a,b/c");
}

#[test]
fn a_hybrid_processor_gets_an_event_and_a_group_for_each_kind_of_core() {
    let machine = Machine::hybrid();
    let summary = |flags| -> Vec<String> {
        let line = |(name, attr, place): (String, EventAttr, Placement)| {
            let (cpu, leader) = (place.cpus.unwrap()[0], place.leader.map(|leader| leader.0));
            format!("{name} {} {:x} on {cpu} in {leader:?}", attr.kind, attr.config)
        };
        events_on(&machine, flags).into_iter().map(line).collect()
    };
    assert_eq!(
        summary("-g"),
        ["cpu_atom/cycles/ 0 a00000000 on 1 in None", "cpu_core/cycles/ 0 400000000 on 0 in None"]
    );
    assert_eq!(summary("-e cpu_atom/instructions/u"), ["cpu_atom/instructions/u 0 a00000001 on 1 in None"]);
    let expected = [
        "cpu_atom/r3c/ 10 3c on 1 in None",
        "cs 1 3 on 1 in Some(0)",
        "cpu_core/r3c/ 4 3c on 0 in None",
        "cs 1 3 on 0 in Some(2)",
    ];
    assert_eq!(summary("-e {r3c,cs}"), expected);
    let carriers = |flags| -> Vec<bool> {
        events_on(&machine, flags).iter().map(|event| event.1.flags.contains(F::CONTEXT_SWITCH)).collect()
    };
    assert_eq!(carriers("--switch-events -e cycles,branches"), [true, true, false, false]);
    assert_eq!(carriers("--switch-events -e cycles,cs"), [false, false, true]);
}

#[test]
fn a_filter_reaches_every_tracepoint_of_the_list_before_it() {
    let all = events("-e syscalls:* --exclude-perf -e {dummy,s*d:*} --filter a==1 --filter b==2 -e kprobe:f");
    let filters: Vec<_> =
        all.iter().map(|event| event.2.filter.as_ref().map(|it| it.to_str().unwrap())).collect();
    assert!(filters[0].unwrap().starts_with(&format!("common_pid != {} ", std::process::id())));
    assert_eq!(filters[1..], [None, Some("(a==1) && (b==2)"), Some("(a==1) && (b==2)"), None]);
    assert_eq!(
        (&*all[3].0, all[3].1.config, all[3].2.leader),
        ("sched:sched_wakeup", 301, Some(EventIndex(1)))
    );
    assert_eq!(events("-e *:*").len(), 3, "the tracer's own records are left out");
}

#[test]
fn a_tracepoint_with_a_period_does_not_sample_every_occurrence() {
    let [each, fifth] = attrs("-e sched:sched_switch,sched:sched_wakeup/period=5/");
    assert!(each.sample_type.contains(S::PERIOD) && !fifth.sample_type.contains(S::PERIOD));
}

#[test]
fn only_an_empty_raw_field_takes_a_spare_chain() {
    let all = attrs::<3>("--call-graph dwarf,8192 -e cs,sched:sched_switch,kprobe:f");
    let seen =
        all.map(|attr| (attr.sample_type.contains(S::RAW), attr.flags.contains(F::EXCLUDE_CALLCHAIN_USER)));
    assert_eq!(seen, [(true, false), (true, true), (false, true)]);
}

#[test]
fn branches_and_registers() {
    let branches = |flags| attrs::<1>(flags)[0].branch_sample_type;
    assert_eq!(
        [branches("-b"), branches("-j u"), branches("-j any_call,k")],
        [B::ANY, B::ANY | B::USER, B::ANY_CALL | B::KERNEL]
    );
    assert_eq!(
        branches("--call-graph lbr"),
        B::USER | B::CALL_STACK | B::NO_FLAGS | B::NO_CYCLES | B::HW_INDEX
    );
    assert!(opened("-b", |_, _| None).unwrap().1.features.get(FeatureId::BRANCH_STACK).is_some());
    assert!(
        opened("--call-graph lbr", |_, _| None).unwrap().1.features.get(FeatureId::BRANCH_STACK).is_none()
    );
    let [attr] = attrs("-I --user-regs=SP");
    assert!(attr.sample_type.contains(S::REGS_INTR | S::REGS_USER));
    let stack_pointer = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
    assert_eq!((attr.sample_regs_intr, attr.sample_regs_user), (USER_REGISTERS, 1 << stack_pointer));
}

#[test]
fn a_probe_that_is_to_be_inherited_is_opened_as_a_tracepoint() {
    for (flags, config) in [("", crate::fake::DEFINED_PROBE), ("-i", 0), ("-a", 0)] {
        let kernel = FakeKernel::willing();
        let (events, _) = try_open(&kernel, &format!("-e {{cs,kprobe:f}} {flags}")).unwrap();
        let stored = &events.table[EventIndex(1)];
        assert_eq!((stored.attr.kind, stored.attr.flags.contains(F::INHERIT)), (6, config != 0), "{flags}");
        assert_eq!(kernel.state().open[&stored.ids[0]].attr.config, config, "{flags}");
        assert!(events.set.notes.is_empty());
    }
}

#[test]
fn an_inherited_probe_in_a_file_gets_the_anchor_that_the_kernel_allows() {
    let before_6_12: Rule =
        |attr, _| (attr.sample_type.contains(S::READ) && attr.flags.contains(F::INHERIT)).then_some(EINVAL);
    let anchors = |flags: &str, refuse: Rule| {
        let kernel = FakeKernel { refuse, ..FakeKernel::willing() };
        let _opened = try_open(&kernel, flags).unwrap();
        let state = kernel.state();
        let anchors = state.open.values().filter(|event| event.attr.sample_type.contains(S::READ));
        Vec::from_iter(anchors.map(|event| event.attr.flags.contains(F::INHERIT)))
    };
    let probe = "-e uprobe:/bin/sh:0x1000";
    assert_eq!(anchors(probe, |_, _| None), [true]);
    assert_eq!(anchors(probe, before_6_12), [false]);
    for without in [&format!("{probe} -i"), &format!("{probe} -a"), "-e kprobe:f"] {
        assert!(anchors(without, |_, _| None).is_empty(), "{without}");
    }
}

#[test]
fn only_a_weak_group_is_broken_up() {
    let no_room: Rule = |attr, _| (attr.kind == 0 && !attr.flags.contains(F::DISABLED)).then_some(EINVAL);
    let (events, metadata) = opened("-e {cycles,branches}:W,pair{cs,faults}", no_room).unwrap();
    assert!(
        events.set.notes[0].contains("one by one")
            && events.table[EventIndex(0)].attr.read_format.contains(ReadFormat::LOST)
    );
    let mut groups = metadata.features.groups().unwrap();
    assert_eq!(groups.pop().unwrap().leader.0 as usize + 1, metadata.events.len());
    assert!(
        matches!(&groups[..], [group] if (&*group.name, group.leader.0, group.members) == (b"pair", 2, 2))
    );
    assert!(opened("-e {cycles,branches}", no_room).unwrap_err().to_string().contains("add :W"));
}

#[test]
fn older_kernels_lose_the_newest_features_first() {
    let before_6_12: Rule =
        |attr, _| (attr.sample_type.contains(S::READ) && attr.flags.contains(F::INHERIT)).then_some(EINVAL);
    let (events, _) = opened("-e {cycles,branches}:S", before_6_12).unwrap();
    assert!(events.set.notes[0].contains("before Linux 6.12"));
    assert!(events.table[EventIndex(0)].attr.read_format.contains(ReadFormat::GROUP | ReadFormat::LOST));
    let (events, _) =
        opened("-W", |attr, _| attr.sample_type.contains(S::WEIGHT_STRUCT).then_some(EINVAL)).unwrap();
    let attr = &events.table[EventIndex(0)].attr;
    assert!(
        attr.sample_type.contains(S::WEIGHT) && attr.flags.contains(F::EXCLUDE_GUEST) && attr.precise_ip == 3
    );
}

#[test]
fn each_kind_of_event_gets_its_own_advice() {
    let cases: [(&str, Rule, &str); 7] = [
        ("-e sched:sched_switch", |_, _| Some(EPERM), "perf_event_paranoid=-1"),
        // Leaving the kernel out would succeed, and record nothing.
        (
            "-e sched:sched_switch",
            |attr, _| (!attr.flags.contains(F::EXCLUDE_KERNEL)).then_some(EACCES),
            "denied",
        ),
        ("-e kprobe:f", |_, _| Some(EACCES), "run as root"),
        ("-e kprobe:f", |_, _| Some(ENOENT), "/proc/kallsyms"),
        ("-e mem:0x10", |_, _| Some(ENOSPC), "fewer breakpoints"),
        ("-b", |_, _| Some(EOPNOTSUPP), "cannot record branches with `cycles`"),
        ("-e branches:pp", |attr, _| (attr.precise_ip > 1).then_some(EOPNOTSUPP), "use :P"),
    ];
    for (flags, rule, part) in cases {
        let message = opened(flags, rule).unwrap_err().to_string();
        assert!(message.contains(part), "{flags}: {message}");
    }
}

#[test]
fn what_is_not_understood_is_named() {
    for (flags, part) in [
        ("-e cylces:u", "unknown event `cylces`: did you mean `cycles`?"),
        ("-e sched_switch", "did you mean `sched:sched_switch`?"),
        ("-e sched:sched_swich", "did you mean `sched:sched_switch`?"),
        ("-e nothing:*", "perfpipe list tracepoint"),
        ("-e sched:[", "no valid pattern"),
        ("-e cycles,", "unknown event ``"),
        ("-e a\x1b", "`a\\x1b`"),
        ("-e iTLB-stores", "unknown event"),
        ("-e cycles:b", "modifier `b`"),
        ("-e {cycles:pp}:pp", "the most is ppp"),
        ("-e {cs,{cs}}", "cannot hold another"),
        ("-e {cs", "lacks its `}`"),
        ("-e cs}", "out of place"),
        ("-e cpu/event=1", "lack their last `/`"),
        ("-e cpus/event=1/", "did you mean `cpu`?"),
        ("-e cpu/umsk=1/", "did you mean `umask`?"),
        ("-e cpu/umask=256/", "the most is 0xff"),
        ("-e power/broken=1/", "sysfs does not say"),
        ("-e needy", "needs a value for `umask`"),
        ("-e cs/overwrite/", "term `overwrite` is not supported"),
        ("-e cs/period=0/", "above 0"),
        ("-e sched:sched_switch/config=1/", "leave the term out"),
        ("-e tracepoint/config=1/", "SYSTEM:NAME"),
        ("-e mem:main", "no address"),
        ("-e uprobe:/dev/null:main", "no file"),
        ("-e uprobe:/bin/sh", "needs a function"),
        ("-e sched:* -e cs --filter a", "there are none"),
        ("-b --call-graph lbr", "either branches or calls"),
    ] {
        let message = format!("{:#}", request(flags).unwrap_err());
        assert!(message.contains(part), "{flags}: {message}");
    }
    let machine = Machine::hybrid();
    machine.remove("tracing");
    assert!(plan(&machine, "-e sched:*").unwrap_err().to_string().contains("mount -t tracefs"));
}
