//! `samply import` reads what record writes by default.

use perfpipe_tests::{Counts, Scratch, Tool, needs};
use serde_json::Value;

/// The function of `app` at an address. samply leaves names to its viewer.
fn function_at(symbols: &str, address: u64) -> Option<String> {
    symbols.lines().find_map(|line| {
        let [start, size, _, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [start, size] = [start, size].map(|number| u64::from_str_radix(number, 16).unwrap());
        (start..start + size).contains(&address).then(|| name.to_owned())
    })
}

/// Each sample's functions in `app`, outermost first.
fn stacks(profile: &Value, symbols: &str) -> Counts<Vec<String>> {
    let mut stacks = Vec::new();
    for thread in profile["threads"].as_array().unwrap() {
        let cell = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        let function = |stack| {
            let frame = cell("stackTable", "frame", stack)?;
            let resource = cell("funcTable", "resource", cell("frameTable", "func", frame)?)?;
            let binary = &profile["libs"][cell("resourceTable", "lib", resource)? as usize];
            function_at(symbols, cell("frameTable", "address", frame)?).filter(|_| binary["name"] == "app")
        };
        for innermost in thread["samples"]["stack"].as_array().unwrap() {
            let outward =
                std::iter::successors(innermost.as_u64(), |&stack| cell("stackTable", "prefix", stack));
            let mut functions: Vec<_> = outward.filter_map(function).collect();
            functions.reverse();
            stacks.push((functions, 1));
        }
    }
    stacks.into_iter().collect()
}

#[test]
fn samply_finds_every_sample_and_its_callers() {
    let Some(samply) = needs::samply() else { return };
    let scratch = Scratch::new();
    scratch.build("app.c");
    let symbols = scratch.job("nm", "--print-size app").text();
    for (flags, chain) in [("", &["leaf"][..]), ("-g", &["main", "one_round", "long_path", "leaf"])] {
        scratch.perfpipe("record").args(flags).arg("./app").succeeds();
        scratch.job(&samply, "import --save-only -o profile.json perf.data").succeeds();
        let stacks = stacks(&serde_json::from_slice(&scratch.read("profile.json")).unwrap(), &symbols);
        stacks.assert_has(chain);
        assert_eq!(stacks.total(), scratch.samples(&Tool::perf(), "perf.data").total());
    }
}
