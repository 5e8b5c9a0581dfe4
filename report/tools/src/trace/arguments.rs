//! Turns the registers of a system call into named, readable arguments.

use std::io::Write;

use perfpipe_common::ByteOrder;
use perfpipe_common::text::printable;
use perfpipe_engine::padding::Append;

use super::abi::{Abi, Call};
use super::parameter::{Kind, Parameter};

const AT_FDCWD: i32 = -100;
const RAW_NAMES: [&str; 6] = ["arg0", "arg1", "arg2", "arg3", "arg4", "arg5"];

/// What a call was given.
#[derive(Clone, Debug, Default)]
pub struct Registers {
    pub(crate) words: [u64; 6],
    /// What some of them point to, by position. Only the `syscalls:` tracepoints of recent kernels tell.
    pub(crate) strings: Box<[(usize, Box<[u8]>)]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Argument<'a> {
    pub(crate) name: &'static str,
    kind: Kind,
    /// Cut to the width of its kind, and extended by its sign.
    pub(crate) value: i128,
    string: Option<&'a [u8]>,
}

impl Registers {
    /// The arguments that the kernel looks at. The other registers hold leftovers.
    pub(crate) fn arguments(&self, call: Call, order: ByteOrder) -> impl Iterator<Item = Argument<'_>> {
        let parameters = call.known.and_then(|known| known.parameters.as_deref());
        let unused =
            call.known.filter(|_| parameters.is_some()).map_or(&[][..], |known| self.unused(known.name));
        let is_narrow = call.abi.is_32_bit();
        let word = move |at: usize| {
            self.words.get(at).map(|&word| if is_narrow { word & 0xffff_ffff } else { word })
        };
        let mut next = 0;
        let argument = move |position: usize| {
            let raw = Parameter { name: RAW_NAMES.get(position)?, kind: Kind::Address };
            let Parameter { name, kind } = parameters.map_or(raw, |parameters| parameters[position]);
            let is_pair = is_narrow && matches!(kind, Kind::Wide);
            // On 32-bit Arm a pair starts at an even register.
            let at = next + usize::from(is_pair && call.abi == Abi::Arm && next % 2 == 1);
            next = at + 1 + usize::from(is_pair);
            let bits = match order {
                _ if !is_pair => word(at)?,
                ByteOrder::Little => word(at)? | word(at + 1)? << 32,
                ByteOrder::Big => word(at)? << 32 | word(at + 1)?,
            };
            let value = match kind {
                Kind::Address | Kind::Path | Kind::Size => bits.into(),
                Kind::Int | Kind::Fd | Kind::DirFd => (bits as i32).into(),
                Kind::Long if is_narrow => (bits as i32).into(),
                Kind::Long | Kind::Wide => (bits as i64).into(),
                Kind::Uint | Kind::Bits | Kind::Named(_) => (bits as u32).into(),
                Kind::Mode => (bits as u16).into(),
            };
            let string = self.strings.iter().find(|(own, _)| *own == position).map(|(_, text)| &**text);
            Some(Argument { name, kind, value, string })
        };
        let count = parameters.map_or(RAW_NAMES.len(), <[_]>::len);
        (0..count).filter_map(argument).filter(|argument| !unused.contains(&argument.name))
    }

    fn unused(&self, call: &str) -> &'static [&'static str] {
        const CREATES: u64 = 0x40 | 0x40_0000;
        const MAP_ANONYMOUS: u64 = 0x20;
        const MREMAP_FIXED: u64 = 2;
        const FCNTL_GETTERS: [u32; 7] = [1, 3, 9, 11, 1025, 1032, 1034];
        let [_, second, third, fourth, ..] = self.words;
        match call {
            "open" if second & CREATES == 0 => &["mode"],
            "openat" if third & CREATES == 0 => &["mode"],
            "mmap" | "mmap2" if fourth & MAP_ANONYMOUS != 0 => &["fd", "off"],
            "mremap" if fourth & MREMAP_FIXED == 0 => &["new_addr"],
            "fcntl" | "fcntl64" if FCNTL_GETTERS.contains(&(second as u32)) => &["arg"],
            // The operations are numbered as in the set `futex`.
            "futex" | "futex_time64" => match second & 0x7f {
                0 => &["uaddr2", "val3"],
                1 | 2 => &["utime", "uaddr2", "val3"],
                3 | 11 => &["val3"],
                6 | 13 => &["val", "uaddr2", "val3"],
                7 | 8 => &["val", "utime", "uaddr2", "val3"],
                9 => &["uaddr2"],
                10 => &["utime", "uaddr2"],
                _ => &[],
            },
            _ => &[],
        }
    }
}

impl Argument<'_> {
    /// Like perf, a line leaves out zeros, but not those that stand for something.
    pub(crate) fn is_worth_showing(&self) -> bool {
        match self.kind {
            Kind::Fd | Kind::DirFd | Kind::Mode => true,
            Kind::Named(constants) if constants.names_zero() => true,
            _ => self.value != 0,
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        if let Some(string) = self.string {
            out.put("\"").put(printable(string).replace('"', "\\\"")).put("\"");
            return;
        }
        match self.kind {
            Kind::Named(constants) => constants.write(self.value as u32, out),
            _ if self.value == 0 => _ = out.put("0"),
            Kind::DirFd if self.value == AT_FDCWD.into() => _ = out.put("CWD"),
            Kind::Address | Kind::Path | Kind::Bits => _ = out.put("0x").hex(self.value as u64, 0),
            Kind::Mode => _ = write!(out, "0{:o}", self.value),
            _ => _ = out.decimal(self.value, 0),
        }
    }
}
