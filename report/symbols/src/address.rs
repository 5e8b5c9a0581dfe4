//! The two ways to name a place in a binary. A place in a process is a `VirtAddr`.

/// Bytes from the start of a binary's file. Code with no file (the kernel, a JIT) uses its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageOffset(pub u64);

/// An address as the linker assigned it, which is how symbols and debug information give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkAddr(pub u64);
