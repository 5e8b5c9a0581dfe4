//! The flags that several commands have.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, Args};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::text::{parse_cpu_list, printable_path};
use perfpipe_common::{Body, Contents, Metadata, Pid, ReadError, Recording, Tid};
use perfpipe_symbols::Search;
use perfpipe_system::{Destination, exit, trust};
use signal_hook::consts::SIGINT;

use crate::filter::{Names, Selection, TimeRanges};
use crate::itrace::{Content, Itrace, Notes, Trace};
use crate::resolve::Library;
use crate::workers::{Workers, lock};

/// More threads than this only get in each other's way.
const MOST_WORKERS: usize = 1024;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// For each stream that was opened, whether it has broken off.
static STREAMS: Mutex<Vec<Arc<AtomicBool>>> = Mutex::new(Vec::new());

#[derive(Args, Debug, Default)]
pub struct InputArgs {
    /// The recording: a file, a folder, or - for standard input [default: perf.data, or a pipe on standard input]
    #[arg(short, long, value_name = "FILE", action = ArgAction::Set)]
    input: Vec<PathBuf>,
    /// Read a file that another user owns
    #[arg(short, long)]
    pub force: bool,
    /// Set once standard input has turned out to hold the recording.
    #[arg(skip)]
    is_piped: Cell<bool>,
    #[arg(skip)]
    pub trace_notes: Notes,
}

impl InputArgs {
    /// For a recording that comes from a child.
    pub fn of_pipe() -> InputArgs {
        InputArgs { is_piped: Cell::new(true), ..InputArgs::default() }
    }

    /// The name of what [`open`](Self::open) gave.
    pub fn path(&self) -> &Path {
        self.named().unwrap_or(Path::new(if self.is_piped.get() { "-" } else { "perf.data" }))
    }

    pub fn open(&self) -> Result<Recording> {
        self.open_any()?.into_recording().with_context(|| format!("cannot read {}", self.name()))
    }

    /// For messages.
    pub fn name(&self) -> String {
        if self.path() == Path::new("-") {
            "standard input".to_owned()
        } else {
            printable_path(self.path()).into_owned()
        }
    }

    pub fn of_path(path: &Path, force: bool) -> InputArgs {
        InputArgs { input: vec![path.to_owned()], force, ..InputArgs::default() }
    }

    pub fn open_any(&self) -> Result<Contents> {
        let (stdin, usual) = (Path::new("-"), Path::new("perf.data"));
        let Some(path) = self.named() else {
            // A script or a CI job often has an empty pipe for its standard input.
            return match stdin_is_pipe().then(open_standard_input) {
                None | Some(Err(ReadError::Empty)) => self.open_path(usual),
                Some(piped) => {
                    self.is_piped.set(true);
                    piped.context("cannot read standard input")
                }
            };
        };
        if path != stdin {
            return self.open_path(path);
        }
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal: pipe a recording in, or name a file with -i");
        }
        open_standard_input().context("cannot read standard input")
    }

    /// These arguments, with `name` in place of a missing -i.
    pub fn or_named(&self, name: Option<&Path>) -> InputArgs {
        InputArgs {
            input: self.named().or(name).map(Path::to_owned).into_iter().collect(),
            force: self.force,
            ..InputArgs::default()
        }
    }

    /// The name that the user gave, if any.
    pub fn named(&self) -> Option<&Path> {
        self.input.first().map(PathBuf::as_path)
    }

    /// Arguments for each input, if there is more than one.
    pub fn several(&self) -> Option<Vec<InputArgs>> {
        (self.input.len() > 1)
            .then(|| self.input.iter().map(|path| InputArgs::of_path(path, self.force)).collect())
    }

    /// `None` for a pipe, whose recording may still go on.
    fn written_at(&self) -> Option<SystemTime> {
        let file = Some(self.path()).filter(|&path| path != Path::new("-"))?.metadata().ok()?;
        file.modified().ok().filter(|_| !file.file_type().is_fifo())
    }

    fn open_path(&self, path: &Path) -> Result<Contents> {
        let name = printable_path(path);
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!(
                    "{name} does not exist: make it with `perfpipe record COMMAND`, or name a recording with -i"
                );
            }
            // A recording names the files that will be opened, so it has to be trusted.
            _ if !self.force && trust::is_foreign_input(path) => {
                bail!("{name} belongs to another user: pass -f to read it anyway");
            }
            _ => open(path).with_context(|| format!("cannot read {name}")),
        }
    }
}

fn open(path: &Path) -> Result<Contents, ReadError> {
    let input = Contents::open(path)?;
    if let Contents::Recording(Recording { body: Body::Streamed(blocks), .. }) = &input {
        lock(&STREAMS).push(blocks.broke_off());
    }
    Ok(input)
}

/// Call it once a command has done all that it could.
pub fn check_streams() -> Result<()> {
    ensure!(!lock(&STREAMS).drain(..).any(|broke_off| broke_off.load(Ordering::Relaxed)), exit::BROKEN_OFF);
    Ok(())
}

fn stdin_is_pipe() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
    stdin.and_then(|stdin| stdin.metadata()).is_ok_and(|stdin| stdin.file_type().is_fifo())
}

/// Ctrl-C on a pipeline is meant for the recorder, whose end then ends the input. A second one is for us.
fn open_standard_input() -> Result<Contents, ReadError> {
    let input = open(Path::new("-"))?;
    if matches!(input, Contents::Recording(Recording { body: Body::Streamed(_), .. })) && stdin_is_pipe() {
        signal_hook::flag::register_conditional_default(SIGINT, INTERRUPTED.clone())?;
        signal_hook::flag::register(SIGINT, INTERRUPTED.clone())?;
    }
    Ok(input)
}

