//! Code without symbols has a name for each function. The judge is the same binary with its symbols.

use perfpipe_tests::{Counts, Scratch, Tool, parse_folded, parse_script_stacks};

const FOLDED: &str = "--format folded --weight samples --no-inline";
/// Keeps the source's order, a frame in the leaf, and `unsized` as a dynamic symbol.
const OPTIONS: &str = "-O0 -Wl,--export-dynamic-symbol=unsized -no-pie";
/// Where such a program's file starts.
const BASE: u64 = 0x40_0000;

/// Records `app`, which is a stripped copy of `whole`.
fn record(scratch: &Scratch, options: &str, output: &str) {
    scratch.build_as("whole", "stripped.c", &format!("{OPTIONS} {options}"));
    scratch.job("strip", "whole -o app").succeeds();
    scratch.record(&Tool::perfpipe(), &format!("-F 4000 --all-user --call-graph fp -o {output} ./app"));
}

fn made_up_name(scratch: &Scratch, function: &str) -> String {
    let symbols = scratch.job("nm", "whole").text();
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
    format!("app@{:#x}", u64::from_str_radix(&line[..16], 16).unwrap() - BASE)
}

#[test]
fn every_view_has_the_functions_of_the_unstripped_program() {
    let scratch = Scratch::new();
    record(&scratch, "", "perf.data");
    let names = ["main", "middle", "leaf"].map(|function| (function, made_up_name(&scratch, function)));
    let leaf = &names[2].1;
    let in_main = |stacks: Counts<Vec<String>>| {
        stacks.regroup(|stack| {
            let made_up = |name: &String| names.iter().find(|known| known.0 == name).map(|known| &known.1);
            let stack = stack.iter().map(|name| made_up(name).unwrap_or(name).clone());
            Some(Vec::from_iter(stack.skip_while(|name| *name != names[0].1))).filter(|rest| !rest.is_empty())
        })
    };
    let folded = |input: &str| parse_folded(&scratch.perfpipe(&format!("report -i {input} {FOLDED}")).text());
    let stripped = folded("perf.data");
    assert!(stripped.keys().any(|stack| stack.ends_with(&names.clone().map(|known| known.1))));
    assert!(stripped.keys().flatten().all(|name| !["leaf", "unsized"].contains(&name.as_str())));

    scratch.perfpipe("report -o one.profile").succeeds();
    folded("one.profile").assert_equals(&stripped);
    let script = parse_script_stacks(&scratch.perfpipe("script -F comm,ip,sym --no-inline").text());
    in_main(script).assert_equals(&in_main(stripped.clone()));
    let table = scratch.perfpipe("report --stdio --no-children -g none --sort sym").text();
    assert_eq!(table.matches(&format!(" {leaf}\n")).count(), 1, "{table}");
    assert!(scratch.perfpipe(&format!("annotate --stdio {leaf}")).text().contains(leaf));
    assert!(!scratch.perfpipe("report --stdio -U --no-children -g none").text().contains("app@"));

    let unnamed = stripped.regroup(|stack| stack.last()?.starts_with("app@").then_some(())).total();
    for command in ["report --stdio", "script", "report -o out.parquet", "report --stdio -i one.profile"] {
        let warnings = scratch.perfpipe(command).succeeds().stderr;
        let count = format!("({unnamed}) in {} have no name: it is stripped", scratch.path("app").display());
        assert!(warnings.contains(&count), "{command}: no {count} in {warnings}");
    }

    std::fs::rename(scratch.path("whole"), scratch.path("app")).unwrap();
    in_main(stripped).assert_equals(&in_main(folded("perf.data")));
}

#[test]
fn diff_matches_offsets_only_within_one_build() {
    let scratch = Scratch::new();
    for (options, name) in [("-falign-functions=256", "other"), ("", "first"), ("", "second")] {
        record(&scratch, options, &format!("{name}.data"));
        scratch.perfpipe(&format!("report -i {name}.data -o {name}.profile")).succeeds();
    }
    let leaf = made_up_name(&scratch, "leaf");
    for inputs in ["first.data second.data", "first.profile second.profile"] {
        let table = scratch.perfpipe(&format!("diff {inputs}")).text();
        assert!(table.contains(&leaf), "{table}");
    }
    let rebuilt = scratch.perfpipe("diff other.profile second.data").succeeds();
    assert!(rebuilt.text().contains("[app]") && !rebuilt.text().contains("app@"), "{}", rebuilt.text());
    assert!(rebuilt.stderr.contains("app seems to be another build"), "{}", rebuilt.stderr);
}
