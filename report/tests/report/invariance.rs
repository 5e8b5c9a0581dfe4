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

fn played(steps: Vec<(i32, u32, Step)>) -> Scene {
    let mut scene = Scene::new();
    for (pid, cpu, step) in steps {
        scene.cpu = cpu;
        match step {
            Step::Sample(stack, period) => {
                scene.period = period;
                scene.sample(pid, &stack)
            }
            Step::Fork(child) => scene.fork(pid, child),
            Step::Exec(file) => scene.exec(pid, file),
            Step::Map(file) => scene.map(pid, LIBRARY, file),
            Step::Round => scene.round(),
        };
    }
    scene.save();
    scene
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(2), failure_persistence: None, max_shrink_iters: 200, ..Default::default() })]

    #[test]
    fn every_view_is_the_same_at_any_number_of_jobs(steps in steps(), jobs in 2..9) {
        let scene = played(steps);
        for view in VIEWS {
            let alone = scene.outputs(&format!("{view} -j 1"));
            prop_assert_eq!(&alone, &scene.outputs(&format!("{view} -j {jobs}")), "{}", view);
            prop_assert_eq!(&alone, &scene.outputs(&format!("{view} -j {jobs} -i pipe.data")), "{}", view);
        }
    }

    #[test]
    fn shards_add_up_to_the_bytes_of_the_whole(steps in steps(), count in 2..6) {
        let mut scene = played(steps);
        scene.lose(7).save();
        let make = |flags: String| scene.outputs(&format!("--format profile {flags}"));
        let shards: Vec<String> = (1..=count).rev().map(|shard| format!("{shard}.profile")).collect();
        for shard in 1..=count {
            make(format!("--shard {shard}/{count} -o {shard}.profile -i {}", ["perf.data", "pipe.data"][shard as usize % 2]));
        }
        make("-o whole.profile".to_owned());
        make(format!("-o sum.profile -i {}", shards.join(" ")));
        let bytes = |name| std::fs::read(scene.path(name)).unwrap();
        prop_assert!(bytes("sum.profile") == bytes("whole.profile"));
        let (folded, warnings) = scene.outputs("--format folded -i sum.profile");
        prop_assert_eq!(folded, scene.outputs("--format folded").0);
        prop_assert!(warnings.contains("7 samples of cpu-clock were lost"), "{}", warnings);
    }
}

#[test]
fn timings_add_up_and_leave_the_answer_alone() {
    let scene = played(vec![(1, 0, Step::Exec("app")), (1, 0, Step::Sample(vec![at(PROGRAM, 1)], 1))]);
    let (answer, timings) = scene.outputs("--timings");
    assert_eq!(answer, scene.show(""));
    let figures = |step: &str| -> Vec<f64> {
        let line = timings.lines().find_map(|line| line.strip_prefix(step)).expect(&timings);
        line.split_whitespace().map(|figure| figure.parse().unwrap()).collect()
    };
    let steps = ["open ", "index ", "replay ", "resolve ", "reduce ", "view "].map(figures);
    for (column, total) in figures("total ").into_iter().enumerate() {
        assert!((steps.iter().map(|step| step[column]).sum::<f64>() - total).abs() < 0.4, "{timings}");
    }
    assert!(timings.contains("serial share: "), "{timings}");
    assert!(!scene.outputs("").1.contains("serial"));
}
