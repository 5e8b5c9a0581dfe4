//! Print formats over one made-up sample, in both byte orders. The expected texts follow from C's rules.

use perfpipe_common::ByteOrder;
use perfpipe_common::tracepoints::Tracepoint;
use proptest::prelude::*;

use crate::{Kernel, Printer};

const FIELDS: &str = "name: made_up\nID: 1\n\
    field:int common_pid; offset:4; size:4; signed:1;\n\
    field:int n; offset:0; size:4; signed:1;\n\
    field:unsigned int flags; offset:4; size:4; signed:0;\n\
    field:void * at; offset:8; size:8; signed:0;\n\
    field:u16 pair[2]; offset:16; size:4; signed:0;\n\
    field:__data_loc char[] name; offset:20; size:4; signed:0;\n\
    field:__rel_loc unsigned long[] cpus; offset:24; size:4; signed:0;\n\
    field:__u8 socket[28]; offset:28; size:28; signed:0;\n";

struct OneOfEach;

impl Kernel for OneOfEach {
    fn function(&mut self, address: u64) -> Option<(&str, u64)> {
        (0x1000..0x2000).contains(&address).then(|| ("work", address - 0x1000))
    }

    fn string(&self, address: u64) -> Option<&[u8]> {
        (address == 0x1010).then_some(b"constant")
    }
}

fn raw(order: ByteOrder) -> Vec<u8> {
    let number = |value: i64, size: usize| match order {
        ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
        ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
    };
    let numbers =
        [(-2, 4), (0x15, 4), (0x1010, 8), (7, 2), (0x1234, 2), (4 << 16 | 56, 4), (8 << 16 | 32, 4), (10, 2)];
    let mut raw: Vec<u8> = numbers.into_iter().flat_map(|(value, size)| number(value, size)).collect();
    raw.extend([0, 80, 192, 168, 0, 1, 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0]);
    raw.extend(b"a\x1bb\0");
    raw.extend(number(1 << 33 | 0x27, 8));
    raw
}

fn printer(print_format: &str, order: ByteOrder) -> Printer {
    let text = format!("{FIELDS}\nprint fmt: {print_format}");
    Printer::new(&Tracepoint::parse(b"test", text.as_bytes(), order).expect("it is a format").1, 8)
}

/// `None` if it falls back.
#[track_caller]
fn check(print_format: &str, expected: Option<&str>) {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut out = Vec::new();
        let is_printed = printer(print_format, order).try_write(&raw(order), &mut OneOfEach, &mut out);
        assert!(is_printed || out.is_empty());
        assert_eq!(is_printed.then(|| String::from_utf8_lossy(&out)).as_deref(), expected, "{order:?}");
    }
}

