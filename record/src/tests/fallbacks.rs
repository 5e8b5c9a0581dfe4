//! Fallbacks and advice, against a kernel that refuses on demand.

use libc::{EACCES, EINVAL, ENOENT, ENOSYS, EOPNOTSUPP, EPERM, ESRCH};
use perfpipe_common::abi::{ReadFormat, SampleFormat, event_type};

use super::*;

fn first_attr(events: &SampledEvents<FakeHandle>) -> &EventAttr {
    &events.table[EventIndex(0)].attr
}

fn no_counters(attr: &EventAttr, _: Option<Tid>) -> Option<i32> {
    (attr.kind == event_type::HARDWARE).then_some(ENOENT)
}

fn unprivileged(attr: &EventAttr, thread: Option<Tid>) -> Option<i32> {
    let walks_kernel = attr.sample_type.contains(SampleFormat::CALLCHAIN)
        && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL);
    (thread.is_none() || walks_kernel || !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)).then_some(EACCES)
}

#[test]
fn cycles_are_the_default_at_the_best_precision_on_offer() {
    let events = opened(&FakeKernel::refusing(|attr, _| (attr.precise_ip > 1).then_some(EOPNOTSUPP)), "");
    assert_eq!(events.sampled_names(), ["cycles"]);
    assert_eq!((first_attr(&events).precise_ip, first_attr(&events).sample_period), (1, 4000));
    assert!(events.set.notes.is_empty());
}

#[test]
fn every_record_names_its_event() {
    for (_, event) in opened(&FakeKernel::willing(), "-g -e cs,faults -c 5").table.iter() {
        assert!(event.attr.sample_type.contains(SampleFormat::IDENTIFIER));
        assert!(event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL));
        assert_eq!(event.ids.len(), 2);
    }
}

#[test]
fn the_timer_stands_in_for_cycles_only() {
    let kernel = FakeKernel::refusing(no_counters);
    assert_refused(&kernel, "-e instructions", "no counter that can sample `instructions`");
    let events = opened(&kernel, "-e cycles:u -c 1000");
    assert_eq!(events.sampled_names(), ["cpu-clock:u"]);
    assert!(matches!(&events.set.notes[..], [note] if note.contains("-c counts nanoseconds")));
}

#[test]
fn both_fallbacks_combine_and_are_announced() {
    let kernel = FakeKernel::refusing(|attr, tid| unprivileged(attr, tid).or(no_counters(attr, tid)));
    let events = opened(&kernel, "-g");
    assert_eq!(events.sampled_names(), ["cpu-clock:u"]);
    assert!(!events.samples_kernel());
    assert!(events.set.notes[0].contains("only user space") && events.set.notes[1].contains("cpu-clock"));
}

#[test]
fn each_denial_gets_its_own_advice() {
    let kernel = FakeKernel::refusing(unprivileged);
    assert_refused(&kernel, "-e cycles:k", "kernel.perf_event_paranoid=1");
    assert_refused(&kernel, "-a", "kernel.perf_event_paranoid=0");
    let denying = || FakeKernel::refusing(|_, _| Some(EACCES));
    assert_refused(&FakeKernel { paranoid: 3, ..denying() }, "", "kernel.perf_event_paranoid=2");
    assert_refused(&denying(), "-t 9", "task 9 is denied, because it is another user's");
    assert_refused(&FakeKernel::refusing(|_, _| Some(EPERM)), "", "container");
    assert_refused(&FakeKernel::refusing(|_, _| Some(ENOSYS)), "", "has no perf_event_open");
    assert_refused(&FakeKernel::refusing(|_, _| Some(EINVAL)), "-e cs", "refuses to sample `cs`");
}

#[test]
fn an_old_kernel_costs_only_the_features_that_it_lacks() {
    let kernel =
        FakeKernel::refusing(|attr, _| attr.read_format.contains(ReadFormat::LOST).then_some(EINVAL));
    let events = opened(&kernel, "");
    assert_eq!(first_attr(&events).precise_ip, 3);
    assert!(events.table[EventIndex(1)].attr.flags.contains(AttrFlags::BUILD_ID));
}

