//! Describes the code that the kernel has generated so far: BPF programs, and their trampolines.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use foldhash::HashMap;
use perfpipe_common::records::{Ksymbol, Trailer};
use perfpipe_common::{Encoder, VirtAddr};

use crate::procfs::hexadecimal;

const PROG_GET_NEXT_ID: i32 = 11;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
/// The kernel allows a program no more functions.
const MOST_FUNCTIONS: usize = 256;
/// No trampoline is longer. It also stands in for the lengths of programs, which only root may ask for.
const PAGE: u64 = 4096;
const KIND_BPF: u16 = 1;

/// The start of the kernel's `bpf_prog_info`.
#[repr(C)]
struct ProgramInfo {
    unused: [u64; 13],
    start_count: u32,
    length_count: u32,
    starts: *mut u64,
    lengths: *mut u32,
}

/// A record for each function. The names are at the end of a list that takes the kernel 45 ms to print, so that is
/// not read if the kernel says that it has no program.
pub fn describe(proc: &Path, records: &mut Vec<u8>) {
    let lengths = (proc == Path::new("/proc")).then(function_lengths).and_then(Result::ok);
    if lengths.as_ref().is_some_and(HashMap::is_empty) {
        return;
    }
    let list = fs::read(proc.join("kallsyms")).unwrap_or_default();
    fn parse(line: &[u8]) -> Option<(u64, &[u8])> {
        let mut words = line.strip_suffix(b"\t[bpf]")?.split(|&byte| byte == b' ');
        Some((hexadecimal(words.next()?).filter(|&start| start != 0)?, words.nth(1)?))
    }
    let mut functions = Vec::from_iter(list.split(|&byte| byte == b'\n').filter_map(parse));
    functions.sort_unstable();
    let next_starts = functions.iter().skip(1).map(|&(start, _)| start).chain([u64::MAX]);
    for (&(start, name), next) in functions.iter().zip(next_starts) {
        let known = lengths.as_ref().and_then(|lengths| lengths.get(&start).copied());
        let length = known.unwrap_or((next - start).min(PAGE) as u32);
        let symbol = Ksymbol { start: VirtAddr(start), length, kind: KIND_BPF, removed: false, name };
        _ = symbol.encode(Trailer::Synthesized, &mut Encoder::native(records));
    }
}

/// By where each function starts.
fn function_lengths() -> io::Result<HashMap<u64, u32>> {
    // An id, the one after it, and flags.
    let (mut all, mut ids) = (HashMap::default(), [0_u32; 3]);
    loop {
        // SAFETY: this command takes no pointer but that to its argument.
        match unsafe { bpf(PROG_GET_NEXT_ID, &mut ids) } {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOSYS)) => {
                return Ok(all);
            }
            result => result?,
        };
        ids = [ids[1], 0, 0];
        // SAFETY: nor does this one, and the descriptor that it gives is new.
        let Ok(program) = (unsafe { bpf(PROG_GET_FD_BY_ID, &mut ids).map(|fd| OwnedFd::from_raw_fd(fd)) })
        else {
            continue;
        };
        let (mut starts, mut lengths) = ([0; MOST_FUNCTIONS], [0; MOST_FUNCTIONS]);
        let mut info = ProgramInfo {
            unused: [0; 13],
            start_count: MOST_FUNCTIONS as u32,
            length_count: MOST_FUNCTIONS as u32,
            starts: starts.as_mut_ptr(),
            lengths: lengths.as_mut_ptr(),
        };
        #[repr(C)]
        struct Question(i32, u32, *mut ProgramInfo);
        let mut question = Question(program.as_raw_fd(), size_of::<ProgramInfo>() as u32, &raw mut info);
        // SAFETY: each pointer is to live memory that has room for the count or the size beside it.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut question) }?;
        all.extend(starts.into_iter().zip(lengths).take_while(|&(start, _)| start != 0));
    }
}

/// # Safety
/// `argument` must be the start of what `command` takes, with any pointers in it valid.
unsafe fn bpf<T>(command: i32, argument: &mut T) -> io::Result<i32> {
    // SAFETY: the size is that of the argument, and the caller answers for its content.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(argument), size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
