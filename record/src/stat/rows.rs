//! Which events are counted, and which rows and metrics they make.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use perfpipe_common::text::{counted, printable};
use perfpipe_events::catalog::{Catalog, FILES_VARIABLE, quoted};
use perfpipe_events::parse::{self, Choice};
use perfpipe_events::{EventSpec, Origin, Side, Target, cgroups};
use perfpipe_metrics::{Formula, Library, Metric, TOP_DOWN};

use crate::cli::choices::Choices;

/// What each further `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

#[derive(Args, Debug)]
#[command(next_help_heading = "Events")]
pub struct EventArgs {
    #[command(flatten)]
    choices: Choices,
    /// Add the events of the caches; up to three times
    #[arg(short, long, action = ArgAction::Count)]
    detailed: u8,
    /// Count what these metrics, or groups of them, need; see `perfpipe list metric`
    #[arg(short = 'M', long, value_name = "NAME,...", value_delimiter = ',', action = ArgAction::Append)]
    metrics: Vec<String>,
    /// Show what the processor's time went to, and what bounds the program
    #[arg(long)]
    pub topdown: bool,
    /// The level of top-down. Those above 1 come from the files of the processor's maker
    #[arg(long, value_name = "N", default_value_t = 1, requires = "topdown")]
    td_level: u8,
    /// Count no event, and only take the time
    #[arg(short, long)]
    null: bool,
    /// Count every event in each of these cgroups, which may be regular expressions
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["cgroup", "pid", "tid", "uid"])]
    for_each_cgroup: Vec<String>,
    /// On a hybrid processor, count only on this kind of core
    #[arg(long, value_name = "KIND")]
    cputype: Option<String>,
    /// Add up each event over the kinds of core
    #[arg(long)]
    hybrid_merge: bool,
    /// Count in user space only
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Count in the kernel only
    #[arg(long)]
    all_kernel: bool,
}

/// One event, or the same on several PMUs.
#[derive(Debug)]
pub struct Row {
    /// Its first position in the specs.
    pub spec: usize,
    pub is_merged: bool,
    pub cgroup: Option<String>,
}

/// A metric, with the rows that each of its events has.
#[derive(Clone, Debug)]
pub struct Derived {
    pub metric: Metric,
    pub formula: Formula,
    pub inputs: Vec<Vec<usize>>,
    /// The row that it is shown beside.
    pub row: usize,
}

#[derive(Debug, Default)]
pub struct Rows {
    pub specs: Vec<EventSpec>,
    /// For the first specs, the folders of their cgroups.
    pub cgroups: Vec<Option<PathBuf>>,
    pub all: Vec<Row>,
    pub row_of_spec: Vec<usize>,
    pub metrics: Vec<Derived>,
    /// Whether the user has named none.
    pub are_default: bool,
    pub notes: Vec<String>,
}

impl Rows {
    /// Such events count no task, so they stand for the whole machine.
    pub fn are_all_uncore(&self) -> bool {
        self.specs.iter().any(EventSpec::is_uncore)
            && self.specs.iter().all(|spec| spec.is_uncore() || spec.time().is_some())
    }
}

/// A metric, with the numbers of its events' mentions.
type Wanted = (Metric, Formula, Vec<usize>);

impl EventArgs {
    pub fn has_cgroups(&self) -> bool {
        !self.choices.cgroups.is_empty() || !self.for_each_cgroup.is_empty()
    }

