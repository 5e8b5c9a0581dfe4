//! Names, CPU lists and event names as users see and write them.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::event_names::describe;
use perfpipe_common::text::{parse_cpu_list, printable};
use proptest::prelude::*;

#[test]
fn only_control_characters_and_stray_bytes_are_escaped() {
    assert_eq!(printable("naïve name".as_bytes()), "naïve name");
    assert_eq!(printable(b"a\nb\x1b[2J\xff\xc2\x9b"), r"a\x0ab\x1b[2J\xff\xc2\x9b");
}

proptest! {
    #![proptest_config(crate::generate::seeded(200))]

    #[test]
    fn no_name_can_control_a_terminal(name in any::<Vec<u8>>()) {
        prop_assert!(!printable(&name).contains(char::is_control));
    }
}

#[test]
fn a_cpu_list_comes_out_sorted_and_distinct() {
    let numbers = |list| parse_cpu_list(list).unwrap().iter().map(|cpu| cpu.0).collect::<Vec<_>>();
    assert_eq!(numbers("7,0,2-4,3\n"), [0, 2, 3, 4, 7]);
    assert_eq!(numbers("\n"), [0; 0]);
}

#[test]
fn a_bad_cpu_list_is_refused_by_its_bad_item() {
    for item in ["x", "3-1", "-1", "2-", "1-2-3", "0-4294967295"] {
        let message = parse_cpu_list(&format!("0,{item}")).unwrap_err().to_string();
        assert!(message.starts_with(&format!("`{item}` is not a CPU")), "{message}");
    }
}

#[test]
fn an_event_without_a_name_is_described_by_its_attr() {
    let user_only = AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    let name = |kind, config, flags| describe(&EventAttr { kind, config, flags, ..EventAttr::default() });
    assert_eq!(name(0, 8 << 32 | 1, AttrFlags::empty()), "instructions");
    assert_eq!(name(1, 0, user_only), "cpu-clock:u");
    assert_eq!(name(3, 0x1_0002, AttrFlags::empty()), "LLC-load-misses");
    assert_eq!(name(4, 0x3c, AttrFlags::empty()), "raw 0x3c");
    assert_eq!(name(1, 99, AttrFlags::empty()), "1/config=0x63/");
}
