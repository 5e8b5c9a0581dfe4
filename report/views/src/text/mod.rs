//! The table of `perf report --stdio`.

mod hierarchy;
mod layout;
mod ratios;
pub mod sections;

use std::io::{self, Write};

use layout::Layout;
use perfpipe_common::features::Group;
use perfpipe_engine::workers::{Workers, write_in_order};
use perfpipe_profile::{Profile, percent};
use sections::{Line, Section};

use super::Grouping;
use super::graph::{GraphStyle, Graphs, Mode};
use super::keys::{Column, Key, Measure};
use super::order::RowOrder;
use super::ratios::Ratios;
use super::rows::Rows;

/// So many rows without a graph make a job.
const LINES_PER_JOB: usize = 512;
/// However few graphs there are, the other rows are worth so many workers.
const FEWEST_WRITERS: usize = 8;

/// How a table is shown.
#[derive(Clone, Debug)]
pub struct TableStyle {
    /// From left to right.
    pub columns: Vec<Column>,
    /// Keys that a filter leaves one value of. They are shown once, above the table.
    pub(crate) fixed: Vec<(Key, String)>,
    /// `None` for no call graphs.
    pub graph: Option<GraphStyle>,
    /// Rows with a smaller share are left out.
    pub percent_limit: f64,
    /// So are those after so many.
    pub most_rows: usize,
    /// Stands between the columns, in place of padding.
    pub(crate) separator: Option<String>,
    /// Events to show side by side.
    pub groups: Vec<Group>,
    /// Each key is a level of its own.
    pub hierarchy: bool,
    /// Rows only, no comments.
    pub(crate) bare: bool,
}

impl TableStyle {
    /// Nests the rows if it is a hierarchy, and leaves out those beyond the limits. Shares are those of `member`.
    pub fn arrange(&self, section: &mut Section, rows: &Rows<'_>, member: usize, percent_limit: f64) {
        if self.hierarchy {
            hierarchy::nest(section, rows, percent_limit);
        } else if percent_limit > 0.0 {
            let total = section.totals[member].period;
            section
                .lines
                .retain(|line| percent(line.figures[member].with_children.period, total) >= percent_limit);
        }
        section.lines.truncate(self.most_rows);
    }
}

/// Writes a table for each event, or group of events.
pub fn write(
    profile: &Profile,
    grouping: &Grouping,
    style: &TableStyle,
    workers: Workers,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let rows = Rows::new(profile, grouping, workers);
    let order = RowOrder::new(&rows, workers);
    let contexts = vec![true; profile.contexts.len()];
    let mut sections = sections::gather(&rows, &order, &contexts, &style.groups, workers);
    sections.retain(Section::has_samples);
    sections.iter_mut().for_each(|section| style.arrange(section, &rows, 0, style.percent_limit));
    let graphs = style.graph.map(|graph| {
        let wanted = sections
            .iter()
            .flat_map(|section| section.lines.iter().filter(move |line| has_graph(line, section, graph)));
        Graphs::new(&rows, wanted.map(|line| line.key), graph, workers)
    });

    if !style.bare {
        write!(out, "#\n# Total Lost Samples: {}\n", profile.lost())?;
    }
    let writers = graphs
        .as_ref()
        .map_or(workers, |graphs| workers.at_most(graphs.useful_workers().max(FEWEST_WRITERS)));
    let mut builders = writers.states(|| graphs.as_ref().map(Graphs::builder));
    for section in &sections {
        let layout = Layout::new(&rows, &order, section, style);
        if !style.bare {
            out.write_all(layout.heading(section).as_bytes())?;
        }
        let drawn = |line: &Line| style.graph.is_some_and(|graph| has_graph(line, section, graph));
        let runs = section.lines.chunk_by(|a, b| !drawn(a) && !drawn(b));
        let jobs: Vec<&[Line]> = runs.flat_map(|run| run.chunks(LINES_PER_JOB)).collect();
        write_in_order(&mut builders, jobs, out, |builder, lines, text| {
            layout.prefetch(lines);
            for line in lines {
                layout.line(line, section, text);
                if let (Some(graphs), Some(builder), true) = (&graphs, &mut *builder, drawn(line)) {
                    let period = line.figures[0].measure(Measure::Children);
                    graphs.print(line.key, period, section.totals[0].period, builder, text);
                }
            }
        })?;
        if !style.bare {
            out.write_all(b"\n\n")?;
        }
    }
    if style.bare {
        return Ok(());
    }
    ratios::write(&Ratios::new(&rows, &order, &contexts, workers), &rows, style.most_rows, out)
}

fn has_graph(line: &Line, section: &Section, style: GraphStyle) -> bool {
    let weight = line.figures[0].with_children;
    let is_heavy_enough =
        style.mode == Mode::Fractal || weight.period >= style.least_period(section.totals[0].period);
    !line.is_heading && weight.samples > 0 && is_heavy_enough
}
