//! `-F`, and the fields that it leaves each event with.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use bitflags::bitflags;
use perfpipe_common::abi::{SampleFormat as F, event_type};
use perfpipe_common::text::printable;
use perfpipe_common::{EventAttr, EventIndex, FeatureId, Metadata};
use perfpipe_engine::padding::{Append, columns};
use perfpipe_engine::tracepoints::Printers;
use perfpipe_itrace::samples_branches;

use super::{Format, Script};
use crate::inspect::hardware::RegisterNames;

bitflags! {
    /// The names are perf's, in capitals.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Fields: u32 {
        const COMM = 1 << 0;
        const PID = 1 << 1;
        const TID = 1 << 2;
        const CPU = 1 << 3;
        const MISC = 1 << 4;
        const TIME = 1 << 5;
        const PERIOD = 1 << 6;
        const EVENT = 1 << 7;
        const TRACE = 1 << 8;
        const ADDR = 1 << 9;
        const DATA_SRC = 1 << 10;
        const WEIGHT = 1 << 11;
        const INS_LAT = 1 << 12;
        const CGROUP = 1 << 13;
        const IP = 1 << 14;
        const SYM = 1 << 15;
        const SYMOFF = 1 << 16;
        const DSO = 1 << 17;
        const DSOFF = 1 << 18;
        const IREGS = 1 << 19;
        const UREGS = 1 << 20;
        const BRSTACK = 1 << 21;
        const BRSTACKSYM = 1 << 22;
        const BRSTACKOFF = 1 << 23;
        const PHYS_ADDR = 1 << 24;
        const DATA_PAGE_SIZE = 1 << 25;
        const CODE_PAGE_SIZE = 1 << 26;
        const SRCLINE = 1 << 27;
        const FLAGS = 1 << 28;
    }
}

/// What a sample must hold for a field, and the flag of `perf record` that stores it.
const SOURCES: [(Fields, F, &str); 15] = [
    (Fields::PID.union(Fields::TID), F::TID, "without --no-samples"),
    (Fields::CPU, F::CPU, "with --sample-cpu"),
    (Fields::TIME, F::TIME, "with -T"),
    (Fields::IP, F::IP, "without --no-samples"),
    (Fields::ADDR, F::ADDR, "with -d"),
    (Fields::DATA_SRC, F::DATA_SRC, "with -d"),
    (Fields::WEIGHT, F::WEIGHT.union(F::WEIGHT_STRUCT), "with -W"),
    (Fields::INS_LAT, F::WEIGHT_STRUCT, "with -W"),
    (Fields::CGROUP, F::CGROUP, "with perf and --all-cgroups"),
    (Fields::IREGS, F::REGS_INTR, "with -I"),
    (Fields::UREGS, F::REGS_USER, "with --user-regs"),
    (Fields::BRANCHES, F::BRANCH_STACK, "with -b"),
    (Fields::PHYS_ADDR, F::PHYS_ADDR, "with --phys-data"),
    (Fields::DATA_PAGE_SIZE, F::DATA_PAGE_SIZE, "with --data-page-size"),
    (Fields::CODE_PAGE_SIZE, F::CODE_PAGE_SIZE, "with --code-page-size"),
];

impl Fields {
    const HEAD: Fields = Self::COMM.union(Self::TID).union(Self::CPU).union(Self::TIME).union(Self::EVENT);
    const CODE: Fields = Self::IP.union(Self::SYM).union(Self::SYMOFF).union(Self::DSO);
    pub const BRANCHES: Fields = Self::BRSTACK.union(Self::BRSTACKSYM).union(Self::BRSTACKOFF);
    pub const MEMORY: Fields = Self::DATA_SRC.union(Self::WEIGHT).union(Self::INS_LAT);
    pub const PAGES: Fields = Self::PHYS_ADDR.union(Self::DATA_PAGE_SIZE).union(Self::CODE_PAGE_SIZE);

    fn names(self) -> String {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect::<Vec<_>>().join(", ")
    }
}

/// One use of `-F`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FieldOption {
    /// The type of event that it is for; `None` for all.
    kind: Option<u32>,
    /// It replaces the default fields.
    is_exact: bool,
    added: Fields,
    removed: Fields,
}

impl FromStr for FieldOption {
    type Err = String;

    fn from_str(text: &str) -> Result<FieldOption, String> {
        let (kind, list) = text.split_once(':').map_or((None, text), |(kind, list)| (Some(kind), list));
        let kind = kind.map(|kind| match kind.trim().to_ascii_lowercase().as_str() {
            "hw" => Ok(event_type::HARDWARE),
            "sw" => Ok(event_type::SOFTWARE),
            "trace" => Ok(event_type::TRACEPOINT),
            "raw" => Ok(event_type::RAW),
            "break" => Ok(event_type::BREAKPOINT),
            _ => Err("the type of event must be hw, sw, trace, raw or break"),
        });
        let mut option = FieldOption { kind: kind.transpose()?, ..FieldOption::default() };
        let words: Vec<&str> = list.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        let changes = words.iter().filter(|word| word.starts_with(['+', '-'])).count();
        if words.is_empty() && option.kind.is_none() {
            return Err("the list is empty".to_owned());
        }
        if changes != 0 && changes != words.len() {
            return Err("either list all fields, or put + or - before each".to_owned());
        }
        option.is_exact = changes == 0;
        for word in words {
            let name = word.strip_prefix(['+', '-']).unwrap_or(word);
            let field = Fields::from_name(&name.to_ascii_uppercase()).ok_or_else(|| {
                let (name, all) = (name.escape_debug(), Fields::all().names());
                format!("the field `{name}` is not supported; choose from {all}")
            })?;
            option.added.set(field, !word.starts_with('-'));
            option.removed.set(field, word.starts_with('-'));
        }
        Ok(option)
    }
}