#[test]
fn the_frequency_yields_to_the_kernels_limit_unless_it_is_strict() {
    let kernel = FakeKernel { max_sample_rate: 500, ..FakeKernel::willing() };
    assert_refused(&kernel, "--strict-freq", "allows 500 samples a second, not 4000");
    let events = opened(&kernel, "");
    assert_eq!((first_attr(&events).sample_period, events.set.notes.len()), (500, 1));
    assert_eq!(first_attr(&opened(&kernel, "-c 9000")).sample_period, 9000);
}

#[test]
fn default_rings_shrink_to_fit_but_chosen_ones_do_not() {
    let kernel = FakeKernel { lockable_bytes: 700 << 10, ..FakeKernel::willing() };
    assert_refused(&kernel, "-m 1M", "locked memory: lower -m");
    let (events, sources) = try_open(&kernel, "").unwrap();
    let sizes = Vec::from_iter(sources.iter().map(|source| (source.role, source.ring.size() >> 10)));
    assert_eq!(sizes[..2], [(Role::Tracking, 256), (Role::Samples, 64)]);
    assert!(events.set.notes[0].contains("ulimit -l"));
}

#[test]
fn a_dead_target_is_named() {
    let kernel = FakeKernel::refusing(|_, _| Some(ESRCH));
    assert_refused(&kernel, "-t 9", "no thread 9 is running");
    assert_refused(&kernel, &format!("-p {NO_REAL_PID}"), &format!("no process {NO_REAL_PID} is running"));
}

#[test]
fn attaching_skips_threads_that_end_and_finds_those_that_begin() {
    let kernel = FakeKernel::refusing(|_, thread| (thread == Some(Tid(2))).then_some(ESRCH));
    kernel.listings.replace(vec![vec![Tid(1), Tid(2)], vec![Tid(1), Tid(3)]]);
    let (events, sources) = try_open(&kernel, &format!("-p {NO_REAL_PID}")).unwrap();
    assert_eq!((events.set.descriptor_count(), sources.len()), (8, 4));
    assert_eq!(events.set.late_ids, (5..=8).map(EventId).collect());
}

#[test]
fn chosen_cpus_are_sampled_and_all_are_tracked() {
    let kernel = FakeKernel::willing();
    assert_refused(&kernel, "-C 2", "CPU 2 is offline");
    let rings: Vec<_> = try_open(&kernel, "-C 1").unwrap().1.iter().map(|s| (s.cpu.0, s.role)).collect();
    assert_eq!(rings, [(0, Role::Tracking), (1, Role::Tracking), (1, Role::Samples)]);
}

#[test]
fn tracking_starts_before_sampling() {
    let kernel = FakeKernel::willing();
    let events = opened(&kernel, "-a");
    events.start_tracking().unwrap();
    events.set_sampling(true, None).unwrap();
    let expected = [1, 0].map(|index| events.table[EventIndex(index)].ids.clone()).concat();
    assert!(kernel.state().enabled.starts_with(&expected));
    events.disable().unwrap();
    assert!(kernel.state().open.values().all(|event| !event.is_on));
}

#[test]
fn copies_shrink_with_their_ring_and_the_ring_of_maps_gives_way_last() {
    let sizes = |lockable_kilobytes: usize, flags| {
        let kernel = FakeKernel { lockable_bytes: lockable_kilobytes << 10, ..FakeKernel::willing() };
        let (events, sources) = try_open(&kernel, flags).unwrap();
        let ring = |role| sources.iter().find(|source| source.role == role).unwrap().ring.size() >> 10;
        assert_eq!(first_attr(&events).sample_stack_user, 0, "no copy is stored");
        (ring(Role::Tracking), ring(Role::Samples), events.forms.opened[EventIndex(0)].attr.sample_stack_user)
    };
    assert_eq!(sizes(1 << 20, "-g"), (256, 16 << 10, 65528));
    assert_eq!(sizes(9224, "-g"), (256, 4 << 10, 65528));
    assert_eq!(sizes(9224, "-g -F 4000"), (256, 4 << 10, 33552));
    assert_eq!(sizes(1000, "-g"), (256, 128, 8192));
}

