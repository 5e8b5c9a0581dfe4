//! The libraries that the kernel maps into processes: one for each word size.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use perfpipe_common::{ByteOrder, Encoder};
use rustix::fs::{MemfdFlags, memfd_create};

/// That of this process's word size.
pub fn own() -> Option<Vec<u8>> {
    of_process("self")
}

/// That of 32-bit x86 programs. No file holds it, so it is read from a child that runs such a program.
pub fn of_32_bit_programs() -> Option<Vec<u8>> {
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    let mut writable = File::from(memfd_create("vdso32", MemfdFlags::CLOEXEC).ok()?);
    writable.write_all(&waiting_program()).ok()?;
    let mut command = Command::new(format!("/proc/self/fd/{}", writable.as_raw_fd()));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
    let has_started = child.stdout.take().is_some_and(|mut output| output.read_exact(&mut [0]).is_ok());
    let image = has_started.then(|| of_process(&child.id().to_string())).flatten();
    // That closes its input, which ends it.
    _ = child.wait();
    image
}

/// An ELF file that writes a byte, and then waits for the end of its input.
fn waiting_program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    const HEADER: u16 = 52;
    const SEGMENT_HEADER: u16 = 32;
    // push NUMBER; pop eax; push DESCRIPTOR; pop ebx; mov ecx, esp; push 1; pop edx; int 0x80
    let call = |number, descriptor| {
        [0x6a, number, 0x58, 0x6a, descriptor, 0x5b, 0x89, 0xe1, 0x6a, 1, 0x5a, 0xcd, 0x80]
    };
    let (write, read, exit) = (call(4, 1), call(3, 0), call(1, 0));
    let (code, start) = ([write, read, exit].concat(), u32::from(HEADER + SEGMENT_HEADER));
    let (size, mut bytes) = (start + code.len() as u32, Vec::new());
    let out = &mut Encoder::new(&mut bytes, ByteOrder::Little);
    // An executable for i386, with one segment that is all of the file, to read and to run.
    out.bytes(b"\x7fELF\x01\x01\x01").zeros(9).u16(2).u16(3).u32(1).u32(BASE + start).u32(HEADER.into());
    out.u32(0).u32(0).u16(HEADER).u16(SEGMENT_HEADER).u16(1).zeros(6);
    out.u32(1).u32(0).u32(BASE).u32(BASE).u32(size).u32(size).u32(5).u32(0x1000).bytes(&code);
    bytes
}

fn of_process(process: &str) -> Option<Vec<u8>> {
    let maps = fs::read(format!("/proc/{process}/maps")).ok()?;
    let line = maps.split(|&byte| byte == b'\n').find(|line| line.ends_with(b" [vdso]"))?;
    let mut bounds =
        str::from_utf8(line).ok()?.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
    let (start, end) = (bounds.next()??, bounds.next()??);
    let mut bytes = vec![0; usize::try_from(end.checked_sub(start)?).ok()?];
    File::open(format!("/proc/{process}/mem")).ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}
