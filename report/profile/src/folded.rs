//! Reads folded stacks, `comm;root;…;leaf weight`, into a [`Profile`].

use std::fs::File;
use std::io::Read;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::text::printable;
use perfpipe_engine::workers::share_out;
use perfpipe_engine::{
    Catalog, Diagnostic, EventSummary, Frame, FrameId, FrameKind, Options, SharedInterner,
};

use super::stacks::{Batch, StackTable};
use super::{Context, ContextId, Dimensions, Profile, Weight};

/// The name of the one event. The text does not say what was counted.
pub(crate) const EVENT: &str = "folded";

const FOREIGN: &str = "it is not a perf.data recording, nor folded stacks";
const BYTES_PER_JOB: usize = 1 << 20;
/// So much is looked at before the rest is read, which may be endless.
const OPENING: u64 = 1 << 16;
/// The kernel's clock events tick no faster than every 10,000 ns.
pub(crate) const SHORTEST_PERIOD: u64 = 10_000;
/// Fewer numbers may well be multiples of the smallest by chance.
pub(crate) const LINES_TO_TELL_A_PERIOD: u64 = 10;
const MOST_DECIMALS: usize = 6;

/// A file of folded stacks that has been read, and not parsed yet.
pub struct FoldedText(Vec<u8>);

enum Line<'a> {
    /// Blank, or a comment.
    Idle,
    Stack {
        names: &'a [u8],
        number: Number<'a>,
    },
    Bad,
}

#[derive(Clone, Copy)]
struct Number<'a> {
    whole: &'a [u8],
    decimals: &'a [u8],
}

/// What holds for all lines, and so decides how each is read.
#[derive(Clone, Copy, Default)]
struct Survey<'a> {
    stacks: u64,
    bad: u64,
    first_bad: Option<&'a [u8]>,
    with_one_name: u64,
    with_two_numbers: u64,
    decimals: usize,
    common_divisor: u64,
    /// The smallest number that is not zero, or zero.
    smallest: u64,
}

