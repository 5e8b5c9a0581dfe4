//! The flags that shape report's table, and what they mean together.

use std::collections::HashMap;
use std::num::NonZeroU64;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use perfpipe_common::abi::{CpuMode, SampleFormat};
use perfpipe_common::features::Group;
use perfpipe_common::{EventIndex, FeatureId, Metadata};
use perfpipe_engine::Filter;
use perfpipe_profile::{Dimensions, TracepointKey};
use regex::Regex;

use crate::graph::{GraphOption, GraphStyle, Mode, Order};
use crate::keys::{Column, Key, Measure};
use crate::rows::{Grouping, Parent};
use crate::text::TableStyle;
use crate::tracepoint_keys::TracepointKeys;

const USUAL_KEYS: [Key; 3] = [Key::COMM, Key::DSO, Key::SYMBOL];
const BRANCH_KEYS: [Key; 5] =
    [Key::COMM, Key::named("dso_from"), Key::named("symbol_from"), Key::SYMBOL_TO, Key::named("cycles")];
const USUAL_PARENT: &str = "^sys_|^do_page_fault";
const USUAL_THRESHOLD: f64 = 0.5;
const USUAL_QUANTUM: u64 = 100_000_000;

/// The flags that shape report's table.
#[derive(Args, Debug, Default)]
#[command(next_help_heading = "Table")]
pub struct TableArgs {
    #[arg(short, long, value_name = "KEY,…", value_parser = Columns::parse, help = sort_help())]
    sort: Option<Columns>,
    /// The columns: overhead, overhead_children, overhead_sys, overhead_us, sample, period, or any sort key.
    /// A leading + adds to the default
    #[arg(short = 'F', long, value_name = "FIELD,…", value_parser = Columns::parse)]
    fields: Option<Columns>,
    /// Count only the samples that hit a row's own code, not those in what it called
    #[arg(long, overrides_with = "children")]
    no_children: bool,
    #[arg(long, hide = true)]
    children: bool,
    /// Call graphs: graph, fractal, flat, folded or none; a threshold in percent and a limit; caller or
    /// callee; function or srcline; percent, period or count [default: graph,0.5,caller; callee with --no-children]
    #[arg(short = 'g', long, value_name = "STYLE", num_args = 0..=1, default_missing_value = "")]
    call_graph: Option<GraphOption>,
    /// Start call graphs from the callers
    #[arg(short = 'G', long)]
    pub inverted: bool,
    /// Show the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show the sum of the periods
    #[arg(long)]
    show_total_period: bool,
    /// Show the overhead in the kernel and in user space
    #[arg(long)]
    show_cpu_utilization: bool,
    /// Leave out rows and branches below this share
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// Put this between the columns, in place of padding
    #[arg(short = 't', long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Show each sort key as a level of its own
    #[arg(short = 'H', long, conflicts_with = "fields")]
    hierarchy: bool,
    /// Show all events side by side, as those of a recorded group are anyway
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Give each event of a group its own table
    #[arg(long)]
    no_group: bool,
    /// Count the branches in each sample's branch stack
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,
    /// Count samples, although the recording has branch stacks
    #[arg(long)]
    no_branch_stack: bool,
    /// What the parent key looks for in a callchain
    #[arg(short, long, value_name = "REGEX")]
    parent: Option<Regex>,
    /// Leave out samples that have no parent
    #[arg(short = 'x', long)]
    exclude_other: bool,
    /// The length of a slice of the time key, in s, ms, us or ns [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_quantum)]
    time_quantum: Option<NonZeroU64>,
    /// Show the fields of tracepoints as they are, not by their print format
    #[arg(long)]
    raw_trace: bool,
    /// Show times in nanoseconds
    #[arg(long)]
    ns: bool,
}

fn sort_help() -> String {
    format!(
        "What makes a row: {}, host or any other label; with -b also {}; for tracepoints also trace, trace_fields, \
         FIELD and EVENT.FIELD. A leading + adds to the default [default: comm,dso,sym; trace for a table of tracepoints]",
        Key::list(false),
        Key::list(true)
    )
}

