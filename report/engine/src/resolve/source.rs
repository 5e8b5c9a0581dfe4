//! What debug information says of a place: the functions that were inlined there, and the lines.

use std::fmt;

use perfpipe_common::text::printable;
use perfpipe_symbols::{SourceFrame, demangle};

/// A line of a source file. It is shown as `NAME:NUMBER`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    /// As the debug information has it, and safe to print.
    pub path: String,
    /// 0 for code that the compiler made up.
    pub number: u32,
    /// The first line of the function that it is in, or 0 if that is not known.
    pub function_start: u32,
}

impl SourceLine {
    /// The path without its folders.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file_name(), self.number)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Innermost first, each with the line that it is at.
    pub(crate) inlined: Vec<(String, Option<SourceLine>)>,
    /// The line that the real function is at.
    pub(crate) line: Option<SourceLine>,
}

impl Source {
    /// `frames` are innermost first, and end with the real function.
    pub(super) fn new(mut frames: Vec<SourceFrame>, with_inlines: bool, demangled: bool) -> Source {
        let line = |frame: &SourceFrame| {
            let [number, function_start] = [frame.line, frame.function_start].map(|line| line.unwrap_or(0));
            Some(SourceLine { path: printable(frame.file.as_ref()?).into(), number, function_start })
        };
        if !with_inlines {
            frames.truncate(1);
        }
        let own = frames.pop();
        let inlined = frames.iter().filter_map(|frame| {
            let name = frame.function.as_ref()?;
            Some((printable(&if demangled { demangle(name) } else { name.into() }).into(), line(frame)))
        });
        Source { inlined: inlined.collect(), line: own.as_ref().and_then(line) }
    }

    /// The line of the instruction itself.
    pub(crate) fn innermost_line(&self) -> Option<&SourceLine> {
        self.inlined.first().map_or(&self.line, |(_, line)| line).as_ref()
    }
}
