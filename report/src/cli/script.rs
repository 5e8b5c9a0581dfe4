//! `perfpipe script`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use perfpipe_common::abi::RecordType as T;
use perfpipe_engine::Engine;
use perfpipe_views::inspect;
use perfpipe_views::script::{self, FieldOption, Format, Script, TimeBase};

use super::shared::{FilterArgs, InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
pub struct ScriptArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: jsonl if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The fields: comm, pid, tid, cpu, misc, time, period, event, flags, trace, addr, data_src, weight, ins_lat,
    /// cgroup, ip, sym, symoff, dso, dsoff, srcline, iregs, uregs, brstack, brstacksym, brstackoff, phys_addr,
    /// data_page_size, code_page_size. With + or - before each, they change the default. A leading hw:, sw:,
    /// trace:, raw: or break: picks a type of event
    #[arg(short = 'F', long, value_name = "FIELD,…", allow_hyphen_values = true)]
    fields: Vec<FieldOption>,
    /// Leave out callchains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Show times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Show times from the first sample on
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Show the time since the sample before
    #[arg(long)]
    deltatime: bool,
    /// Start with what the recording says of itself and its host
    #[arg(long)]
    header: bool,
    /// Show only that
    #[arg(long)]
    header_only: bool,
    /// Add the host's topology to the header
    #[arg(short = 'I', long)]
    show_info: bool,
    /// Also show threads that start, end or take a name
    #[arg(long)]
    show_task_events: bool,
    /// Also show new maps
    #[arg(long)]
    show_mmap_events: bool,
    /// Also show context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Also show where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Also show new cgroups
    #[arg(long)]
    show_cgroup_events: bool,
    /// Also show the namespaces of new tasks
    #[arg(long)]
    show_namespace_events: bool,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl ScriptArgs {
    pub fn run(&self) -> Result<()> {
        let format = self.format()?;
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), false))?;
        let destination = self.run.destination(&self.input)?;
        let out = &mut destination.file();
        if self.header || self.header_only {
            inspect::header(&engine.recording, self.input.path(), self.show_info, out)
                .context("cannot write the output")?;
        }
        if !self.header_only {
            let mut engine = self.symbols.sampled(engine, true)?;
            engine.filter = self.filters.filter(engine.metadata())?;
            let script = Script {
                format,
                fields: &self.fields,
                callchains: !self.hide_call_graph,
                nanoseconds: self.ns,
                time_base: self.time_base(),
                side_band: self.side_band(),
            };
            self.run.warn(&script::write(engine, &script, out)?);
        }
        destination.publish().map(drop).context("cannot write the output")
    }

    fn format(&self) -> Result<Format> {
        let by_ending =
            self.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("jsonl"));
        let format = self.format.unwrap_or(if by_ending { Format::Jsonl } else { Format::Text });
        let for_text = [
            ("-F", !self.fields.is_empty()),
            ("--header", self.header || self.header_only),
            ("--reltime", self.reltime),
            ("--deltatime", self.deltatime),
        ];
        for (flag, is_given) in for_text {
            ensure!(!is_given || format == Format::Text, "{flag} is for text only: leave it out with jsonl");
        }
        Ok(format)
    }

    fn time_base(&self) -> TimeBase {
        match (self.reltime, self.deltatime) {
            (true, _) => TimeBase::First,
            (_, true) => TimeBase::Previous,
            _ => TimeBase::Clock,
        }
    }

    fn side_band(&self) -> Vec<T> {
        let choices: [(bool, &[T]); 7] = [
            // They are there only after `--itrace=e`.
            (true, &[T::AUXTRACE_ERROR]),
            (self.show_task_events, &[T::COMM, T::FORK, T::EXIT]),
            (self.show_mmap_events, &[T::MMAP, T::MMAP2]),
            (self.show_switch_events, &[T::SWITCH, T::SWITCH_CPU_WIDE]),
            (self.show_lost_events, &[T::LOST]),
            (self.show_cgroup_events, &[T::CGROUP]),
            (self.show_namespace_events, &[T::NAMESPACES]),
        ];
        choices
            .into_iter()
            .filter(|(is_chosen, _)| *is_chosen)
            .flat_map(|(_, kinds)| kinds)
            .copied()
            .collect()
    }
}
