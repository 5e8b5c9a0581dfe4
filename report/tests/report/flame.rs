//! The still picture, and what the page holds. The page at work is tested in a browser, by `tests`.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use perfpipe_common::ByteOrder;
use regex::Regex;
use serde_json::Value;

use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

#[derive(Debug)]
struct Drawn {
    tooltip: String,
    x: f64,
    y: f64,
    width: f64,
    markup: String,
}

fn boxes(picture: &str) -> Vec<Drawn> {
    let pattern = r#"<g[^>]*><title>([^<]*)</title><rect x="(.*?)" y="(.*?)" width="(.*?)"(.*)</g>"#;
    let drawn = |found: regex::Captures<'_>| {
        let [x, y, width] = [2, 3, 4].map(|group| found[group].parse().unwrap());
        Drawn { tooltip: found[1].to_owned(), x, y, width, markup: found[5].to_owned() }
    };
    Regex::new(pattern).unwrap().captures_iter(picture).map(drawn).collect()
}

fn find<'a>(boxes: &'a [Drawn], name: &str) -> &'a Drawn {
    boxes.iter().find(|drawn| drawn.tooltip.starts_with(name)).unwrap_or_else(|| panic!("{name}: {boxes:?}"))
}

fn description(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"id="description">"#).unwrap();
    let packed = STANDARD.decode(rest.split_once("</script>").unwrap().0).unwrap();
    serde_json::from_reader(ZlibDecoder::new(&packed[..])).unwrap()
}

/// `main` calls `parse` for three samples, one of them in the kernel, and `eval` for one.
fn small_scene() -> Scene {
    let (mut scene, [main, parse, eval]) = (Scene::new(), [0, 1, 2].map(|number| at(PROGRAM, number)));
    scene.period = 1_000_000;
    scene.exec(1, "app").sample(1, &[eval, main]).sample(1, &[parse, main]).sample(1, &[parse, main]);
    scene.sample(1, &[at(KERNEL, 1), parse, main]);
    scene
}

#[test]
fn boxes_are_as_wide_as_their_shares() {
    let boxes = boxes(&small_scene().show("--format svg --width 424"));
    let [main, parse, eval, kernel] = ["main", "parse", "eval", "sys_read"].map(|name| find(&boxes, name));
    assert_eq!(boxes.len(), 6);
    assert_eq!(parse.tooltip, "parse (app)\n75.00%, 3 samples, 3.00 ms");
    assert_eq!(
        [main, parse, eval].map(|drawn| (drawn.x, drawn.width)),
        [(12.0, 399.0), (12.0, 299.0), (312.0, 99.0)]
    );
    assert!(kernel.y < parse.y && parse.y == eval.y && eval.y < main.y);
    assert!(kernel.tooltip.contains(", kernel)") && kernel.markup.contains("#stripes"));
    assert!(!parse.markup.contains("#stripes"));
}

#[test]
fn flags_turn_the_picture_and_name_it() {
    let scene = small_scene();
    let hanging = scene.show("--format svg --icicle --title a<b");
    assert!(hanging.contains(">a&lt;b</text>"));
    assert!(find(&boxes(&hanging), "main").y < find(&boxes(&hanging), "parse").y);
    assert_eq!(hanging, scene.show("--format svg --inverted --title a<b"));
    let reversed = boxes(&scene.show("--format svg --reverse"));
    assert_eq!(find(&reversed, "eval").y, find(&reversed, "sys_read").y);
    assert_eq!(reversed.iter().filter(|drawn| drawn.tooltip.starts_with("main")).count(), 3);
}

#[test]
fn what_is_lost_or_too_narrow_is_counted() {
    let mut scene = small_scene();
    let picture = scene.lose(5).show("--format svg --width 1024 --min-width 300");
    assert!(picture.contains("The stacks of 2 samples (50.00%) go on in boxes under 300 px"), "{picture}");
    assert!(!picture.contains("eval"));
    assert!(picture.contains("Warning: 5 samples of cpu-clock were lost"));
    assert!(description(&scene.show("--format html"))["warnings"].to_string().contains("5 samples"));
    assert!(!scene.show("--format svg").contains("too narrow"));
}

#[test]
fn an_empty_profile_gets_a_message() {
    let picture = Scene::new().show("--format svg");
    assert!(picture.contains("There are no samples to draw.") && boxes(&picture).is_empty());
}

#[test]
fn the_page_has_every_event_and_the_picture_the_busiest() {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "page-faults", "unsampled"]);
    scene.exec(1, "app").sample(1, &[at(PROGRAM, 0)]).event = 1;
    scene.sample(1, &[at(PROGRAM, 1)]).sample(1, &[at(PROGRAM, 1)]);
    let page = description(&scene.show("--format html"));
    let quantities = page["events"].as_array().unwrap().iter().map(|event| &event["quantity"]);
    assert_eq!(Vec::from_iter(quantities), ["time", "count"]);
    assert_eq!(page["firstEvent"], 1);
    assert!(scene.show("--format svg").contains("page-faults: 2 samples, 20 events."));
    assert!(scene.show("--format svg --event cpu-clock").contains("cpu-clock: 1 sample, 10 ns."));
}

