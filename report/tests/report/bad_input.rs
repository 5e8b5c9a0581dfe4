//! Bad input gives what is sound and a warning, or one clear message.

use std::fs;

use crate::scene::{LIBRARY, PROGRAM, Scene, at};

fn refusal(scene: &Scene, arguments: &str) -> String {
    let output = scene.run(arguments);
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(output.stdout.is_empty());
    message
}

#[test]
fn a_file_that_is_no_recording_gets_one_message() {
    let scene = Scene::new();
    assert!(refusal(&scene, "").contains("perf.data does not exist"));
    let whole = fs::read(scene.save().path("perf.data")).unwrap();
    for (bytes, cause) in
        [(&b""[..], "it is empty"), (b"hello, this is text", "not a perf.data"), (&whole[..50], "cut short")]
    {
        fs::write(scene.path("perf.data"), bytes).unwrap();
        assert_eq!(refusal(&scene, "").matches(cause).count(), 1);
    }
}

#[test]
fn a_cut_file_gives_every_whole_record() {
    let mut scene = Scene::new();
    scene.exec(7, "app").sample(7, &[at(PROGRAM, 0)]).sample(7, &[at(PROGRAM, 1)]).save();
    let last = &scene.records[scene.records.len() - 40..];
    for name in ["perf.data", "pipe.data"] {
        let whole = fs::read(scene.path(name)).unwrap();
        let cut = whole.windows(last.len()).position(|bytes| bytes == last).unwrap();
        fs::write(scene.path(name), &whole[..cut]).unwrap();
        let (folded, warnings) = scene.outputs(&format!("--format folded -i {name}"));
        assert_eq!(folded, "app;main 10\n");
        assert!(warnings.contains("cut short") && warnings.contains("perfpipe merge -o"), "{warnings}");
    }
}

#[test]
fn a_missing_or_damaged_binary_costs_only_its_names() {
    let mut scene = Scene::new();
    fs::write(scene.path("junk.so"), b"\x7fELF junk").unwrap();
    let stack = [at(LIBRARY, 0), at(PROGRAM, 0)];
    scene.exec(7, "app").map(7, LIBRARY, "absent.so").sample(7, &stack).sample(7, &stack);
    scene.map(7, LIBRARY, "junk.so").sample(7, &stack).sample(7, &stack);
    assert_eq!(scene.stacks(), ["app;main;[absent.so] 2", "app;main;[junk.so] 2"]);
    let warnings = scene.outputs("").1;
    assert!(
        warnings.contains("50% of samples (2) in /absent.so have no name: the file was not found"),
        "{warnings}"
    );
    assert!(warnings.contains("in /junk.so have no name: the file is damaged"), "{warnings}");
}

#[test]
fn the_output_never_replaces_the_recording() {
    let scene = Scene::new();
    assert!(refusal(scene.save(), "-o perf.data").contains("is the recording itself"));
}

#[test]
fn stacks_without_callers_get_advice_once_they_are_common() {
    let mut scene = Scene::new();
    scene.exec(7, "app");
    for _ in 0..30 {
        scene.sample(7, &[at(PROGRAM, 1)]).sample(7, &[at(PROGRAM, 1), 0x99]);
    }
    let mut warnings_after = |whole_stacks| {
        (0..whole_stacks).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, 1), at(PROGRAM, 0)]));
        scene.save().outputs("").1
    };
    assert!(warnings_after(60).contains("50% of user stacks (60) have no callers"));
    assert_eq!(warnings_after(300), "");
}

#[test]
fn the_warning_about_most_stacks_comes_before_one_about_a_few() {
    let mut scene = Scene::new();
    scene.exec(7, "app").lose(1);
    (0..60).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, 1)]));
    scene.sample(7, &[at(PROGRAM, 1); 127]).sample(7, &[at(PROGRAM, 1); 127]);
    let warnings = scene.save().outputs("").1;
    let places = ["lost", "have no callers", "depth limit"].map(|words| warnings.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{warnings}");
}

#[test]
fn a_flaw_gets_a_warning_from_two_samples_and_one_percent_on() {
    for (flawed, sound, warns) in [(1, 2, false), (2, 198, true), (2, 199, false)] {
        let mut scene = Scene::new();
        scene.exec(7, "app").map(7, LIBRARY, "absent.so");
        (0..flawed).for_each(|_| _ = scene.sample(7, &[at(LIBRARY, 0); 127]));
        (0..sound).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, 1), at(PROGRAM, 0)]));
        let (stacks, warnings) = scene.save().outputs("--format folded");
        assert!(stacks.contains("[cut stack];[absent.so]"));
        assert_eq!(
            ["absent.so", "depth limit"].map(|words| warnings.contains(words)),
            [warns; 2],
            "{warnings}"
        );
    }
}
