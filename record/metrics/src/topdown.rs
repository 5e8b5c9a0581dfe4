//! The first level of top-down: what the slots of each kind of core went to, by its maker's published formulas.

use perfpipe_events::catalog::{Catalog, Pmu};
use perfpipe_system::processor::ProcessorId;

use crate::metric::{Bound, Metric};

/// The group that these metrics are in.
pub const GROUP: &str = "TopdownL1";

/// How one family of cores works them out.
struct Method {
    /// What the names start with, as in perf.
    prefix: &'static str,
    /// Each `NAME=TERMS` or `NAME=EVENT`, with spaces between them.
    aliases: &'static str,
    formulas: Vec<(Bound, String)>,
}

pub fn metrics(catalog: &Catalog) -> Vec<Metric> {
    let is_hybrid = !catalog.hybrid_pmus().is_empty();
    let of_pmu = |pmu: &Pmu| {
        let Method { prefix, aliases, formulas } = method(pmu)?;
        let alias = |alias: &str| {
            let (name, meaning) = alias.split_once('=')?;
            let shown = if is_hybrid { format!("'{}/{name}/'", pmu.name) } else { name.to_owned() };
            let event = if meaning.contains('=') {
                format!("{}/{meaning},name={shown}/", pmu.name)
            } else {
                meaning.to_owned()
            };
            Some((name.to_owned(), event))
        };
        let aliases = Vec::from_iter(aliases.split_whitespace().filter_map(alias));
        let metric = move |(bound, formula): (Bound, String)| {
            let (name, description, finders) = describe(bound);
            let finders = finders
                .split(' ')
                .map(|name| aliases.iter().find(|it| it.0 == name).map_or(name, |it| &it.1));
            Metric {
                name: format!("{prefix}{name}"),
                groups: vec![GROUP.to_owned()],
                description: description.to_owned(),
                formula,
                unit: "%".to_owned(),
                scale: 100.0,
                pmu: is_hybrid.then(|| pmu.name.clone()),
                bound: Some(bound),
                finders: finders.map(str::to_owned).collect(),
                aliases: aliases.clone(),
            }
        };
        Some(Vec::from_iter(formulas.into_iter().map(metric)))
    };
    catalog.pmus.iter().filter(|pmu| pmu.is_core).filter_map(of_pmu).flatten().collect()
}

/// Its name, what it means, and the events that find it.
fn describe(bound: Bound) -> (&'static str, &'static str, &'static str) {
    match bound {
        Bound::Frontend => (
            "frontend_bound",
            "it waits for instructions to be fetched and decoded",
            "idq_bubbles.core idq_uops_not_delivered.core topdown_fe_bound.all no_ops_from_frontend stall_slot_frontend \
             stalled-cycles-frontend",
        ),
        Bound::Backend => (
            "backend_bound",
            "it waits for memory, or for busy execution units",
            "topdown.backend_bound_slots cycle_activity.stalls_total topdown_be_bound.all backend_stalls stall_slot_backend \
             stalled-cycles-backend",
        ),
        Bound::Speculation => (
            "bad_speculation",
            "it does work that is thrown away, mostly after mispredicted branches",
            "branch-misses",
        ),
        Bound::Sibling => ("smt_contention", "it yields to the other thread of its core", "cycles"),
        Bound::Retiring => (
            "retiring",
            "it does useful work, so only fewer instructions will make it faster",
            "instructions",
        ),
    }
}

fn method(pmu: &Pmu) -> Option<Method> {
    let has = |alias| pmu.alias(alias).is_some();
    if has("topdown-retiring") {
        return Some(if has("slots") { of_large_intel(has("topdown-heavy-ops")) } else { of_small_intel() });
    }
    match ProcessorId::of(pmu.cpus().first().map_or(0, |cpu| cpu.0))? {
        ProcessorId::X86 { .. } if has("topdown-slots-issued") => Some(of_older_intel()),
        ProcessorId::X86 { vendor, numbers: [family, model, _] } if vendor == "AuthenticAMD" => {
            match (family, model) {
                (0x19, 0x10..0x20 | 0x60..) => Some(of_zen(6)),
                (0x1a.., _) => Some(of_zen(8)),
                _ => None,
            }
        }
        ProcessorId::Arm(register) if has("stall_slot") => Some(of_arm(register)),
        _ => None,
    }
    .or_else(|| {
        (has("stall_frontend") || has("stalled-cycles-frontend"))
            .then(|| of_stalls(has("stall_backend") || has("stalled-cycles-backend")))
    })
}

fn four([frontend, backend, speculation, retiring]: [String; 4]) -> Vec<(Bound, String)> {
    vec![
        (Bound::Frontend, frontend),
        (Bound::Backend, backend),
        (Bound::Speculation, speculation),
        (Bound::Retiring, retiring),
    ]
}

const INTEL_SHARES: &str = "fe=topdown-fe-bound be=topdown-be-bound bad=topdown-bad-spec retired=topdown-retiring \
    dropped=int_misc.uop_dropping clears=int_misc.clears_count";

fn shares() -> [String; 4] {
    ["fe", "be", "bad", "retired"].map(|share| format!("{share} / (fe + be + bad + retired)"))
}

