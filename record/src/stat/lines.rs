//! The lines of a sheet: each count, with the figures that follow from it.

use std::borrow::Cow;

use perfpipe_common::ratios::{self, Pair};
use perfpipe_events::Time;

use super::places::Place;
use super::rows::{Derived, Rows};
use super::sheet::{Cell, Heading, Sheet};

#[derive(Clone, Debug)]
pub struct Figure<'a> {
    /// `None` if something that it needs was not counted.
    pub value: Option<f64>,
    pub decimals: usize,
    /// Whether text puts `%` straight after it.
    pub is_share: bool,
    pub unit: Cow<'a, str>,
}

#[derive(Debug)]
pub struct Line<'a> {
    pub place: &'a Place,
    pub row: usize,
    pub heading: &'a Heading,
    pub cgroup: Option<&'a str>,
    pub cell: Cell,
    pub figures: Vec<Figure<'a>>,
}

/// Which rows each row's figure takes besides its own. Those are of its own cgroup.
#[derive(Debug)]
pub struct Partners {
    clocks: Vec<Option<usize>>,
    pairs: Vec<Option<Pair>>,
}

impl Partners {
    pub fn new(rows: &Rows, headings: &[Heading]) -> Partners {
        let mut partners = Partners { clocks: vec![None; headings.len()], pairs: vec![None; headings.len()] };
        let mut all = Vec::from_iter(0..headings.len());
        all.sort_by_key(|&row| &rows.all[row].cgroup);
        for kin in all.chunk_by(|&a, &b| rows.all[a].cgroup == rows.all[b].cgroup) {
            let clock = kin.iter().copied().find(|&row| headings[row].is_clock);
            kin.iter().for_each(|&row| partners.clocks[row] = clock);
            for pair in ratios::among(&Vec::from_iter(kin.iter().map(|&row| headings[row].name.as_str()))) {
                partners.pairs[kin[pair.part]] = Some(Pair { whole: kin[pair.whole], ..pair });
            }
        }
        partners
    }
}

/// A metric's value at one place, in its unit.
pub fn value_of(derived: &Derived, rows: &Rows, sheet: &Sheet, cells: &[Cell]) -> Option<f64> {
    let of_row = |&row: &usize| match rows.specs[rows.all[row].spec].time() {
        Some(Time::Elapsed) => Some(sheet.elapsed.as_nanos() as f64),
        // Formulas take a clock in nanoseconds.
        _ => Some(cells[row].value? * if sheet.headings[row].is_clock { 1e6 } else { 1.0 }),
    };
    // A row that never had a counter leaves the sum too small, unless nothing ran there. An event that a kind of core
    // lacks has no times, so the other events of that kind tell.
    let cpus = |row: usize| &rows.specs[rows.all[row].spec].counter.cpus;
    let has_run = |row: usize| match sheet.headings[row].is_supported {
        true => cells[row].enabled > 0,
        false => derived.inputs.iter().flatten().any(|&kin| cpus(kin) == cpus(row) && cells[kin].enabled > 0),
    };
    let count = |event: usize| {
        let parts = &derived.inputs[event];
        let is_whole = parts.iter().all(|row| of_row(row).is_some() || !has_run(*row));
        parts.iter().filter_map(of_row).reduce(|sum, value| sum + value).filter(|_| is_whole)
    };
    Some(derived.formula.value(count)? * derived.metric.scale)
}

/// By place and then by row. With `as_columns`, each row has the same figures in every sheet, and no two have one unit.
pub fn of<'a>(rows: &'a Rows, partners: &Partners, sheet: &'a Sheet, as_columns: bool) -> Vec<Line<'a>> {
    let mut lines = Vec::with_capacity(sheet.places.len() * rows.all.len());
    let is_somewhere = Vec::from_iter(
        (0..rows.all.len()).map(|row| sheet.places.values().any(|cells| cells[row].counters > 0)),
    );
    for (place, cells) in &sheet.places {
        let mut units = foldhash::HashSet::default();
        for (row, (heading, &cell)) in sheet.headings.iter().zip(cells).enumerate() {
            if cell.counters == 0 && is_somewhere[row] && !as_columns {
                continue;
            }
            let metric = |derived: &'a Derived| {
                let (metric, value) = (&derived.metric, value_of(derived, rows, sheet, cells));
                let decimals = if metric.unit == "%" {
                    1
                } else if value.is_some_and(|value| value.abs() < 0.1) {
                    5
                } else {
                    2
                };
                let unit =
                    perfpipe_common::text::printable(format!("{}  {}", metric.unit, metric.name).as_bytes())
                        .into_owned();
                Figure { value, decimals, is_share: false, unit: unit.into() }
            };
            let mut figures = match rows.metrics.is_empty() {
                true => Vec::from_iter(usual_figure(rows, partners, sheet, cells, row, as_columns)),
                false => rows.metrics.iter().filter(|derived| derived.row == row).map(metric).collect(),
            };
            for figure in figures.iter_mut().filter(|figure| as_columns && !units.insert(figure.unit.clone()))
            {
                let cgroup = rows.all[row].cgroup.as_deref().unwrap_or_default();
                figure.unit =
                    format!("{} {} {cgroup}", figure.unit, heading.name).trim_end().to_owned().into();
            }
            lines.push(Line { place, row, heading, cgroup: rows.all[row].cgroup.as_deref(), cell, figures });
        }
    }
    lines
}

fn usual_figure(
    rows: &Rows,
    partners: &Partners,
    sheet: &Sheet,
    cells: &[Cell],
    row: usize,
    as_column: bool,
) -> Option<Figure<'static>> {
    let (value, spec) = (cells[row].value, &rows.specs[rows.all[row].spec]);
    let figure = |value: Option<f64>, decimals, is_share, unit: &'static str| {
        let value = value.filter(|value| value.is_finite());
        (value.is_some() || as_column).then_some(Figure { value, decimals, is_share, unit: unit.into() })
    };
    if sheet.headings[row].is_clock {
        return figure(
            value.map(|value| value / 1e3 / sheet.elapsed.as_secs_f64()),
            3,
            false,
            "CPUs utilized",
        );
    }
    if let Some((pair, ratio)) = partners.pairs[row].as_ref().and_then(|pair| Some((pair, pair.ratio?))) {
        let quotient = value.zip(cells[pair.whole].value).map(|(part, whole)| pair.factor() * part / whole);
        return figure(quotient, 2, ratio.is_share, ratio.caption);
    }
    // One kind of core has run for only a part of the clock's time.
    let is_of_one_kind = spec.counter.cpus.is_some() && !spec.is_uncore();
    let seconds = |clock: f64| if is_of_one_kind { cells[row].enabled as f64 / 1e9 } else { clock / 1e3 };
    let rate = value.zip(cells[partners.clocks[row]?].value).map(|(value, clock)| value / seconds(clock));
    if spec.is_cycles() {
        return figure(rate.map(|rate| rate / 1e9), 3, false, "GHz");
    }
    // The unit of a rate depends on its size, so it can head no column.
    let rate = rate.filter(|_| !as_column)?;
    let units = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    let (step, unit) = units.into_iter().find(|unit| rate >= unit.0).unwrap_or((1.0, "/sec"));
    figure(Some(rate / step), 3, false, unit)
}
