//! Writes counts in perf's three forms.

mod fields;
mod json;
mod text;

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
pub use json::object;
use perfpipe_common::text::printable_path;

use super::lines::{self, Line, Partners};
use super::numbers::Numbers;
use super::places::Aggregation;
use super::plan::{Form, Output, Plan};
use super::sheet::{Series, Sheet, Spreads};
use crate::control::inherited;

/// So many intervals follow one heading.
const INTERVALS_PER_HEADING: usize = 25;

/// What some counts are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The time up to this long after the start.
    Interval(Duration),
    /// All the intervals.
    Summary,
    Whole,
}

impl Moment {
    fn time(self) -> Option<String> {
        let Moment::Interval(time) = self else { return None };
        Some(format!("{}.{:09}", time.as_secs(), time.subsec_nanos()))
    }
}

/// What all lines of one sheet share.
struct Setting<'a> {
    plan: &'a Plan,
    moment: Moment,
    /// That of an interval.
    time: Option<String>,
    numbers: &'a Numbers,
    spreads: Option<&'a Spreads>,
}

pub struct Printer<'a> {
    plan: &'a Plan,
    out: File,
    pub numbers: Numbers,
    partners: Option<Partners>,
    sheets: usize,
}

impl<'a> Printer<'a> {
    pub fn new(plan: &'a Plan) -> Result<Printer<'a>> {
        let style = &plan.style;
        let out = match &style.output {
            Output::StandardError => {
                io::stderr().as_fd().try_clone_to_owned().context("cannot use standard error")?.into()
            }
            Output::Descriptor(number) => inherited(*number, "--log-fd")?,
            Output::File { path, appends } => {
                let opened = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .append(*appends)
                    .truncate(!appends)
                    .open(path);
                opened.with_context(|| format!("cannot write {}", printable_path(path)))?
            }
        };
        let numbers = if style.form == Form::Text && style.groups_digits {
            Numbers::of_locale()
        } else {
            Numbers::plain()
        };
        let mut printer = Printer { plan, out, numbers, partners: None, sheets: 0 };
        if matches!(style.output, Output::File { .. }) && style.form != Form::Json {
            printer.write(&format!(
                "# started on {}\n\n",
                jiff::Timestamp::now()
                    .to_zoned_datetime(jiff::tz::TimeZone::system())
                    .strftime("%a %b %e %H:%M:%S %Y")
            ))?;
        }
        Ok(printer)
    }

    /// In one write, because the command may share the stream.
    pub fn write(&mut self, text: &str) -> Result<()> {
        if self.plan.style.is_quiet {
            return Ok(());
        }
        match self.out.write_all(text.as_bytes()) {
            // The command goes on without a reader, and its status or the gate's is what counts.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && self.plan.target.is_none() => Ok(()),
            result => result.context("cannot write the counts"),
        }
    }

    pub fn counts(&mut self, moment: Moment, sheet: &Sheet, spreads: Option<&Spreads>) -> Result<()> {
        let text = self.render(moment, sheet, spreads);
        self.write(&text)
    }

    pub fn summary(&mut self, series: &Series, mean: &Sheet, spreads: &Spreads) -> Result<()> {
        let moment = if self.plan.interval.is_some() { Moment::Summary } else { Moment::Whole };
        let counts = self.render(moment, mean, Some(spreads).filter(|_| series.elapsed.len() > 1));
        match self.plan.style.form {
            Form::Text => self.write(&text::framed(&counts, self.plan, series)),
            _ => self.write(&counts),
        }
    }

    /// Only text has room for a sentence.
    pub fn remark(&mut self, sentence: &str) -> Result<()> {
        if self.plan.style.form == Form::Text { self.write(&format!(" {sentence}\n\n")) } else { Ok(()) }
    }

    fn render(&mut self, moment: Moment, sheet: &Sheet, spreads: Option<&Spreads>) -> String {
        let (plan, style) = (self.plan, &self.plan.style);
        let partners = self.partners.get_or_insert_with(|| Partners::new(&plan.rows, &sheet.headings));
        let (mut lines, setting) = (
            lines::of(&plan.rows, partners, sheet, style.metrics_only),
            Setting { plan, moment, time: moment.time(), numbers: &self.numbers, spreads },
        );
        let (mut text, is_interval) =
            (String::with_capacity(128 * lines.len()), matches!(moment, Moment::Interval(_)));
        let is_new_screen = style.form == Form::Text
            && (style.clears_screen || !is_interval || self.sheets.is_multiple_of(INTERVALS_PER_HEADING));
        let has_heading = is_new_screen || self.sheets == 0;
        self.sheets += 1;
        if is_interval && style.clears_screen && style.form == Form::Text {
            text += "\x1b[H\x1b[2J";
        }
        if style.metrics_only {
            for (number, lines) in lines.chunk_by(|a, b| a.place == b.place).enumerate() {
                let has_heading = has_heading && number == 0;
                match &style.form {
                    Form::Text => text::figures(&setting, lines, has_heading, &mut text),
                    Form::Fields(separator) => {
                        fields::figures(&setting, separator, lines, has_heading, &mut text)
                    }
                    Form::Json => json::figures(&setting, lines, &mut text),
                }
            }
            return text;
        }
        if matches!(plan.aggregation, Aggregation::Cpu | Aggregation::Thread) {
            lines.sort_by_key(|line| line.row);
        }
        if is_interval && is_new_screen {
            text::heading(&setting, &mut text);
        }
        for line in &lines {
            match &style.form {
                Form::Text => text::line(&setting, line, &mut text),
                Form::Fields(separator) => fields::line(&setting, separator, line, &mut text),
                Form::Json => json::line(&setting, line, &mut text),
            }
        }
        text
    }
}

impl Setting<'_> {
    fn count(&self, line: &Line<'_>, decimals: usize) -> String {
        match line.cell.value {
            Some(value) => self.numbers.write(value, decimals),
            None if line.heading.is_supported => "<not counted>".to_owned(),
            None => "<not supported>".to_owned(),
        }
    }

    fn spread(&self, line: &Line<'_>) -> Option<f64> {
        Some(self.spreads?.get(line.place)?[line.row])
    }
}

impl Line<'_> {
    fn decimals(&self) -> usize {
        if self.heading.has_fraction { 2 } else { 0 }
    }

    fn percent_running(&self) -> f64 {
        if self.cell.enabled == 0 {
            100.0
        } else {
            100.0 * self.cell.running as f64 / self.cell.enabled as f64
        }
    }
}
