//! `perfpipe kmem`.

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand, ValueEnum};
use perfpipe_engine::TimeRanges;
use perfpipe_tools::kmem::{Allocations, Options, SortKey, Tables, View};

use super::analysis::AnalysisArgs;
use super::preset::PresetArgs;

/// As in perf, -s and -l mean the table that was named last, so the flags' positions are kept with them.
#[derive(Debug)]
pub struct KmemArgs {
    flags: Flags,
    matches: ArgMatches,
}

// `stat` is a plain word and no subcommand, so that the flags may stand on either side of it.
#[derive(Args, Debug)]
#[group(skip)]
#[command(
    override_usage = "perfpipe kmem [--slab] [--page] record [RECORD_ARGS]...\n       perfpipe kmem [OPTIONS] stat",
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
struct Flags {
    #[command(subcommand)]
    record: Option<Record>,
    #[arg(required = true, hide = true, value_parser = ["stat"])]
    action: Option<String>,
    #[command(flatten)]
    allocators: Allocators,
    /// Show a table by call site
    #[arg(long)]
    caller: bool,
    /// Show a table by address, or by page
    #[arg(long)]
    alloc: bool,
    /// Sort the table named last, or else all [default: frag,hit,bytes for slab, and bytes,hit for pages]
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',')]
    sort: Vec<SortKey>,
    /// Show at most this many rows of the table named last, or else of all
    #[arg(short, long, value_name = "N")]
    line: Vec<usize>,
    /// Leave out of the tables what was freed again
    #[arg(long)]
    live: bool,
    /// Show call sites as addresses
    #[arg(long)]
    raw_ip: bool,
    /// Only the events between these times, in seconds. Either may be left out
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRanges>,
    // In perf it only adds messages about perf itself.
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Args, Clone, Copy, Debug)]
struct Allocators {
    /// The slab allocator: kmalloc and the caches. It is the default
    #[arg(long)]
    slab: bool,
    /// The page allocator
    #[arg(long)]
    page: bool,
}

#[derive(Debug, Subcommand)]
enum Record {
    /// Records the allocations and frees of the whole machine
    Record {
        #[command(flatten)]
        allocators: Allocators,
        #[command(flatten)]
        preset: PresetArgs,
    },
}

impl FromArgMatches for KmemArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<KmemArgs, clap::Error> {
        Ok(KmemArgs { flags: Flags::from_arg_matches(matches)?, matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        KmemArgs::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl Args for KmemArgs {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

impl KmemArgs {
    pub fn run(&self) -> Result<()> {
        let Flags { allocators: Allocators { slab, page }, analysis, .. } = &self.flags;
        if let Some(Record::Record { allocators, preset }) = &self.flags.record {
            let mut given =
                self.matches.ids().map(|id| id.as_str()).filter(|id| self.positions(id).next().is_some());
            if given.any(|id| !["slab", "page"].contains(&id)) {
                bail!("only --slab and --page go before `record`: put the recorder's flags after it");
            }
            return preset.record(match (*slab || allocators.slab, *page || allocators.page) {
                (true, true) => &["slab", "page"],
                (false, true) => &["page"],
                (_, false) => &["slab"],
            });
        }
        let options = Options {
            time: perfpipe_tools::only_span(self.flags.time.as_ref())?,
            slab: (*slab || !page).then(|| self.tables("slab", SortKey::FOR_SLAB)).transpose()?,
            page: page.then(|| self.tables("page", SortKey::FOR_PAGES)).transpose()?,
            only_live: self.flags.live,
            raw_addresses: self.flags.raw_ip,
            max_stack: analysis.max_stack_or(usize::MAX),
        };
        let engine = analysis.open()?;
        let allocations = Allocations::new(options, engine.metadata());
        analysis.run_on(engine, allocations)
    }

    fn tables(&self, allocator: &str, valid_keys: &[SortKey]) -> Result<Tables> {
        let view = |table: &str| {
            let is_meant = |position| self.is_last(table, ["caller", "alloc"], position);
            let keys = self.flags.sort.iter().zip(self.positions("sort"));
            let keys = keys.filter(|&(_, at)| is_meant(at) && self.is_last(allocator, ["slab", "page"], at));
            let keys: Vec<_> = keys.map(|(&key, _)| key).collect();
            for key in &keys {
                let valid = valid_keys.iter().map(name).collect::<Vec<_>>().join(", ");
                ensure!(
                    valid_keys.contains(key),
                    "--{allocator} cannot sort by {}: choose from {valid}",
                    name(key)
                );
            }
            let lines = self.flags.line.iter().zip(self.positions("line"));
            Ok(View { keys, most_rows: lines.filter(|&(_, at)| is_meant(at)).map(|(&most, _)| most).last() })
        };
        Ok(Tables {
            by_caller: self.flags.caller.then(|| view("caller")).transpose()?,
            by_alloc: self.flags.alloc.then(|| view("alloc")).transpose()?,
        })
    }

    /// Whether `flag` is the last of `pair` before `position`, or neither comes before it.
    fn is_last(&self, flag: &str, pair: [&str; 2], position: usize) -> bool {
        let earlier = pair.iter().flat_map(|&id| self.positions(id).map(move |at| (at, id)));
        earlier.filter(|&(at, _)| at < position).max().is_none_or(|(_, last)| last == flag)
    }

    /// Where the command line has a flag's values.
    fn positions(&self, id: &str) -> impl Iterator<Item = usize> {
        let is_given = self.matches.value_source(id) == Some(ValueSource::CommandLine);
        self.matches.indices_of(id).filter(|_| is_given).into_iter().flatten()
    }
}

fn name(key: &SortKey) -> String {
    key.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
