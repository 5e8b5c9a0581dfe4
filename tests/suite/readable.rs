//! Short names, command lines, and the flags that reshape stacks.

use perfpipe_tests::{Counts, Scratch, parse_folded};

const FLAT: &str = "report -q -n --no-children -g none";

/// Each of its samples is a page fault, so that the counts are exact.
fn long_names() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("long_names.cc");
    scratch.perfpipe("record -N --call-graph fp -e page-faults:u -c 1 ./long_names").succeeds();
    scratch
}

/// The samples of the row whose last column is `name`.
#[track_caller]
fn samples(table: &str, name: &str) -> u64 {
    let row = table.lines().find(|line| line.trim_end().ends_with(&format!(" {name}")));
    row.unwrap_or_else(|| panic!("no {name} in {table}")).split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn people_get_short_names_and_programs_full_ones() {
    let scratch = long_names();
    let table = scratch.perfpipe(FLAT).args("-s sym").text();
    for (name, faults) in [
        ("Table::insert [Order]", 400),
        ("Table::insert [Invoice]", 200),
        ("Table::operator<", 100),
        ("shop::parse(int)", 70),
        ("shop::parse(char const*)", 30),
    ] {
        assert_eq!(samples(&table, name), faults);
    }
    for flags in ["report", "report -o - --format svg", "report --hierarchy", "diff perf.data perf.data"] {
        let text = scratch.perfpipe(flags).text();
        assert!(text.contains("Table::insert"), "{flags}: {text}");
    }
    for flags in [
        "report --full-names",
        "report -t ,",
        "report --format json",
        "report --format folded",
        "script",
        "annotate --format json",
    ] {
        let text = scratch.perfpipe(flags).text();
        assert!(text.contains("shop::Table<std::map<") && !text.contains("Table::insert"), "{flags}: {text}");
    }
    assert_eq!(scratch.perfpipe(FLAT).args("-s sym --focus Table::insert").text().matches('%').count(), 2);
}

#[test]
fn an_inlined_function_has_self_time_and_a_listing() {
    let scratch = long_names();
    assert_eq!(
        samples(&scratch.perfpipe(FLAT).args("-s sym --inlined-self").text(), "shop::touch (inlined)"),
        870
    );
    let listing = scratch.perfpipe("annotate --stdio -l shop::touch").text();
    assert!(listing.contains("for shop::touch (inlined into Table::insert)"), "{listing}");
    assert!(listing.contains("the hot line"), "{listing}");
}

#[test]
fn stacks_are_reshaped_alike_in_every_view() {
    let scratch = long_names();
    let from_main = |folded: &str| -> Counts<String> {
        let stacks = parse_folded(folded);
        stacks.regroup(|stack| Some(stack[stack.iter().position(|name| name == "main")?..].join(";")))
    };
    scratch.perfpipe("report -o whole.folded").succeeds();
    scratch.perfpipe("report -o whole.profile").succeeds();
    for (flags, stack, count) in [
        ("--fold-recursion", "main;shop::walk;shop::touch", 50),
        ("--hide shop::walk", "main;shop::touch", 50),
        ("--hide /^shop::(walk|touch)/", "main", 50),
        ("--collapse shop::walk", "main;shop::walk", 50),
    ] {
        let right = Counts::from_iter([(stack.to_owned(), count)]);
        for input in ["perf.data", "whole.folded", "whole.profile"] {
            let report =
                scratch.perfpipe("report --format folded --focus shop::walk -i").arg(input).args(flags);
            from_main(&report.text()).assert_equals(&right);
        }
    }
    for view in [
        "report",
        "report --format json",
        "report -o - --format svg",
        "script",
        "diff --format json perf.data perf.data",
    ] {
        assert!(scratch.perfpipe(view).text().contains("shop::parse"), "{view}");
        for flags in ["--hide shop::parse", "--focus shop::walk", "--collapse main", "--hide dso:long_names"]
        {
            let text = scratch.perfpipe(view).args(flags).text();
            assert!(!text.replace(flags, "").contains("shop::parse"), "{view} {flags}: {text}");
        }
    }
    assert!(scratch.perfpipe("report --hide nothing").succeeds().stderr.contains("nothing"));
    assert!(scratch.perfpipe("report --hide /(/").run().stderr.contains("unclosed group"));
}

#[test]
fn the_processes_of_a_build_are_told_apart_by_their_command_lines() {
    let scratch = Scratch::new();
    scratch.write(
        "build.sh",
        "for file in slow.c quick.c; do sh -c 'sleep 0.3; :' $file --password=hunter2; done",
    );
    scratch.perfpipe("record -N -e page-faults:u -c 1 sh build.sh").succeeds();
    let table = scratch.perfpipe(FLAT).args("-s cmdline --full-names").text();
    assert!(table.contains(" slow.c") && table.contains(" quick.c"), "{table}");
    assert!(!scratch.read("perf.data").windows(7).any(|bytes| bytes == b"hunter2"));
    scratch.perfpipe("record -N --no-cmdline -e page-faults:u -c 1 sh build.sh").succeeds();
    assert!(!scratch.read("perf.data").windows(6).any(|bytes| bytes == b"slow.c"));
}
