//! The paths within an installation that more than one of its parts must know.

pub const DOCUMENTS: &str = "share/doc/perfpipe";
pub const MAN_PAGES: &str = "share/man/man1";
pub const ZSH_COMPLETION: &str = "share/zsh/site-functions/_perfpipe";
