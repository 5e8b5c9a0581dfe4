//! Builds the programs in `programs`, for the tests to profile.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Scratch;

const C_OPTIONS: &str = "-O1 -g -pthread -fno-omit-frame-pointer -fno-optimize-sibling-calls";
const RUST_OPTIONS: &str = "--edition=2024 -Copt-level=1 -Cforce-frame-pointers=yes";

fn path_of(source: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(source)
}

impl Scratch {
    /// Builds `NAME.c`, `NAME.cc` or `NAME.rs` into `./NAME`, with frame pointers.
    #[track_caller]
    pub fn build(&self, source: &str) {
        let (name, _) = source.rsplit_once('.').expect("the source has an ending");
        self.build_as(name, source, "");
    }

    /// Builds `NAME.c` into a static `./NAME`, with frame pointers.
    #[track_caller]
    pub fn build_for_aarch64(&self, source: &str) {
        let compiler = self.job("aarch64-linux-gnu-gcc", C_OPTIONS).args("-static -o");
        compiler.arg(source.trim_end_matches(".c")).arg(path_of(source)).succeeds();
    }

    /// Builds `mix`, the program on which whole reports are compared.
    #[track_caller]
    pub fn build_mix(&self) {
        self.build_as("mix", "mix.c", crate::tolerated::NO_LOADER);
    }

    /// As `build`, under another name and with more options for the compiler.
    #[track_caller]
    pub fn build_as(&self, name: &str, source: &str, options: &str) {
        let (compiler, standard_options) = match source.rsplit_once('.') {
            Some((_, "cc")) => ("c++", C_OPTIONS),
            Some((_, "rs")) => ("rustc", RUST_OPTIONS),
            _ => ("cc", C_OPTIONS),
        };
        // Not a `Job`, because rustup needs the real home folder.
        let build = Command::new(compiler)
            .args(standard_options.split(' '))
            .arg(path_of(source))
            .args(options.split_whitespace())
            .arg("-o")
            .arg(self.path(name))
            .output()
            .expect("the compiler starts; `cargo xtask test` installs it");
        assert!(build.status.success(), "cannot build {source}:\n{}", String::from_utf8_lossy(&build.stderr));
    }
}
