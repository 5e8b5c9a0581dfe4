//! Address filters: from perf's syntax, which has names, to the kernel's, which has only numbers.

use std::fs::{self, File};

use anyhow::{Context, Result, bail, ensure};

use crate::catalog::{number, probes, quoted};

const ACTIONS: [&str; 3] = ["filter", "start", "stop"];
const FORM: &str = "write `filter ADDRESS/SIZE[@FILE]`, `start ADDRESS[@FILE]` or `stop ADDRESS[@FILE]`; \
    with a file, a function can replace the numbers, and `filter *@FILE` is all of it";

/// One or more filters, between commas or spaces.
pub fn translate(text: &str) -> Result<String> {
    let words: Vec<&str> = text.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty()).collect();
    // The word after an action is its place, even if a function is called `start`.
    let (mut filters, mut rest) = (Vec::new(), words.as_slice());
    while let [action, first, others @ ..] = rest {
        let count = others.iter().take_while(|word| !ACTIONS.contains(word)).count();
        let place = [*first].iter().chain(&others[..count]).copied().collect::<String>();
        filters.extend(one(action, &place).with_context(|| format!("in the filter {}", quoted(text)))?);
        rest = &others[count..];
    }
    ensure!(rest.is_empty() && !filters.is_empty(), "{} is no address filter: {FORM}", quoted(text));
    Ok(filters.join(","))
}

/// A name that several functions share gives a filter for each.
fn one(action: &str, place: &str) -> Result<Vec<String>> {
    ensure!(ACTIONS.contains(&action), "{} is no action: {FORM}", quoted(action));
    let (range, file) = place.split_once('@').map_or((place, None), |(range, file)| (range, Some(file)));
    let file = file.map(full_path).transpose()?;
    let (start, size) = range.split_once('/').map_or((range, None), |(start, size)| (start, Some(size)));
    let is_range = action == "filter";
    ensure!(is_range || size.is_none(), "`{action}` takes no size: {FORM}");
    let size = size
        .map(|size| number(size).with_context(|| format!("{} is no size: {FORM}", quoted(size))))
        .transpose()?;
    let open = |file: &str| File::open(file).with_context(|| format!("cannot read {}", quoted(file)));
    let places = match (number(start), &file) {
        (Some(address), _) => vec![(address, 0)],
        (None, Some(file)) if start == "*" && is_range => vec![(0, open(file)?.metadata()?.len())],
        (None, Some(file)) => probes::functions_named(start, open(file)?)
            .with_context(|| format!("cannot look into {}", quoted(file)))?
            .into_iter()
            .collect(),
        (None, None) => bail!(
            "{} is no address: add @FILE to a function of a program, and for one of the kernel take its address \
             from /proc/kallsyms",
            quoted(start)
        ),
    };
    let file = file.map(|file| format!("@{file}")).unwrap_or_default();
    let write = |(address, own_size): (u64, u64)| match size.unwrap_or(own_size) {
        _ if !is_range => Ok(format!("{action} {address:#x}{file}")),
        0 => bail!("a range needs a size above 0: {FORM}"),
        size => Ok(format!("{action} {address:#x}/{size:#x}{file}")),
    };
    places.into_iter().map(write).collect()
}

fn full_path(file: &str) -> Result<String> {
    let path = fs::canonicalize(file).ok().filter(|path| path.is_file());
    let path = path.with_context(|| format!("there is no file {}: give its path", quoted(file)))?;
    let path = path.into_os_string().into_string().ok().filter(|path| !path.contains([' ', ',', '\n']));
    path.with_context(|| {
        format!(
            "the kernel cannot take the full path of {}: move it to one without spaces and commas",
            quoted(file)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_and_files_become_numbers() {
        let program = fs::canonicalize(std::env::current_exe().unwrap()).unwrap();
        let (file, length) = (program.to_str().unwrap(), program.metadata().unwrap().len());
        let found = probes::functions_named("main", File::open(file).unwrap());
        let (start, size) = found.unwrap().pop_first().unwrap();
        assert_eq!(
            translate(&format!("filter main @ {file} stop main@{file}, filter * @{file}")).unwrap(),
            format!(
                "filter {start:#x}/{size:#x}@{file},stop {start:#x}@{file},filter 0x0/{length:#x}@{file}"
            )
        );
        for bad in [
            "",
            "filter",
            "filter 1",
            "start 1/2",
            "tracestop 1/2",
            "start schedule",
            "stop 1@/no/such",
            "fd == 1",
        ] {
            assert!(translate(bad).is_err(), "{bad}");
        }
    }
}
