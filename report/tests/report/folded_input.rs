//! Folded stacks as the input of report.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::scene::{PROGRAM, Scene, at};

fn with(text: impl AsRef<[u8]>) -> Scene {
    let scene = Scene::new();
    fs::write(scene.path("perf.data"), text).unwrap();
    scene
}

fn refolded(text: impl AsRef<[u8]>) -> (String, String) {
    with(text).outputs("--format folded")
}

#[test]
fn report_gives_the_same_table_from_its_own_folded_stacks() {
    let mut scene = Scene::new();
    scene.period = 250_000;
    scene.exec(7, "app");
    for depth in 1..=12 {
        let stack: Vec<u64> = (0..depth).rev().map(|level| at(PROGRAM, level % 3)).collect();
        (0..depth).for_each(|_| _ = scene.sample(7, &stack));
    }
    scene.show("-o stacks.folded");
    let rows = |input: &str| {
        let text = scene.outputs(&format!("-i {input} --format json -s comm,sym")).0;
        serde_json::from_str::<Value>(&text).unwrap()["events"][0]["rows"].take()
    };
    assert_eq!(rows("stacks.folded"), rows("perf.data"));
    assert_eq!(rows("stacks.folded")[0]["children_samples"], json!(78));
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let clean = "#hash;f;g h 3\napp;f 12\n";
    for saved in [
        clean,
        "#hash;f;g h 3\r\napp;f 12\r\n",
        "#hash;f;g h 3\rapp;f 12",
        "\u{feff}app;f 5\n\n  \napp;f\t7 \n#hash;f;g h   3.0\n",
        "#comment v 2\n  app;f 12\n\u{feff}#hash;f;g h 3\n",
        "# made in 2020\n#comment\napp;f 12\n#hash;f;g h 3\napp;idle 0\n",
    ] {
        assert_eq!(refolded(saved), (clean.to_owned(), String::new()), "{saved:?}");
    }
}

#[test]
fn stacks_without_a_command_keep_their_root() {
    let text = "main 2\nmain;parse 6\n";
    assert_eq!(refolded(text).0, text);
    assert_eq!(
        with(text).outputs("-q -t , -g none -s sym").0,
        "100.00%,25.00%,[.] main\n75.00%,75.00%,[.] parse\n"
    );
}

#[test]
fn a_name_in_the_kernel_and_in_user_space_has_each_tag_in_any_column() {
    let table =
        with("app;strlen 1\napp;strlen_[k] 3\n").outputs("-q -g none -F sym,overhead --no-children").0;
    let mut rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    rows.sort();
    assert_eq!(rows, ["[.] strlen 25.00%", "[k] strlen 75.00%"]);
}

#[test]
fn marks_of_other_tools_are_understood() {
    let table = with("app;f;g_[i] 1\napp;f;read_[k] 3\n").outputs("-q -t , -g none -s sym --no-children").0;
    assert_eq!(table, "75.00%,[k] read\n25.00%,[.] f\n");
}

#[test]
fn names_stay_text() {
    assert_eq!(refolded(b"a\x1b[2J;\xff</script> 1\n").0, "a\\x1b[2J;\\xff</script> 1\n");
}

#[test]
fn wide_letters_keep_the_columns_in_line() {
    let table = with("app;計算処理 3\napp;work 1\n").outputs("-q -g none -s sym,comm --no-children").0;
    assert!(table.contains("[.] 計算処理  ") && !table.contains("計算処理   "), "{table}");
    assert!(table.contains("[.] work      ") && !table.contains("work       "), "{table}");
}

#[test]
fn what_is_changed_or_left_out_is_said() {
    let (stacks, warnings) = refolded("a;b 0.25\nnonsense\na;c 1.5\n");
    assert_eq!(stacks, "a;b 25\na;c 150\n");
    assert!(
        warnings.contains("multiplied by 100") && warnings.contains("1 lines were left out"),
        "{warnings}"
    );
}

#[test]
fn what_cannot_be_read_or_answered_is_refused() {
    for (text, flags, cause) in [
        (&b"Dear reader,\nhello\n"[..], "", "`Dear reader,` is not a line such as"),
        (b"\x7fELF\0\0 1\n", "", "not a perf.data recording"),
        (b"\xff\xfea\0;\0b\0 \x001\0", "", "UTF-16"),
        (b"a;b 1 2\na;c 3 4\n", "", "two numbers"),
        (b"a;b 1\n", "-s pid", "sort by comm"),
        (b"a;b 1\n", "--pid 1", "name no processes"),
        (b"a;b 1\n", "--stats", "needs a recording"),
        (b"", "-i /dev/zero", "not a perf.data recording"),
    ] {
        let output = with(text).run(flags);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause), "{cause}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_weight_comes_back(lines in prop::collection::vec(("[a-c]{1,2}(;[a-c][a-c #]?[a-c]){1,4}", 1..1000_u64), 1..40)) {
        let mut sums = std::collections::BTreeMap::<&str, u64>::new();
        lines.iter().for_each(|(stack, weight)| *sums.entry(stack).or_default() += weight);
        let mut expected: Vec<String> = sums.iter().map(|(stack, weight)| format!("{stack} {weight}\n")).collect();
        expected.sort();
        let text: String = lines.iter().map(|(stack, weight)| format!("{stack} {weight}\n")).collect();
        let mut found: Vec<String> = refolded(text).0.lines().map(|line| format!("{line}\n")).collect();
        found.sort();
        prop_assert_eq!(found, expected);
    }
}
