//! What the numbers of system calls mean on each architecture.

use std::borrow::Cow;
use std::sync::OnceLock;

use foldhash::HashMap;
use perfpipe_common::{FeatureId, Metadata};
use syscalls::Errno;

use super::constants::Constants;
use super::parameter::Parameter;

/// One numbering of system calls. A 64-bit kernel may serve two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the architecture of its name")]
pub enum Abi {
    X86_64,
    I386,
    Aarch64,
    Arm,
    Riscv64,
    Powerpc64,
    S390x,
    /// One whose system calls have no names here.
    Unknown,
}

const ABIS: usize = Abi::Unknown as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallNumber(pub i32);

/// What a call gives when it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Number,
    Address,
    /// How many descriptors are ready, so that zero is a timeout.
    Ready,
    /// A new thread's id, and zero in that thread, which never entered the call.
    Twice,
    /// Into another program, perhaps with another numbering.
    Elsewhere,
    /// Never: the thread ends, or goes on where a signal interrupted it.
    Never,
}

#[derive(Debug)]
pub(crate) struct Syscall {
    pub(crate) name: &'static str,
    /// `None` if they are not known.
    pub(crate) parameters: Option<Vec<Parameter>>,
    pub(crate) returns: Returns,
}

/// A system call, known or not.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(crate) abi: Abi,
    pub(crate) number: CallNumber,
    pub(crate) known: Option<&'static Syscall>,
}

impl Call {
    pub(crate) fn name(&self) -> Cow<'static, str> {
        self.known.map_or_else(|| format!("syscall_{}", self.number.0).into(), |known| known.name.into())
    }

    pub(crate) fn returns(&self) -> Returns {
        self.known.map_or(Returns::Number, |known| known.returns)
    }
}

impl Abi {
    pub(crate) const KNOWN: [Abi; ABIS - 1] =
        [Abi::X86_64, Abi::I386, Abi::Aarch64, Abi::Arm, Abi::Riscv64, Abi::Powerpc64, Abi::S390x];

    /// That of this program.
    pub fn here() -> Abi {
        Abi::of_machine(rustix::system::uname().machine().to_bytes())
    }

    pub(crate) fn of(metadata: &Metadata) -> Abi {
        metadata.features.string(FeatureId::ARCH).map_or_else(Abi::here, Abi::of_machine)
    }

    fn of_machine(machine: &[u8]) -> Abi {
        match machine {
            b"x86_64" => Abi::X86_64,
            [b'i', _, b'8', b'6'] => Abi::I386,
            b"aarch64" | b"aarch64_be" | b"arm64" => Abi::Aarch64,
            [b'a', b'r', b'm', ..] => Abi::Arm,
            b"riscv64" => Abi::Riscv64,
            b"ppc64" | b"ppc64le" => Abi::Powerpc64,
            b"s390x" => Abi::S390x,
            _ => Abi::Unknown,
        }
    }

    /// That of 32-bit programs on this kernel.
    pub(crate) fn compat(self) -> Abi {
        match self {
            Abi::X86_64 | Abi::I386 => Abi::I386,
            Abi::Aarch64 | Abi::Arm => Abi::Arm,
            _ => Abi::Unknown,
        }
    }

    pub(crate) fn is_32_bit(self) -> bool {
        matches!(self, Abi::I386 | Abi::Arm)
    }

    /// Finds `NAME@TAG` in a table, or else `NAME`.
    pub(crate) fn variant<T>(self, name: &str, find: impl Fn(&str) -> Option<T>) -> Option<T> {
        let tag = match self {
            Abi::X86_64 => "x86_64",
            Abi::I386 => "i386",
            Abi::Aarch64 | Abi::Arm => "arm",
            Abi::Riscv64 => "riscv64",
            // They have constants and orders of their own, and raw values are better than wrong names.
            Abi::Powerpc64 | Abi::S390x | Abi::Unknown => return None,
        };
        find(&format!("{name}@{tag}")).or_else(|| find(name))
    }

