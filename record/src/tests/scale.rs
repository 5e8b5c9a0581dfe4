//! More events, threads and CPUs than one table of descriptors holds, against the fake kernel.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{EACCES, EBUSY, EINVAL};
use perfpipe_events::Measurement;

use super::*;

/// A kernel whose one process has this many threads.
fn crowded(threads: i32, descriptor_limit: usize) -> FakeKernel {
    let kernel = FakeKernel { descriptor_limit, ..FakeKernel::willing() };
    kernel.listings.replace(vec![(1..=threads).map(Tid).collect()]);
    kernel
}

fn attach() -> String {
    format!("-e cs,faults -p {NO_REAL_PID}")
}

fn ids(events: &SampledEvents<FakeHandle>, indices: &[u32]) -> BTreeSet<EventId> {
    indices.iter().flat_map(|&index| events.table[EventIndex(index)].ids.clone()).collect()
}

fn running(kernel: &FakeKernel) -> BTreeSet<EventId> {
    kernel.state().open.iter().filter(|(_, event)| event.is_on).map(|(&id, _)| id).collect()
}

#[test]
fn few_events_need_no_keeper() {
    for (threads, limit) in [(100, 1024), (3000, 1 << 20)] {
        let kernel = crowded(threads, limit);
        let _events = opened(&kernel, &attach());
        assert_eq!(kernel.state().own_tables, 0);
    }
}

#[test]
fn only_the_rings_owners_stay_in_a_tight_table() {
    // Some of these fill the table to the brim just when it is time to list the threads again.
    for threads in 1..40 {
        let kernel = crowded(threads, 34);
        let opened = try_open(&kernel, &attach()).unwrap();
        assert_eq!(kernel.state().open.len(), threads as usize * 6);
        assert_eq!(kernel.state().in_main_table, 4);
        drop(opened);
        assert!(kernel.state().open.is_empty());
    }
}

#[test]
fn orders_reach_the_events_in_every_table() {
    let kernel = crowded(300, 64);
    let events = opened(&kernel, &attach());
    assert_eq!((events.set.descriptor_count(), kernel.state().own_tables), (1800, 30));
    events.start_tracking().unwrap();
    assert_eq!(running(&kernel), ids(&events, &[2]));
    events.set_sampling(true, None).unwrap();
    assert_eq!(running(&kernel), ids(&events, &[0, 1, 2]));
    events.set_sampling(false, Some(EventIndex(0))).unwrap();
    assert_eq!(running(&kernel), ids(&events, &[1, 2]));
    events.disable().unwrap();
    assert_eq!(running(&kernel), BTreeSet::new());

    kernel.state().open.iter_mut().for_each(|(id, event)| event.lost = 2 * id.0);
    let losses = events.losses();
    assert_eq!(losses.iter().map(|loss| loss.id).collect::<BTreeSet<_>>(), ids(&events, &[0, 1, 2]));
    let is_right = |loss: &Measurement| {
        (loss.count.lost, Some(loss.event)) == (2 * loss.id.0, events.table.by_id(loss.id))
    };
    assert!(losses.len() == 1800 && losses.iter().all(is_right));
}

#[test]
fn a_group_spans_tables_with_its_filters_and_starts_as_one() {
    let kernel = crowded(2, 32);
    let flags = format!("-e cs -e {{{}}} --filter a==1", ["sched:sched_switch"; 70].join(","));
    let events = opened(&kernel, &format!("{flags} -t 1,2"));
    events.set_sampling(true, None).unwrap();
    assert_eq!(events.closing_note(), None);
    let (state, leaders) = (kernel.state(), ids(&events, &[1]));
    let turn = |id: EventId| state.enabled.iter().position(|&enabled| enabled == id).unwrap();
    for id in ids(&events, &Vec::from_iter(2..=70)) {
        let (member, leader) = (&state.open[&id], state.open[&id].leader.unwrap());
        assert!(leaders.contains(&leader) && turn(id) < turn(leader));
        assert_eq!(member.filter.as_deref(), Some(c"a==1"));
    }
    assert_eq!(state.in_main_table, 4);
}

