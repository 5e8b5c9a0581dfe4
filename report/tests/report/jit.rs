//! Names for generated code, from made-up perf maps and jitdumps.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use perfpipe_common::abi::{AttrFlags, CpuMode, RecordType};
use perfpipe_common::records::{Mmap, Task, Trailer};
use perfpipe_common::{ByteOrder, Encoder, Metadata, Pid, Tid, VirtAddr};

use crate::scene::{PROGRAM, Scene, at};

/// Where tests put generated code.
const CODE: u64 = 0x5000_0000;
const DUMP: &str = "jit-7.dump";
/// A frame of process 7 that has no name.
const NAMELESS: &str = "[JIT] tid 7";

impl Scene {
    /// Process 7 runs, and has memory for generated code.
    fn with_jit(is_monotonic: bool) -> Scene {
        let mut scene = Scene::new();
        let mut event = scene.metadata.events.as_slice()[0].clone();
        event.attr.flags.set(AttrFlags::USE_CLOCKID, is_monotonic);
        event.attr.clockid = is_monotonic.into();
        scene.metadata = Metadata::new(ByteOrder::NATIVE);
        scene.metadata.events.push(event);
        fs::create_dir(scene.path("tmp")).unwrap();
        scene.exec(7, "app").anonymous(7, CODE);
        scene
    }

    fn anonymous(&mut self, pid: i32, start: u64) -> &mut Self {
        let map = Mmap {
            mode: CpuMode::User,
            pid: Pid(pid),
            tid: Tid(pid),
            start: VirtAddr(start),
            length: 0x1000_0000,
            protection: Mmap::PROT_EXEC,
            path: b"//anon",
            ..Mmap::default()
        };
        self.add(pid, pid, |attr, origin, out| map.encode(Trailer::Of(attr, origin), out).unwrap())
    }

    fn perf_map(&mut self, pid: i32, text: &str) -> &mut Self {
        fs::write(self.path(&format!("tmp/perf-{pid}.map")), text).unwrap();
        self
    }

    fn hit(&mut self, pid: i32, offsets: &[u64]) -> &mut Self {
        offsets.iter().for_each(|offset| _ = self.sample(pid, &[CODE + offset]).round());
        self
    }

    /// The function of each sample, and the warnings. Neither may depend on the form or on the threads.
    fn names(&self) -> (String, String) {
        let show = |options| self.outputs(&format!("script -G -F ip,sym {options}"));
        self.save();
        let (text, warnings) = show("-j 1");
        assert_eq!((text.clone(), warnings.clone()), show("-j 3 -i pipe.data"));
        let names: Vec<_> = text.lines().map(|line| line.trim().split_once(' ').unwrap().1).collect();
        (names.join(",").replace("[unknown]", "?"), warnings)
    }
}

struct Dump(Vec<u8>, ByteOrder);

impl Dump {
    /// Process 7 announces it.
    fn new(scene: &mut Scene, order: ByteOrder) -> Dump {
        scene.map(7, 0x1000, DUMP);
        let mut bytes = Vec::new();
        Encoder::new(&mut bytes, order).u32(0x4a69_5444).u32(1).u32(40).u32(62).u32(0).u32(7).u64(0).u64(0);
        Dump(bytes, order)
    }

    /// A record from between the scene's last one and its next.
    fn record(&mut self, scene: &mut Scene, kind: u32, words: &[u64], tail: &[u8]) -> &mut Self {
        scene.time += 1000;
        let mut out = Encoder::new(&mut self.0, self.1);
        out.u32(kind).u32((24 + 8 * words.len() + tail.len()) as u32).u64(scene.time).u32(7).u32(7);
        words.iter().for_each(|&word| _ = out.u64(word));
        out.bytes(tail);
        self
    }

    fn load(&mut self, scene: &mut Scene, offset: u64, size: u64, name: &str) -> &mut Self {
        let tail = [name.as_bytes(), &vec![0; size as usize + 1]].concat();
        self.record(scene, 0, &[CODE + offset, CODE + offset, size, 0], &tail)
    }

