//! Newtypes for the numbers that are easily mixed up.

use std::fmt;

macro_rules! newtype {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

newtype!(
    /// A process: the kernel's thread group id.
    Pid(i32), "{}"
);
newtype!(
    /// A thread.
    Tid(i32), "{}"
);
newtype!(
    /// A logical processor.
    Cpu(u32), "{}"
);
newtype!(
    /// The kernel's id for one opened event. Zero marks a synthesized record.
    EventId(u64), "{}"
);
newtype!(
    /// Nanoseconds on the recording's clock. Zero marks a synthesized record.
    Timestamp(u64), "{}"
);
newtype!(
    /// An address in a process or in the kernel.
    VirtAddr(u64), "{:#x}"
);
newtype!(
    /// A position in a recording. For compressed input it counts decompressed bytes.
    FileOffset(u64), "{:#x}"
);

impl Pid {
    /// Stands for the host kernel in maps and build ids, and for "unknown" elsewhere.
    pub const NONE: Pid = Pid(-1);

    /// The thread that the process began with.
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl Tid {
    /// The thread is not known.
    pub const NONE: Tid = Tid(-1);
}

impl FileOffset {
    /// The position `bytes` further on.
    pub fn plus(self, bytes: usize) -> FileOffset {
        FileOffset(self.0.saturating_add(bytes as u64))
    }
}

/// The numeric id of a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uid(pub u32);

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
