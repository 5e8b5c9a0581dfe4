//! A folder in which tests build binaries, and which stands for the root when they are looked up.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use perfpipe_common::BuildId;
use perfpipe_symbols::{Image, LinkAddr, Search, SourceFrame};
use perfpipe_tests::needs;
use tempfile::TempDir;

const HEADER: &str = "#define INLINE __attribute__((always_inline)) inline
extern volatile int sink;
namespace shapes {
struct Box { int side; int area() const; };
INLINE int Box::area() const { for (int i = 0; i < side; i++) sink = i * side; return sink; }
template <class T> INLINE T twice(T side) { return Box{side}.area() + Box{side + sink}.area(); }
}
";
const FIRST: &str = "#include \"shapes.h\"
volatile int sink;
extern \"C\" int unused(int n) { return shapes::twice(n + 9); }
extern \"C\" int first(int n) { return shapes::twice(n) + 1; }
";
const SECOND: &str = "#include \"shapes.h\"
extern \"C\" int first(int);
extern \"C\" __attribute__((noinline)) int second(int n) { return shapes::twice(n) * first(n); }
extern \"C\" void _start() { sink = second(sink); }
";
pub const FUNCTIONS: [&str; 2] = ["first", "second"];
/// Needs no C library, so that it can be built for any machine. Discarded code stays in the debug
/// information, at address 0.
pub const BUILD: &str = "-O2 -nostdlib -fno-exceptions -ffunction-sections -Wl,--gc-sections,--build-id \
                         -fdebug-prefix-map=$PWD=/src first.cc second.cc -o app";

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Workshop {
        let shop = Workshop(tempfile::tempdir().unwrap());
        for (name, text) in [("shapes.h", HEADER), ("first.cc", FIRST), ("second.cc", SECOND)] {
            fs::write(shop.path(name), text).unwrap();
        }
        shop
    }

    /// With `/app` built.
    pub fn with_app(flags: &str) -> Workshop {
        let shop = Workshop::new();
        shop.run(&format!("c++ {flags} {BUILD}"));
        shop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-ec", script]).current_dir(&self.0).env_remove("DEBUGINFOD_URLS").output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn search(&self) -> Search {
        Search { symfs: Some(self.0.path().to_owned()), ..Search::default() }
    }

    pub fn app(&self) -> Image {
        self.search().image(b"/app", None).unwrap()
    }

    pub fn build_id(&self, name: &str) -> BuildId {
        BuildId::of_elf(&File::open(self.path(name)).unwrap()).unwrap()
    }

    /// Every address of the test's functions in a file that has symbols.
    pub fn addresses(&self, name: &str) -> Vec<LinkAddr> {
        let mut addresses = Vec::new();
        for line in self.run(&format!("nm -S {name}")).lines() {
            if let [start, size, _, name] = line.split(' ').collect::<Vec<_>>()[..]
                && FUNCTIONS.contains(&name)
            {
                let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
                addresses.extend((start..start + size).map(LinkAddr));
            }
        }
        assert!(!addresses.is_empty());
        addresses
    }
}

pub fn has(programs: &[&str]) -> bool {
    let works = |program| Command::new(program).arg("--version").output().is_ok();
    programs.iter().all(|program| needs::holds(works(program), program))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn name_at(image: &Image, address: LinkAddr) -> Option<String> {
    let symbols = image.symbols();
    Some(text(&symbols.name(symbols.find(address)?.index, true)))
}

pub fn frames(image: &Image, addresses: &[LinkAddr]) -> Vec<Vec<SourceFrame>> {
    addresses.iter().map(|&address| image.inlined(address, true)).collect()
}

/// Checks that every address ends in its own function, and that each has the known chain somewhere.
#[track_caller]
pub fn assert_whole(image: &Image, addresses: &[LinkAddr], case: &str) {
    let spell = |frame: &SourceFrame| {
        let function = perfpipe_symbols::demangle(frame.function.as_deref().unwrap_or_default());
        let file = text(frame.file.as_deref().unwrap_or_default());
        format!("{} {file}:{}", text(&function), frame.line.unwrap_or(0))
    };
    let stacks = frames(image, addresses);
    for (stack, &address) in stacks.iter().zip(addresses) {
        let outermost = stack.last().and_then(|frame| frame.function.as_deref()).map(text);
        assert_eq!(outermost, name_at(image, address), "{case}: {:?}", image.problems());
    }
    let stacks: Vec<Vec<_>> = stacks.iter().map(|stack| stack.iter().map(spell).collect()).collect();
    for outer in ["first /src/first.cc:4", "second /src/second.cc:3"] {
        let known = ["shapes::Box::area /src/shapes.h:5", "shapes::twice<int> /src/shapes.h:6", outer];
        assert!(stacks.iter().any(|stack| stack == &known), "{case}: no {known:?} in {stacks:?}");
    }
    assert_eq!(image.problems(), [], "{case}");
}
