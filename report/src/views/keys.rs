//! Sort keys and fields: what sets rows apart, and what is shown of them.

use std::borrow::Cow;

use perfpipe_common::EventIndex;
use perfpipe_common::abi::CpuMode;

use crate::profile::{Context, Dimensions, Frame, Profile, TraceKey};

/// A column that describes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Comm,
    /// perf's name for the thread.
    Pid,
    Tid,
    Tgid,
    Dso,
    Symbol,
    SourceLine,
    SourceFile,
    Cpu,
    Parent,
    Time,
    Cgroup,
    DsoFrom,
    DsoTo,
    SymbolFrom,
    SymbolTo,
    Mispredict,
    InTransaction,
    Abort,
    Cycles,
    Trace(&'static TraceKey),
    Label(&'static str),
}

/// A column that measures a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Overhead,
    Children,
    Samples,
    Period,
    /// The overhead at one privilege level.
    OverheadIn(CpuMode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Key(Key),
    Measure(Measure),
}

/// Each column's name and heading. As in perf, a name may be cut short, and the first that fits is taken.
const COLUMNS: [(&str, &str, Column); 28] = {
    use Column::{Key as K, Measure as M};
    [
        ("pid", "    Pid:Command", K(Key::Pid)),
        ("comm", "Command", K(Key::Comm)),
        ("dso", "Shared Object", K(Key::Dso)),
        ("symbol", "Symbol", K(Key::Symbol)),
        ("parent", "Parent symbol", K(Key::Parent)),
        ("srcline", "Source:Line", K(Key::SourceLine)),
        ("srcfile", "Source File", K(Key::SourceFile)),
        ("cpu", "CPU", K(Key::Cpu)),
        ("cgroup", "Cgroup", K(Key::Cgroup)),
        ("time", "Time", K(Key::Time)),
        ("tid", "    Tid:Command", K(Key::Tid)),
        ("tgid", "   Tgid:Command", K(Key::Tgid)),
        ("overhead", "Overhead", M(Measure::Overhead)),
        ("overhead_children", "Children", M(Measure::Children)),
        ("overhead_sys", "sys", M(Measure::OverheadIn(CpuMode::Kernel))),
        ("overhead_us", "usr", M(Measure::OverheadIn(CpuMode::User))),
        ("overhead_guest_sys", "guest sys", M(Measure::OverheadIn(CpuMode::GuestKernel))),
        ("overhead_guest_us", "guest usr", M(Measure::OverheadIn(CpuMode::GuestUser))),
        ("sample", "Samples", M(Measure::Samples)),
        ("period", "Period", M(Measure::Period)),
        ("dso_from", "Source Shared Object", K(Key::DsoFrom)),
        ("dso_to", "Target Shared Object", K(Key::DsoTo)),
        ("symbol_from", "Source Symbol", K(Key::SymbolFrom)),
        ("symbol_to", "Target Symbol", K(Key::SymbolTo)),
        ("mispredict", "Branch Mispredicted", K(Key::Mispredict)),
        ("in_tx", "Branch in transaction", K(Key::InTransaction)),
        ("abort", "Transaction abort", K(Key::Abort)),
        ("cycles", "Basic Block Cycles", K(Key::Cycles)),
    ]
};

impl Column {
    pub fn parse(word: &str) -> Option<Column> {
        let word = word.trim().to_ascii_lowercase();
        COLUMNS.iter().find(|(name, ..)| !word.is_empty() && name.starts_with(&word)).map(|entry| entry.2)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|entry| entry.0)
    }

    fn entry(self) -> (&'static str, &'static str) {
        if let Column::Key(Key::Trace(key)) = self {
            return key.name.as_deref().map_or(("trace", "Trace output"), |name| (name, name));
        }
        if let Column::Key(Key::Label(key)) = self {
            return (key, key);
        }
        COLUMNS.iter().find(|entry| entry.2 == self).map_or(("", ""), |entry| (entry.0, entry.1))
    }

    pub fn heading(self) -> &'static str {
        self.entry().1
    }

    pub fn key(self) -> Option<Key> {
        if let Column::Key(key) = self { Some(key) } else { None }
    }
}

/// Which part of a stack a key is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Context,
    /// The frame that the row is about.
    Own,
    /// The parent, or where a branch came from.
    Other,
}

