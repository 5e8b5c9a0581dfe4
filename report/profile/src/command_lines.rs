//! What a person is shown in place of a long command line: the program, and what it works on.

use foldhash::HashMap;

use crate::short_names::told_apart;

/// A line of this many bytes is easy to read as it is.
const SHORT_ENOUGH: usize = 60;
/// The word after one of these says what a compiler or a linker is making.
const NAMING_FLAGS: [&str; 3] = ["--crate-name", "-p", "-o"];
const SOURCE_ENDINGS: &str =
    "c cc cpp cxx c++ C m mm cu f f90 S rs go java kt scala cs swift zig d hs ml py js mjs ts rb pl sh jar";

/// The short form of each line. No two get the same.
pub fn shortened<'a>(lines: impl Iterator<Item = &'a str>) -> HashMap<&'a str, String> {
    told_apart(
        lines.map(|line| (if line.len() > SHORT_ENOUGH { digest(line) } else { line.to_owned() }, line)),
    )
}

/// Whether a file's name is that of a program's source.
pub fn is_source(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_ENDINGS.split(' ').any(|known| known == ending))
}

fn digest(line: &str) -> String {
    let words = Vec::from_iter(line.split(' '));
    let after = |flag: &str| words.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1]);
    let source = || words[1..].iter().copied().find(|word| !word.starts_with('-') && is_source(word));
    let subject = after(NAMING_FLAGS[0]).or_else(source).or_else(|| NAMING_FLAGS.into_iter().find_map(after));
    let subject = subject.map(|path| if path.len() > SHORT_ENOUGH / 2 { file_name(path) } else { path });
    format!("{} {}", file_name(words[0]), subject.unwrap_or("…"))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[test]
fn a_compiler_is_known_by_what_it_compiles() {
    let flags = "-quiet -imultiarch x86_64-linux-gnu -D_GNU_SOURCE -I include";
    let lines = [
        (
            format!("/usr/lib/gcc/cc1plus {flags} src/parse.cc -dumpbase parse.cc -o /tmp/a.s"),
            "cc1plus src/parse.cc",
        ),
        (format!("/opt/bin/rustc --crate-name serde --edition=2021 src/lib.rs {flags}"), "rustc serde"),
        (format!("/usr/bin/ld {flags} -o app a.o b.o"), "ld app"),
        (format!("/srv/worker {flags} --shard 1"), "worker … [1]"),
        (format!("/srv/worker {flags} --shard 2"), "worker … [2]"),
        ("sleep 1".to_owned(), "sleep 1"),
    ];
    let short = shortened(lines.iter().map(|(line, _)| line.as_str()));
    lines.iter().for_each(|(line, expected)| assert_eq!(short[line.as_str()], *expected));
}
