//! The names of sampled registers, whose numbers are the kernel's for each architecture.

const X86: &[&str] =
    &["AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS", "GS"];
const RISCV: &str =
    "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";

/// `arch` is what `uname -m` gave. A register with no known name gets its number.
pub fn name(arch: &[u8], number: usize) -> String {
    let known = match arch {
        b"x86_64" | [b'i', _, b'8', b'6'] | b"x86" => match number {
            16..24 => Some(format!("R{}", number - 8)),
            32.. => Some(format!("XMM{}", (number - 32) / 2)),
            _ => X86.get(number).map(|&name| name.to_owned()),
        },
        b"aarch64" | b"arm64" => numbered_then_named("x", 30, &["lr", "sp", "pc"], number),
        [b'a', b'r', b'm', ..] => numbered_then_named("r", 11, &["fp", "ip", "sp", "lr", "pc"], number),
        [b'p', b'p', b'c', ..] => {
            numbered_then_named("r", 32, &["nip", "msr", "orig_r3", "ctr", "link", "xer", "ccr"], number)
        }
        b"riscv64" => RISCV.split(' ').nth(number).map(str::to_owned),
        _ => None,
    };
    known.unwrap_or_else(|| format!("reg{number}"))
}

fn numbered_then_named(prefix: &str, numbered: usize, named: &[&str], number: usize) -> Option<String> {
    match number.checked_sub(numbered) {
        None => Some(format!("{prefix}{number}")),
        Some(rest) => named.get(rest).map(|&name| name.to_owned()),
    }
}