#[test]
fn only_an_event_that_samples_every_occurrence_has_a_shadow() {
    let kernel = FakeKernel::willing();
    let (events, sources) = try_open(&kernel, "-g -e cs/period=1/,faults/period=9/,cpu-clock").unwrap();
    let copy = |(_, event): (_, &perfpipe_common::Event)| event.attr.sample_stack_user > 0;
    assert_eq!(Vec::from_iter(events.forms.opened.iter().map(copy)), [false, true, true, false, true]);
    assert_eq!((events.table.len(), events.forms.original(EventIndex(4))), (4, EventIndex(0)));
    assert!(sources.iter().all(|source| source.copies.is_some() == (source.role == Role::Samples)));

    events.set_sampling(true, Some(EventIndex(0))).unwrap();
    assert_eq!(kernel.state().open.values().filter(|event| event.is_on).count(), 4, "the two on each CPU");
}

fn on_hybrid(kernel: &FakeKernel, flags: &str) -> SampledEvents<FakeHandle> {
    open_on(kernel, &Machine::hybrid(), flags).unwrap().0
}

#[test]
fn a_kernel_that_takes_no_pmu_in_a_generic_event_still_samples_every_kind_of_core() {
    let kernel = FakeKernel::refusing(|attr, _| (attr.config >> 32 != 0).then_some(ENOENT));
    let events = on_hybrid(&kernel, "");
    assert_eq!(events.sampled_names(), ["cpu_atom/cycles/", "cpu_core/cycles/"]);
    assert!(events.set.notes.is_empty());
    let on_cores = |event: &&crate::fake::FakeEvent| event.attr.kind == event_type::HARDWARE;
    assert_eq!(kernel.state().open.values().filter(on_cores).map(|event| event.cpu).sum::<u32>(), 1);
}

#[test]
fn the_timer_stands_in_on_all_kinds_of_core_if_one_cannot_count() {
    let kernel = FakeKernel::refusing(|attr, _| (attr.config >> 32 == 4).then_some(EOPNOTSUPP));
    assert_eq!(on_hybrid(&kernel, "").sampled_names(), ["cpu_atom/cpu-clock/", "cpu_core/cpu-clock/"]);
    assert_eq!(on_hybrid(&FakeKernel::refusing(no_counters), "").table.len(), 3);
}

/// AMD's precise cycles are those of IBS, which cannot leave out guests.
#[test]
fn a_refusal_of_precision_costs_no_unrelated_feature() {
    let kernel = FakeKernel::refusing(|attr, _| {
        (attr.precise_ip > 0 && attr.flags.contains(AttrFlags::EXCLUDE_GUEST)).then_some(EINVAL)
    });
    let events = opened(&kernel, "");
    assert!(first_attr(&events).read_format.contains(ReadFormat::LOST));
    assert!(events.table[EventIndex(1)].attr.flags.contains(AttrFlags::BUILD_ID | AttrFlags::KSYMBOL));
}

#[test]
fn the_rings_of_a_rank_follow_the_cpus_that_it_can_use() {
    let locked = |allowed: u32, is_rank| {
        let cpus = Vec::from_iter((0..128).map(Cpu));
        let kernel =
            FakeKernel { allowed_cpus: cpus[..allowed as usize].to_vec(), cpus, ..FakeKernel::willing() };
        let (_, sources) =
            open(&kernel, &Request { is_rank, ..request("").unwrap() }, &Target::Launched(Pid(7))).unwrap();
        assert_eq!(sources.len(), 2 * 128, "a program that moves is still sampled");
        kernel.state().locked_bytes >> 20
    };
    assert_eq!([locked(128, true), locked(1, false), locked(1, true)], [160, 21, 5]);
}
