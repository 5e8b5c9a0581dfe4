//! The names that processors' makers give their events, beside the newer perf's.

use std::collections::{BTreeMap, BTreeSet};

use perfpipe_tests::Job;
use serde_json::Value;

use crate::processors::*;

fn names(list: Job) -> BTreeSet<String> {
    let entries: Vec<Value> = serde_json::from_str(&list.text()).unwrap();
    let is_of_cores = |entry: &&Value| {
        entry["Unit"].as_str().is_some_and(|unit| ["cpu", "default_core", "armv8_pmuv3_0"].contains(&unit))
    };
    let names = entries.iter().filter(is_of_cores).filter_map(|entry| entry["EventName"].as_str());
    names.filter(|name| !name.contains(['/', '-'])).map(str::to_lowercase).collect()
}

/// The type, the config and config1 of each name.
fn attrs(stat: impl Fn() -> Option<Job>, names: &[&str]) -> Option<BTreeMap<String, String>> {
    let [configs, extras] =
        ["config", "config1"].map(|field| Some(counts(stat()?.arg("-e").arg(names.join(",")), field)));
    let (configs, extras) = (configs?, extras?);
    let attr = |name: &&str| {
        let [config, extra] = [&configs, &extras].map(|counts| counts[*name].parse::<u64>().unwrap());
        ((*name).to_owned(), format!("{}:{:#x}:{extra:#x}", config >> 48, config & ((1 << 48) - 1)))
    };
    Some(names.iter().map(attr).collect())
}

fn compare(processor: Processor, fewest: usize) -> Option<()> {
    let machine = Machine::with(processor)?;
    let (ours, theirs) = (names(machine.perfpipe("list -j")?), names(machine.perf("list -j")?));
    let shared = Vec::from_iter(ours.intersection(&theirs).map(String::as_str));
    println!("{}: we know {}, perf {}, both {}", processor.name, ours.len(), theirs.len(), shared.len());
    assert!(shared.len() >= fewest, "{shared:?}");
    let (ours, theirs) =
        (attrs(|| machine.perfpipe("stat"), &shared)?, attrs(|| machine.perf("stat"), &shared)?);
    let different = shared.into_iter().filter(|name| ours[*name] != theirs[*name]);
    let different =
        Vec::from_iter(different.map(|name| format!("{name}: {}, and in perf {}", ours[name], theirs[name])));
    assert!(different.is_empty(), "{different:#?}");
    Some(())
}

macro_rules! processors {
    ($($test:ident: $processor:ident, $fewest:literal;)*) => {$(
        #[test]
        fn $test() {
            compare($processor, $fewest);
        }
    )*};
}

processors! {
    names_of_skylake_give_perfs_attrs: SKYLAKE_SERVER, 230;
    names_of_ice_lake_give_perfs_attrs: ICE_LAKE_SERVER, 220;
    names_of_sapphire_rapids_give_perfs_attrs: SAPPHIRE_RAPIDS, 260;
    names_of_granite_rapids_give_perfs_attrs: GRANITE_RAPIDS, 300;
    names_of_zen_4_give_perfs_attrs: ZEN_4, 3;
    names_of_zen_5_give_perfs_attrs: ZEN_5, 3;
    names_of_neoverse_v1_give_perfs_attrs: NEOVERSE_V1, 110;
    names_of_neoverse_n2_give_perfs_attrs: NEOVERSE_N2, 130;
    names_of_neoverse_v2_give_perfs_attrs: NEOVERSE_V2, 130;
}

#[test]
fn a_name_has_a_description_and_a_misspelt_one_a_suggestion() {
    let Some(machine) = Machine::with(SAPPHIRE_RAPIDS) else { return };
    let list = machine.perfpipe("list mem_load_retired.l3_miss").unwrap().text();
    assert!(list.contains("missed L3"), "{list}");
    for command in ["stat", "record", "top"] {
        let outcome = machine.perfpipe(command).unwrap().args("-e mem_load_retried.l3_miss true").run();
        assert!(outcome.stderr.contains("did you mean `mem_load_retired.l3_miss`?"), "{outcome}");
    }
}
