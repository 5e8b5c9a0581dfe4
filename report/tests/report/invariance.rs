//! The output depends neither on the number of workers, nor on the form of the input.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

const VIEWS: [&str; 5] =
    ["", "--no-children -g fractal -s pid,sym,cpu", "--hierarchy", "--format json", "--format folded"];

#[derive(Clone, Debug)]
enum Step {
    Sample(Vec<u64>, u64),
    Fork(i32),
    Exec(&'static str),
    Map(&'static str),
    Round,
}

fn steps() -> impl Strategy<Value = Vec<(i32, u32, Step)>> {
    let file = || prop::sample::select(&["app", "lib.so", "absent"][..]);
    let frame = (prop::sample::select(&[PROGRAM, PROGRAM, LIBRARY, KERNEL][..]), 0..4_u64)
        .prop_map(|(base, number)| at(base, number));
    let step = prop_oneof![
        40 => (prop::collection::vec(frame, 1..7), 1..4_u64).prop_map(|(stack, period)| Step::Sample(stack, period)),
        1 => (1..6).prop_map(Step::Fork),
        1 => file().prop_map(Step::Exec),
        2 => file().prop_map(Step::Map),
        1 => Just(Step::Round),
    ];
    prop::collection::vec((1..6, 0..3_u32, step), 1..1500)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(2), failure_persistence: None, max_shrink_iters: 200, ..Default::default() })]

    #[test]
    fn every_view_is_the_same_at_any_number_of_jobs(steps in steps(), jobs in 2..9) {
        let mut scene = Scene::new();
        for (pid, cpu, step) in steps {
            scene.cpu = cpu;
            match step {
                Step::Sample(stack, period) => { scene.period = period; scene.sample(pid, &stack) }
                Step::Fork(child) => scene.fork(pid, child),
                Step::Exec(file) => scene.exec(pid, file),
                Step::Map(file) => scene.map(pid, LIBRARY, file),
                Step::Round => scene.round(),
            };
        }
        scene.save();
        for view in VIEWS {
            let alone = scene.outputs(&format!("{view} -j 1"));
            prop_assert_eq!(&alone, &scene.outputs(&format!("{view} -j {jobs}")), "{}", view);
            prop_assert_eq!(&alone, &scene.outputs(&format!("{view} -j {jobs} -i pipe.data")), "{}", view);
        }
    }
}
