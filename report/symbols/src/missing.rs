//! Why a binary's addresses have no names.

use std::io;
use std::path::PathBuf;

use perfpipe_common::BuildId;

/// Why a binary's addresses have no names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Missing {
    /// It is in none of the places that are searched.
    #[error("the file was not found; if it is elsewhere, name the folder with --symfs")]
    NotFound,
    /// It is gone, and no copy can be told to be the same.
    #[error(
        "the file was deleted, and the recording has no build id to find a copy by; report while it runs, or record with perfpipe, which keeps a copy"
    )]
    Deleted,
    /// With the reason.
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    /// It does not parse.
    #[error("the file is damaged or is not ELF")]
    NotElf,
    /// With the build id that was recorded.
    #[error("the file is not the build that was recorded ({0}); put that build in a folder and use --symfs")]
    OtherBuild(BuildId),
    /// It has no build id, and is evidently not the file that was mapped.
    #[error(
        "the file or its links changed since the recording, which has no build id to check it by; if it is the same, pass --symfs /, or else record with perfpipe, which keeps a copy"
    )]
    Changed,
    /// It is an assembly of .NET.
    #[error(
        "it was compiled ahead of time, and .NET names only what it compiles itself; run with DOTNET_ReadyToRun=0"
    )]
    Precompiled,
    /// The recorder came too late to read it.
    #[error(
        "the file was gone or rewritten before the recorder could read it; pass --symfs / if it is the same build now"
    )]
    Unidentified,
    /// The list of the kernel's symbols lacks the module, or has another build or place of it.
    #[error(
        "the module is not loaded as it was when it was recorded; put its .ko file beneath the folder of --symfs"
    )]
    OtherModule,
    /// The running kernel is not the recorded one.
    #[error("it belongs to another kernel; copy /proc/kallsyms from that machine and use --kallsyms")]
    OtherKernel,
    /// It is the kernel of a virtual machine, and no list of its symbols was given.
    #[error("it is a guest's kernel; copy /proc/kallsyms from the guest and use --guestkallsyms")]
    GuestKernel,
    /// `/proc/kallsyms` shows only zeros.
    #[error("the kernel hides its addresses from this user; run as root, or set kernel.kptr_restrict to 0")]
    HiddenAddresses,
    /// The file that the user named as the kernel will not do.
    #[error("{} {}; give --vmlinux the uncompressed, unstripped kernel that was recorded", perfpipe_common::text::printable_path(.0), .1)]
    Vmlinux(PathBuf, crate::Unfit),
    /// It is generated code, and its JIT's files do not name it.
    #[error(transparent)]
    Jit(crate::JitTrouble),
}

impl From<io::Error> for Missing {
    fn from(error: io::Error) -> Missing {
        match error.kind() {
            io::ErrorKind::NotFound => Missing::NotFound,
            _ => Missing::Unreadable(error.to_string()),
        }
    }
}