    pub fn rows(
        mut self,
        catalog: &Catalog,
        target: Option<&Target>,
        merges: bool,
        compares: bool,
    ) -> Result<Rows> {
        if self.null {
            return Ok(Rows::default());
        }
        self.metrics.extend(self.topdown.then(|| TOP_DOWN.to_owned()));
        ensure!(
            self.td_level < 2 || std::env::var_os(FILES_VARIABLE).is_some(),
            "--td-level {} needs the metrics of the processor's maker: name its files in {FILES_VARIABLE}",
            self.td_level
        );
        self.metrics.extend((2..=self.td_level).map(|level| format!("TmaL{level}")));
        let mut rows =
            Rows { are_default: self.choices.all.is_empty() && self.metrics.is_empty(), ..Rows::default() };
        let added = rows.are_default.then(|| defaults(catalog, target, compares)).into_iter();
        self.choices.all.extend(
            added
                .chain(DETAILS.map(str::to_owned).into_iter().take(self.detailed.into()))
                .map(Choice::Events),
        );
        let mut specs =
            if self.choices.all.is_empty() { Vec::new() } else { parse::events(catalog, &self.choices.all)? };
        let metrics =
            self.add_metrics(catalog, target == Some(&Target::Cpus(None)), &mut specs, &mut rows.notes)?;
        let side = self.all_user.then_some(Side::User).or(self.all_kernel.then_some(Side::Kernel));
        specs.iter_mut().for_each(|spec| spec.side = side);
        if let Some(kind) = &self.cputype {
            parse::keep_kind_of_core(catalog, kind, &mut specs)?;
        }

        let each = self.each_cgroup()?;
        let mut names = self.choices.cgroups.clone();
        if let [only] = &names[..] {
            names = vec![only.clone(); self.choices.events_before_cgroups(catalog)?.unwrap_or(specs.len())];
        }
        let mut offsets = Vec::new();
        for copy in 0..each.len().max(1) {
            offsets.push(parse::append(&mut rows.specs, specs.clone()));
            names.extend(each.get(copy).into_iter().flat_map(|name| vec![name.clone(); specs.len()]));
        }
        rows.cgroups = cgroups::folders(&names, rows.specs.len(), 1)?;
        rows.gather(&names, merges, self.hybrid_merge);
        for (offset, (metric, formula, mentions)) in
            offsets.into_iter().flat_map(|offset| metrics.iter().map(move |it| (offset, it)))
        {
            let rows_of = |mention: &usize| {
                Vec::from_iter(
                    (0..rows.all.len())
                        .filter(|&row| rows.specs[rows.all[row].spec].mention.number == offset + mention),
                )
            };
            let inputs = Vec::from_iter(mentions.iter().map(rows_of));
            // Each gets a row to itself if there are enough.
            let is_free = |row: &&usize| rows.metrics.iter().all(|other| other.row != **row);
            let row = inputs.iter().flatten().find(is_free).or(inputs.iter().flatten().next()).copied();
            rows.metrics.extend(row.map(|row| Derived {
                metric: metric.clone(),
                formula: formula.clone(),
                inputs,
                row,
            }));
        }
        Ok(rows)
    }

    fn each_cgroup(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in &self.for_each_cgroup {
            if !name.contains(|letter| "{}[]()|*+?^$".contains(letter)) {
                names.push(name.clone());
                continue;
            }
            let pattern = regex_lite::Regex::new(name)
                .with_context(|| format!("{} is no regular expression", quoted(name)))?;
            let found = cgroups::matching(|path| pattern.is_match(path));
            ensure!(
                !found.is_empty(),
                "no cgroup matches {}: write its path from the root, without the first /",
                quoted(name)
            );
            names.extend(found);
        }
        Ok(names)
    }

