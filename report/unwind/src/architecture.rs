//! What differs between processors. Registers are known by their DWARF numbers.

/// A register's DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    /// That of a system call's result, on each processor.
    pub const RESULT: Register = Register(0);
    /// aarch64's 32, and one for its program counter, which has no number in unwind rules.
    pub const COUNT: usize = 33;

    /// `None` for one that no rule for a general register can depend on, such as a vector register.
    pub fn of(register: gimli::Register) -> Option<Register> {
        (usize::from(register.0) < Self::COUNT).then_some(Register(register.0 as u8))
    }
}

/// All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// x86 in 64-bit mode.
    X86_64,
    /// x86 in 32-bit mode.
    X86,
    /// Arm's A64.
    Aarch64,
}

impl Architecture {
    /// `machine` is the recorded host's `uname -m`, and `abi` that of a sample's registers.
    pub fn of(machine: &[u8], abi: u64) -> Option<Architecture> {
        match (machine, abi) {
            (b"x86_64", 2) => Some(Architecture::X86_64),
            (b"x86_64" | b"x86" | [b'i', _, b'8', b'6'], 1) => Some(Architecture::X86),
            (b"aarch64" | b"arm64", 2) => Some(Architecture::Aarch64),
            _ => None,
        }
    }

    pub(crate) fn word(self) -> u8 {
        if self == Architecture::X86 { 4 } else { 8 }
    }

    pub(crate) fn stack_pointer(self) -> Register {
        Register(self.pick([7, 4, 31]))
    }

    pub(crate) fn frame_pointer(self) -> Register {
        Register(self.pick([6, 5, 29]))
    }

    pub(crate) fn program_counter(self) -> Register {
        Register(self.pick([16, 8, 32]))
    }

    /// Where rules usually put the return address.
    pub(crate) fn return_address(self) -> Register {
        Register(self.pick([16, 8, 30]))
    }

    /// How many bytes a call puts on the stack.
    pub(crate) fn pushed_by_call(self) -> i64 {
        self.pick([8, 4, 0]).into()
    }

    /// The registers that a function must hand back as it got them, and the one that it returns by.
    pub(crate) fn preserved(self) -> impl Iterator<Item = Register> {
        let numbers: &[u8] = match self {
            Architecture::X86_64 => &[3, 6, 12, 13, 14, 15],
            Architecture::X86 => &[3, 5, 6, 7],
            Architecture::Aarch64 => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30],
        };
        numbers.iter().copied().map(Register)
    }

    /// Where gcc holds the old stack pointer while it realigns the stack.
    pub(crate) fn realigner(self) -> Option<Register> {
        (self != Architecture::Aarch64).then(|| Register(self.pick([10, 1, 0])))
    }

    /// The register that bit `bit` of a perf event's mask selects.
    #[inline]
    pub(crate) fn sampled_register(self, bit: u32) -> Option<Register> {
        let number = match (self, bit as usize) {
            (Architecture::X86_64, bit @ ..=8) => [0, 3, 2, 1, 4, 5, 6, 7, 16][bit],
            (Architecture::X86_64, bit @ 16..=23) => bit as u8 - 8,
            (Architecture::X86, bit @ ..=8) => [0, 3, 1, 2, 6, 7, 5, 4, 8][bit],
            (Architecture::Aarch64, bit @ ..=32) => bit as u8,
            _ => return None,
        };
        Some(Register(number))
    }

    /// What a return address may be without its signature. Pointer authentication keeps that in the bits
    /// above the kernel's size of address, which a recording does not state.
    #[inline]
    pub(crate) fn unsigned(self, address: u64) -> impl Iterator<Item = u64> {
        let sizes: &[u32] = if self == Architecture::Aarch64 { &[52, 48, 47, 42, 39] } else { &[] };
        sizes.iter().map(move |size| address & ((1 << size) - 1)).filter(move |&plain| plain != address)
    }

    #[inline]
    fn pick(self, [x86_64, x86, aarch64]: [u8; 3]) -> u8 {
        match self {
            Architecture::X86_64 => x86_64,
            Architecture::X86 => x86,
            Architecture::Aarch64 => aarch64,
        }
    }
}
