//! The flags that several commands have.

use std::cell::OnceCell;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::text::{parse_cpu_list, printable_path};
use perfpipe_common::{Metadata, Pid, Tid};
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Engine, Filter, Input, Names, Options, TimeRanges};
use perfpipe_itrace::{Content, Itrace};
use perfpipe_system::Destination;
use perfpipe_views::annotate::{Annotator, Syntax};

use super::reshape::ReshapeArgs;

/// More threads than this only get in each other's way.
const MOST_WORKERS: usize = 1024;

#[derive(Args, Debug, Default)]
pub struct InputArgs {
    /// The recording: a file, a folder, or - for standard input [default: perf.data, or a pipe on standard input]
    #[arg(short, long, value_name = "FILE", action = ArgAction::Set)]
    input: Vec<PathBuf>,
    /// Read a file that another user owns
    #[arg(short, long)]
    force: bool,
    #[arg(skip)]
    first: OnceCell<Input>,
}

/// The first input, which is the only one for most commands.
impl Deref for InputArgs {
    type Target = Input;

    fn deref(&self) -> &Input {
        self.first.get_or_init(|| self.or_named(None))
    }
}

impl InputArgs {
    /// The input, with `name` in place of a missing -i.
    pub fn or_named(&self, name: Option<&Path>) -> Input {
        Input::new(self.named().or(name), self.force)
    }

    /// The name that the user gave, if any.
    pub fn named(&self) -> Option<&Path> {
        self.input.first().map(PathBuf::as_path)
    }

    /// Each input, if there is more than one.
    pub fn several(&self) -> Option<Vec<Input>> {
        (self.input.len() > 1)
            .then(|| self.input.iter().map(|path| Input::new(Some(path), self.force)).collect())
    }
}

#[derive(Args, Debug)]
pub struct RunArgs {
    /// How many threads to use [default: one for each core]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Where to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// Show no warnings, progress or comments
    #[arg(short, long)]
    pub quiet: bool,
}

impl RunArgs {
    pub fn workers(&self) -> Workers {
        Workers::new(self.jobs.and_then(|jobs| NonZeroUsize::new(jobs.get().min(MOST_WORKERS))))
    }

    /// It is made before the work, so that a bad path costs no time.
    pub fn destination(&self, input: &Input) -> Result<Destination> {
        self.spare(input)?;
        if self.output != Path::new("-") && perfpipe_common::is_recording(&self.output).unwrap_or(false) {
            let name = printable_path(&self.output);
            bail!(
                "{name} is a recording, which the output would replace: read it with -i, or choose another name"
            );
        }
        self.destination_with_mode(input, Destination::SHARED)
    }

    pub fn destination_with_mode(&self, input: &Input, mode: u32) -> Result<Destination> {
        self.spare(input)?;
        Destination::create(&self.output, mode)
            .with_context(|| format!("cannot write {}", printable_path(&self.output)))
    }

    /// Refuses an output that would replace this input.
    pub fn spare(&self, input: &Input) -> Result<()> {
        let identity = |path: &Path| {
            path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
        };
        let recording = identity(input.path());
        let name = printable_path(&self.output);
        if recording.is_some() && recording == identity(&self.output) {
            bail!("{name} is the recording itself: choose another name for the output");
        }
        Ok(())
    }

    pub fn warn(&self, warnings: &[impl Display]) {
        if !self.quiet {
            warnings.iter().for_each(|warning| crate::say(format_args!("warning: {warning}")));
        }
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for binaries beneath this folder, and nowhere else
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The recorded kernel as an ELF file, which can also give inlined calls and lines
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// A copy of a guest's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    guestkallsyms: Option<PathBuf>,
    /// A guest's kernel as an ELF file
    #[arg(long, value_name = "FILE")]
    guestvmlinux: Option<PathBuf>,
    /// Show symbols as the linker has them
    #[arg(long, overrides_with = "demangle")]
    no_demangle: bool,
    #[arg(long, hide = true)]
    demangle: bool,
    /// Do not show inlined functions as frames
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    #[arg(long, hide = true)]
    inline: bool,
    /// perfpipe has its own unwinder.
    #[arg(long, hide = true)]
    unwind_style: Option<String>,
    /// Show source files with their whole paths
    #[arg(long)]
    full_source_path: bool,
    /// Show long names and command lines as they are, and not in short
    #[arg(long)]
    pub full_names: bool,
    /// Also show the native frames that only run those of Python, Java, JavaScript or .NET
    #[arg(long)]
    all_frames: bool,
    /// The samples to make of CoreSight trace: i[N] every Nth instruction, with l[N] its last branches and g[N]
    /// its callers; b branches, c calls, r returns; e gaps; Z ignore timestamps, T trust them
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "", overrides_with = "no_itrace")]
    itrace: Option<Itrace>,
    /// Do not decode hardware trace
    #[arg(long)]
    no_itrace: bool,
    /// Use at most this many frames of each callchain, from the leaf
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
}