    #[inline]
    pub(crate) fn call(self, number: CallNumber) -> Call {
        let known = usize::try_from(number.0).ok().and_then(|number| self.table().get(number)?.as_ref());
        Call { abi: self, number, known }
    }

    pub(crate) fn calls(self) -> impl Iterator<Item = (CallNumber, &'static Syscall)> {
        (0..).zip(self.table()).filter_map(|(number, call)| Some((CallNumber(number), call.as_ref()?)))
    }

    fn table(self) -> &'static [Option<Syscall>] {
        static TABLES: [OnceLock<Vec<Option<Syscall>>>; ABIS] = [const { OnceLock::new() }; ABIS];
        TABLES[self as usize].get_or_init(|| {
            let lines = include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
            let signatures: HashMap<&str, &str> = lines
                .map(|line| line.split_once(' ').unwrap_or((line, "")))
                .flat_map(|(names, parameters)| names.split(',').map(move |name| (name, parameters)))
                .collect();
            let describe = |name: &'static str| Syscall {
                name,
                parameters: self.variant(name, |name| signatures.get(name)).map(|list| {
                    list.split_whitespace()
                        .map(|word| Parameter::parse(word, |set| self.variant(set, Constants::named)))
                        .collect()
                }),
                returns: returns(name),
            };
            (0..1024).map(|number| self.name(number).map(describe)).collect()
        })
    }

    fn name(self, number: usize) -> Option<&'static str> {
        let name = match self {
            Abi::X86_64 => syscalls::x86_64::Sysno::new(number)?.name(),
            Abi::I386 => syscalls::x86::Sysno::new(number)?.name(),
            Abi::Aarch64 => syscalls::aarch64::Sysno::new(number)?.name(),
            Abi::Arm => syscalls::arm::Sysno::new(number)?.name(),
            Abi::Riscv64 => syscalls::riscv64::Sysno::new(number)?.name(),
            Abi::Powerpc64 => syscalls::powerpc64::Sysno::new(number)?.name(),
            Abi::S390x => syscalls::s390x::Sysno::new(number)?.name(),
            Abi::Unknown => return None,
        };
        Some(if name == "fstatat" { "newfstatat" } else { name.trim_start_matches("r#") })
    }

    /// The name of an error, and what it means. The known architectures number them alike.
    pub(crate) fn error(self, number: u16) -> (Cow<'static, str>, &'static str) {
        let errno = Errno::new(number.into());
        match errno.name().zip(errno.description()).filter(|_| self != Abi::Unknown) {
            Some((name, _)) if name.starts_with("ERESTART") && number >= 512 => {
                (name.into(), "Interrupted by a signal, and may be restarted")
            }
            Some((name, meaning)) => (name.into(), meaning),
            None => (format!("E{number}").into(), "Unknown error"),
        }
    }
}

fn returns(name: &str) -> Returns {
    match name {
        "brk" | "mmap" | "mmap2" | "mremap" | "shmat" => Returns::Address,
        "poll" | "ppoll" | "ppoll_time64" | "select" | "_newselect" | "pselect6" | "pselect6_time64"
        | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Returns::Ready,
        "clone" | "clone3" | "fork" | "vfork" => Returns::Twice,
        "execve" | "execveat" => Returns::Elsewhere,
        "exit" | "exit_group" | "rt_sigreturn" | "sigreturn" => Returns::Never,
        _ => Returns::Number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_describe_nearly_every_call() {
        for abi in [Abi::X86_64, Abi::I386, Abi::Aarch64, Abi::Arm, Abi::Riscv64] {
            let described = abi.calls().filter_map(|(_, call)| call.parameters.as_ref());
            let lengths: Vec<usize> = described.map(Vec::len).collect();
            assert!(lengths.len() * 100 > abi.calls().count() * 85, "{abi:?}: {}", lengths.len());
            assert!(lengths.iter().all(|&length| length <= 6));
        }
    }
}
