//! However a program is compiled, linked and stripped, it gives its known call chain, from `_start` to the
//! inlined leaf and its line. None of the programs has frame pointers.

use std::{env, fs};

use perfpipe_tests::{Scratch, needs, parse_folded};

const LINKERS: [&str; 3] = ["bfd", "lld", "mold"];

#[derive(Clone, Copy, PartialEq)]
enum Language {
    C,
    Cpp,
    Rust,
}

impl Language {
    fn source(self) -> String {
        let ending = ["c", "cc", "rs"][self as usize];
        format!("{}/programs/chain.{ending}", env!("CARGO_MANIFEST_DIR"))
    }

    fn chain(self) -> &'static str {
        match self {
            Language::C => "main;outer;inlined_middle;inner;inlined_leaf",
            Language::Cpp => {
                "main;chain::outer<int>;chain::inlined_middle;chain::Link::inner;chain::Link::inlined_leaf"
            }
            Language::Rust => {
                "chain::main;chain::outer;chain::inlined_middle;chain::inner;chain::inlined_leaf"
            }
        }
    }

    /// As `chain.c:8`.
    fn hot_line(self) -> String {
        let path = self.source();
        let line = fs::read_to_string(&path).unwrap().lines().position(|line| line.contains("The hot line"));
        format!("{}:{}", path.rsplit('/').next().unwrap(), line.unwrap() + 1)
    }
}

/// Programs of one language, which are recorded together. Each one's name says how it was made.
struct Batch {
    scratch: Scratch,
    language: Language,
    programs: Vec<String>,
}

impl Batch {
    fn new(language: Language) -> Batch {
        Batch { scratch: Scratch::new(), language, programs: Vec::new() }
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        // rustup needs the real home folder.
        let home = env::var_os("HOME").unwrap_or_default();
        self.scratch.job("sh", "-ec").arg(script).env("HOME", home).text()
    }

    fn rustc(&self, options: &str) {
        self.shell(&format!("rustc --edition=2024 -O -g {options} '{}'", self.language.source()));
    }

    /// Makes `FOLDER/chain.o`, with the options for gcc or those for rustc.
    fn compile(&self, folder: &str, gcc: &str, rustc: &str) {
        fs::create_dir(self.scratch.path(folder)).unwrap();
        if self.language == Language::Rust {
            let bare = "--cfg bare -Cpanic=abort -Ccodegen-units=1 --emit obj";
            self.rustc(&format!("{bare} {rustc} --out-dir {folder}"));
        } else {
            let source = self.language.source();
            self.shell(&format!("cc -c -O2 -g -fomit-frame-pointer {gcc} -o {folder}/chain.o '{source}'"));
        }
    }

    /// Each program has a build id of its own, so that none can be served by another's debug information.
    fn next_build_id(&self) -> String {
        format!("abcd{:036x}", self.programs.len())
    }

    fn link(&mut self, name: &str, folder: &str, options: &str) {
        let id = self.next_build_id();
        self.shell(&format!("cc -o {name} {folder}/chain.o -Wl,--build-id=0x{id} {options}"));
        self.programs.push(name.to_owned());
    }

    /// Proves that the tools made the form that a case is about.
    #[track_caller]
    fn assert_sections(&self, name: &str, present: &[&str], absent: &[&str]) {
        let sections = self.shell(&format!("readelf -W --section-details {name}"));
        let has = |word: &&str| sections.split([' ', ',', '\n']).any(|found| found == *word);
        assert!(present.iter().all(has) && !absent.iter().any(has), "{name} has {sections}");
    }

