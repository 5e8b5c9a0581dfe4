//! The flags of flame graphs.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::text::printable;
use perfpipe_common::{CANNOT_WRITE, EventIndex};
use perfpipe_engine::Diagnostic;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::Dimensions;
use perfpipe_views::annotate::Syntax;
use perfpipe_views::flame::{Graph, Style, page, picture};

use super::load::{Job, LoadArgs, busiest_event};
use super::shared::SourceArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlameForm {
    Page,
    Picture,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Flame graph")]
pub struct FlameArgs {
    /// The heading [default: the input's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<OsString>,
    /// Merge stacks from their leaves, to see who calls the hottest functions
    #[arg(long)]
    reverse: bool,
    /// Put the root at the top
    #[arg(long)]
    icicle: bool,
    /// The width of an SVG
    #[arg(long, value_name = "PIXELS", default_value_t = 1200, value_parser = clap::value_parser!(u32).range(200..=100_000))]
    width: u32,
    /// The narrowest box that an SVG draws
    #[arg(long, alias = "minwidth", value_name = "PIXELS", default_value_t = 0.5, value_parser = parse_pixels)]
    min_width: f64,
    /// Leave the text of source lines out of a page
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    sources: SourceArgs,
}

fn parse_pixels(text: &str) -> Result<f64, &'static str> {
    let pixels = text.parse().ok().filter(|pixels: &f64| pixels.is_finite() && *pixels >= 0.0);
    pixels.ok_or("give a number of pixels, such as 0.1")
}

impl FlameArgs {
    /// What a profile must tell apart to be drawn.
    pub fn dimensions() -> Dimensions {
        Dimensions { callchain: true, ..Dimensions::default() }
    }

    /// `--inverted` starts from the callers in perf, and hangs the graph from its root in flamegraph.pl.
    pub fn hanging_if(&self, is_inverted: bool) -> FlameArgs {
        FlameArgs { icicle: self.icicle || is_inverted, ..self.clone() }
    }

    pub fn write_page(&self, job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
        let (name, workers, load) = (input_name(&job), job.run.workers(), job.args);
        let dimensions = Dimensions {
            thread: true,
            command_line: true,
            lines: true,
            timeline: true,
            ..Self::dimensions()
        };
        let profile = job.for_graph().profile(dimensions)?;
        let sampled =
            (0..).zip(&profile.events).filter(|(_, event)| !event.is_hidden && event.total.samples > 0);
        let events: Vec<EventIndex> = sampled.map(|(index, _)| EventIndex(index)).collect();
        self.write(FlameForm::Page, Graph::new(&profile, &events, workers), (name, load), workers, out)
            .context(CANNOT_WRITE)?;
        Ok(profile.into_warnings())
    }

    pub fn write_picture(&self, job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
        let (name, workers, event) = (input_name(&job), job.run.workers(), job.filter.event);
        let load = job.args;
        let mut profile = job.for_graph().profile(Self::dimensions())?;
        let event = event.unwrap_or_else(|| busiest_event(&mut profile));
        self.write(FlameForm::Picture, Graph::new(&profile, &[event], workers), (name, load), workers, out)
            .context(CANNOT_WRITE)?;
        Ok(profile.into_warnings())
    }

    /// `name` is the heading, unless `--title` gives one.
    pub fn write(
        &self,
        form: FlameForm,
        mut graph: Graph,
        (name, load): (String, &LoadArgs),
        workers: Workers,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let title = self.title.as_ref().map_or(name, |title| printable(title.as_bytes()).into_owned());
        let FlameArgs { icicle, reverse, width, min_width: narrowest_box, .. } = *self;
        let filters = load.variation().iter().map(|flag| printable(flag.as_bytes()).into_owned()).collect();
        let style = Style { title, icicle, reverse, filters, width, narrowest_box };
        if !load.symbols.full_names {
            graph.shorten_names(workers);
        }
        let annotator = (!self.no_source).then(|| self.sources.annotator(Syntax::default()));
        let mut out = BufWriter::new(out);
        match form {
            FlameForm::Page => page::write(&graph, &style, annotator.as_ref(), workers, &mut out)?,
            FlameForm::Picture => picture::write(&graph, &style, workers, &mut out)?,
        }
        out.flush()
    }
}

/// Without its folders, because graphs get passed around.
fn input_name(job: &Job<'_>) -> String {
    let name = job.input.path().file_name().filter(|name| *name != "-");
    name.map_or("Flame graph".to_owned(), |name| printable(name.as_bytes()).into_owned())
}
