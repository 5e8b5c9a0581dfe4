//! Known encodings, and noise.

use super::*;

fn lines(code: &[u8], set: InstructionSet, syntax: Syntax) -> Vec<String> {
    let line = |decoded: Decoded| match decoded.reference {
        Some((usage, address)) => format!("{} [{usage:?} {address:x}]", decoded.text),
        None => decoded.text,
    };
    let single_spaces = |line: String| line.split_whitespace().collect::<Vec<_>>().join(" ");
    disassemble(code, 0x1ff8, set, syntax).map(line).map(single_spaces).collect()
}

#[test]
fn x86_gives_targets_and_data_but_not_what_belongs_to_a_thread() {
    let code = b"\xe8\x03\0\0\0\x75\xf9\x48\x8b\x05\x10\0\0\0\x64\x48\x8b\x04\x25\x28\0\0\0\x06\xc3\x48";
    let expected = [
        "call [Call 2000]",
        "jne [Jump 1ff8]",
        "mov 0x10(%rip),%rax [Data 2016]",
        "mov %fs:0x28,%rax",
        ".byte 0x06",
        "ret",
        ".byte 0x48",
    ];
    assert_eq!(lines(code, InstructionSet::X86_64, Syntax::Att), expected);
    assert_eq!(
        lines(code, InstructionSet::X86_64, Syntax::Intel)[2],
        "mov rax,qword ptr [rip+0x10] [Data 2016]"
    );
    assert_eq!(lines(b"\x48\x06", InstructionSet::X86, Syntax::Att), ["dec %eax", "push %es"]);
}

#[test]
fn aarch64_joins_a_page_with_its_offset_until_the_register_changes() {
    let (words, expected): (Vec<u32>, Vec<&str>) = [
        (0xb000_0000, "adrp x0, 0x2000"),
        (0xf940_0801, "ldr x1, [x0, #0x10] [Data 2010]"),
        (0x9100_2000, "add x0, x0, #0x8 [Data 2008]"),
        (0xf940_0801, "ldr x1, [x0, #0x10]"),
        (0xb4ff_ff80, "cbz x0, [Jump 1ff8]"),
        (0x54ff_ff61, "b.ne [Jump 1ff8]"),
        (0x9400_0004, "bl [Call 2020]"),
        (0xd503_245f, "bti c"),
        (0xd51b_d053, "msr tpidr_el0, x19"),
        (0x8b22_42a2, "add x2, x21, w2, uxtw"),
        (0x0200_0000, ".inst 0x02000000"),
    ]
    .into_iter()
    .unzip();
    let code: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    assert_eq!(lines(&code, InstructionSet::Aarch64, Syntax::Att), expected);
}

#[test]
fn each_byte_of_noise_is_in_one_item() {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let noise: Vec<u8> =
        std::iter::successors(Some(1), step).map(|state| (state >> 56) as u8).take(200_001).collect();
    for set in [InstructionSet::X86_64, InstructionSet::X86, InstructionSet::Aarch64] {
        let (start, mut covered) = (u64::MAX - 1000, 0);
        for decoded in disassemble(&noise, start, set, Syntax::Att) {
            assert_eq!(decoded.address, start.wrapping_add(covered as u64));
            covered += decoded.length;
        }
        assert_eq!(covered, noise.len());
    }
}