/// Ice Lake and later. Those before Lion Cove count some slots for the wrong side, which other events make up for.
fn of_large_intel(has_second_level: bool) -> Method {
    let [frontend, backend, _, retiring] = shares();
    let frontend = format!("{frontend} - (dropped / slots if has_event(dropped) else 0)");
    let backend = if has_second_level {
        backend
    } else {
        format!("{backend} + (5 * clears / slots if has_event(clears) else 0)")
    };
    let speculation = "max(1 - (tma_frontend_bound + tma_backend_bound + tma_retiring), 0)".to_owned();
    Method {
        prefix: "tma_",
        aliases: INTEL_SHARES,
        formulas: four([frontend, backend, speculation, retiring]),
    }
}

/// Their four events add up to all slots, however wide the core is.
fn of_small_intel() -> Method {
    Method { prefix: "tma_", aliases: INTEL_SHARES, formulas: four(shares()) }
}

/// Sandy Bridge to Skylake. Two threads share a core's four slots.
fn of_older_intel() -> Method {
    let aliases = "not_delivered=idq_uops_not_delivered.core issued=uops_issued.any retired=uops_retired.retire_slots \
        recovery=int_misc.recovery_cycles recovery_of_core=int_misc.recovery_cycles_any clocks=cpu_clk_unhalted.thread_p \
        clocks_of_core=event=0x3c,any=1 clocks_alone=event=0x3c,umask=2 reference_clocks=event=0x3c,umask=1";
    let slots = "(4 * (clocks if #smt_on < 1 else clocks_of_core / 2 if #core_wide else clocks / 2 * (1 + clocks_alone / reference_clocks)))";
    let formulas = four([
        format!("not_delivered / {slots}"),
        "1 - (tma_frontend_bound + tma_bad_speculation + tma_retiring)".to_owned(),
        format!("(issued - retired + 4 * (recovery_of_core / 2 if #smt_on else recovery)) / {slots}"),
        format!("retired / {slots}"),
    ]);
    Method { prefix: "tma_", aliases, formulas }
}

/// Zen 4 and later.
fn of_zen(width: u32) -> Method {
    let aliases = "no_ops_from_frontend=event=0x1a0,umask=1 backend_stalls=event=0x1a0,umask=0x1e \
        smt_stalls=event=0x1a0,umask=0x60 dispatched_ops=event=0xaa,umask=7 retired_ops=event=0xc1 not_halted_cycles=event=0x76";
    let share = |slots: &str| format!("{slots} / ({width} * not_halted_cycles)");
    let mut formulas = four(
        ["no_ops_from_frontend", "backend_stalls", "(dispatched_ops - retired_ops)", "retired_ops"]
            .map(share),
    );
    formulas.push((Bound::Sibling, share("smt_stalls")));
    Method { prefix: "", aliases, formulas }
}

/// Cores that count their slots. Neoverse cores give the stalls after a wrong branch to the front or the back end.
fn of_arm(register: u64) -> Method {
    const ARM: u64 = 0x41;
    let (maker, part, revision) =
        (register >> 24 & 0xff, register >> 4 & 0xfff, (register >> 20 & 15, register & 15));
    let mispredicted = |cycles: u32| format!("{cycles} * br_mis_pred");
    let (width, [from_front, from_back]) = match (maker, part) {
        (ARM, 0xd40) => ("8", [4, 0].map(mispredicted)),
        (ARM, 0xd49) => ("5", [1, 3].map(mispredicted)),
        (ARM, 0xd4f) => ("8", [1, 3].map(mispredicted)),
        (ARM, 0xd8e) => ("5", ["stall_frontend_flush", "0"].map(str::to_owned)),
        (ARM, 0xd83 | 0xd84) => ("10", ["stall_frontend_flush", "0"].map(str::to_owned)),
        _ => ("#slots", ["0", "0"].map(str::to_owned)),
    };
    // Early N2s count one stalled slot of the front end too many in each cycle.
    let excess = if (maker, part) == (ARM, 0xd49) && revision < (0, 3) { "cpu_cycles" } else { "0" };
    let slots = format!("({width} * cpu_cycles)");
    let used = format!("(1 - (stall_slot - {excess}) / {slots})");
    let formulas = four([
        format!("(stall_slot_frontend - {excess}) / {slots} - {from_front} / cpu_cycles"),
        format!("stall_slot_backend / {slots} - {from_back} / cpu_cycles"),
        format!("(1 - op_retired / op_spec) * {used} + ({from_front} + {from_back}) / cpu_cycles"),
        format!("op_retired / op_spec * {used}"),
    ]);
    Method { prefix: "", aliases: "stall_frontend_flush=event=0x8162", formulas }
}

/// Cores that count only whole cycles in which nothing went on, such as Neoverse N1 and Zen 3.
fn of_stalls(has_backend: bool) -> Method {
    let share = |side: &str| format!("stalled\\-cycles\\-{side} / cycles");
    let backend = has_backend.then(|| (Bound::Backend, share("backend")));
    Method {
        prefix: "",
        aliases: "",
        formulas: [(Bound::Frontend, share("frontend"))].into_iter().chain(backend).collect(),
    }
}
