//! The text of `/proc`, as synth reads it. A form feed parts the files of an input.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use perfpipe_common::Tid;
use perfpipe_synth::{Options, Roots, Target, synthesize};
use perfpipe_system::Destination;
use perfpipe_tests::Scratch;

const FILES: [(&str, &str); 8] = [
    ("proc/7/stat", "7 (a) b) S 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 2 0 5 0 0\n"),
    ("proc/7/task/7/comm", "worker\n"),
    ("proc/7/status", "Name:\ta\nTgid:\t7\nPid:\t7\n"),
    (
        "proc/7/maps",
        "1000-3000 r-xp 00001000 08:01 77   /nowhere/a b\\012 (deleted)\n4000-5000 rwxp 00000000 00:00 0\n\
         7ffc1000-7ffc2000 r-xp 00000000 00:00 0   [vdso]\n",
    ),
    ("proc/kallsyms", "ffffffff81000000 T _text\nffffffff81000000 T _stext\n"),
    (
        "proc/iomem",
        "  01000000-01ffffff : Kernel code\n  02000000-02ffffff : Kernel data\n  03000000-030fffff : Kernel bss\n",
    ),
    ("proc/modules", "ext4 1000 1 - Live 0xffffffffc0001000\n"),
    ("modules/modules.dep", "kernel/fs/ext4.ko.xz: kernel/fs/jbd2.ko\n"),
];

pub fn seeds() -> Vec<Vec<u8>> {
    vec![FILES.map(|(_, text)| text).join("\x0c").into()]
}

pub fn feed(input: &[u8], scratch: &Scratch) -> bool {
    let mut texts = input.split(|&byte| byte == b'\x0c');
    for folder in ["proc/7/task/7", "modules"] {
        fs::create_dir_all(scratch.path(folder)).expect("the folder can be made");
    }
    FILES.iter().for_each(|(name, _)| scratch.write(name, texts.next().unwrap_or_default()));
    let options = Options {
        target: Target::Threads(vec![Tid(7)]),
        kernel: true,
        data: true,
        descendants: true,
        identifies: true,
        jobs: NonZeroUsize::MIN,
        temporary_folder: scratch.folder().into(),
        roots: Roots {
            proc: scratch.path("proc"),
            sys: scratch.path("sys"),
            modules: scratch.path("modules"),
        },
    };
    let nowhere =
        Destination::create(Path::new("/dev/null"), Destination::PRIVATE).expect("it can be opened");
    synthesize(&options, &nowhere).is_ok_and(|summary| summary.maps > 0)
}
