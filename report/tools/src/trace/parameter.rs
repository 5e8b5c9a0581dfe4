//! What the parameters of system calls are.

use super::constants::Constants;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Address,
    /// The address of a file's name.
    Path,
    Int,
    Uint,
    Long,
    Size,
    /// 64 bits, which take two registers of a 32-bit program.
    Wide,
    Bits,
    Mode,
    Fd,
    DirFd,
    Named(&'static Constants),
}

impl Parameter {
    /// Reads `NAME:KIND`, or a bare name. `constants` finds a set of them by its name.
    pub(crate) fn parse(
        word: &'static str,
        constants: impl Fn(&str) -> Option<&'static Constants>,
    ) -> Parameter {
        let (name, kind) = word.split_once(':').unwrap_or((word, ""));
        let kind = match kind {
            "" => Kind::Address,
            "path" => Kind::Path,
            "int" => Kind::Int,
            "uint" => Kind::Uint,
            "long" => Kind::Long,
            "size" => Kind::Size,
            "wide" => Kind::Wide,
            "bits" => Kind::Bits,
            "mode" => Kind::Mode,
            "fd" => Kind::Fd,
            "dirfd" => Kind::DirFd,
            set => {
                Kind::Named(constants(set).expect("the table is part of the program, and a test reads it"))
            }
        };
        Parameter { name, kind }
    }
}
