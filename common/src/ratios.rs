//! The pairs of events whose quotient means something, such as instructions per cycle.

/// One event over another.
#[derive(Debug, PartialEq, Eq)]
pub struct Ratio {
    /// As `stat -M` and JSON call it.
    pub name: &'static str,
    /// What follows its value in `stat`.
    pub caption: &'static str,
    /// The spellings of the event above the line, with spaces between them. The first is the generic one.
    pub part: &'static str,
    /// The same of the event below the line.
    pub whole: &'static str,
    /// Whether it is shown in percent.
    pub is_share: bool,
}

const CYCLES: &str =
    "cycles cpu-cycles cpu_cycles cpu_clk_unhalted.thread cpu_clk_unhalted.thread_p cycles_not_in_halt";
const INSTRUCTIONS: &str =
    "instructions inst_retired inst_retired.any inst_retired.any_p retired_instructions";

const fn share(name: &'static str, caption: &'static str, part: &'static str, whole: &'static str) -> Ratio {
    Ratio { name, caption, part, whole, is_share: true }
}

/// In the order in which they are shown.
pub const ALL: [Ratio; 11] = [
    Ratio { is_share: false, ..share("insn_per_cycle", "insn per cycle", INSTRUCTIONS, CYCLES) },
    share(
        "branch_miss_rate",
        "of all branches",
        "branch-misses br_misp_retired.all_branches br_mis_pred_retired retired_branch_instructions_mispredicted",
        "branches branch-instructions br_inst_retired.all_branches br_retired retired_branch_instructions",
    ),
    share("cache_miss_rate", "of all cache refs", "cache-misses", "cache-references"),
    share(
        "l1d_miss_rate",
        "of all L1-dcache accesses",
        "L1-dcache-load-misses l1d_cache_refill",
        "L1-dcache-loads l1d_cache",
    ),
    share(
        "l1i_miss_rate",
        "of all L1-icache accesses",
        "L1-icache-load-misses l1i_cache_refill",
        "L1-icache-loads l1i_cache",
    ),
    share(
        "llc_miss_rate",
        "of all LL-cache accesses",
        "LLC-load-misses ll_cache_miss_rd",
        "LLC-loads ll_cache_rd",
    ),
    share(
        "dtlb_miss_rate",
        "of all dTLB cache accesses",
        "dTLB-load-misses l1d_tlb_refill",
        "dTLB-loads l1d_tlb",
    ),
    share(
        "itlb_miss_rate",
        "of all iTLB cache accesses",
        "iTLB-load-misses l1i_tlb_refill",
        "iTLB-loads l1i_tlb",
    ),
    share(
        "frontend_cycles_idle",
        "frontend cycles idle",
        "stalled-cycles-frontend idle-cycles-frontend stall_frontend",
        CYCLES,
    ),
    share(
        "backend_cycles_idle",
        "backend cycles idle",
        "stalled-cycles-backend idle-cycles-backend stall_backend",
        CYCLES,
    ),
    share("major_fault_rate", "of all page faults", "major-faults", "page-faults faults"),
];

/// A ratio that a list of events has, with the positions of its two.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    /// `None` for some kind of miss over instructions.
    pub ratio: Option<&'static Ratio>,
    /// The event above the line.
    pub part: usize,
    /// The event below it.
    pub whole: usize,
}

impl Pair {
    /// What the quotient is multiplied by: it is plain, in percent, or for a thousand instructions.
    pub fn factor(&self) -> f64 {
        self.ratio.map_or(1000.0, |ratio| if ratio.is_share { 100.0 } else { 1.0 })
    }

    /// `names` are those that it was found in.
    pub fn name(&self, names: &[&str]) -> String {
        self.ratio.map_or_else(|| format!("{}_per_1k_insn", names[self.part]), |ratio| ratio.name.to_owned())
    }
}

/// At most one for each event above the line. Both of a pair count on the same PMU, and at the same levels.
pub fn among(names: &[&str]) -> Vec<Pair> {
    let is_in = |spellings: &'static str| {
        move |name: &str| spellings.split(' ').any(|it| it.eq_ignore_ascii_case(name))
    };
    let is_miss = |name: &str| {
        ["miss", "misp", "mis_pred", "refill"].iter().any(|it| name.to_ascii_lowercase().contains(it))
    };
    let pair_of = |part: usize| {
        let pair = |ratio, is_part: &dyn Fn(&str) -> bool, whole| {
            let scope = scope_of(names[part], is_part)?;
            let whole =
                names.iter().position(|name| scope_of(name, &is_in(whole)).as_ref() == Some(&scope))?;
            Some(Pair { ratio, part, whole })
        };
        let known = ALL.iter().find_map(|ratio| pair(Some(ratio), &is_in(ratio.part), ratio.whole));
        known.or_else(|| pair(None, &is_miss, INSTRUCTIONS))
    };
    (0..names.len()).filter_map(pair_of).collect()
}

/// The PMU of a kind of core, if any, and the levels of `EVENT:u`, `EVENT/TERMS/u` or `PMU/EVENT,TERMS/u`.
fn scope_of<'a>(name: &'a str, is_wanted: &dyn Fn(&str) -> bool) -> Option<(&'a str, [bool; 2])> {
    let mut words = name.split([':', '/']);
    let (first, second) = (words.next()?, words.next().unwrap_or_default());
    let (has_slashes, term) = (name.contains('/'), second.split(',').next().unwrap_or_default());
    let pmu = if is_wanted(first) { "" } else { (has_slashes && is_wanted(term)).then_some(first)? };
    let modifiers = if has_slashes { name.rsplit('/').next()? } else { second };
    let levels = ['u', 'k'].map(|level| modifiers.contains(level));
    Some((if pmu == "cpu" { "" } else { pmu }, if levels == [false; 2] { [true; 2] } else { levels }))
}

#[test]
fn events_pair_up_on_one_pmu_and_at_one_level() {
    let pairs = |list: &str| {
        let names = Vec::from_iter(list.split(' '));
        Vec::from_iter(
            among(&names).iter().map(|pair| format!("{} {}/{}", pair.name(&names), pair.part, pair.whole)),
        )
    };
    assert_eq!(pairs("cycles:k cpu-cycles:Pu instructions/period=9/u"), ["insn_per_cycle 2/1"]);
    assert_eq!(pairs("cpu_atom/cycles/ cpu_core/cycles/ cpu_core/instructions/"), ["insn_per_cycle 2/1"]);
    assert_eq!(pairs("cpu/instructions/ branch-misses:uk"), ["branch-misses:uk_per_1k_insn 1/0"]);
    assert_eq!(pairs("instructions branch-misses branches"), ["branch_miss_rate 1/2"]);
    assert!(pairs("cycles:u instructions sched:cycles cache-misses:u").is_empty());
}