/// Keeps the next SIGINT from being a second one, for a caller that has to tidy up first.
pub fn forget_interrupt() {
    INTERRUPTED.store(false, Ordering::SeqCst);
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
    pub fn destination(&self, input: &InputArgs) -> Result<Destination> {
        self.spare(input)?;
        if self.output != Path::new("-") && perfpipe_common::is_recording(&self.output).unwrap_or(false) {
            let name = printable_path(&self.output);
            bail!(
                "{name} is a recording, which the output would replace: read it with -i, or choose another name"
            );
        }
        self.destination_with_mode(input, Destination::SHARED)
    }

    pub fn destination_with_mode(&self, input: &InputArgs, mode: u32) -> Result<Destination> {
        self.spare(input)?;
        Destination::create(&self.output, mode)
            .with_context(|| format!("cannot write {}", printable_path(&self.output)))
    }

    /// Refuses an output that would replace this input.
    pub fn spare(&self, input: &InputArgs) -> Result<()> {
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

    pub fn warn(&self, warnings: &[String]) {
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
    pub no_inline: bool,
    #[arg(long, hide = true)]
    inline: bool,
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

    /// The recording, with samples in place of any CoreSight trace.
    pub fn sampled(
        &self,
        recording: Recording,
        input: &InputArgs,
        workers: Workers,
        shows_each_sample: bool,
    ) -> Result<Recording> {
        if self.no_itrace {
            return Ok(recording);
        }
        match Content::of(recording)? {
            Content::Trace(trace) => self.decode(trace, input, workers, shows_each_sample),
            Content::Other(recording) => Ok(recording),
        }
    }

    pub fn decode(
        &self,
        trace: Trace,
        input: &InputArgs,
        workers: Workers,
        shows_each_sample: bool,
    ) -> Result<Recording> {
        let library = self.library_without_kernel(input, &trace.recording.metadata)?;
        let options = self.itrace.unwrap_or_default().or_usual(shows_each_sample);
        trace.decode(options, library, workers, input.trace_notes.clone())
    }

    pub fn library(&self, input: &InputArgs, metadata: &Metadata, workers: Workers) -> Result<Library> {
        let library = self.library_without_kernel(input, metadata)?;
        if workers.count() > 1 {
            library.preload_kernel(metadata);
        }
        Ok(library)
    }

    /// It reads the kernel's symbols only if it is asked for one.
    pub fn library_without_kernel(&self, input: &InputArgs, metadata: &Metadata) -> Result<Library> {
        for (flag, path) in [
            ("symfs", &self.symfs),
            ("kallsyms", &self.kallsyms),
            ("vmlinux", &self.vmlinux),
            ("guestkallsyms", &self.guestkallsyms),
            ("guestvmlinux", &self.guestvmlinux),
        ] {
            if let Some(path) = path {
                path.metadata().with_context(|| format!("cannot use --{flag} {}", printable_path(path)))?;
            }
        }
        // `perf record --kcore` leaves the kernel's symbols and code in its folder.
        let kept_by_perf = Some(input.path().join("kcore_dir/kallsyms")).filter(|list| list.is_file());
        let search = Search {
            symfs: self.symfs.clone(),
            build_id_cache: perfpipe_system::cache::folder(),
            kallsyms: self.kallsyms.clone().or(kept_by_perf),
            vmlinux: self.vmlinux.clone(),
            kernel_release: metadata
                .features
                .string(perfpipe_common::FeatureId::OSRELEASE)
                .unwrap_or_default()
                .to_vec(),
            same_kernel: false,
            is_recording: false,
            recorded_at: input.written_at(),
            debuginfod: perfpipe_symbols::Debuginfod::from_environment(),
        };
        let mut library = Library::new(search, self.guestkallsyms.clone(), !self.no_demangle, metadata);
        library.inlines = !self.no_inline;
        (library.guest_vmlinux, library.trace_notes) = (self.guestvmlinux.clone(), input.trace_notes.clone());
        Ok(library.trusting_any_owner(input.force))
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
    /// Only these times: START,STOP in seconds, or shares such as 10%/2 or 0%-10%,30%-40%
    #[arg(long, value_name = "RANGES")]
    time: Option<TimeRanges>,
}

impl FilterArgs {
    /// Those that are given, as text.
    pub fn given(&self) -> impl Iterator<Item = String> {
        let FilterArgs { comms, pid, tid, dsos, symbols, cpu, time } = self;
        let is_given = !(comms.is_empty() && dsos.is_empty() && symbols.is_empty() && !self.needs_samples());
        is_given
            .then(|| format!("{comms:?} {pid:?} {tid:?} {dsos:?} {symbols:?} {cpu:?} {time:?}"))
            .into_iter()
    }

    /// Whether one is about what a sum of samples no longer has.
    pub fn needs_samples(&self) -> bool {
        !(self.pid.is_empty() && self.tid.is_empty() && self.cpu.is_none() && self.time.is_none())
    }

    pub fn selection(&self, metadata: &Metadata) -> Result<Selection> {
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
        Ok(Selection {
            times: self.time.clone().unwrap_or_default(),
            cpus: self.cpu.as_deref().map(parse_cpu_list).transpose()?.unwrap_or_default(),
            comms: Names::gather(&self.comms)?,
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Tid).collect(),
            dsos: Names::gather(&self.dsos)?,
            symbols: Names::gather(&self.symbols)?,
            ..Selection::default()
        })
    }
}