impl FoldedText {
    pub(crate) fn read(mut text: Vec<u8>, mut rest: File) -> Result<FoldedText> {
        rest.by_ref().take(OPENING).read_to_end(&mut text)?;
        ensure!(
            !matches!(text[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "it is text in UTF-16: save it as UTF-8"
        );
        ensure!(!text.contains(&0), "{FOREIGN}: name a file written by `perfpipe record` or `perf record`");
        let whole_lines = if text.len() < OPENING as usize {
            text.len()
        } else {
            text.iter().rposition(is_line_end).unwrap_or(0)
        };
        let opening = Survey::of(&text[..whole_lines]);
        if opening.stacks == 0 {
            opening.check()?;
        }
        rest.read_to_end(&mut text)?;
        Ok(FoldedText(text))
    }

    pub(crate) fn profile(&self, dimensions: Dimensions, options: &Options) -> Result<Profile> {
        let pieces = self.pieces();
        let survey = options
            .workers
            .map(&pieces, |piece| Survey::of(piece))
            .into_iter()
            .fold(Survey::default(), Survey::join);
        survey.check()?;
        // Other tools start with the outermost function, which shows when it has samples of its own.
        let has_commands = survey.with_one_name == 0;
        let period = survey.period();
        let (stacks, frames, commands) = <(StackTable, SharedInterner<_>, SharedInterner<_>)>::default();
        let mut states = options.workers.states(<(Batch, HashMap<&[u8], _>, HashMap<&[u8], _>)>::default);
        share_out(&mut states, &pieces, |(batch, known_frames, known_commands), piece| {
            let mut chain = Vec::new();
            for line in lines(piece) {
                let Line::Stack { names, number } = Line::parse(line) else { continue };
                let amount = number.scaled(survey.decimals);
                if amount == 0 {
                    continue;
                }
                let mut names = names.split(|&byte| byte == b';');
                let command = if has_commands { names.next() } else { None }.unwrap_or_default();
                let context = *known_commands
                    .entry(command)
                    .or_insert_with(|| ContextId(commands.intern(printable(command).into_owned())));
                chain.clear();
                let mut leaf = None;
                for name in names.rev() {
                    let (id, is_inlined) = *known_frames.entry(name).or_insert_with(|| {
                        let frame = frame_named(name);
                        let is_inlined = frame.is_inlined();
                        (FrameId(frames.intern(frame)), is_inlined)
                    });
                    leaf = leaf.or((!is_inlined).then_some(id));
                    chain.push(id);
                }
                let Some(leaf) = leaf.or(chain.first().copied()) else { continue };
                chain.truncate(if dimensions.callchain { options.max_stack } else { 0 });
                stacks.add(batch, context, leaf, &chain, Weight { period: amount, samples: amount / period });
            }
        });
        let commands = commands.into_values();
        let mut profile = Profile {
            catalog: Catalog::new(
                vec![EventSummary { name: EVENT.to_owned(), ..EventSummary::default() }],
                Vec::new(),
                frames.into_values(),
            ),
            contexts: commands.into_iter().map(|comm| Context { comm, ..Context::default() }).collect(),
            buckets: stacks.finish(states.into_iter().map(|state| state.0), options.workers),
            warnings: survey.warnings().into_iter().map(Diagnostic::Remark).collect(),
            ..Profile::default()
        };
        profile.recount();
        Ok(profile)
    }

    /// Runs of whole lines.
    fn pieces(&self) -> Vec<&[u8]> {
        let (mut pieces, mut rest) = (Vec::new(), self.0.as_slice());
        while !rest.is_empty() {
            let beyond = rest.iter().skip(BYTES_PER_JOB).position(is_line_end);
            let piece;
            (piece, rest) = rest.split_at(beyond.map_or(rest.len(), |beyond| BYTES_PER_JOB + beyond));
            pieces.push(piece);
        }
        pieces
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// Code with no symbol goes by its binary, so that its addresses make one box of a flame graph.
pub fn frame_name(catalog: &Catalog, frame: &Frame) -> String {
    let module = catalog.module_name(frame);
    match &frame.function {
        Some(name) => name.clone(),
        None if module.starts_with('[') => module.to_owned(),
        None => format!("[{module}]"),
    }
}

/// A name as folded stacks spell it.
pub fn without_separators(name: &str) -> String {
    name.replace(';', ":")
}

/// Other tools mark kernel, inlined and JIT code with an ending.
fn frame_named(name: &[u8]) -> Frame {
    let (name, mark) = match name {
        [name @ .., b'_', b'[', mark @ (b'k' | b'i' | b'j'), b']'] => (name, *mark),
        _ => (name, 0),
    };
    Frame {
        module: None,
        function: Some(if name.is_empty() { "[unknown]".to_owned() } else { printable(name).into_owned() }),
        address: 0,
        mode: if mark == b'k' { CpuMode::Kernel } else { CpuMode::User },
        kind: if mark == b'i' { FrameKind::Inlined } else { FrameKind::Native },
        exact: None,
        spellings: None,
        line: None,
    }
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Line<'a> {
        // Files that were joined have a byte order mark at the start of each.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
        // A thread's name may start with `#` too.
        let is_comment = line.starts_with(b"#") && !line.contains(&b';');
        match Number::at_end_of(line) {
            Some((names, number)) if !is_comment => Line::Stack { names, number },
            _ if matches!(line.trim_ascii(), [] | [b'#', ..]) => Line::Idle,
            _ => Line::Bad,
        }
    }
}

impl<'a> Number<'a> {
    /// Also gives what stands before it.
    fn at_end_of(text: &'a [u8]) -> Option<(&'a [u8], Number<'a>)> {
        let text = text.trim_ascii_end();
        let (before, word) = text.split_at(text.iter().rposition(u8::is_ascii_whitespace)? + 1);
        let mut parts = word.splitn(2, |&byte| byte == b'.');
        let (whole, mut decimals) = (parts.next()?, parts.next().unwrap_or_default());
        while let [rest @ .., b'0'] = decimals {
            decimals = rest;
        }
        let before = before.trim_ascii_end();
        let is_number = !whole.is_empty() && whole.iter().chain(decimals).all(u8::is_ascii_digit);
        (is_number && !before.is_empty()).then_some((before, Number { whole, decimals }))
    }

    /// The number times ten to the power of `decimals`.
    fn scaled(self, decimals: usize) -> u64 {
        let digits =
            self.whole.iter().chain(self.decimals.iter().chain(std::iter::repeat(&b'0')).take(decimals));
        digits.fold(0_u64, |value, digit| value.saturating_mul(10).saturating_add(u64::from(digit - b'0')))
    }
}

impl<'a> Survey<'a> {
    fn of(text: &'a [u8]) -> Survey<'a> {
        let surveys = lines(text).map(|line| match Line::parse(line) {
            Line::Idle => Survey::default(),
            Line::Bad => Survey { bad: 1, first_bad: Some(line), ..Survey::default() },
            Line::Stack { names, number } => Survey {
                stacks: 1,
                with_one_name: u64::from(!names.contains(&b';')),
                with_two_numbers: u64::from(Number::at_end_of(names).is_some()),
                decimals: number.decimals.len().min(MOST_DECIMALS),
                common_divisor: number.scaled(0),
                smallest: number.scaled(0),
                ..Survey::default()
            },
        });
        surveys.fold(Survey::default(), Survey::join)
    }

    fn join(self, later: Survey<'a>) -> Survey<'a> {
        let (mut divisor, mut rest) = (later.common_divisor, self.common_divisor);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Survey {
            stacks: self.stacks + later.stacks,
            bad: self.bad + later.bad,
            first_bad: self.first_bad.or(later.first_bad),
            with_one_name: self.with_one_name + later.with_one_name,
            with_two_numbers: self.with_two_numbers + later.with_two_numbers,
            decimals: self.decimals.max(later.decimals),
            common_divisor: divisor,
            smallest: self.smallest.wrapping_sub(1).min(later.smallest.wrapping_sub(1)).wrapping_add(1),
        }
    }

    fn check(&self) -> Result<()> {
        if self.bad > self.stacks {
            bail!("{FOREIGN}: `{}` is not a line such as `app;main;parse 12`", self.example());
        }
        ensure!(
            self.stacks < 2 || self.with_two_numbers < self.stacks,
            "each line has two numbers, so it compares two profiles: pass those two to `perfpipe diff`"
        );
        Ok(())
    }

    fn example(&self) -> String {
        printable(self.first_bad.unwrap_or_default().trim_ascii()).chars().take(60).collect()
    }

    /// The weight of one sample: 1, unless the numbers are evidently sums of a fixed period.
    fn period(&self) -> u64 {
        let is_evident = self.stacks >= LINES_TO_TELL_A_PERIOD
            && self.decimals == 0
            && self.smallest >= SHORTEST_PERIOD
            && self.smallest == self.common_divisor;
        if is_evident { self.smallest } else { 1 }
    }

    fn warnings(&self) -> Vec<String> {
        let bad = format!(
            "{} lines were left out, because they are not stacks with a weight; the first is `{}`",
            self.bad,
            self.example()
        );
        let scaled =
            format!("the weights have fractions, so all were multiplied by 1{}", "0".repeat(self.decimals));
        [(self.bad > 0, bad), (self.decimals > 0, scaled)]
            .into_iter()
            .filter_map(|(holds, text)| holds.then_some(text))
            .collect()
    }
}
