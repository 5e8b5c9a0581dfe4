//! What a sample says of a memory access. The bit fields are those of `union perf_mem_data_src`.

use crate::inspect::hardware::with_unit;

const NONE: &str = "N/A";

pub fn describe_source(source: u64) -> String {
    let field = |first: u32, width: u32| source >> first & ((1 << width) - 1);
    let operation = any_of(field(0, 5), &["", "LOAD", "STORE", "PFETCH", "EXEC"]);
    let snoop = any_of(field(19, 5) | field(38, 2) << 5, &["", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"]);
    let tlb = any_of(field(26, 7), &["", "", "", "L1", "L2", "Walker", "Fault"]) + outcome(field(26, 7));
    let lock = ["No", NONE, "Yes", NONE][field(24, 2) as usize];
    let blocked = any_of(field(40, 3), &["", "Data", "Addr"]);
    let level = describe_level(field(5, 14), field(33, 4), field(37, 1) != 0, field(43, 3));
    format!("|OP {operation}|LVL {level}|SNP {snoop}|TLB {tlb}|LCK {lock}|BLK  {blocked}")
}

/// Older hardware sets a bit for each level that may have served the access; newer also gives one number.
fn describe_level(bits: u64, number: u64, is_remote: bool, hops: u64) -> String {
    const BY_BIT: [&str; 14] = [
        "",
        "",
        "",
        "L1",
        "LFB/MAB",
        "L2",
        "L3",
        "Local RAM",
        "Remote RAM (1 hop)",
        "Remote RAM (2 hops)",
        "Remote Cache (1 hop)",
        "Remote Cache (2 hops)",
        "I/O",
        "Uncached",
    ];
    const BY_NUMBER: [&str; 16] = [
        "",
        "L1",
        "L2",
        "L3",
        "L4",
        "L2 MHB",
        "Memory-side Cache",
        "L0",
        "Uncached",
        "CXL",
        "I/O",
        "Any cache",
        "LFB/MAB",
        "RAM",
        "PMEM",
        "",
    ];
    const DISTANCES: [&str; 5] =
        ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];
    let name = match BY_NUMBER[number as usize] {
        "" => any_of(bits, &BY_BIT),
        name => {
            let distance = DISTANCES.get(hops as usize).unwrap_or(&"");
            format!("{}{distance}{name}", if is_remote { "Remote " } else { "" })
        }
    };
    name + outcome(bits)
}

fn outcome(bits: u64) -> &'static str {
    ["", " hit", " miss", " hit"][(bits >> 1 & 3) as usize]
}

/// The names of the bits that are set.
fn any_of(bits: u64, names: &[&str]) -> String {
    let set = (0..).zip(names).filter(|(bit, name)| bits >> bit & 1 != 0 && !name.is_empty());
    let names: Vec<&str> = set.map(|(_, name)| *name).collect();
    if names.is_empty() { NONE.to_owned() } else { names.join(" or ") }
}

pub fn describe_page(size: u64) -> String {
    with_unit(size, 1).unwrap_or_else(|| if size == 0 { NONE.to_owned() } else { size.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_read_as_in_perf() {
        assert_eq!(
            describe_source(0x102_6810_0142),
            "|OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        );
        assert_eq!(describe_source(0x1e_0508_0021), "|OP N/A|LVL N/A|SNP N/A|TLB N/A|LCK N/A|BLK  N/A");
        assert_eq!([0, 4096, 2 << 20].map(describe_page), ["N/A", "4K", "2M"]);
    }
}
