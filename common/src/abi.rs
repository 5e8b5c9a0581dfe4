//! The numbers of `perf_event_open(2)` and of perf.data, for recordings of any architecture.

use bitflags::bitflags;

/// The type of a record. Those from 64 up are written by the recorder, not by the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordType(pub u32);

macro_rules! record_types {
    ($($name:ident = $value:literal,)*) => {
        impl RecordType {
            $(
                #[doc = concat!("The record that perf shows as `PERF_RECORD_", stringify!($name), "`.")]
                pub const $name: RecordType = RecordType($value);
            )*

            /// The name without its `PERF_RECORD_` prefix, if the type is known.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

record_types! {
    MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8, SAMPLE = 9,
    MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14, SWITCH_CPU_WIDE = 15,
    NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19, TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21,
    CALLCHAIN_DEFERRED = 22,
    ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68, ID_INDEX = 69,
    AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73, CPU_MAP = 74, STAT_CONFIG = 75,
    STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78, TIME_CONV = 79, FEATURE = 80, COMPRESSED = 81,
    FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84,
}

impl RecordType {
    /// Whether records of this type come from a ring buffer, and so can carry a time and an event id.
    #[inline]
    pub fn is_from_kernel(self) -> bool {
        self.0 < RecordType::ATTR.0
    }

    /// Whether it holds other records, packed with zstd.
    pub fn is_compressed(self) -> bool {
        matches!(self, RecordType::COMPRESSED | RecordType::COMPRESSED2)
    }

    /// Whether this type holds, in a pipe, what a file keeps in its header.
    pub fn is_metadata(self) -> bool {
        use RecordType as T;
        matches!(self, T::ATTR | T::EVENT_TYPE | T::TRACING_DATA | T::BUILD_ID | T::FEATURE)
    }
}

/// The privilege level that a record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    /// The record does not say, or says what no kernel defines.
    #[default]
    Unknown = 0,
    /// The host's kernel.
    Kernel = 1,
    /// User space on the host.
    User = 2,
    /// Beneath the kernel.
    Hypervisor = 3,
    /// The kernel of a virtual machine.
    GuestKernel = 4,
    /// User space in a virtual machine.
    GuestUser = 5,
}

impl CpuMode {
    /// Whether it is inside a virtual machine.
    pub fn is_guest(self) -> bool {
        matches!(self, CpuMode::GuestKernel | CpuMode::GuestUser)
    }

    /// Whether it is a kernel, the host's or a guest's.
    pub fn is_kernel(self) -> bool {
        matches!(self, CpuMode::Kernel | CpuMode::GuestKernel)
    }
}

/// The `misc` field of a record header. Its upper bits mean different things for different types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misc(pub u16);

impl Misc {
    /// In MMAP and MMAP2: the map is not executable.
    pub const MMAP_DATA: u16 = 1 << 13;
    /// In COMM: the cause was an exec.
    pub const COMM_EXEC: u16 = 1 << 13;
    /// On a FORK: it is synthesized, and the child's maps follow as records of their own.
    pub const FORK_EXEC: u16 = 1 << 13;
    /// In a switch: the thread left the CPU.
    pub const SWITCH_OUT: u16 = 1 << 13;
    /// In a switch: it left although it could have run on.
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    /// In MMAP2: a build id stands in place of the inode.
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    /// On a sample: its address is that of the very instruction that caused it.
    pub const EXACT_IP: u16 = 1 << 14;
    /// In BUILD_ID: the id comes with its length.
    pub const BUILD_ID_SIZE: u16 = 1 << 15;

    /// With no other bit set.
    pub fn new(mode: CpuMode) -> Misc {
        Misc(mode as u16)
    }

    /// Adds `bit` if `set`, and never clears it.
    #[must_use]
    pub fn with(self, bit: u16, set: bool) -> Misc {
        if set { Misc(self.0 | bit) } else { self }
    }

    /// Whether `bit` is set. What it means depends on the record's type.
    #[inline]
    pub fn has(self, bit: u16) -> bool {
        self.0 & bit != 0
    }

    /// The lowest three bits.
    #[inline]
    pub fn cpu_mode(self) -> CpuMode {
        match self.0 & 7 {
            1 => CpuMode::Kernel,
            2 => CpuMode::User,
            3 => CpuMode::Hypervisor,
            4 => CpuMode::GuestKernel,
            5 => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        }
    }
}

/// Values of [`EventAttr::kind`](crate::EventAttr::kind). Larger ones name a PMU in sysfs.
#[expect(missing_docs, reason = "they are the kernel's PERF_TYPE_*")]
pub mod event_type {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// Markers in a callchain, which say whose addresses follow.
#[expect(missing_docs, reason = "they are the kernel's PERF_CONTEXT_*")]
pub mod context {
    pub const HYPERVISOR: u64 = -32_i64 as u64;
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// The next word is a cookie: the user frames come later, in a record that repeats it.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    pub const GUEST: u64 = -2048_i64 as u64;
    pub const GUEST_KERNEL: u64 = -2176_i64 as u64;
    pub const GUEST_USER: u64 = -2560_i64 as u64;
    /// Every value from here up is a marker.
    pub const FIRST: u64 = -4095_i64 as u64;

    /// The marker before addresses of this level.
    pub fn of(mode: super::CpuMode) -> u64 {
        use super::CpuMode as M;
        match mode {
            M::Kernel => KERNEL,
            M::User | M::Unknown => USER,
            M::Hypervisor => HYPERVISOR,
            M::GuestKernel => GUEST_KERNEL,
            M::GuestUser => GUEST_USER,
        }
    }
}

macro_rules! bit_set {
    ($(#[$doc:meta])* $name:ident { $($flag:ident = $bit:literal,)* }) => {
        bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: u64 {
                $(
                    #[doc = concat!("Bit ", $bit, ", under the kernel's name.")]
                    const $flag = 1 << $bit;
                )*
            }
        }
    };
}

bit_set! {
    /// Which fields a sample has.
    SampleFormat {
        IP = 0, TID = 1, TIME = 2, ADDR = 3, READ = 4, CALLCHAIN = 5, ID = 6, CPU = 7, PERIOD = 8,
        STREAM_ID = 9, RAW = 10, BRANCH_STACK = 11, REGS_USER = 12, STACK_USER = 13, WEIGHT = 14,
        DATA_SRC = 15, IDENTIFIER = 16, TRANSACTION = 17, REGS_INTR = 18, PHYS_ADDR = 19, AUX = 20,
        CGROUP = 21, DATA_PAGE_SIZE = 22, CODE_PAGE_SIZE = 23, WEIGHT_STRUCT = 24,
    }
}

bit_set! {
    /// Which fields a counter reading has.
    ReadFormat { TOTAL_TIME_ENABLED = 0, TOTAL_TIME_RUNNING = 1, ID = 2, GROUP = 3, LOST = 4, }
}

bit_set! {
    /// Which branches a branch stack holds, and what is stored about them.
    BranchFormat {
        USER = 0, KERNEL = 1, HV = 2, ANY = 3, ANY_CALL = 4, ANY_RETURN = 5, IND_CALL = 6, ABORT_TX = 7,
        IN_TX = 8, NO_TX = 9, COND = 10, CALL_STACK = 11, IND_JUMP = 12, CALL = 13, NO_FLAGS = 14,
        NO_CYCLES = 15, TYPE_SAVE = 16, HW_INDEX = 17, PRIV_SAVE = 18, COUNTERS = 19,
    }
}

bit_set! {
    /// The one-bit fields of an attr, numbered as on a little-endian machine.
    /// Bits 15 and 16 are [`EventAttr::precise_ip`](crate::EventAttr::precise_ip).
    AttrFlags {
        DISABLED = 0, INHERIT = 1, PINNED = 2, EXCLUSIVE = 3, EXCLUDE_USER = 4, EXCLUDE_KERNEL = 5,
        EXCLUDE_HV = 6, EXCLUDE_IDLE = 7, MMAP = 8, COMM = 9, FREQ = 10, INHERIT_STAT = 11,
        ENABLE_ON_EXEC = 12, TASK = 13, WATERMARK = 14, MMAP_DATA = 17, SAMPLE_ID_ALL = 18,
        EXCLUDE_HOST = 19, EXCLUDE_GUEST = 20, EXCLUDE_CALLCHAIN_KERNEL = 21, EXCLUDE_CALLCHAIN_USER = 22,
        MMAP2 = 23, COMM_EXEC = 24, USE_CLOCKID = 25, CONTEXT_SWITCH = 26, WRITE_BACKWARD = 27,
        NAMESPACES = 28, KSYMBOL = 29, BPF_EVENT = 30, AUX_OUTPUT = 31, CGROUP = 32, TEXT_POKE = 33,
        BUILD_ID = 34, INHERIT_THREAD = 35, REMOVE_ON_EXEC = 36, SIGTRAP = 37, DEFER_CALLCHAIN = 38,
        DEFER_OUTPUT = 39,
    }
}
