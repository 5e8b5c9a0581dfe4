//! Probes on functions, and where in a file a function of some name is.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolFlags, SymbolKind, elf};

use super::{Catalog, number, quoted, suggestion};
use crate::spec::{Counter, Origin};

/// The config that holds an offset or an address.
const PLACE: usize = 2;

/// `place` is `FUNCTION[+OFFSET]`, or an address.
pub fn in_kernel(catalog: &Catalog, place: &str, on_return: bool) -> Result<Counter> {
    let mut counter = blank(catalog, "kprobe", on_return)?;
    let (function, offset) = split_place(place)?;
    counter.origin = Origin::KernelProbe(function.map(CString::new).transpose()?);
    counter.configs[PLACE] = offset;
    Ok(counter)
}

/// `place` is `FUNCTION[+OFFSET]`, or an offset in the file. Each function of that name gets a probe.
pub fn in_file(catalog: &Catalog, path: &str, place: &str, on_return: bool) -> Result<Vec<Counter>> {
    let mut counter = blank(catalog, "uprobe", on_return)?;
    let file = fs::canonicalize(path).ok().filter(|file| file.is_file());
    let file = file.with_context(|| format!("there is no file {} to probe: give its path", quoted(path)))?;
    let (function, offset) = split_place(place)?;
    let starts = match function {
        Some(function) => {
            let opened = File::open(&file).with_context(|| format!("cannot read {}", quoted(path)))?;
            functions_named(function, opened).with_context(|| format!("cannot probe {}", quoted(path)))?
        }
        None => BTreeMap::from([(0, 0)]),
    };
    counter.origin = Origin::UserProbe(CString::new(file.into_os_string().into_vec())?);
    let at = |start: u64| {
        counter.configs[PLACE] = start.saturating_add(offset);
        counter.clone()
    };
    Ok(starts.into_keys().map(at).collect())
}

fn blank(catalog: &Catalog, pmu_name: &str, on_return: bool) -> Result<Counter> {
    let pmu = catalog.pmu(pmu_name).with_context(|| {
        let option = pmu_name.to_ascii_uppercase();
        format!("this kernel has no {pmu_name}s: they need Linux 4.17, built with CONFIG_{option}_EVENTS")
    })?;
    let mut counter = pmu.counter();
    pmu.set_field("retprobe", on_return.into(), &mut counter)?;
    Ok(counter)
}

fn split_place(place: &str) -> Result<(Option<&str>, u64)> {
    if let Some(address) = number(place) {
        return Ok((None, address));
    }
    let (function, offset) = match place.rsplit_once('+') {
        Some((function, offset)) if !function.contains("operator") || number(offset).is_some() => {
            (function, offset)
        }
        _ => (place, "0"),
    };
    let offset = number(offset).filter(|_| !function.is_empty());
    let offset = offset
        .with_context(|| format!("cannot probe {}: write FUNCTION or FUNCTION+OFFSET", quoted(place)))?;
    Ok((Some(function), offset))
}

/// Whether a call of `symbol` is one of the function that the user means. A name without a template's arguments
/// means all of its instances.
fn is_named(symbol: &str, wanted: &str) -> bool {
    // A compiler's copy of a function is called in its place. A part that was split off is only jumped to.
    const COPIES: [&str; 6] = ["constprop", "isra", "llvm", "lto_priv", "specialized", "__uniq"];
    let is_copy = |ending: &str| {
        ending
            .split('.')
            .all(|word| COPIES.contains(&word) || word.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
    if symbol == wanted || !is_mangled {
        let ending = symbol.strip_prefix(wanted);
        return ending
            .is_some_and(|ending| ending.is_empty() || ending.strip_prefix('.').is_some_and(is_copy));
    }
    // In Rust's older scheme, two dots stand for two colons.
    let ending = symbol.rsplit("..").next().and_then(|last| last.split_once('.'));
    let packed = |name: &str| name.replace(' ', "");
    let (name, wanted) = (readable(symbol), packed(wanted));
    ending.is_none_or(|(_, ending)| is_copy(ending) || ending.contains("17h"))
        && (packed(&name) == wanted || packed(&perfpipe_demangle::without_generics(&name)) == wanted)
}

fn readable(symbol: &str) -> String {
    String::from_utf8_lossy(&perfpipe_demangle::demangle(symbol.as_bytes())).into_owned()
}

/// Where in the file the functions of this name start, and their sizes. Local ones, and versions of one, can
/// share a name.
pub fn functions_named(function: &str, file: File) -> Result<BTreeMap<u64, u64>> {
    let cache = ReadCache::new(file);
    let binary =
        object::File::parse(&cache).ok().context("it is no ELF file: name a program or a library")?;
    let functions = || {
        let all = binary.symbols().chain(binary.dynamic_symbols());
        let defined = all.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        defined.filter_map(|symbol| Some((symbol.name().ok()?.split('@').next()?, symbol)))
    };
    let mut starts = BTreeMap::new();
    for (_, symbol) in functions().filter(|(name, _)| is_named(name, function)) {
        ensure!(
            !matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC),
            "{} only chooses an implementation when the file is loaded: name that implementation",
            quoted(function)
        );
        starts.extend(binary.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = symbol.address().checked_sub(segment.address()).filter(|&within| within < size)?;
            Some((start.checked_add(within)?, symbol.size()))
        }));
    }
    if starts.is_empty() {
        let has_parameters = function.ends_with(')') || function.ends_with(") const");
        ensure!(
            !has_parameters,
            "a probe is for all overloads of {}: leave out the parameters, or write the mangled name of one",
            quoted(function)
        );
        let fix = suggestion(function, functions().map(|(name, _)| readable(name)));
        let fix = fix
            .as_deref()
            .unwrap_or("write a name as `perfpipe report` or `nm` prints it, or an offset in the file");
        bail!("it has no function {}: {fix}", quoted(function));
    }
    Ok(starts)
}