/// Those of the table's flags that `top` has. It uses the letters of the others for sampling.
#[derive(Args, Debug)]
#[command(next_help_heading = "Table")]
pub struct LiveTableArgs {
    /// What makes a row, as for report
    #[arg(short, long, value_name = "KEY,…", value_parser = Columns::parse, default_value = "dso,sym")]
    sort: Columns,
    /// The columns, as for report
    #[arg(long, value_name = "FIELD,…", value_parser = Columns::parse)]
    fields: Option<Columns>,
    /// Count only the samples that hit a row's own code, not those in what it called
    #[arg(long, overrides_with = "children")]
    no_children: bool,
    #[arg(long, hide = true)]
    children: bool,
    /// Show the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show the sum of the periods
    #[arg(long)]
    show_total_period: bool,
    /// Leave out rows and branches below this share
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// Show each sort key as a level of its own
    #[arg(short = 'H', long, conflicts_with = "fields")]
    hierarchy: bool,
    /// Show all events side by side
    #[arg(long)]
    group: bool,
}

impl LiveTableArgs {
    /// The flag without which the samples would lack what a key is about.
    pub fn needs_of_recorder(&self) -> Result<Option<&'static str>> {
        let columns = self.fields.iter().chain([&self.sort]).flat_map(Columns::known);
        let needs = Vec::from_iter(columns.filter_map(Column::key).map(Key::needs));
        ensure!(!needs.iter().any(|needs| needs.cgroup), "top cannot sort by cgroup: watch one with -G NAME");
        Ok(needs.iter().any(|needs| needs.cpu).then_some("--sample-cpu"))
    }

    /// The flags' meaning for a recording that is being made.
    pub fn table(
        &self,
        call_graph: Option<GraphOption>,
        metadata: &Metadata,
        filter: &Filter,
    ) -> Result<Table> {
        let usual =
            [Key::DSO, Key::SYMBOL].map(Column::Key).map(Word::Known).into_iter().filter(|_| self.sort.adds);
        let all = TableArgs {
            sort: Some(Columns { adds: false, list: usual.chain(self.sort.list.iter().cloned()).collect() }),
            fields: self.fields.clone(),
            no_children: self.no_children,
            call_graph,
            show_nr_samples: self.show_nr_samples,
            show_total_period: self.show_total_period,
            percent_limit: self.percent_limit,
            hierarchy: self.hierarchy,
            group: self.group,
            ..TableArgs::default()
        };
        all.table(metadata, filter, true, false)
    }
}

/// A list of columns, which may add to the default one.
#[derive(Clone, Debug)]
struct Columns {
    adds: bool,
    list: Vec<Word>,
}

#[derive(Clone, Debug)]
enum Word {
    Known(Column),
    /// It may be about the recording's tracepoints.
    Other(String),
}

/// The columns that the flags name, for one recording.
struct Named {
    /// It starts with the default keys, if those are wanted.
    sort: Vec<Column>,
    fields: Vec<Column>,
    tracepoint: &'static [TracepointKey],
}

impl Columns {
    fn parse(text: &str) -> Result<Columns, String> {
        let list = text.strip_prefix('+');
        let words = list.unwrap_or(text).split([',', ' ']).filter(|word| !word.is_empty());
        let parse =
            |word: &str| Column::parse(word).map_or_else(|| Word::Other(word.to_owned()), Word::Known);
        let columns = Columns { adds: list.is_some(), list: words.map(parse).collect() };
        if columns.list.is_empty() { Err("the list is empty".to_owned()) } else { Ok(columns) }
    }

    fn known(&self) -> impl Iterator<Item = Column> {
        self.list.iter().filter_map(|word| if let Word::Known(column) = word { Some(*column) } else { None })
    }
}

/// Reads a percentage, with or without its sign.
pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a percentage from 0 to 100")
}

fn parse_quantum(text: &str) -> Result<NonZeroU64, &'static str> {
    let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    let text = text.to_ascii_lowercase();
    let nanoseconds = units
        .iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale));
    nanoseconds.and_then(|length| NonZeroU64::new(length as u64)).ok_or("give a length of time, such as 10ms")
}

/// The flags' meaning for one recording.
#[derive(Debug)]
pub struct Table {
    /// What its profile must tell apart.
    pub dimensions: Dimensions,
    /// What makes a row.
    pub grouping: Grouping,
    /// How rows are shown.
    pub style: TableStyle,
}