impl SymbolArgs {
    pub fn max_stack(&self) -> usize {
        self.max_stack.unwrap_or(usize::MAX)
    }

    pub fn options(&self, workers: Workers, shows_progress: bool) -> Options {
        Options {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            guest_kallsyms: self.guestkallsyms.clone(),
            guest_vmlinux: self.guestvmlinux.clone(),
            demangles: !self.no_demangle,
            inlines: !self.no_inline,
            full_source_paths: self.full_source_path,
            full_names: self.full_names,
            shows_machinery: self.all_frames,
            max_stack: self.max_stack(),
            workers,
            shows_progress,
        }
    }

    /// What to make of hardware trace.
    pub fn itrace(&self, shows_each_sample: bool) -> Itrace {
        self.itrace.unwrap_or_default().or_usual(shows_each_sample)
    }

    /// The recording, with samples in place of any hardware trace.
    pub fn sampled(&self, engine: Engine, shows_each_sample: bool) -> Result<Engine> {
        if self.no_itrace {
            return Ok(engine);
        }
        match Content::of(engine)? {
            Content::HardwareTrace(trace) => trace.decode(self.itrace(shows_each_sample)),
            Content::Other(engine) => Ok(engine),
        }
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only these commands. In each list, file://PATH stands for the lines of a file
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    comms: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "PID,…", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "TID,…", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only samples that hit these binaries
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Only samples that hit these functions
    #[arg(short = 'S', long, value_name = "NAME,…", value_delimiter = ',')]
    symbols: Vec<String>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only these times: from the start as in 2s,2.5s, in the seconds that script shows, or shares such as 10%/2 or 0%-10%,30%-40%
    #[arg(long, value_name = "RANGES")]
    time: Option<TimeRanges>,
    #[command(flatten)]
    reshape: ReshapeArgs,
}

impl FilterArgs {
    /// Those that are given, as they would be typed.
    pub fn given(&self) -> Vec<String> {
        let FilterArgs { comms, pid, tid, dsos, symbols, cpu, time, reshape } = self;
        let numbers = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string)).join(",");
        let values = [
            ("--comms", comms.join(",")),
            ("--pid", numbers(pid)),
            ("--tid", numbers(tid)),
            ("--dsos", dsos.join(",")),
            ("--symbols", symbols.join(",")),
            ("--cpu", cpu.clone().unwrap_or_default()),
            ("--time", time.clone().unwrap_or_default().to_string()),
        ];
        let given = values.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(flag, value)| format!("{flag} {value}")).chain(reshape.given()).collect()
    }

    /// Whether one is about what a sum of samples no longer has.
    pub fn needs_samples(&self) -> bool {
        !(self.pid.is_empty() && self.tid.is_empty() && self.cpu.is_none() && self.time.is_none())
    }

    pub fn filter(&self, metadata: &Metadata) -> Result<Filter> {
        let all_have = |field| {
            metadata
                .events
                .iter()
                .all(|(_, event)| event.attr.is_dummy() || event.attr.sample_type.contains(field))
        };
        if self.cpu.is_some() && !all_have(SampleFormat::CPU) {
            bail!("--cpu needs the CPU of each sample, which this recording lacks: record with --sample-cpu");
        }
        if self.time.is_some() && !all_have(SampleFormat::TIME) {
            bail!("--time needs the time of each sample, which this recording lacks");
        }
        Ok(Filter {
            times: self.time.clone().unwrap_or_default(),
            cpus: self.cpu.as_deref().map(parse_cpu_list).transpose()?.unwrap_or_default(),
            comms: Names::gather(&self.comms)?,
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Tid).collect(),
            dsos: Names::gather(&self.dsos)?,
            symbols: Names::gather(&self.symbols)?,
            reshape: self.reshape.reshape()?,
            ..Filter::default()
        })
    }
}

#[derive(Args, Clone, Debug)]
pub struct SourceArgs {
    /// Look for source files beneath this folder
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// First drop this many folders from the start of their paths
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,
}

impl SourceArgs {
    pub fn annotator(&self, syntax: Syntax) -> Annotator {
        Annotator::new(syntax, self.prefix.clone(), self.prefix_strip.unwrap_or(0))
    }
}
