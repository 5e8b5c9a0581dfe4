//! Names the values and flags that system calls take.

use std::sync::LazyLock;

use foldhash::HashMap;
use perfpipe_engine::padding::Append;

static SETS: LazyLock<HashMap<&str, Constants>> = LazyLock::new(|| {
    let mut entries: Vec<Vec<&str>> = Vec::new();
    for line in include_str!("constants.txt").lines().filter(|line| !line.starts_with('#')) {
        match entries.last_mut() {
            Some(entry) if line.starts_with(' ') => entry.extend(line.split_whitespace()),
            _ => entries.push(line.split_whitespace().collect()),
        }
    }
    entries.iter().map(|words| (words[0], Constants::parse(&words[1..]))).collect()
});

type Named = (u32, &'static str);

/// One value in the bits of `mask`, and flags in the others.
#[derive(Debug)]
pub(crate) struct Constants {
    mask: u32,
    values: Vec<Named>,
    flags: Vec<Named>,
}

impl Constants {
    pub(crate) fn named(name: &str) -> Option<&'static Constants> {
        SETS.get(name)
    }

    fn parse(words: &[&'static str]) -> Constants {
        let number = |text: &str| {
            let parsed =
                text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16));
            parsed.expect("the table is part of the program, and a test reads it")
        };
        let list = |words: Option<&[&'static str]>, mut next: u32, step: fn(u32) -> u32| {
            let entry = |&word: &&'static str| {
                let (name, value) =
                    word.split_once('=').map_or((word, next), |(name, text)| (name, number(text)));
                next = step(value);
                (value, name)
            };
            words.unwrap_or_default().iter().map(entry).collect()
        };
        let mut parts = words[1..].split(|&word| word == "|");
        Constants {
            mask: number(words[0]),
            values: list(parts.next(), 0, |value| value + 1),
            flags: list(parts.next(), 1, |flag| flag << 1),
        }
    }

    pub(crate) fn names_zero(&self) -> bool {
        self.values.first().is_some_and(|&(value, _)| value == 0)
    }

    /// Joins the names with `|`. What has no name follows as a number.
    pub(crate) fn write(&self, mut rest: u32, out: &mut Vec<u8>) {
        let start = out.len();
        if let Some((_, name)) = self.values.iter().find(|(value, _)| *value == rest & self.mask) {
            out.put(name).put("|");
            rest &= !self.mask;
        }
        for &(flag, name) in &self.flags {
            if rest & flag == flag {
                out.put(name).put("|");
                rest &= !flag;
            }
        }
        if rest != 0 || out.len() == start {
            out.put("0x").hex(rest.into(), 0);
        } else {
            out.pop();
        }
    }
}
