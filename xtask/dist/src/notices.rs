//! The notices of the code that is compiled into the programs, as its own packages state them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{process, workspace};

const PREFACE: &str = "\
perfpipe's programs contain Rust's standard library (MIT OR Apache-2.0) and the packages below. After the
list come the licence files of those packages and of the code that they bundle, each text once. Where code
is offered under a choice of licences, perfpipe takes a permissive one.
";
/// How the names of licence files start.
const NAMES: [&str; 6] = ["licence", "license", "copying", "copyright", "notice", "unlicense"];

pub fn of_dependencies() -> Result<String> {
    // The metadata's own graph has the features of the tests too.
    let linked = cargo("tree --edges normal,no-proc-macro --prefix none --format {p}")?;
    let linked: BTreeSet<_> = linked.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --format-version 1 --filter-platform host-tuple")?)?;

    let mut notices = format!("{PREFACE}\n");
    let mut files_by_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        // perfpipe's own are listed with their folders, and so do not match.
        if !linked.contains(name.as_str()) {
            continue;
        }
        let folder = Path::new(field("manifest_path")).parent().context("a manifest is in no folder")?;
        let files = licence_files(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        writeln!(notices, "{name}: {}", field("license"))?;
        if files.is_empty() {
            let authors = package["authors"].as_array().into_iter().flatten().filter_map(Value::as_str);
            writeln!(notices, "  It ships no licence file, so the licence's standard text holds.")?;
            let source = fs::read_to_string(folder.join("src/lib.rs")).unwrap_or_default();
            let mut claims = source.lines().filter_map(|line| line.strip_prefix("// Copyright"));
            claims.try_for_each(|claim| writeln!(notices, "  Copyright{claim}"))?;
            authors.into_iter().try_for_each(|author| writeln!(notices, "  By {author}"))?;
        }
        for file in files {
            let text = String::from_utf8_lossy(&fs::read(&file)?).trim_end().to_owned();
            files_by_text
                .entry(text)
                .or_default()
                .push(format!("{name}: {}", file.strip_prefix(folder)?.display()));
        }
    }
    let mut texts: Vec<_> = files_by_text.into_iter().map(|(text, files)| (files.join("\n"), text)).collect();
    texts.sort();
    for (files, text) in texts {
        writeln!(notices, "\n{}\n{files}\n{}\n{text}", "=".repeat(80), "-".repeat(80))?;
    }
    Ok(notices)
}

/// The page that Rust's own builds carry for this purpose. A distribution's Rust may have none.
pub fn of_standard_library() -> Result<Option<PathBuf>> {
    let root = process::output(Command::new("rustc").current_dir(workspace()).args(["--print", "sysroot"]))?;
    Ok(Some(Path::new(root.trim()).join("share/doc/rust/COPYRIGHT-library.html")).filter(|it| it.exists()))
}

fn cargo(arguments: &str) -> Result<String> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    process::output(
        cargo.current_dir(workspace()).args(arguments.split(' ')).args(["--locked", "--color=never"]),
    )
}

/// At any depth, because bundled C libraries keep theirs beside their own sources.
fn licence_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_named_so = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        NAMES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".rs")
    };
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(licence_files(&path)?);
        } else if is_named_so(&path) || is_named_so(folder) {
            files.insert(path);
        }
    }
    Ok(files)
}
