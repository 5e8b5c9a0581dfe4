//! The Debian package. Every path in it has `perfpipe` in its name, so it goes beside linux-perf.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use perfpipe_record::commands::ABOUT;

use crate::places::{DOCUMENTS, MAN_PAGES, ZSH_COMPLETION};
use crate::tree::Tree;
use crate::{VERSION, process};

const COPYRIGHT: &str = "\
Copyright (c) The perfpipe contributors

perfpipe is under the MIT licence (LICENSE-MIT in this folder) or the Apache License 2.0
(/usr/share/common-licenses/Apache-2.0), as you choose. THIRD-PARTY-NOTICES has the licences of the code
that is compiled in.
";

/// Other systems can have dpkg too, but it knows nothing of their libraries.
pub fn can_be_built() -> bool {
    let works = |program, arguments: &[&str]| process::output(Command::new(program).args(arguments)).is_ok();
    works("dpkg-shlibdeps", &["--version"]) && works("dpkg-query", &["--show", "libc6"])
}

pub fn build(mut tree: Tree, workshop: &Path, level: u8) -> Result<PathBuf> {
    let completion = tree.remove(ZSH_COMPLETION)?;
    tree.add("share/zsh/vendor-completions/_perfpipe", completion);
    tree.add(format!("{DOCUMENTS}/copyright"), COPYRIGHT);
    let root = workshop.join("root");
    let prefix = root.join("usr");
    tree.write(&prefix)?;
    process::output(
        Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(prefix.join(MAN_PAGES)),
    )?;

    let architecture = process::output(Command::new("dpkg").arg("--print-architecture"))?;
    let architecture = architecture.trim();
    let usage = process::output(Command::new("du").args(["-sk", "--apparent-size"]).arg(&prefix))?;
    let kibibytes = usage.split_whitespace().next().context("du gave no size")?;
    let depends = libraries(tree.programs().map(|program| prefix.join(program)), workshop)?;
    let mut control = Tree::default();
    control.add(
        "DEBIAN/control",
        format!(
            "Package: perfpipe\n\
             Version: {VERSION}\n\
             Architecture: {architecture}\n\
             Maintainer: The perfpipe contributors\n\
             Installed-Size: {kibibytes}\n\
             Depends: {depends}\n\
             Suggests: debuginfod\n\
             Section: devel\n\
             Priority: optional\n\
             Description: {ABOUT}\n \
             It records and reads perf.data, and resolves callchains on every core.\n"
        ),
    );
    control.write(&root)?;

    let package = workshop.join(format!("perfpipe_{VERSION}_{architecture}.deb"));
    let options = ["--root-owner-group", "-Zgzip", &format!("-z{level}"), "--build"];
    process::output(Command::new("dpkg-deb").args(options).arg(root).arg(&package))?;
    Ok(package)
}

/// The packages, at their oldest versions, that have every symbol which the programs import.
fn libraries(programs: impl Iterator<Item = PathBuf>, workshop: &Path) -> Result<String> {
    // It runs only in what looks like a source package.
    let mut source = Tree::default();
    source.add("debian/control", "Source: perfpipe\n");
    source.write(workshop)?;
    let programs: Vec<_> = programs.map(std::path::absolute).collect::<Result<_, _>>()?;
    let line =
        process::output(Command::new("dpkg-shlibdeps").current_dir(workshop).arg("-O").args(programs))?;
    Ok(line.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no library")?.to_owned())
}
