//! The ratios of each function. Events that every machine has are named like those of a processor.

use perfpipe_tests::Scratch;
use serde_json::Value;

/// Leaves `perf.data`, in which `first` has 1,000 of each event and `second` twice as many.
pub fn record(scratch: &Scratch) {
    scratch.build("phases.c");
    let events = "page-faults/period=1,name=cycles/u,page-faults/period=300,name=instructions/u";
    scratch.perfpipe("record -N -e").arg(events).args("./phases first second second").succeeds();
}

#[test]
fn a_ratio_is_the_quotient_of_a_rows_periods_if_it_has_enough_samples() {
    let scratch = Scratch::new();
    record(&scratch);
    let report: Value =
        serde_json::from_str(&scratch.perfpipe("report -s sym --format json").text()).unwrap();
    let rows = |event: usize| report["events"][event]["rows"].as_array().unwrap();
    let text = scratch.perfpipe("report -s sym").text();
    let table = Vec::from_iter(text.lines().skip_while(|line| !line.starts_with("# insn_per_cycle")).skip(1));
    for (line, name) in table.iter().zip(["second", "first"]) {
        let [cycles, instructions] =
            [0, 1].map(|event| rows(event).iter().find(|row| row["sym"] == name).unwrap());
        let right = instructions["period"].as_f64().unwrap() / cycles["period"].as_f64().unwrap();
        assert!(right != 1.0 && cycles["ratios"]["insn_per_cycle"] == right, "{cycles} {instructions}");
        assert_eq!(Vec::from_iter(line.split_whitespace()), ["#", &format!("{right:.2}"), name]);
    }
    assert!(table.len() >= 2, "{text}");
    assert!(rows(0).iter().all(|row| row["ratios"].is_null() == (row["samples"].as_u64() < Some(20))));
}
