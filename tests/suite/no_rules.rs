//! Code without unwind rules neither loses nor invents a caller, at any of its instructions.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeSet;

use perfpipe_tests::{Scratch, needs, parse_folded};

use crate::unwinding::{CUT, NO_FRAME_POINTERS, record_faults};

const NO_RULES: &str = "-g0 -fno-asynchronous-unwind-tables -z now";

/// The stack of each interrupted instruction, from its root on and without the signal's frames.
fn steps(scratch: &Scratch) -> BTreeSet<String> {
    let stacks = parse_folded(&scratch.perfpipe("report --no-inline --format folded").text());
    let in_handler = stacks.keys().filter(|stack| stack.last().is_some_and(|leaf| leaf == "on_step"));
    in_handler.map(|stack| stack[1..stack.len() - 2].join(";")).collect()
}

fn record(options: &str, what: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_as("program", "no_rules.c", options);
    record_faults(&scratch, &format!("--call-graph dwarf,16384 ./program {what}"));
    scratch
}

/// What comes after `stepped` in each stack, all of which must be whole.
#[track_caller]
fn inner_chains(scratch: &Scratch) -> BTreeSet<String> {
    let inner = |stack: &String| {
        let (outer, inner) = stack.split_once(";main;stepped").unwrap_or_else(|| panic!("{stack}"));
        assert!(outer.starts_with("_start;"), "{stack}");
        inner.trim_start_matches(';').to_owned()
    };
    steps(scratch).iter().map(inner).collect()
}

#[test]
fn every_instruction_has_its_callers_and_stripping_changes_none() {
    let in_32_bits = "-m32 -fno-pie -no-pie -idirafter /usr/include/x86_64-linux-gnu";
    for width in ["", in_32_bits].into_iter().filter(|width| width.is_empty() || needs::x86_32_bit()) {
        for style in ["-O2", "-O2 -fomit-frame-pointer"] {
            let options = format!("{NO_RULES} {width} {style}");
            let scratch = record(&options, "calls");
            let by_hand = ["borrows", "thunk", "thunk;work"].into_iter().filter(|_| width.is_empty());
            let compiled = [
                "unaligned",
                "unaligned;leaf",
                "realigned",
                "realigned;touch",
                "switches",
                "switches;pushes",
                "switches;pushes;takes_many",
            ];
            let chains = by_hand.chain(compiled).map(|chain| format!("dispatch;{chain}"));
            assert_eq!(
                inner_chains(&scratch),
                chains.chain(["".into(), "dispatch".into()]).collect(),
                "{options}"
            );

            assert_stripping_at_most_cuts(&scratch, &options);
        }
    }
}

/// Without symbols, nothing shows the caller of a function that never returns, such as this `main`.
fn assert_stripping_at_most_cuts(scratch: &Scratch, options: &str) {
    const BEYOND_MAIN: usize = 3;
    let addresses = || scratch.perfpipe("script -F ip --no-inline").text();
    let whole = addresses();
    scratch.job("strip", "program").succeeds();
    let (mut all, mut reach_main) = (0, 0);
    for (whole, stripped) in whole.split("\n\n").zip(addresses().split("\n\n")) {
        // The last line may be the marker of a cut.
        let known = stripped.rsplit_once('\n').map_or("", |(inner, _)| inner);
        assert!(whole.starts_with(known), "{options}:\n{whole}\nbecame\n{stripped}");
        all += 1;
        reach_main += usize::from(known.lines().count() + BEYOND_MAIN >= whole.lines().count());
    }
    assert!(reach_main * 10 > all * 9, "{options}: only {reach_main} of {all} stacks reach main");
}

#[test]
fn the_code_that_the_linker_adds_has_its_callers() {
    let chains = inner_chains(&record(&format!("{NO_FRAME_POINTERS} -z now"), "exit"));
    for end in [";__do_global_dtors_aux", ";__do_global_dtors_aux;deregister_tm_clones", ";_fini"] {
        assert!(
            chains.iter().any(|chain| chain.starts_with("exit;") && chain.ends_with(end)),
            "{end}: {chains:#?}"
        );
    }
}

/// The C library has no rules from the system call to the branch on its result.
#[test]
fn both_sides_of_a_clone_have_their_own_roots() {
    let steps = steps(&record(&format!("{NO_FRAME_POINTERS} -static"), "clone"));
    let (of_parent, of_child): (Vec<_>, Vec<_>) =
        steps.iter().partition(|stack| stack.starts_with("_start;"));
    assert!(of_parent.iter().all(|stack| stack.contains(";main;stepped")), "{steps:#?}");
    assert!(of_parent.iter().any(|stack| stack.ends_with("clone")), "{steps:#?}");
    let of_child: Vec<_> = of_child.iter().map(|stack| stack.trim_start_matches('_')).collect();
    assert_eq!(of_child, ["clone", "clone;in_child"]);
}

#[test]
fn generated_code_is_crossed_by_its_own_frame_pointer_and_by_no_other() {
    let around_work = |what| {
        let steps = steps(&record("", what));
        let stack = steps.iter().find(|stack| stack.ends_with(";work")).expect("work was stepped through");
        stack.split(';').map(str::to_owned).collect::<Vec<_>>()
    };
    let framed = around_work("framed");
    assert!(framed[0] == "_start" && framed[framed.len() - 3] == "enters", "{framed:?}");
    let frameless = around_work("frameless");
    assert!(frameless[0] == CUT && frameless.len() == 3, "{frameless:?}");
}
