//! Sort keys and fields: what sets rows apart, and what is shown of them. A new one is an entry in `COLUMNS`.

use std::borrow::Cow;

use perfpipe_common::abi::CpuMode;
use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::Frame;
use perfpipe_profile::off_cpu::OFF_CPU_MODULE;
use perfpipe_profile::{Context, Dimensions, Profile, TracepointKey};

/// Each column's name, heading and content. As in perf, a name may be cut short, and the first that fits is taken.
const COLUMNS: &[Entry] = {
    use Content::{Context as Of, Measure as Sum, Other, Own};
    &[
        Entry::new("pid", "    Pid:Command", Of(thread)).of_threads(),
        Entry::new("comm", "Command", Of(|context, _| context.comm.as_str().into())),
        Entry::new("dso", "Shared Object", Own(Part::Binary)),
        Entry::new("symbol", "Symbol", Own(Part::Function)),
        Entry::new("parent", "Parent symbol", Other(Part::Name)).needing(|needs| needs.callchain = true),
        Entry::new("srcline", "Source:Line", Own(Part::Line)).needing(|needs| needs.lines = true),
        Entry::new("srcfile", "Source File", Own(Part::File)).needing(|needs| needs.lines = true),
        Entry::new(
            "cpu",
            "CPU",
            Of(|context, _| context.cpu.map_or("-001".into(), |cpu| format!("{:03}", cpu.0).into())),
        )
        .numbered()
        .needing(|needs| needs.cpu = true),
        Entry::new("cgroup", "Cgroup", Of(|context, _| context.cgroup.as_deref().unwrap_or(NONE).into()))
            .needing(|needs| needs.cgroup = true),
        Entry::new("time", "Time", Of(|context, nanoseconds| seconds(context.time, nanoseconds).into()))
            .numbered(),
        Entry::new("tid", "    Tid:Command", Of(thread)).of_threads(),
        Entry::new("tgid", "   Tgid:Command", Of(process)).of_threads(),
        Entry::new("cmdline", "Command Line", Of(|context, _| context.command().into()))
            .needing(|needs| needs.command_line = true),
        Entry::new("cause", "Cause", Other(Part::Wait)).needing(|needs| needs.callchain = true),
        Entry::new("overhead", "Overhead", Sum(Measure::Overhead)),
        Entry::new("overhead_children", "Children", Sum(Measure::Children)),
        Entry::new("overhead_sys", "sys", Sum(Measure::OverheadIn(CpuMode::Kernel))),
        Entry::new("overhead_us", "usr", Sum(Measure::OverheadIn(CpuMode::User))),
        Entry::new("overhead_guest_sys", "guest sys", Sum(Measure::OverheadIn(CpuMode::GuestKernel))),
        Entry::new("overhead_guest_us", "guest usr", Sum(Measure::OverheadIn(CpuMode::GuestUser))),
        Entry::new("sample", "Samples", Sum(Measure::Samples)),
        Entry::new("period", "Period", Sum(Measure::Period)),
        Entry::new("dso_from", "Source Shared Object", Other(Part::Binary)).of_branches(),
        Entry::new("dso_to", "Target Shared Object", Own(Part::Binary)).of_branches(),
        Entry::new("symbol_from", "Source Symbol", Other(Part::Function)).of_branches(),
        Entry::new("symbol_to", "Target Symbol", Own(Part::Function)).of_branches(),
        Entry::new(
            "mispredict",
            "Branch Mispredicted",
            Of(|context, _| {
                context.branch.mispredicted.map_or(NONE, |missed| if missed { "Y" } else { "N" }).into()
            }),
        )
        .of_branches(),
        Entry::new(
            "in_tx",
            "Branch in transaction",
            Of(|context, _| if context.branch.in_transaction { "T" } else { "." }.into()),
        )
        .of_branches(),
        Entry::new(
            "abort",
            "Transaction abort",
            Of(|context, _| if context.branch.aborted { "A" } else { "." }.into()),
        )
        .of_branches(),
        Entry::new("cycles", "Basic Block Cycles", Of(cycles)).numbered().of_branches(),
    ]
};

const NONE: &str = "N/A";

struct Entry {
    name: &'static str,
    heading: &'static str,
    content: Content,
    /// Adds what a profile must tell apart for it.
    needs: fn(&mut Dimensions),
    /// Its texts start with a number, and are sorted by that.
    is_numbered: bool,
}

