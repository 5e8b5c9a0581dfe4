//! Turns machine code into text.

/// How x86 is written. aarch64 has only one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Jump,
    Call,
    /// It reads it, writes it or takes it. A call through a pointer reads that pointer.
    Data,
}