impl TableArgs {
    /// `is_text` is false for JSON, which has no call graphs, and whose keys must not depend on the recording.
    pub fn table(&self, metadata: &Metadata, filter: &Filter, is_text: bool, bare: bool) -> Result<Table> {
        let any_has = |field| metadata.events.iter().any(|(_, event)| event.attr.sample_type.contains(field));
        let branches = self.counts_branches(metadata, is_text);
        if branches && !any_has(SampleFormat::BRANCH_STACK) {
            bail!("the recording has no branch stacks: record with -b");
        }
        let has_callchains = any_has(SampleFormat::CALLCHAIN) && !branches;
        let option = self.call_graph.unwrap_or_default();
        if !has_callchains && !branches && self.call_graph.is_some() && !option.is_off && is_text {
            bail!("-g needs callchains, which this recording lacks: record with -g");
        }
        let may_have_children = !self.no_children && !self.hierarchy && !branches;
        let children = may_have_children && (has_callchains || !is_text);
        let named = self.named(metadata, &filter.label_keys, branches, is_text)?;
        let (order, columns) = self.columns(&named, children)?;
        let children = children && (!is_text || columns.contains(&Column::Measure(Measure::Children)));

        let usual_order = if self.inverted || !self.no_children { Order::Caller } else { Order::Callee };
        let graph_order = option.order.filter(|_| !self.inverted).unwrap_or(usual_order);
        let graph = (is_text && has_callchains && !option.is_off).then(|| GraphStyle {
            mode: option.mode.unwrap_or(Mode::Graph),
            order: graph_order,
            value: option.value,
            by_line: option.by_line,
            threshold: option.threshold.or(self.percent_limit).unwrap_or(USUAL_THRESHOLD),
            limit: option.limit.unwrap_or(usize::MAX),
            skip_first: self.fields.is_none()
                && (children || graph_order == Order::Callee)
                && order.iter().find_map(|column| column.key()) == Some(Key::SYMBOL),
        });
        let pattern = self.parent.clone().map_or_else(|| Regex::new(USUAL_PARENT), Ok)?;
        let parent =
            Parent { pattern, outermost: graph_order == Order::Caller, required: self.exclude_other };
        let by_mode =
            order.iter().chain(&columns).any(|it| matches!(it, Column::Measure(Measure::OverheadIn(_))));
        let grouping = Grouping { order, children, parent, by_mode, nanoseconds: self.ns };

        let mut dimensions = Dimensions {
            callchain: children || graph.is_some(),
            branches,
            tracepoint: named.tracepoint,
            ..Dimensions::default()
        };
        dimensions.lines = graph.is_some_and(|graph| graph.by_line);
        grouping.keys().for_each(|key| key.require(&mut dimensions));
        let quantum = self.time_quantum.or(NonZeroU64::new(USUAL_QUANTUM));
        dimensions.time = quantum.filter(|_| grouping.keys().any(|key| key == Key::TIME));
        if !has_callchains && grouping.keys().any(|key| key == Key::PARENT) {
            bail!("the parent key needs callchains, which this recording lacks: record with -g");
        }
        let style = TableStyle {
            fixed: fixed_keys(&grouping, filter),
            columns,
            graph,
            percent_limit: self.percent_limit.unwrap_or(0.0),
            most_rows: usize::MAX,
            separator: self.field_separator.clone(),
            groups: self.groups(metadata),
            hierarchy: self.hierarchy,
            bare,
        };
        Ok(Table { dimensions, grouping, style })
    }

    /// Whether the table is for a program to read.
    pub fn has_separator(&self) -> bool {
        self.field_separator.is_some()
    }

    /// Whether a key or the call graphs are about lines of source.
    pub fn needs_lines(&self) -> bool {
        self.known_keys().any(Key::is_source) || self.call_graph.is_some_and(|graph| graph.by_line)
    }

    fn known_keys(&self) -> impl Iterator<Item = Key> {
        self.sort.iter().chain(&self.fields).flat_map(Columns::known).filter_map(Column::key)
    }

    fn named(&self, metadata: &Metadata, labels: &[String], branches: bool, is_text: bool) -> Result<Named> {
        let mut keys = TracepointKeys::new(metadata, self.raw_trace);
        let has_exact_fields = self.fields.as_ref().is_some_and(|fields| !fields.adds);
        let known = |keys: &[Key]| keys.iter().map(|&key| Word::Known(Column::Key(key))).collect();
        let usual: Vec<Word> = match keys.usual().filter(|_| is_text) {
            _ if self.sort.as_ref().map_or(has_exact_fields, |sort| !sort.adds) => Vec::new(),
            _ if branches => known(&BRANCH_KEYS),
            Some(word) => vec![Word::Other(word.to_owned())],
            None => known(&USUAL_KEYS),
        };
        let [sort, fields] = [&self.sort, &self.fields]
            .map(|columns| columns.as_ref().map_or(&[][..], |columns| &columns.list));
        let sort = [&usual[..], sort].concat();
        // `label.KEY` is for a key that is also the name of a column.
        let label = |word: &str| {
            labels.iter().find(|key| [Some(word), word.strip_prefix("label.")].contains(&Some(key)))
        };
        let mut positions = HashMap::new();
        for word in sort.iter().chain(fields) {
            if let Word::Other(word) = word
                && label(word).is_none()
            {
                let found = keys.add(word);
                let listed = |error| anyhow!("{error}; or from the labels {}", labels.join(", "));
                positions.insert(word, if labels.is_empty() { found } else { found.map_err(listed) }?);
            }
        }
        let tracepoint = keys.finish();
        let columns = |word: &Word| match word {
            Word::Known(column) => vec![*column],
            Word::Other(word) => match label(word) {
                // It lasts as long as the command does, which lets a column be a plain value.
                Some(key) => vec![Column::Key(Key::Label(key.clone().leak()))],
                None => {
                    positions[word].iter().map(|&at| Column::Key(Key::Tracepoint(&tracepoint[at]))).collect()
                }
            },
        };
        let [sort, fields] = [&sort[..], fields].map(|words| words.iter().flat_map(columns).collect());
        Ok(Named { sort, fields, tracepoint })
    }