#[derive(Clone, Copy)]
enum Content {
    /// It is also told whether times are wanted in nanoseconds.
    Context(fn(&Context, bool) -> Cow<'_, str>),
    /// Of the frame that the row is about.
    Own(Part),
    /// Of the parent, or of where a branch came from.
    Other(Part),
    Measure(Measure),
}

/// What a key shows of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Binary,
    /// Functions of the same name stay apart.
    Function,
    /// They do not.
    Name,
    Line,
    File,
    /// The cause that it names, if it is that of a wait.
    Wait,
}

impl Entry {
    const fn new(name: &'static str, heading: &'static str, content: Content) -> Entry {
        Entry { name, heading, content, needs: |_| {}, is_numbered: false }
    }

    const fn needing(self, needs: fn(&mut Dimensions)) -> Entry {
        Entry { needs, ..self }
    }

    const fn numbered(self) -> Entry {
        Entry { is_numbered: true, ..self }
    }

    const fn of_threads(self) -> Entry {
        self.numbered().needing(|needs| needs.thread = true)
    }

    const fn of_branches(self) -> Entry {
        self.needing(|needs| needs.branches = true)
    }
}

fn thread(context: &Context, _: bool) -> Cow<'_, str> {
    context
        .thread
        .as_ref()
        .map_or(context.comm.as_str().into(), |it| format!("{}:{}", it.tid, it.name).into())
}

fn process(context: &Context, _: bool) -> Cow<'_, str> {
    context
        .thread
        .as_ref()
        .map_or(context.comm.as_str().into(), |it| format!("{}:{}", it.pid, it.process_name).into())
}

fn cycles(context: &Context, _: bool) -> Cow<'_, str> {
    if context.branch.cycles == 0 { "-".into() } else { context.branch.cycles.to_string().into() }
}

fn seconds(Timestamp(time): Timestamp, nanoseconds: bool) -> String {
    let (whole, fraction) = (time / 1_000_000_000, time % 1_000_000_000);
    if nanoseconds { format!("{whole}.{fraction:09}") } else { format!("{whole}.{:06}", fraction / 1000) }
}

/// A column that describes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The one at this position in the table of columns.
    Listed(usize),
    /// What a tracepoint says.
    Tracepoint(&'static TracepointKey),
    /// The value of a label.
    Label(&'static str),
}

/// A column that measures a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The share of the row's own period.
    Overhead,
    /// That, with the period of all that it called.
    Children,
    /// The number of its own samples.
    Samples,
    /// Its own period.
    Period,
    /// The overhead at one privilege level.
    OverheadIn(CpuMode),
}

/// A column of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// It sets rows apart.
    Key(Key),
    /// It adds up.
    Measure(Measure),
}

impl Column {
    fn all() -> impl Iterator<Item = (&'static Entry, Column)> {
        COLUMNS.iter().enumerate().map(|(position, entry)| match entry.content {
            Content::Measure(measure) => (entry, Column::Measure(measure)),
            _ => (entry, Column::Key(Key::Listed(position))),
        })
    }

    pub(crate) fn parse(word: &str) -> Option<Column> {
        let word = word.trim().to_ascii_lowercase();
        Column::all()
            .find(|(entry, _)| !word.is_empty() && entry.name.starts_with(&word))
            .map(|(_, column)| column)
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|entry| entry.name)
    }

    fn name_and_heading(self) -> (&'static str, &'static str) {
        match self {
            Column::Key(Key::Tracepoint(key)) => {
                key.name.as_deref().map_or(("trace", "Trace output"), |name| (name, name))
            }
            Column::Key(Key::Label(key)) => (key, key),
            _ => Column::all()
                .find(|(_, column)| *column == self)
                .map_or(("", ""), |(it, _)| (it.name, it.heading)),
        }
    }

    /// What stands above it.
    pub fn heading(self) -> &'static str {
        self.name_and_heading().1
    }

    /// `None` for a measure.
    pub fn key(self) -> Option<Key> {
        if let Column::Key(key) = self { Some(key) } else { None }
    }
}

/// Which part of a stack a key is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Its thread, its time, and so on.
    Context,
    /// The frame that the row is about.
    Own,
    /// The parent, or where a branch came from.
    Other,
}

/// The keys that some view treats in a way of its own.
#[expect(missing_docs, reason = "each is the key of its name")]
impl Key {
    pub const COMM: Key = Key::named("comm");
    pub const PID: Key = Key::named("pid");
    pub const TID: Key = Key::named("tid");
    pub const TGID: Key = Key::named("tgid");
    pub const DSO: Key = Key::named("dso");
    pub const SYMBOL: Key = Key::named("symbol");
    pub(crate) const PARENT: Key = Key::named("parent");
    pub(crate) const TIME: Key = Key::named("time");
    pub const DSO_TO: Key = Key::named("dso_to");
    pub const SYMBOL_TO: Key = Key::named("symbol_to");
}