#[test]
fn many_groups_do_not_fill_the_table_with_leaders() {
    let flags = format!("-e {}", ["{cs,faults}"; 100].join(","));
    assert_eq!(opened(&crowded(0, 32), &flags).set.descriptor_count(), 402);
}

#[test]
fn a_group_whose_leader_went_to_another_thread_is_begun_anew() {
    static HAS_SWAPPED: AtomicBool = AtomicBool::new(false);
    let refuse = |attr: &perfpipe_common::EventAttr, thread| {
        let is_member = !attr.flags.contains(AttrFlags::DISABLED);
        (is_member && thread == Some(Tid(2)) && !HAS_SWAPPED.swap(true, Ordering::Relaxed)).then_some(EINVAL)
    };
    let events =
        opened(&FakeKernel { refuse, ..crowded(3, 1024) }, &format!("-e {{cs,faults}} -p {NO_REAL_PID}"));
    assert_eq!((ids(&events, &[0]).len(), ids(&events, &[1]).len(), events.set.late_ids.len()), (7, 6, 6));
}

#[test]
fn a_refused_filter_is_named_with_its_event() {
    let flags = "-a -e sched:sched_switch --filter nonsense";
    assert_refused(&FakeKernel::willing(), flags, "refuses `nonsense` for `sched:sched_switch`");
}

#[test]
fn probes_reach_the_kernel_by_name_and_are_slow_to_close() {
    let (kernel, flags) = (FakeKernel::willing(), format!("-a -e {}", ["kprobe:vfs_read"; 30].join(",")));
    let events = opened(&kernel, &flags);
    let event = &events.table[EventIndex(0)];
    assert_eq!(kernel.state().open[&event.ids[0]].probe.as_deref(), Some(c"vfs_read"));
    assert_eq!(event.attr.config1, 0);
    assert!(events.closing_note().unwrap().contains("30 tracepoints"));
}

#[test]
fn an_event_is_opened_on_its_own_kind_of_core_only() {
    let (kernel, machine) =
        (FakeKernel { cpus: (0..4).map(Cpu).collect(), ..FakeKernel::willing() }, Machine::hybrid());
    let events = open_on(&kernel, &machine, "-a -e {cycles,cs}").unwrap().0;
    let cpus =
        |event| ids(&events, &[event]).iter().map(|id| kernel.state().open[id].cpu).collect::<Vec<_>>();
    let (first, second) = (cpus(0), cpus(2));
    assert!(!first.is_empty() && !second.is_empty() && first.iter().all(|cpu| !second.contains(cpu)));
    assert_eq!((cpus(1), cpus(3), cpus(4).len()), (first.clone(), second, 4));

    let on_first = |event| open_on(&kernel, &machine, &format!("-C {} -e {event}", first[0]));
    let notes = on_first("cycles").unwrap().0.set.notes;
    assert!(notes[0].contains("none of the sampled CPUs can count"), "{notes:?}");
    let other = events.sampled_names()[2].clone();
    let error = on_first(&other).unwrap_err();
    assert!(error.to_string().contains(&format!("can count `{other}`")), "{error}");
}

#[test]
fn a_thread_that_two_listings_skip_is_found() {
    let kernel = FakeKernel::willing();
    kernel.listings.replace(vec![vec![Tid(1)], vec![Tid(1)], vec![Tid(1), Tid(2)]]);
    assert_eq!(opened(&kernel, &attach()).set.descriptor_count(), 12);
}

#[test]
fn a_failure_halfway_empties_every_table() {
    let kernel =
        FakeKernel { refuse: |_, thread| (thread == Some(Tid(90))).then_some(EBUSY), ..crowded(99, 64) };
    assert_refused(&kernel, &attach(), "another program");
    assert!(kernel.state().own_tables > 5);
}