    /// The events of one metric form a group, so that they count at the same times. One that has them all serves others too.
    fn add_metrics(
        &self,
        catalog: &Catalog,
        counts_all_cpus: bool,
        specs: &mut Vec<EventSpec>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Wanted>> {
        let Some(library) = (!self.metrics.is_empty()).then(|| Library::new(catalog)).transpose()? else {
            return Ok(Vec::new());
        };
        let mut bound: Vec<(&Metric, Formula)> = Vec::new();
        for name in &self.metrics {
            let (mut failures, before) = (Vec::new(), bound.len());
            for metric in library.select(name)? {
                match library.bind(metric, counts_all_cpus) {
                    Ok(_) if bound.iter().any(|known| std::ptr::eq(known.0, metric)) => {}
                    Ok(formula) => bound.push((metric, formula)),
                    Err(error) => failures.push(error),
                }
            }
            match (failures.len(), failures.into_iter().next()) {
                (_, Some(first)) if bound.len() == before => return Err(first),
                (count, Some(first)) => notes.push(format!(
                    "left out {} of {}, such as this one: {first:#}",
                    counted(count, "metric"),
                    quoted(name)
                )),
                _ => {}
            }
        }
        let (mut groups, mut loners, mut wanted) =
            (Vec::<Vec<(String, usize)>>::new(), Vec::<String>::new(), Vec::new());
        let is_loner = |event: &String| {
            let found = parse::events(catalog, &[Choice::Events(event.clone())]).unwrap_or_default();
            // Shares of slots get a group of their own anyway.
            event.contains("topdown-")
                || event.split('/').any(|word| word == "slots")
                || found.iter().any(|spec| spec.counter.origin != Origin::Core)
        };
        for (metric, formula) in &bound {
            // The shares of top-down add up only if all are from the same times.
            let kin = bound.iter().filter(|other| {
                other.0.pmu == metric.pmu && other.0.bound.is_some() && metric.bound.is_some()
            });
            let (mut own, mut events) = (Vec::new(), Vec::from_iter(kin.flat_map(|other| &other.1.events)));
            events.extend(&formula.events);
            for event in events {
                let list = if is_loner(event) { &mut loners } else { &mut own };
                if !list.contains(event) {
                    list.push(event.clone());
                }
            }
            let has_all =
                |group: &Vec<(String, usize)>| own.iter().all(|event| group.iter().any(|it| it.0 == *event));
            let mut group = groups.iter().position(has_all);
            if group.is_none() && !own.is_empty() {
                let first = parse::append(
                    specs,
                    parse::events(catalog, &[Choice::Events(format!("{{{}}}:W", own.join(",")))])?,
                );
                group = Some(groups.len());
                groups.push(own.into_iter().zip(first..).collect());
            }
            wanted.push(group);
        }
        let first = if loners.is_empty() {
            0
        } else {
            parse::append(specs, parse::events(catalog, &[Choice::Events(loners.join(","))])?)
        };
        let loners = Vec::from_iter(loners.into_iter().zip(first..));
        let with_mentions = |((metric, formula), group): ((&Metric, Formula), Option<usize>)| {
            let known = || group.iter().flat_map(|&group| &groups[group]).chain(&loners);
            let mentions = formula
                .events
                .iter()
                .filter_map(|event| Some(known().find(|it| it.0 == *event)?.1))
                .collect();
            (metric.clone(), formula, mentions)
        };
        Ok(bound.into_iter().zip(wanted).map(with_mentions).collect())
    }
}

fn defaults(catalog: &Catalog, target: Option<&Target>, compares: bool) -> String {
    let clock = if matches!(target, Some(Target::Cpus(_))) { "cpu-clock" } else { "task-clock" };
    // A comparison takes these from the kernel's accounts.
    let software = if compares { "" } else { "context-switches,cpu-migrations,page-faults," };
    let has = |alias: &str| catalog.pmus.iter().any(|pmu| pmu.is_core && pmu.alias(alias).is_some());
    let stalls =
        ["frontend", "backend"].map(|side| (format!("stalled-cycles-{side},"), format!("stall_{side}")));
    let stalls: String = stalls
        .into_iter()
        .filter(|(name, on_arm)| has(name.trim_end_matches(',')) || has(on_arm))
        .map(|it| it.0)
        .collect();
    format!("{clock},{software}cycles,{stalls}instructions,branches,branch-misses")
}

impl Rows {
    fn gather(&mut self, cgroups: &[String], merges_devices: bool, merges_cores: bool) {
        let mut merged = foldhash::HashMap::default();
        for (position, spec) in self.specs.iter().enumerate() {
            let cgroup = (!cgroups.is_empty())
                .then(|| printable(cgroups.get(position).map_or("", |name| name).as_bytes()).into_owned());
            let merges = match spec.counter.origin {
                Origin::Device => merges_devices,
                Origin::Core => merges_cores,
                _ => spec.is_probe(),
            };
            let row = if merges {
                *merged.entry((spec.mention.number, cgroup.clone())).or_insert(self.all.len())
            } else {
                self.all.len()
            };
            match self.all.get_mut(row) {
                Some(row) => row.is_merged = true,
                None => self.all.push(Row { spec: position, is_merged: false, cgroup }),
            }
            self.row_of_spec.push(row);
        }
    }
}