/// How the samples of one event are printed.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Empty if the event is not shown.
    pub fields: Fields,
    pub has_callchain: bool,
    /// Each sample is a branch, and its `addr` is the target.
    pub is_branch: bool,
    /// As it is printed.
    pub name: Vec<u8>,
}

#[derive(Debug)]
pub struct Layouts {
    events: Vec<Layout>,
    pub registers: RegisterNames,
}

impl Layouts {
    pub fn new(metadata: &Metadata, script: &Script, format: Format) -> Result<Layouts> {
        let names: Vec<String> =
            metadata.events.iter().map(|(_, event)| printable(&event.name()).into()).collect();
        let width = names.iter().map(|name| columns(name.as_bytes())).max().unwrap_or(0);
        let registers = RegisterNames::of(metadata.features.string(FeatureId::ARCH).unwrap_or_default());
        let has_branches = metadata.events.iter().any(|(_, event)| samples_branches(&event.attr));
        let mut layouts = Layouts { events: Vec::new(), registers };
        for ((_, event), name) in metadata.events.iter().zip(&names) {
            let has_callchain = !script.hide_call_graph && event.attr.sample_type.contains(F::CALLCHAIN);
            let fields = fields_of(&event.attr, has_callchain, has_branches, &script.fields, name)?;
            let name = match format {
                Format::Text => Vec::new().padded(name, width).put(": ").clone(),
                Format::Jsonl => serde_json::to_vec(name)?,
            };
            let is_branch = samples_branches(&event.attr);
            layouts.events.push(Layout { fields, has_callchain, is_branch, name });
        }
        Ok(layouts)
    }

    /// A warning, if fields that are to be shown cannot be.
    pub fn missing_formats(&self, metadata: &Metadata, printers: &Printers) -> Option<String> {
        let lacking = metadata.events.iter().filter(|&(index, event)| {
            let is_wanted =
                self.of(index).fields.contains(Fields::TRACE) && event.attr.sample_type.contains(F::RAW);
            is_wanted && printers.get(index).is_none()
        });
        let names: Vec<String> = lacking.map(|(_, event)| printable(&event.name()).into()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "the recording has no format for {}, so the fields were left out: record again",
                names.join(", ")
            )
        })
    }

    #[inline]
    pub fn of(&self, event: EventIndex) -> &Layout {
        &self.events[event.0 as usize]
    }
}

fn fields_of(
    attr: &EventAttr,
    has_callchain: bool,
    has_branches: bool,
    options: &[FieldOption],
    name: &str,
) -> Result<Fields> {
    let mut fields = match attr.kind {
        event_type::TRACEPOINT if has_callchain => Fields::HEAD | Fields::TRACE | Fields::CODE,
        event_type::TRACEPOINT => Fields::HEAD | Fields::TRACE,
        event_type::RAW => {
            Fields::HEAD | Fields::PERIOD | Fields::CODE | Fields::ADDR | Fields::MEMORY | Fields::PAGES
        }
        _ if samples_branches(attr) => Fields::HEAD | Fields::PERIOD | Fields::CODE | Fields::ADDR,
        _ => Fields::HEAD | Fields::PERIOD | Fields::CODE,
    };
    let mut asked = Fields::empty();
    for option in options.iter().filter(|option| option.kind.is_none_or(|kind| kind == attr.kind)) {
        if option.is_exact {
            (fields, asked) = (Fields::empty(), Fields::empty());
        }
        (fields, asked) = ((fields | option.added) - option.removed, (asked | option.added) - option.removed);
    }
    for (lacking, _, flag) in
        SOURCES.into_iter().filter(|(_, source, _)| !attr.sample_type.intersects(*source))
    {
        // Of the events that are made of one trace, only branches have a target.
        if asked.intersects(lacking) && !attr.is_dummy() && !(has_branches && lacking == Fields::ADDR) {
            let advice = format!(
                "the samples of {name} have no {}: record {flag}, or leave it out of -F",
                (asked & lacking).names()
            );
            // perf2bolt always asks for addresses, and goes on without them only if it finds these very words.
            ensure!(
                lacking != Fields::ADDR,
                "{advice} (Samples for '{name}' event do not have ADDR attribute set. Cannot print 'addr' field.)"
            );
            bail!(advice);
        }
        fields -= lacking;
    }
    if attr.kind != event_type::TRACEPOINT {
        fields -= Fields::TRACE;
    }
    Ok(fields)
}