#[test]
fn without_keepers_the_advice_is_on_descriptors() {
    for (threads, keepers) in [(10, 0), (100, 0), (100, 3)] {
        let kernel = crowded(threads, 64);
        kernel.state().max_own_tables = Some(keepers);
        assert_refused(&kernel, &attach(), &format!("need {}, and the limit is 64", 6 * threads));
    }
    let kernel = crowded(5, 64);
    kernel.state().max_own_tables = Some(0);
    assert_eq!(opened(&kernel, &attach()).set.descriptor_count(), 30);
}

#[test]
fn rings_that_cannot_all_be_polled_are_refused() {
    let kernel = FakeKernel { cpus: (0..512).map(Cpu).collect(), ..FakeKernel::willing() };
    assert_refused(&kernel, "-a", "rings of 512 CPUs and the recorder's own files need 1172");
}

#[test]
fn thousands_of_cpus_with_some_offline() {
    let cpus: Vec<Cpu> = (0..3000).filter(|cpu| cpu % 3 != 1).map(Cpu).collect();
    let kernel = FakeKernel { cpus: cpus.clone(), descriptor_limit: 8192, ..FakeKernel::willing() };
    let (events, sources) = try_open(&kernel, "-m 1 -e cs,faults -t 1,2,3").unwrap();
    assert_eq!(events.set.descriptor_count(), 2000 * 3 * 3);
    let sampled = sources.iter().filter(|source| source.role == Role::Samples);
    assert!(sampled.map(|source| source.cpu).eq(cpus));
}

#[test]
fn each_event_counts_in_its_own_cgroup_and_tracking_in_all() {
    let kernel = FakeKernel::willing();
    let request = Request { cgroups: vec![None, Some("/c/web".into())], ..request("-e cs,cs,cs").unwrap() };
    let (events, _) = open(&kernel, &request, &Target::Cpus(None)).unwrap();
    let state = kernel.state();
    let confined = state.open.iter().filter(|(_, event)| event.cgroup == Some("/c/web".into()));
    assert_eq!(confined.map(|(&id, _)| id).collect::<BTreeSet<_>>(), ids(&events, &[1]));
}

#[test]
fn a_cgroup_without_the_controller_is_not_taken_for_a_missing_counter() {
    let kernel = FakeKernel::refusing(|attr, _| (attr.kind == 0).then_some(libc::ENOENT));
    let open_in = |folder: &str| {
        open(
            &kernel,
            &Request { cgroups: vec![Some(folder.into())], ..request("").unwrap() },
            &Target::Cpus(None),
        )
    };
    assert!(open_in("/c/uncontrolled").unwrap_err().to_string().contains("/c/cgroup.subtree_control"));
    assert_eq!(open_in("/c/web").unwrap().0.sampled_names(), ["cpu-clock"]);
}

#[test]
fn a_users_privileged_threads_are_left_out() {
    let kernel =
        FakeKernel { refuse: |_, thread| (thread < Some(Tid(3))).then_some(EACCES), ..crowded(5, 1024) };
    let events = opened(&kernel, "-e cs -u 1234");
    assert_eq!(events.sampled_names(), ["cs"]);
    assert!(matches!(&events.set.notes[..], [note] if note.contains("left out 2 threads")));
    let threads: BTreeSet<_> = kernel.state().open.values().filter_map(|event| event.thread).collect();
    assert_eq!(threads, [3, 4, 5].map(Tid).into());
}

#[test]
fn a_user_gets_the_usual_fallbacks_and_refusals() {
    let in_kernel = |attr: &perfpipe_common::EventAttr, _| {
        (!attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)).then_some(EACCES)
    };
    let kernel = FakeKernel { refuse: in_kernel, ..crowded(5, 1024) };
    assert_eq!(opened(&kernel, "-e cs -u 1234").sampled_names(), ["cs:u"]);
    assert_refused(&crowded(0, 1024), "-u 1234", "user 1234 runs no process");
}