impl Key {
    /// For constants, where a name that the table lacks does not compile.
    pub(crate) const fn named(name: &str) -> Key {
        let mut position = 0;
        while !COLUMNS[position].name.eq_ignore_ascii_case(name) {
            position += 1;
        }
        Key::Listed(position)
    }

    /// The names of those that are about branches, or of the others.
    pub(crate) fn list(of_branches: bool) -> String {
        let keys = Column::all().filter_map(|(_, column)| column.key());
        Vec::from_iter(keys.filter(|key| key.needs().branches == of_branches).map(Key::json_name)).join(", ")
    }

    fn entry(self) -> Option<&'static Entry> {
        if let Key::Listed(position) = self { COLUMNS.get(position) } else { None }
    }

    fn part(self) -> Option<Part> {
        if let Content::Own(part) | Content::Other(part) = self.entry()?.content { Some(part) } else { None }
    }

    pub(crate) fn json_name(self) -> &'static str {
        if self == Key::SYMBOL { "sym" } else { Column::Key(self).name_and_heading().0 }
    }

    /// Which part of a stack it is about.
    #[inline]
    pub fn subject(self) -> Subject {
        match self.entry().map(|entry| entry.content) {
            Some(Content::Own(_)) => Subject::Own,
            Some(Content::Other(_)) => Subject::Other,
            _ => Subject::Context,
        }
    }

    pub(crate) fn is_field(self) -> bool {
        matches!(self, Key::Tracepoint(key) if key.name.is_some())
    }

    /// A field is only about the events that have it.
    pub(crate) fn is_about(self, event: EventIndex) -> bool {
        !matches!(self, Key::Tracepoint(key) if self.is_field() && key.cell(event).is_none())
    }

    /// Whether it has a row for each function.
    pub fn is_symbol(self) -> bool {
        self.part() == Some(Part::Function)
    }

    pub(crate) fn is_binary(self) -> bool {
        self.part() == Some(Part::Binary)
    }

    pub(crate) fn is_source(self) -> bool {
        matches!(self.part(), Some(Part::Line | Part::File))
    }

    pub(crate) fn is_numbered(self) -> bool {
        self.is_field() || self.entry().is_some_and(|entry| entry.is_numbered)
    }

    /// Adds what a profile needs for this key, but for the length of a slice of time.
    pub(crate) fn require(self, dimensions: &mut Dimensions) {
        self.entry().inspect(|entry| (entry.needs)(dimensions));
        dimensions.labels |= matches!(self, Key::Label(_));
    }

    pub(crate) fn needs(self) -> Dimensions {
        let mut dimensions = Dimensions::default();
        self.require(&mut dimensions);
        dimensions
    }

    /// The text of a key whose subject is the context.
    pub fn of_context(self, context: &Context, nanoseconds: bool) -> Cow<'_, str> {
        match (self, self.entry().map(|entry| entry.content)) {
            (Key::Tracepoint(key), _) => context.cell(key).unwrap_or(NONE).into(),
            (Key::Label(key), _) => context.label(key).unwrap_or(NONE).into(),
            (_, Some(Content::Context(text))) => text(context, nanoseconds),
            _ => NONE.into(),
        }
    }

    /// The text of any other key. A symbol comes without its privilege level.
    pub(crate) fn of_frame<'a>(self, frame: Option<&'a Frame>, profile: &'a Profile) -> Cow<'a, str> {
        match frame {
            None => "[other]".into(),
            Some(frame) if self.is_binary() => profile.module_name(frame).into(),
            Some(frame) if self.part() == Some(Part::File) => {
                profile.source_file(frame).unwrap_or("[unknown]").into()
            }
            Some(frame @ Frame { line: Some(_), .. }) if self.part() == Some(Part::Line) => {
                profile.source_line(frame).unwrap_or_default().into()
            }
            Some(frame) if self.part() == Some(Part::Wait) => {
                frame.shown().filter(|_| profile.module_name(frame) == OFF_CPU_MODULE).unwrap_or(NONE).into()
            }
            Some(frame @ Frame { function: Some(name), .. }) => match frame.shown().unwrap_or(name) {
                name if frame.is_inlined() => format!("{name} (inlined)").into(),
                name => name.into(),
            },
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
