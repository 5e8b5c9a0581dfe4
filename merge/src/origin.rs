//! Refuses parts that do not come from one boot of one host, or that repeat each other.
//!
//! Process ids, event ids, addresses and clocks mean something within one boot only.

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::text::printable;
use perfpipe_common::{ByteOrder, EventAttr, FeatureId, Metadata};

use crate::part::Part;

const APART: &str = "recordings of different hosts or boots add up as profiles: make each one with `perfpipe report -o NAME.profile`, and merge those";

/// The features that all parts must agree on, where they have them.
const MARKS: [(FeatureId, &str); 3] =
    [(FeatureId::HOSTNAME, "hosts"), (FeatureId::ARCH, "architectures"), (FeatureId::OSRELEASE, "kernels")];

/// Where the parts so far came from: each fact, and the first part that stated it.
#[derive(Debug, Default)]
pub struct Origin {
    facts: HashMap<&'static str, (String, String)>,
}

impl Origin {
    /// Checks a part's header against the earlier ones, which is possible before its records arrive.
    pub fn admit(&mut self, name: &str, metadata: &Metadata) -> Result<()> {
        let marks = MARKS.map(|(id, what)| (metadata.features.string(id), what));
        for (value, what) in marks.into_iter().chain([(metadata.features.boot_id(), "boots")]) {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                self.agree(what, name, &printable(value), APART)?;
            }
        }
        let order = if metadata.order() == ByteOrder::Little { "little-endian" } else { "big-endian" };
        self.agree("byte orders", name, order, APART)?;

        // The kernel lets the events of one recording have one clock only.
        let mut attrs = metadata.events.iter().map(|(_, event)| &event.attr);
        if let Some(attr) = attrs.find(|attr| attr.sample_type.contains(SampleFormat::TIME)) {
            self.agree(
                "clocks",
                name,
                &clock_of(attr),
                "record them with the same -k, or report them separately",
            )?;
        }
        Ok(())
    }

    fn agree(&mut self, what: &'static str, name: &str, value: &str, fix: &str) -> Result<()> {
        let (first, expected) = self.facts.entry(what).or_insert_with(|| (name.to_owned(), value.to_owned()));
        ensure!(
            expected == value,
            "{first} and {name} have different {what} ({expected} and {value}): {fix}"
        );
        Ok(())
    }
}

fn clock_of(attr: &EventAttr) -> String {
    match attr.clockid {
        _ if !attr.flags.contains(AttrFlags::USE_CLOCKID) => "the default".to_owned(),
        0 => "realtime".to_owned(),
        1 => "monotonic".to_owned(),
        4 => "monotonic_raw".to_owned(),
        7 => "boottime".to_owned(),
        11 => "tai".to_owned(),
        other => format!("clock {other}"),
    }
}

/// The checks that need the records.
pub fn check_records(parts: &[Part]) -> Result<()> {
    let (mut kernels, mut witnesses) = (HashMap::default(), HashMap::default());
    for (position, part) in parts.iter().enumerate() {
        let name = &part.name;
        // perf stores no boot id, but most kernels move to a new address at each boot.
        for (symbol, address) in part.surveys().filter_map(|survey| survey.kernel.as_ref()) {
            let (first, expected) = *kernels.entry(symbol).or_insert((position, address));
            ensure!(
                first == position || expected == address,
                "{} and {name} have different boots (the kernel is at {expected} and at {address}): {APART}",
                parts[first].name
            );
        }
        for sample in part.surveys().flat_map(|survey| survey.witnesses()) {
            let first = *witnesses.entry(sample).or_insert(position);
            ensure!(
                first == position,
                "{} and {name} hold the same samples, which would count twice: leave one out",
                parts[first].name
            );
        }
    }
    let mut with_aux = parts.iter().filter(|part| part.surveys().any(|survey| survey.has_aux()));
    if let (Some(first), Some(second)) = (with_aux.next(), with_aux.next()) {
        bail!(
            "{} and {} both hold a hardware trace, and a recording can describe only one: report them \
             separately",
            first.name,
            second.name
        );
    }
    Ok(())
}