#[test]
fn conversions_follow_printf() {
    check(
        r#""%d %u %hhx %lld %#o %X", REC->n, REC->n, REC->n, REC->n, 8, 255"#,
        Some("-2 4294967294 fe -2 010 FF"),
    );
    check(
        r#""[%4d|%-4d|%04d|%.3d|%+d|%#06x|%*d]", -2, -2, -2, 5, 5, 10, -3, 1"#,
        Some("[  -2|-2  |-002|005|+5|0x000a|1  ]"),
    );
    check(r#""%c%c" "%%\t%5s|%.*s\n", 'x', 0, "ab", 1, "cd""#, Some("x%\t   ab|c"));
}

#[test]
fn expressions_follow_c() {
    check(r#""%d", REC->ent.pid"#, Some("21"));
    check(r#""%d %d %d", 1 + 2 * 3 << 1, REC->flags & (1 | 2), 10 - 3 - 2"#, Some("14 1 5"));
    check(r#""%d %d %d %d", REC->n < 0, REC->n < 0U, REC->n / 2, REC->n >> 1"#, Some("1 0 -1 -1"));
    check(r#""%d %d %llx", (u8)REC->n, (bool)REC->flags, (u64)~REC->flags"#, Some("254 1 ffffffea"));
    check(r#""%s %d", REC->n > 0 ? "a" : !(REC)->flags ? "b" : "c", REC->n ?: 9"#, Some("c -2"));
    check(
        r#""%d %x %zu", (some_t)4 | (REC->pair[0]), __fswab16(REC->pair[1]), sizeof(REC->pair)"#,
        Some("7 3412 4"),
    );
    check(r#""%lx", ((unsigned long *)__get_rel_dynamic_array(cpus))[0]"#, Some("200000027"));
}

#[test]
fn flags_and_constants_get_their_names() {
    check(
        r#""%s", __print_flags(REC->flags, "|", {0, "Z"}, {3, "AB"}, {1 << 0, "A"}, {LEFT, "L"}, {4, "C"}, { })"#,
        Some("A|C|0x10"),
    );
    check(
        r#""%s %s", __print_symbolic(REC->n, {2, "x"}, {-2, "ENOENT"}), __print_symbolic(REC->flags, {LEFT, "L"})"#,
        Some("ENOENT 0x15"),
    );
}

#[test]
fn arrays_and_strings_come_from_the_sample() {
    check(r#""%s %d", __get_str(name), __get_dynamic_array_len(name)"#, Some(r"a\x1bb 4"));
    check(
        r#""%s %s", __print_array(REC->pair, 2, sizeof(u16)), __print_hex(__get_str(name), 3)"#,
        Some("{0x7,0x1234} 61 1b 62"),
    );
    check(
        r#""%s %s %*pbl", __get_rel_bitmask(cpus), __get_rel_cpumask(cpus), 6, REC->cpus"#,
        Some("00000002,00000027 0-2,5,33 0-2,5"),
    );
}

#[test]
fn pointers_have_the_kernels_extensions() {
    check(
        r#""%p %p %ps %pS %ps %s", REC->at, 0, REC->at, REC->at, 5, REC->at"#,
        Some("0x1010 (nil) work work+0x10 0x5 constant"),
    );
    check(r#""%pISpc %pISc", REC->socket, REC->socket"#, Some("[fe80::1]:80 fe80::1"));
    check(r#""%pI4 %*phC", __get_str(name), 2, __get_str(name)"#, Some("97.27.98.0 61:1b"));
}

#[test]
fn what_cannot_be_evaluated_falls_back_to_the_fields() {
    for argument in [
        "jiffies - 1",
        "f(REC->n)",
        "({ int x = 1; x; })",
        "1 / (REC->n + 2)",
        "REC->pair[2]",
        "REC->no",
        "(",
    ] {
        check(&format!(r#""x=%d", {argument}"#), None);
    }
    check(r#""%d", REC->n ? 1 : jiffies"#, Some("1"));
    let (mut out, order) = (Vec::new(), ByteOrder::Big);
    printer(r#""%#x %d", REC->flags"#, order).write(&raw(order)[..60], &mut OneOfEach, &mut out);
    let text = String::from_utf8_lossy(&out);
    assert!(
        text.starts_with(
            r"n=-2 flags=21 at=0x1010 pair={0x7,0x1234} name=a\x1bb cpus=? socket=ARRAY[00, 0a, 00, 50,"
        ),
        "{text}"
    );
}

#[test]
fn nesting_and_widths_are_bounded() {
    for repeated in [
        "(",
        "-",
        "REC->n + ",
        "(int)",
        "1 ? 1 : ",
        "REC->pair[",
        "sizeof ",
        "__fswab16(",
        "1 || 1 && 1 | 1 + (",
    ] {
        check(&format!(r#""%d", {}REC->n"#, repeated.repeat(5000)), None);
    }
    check(r#""%2000000000d", 1"#, Some(&format!("{:>256}", 1)));
}

proptest! {
    #[test]
    fn no_format_or_sample_panics_or_gives_a_control_character(
        format in r"(%[-#0]?[*9]?(\.\*)?(ll|h)?([dxcs]|p(S|I4|I6c|ISp|M|U|h|bl)?)|n=|\\033|é){0,3}",
        arguments in r"(, (-|!|\(u8\))?(REC->(n|at|pair|name|socket)|__get_cpumask\(cpus\)|__print_hex\(REC->cpus, REC->n\)|63)( (<<|/|%|\*|-) REC->(n|at))?){0,5}",
        raw in prop::collection::vec(prop_oneof![Just(0_u8), Just(255), 0..32_u8, any::<u8>()], 0..80),
    ) {
        let (printer, mut out) = (printer(&format!("\"{format}\"{arguments}"), ByteOrder::Little), Vec::new());
        printer.write(&raw, &mut OneOfEach, &mut out);
        printer.fields().for_each(|(id, _)| printer.write_field(id, &raw, &mut OneOfEach, &mut out));
        prop_assert!(str::from_utf8(&out).is_ok_and(|text| !text.contains(char::is_control)));
    }
}