    /// Like perf, it turns to branches by itself for a recording that has them, but not if the user
    /// chose keys that are about samples.
    fn counts_branches(&self, metadata: &Metadata, is_text: bool) -> bool {
        let mut keys = self.known_keys().peekable();
        let by_default =
            keys.peek().is_none() && is_text && metadata.features.get(FeatureId::BRANCH_STACK).is_some();
        self.branch_stack || keys.any(|key| key.needs().branches) || (by_default && !self.no_branch_stack)
    }

    /// What orders the rows, and what is shown.
    fn columns(&self, named: &Named, children: bool) -> Result<(Vec<Column>, Vec<Column>)> {
        let exact_fields = self.fields.as_ref().filter(|fields| !fields.adds);
        let mut sort = named.sort.clone();
        sort.extend((self.parent.is_some() || self.exclude_other).then_some(Column::Key(Key::PARENT)));

        let when = |wanted: bool, measure| wanted.then_some(Column::Measure(measure));
        let overhead =
            [when(children, Measure::Children), when(true, Measure::Overhead)].into_iter().flatten();
        let extras = [
            when(self.show_cpu_utilization, Measure::OverheadIn(CpuMode::Kernel)),
            when(self.show_cpu_utilization, Measure::OverheadIn(CpuMode::User)),
            when(self.show_nr_samples, Measure::Samples),
            when(self.show_total_period, Measure::Period),
        ];
        let fields = named.fields.iter().copied();
        let (order, shown) = if exact_fields.is_some() {
            (distinct(sort.iter().copied().chain(fields.clone())), distinct(fields.chain(sort)))
        } else {
            // A list that names a measure says itself where the weight comes in the order.
            let leading = overhead.clone().filter(|_| sort.iter().all(|column| column.key().is_some()));
            let order = distinct(leading.chain(sort.iter().copied()).chain(fields.clone()));
            (order, distinct(overhead.chain(extras.into_iter().flatten()).chain(fields).chain(sort)))
        };
        if !children && shown.contains(&Column::Measure(Measure::Children)) {
            bail!("overhead_children needs callchains, and cannot go with --no-children, --hierarchy or -b");
        }
        Ok((order, shown))
    }

    fn groups(&self, metadata: &Metadata) -> Vec<Group> {
        let recorded = metadata.features.groups().filter(|groups| !groups.is_empty() && !self.no_group);
        let everything =
            Group { name: Vec::new(), leader: EventIndex(0), members: metadata.events.len() as u32 };
        recorded.unwrap_or_else(|| self.group.then_some(everything).into_iter().collect())
    }
}

fn distinct(columns: impl Iterator<Item = Column>) -> Vec<Column> {
    let mut kept = Vec::new();
    columns.for_each(|column| kept.extend((!kept.contains(&column)).then_some(column)));
    kept
}

/// A filter on the leaf leaves the rows of its callers free to differ, so with children those keys stay.
fn fixed_keys(grouping: &Grouping, filter: &Filter) -> Vec<(Key, String)> {
    let filters = [(Key::COMM, &filter.comms), (Key::DSO, &filter.dsos), (Key::SYMBOL, &filter.symbols)];
    let fixed = filters.into_iter().filter(|(key, _)| {
        grouping.keys().any(|own| own == *key) && (*key == Key::COMM || !grouping.children)
    });
    let fixed: Vec<_> = fixed.filter_map(|(key, names)| Some((key, names.only()?.to_owned()))).collect();
    if fixed.len() == grouping.keys().count() { Vec::new() } else { fixed }
}
