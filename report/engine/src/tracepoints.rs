//! Connects the printers of tracepoints to a recording's events and to its kernel.

use foldhash::HashMap;
use perfpipe_common::abi::{CpuMode, SampleFormat, event_type};
use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::{Tracepoints, TracingData};
use perfpipe_common::{EventIndex, FeatureId, Metadata, VirtAddr};
use perfpipe_tracepoints::{Kernel, Printer, Value};

use crate::model::{Model, SpaceId};
use crate::padding::{Append, json_string};
use crate::resolve::{CodeAddress, Hit, Library, Place};

/// The printer of each tracepoint of a recording.
#[derive(Debug, Default)]
pub struct Printers {
    /// For each event, if its samples have raw data and the recording has its format.
    events: Vec<Option<Printer>>,
    strings: HashMap<u64, Vec<u8>>,
    section_size: usize,
}

impl Printers {
    /// Those of the formats that are known so far.
    pub fn of(metadata: &Metadata) -> Printers {
        let mut printers = Printers::default();
        printers.catch_up(metadata);
        printers
    }

    /// A pipe may bring events and formats late.
    pub fn catch_up(&mut self, metadata: &Metadata) {
        let section =
            metadata.features.get(FeatureId::TRACING_DATA).map_or(&[][..], |section| section.rest());
        if (self.events.len(), self.section_size) == (metadata.events.len(), section.len()) {
            return;
        }
        let (data, formats) = (TracingData::decode(section, metadata.order()), Tracepoints::of(metadata));
        let long_size = data.as_ref().and_then(TracingData::long_size).map_or(8, usize::from);
        let events = metadata.events.iter().map(|(_, event)| {
            let format =
                formats.get(&event.attr).filter(|_| event.attr.sample_type.contains(SampleFormat::RAW))?;
            Some(Printer::new(format, long_size))
        });
        let strings = data.iter().flat_map(|data| data.strings(metadata.order()));
        *self = Printers {
            events: events.collect(),
            strings: strings.map(|(address, text)| (address, text.to_vec())).collect(),
            section_size: section.len(),
        };
    }

    /// `None` unless the event has raw data and a format.
    pub fn get(&self, event: EventIndex) -> Option<&Printer> {
        self.events.get(event.0 as usize)?.as_ref()
    }

    /// `None` for a member of a sampled group too, since the raw data is its leader's.
    pub(crate) fn open<'a>(
        &'a self,
        hit: &'a Hit<'a>,
        library: &'a Library,
        names: &'a mut FunctionNames,
    ) -> Option<TracepointSample<'a>> {
        let is_own = hit.attr.kind == event_type::TRACEPOINT
            && hit.attr.config == hit.index.metadata.events[hit.event].attr.config;
        let printer = self.get(hit.event).filter(|_| is_own)?;
        let kernel = self.kernel(&hit.index.model, hit.thread.kernel, library, names);
        Some(TracepointSample { printer, raw: hit.tail().raw, kernel })
    }

    /// `space` has the kernel's maps at the time of a sample.
    pub fn kernel<'a>(
        &'a self,
        model: &'a Model,
        space: SpaceId,
        library: &'a Library,
        names: &'a mut FunctionNames,
    ) -> RecordedKernel<'a> {
        RecordedKernel { model, space, library, names, strings: &self.strings }
    }
}

/// A sample of a tracepoint, with all that printing it takes.
pub struct TracepointSample<'a> {
    /// It knows the tracepoint's format.
    pub printer: &'a Printer,
    /// The fields.
    pub raw: &'a [u8],
    /// It names the addresses among them.
    pub kernel: RecordedKernel<'a>,
}

impl TracepointSample<'_> {
    /// The fields as an object.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        out.put("{");
        for (id, name) in self.printer.fields() {
            json_string(out, name);
            match self.printer.value(id, self.raw, &self.kernel) {
                Some(value) => write_value(value, out.put(":")),
                None => _ = out.put(":null"),
            }
            out.put(",");
        }
        out.pop_if(|last| *last == b',');
        out.put("}");
    }
}

fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Signed(number) => _ = out.decimal(number, 0),
        Value::Unsigned(number) => _ = out.decimal(number, 0),
        Value::Bool(is_true) => _ = out.put(if is_true { "true" } else { "false" }),
        Value::Address(address) => _ = out.put("\"0x").hex(address, 0).put("\""),
        Value::Text(text) => json_string(out, &printable(text)),
        Value::Array(elements) => {
            out.put("[");
            for element in elements.iter() {
                write_value(element, out);
                out.put(",");
            }
            out.pop_if(|last| *last == b',');
            out.put("]");
        }
    }
}

/// The functions that one worker has met in fields.
#[derive(Debug, Default)]
pub struct FunctionNames(HashMap<Place, Option<(String, u64)>>);

/// The kernel that was recorded, as far as printers ask about it.
pub struct RecordedKernel<'a> {
    model: &'a Model,
    space: SpaceId,
    library: &'a Library,
    names: &'a mut FunctionNames,
    strings: &'a HashMap<u64, Vec<u8>>,
}

impl Kernel for RecordedKernel<'_> {
    fn function(&mut self, address: u64) -> Option<(&str, u64)> {
        let (model, library, space) = (self.model, self.library, self.space);
        let code = CodeAddress { space, mode: CpuMode::Kernel, address: VirtAddr(address), is_return: false };
        let place = Place::of(code, model);
        place.binary?;
        let look_up = || library.function_at(model, place);
        self.names.0.entry(place).or_insert_with(look_up).as_ref().map(|(name, into)| (name.as_str(), *into))
    }

    fn string(&self, address: u64) -> Option<&[u8]> {
        self.strings.get(&address).map(Vec::as_slice)
    }
}