#[test]
fn names_stay_text() {
    let names = ["</script><!--", "]]>&\"", "a;b", "\x1b[31m", "\u{ffff}"];
    let mut scene = Scene::new();
    scene.program("odd", &names).exec(1, "odd").name(1, 1, b"</title>\xff", false);
    scene.sample(1, &[4, 3, 2, 1, 0].map(|number| at(PROGRAM, number)));
    let boxes = boxes(&scene.show("--format svg"));
    for name in [
        "&lt;/script&gt;&lt;!--",
        "]]&gt;&amp;&quot;",
        "a;b",
        r"\x1b[31m",
        r"\u{ffff}",
        r"&lt;/title&gt;\xff",
    ] {
        assert!(find(&boxes, name).markup.contains(&format!(">{name}</text>")));
    }
    let page = scene.show("--format html");
    let description = description(&page);
    let functions: Vec<_> =
        description["functions"].as_array().unwrap().iter().map(|entry| &entry[0]).collect();
    assert_eq!(functions, ["</script><!--", r"\x1b[31m", "]]>&\"", "a;b", "\u{ffff}", r"</title>\xff"]);
    assert!(!page.contains("<!--"));
}

#[test]
fn both_forms_are_the_same_at_any_number_of_jobs() {
    let mut scene = Scene::new();
    for pid in 1..6 {
        scene.exec(pid, "app").map(pid, LIBRARY, "absent");
    }
    for number in 0..6000_u64 {
        let frame =
            |shift: u64| at([PROGRAM, LIBRARY][(number >> shift & 1) as usize], (number >> shift) % 3);
        scene.sample(1 + (number % 5) as i32, &[0, 2, 4, 6, 8].map(frame));
    }
    scene.save();
    for format in ["html", "svg"] {
        let [alone, together] = [1, 7].map(|jobs| scene.outputs(&format!("--format {format} -j {jobs}")));
        assert!(alone == together, "{format}");
    }
}

#[test]
fn a_stack_of_many_frames_is_drawn_whole() {
    let scene = Scene::new();
    fs::write(scene.path("deep.folded"), format!("{}tip 7\n", "ping;pong;".repeat(10_000))).unwrap();
    let (picture, _) = scene.outputs("-i deep.folded --format svg");
    assert_eq!(picture.matches("</g>").count(), 20_002);
}

#[test]
fn a_difference_matches_by_name_across_a_rebuild() {
    let record = |program: &str, functions: [&str; 4], counts: [u32; 4]| {
        let mut scene = Scene::new();
        scene.program(program, &functions).exec(1, program);
        let main = at(PROGRAM, functions.iter().position(|name| *name == "main").unwrap() as u64);
        for (number, count) in (0..).zip(counts) {
            (0..count).for_each(|_| _ = scene.sample(1, &[at(PROGRAM, number), main]));
        }
        scene.save();
        scene
    };
    let before = record("old", ["main", "steady", "grows", "gone"], [0, 500, 200, 300]);
    let after = record("new", ["grows", "steady", "fresh", "main"], [478, 520, 2, 0]);
    for (from, to) in [("old", "old"), ("perf.data", "old.data")] {
        fs::copy(before.path(from), after.path(to)).unwrap();
    }
    let (picture, _) = after.outputs("diff old.data perf.data --format svg");
    let boxes = boxes(&picture);
    let [steady, grows, fresh] = ["steady", "grows", "fresh"].map(|name| find(&boxes, name));
    assert!(
        grows.tooltip.contains("before: 20.00%") && grows.tooltip.ends_with("+27.80 points"),
        "{grows:?}"
    );
    assert!(grows.markup.contains("▲ grows"));
    for noise in [steady, fresh, find(&boxes, "new (command)")] {
        assert!(noise.tooltip.ends_with("within sampling noise"), "{noise:?}");
    }
    assert!(picture.contains("The stacks of 300 samples (30.00%) of before are gone"));
}

#[test]
fn a_difference_joins_what_has_no_symbols_to_match_by() {
    let [before, after] = [("old", 1), ("new", 2)].map(|(program, place)| {
        let mut scene = Scene::new();
        scene.exec(1, program).sample(1, &[at(PROGRAM, place)]).save();
        scene
    });
    fs::copy(before.path("perf.data"), after.path("old.data")).unwrap();
    let boxes = boxes(&after.outputs("diff old.data perf.data --format svg").0);
    for name in ["old → new (command)", "[old] → [new]"] {
        assert!(find(&boxes, name).tooltip.contains("before: 100.00%"), "{boxes:?}");
    }
}

#[test]
fn a_difference_matches_stacks_with_commands_to_those_without() {
    let scene = small_scene();
    fs::write(scene.save().path("bare.folded"), "main 1\nmain;parse 3\n").unwrap();
    fs::write(scene.path("unclear.folded"), "main;parse 1\n").unwrap();
    for after in ["perf.data", "unclear.folded"] {
        let boxes = boxes(&scene.outputs(&format!("diff bare.folded {after} --format svg")).0);
        assert!(find(&boxes, "parse").tooltip.contains("before: 75.00%"), "{boxes:?}");
    }
}