    fn relocate(&mut self, scene: &mut Scene, from: u64, to: u64, size: u64) -> &mut Self {
        self.record(scene, 1, &[CODE + to, CODE + from, CODE + to, size, 0], &[])
    }

    fn save(&self, scene: &Scene) {
        fs::write(scene.path(DUMP), &self.0).unwrap();
    }
}

#[test]
fn a_map_reads_the_same_however_it_was_saved() {
    let mut scene = Scene::with_jit(false);
    scene.hit(7, &[0xa0, 0xbf, 0xc0, 0xdf, 0xe0]);
    let too_long = format!("500000a0 20 a b\n500000a0 20 {}\n500000e0 1a c\n", "x".repeat(1 << 17));
    for text in [
        "500000a0 20 a b\n500000e0 1a c\n",
        "\u{feff}500000a0 20 a b\r\n\r\n500000e0 1a c\r\n",
        "\n  0x500000A0\t0X20  a b \nnoise\n500000c0 0 empty\n00000000500000E0 1A c",
        "500000a0 20 a b\n500000e0 1a c\nffffffffffffffff ff last\n500000c0 2",
        &too_long,
    ] {
        let (names, warnings) = scene.perf_map(7, text).names();
        assert_eq!(names, "a b,a b,?,?,c");
        assert!(warnings.contains("no symbol covers"), "{warnings}");
    }
}

#[test]
fn later_lines_win_where_they_overlap() {
    let mut scene = Scene::with_jit(false);
    scene.perf_map(7, "50000000 100 wide\n50000020 10 gone\n50000040 20 old\n50000018 30 new\n");
    assert_eq!(scene.hit(7, &[0x17, 0x18, 0x20, 0x47, 0x48, 0x60]).names().0, "wide,new,new,new,old,wide");
    assert!(scene.show("script -G -F ip,sym,symoff").ends_with("wide+0x60\n"));
}

#[test]
fn a_map_names_code_in_a_memfd() {
    let mut scene = Scene::with_jit(false);
    scene.program("memfd:program", &["packed"]).exec(8, "app").exec(9, "app");
    scene.map(8, CODE, "memfd:doublemapper (deleted)").map(9, CODE, "memfd:program");
    scene.perf_map(8, "50000000 20 managed\n");
    assert_eq!(scene.hit(8, &[0x10]).hit(9, &[0x10]).names().0, "managed,packed");
}

#[test]
fn a_bad_map_costs_its_names_and_a_warning() {
    let mut scene = Scene::with_jit(false);
    scene.sample(7, &[CODE, at(PROGRAM, 0)]);
    let (map, real) = (scene.path("tmp/perf-7.map"), scene.path("real"));
    fs::write(&real, "50000000 10 secret\n").unwrap();
    let expect = |advice: &str| {
        assert_eq!(scene.stacks(), [format!("app;main;{NAMELESS} 1")]);
        let warnings = scene.names().1;
        assert!(warnings.contains("/tmp/perf-7.map") && warnings.contains(advice), "{warnings}");
        _ = fs::remove_file(&map);
    };
    expect("perfpipe record -g");
    std::os::unix::fs::symlink(&real, &map).unwrap();
    expect("symlink");
    rustix::fs::mkfifoat(rustix::fs::CWD, &map, rustix::fs::Mode::RWXU).unwrap();
    expect("FIFO");
    fs::write(&map, b"\x7fELF\0\xff").unwrap();
    expect("START SIZE NAME");
    fs::copy(&real, &map).unwrap();
    if std::os::unix::fs::chown(&map, Some(12345), None).is_err() {
        _ = std::io::stderr().write_all(b"SKIPPED a map of another user: it needs root\n");
        return;
    }
    assert!(scene.show("script -f").contains("secret") && scene.show("-f").contains("secret"));
    expect("pass -f");
}