    /// Every sample in `inner` must have the whole chain. Programs named `mini*` have only symbols.
    fn check(&self, flags: &str) {
        let scratch = &self.scratch;
        scratch.write("all.sh", self.programs.iter().map(|name| format!("./{name}\n")).collect::<String>());
        scratch.perfpipe("record -N -e cpu-clock:u -F 999 --call-graph dwarf,4096 sh -e all.sh").succeeds();
        let stacks = parse_folded(&scratch.perfpipe("report --format folded").args(flags).text());
        let lines = scratch.perfpipe("report --no-children -g none --sort comm,srcline").args(flags).text();
        let mut faults = Vec::new();
        for name in &self.programs {
            let has_lines = !name.starts_with("mini");
            let chain: Vec<_> = self
                .language
                .chain()
                .split(';')
                .filter(|frame| has_lines || !frame.contains("inlined"))
                .collect();
            let hot = stacks.keys().filter(|stack| stack[0] == *name).map(|stack| {
                stack[1..].iter().map(String::as_str).filter(|frame| !frame.contains("black_box")).collect()
            });
            let hot: Vec<Vec<_>> = hot.collect();
            let is_whole = |stack: &&Vec<&str>| {
                let own = stack.iter().rposition(|frame| *frame == chain[0]).map(|main| &stack[main..]);
                stack[0] == "_start"
                    && stack[1].starts_with("__libc_start_main")
                    && own.is_some_and(|own| chain.starts_with(own))
            };
            let mut in_inner = hot.iter().filter(|stack| stack.iter().any(|frame| frame.ends_with("inner")));
            if !hot.iter().any(|stack| stack.ends_with(&chain)) || !in_inner.all(|stack| is_whole(&stack)) {
                faults.push(format!("{name} has the stacks {hot:?}"));
            }
            let row = [name.clone(), self.language.hot_line()];
            if has_lines && !lines.lines().any(|line| line.split_whitespace().skip(1).take(2).eq(&row)) {
                faults.push(format!("{name} has no samples at {}", row[1]));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

fn every_linker_and_layout(language: Language) {
    let mut batch = Batch::new(language);
    batch.compile("pic", "-fPIE", "");
    batch.compile("fixed", "-fno-pie", "-Crelocation-model=static");
    for linker in LINKERS {
        for (layout, folder) in
            [("pie", "pic"), ("no-pie", "fixed"), ("static", "fixed"), ("static-pie", "pic")]
        {
            batch.link(&format!("{linker}-{layout}"), folder, &format!("-fuse-ld={linker} -{layout}"));
        }
        let name = format!("{linker}-no-index");
        batch.link(&name, "pic", &format!("-fuse-ld={linker} -Wl,--no-eh-frame-hdr"));
        batch.assert_sections(&name, &[".eh_frame"], &[".eh_frame_hdr"]);
    }
    batch.check("");
}

fn in_32_bits(language: Language) {
    if !needs::x86_32_bit() {
        return;
    }
    let mut batch = Batch::new(language);
    batch.compile("pic", "-m32 -fPIE", "--target i686-unknown-linux-gnu");
    for linker in LINKERS {
        for layout in ["pie", "no-pie", "static"] {
            batch.link(&format!("{linker}-{layout}"), "pic", &format!("-m32 -fuse-ld={linker} -{layout}"));
        }
    }
    batch.check("");
}

fn every_form_within_the_program(language: Language) {
    let mut batch = Batch::new(language);
    for version in [4, 5] {
        let name = format!("dwarf{version}");
        let folder = format!("{name}.d");
        batch.compile(&folder, &format!("-gdwarf-{version}"), &format!("-Cdwarf-version={version}"));
        batch.link(&name, &folder, "");
    }
    for (method, mark) in [("zlib", "ZLIB"), ("zstd", "ZSTD")] {
        batch.link(method, "dwarf5.d", &format!("-Wl,--compress-debug-sections={method}"));
        batch.assert_sections(method, &[mark], &[]);
    }
    batch.compile("bare", "-fno-exceptions -fno-asynchronous-unwind-tables", "-Cforce-unwind-tables=no");
    batch.assert_sections("bare/chain.o", &[".debug_frame"], &[".eh_frame"]);
    for linker in LINKERS {
        batch.link(&format!("{linker}-frame"), "bare", &format!("-fuse-ld={linker}"));
    }
    batch.link("frame-apart", "bare", "");
    move_debug_info_out(&batch, "frame-apart");
    batch.check("");
}

fn move_debug_info_out(batch: &Batch, name: &str) {
    batch.shell(&format!(
        "objcopy --only-keep-debug --compress-debug-sections {name} {name}.debug
         objcopy --strip-all --add-gnu-debuglink={name}.debug {name}"
    ));
    batch.assert_sections(name, &[".gnu_debuglink"], &[".symtab", ".debug_info", ".debug_frame"]);
}

fn split_dwarf(language: Language) {
    let mut batch = Batch::new(language);
    // binutils packs only DWARF 4. rustc packs version 5 itself, in the test with its standard library.
    for (name, version) in [("dwo4", 4), ("dwo5", 5), ("dwp4", 4)] {
        let gcc = format!("-gdwarf-{version} -gsplit-dwarf");
        let rustc = format!("-Cdwarf-version={version} -Csplit-debuginfo=unpacked -Csave-temps");
        batch.compile(&format!("{name}.d"), &gcc, &rustc);
        batch.link(name, &format!("{name}.d"), "");
    }
    batch.shell("dwp -o dwp4.dwp dwp4.d/*.dwo; rm dwp4.d/*.dwo");
    batch.check("");
}

fn every_form_outside_the_program(language: Language) {
    let mut batch = Batch::new(language);
    batch.compile("pic", "", "");
    for name in ["debuglink", "crc-only", "dwz", "dwz-apart", "mini"] {
        batch.link(name, "pic", if name == "crc-only" { "-Wl,--build-id=none" } else { "" });
    }
    batch.shell("dwz -m shared.debug -M \"$PWD/shared.debug\" dwz dwz-apart");
    batch.assert_sections("dwz", &[".gnu_debugaltlink"], &[]);
    for name in ["debuglink", "crc-only", "dwz-apart"] {
        move_debug_info_out(&batch, name);
    }
    batch.shell(
        "objcopy --only-keep-debug mini names; strip --strip-debug names; xz names
         objcopy --strip-all --add-section .gnu_debugdata=names.xz mini; rm names.xz",
    );
    batch.assert_sections("mini", &[".gnu_debugdata"], &[".symtab"]);
    batch.check("");
}

/// The system's folder is not a test's to write, so a static program stands under another root.
fn a_build_id_folder(language: Language) {
    let mut batch = Batch::new(language);
    batch.compile("pic", "", "");
    let id = batch.next_build_id();
    batch.link("by-id", "pic", "-static");
    let (folder, file) = (format!("root/usr/lib/debug/.build-id/{}", &id[..2]), &id[2..]);
    batch.shell(&format!(
        "mkdir -p {folder} \"root$PWD\"; objcopy --only-keep-debug by-id {folder}/{file}.debug
         strip by-id; cp by-id \"root$PWD\""
    ));
    batch.check("--symfs root");
}

#[test]
fn rust_with_its_standard_library() {
    let mut batch = Batch::new(Language::Rust);
    for (name, options) in [
        ("usual", ""),
        ("static", "-Ctarget-feature=+crt-static"),
        ("packed-5", "-Csplit-debuginfo=packed -Cdwarf-version=5"),
        ("packed-v0", "-Csplit-debuginfo=packed -Csymbol-mangling-version=v0"),
    ] {
        batch.rustc(&format!("{options} -o {name}"));
        batch.programs.push(name.to_owned());
    }
    batch.check("");
}

macro_rules! in_each_language {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn c() {
                super::$test(super::Language::C);
            }

            #[test]
            fn cpp() {
                super::$test(super::Language::Cpp);
            }

            #[test]
            fn rust() {
                super::$test(super::Language::Rust);
            }
        }
    )*};
}

in_each_language!(
    every_linker_and_layout,
    in_32_bits,
    every_form_within_the_program,
    split_dwarf,
    every_form_outside_the_program,
    a_build_id_folder
);
