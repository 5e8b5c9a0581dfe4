//! The layouts of tracepoints, as the recording itself states them.

mod field;
mod section;

use foldhash::HashMap;

pub use field::{Field, Storage};
pub use section::{TracingData, ids, stand_ins};

use crate::abi::event_type;
use crate::{ByteOrder, EventAttr, FeatureId, Metadata};

/// The formats of a recording's tracepoints. One that is missing or damaged is simply not among them.
#[derive(Clone, Debug, Default)]
pub struct Tracepoints(HashMap<u64, Tracepoint>);

/// The layout of a sample's raw field.
#[derive(Clone, Debug)]
pub struct Tracepoint {
    /// What comes before the colon, such as `sched`.
    pub system: String,
    /// What comes after it, such as `sched_switch`.
    pub name: String,
    /// Those that all tracepoints have come first, and start with `common_`.
    pub fields: Vec<Field>,
    /// A C format string and its arguments.
    pub print_format: String,
}

impl Tracepoints {
    /// Parses the formats in TRACING_DATA. Without that section there are none.
    pub fn of(metadata: &Metadata) -> Tracepoints {
        let section = metadata.features.get(FeatureId::TRACING_DATA);
        let data = section.and_then(|section| TracingData::decode(section.rest(), metadata.order()));
        let formats = data.iter().flat_map(TracingData::formats);
        Tracepoints(
            formats.filter_map(|(system, text)| Tracepoint::parse(system, text, metadata.order())).collect(),
        )
    }

    /// The format of this event, if it is a tracepoint that the recording describes.
    pub fn get(&self, attr: &EventAttr) -> Option<&Tracepoint> {
        self.0.get(&attr.config).filter(|_| attr.kind == event_type::TRACEPOINT)
    }
}

impl Tracepoint {
    /// Reads the text of a `format` file. Also gives the tracepoint's number.
    pub fn parse(system: &[u8], text: &[u8], order: ByteOrder) -> Option<(u64, Tracepoint)> {
        let text = String::from_utf8_lossy(text);
        let (layout, print_format) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
        let values = |key: &'static str| {
            layout.lines().filter_map(move |line| line.trim().strip_prefix(key)).map(str::trim)
        };
        let tracepoint = Tracepoint {
            system: String::from_utf8_lossy(system).into_owned(),
            name: values("name:").next()?.to_owned(),
            fields: values("field:").map(|line| Field::parse(line, order)).collect::<Option<_>>()?,
            print_format: print_format.trim().to_owned(),
        };
        Some((values("ID:").next()?.parse().ok()?, tracepoint))
    }

    /// The field of exactly this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}