impl Key {
    pub fn json_name(self) -> &'static str {
        if self == Key::Symbol { "sym" } else { Column::Key(self).entry().0 }
    }

    pub fn subject(self) -> Subject {
        match self {
            Key::Dso | Key::Symbol | Key::DsoTo | Key::SymbolTo | Key::SourceLine | Key::SourceFile => {
                Subject::Own
            }
            Key::Parent | Key::DsoFrom | Key::SymbolFrom => Subject::Other,
            _ => Subject::Context,
        }
    }

    pub fn is_field(self) -> bool {
        matches!(self, Key::Trace(key) if key.name.is_some())
    }

    /// A field is only about the events that have it.
    pub fn is_about(self, event: EventIndex) -> bool {
        !matches!(self, Key::Trace(key) if self.is_field() && key.cell(event).is_none())
    }

    pub fn is_symbol(self) -> bool {
        matches!(self, Key::Symbol | Key::SymbolFrom | Key::SymbolTo)
    }

    pub fn is_source(self) -> bool {
        matches!(self, Key::SourceLine | Key::SourceFile)
    }

    pub fn is_about_branches(self) -> bool {
        use Key::*;
        matches!(self, DsoFrom | DsoTo | SymbolFrom | SymbolTo | Mispredict | InTransaction | Abort | Cycles)
    }

    /// Adds what a profile needs for this key, but for the length of a slice of time.
    pub fn require(self, dimensions: &mut Dimensions) {
        dimensions.thread |= matches!(self, Key::Pid | Key::Tid | Key::Tgid);
        dimensions.lines |= self.is_source();
        dimensions.labels |= matches!(self, Key::Label(_));
        dimensions.cpu |= self == Key::Cpu;
        dimensions.cgroup |= self == Key::Cgroup;
        dimensions.callchain |= self == Key::Parent;
    }

    /// The text of a key whose subject is the context.
    pub fn of_context(self, context: &Context, nanoseconds: bool) -> Cow<'_, str> {
        let (time, branch) = (context.time.0, context.branch);
        match (self, &context.thread) {
            (Key::Pid | Key::Tid, Some(thread)) => format!("{}:{}", thread.tid, thread.name).into(),
            (Key::Tgid, Some(thread)) => format!("{}:{}", thread.pid, thread.process_name).into(),
            (Key::Cpu, _) => context.cpu.map_or("-001".into(), |cpu| format!("{:03}", cpu.0).into()),
            (Key::Time, _) if nanoseconds => {
                format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000).into()
            }
            (Key::Time, _) => format!("{}.{:06}", time / 1_000_000_000, time % 1_000_000_000 / 1000).into(),
            (Key::Trace(key), _) => key.text(context).unwrap_or("N/A").into(),
            (Key::Label(key), _) => context.label(key).unwrap_or("N/A").into(),
            (Key::Cgroup, _) => context.cgroup.as_deref().unwrap_or("N/A").into(),
            (Key::Mispredict, _) => {
                branch.mispredicted.map_or("N/A", |missed| if missed { "Y" } else { "N" }).into()
            }
            (Key::InTransaction, _) => if branch.in_transaction { "T" } else { "." }.into(),
            (Key::Abort, _) => if branch.aborted { "A" } else { "." }.into(),
            (Key::Cycles, _) => {
                if branch.cycles == 0 {
                    "-".into()
                } else {
                    branch.cycles.to_string().into()
                }
            }
            _ => context.comm.as_str().into(),
        }
    }

    /// The text of any other key. A symbol comes without its privilege level.
    pub fn of_frame<'a>(self, frame: Option<&'a Frame>, profile: &'a Profile) -> Cow<'a, str> {
        match frame {
            None => "[other]".into(),
            Some(frame) if matches!(self, Key::Dso | Key::DsoFrom | Key::DsoTo) => {
                profile.module_name(frame).into()
            }
            Some(Frame { line, .. }) if self == Key::SourceFile => {
                line.as_ref().map_or("[unknown]", |line| line.file_name()).into()
            }
            Some(Frame { line: Some(line), .. }) if self == Key::SourceLine => line.to_string().into(),
            Some(Frame { function: Some(name), is_inlined: true, .. }) => format!("{name} (inlined)").into(),
            Some(Frame { function: Some(name), .. }) => name.into(),
            Some(Frame { address: 0, .. }) => "0000000000000000".into(),
            Some(Frame { address, .. }) => {
                let mut text = *b"0x0000000000000000";
                for (at, digit) in text[2..].iter_mut().rev().enumerate() {
                    *digit = b"0123456789abcdef"[(address >> (4 * at)) as usize & 15];
                }
                str::from_utf8(&text).unwrap_or_default().to_owned().into()
            }
        }
    }
}

/// What a table puts before a symbol.
pub fn level_tag(mode: CpuMode) -> &'static str {
    match mode {
        CpuMode::User => "[.] ",
        CpuMode::Kernel => "[k] ",
        CpuMode::GuestKernel => "[g] ",
        CpuMode::GuestUser => "[u] ",
        CpuMode::Hypervisor | CpuMode::Unknown => "[H] ",
    }
}
