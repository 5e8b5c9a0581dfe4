//! Each sample gets the names that held at its moment.

use perfpipe_common::abi::{CpuMode, RecordType, context};
use perfpipe_common::records::{DeferredCallchain, SampleTail, Trailer};
use perfpipe_common::{ByteOrder, Words};

use crate::elf::FUNCTION;
use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

#[test]
fn a_stack_runs_from_the_program_through_a_library_into_the_kernel() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut scene = Scene::with(order, &["cpu-clock"]);
        scene.exec(7, "app").map(7, LIBRARY, "lib.so");
        scene.sample(7, &[at(KERNEL, 2), at(KERNEL, 1), at(LIBRARY, 1), at(PROGRAM, 0)]);
        assert_eq!(scene.stacks(), ["app;main;ns::sort;sys_read;copy 1"]);
    }
}

#[test]
fn boot_code_beyond_the_kernels_map_is_named_as_far_as_its_symbols_reach() {
    let (mut scene, boot) = (Scene::new(), KERNEL + 0x200_0000);
    let kallsyms = format!("{KERNEL:x} T _text\n{:x} T idle\n{boot:x} T start_kernel\n", KERNEL + 0x100);
    std::fs::write(scene.path("kallsyms"), kallsyms).unwrap();
    scene.exec(7, "app");
    for caller in [boot + 8, boot + 0x10_0000, boot + 0x3000_0000] {
        scene.sample(7, &[at(KERNEL, 1), caller]);
    }
    assert_eq!(
        scene.stacks(),
        ["app;[kernel.kallsyms];idle 1", "app;[unknown];idle 1", "app;start_kernel;idle 1"]
    );
}

#[test]
fn a_child_has_its_parents_maps_until_either_changes() {
    let mut scene = Scene::new();
    scene.program("other.so", &["zip"]).exec(7, "app").map(7, LIBRARY, "lib.so").fork(7, 8);
    scene
        .map(7, LIBRARY, "other.so")
        .sample(7, &[at(LIBRARY, 0)])
        .sample(8, &[at(LIBRARY, 0), at(PROGRAM, 1)]);
    assert_eq!(scene.stacks(), ["app;parse;hash 1", "app;zip 1"]);
}

#[test]
fn an_exec_drops_the_old_maps() {
    let mut scene = Scene::new();
    scene.program("tool", &["run"]).exec(7, "app").map(7, LIBRARY, "lib.so").sample(7, &[at(PROGRAM, 0)]);
    scene.exec(7, "tool").sample(7, &[at(PROGRAM, 0)]).sample(7, &[at(LIBRARY, 0)]);
    assert_eq!(scene.stacks(), ["app;main 1", "tool;[unknown] 1", "tool;run 1"]);
}

#[test]
fn a_pid_that_is_used_again_starts_afresh() {
    let mut scene = Scene::new();
    scene.program("tool", &["run"]).exec(7, "app").exec(9, "tool").fork(7, 8).sample(8, &[at(PROGRAM, 0)]);
    scene
        .task(RecordType::EXIT, 7, 8, 8)
        .sample(8, &[at(PROGRAM, 0)])
        .fork(9, 8)
        .sample(8, &[at(PROGRAM, 0)]);
    assert_eq!(scene.stacks(), ["app;main 2", "tool;run 1"]);
}

#[test]
fn threads_share_maps_but_not_names_and_outlive_the_first() {
    let mut scene = Scene::new();
    scene
        .exec(7, "app")
        .task(RecordType::FORK, 7, 7, 8)
        .name(7, 8, b"worker", false)
        .map(7, LIBRARY, "lib.so");
    scene.sample(7, &[at(LIBRARY, 0)]).task(RecordType::EXIT, 7, 7, 7).sample_thread(7, 8, &[at(LIBRARY, 0)]);
    assert_eq!(scene.stacks(), ["app;hash 1", "worker;hash 1"]);
}

#[test]
fn time_decides_and_not_the_place_in_the_file() {
    let mut scene = Scene::new();
    scene.exec(7, "app").time += 5000;
    scene.sample(7, &[at(LIBRARY, 0)]).time -= 3000;
    scene.round().map(7, LIBRARY, "lib.so");
    assert_eq!(scene.stacks(), ["app;hash 1"]);
}

#[test]
fn samples_before_a_threads_first_name_get_that_name() {
    let mut scene = Scene::new();
    scene.sample(7, &[at(KERNEL, 1)]).sample(8, &[at(KERNEL, 1)]).round().round().round().exec(7, "app");
    assert_eq!(scene.stacks(), [":8;sys_read 1", "app;sys_read 1"]);
}

#[test]
fn a_call_that_ends_its_function_is_not_blamed_on_the_next() {
    let mut scene = Scene::new();
    scene.exec(7, "app").sample(7, &[PROGRAM + 2 * FUNCTION, PROGRAM + FUNCTION]);
    assert_eq!(scene.stacks(), ["app;main;eval 1"]);
}

#[test]
fn deferred_user_frames_join_their_samples() {
    let mut scene = Scene::new();
    let mut events = scene.metadata.events.as_slice().to_vec();
    events[0].attr.flags |= perfpipe_common::abi::AttrFlags::DEFER_CALLCHAIN;
    scene.metadata.events = events.into_iter().collect();
    scene.exec(7, "app");
    for cookie in [1, 1, 2, 3] {
        let chain = [context::KERNEL, at(KERNEL, 1), context::USER_DEFERRED, cookie];
        scene.raw_sample(7, 7, CpuMode::Kernel, at(KERNEL, 1), &chain, &SampleTail::default()).round();
    }
    let user = [at(PROGRAM, 1), at(PROGRAM, 0)].map(u64::to_ne_bytes).concat();
    let deferred = DeferredCallchain { cookie: 1, callchain: Words::new(&user, ByteOrder::NATIVE) };
    scene.add(7, 7, |attr, origin, out| deferred.encode(Trailer::Of(attr, origin), out).unwrap());
    assert_eq!(scene.stacks(), ["app;[cut stack];sys_read 2", "app;main;parse;sys_read 2"]);
    assert!(scene.outputs("").1.contains("50% of stacks (2) lack their user frames"));
}

#[test]
fn a_guests_addresses_are_not_looked_up_on_the_host() {
    let mut scene = Scene::new();
    scene.exec(7, "app");
    for (mode, ip) in [(CpuMode::GuestUser, at(PROGRAM, 0)), (CpuMode::GuestKernel, at(KERNEL, 1))] {
        scene.raw_sample(7, 7, mode, ip, &[], &SampleTail::default());
    }
    assert_eq!(scene.stacks(), ["[guest/7];[unknown] 2"]);
}

#[test]
fn names_stay_text() {
    let mut scene = Scene::new();
    scene
        .program("odd", &["a;b\nc"])
        .exec(7, "odd")
        .name(7, 7, b"\x1b[2J;\xff", false)
        .sample(7, &[at(PROGRAM, 0)]);
    assert_eq!(scene.stacks(), [r"\x1b[2J:\xff;a:b\x0ac 1"]);
}