#[test]
fn a_forked_child_has_its_parents_names_under_its_own() {
    let mut scene = Scene::with_jit(false);
    scene.perf_map(7, "50000000 10 first\n50000010 10 second\n70000000 10 later\n");
    scene.perf_map(9, "50000010 10 own\n");
    scene.fork(7, 8).hit(8, &[0]).anonymous(8, CODE).hit(8, &[0x10]);
    // Both go on to the same new address, for different code.
    scene.anonymous(7, 0x7000_0000).anonymous(8, 0x7000_0000).hit(8, &[0x2000_0000]);
    scene.fork(7, 9).hit(9, &[0, 0x10]).hit(7, &[0x10]);
    scene.exec(9, "app").anonymous(9, CODE).hit(9, &[0]);
    assert_eq!(scene.names().0, "first,second,?,first,own,second,?");
}

#[test]
fn a_child_that_was_forked_before_the_recording_has_its_parents_names() {
    let mut scene = Scene::with_jit(false);
    scene.perf_map(7, "50000000 10 first\n").add(7, 7, |attr, origin, out| {
        let (pid, tid, time) = (Pid(8), Tid(8), origin.time.unwrap());
        let task = Task { pid, tid, parent_pid: Pid(7), parent_tid: Tid(7), time, synthesized: true };
        task.encode(RecordType::FORK, Trailer::Of(attr, origin), out).unwrap();
    });
    assert_eq!(scene.anonymous(8, CODE).hit(8, &[0]).names().0, "first");
}

/// `a` is replaced by `c` at its address, and `b` moves.
fn moving_code(is_monotonic: bool, order: ByteOrder) -> (Scene, Dump) {
    let mut scene = Scene::with_jit(is_monotonic);
    let mut dump = Dump::new(&mut scene, order);
    dump.load(&mut scene, 0, 0x20, "a").record(&mut scene, 2, &[0; 3], b"lines");
    dump.load(&mut scene, 0x40, 0x20, "b");
    scene.hit(7, &[0, 0x18, 0x40]);
    dump.load(&mut scene, 0, 0x10, "c").relocate(&mut scene, 0x40, 0x80, 0x20);
    scene.anonymous(7, CODE).hit(7, &[0, 0x80]);
    dump.save(&scene);
    (scene, dump)
}

#[test]
fn a_dump_names_code_that_moves_or_is_replaced() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let (mut scene, mut dump) = moving_code(true, order);
        assert_eq!(scene.names(), ("a,a,b,c,b".to_owned(), String::new()));
        assert_eq!(scene.stacks(), ["app;a 2", "app;b 2", "app;c 1"]);
        // What has moved away, and what is yet to come.
        scene.hit(7, &[0x40, 0xc0]);
        dump.load(&mut scene, 0xc0, 0x10, "_ZN2ns4sortEv").save(&scene);
        assert_eq!(scene.hit(7, &[0xc0]).names().0, "a,a,b,c,b,?,?,ns::sort");
    }
}

#[test]
fn without_the_clock_only_addresses_of_one_function_have_names() {
    let (mut scene, mut dump) = moving_code(false, ByteOrder::NATIVE);
    dump.load(&mut scene, 0x80, 0x20, "b").save(&scene);
    let (names, warnings) = scene.perf_map(7, "50000000 10 guess\n").names();
    assert_eq!(names, "?,a,b,?,b");
    assert!(warnings.contains("(2) in /jit-7.dump") && warnings.contains("-k mono"), "{warnings}");

    let (scene, mut dump) = moving_code(true, ByteOrder::Little);
    // The flag for times that count cycles.
    dump.0[32] = 1;
    dump.save(&scene);
    assert_eq!(scene.names().0, "?,a,b,?,b");
}

#[test]
fn a_dump_follows_forks_and_execs_and_yields_to_files() {
    let mut scene = Scene::with_jit(true);
    let mut dump = Dump::new(&mut scene, ByteOrder::NATIVE);
    dump.load(&mut scene, 0, 0x10, "old");
    scene.fork(7, 8);
    dump.load(&mut scene, 0, 0x10, "new");
    scene.hit(8, &[0]).hit(7, &[0]).map(8, CODE, "lib.so").hit(8, &[0]).exec(7, "app").anonymous(7, CODE);
    dump.load(&mut scene, 0, 0x10, "stale").save(&scene);
    assert_eq!(scene.hit(7, &[0]).names().0, "old,new,hash,?");
}

