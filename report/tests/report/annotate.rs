//! Listings of made-up code, whose every byte and sample is known.

use std::fs;

use perfpipe_common::{ByteOrder, Encoder};
use serde_json::Value;

use crate::elf::{self, FUNCTION, TEXT};
use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene};

/// `lock incl (%rax)`, a jump into the middle of that, no instruction, and a call to the next function.
const CODE: &[u8] = b"\xf0\xff\x00\x75\xfc\x06\xe8\xf5\0\0\0";

/// Each function is [`CODE`] and then `nop`s.
fn program(functions: &[&str]) -> Vec<u8> {
    let mut file = elf::with_functions(functions);
    for body in file[TEXT as usize..].chunks_mut(FUNCTION as usize).take(functions.len()) {
        body.fill(0x90);
        body[..CODE.len()].copy_from_slice(CODE);
    }
    file
}

fn scene(events: &[&str], functions: &[&str]) -> Scene {
    let mut scene = Scene::with(ByteOrder::NATIVE, events);
    fs::write(scene.path("app"), program(functions)).unwrap();
    scene.exec(7, "app");
    scene
}

/// A sample in each function of the program, and one more in each than in the one before.
fn sampled(functions: &[&str]) -> Scene {
    let mut scene = scene(&["cpu-clock"], functions);
    for number in 0..functions.len() as u64 {
        (0..=number).for_each(|_| _ = scene.sample(7, &[PROGRAM + number * FUNCTION]));
    }
    scene
}

/// `event dso sym samples` for each listing.
fn listed(scene: &Scene, arguments: &str) -> Vec<String> {
    let json: Value =
        serde_json::from_str(&scene.show(&format!("annotate --format json {arguments}"))).unwrap();
    let of_event = |event: &Value| {
        let line = |it: &Value| format!("{} {} {} {}", event["name"], it["dso"], it["sym"], it["samples"]);
        event["functions"].as_array().unwrap().iter().map(|it| line(it).replace('"', "")).collect::<Vec<_>>()
    };
    json["events"].as_array().unwrap().iter().flat_map(of_event).collect()
}

