//! The kernel as a file, and what the user is told about debug files.

use std::fs;

use crate::scene::{KERNEL, PROGRAM, Scene, at};

#[test]
fn a_vmlinux_comes_before_kallsyms_and_is_moved_to_where_the_kernel_was() {
    let mut scene = Scene::new();
    scene.program("vmlinux", &["_text", "read_file", "copy_page"]).exec(7, "app");
    scene.sample(7, &[at(KERNEL, 2), at(KERNEL, 1), at(PROGRAM, 0)]);
    assert_eq!(scene.show("--format folded --weight samples -k vmlinux"), "app;main;read_file;copy_page 1\n");

    fs::write(scene.path("vmlinuz"), "compressed").unwrap();
    let (stacks, warnings) = scene.outputs("--format folded --vmlinux vmlinuz");
    assert!(!stacks.contains("copy"), "{stacks}");
    assert!(warnings.contains("vmlinuz is damaged or is not ELF; give --vmlinux"), "{warnings}");
}

#[test]
fn binaries_with_the_same_problem_share_a_warning() {
    let name = format!("_Z1fI{}i{}Evv", "1AI".repeat(50_000), "E".repeat(50_000));
    let mut scene = Scene::new();
    for (pid, program) in [(7, "one"), (8, "two")] {
        scene.program(program, &[&name]).exec(pid, program).sample(pid, &[at(PROGRAM, 0)]);
    }
    let (_, warnings) = scene.save().outputs("--format folded");
    assert_eq!(warnings.matches("too deeply nested").count(), 1, "{warnings}");
    assert!(warnings.contains("/one (like 1 more binary) has names"), "{warnings}");
}