#[test]
fn a_call_at_the_end_of_a_function_belongs_to_it() {
    let mut scene = Scene::with_jit(true);
    let mut dump = Dump::new(&mut scene, ByteOrder::NATIVE);
    dump.load(&mut scene, 0, 0x10, "caller").load(&mut scene, 0x10, 0x10, "next").save(&scene);
    assert_eq!(scene.sample(7, &[CODE + 0x10, CODE + 0x10]).stacks(), ["app;caller;next 1"]);
}

#[test]
fn a_damaged_dump_gives_what_is_whole() {
    let mut scene = Scene::with_jit(true);
    let mut dump = Dump::new(&mut scene, ByteOrder::NATIVE);
    let first_end = dump.load(&mut scene, 0, 0x10, "a").0.len();
    dump.load(&mut scene, 0x10, 0x10, "b");
    scene.hit(7, &[0, 0x10]);
    let expect = |names: &str, advice: &str| {
        let (found, warnings) = scene.names();
        assert!(
            found == names && warnings.contains(DUMP) && warnings.contains(advice),
            "{found}: {warnings}"
        );
    };
    expect("?,?", "not found");
    for (length, names) in [(0, "?,?"), (39, "?,?"), (first_end + 3, "a,?"), (dump.0.len() - 1, "a,?")] {
        fs::write(scene.path(DUMP), &dump.0[..length]).unwrap();
        expect(names, "cut short");
    }
    for (position, names) in [(first_end + 4, "a,?"), (0, "?,?")] {
        dump.0[position..][..4].fill(0);
        dump.save(&scene);
        expect(names, "damaged");
    }
}

#[test]
fn two_hundred_thousand_functions() {
    const COUNT: u64 = 200_000;
    let mut scene = Scene::with_jit(true);
    let lines = (0..COUNT).map(|number| format!("{:x} 8 f{number}\n", CODE + 8 * (number * 7 % COUNT)));
    scene.perf_map(7, &lines.collect::<String>()).hit(7, &[8 * 7, 8 * (COUNT - 7)]);
    let mut dump = Dump::new(&mut scene, ByteOrder::NATIVE);
    for number in 0..COUNT {
        dump.load(&mut scene, 8 * (number % 150_000), 8, &format!("g{number}"));
        if number % 60_000 == 1 {
            scene.hit(7, &[8]);
        }
    }
    dump.save(&scene);
    assert_eq!(
        scene.show("script -G -F ip,sym").split_whitespace().skip(1).step_by(2).collect::<Vec<_>>(),
        ["f1", "f199999", "g1", "g1", "g1", "g150001"]
    );
}

#[test]
fn files_may_grow_while_a_pipe_is_read() {
    let mut scene = Scene::with_jit(true);
    let mut dump = Dump::new(&mut scene, ByteOrder::NATIVE);
    dump.load(&mut scene, 0x100, 0x10, "early").save(&scene);
    scene.perf_map(7, "50000000 10 old\n").hit(7, &[0, 0x10, 0x100]).round().round();
    let first_part = scene.records.clone();
    dump.load(&mut scene, 0x100, 0x10, "late");
    let pipe = fs::read(scene.hit(7, &[0, 0x10, 0x100]).save().path("pipe.data")).unwrap();
    let cut = pipe.windows(first_part.len()).position(|part| part == first_part).unwrap() + first_part.len();

    let mut command = Command::new(env!("CARGO_BIN_EXE_perfpipe-report"));
    command.args("script -q -G -F ip,sym -i - --symfs".split(' ')).arg(scene.folder.path());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut names =
        BufReader::new(output).lines().map(|line| line.unwrap().rsplit(' ').next().unwrap().to_owned());
    input.write_all(&pipe[..cut]).unwrap();
    assert_eq!(names.by_ref().take(3).collect::<Vec<_>>(), ["old", "[unknown]", "early"]);
    let mut map = File::options().append(true).open(scene.path("tmp/perf-7.map")).unwrap();
    map.write_all(b"50000000 20 new\n").unwrap();
    dump.save(&scene);
    input.write_all(&pipe[cut..]).unwrap();
    drop(input);
    assert_eq!(names.collect::<Vec<_>>(), ["new", "new", "late"]);
    assert!(child.wait().unwrap().success());
}
