//! How to read a recording, whatever the command.

use std::path::PathBuf;

use anyhow::{Context, Result};
use perfpipe_common::text::printable_path;
use perfpipe_common::{FeatureId, Metadata};
use perfpipe_symbols::{Debuginfod, Search};
use perfpipe_system::cache;

use crate::input::Input;
use crate::resolve::Library;
use crate::workers::Workers;

/// Where symbols come from, how they are shown, and how the work is done.
#[derive(Clone, Debug)]
pub struct Options {
    /// Binaries are looked for beneath this folder, and nowhere else.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel as an ELF file.
    pub vmlinux: Option<PathBuf>,
    /// A copy of a guest's `/proc/kallsyms`.
    pub guest_kallsyms: Option<PathBuf>,
    /// A guest's kernel as an ELF file.
    pub guest_vmlinux: Option<PathBuf>,
    /// Whether symbols are shown as the source has them.
    pub demangles: bool,
    /// Whether inlined functions are frames of their own.
    pub inlines: bool,
    /// Whether source files are shown with all their folders.
    pub full_source_paths: bool,
    /// Whether people are shown long names as they are.
    pub full_names: bool,
    /// Whether stacks keep the native frames that only run those of Python, Java and the like.
    pub shows_machinery: bool,
    /// A stack has at most this many real frames, from the leaf.
    pub max_stack: usize,
    /// The threads that do the work.
    pub workers: Workers,
    /// Whether a terminal gets a progress bar.
    pub shows_progress: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            symfs: None,
            kallsyms: None,
            vmlinux: None,
            guest_kallsyms: None,
            guest_vmlinux: None,
            demangles: true,
            inlines: true,
            full_source_paths: false,
            full_names: false,
            shows_machinery: false,
            max_stack: usize::MAX,
            workers: Workers::new(None),
            shows_progress: false,
        }
    }
}

impl Options {
    /// Nothing is loaded yet.
    pub(crate) fn library(&self, input: &Input, metadata: &Metadata) -> Result<Library> {
        for (flag, path) in [
            ("symfs", &self.symfs),
            ("kallsyms", &self.kallsyms),
            ("vmlinux", &self.vmlinux),
            ("guestkallsyms", &self.guest_kallsyms),
            ("guestvmlinux", &self.guest_vmlinux),
        ] {
            if let Some(path) = path {
                path.metadata().with_context(|| format!("cannot use --{flag} {}", printable_path(path)))?;
            }
        }
        // `perf record --kcore` leaves the kernel's symbols and code in its folder.
        let kept_by_perf = Some(input.path().join("kcore_dir/kallsyms")).filter(|list| list.is_file());
        let search = Search {
            symfs: self.symfs.clone(),
            build_id_cache: cache::folder(),
            kallsyms: self.kallsyms.clone().or(kept_by_perf),
            vmlinux: self.vmlinux.clone(),
            kernel_release: metadata.features.string(FeatureId::OSRELEASE).unwrap_or_default().to_vec(),
            recorded_at: input.written_at(),
            debuginfod: Debuginfod::from_environment(),
            ..Search::default()
        };
        let mut library = Library::new(search, self.guest_kallsyms.clone(), self.demangles, metadata);
        (library.inlines, library.guest_vmlinux) = (self.inlines, self.guest_vmlinux.clone());
        (library.full_source_paths, library.shows_machinery) = (self.full_source_paths, self.shows_machinery);
        library.jits.any_owner = input.trusts_any_owner;
        Ok(library)
    }
}
