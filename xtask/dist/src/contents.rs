//! What an installation holds, and where.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap_complete::Shell;
use perfpipe_record::commands::COMMANDS;
use tempfile::TempDir;

use crate::places::{DOCUMENTS, MAN_PAGES, ZSH_COMPLETION};
use crate::tree::Tree;
use crate::{completions, man, notices, process, topics, workspace};

pub fn gather(programs: &Path) -> Result<Tree> {
    let mut tree = Tree::default();
    add_programs(&mut tree, programs)?;

    let topics = topics::all()?;
    for (name, page) in man::pages(&topics)? {
        tree.add(format!("{MAN_PAGES}/{name}.1"), page);
    }
    tree.add("share/bash-completion/completions/perfpipe", completions::script(Shell::Bash, &topics)?);
    tree.add(ZSH_COMPLETION, completions::script(Shell::Zsh, &topics)?);
    tree.add("share/fish/vendor_completions.d/perfpipe.fish", completions::script(Shell::Fish, &topics)?);

    let documents = Path::new(DOCUMENTS);
    for name in ["README.md", "CHANGELOG.md", "docs", "LICENSE-APACHE", "LICENSE-MIT"] {
        tree.copy(&workspace().join(name), &documents.join(name))?;
    }
    tree.add(documents.join("THIRD-PARTY-NOTICES"), notices::of_dependencies()?);
    if let Some(notices) = notices::of_standard_library()? {
        tree.copy(&notices, &documents.join("RUST-LIBRARY-NOTICES.html"))?;
    }
    match std::env::var_os("PERFPIPE_LIBPFM").map(PathBuf::from) {
        Some(folder) => {
            tree.copy(&folder.join("libpfm.so.4"), Path::new("lib/perfpipe/libpfm.so.4"))?;
            tree.copy(&folder.join("COPYING"), &documents.join("LIBPFM-NOTICE"))?;
        }
        None => eprintln!(
            "No libpfm4 goes with it: install your system's, for the names of the processor's events"
        ),
    }
    Ok(tree)
}

/// The line tables are most of a program's size, and go. The symbols stay, so that perfpipe has names in
/// its own profiles.
fn add_programs(tree: &mut Tree, folder: &Path) -> Result<()> {
    let stages: BTreeSet<_> = COMMANDS.iter().map(|(_, stage, _)| format!("perfpipe-{stage}")).collect();
    let stripped = TempDir::new()?;
    for name in stages.iter().map(String::as_str).chain(["perfpipe"]) {
        let (program, copy) = (folder.join(name), stripped.path().join(name));
        process::output(Command::new("strip").args(["--strip-debug", "-o"]).arg(copy).arg(program))?;
    }
    tree.copy(stripped.path(), Path::new("bin"))
}
