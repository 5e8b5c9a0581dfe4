//! The fields of an event's attr, by the names that the kernel's header gives them.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::{AttrFlags, SampleFormat as F};

use super::{Hex, joined};

/// The name and the value of each field that is not zero.
pub fn fields(attr: &EventAttr, size: usize) -> Vec<(String, String)> {
    let decimal = |name: &str, value: u64| (name.to_owned(), value.to_string());
    let hex = |name: &str, value: u64| (name.to_owned(), Hex(value).to_string());
    let mut fields = vec![
        decimal("type", attr.kind.into()),
        decimal("size", size as u64),
        hex("config", attr.config),
        decimal("{ sample_period, sample_freq }", attr.sample_period),
        sample_type(attr.sample_type),
        bit_names("read_format", attr.read_format),
    ];
    let flags = |is_early: bool| {
        let wanted =
            move |(_, flag): &(&str, AttrFlags)| (flag.bits() < AttrFlags::MMAP_DATA.bits()) == is_early;
        attr.flags.iter_names().filter(wanted).map(move |(name, _)| decimal(&name.to_ascii_lowercase(), 1))
    };
    fields.extend(flags(true).chain([decimal("precise_ip", attr.precise_ip.into())]).chain(flags(false)));
    fields.extend([
        decimal("{ wakeup_events, wakeup_watermark }", attr.wakeup.into()),
        decimal("bp_type", attr.bp_type.into()),
        hex("{ bp_addr, config1 }", attr.config1),
        hex("{ bp_len, config2 }", attr.config2),
        bit_names("branch_sample_type", attr.branch_sample_type),
        hex("sample_regs_user", attr.sample_regs_user),
        decimal("sample_stack_user", attr.sample_stack_user.into()),
        ("clockid".to_owned(), attr.clockid.to_string()),
        hex("sample_regs_intr", attr.sample_regs_intr),
        decimal("aux_watermark", attr.aux_watermark.into()),
        decimal("sample_max_stack", attr.sample_max_stack.into()),
        decimal("aux_sample_size", attr.aux_sample_size.into()),
        hex("aux_action", attr.aux_action.into()),
        decimal("sig_data", attr.sig_data),
        hex("config3", attr.config3),
        hex("config4", attr.config4),
    ]);
    fields.retain(|(_, value)| !value.is_empty() && value != "0");
    fields
}

/// perf lists the bits in order, but for two that it puts after REGS_INTR.
fn sample_type(set: F) -> (String, String) {
    let early = F::from_bits_retain(F::PHYS_ADDR.bits() - 1) - F::DATA_SRC - F::WEIGHT;
    let parts = [set & early, set & F::DATA_SRC, set - early - F::DATA_SRC].map(|part| bit_names("", part).1);
    ("sample_type".to_owned(), joined(parts.iter().filter(|part| !part.is_empty()), "|"))
}

/// Bits that are newer than this program come last, as a number.
fn bit_names<F: bitflags::Flags<Bits = u64>>(field: &str, set: F) -> (String, String) {
    let unknown =
        Some(set.bits() & !F::all().bits()).filter(|&bits| bits != 0).map(|bits| Hex(bits).to_string());
    (field.to_owned(), joined(set.iter_names().map(|(name, _)| name.to_owned()).chain(unknown), "|"))
}