fn refusal(scene: &Scene, arguments: &str) -> String {
    let output = scene.save().run(&format!("annotate --symfs . --kallsyms kallsyms {arguments}"));
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn rows(text: &str, from: usize, count: usize) -> Vec<String> {
    text.lines()
        .skip(from)
        .take(count)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn no_sample_and_no_byte_is_dropped() {
    let mut scene = scene(&["cpu-clock"], &["main", "parse"]);
    scene.sample(7, &[PROGRAM]).sample(7, &[PROGRAM + 1]).sample(7, &[PROGRAM + 5]).period = 70;
    scene.sample(7, &[PROGRAM + 6]);
    let expected = [
        "10.00 : 201000: lock incl (%rax)",
        "10.00 : 201001: incl (%rax) (starts inside the instruction above)",
        "0.00 : 201003: jne 201001 <main+0x1>",
        "10.00 : 201005: .byte 0x06",
        "70.00 : 201006: call 201100 <parse>",
    ];
    assert_eq!(rows(&scene.show("annotate main"), 3, 5), expected);
    assert_eq!(
        rows(&scene.show("annotate --stdio2 -n"), 5, 3),
        ["↑ jne 1", "1 .byte 0x06", "1 → call parse"]
    );
    let text = scene.show("annotate -M intel --asm-raw --percent-type local-hits");
    assert_eq!(rows(&text, 3, 1), ["25.00 : 201000: f0 ff 00 lock inc dword ptr [rax]"]);
}

#[test]
fn a_name_finds_its_clones_its_namesakes_and_the_ends_of_paths() {
    let mut scene =
        sampled(&["parse", "parse", "parse.cold", "_ZN2ns5parseEv", "_ZN2ns4sortEv", "_ZN2ns4sortEv.cold"]);
    fs::write(scene.path("lib.so"), program(&["parse"])).unwrap();
    scene.map(7, LIBRARY, "lib.so").sample(7, &[LIBRARY]);
    let all = [
        "cpu-clock app parse.cold 3",
        "cpu-clock app parse 2",
        "cpu-clock app parse 1",
        "cpu-clock lib.so parse 1",
    ];
    assert_eq!(listed(&scene, "parse"), all);
    assert_eq!(listed(&scene, "-s parse -d lib.so"), all[3..]);
    for name in ["sort", "ns::sort", "_ZN2ns4sortEv"] {
        assert_eq!(listed(&scene, name), ["cpu-clock app ns::sort.cold 6", "cpu-clock app ns::sort 5"]);
    }
    for kind in ["global-hits", "global-period"] {
        let text = scene.show(&format!("annotate ns::parse --percent-type {kind}"));
        assert!(rows(&text, 3, 1)[0].starts_with("18.18 : "), "4 of 22 samples: {text}");
    }
    assert_eq!(listed(&scene, "--percent-limit 25"), ["cpu-clock app ns::sort.cold 6"]);
    assert!(refusal(&scene, "srot").contains("close names: ns::sort"));
    assert!(refusal(&scene, "zzz").contains("the hottest: ns::sort, "));
}

#[test]
fn events_and_filters_pick_the_samples_in_any_form_and_at_any_j() {
    let mut scene = scene(&["cycles", "faults"], &["main", "parse"]);
    scene.exec(8, "app").name(8, 8, b"other", false);
    for number in 0..6000 {
        scene.event = usize::from(number % 3 == 0);
        scene.sample(7 + (number % 2) as i32, &[PROGRAM + number % 2 * FUNCTION + 16 + number % 97]).round();
    }
    let all =
        ["cycles app main 2000", "cycles app parse 2000", "faults app main 1000", "faults app parse 1000"];
    assert_eq!(listed(&scene, ""), all);
    assert_eq!(listed(&scene, "--event faults -c other"), all[3..]);
    assert_eq!(scene.show("annotate -j 1"), scene.show("annotate -j 3 -i pipe.data"));
}

#[test]
fn what_has_no_code_is_counted_and_does_not_stop_the_rest() {
    let mut scene = sampled(&["main"]);
    scene.sample(7, &[KERNEL + 0x100]).sample(7, &[KERNEL + 0x200]).sample(7, &[KERNEL + 0x200]).save();
    let (text, warnings) = scene.outputs("annotate");
    assert!(text.contains("<main>:") && warnings.contains("2 functions, with 3 samples"), "{warnings}");
    assert!(refusal(&scene, "copy").contains("--vmlinux"));
    assert_eq!(scene.outputs("annotate copy --skip-missing"), Default::default());

    fs::write(scene.path("stacks.folded"), "app;main 3\n").unwrap();
    assert!(refusal(&scene, "main -i stacks.folded").contains("needs a recording"));

    let mut risc_v = program(&["main"]);
    risc_v[18] = 243;
    fs::write(scene.path("app"), risc_v).unwrap();
    assert!(refusal(&scene, "main").contains("only x86 and aarch64"));
}

#[test]
fn the_kernel_is_read_from_its_file_or_from_the_kcore_beside_its_list() {
    let mut scene = Scene::new();
    scene.sample(7, &[KERNEL + 0x106]);
    let mut image = program(&["_text", "sys_read", "copy"]);
    fs::write(scene.path("vmlinux"), &image).unwrap();
    assert_eq!(rows(&scene.show("annotate -k vmlinux"), 6, 1), ["100.00 : 201106: call 201200 <copy>"]);

    const SEGMENT_ADDRESS: usize = 80;
    image[SEGMENT_ADDRESS..][..8].copy_from_slice(&KERNEL.to_le_bytes());
    fs::write(scene.path("kcore"), image).unwrap();
    let expected = ["100.00 : ffffffff81000106: call ffffffff81000200 <copy>"];
    assert_eq!(rows(&scene.show("annotate sys_read"), 6, 1), expected);
}

#[test]
fn a_jitdump_gives_code_at_the_address_where_it_ran() {
    const START: u64 = 0x5000_0000;
    let mut dump = Vec::new();
    let mut out = Encoder::new(&mut dump, ByteOrder::Little);
    out.u32(0x4a69_5444).u32(1).u32(40).u32(62).u32(0).u32(7).u64(0).u64(0);
    for (start, name, code) in [(START, b"hot\0", CODE), (START + FUNCTION, b"cut\0", b"")] {
        out.u32(0).u32(60 + code.len() as u32).u64(0).u32(7).u32(7);
        out.u64(start).u64(start).u64(CODE.len() as u64).u64(0).bytes(name).bytes(code);
    }
    let mut scene = sampled(&["main"]);
    fs::write(scene.path("jit-7.dump"), dump).unwrap();
    scene.map(7, 0x1000, "jit-7.dump").sample(7, &[START + 6]).sample(7, &[START + FUNCTION]);
    assert_eq!(rows(&scene.show("annotate hot"), 6, 1), ["100.00 : 50000006: call 50000100 <cut>"]);
    assert!(refusal(&scene, "cut").contains("left the code out"));
}
