//! The counts of some time, for each place and row, and the means of several runs.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::places::Place;
use super::statistics::Sample;

/// One row at one place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    /// Scaled up for the time without a counter, and in the row's unit. `None` if it never had one.
    pub value: Option<f64>,
    pub enabled: u64,
    pub running: u64,
    /// How many of the kernel's counters it adds up.
    pub counters: u32,
}

/// What a row is called, once its events are open.
#[derive(Clone, Debug)]
pub struct Heading {
    pub name: String,
    pub unit: String,
    pub has_fraction: bool,
    pub is_clock: bool,
    pub is_supported: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sheet {
    pub headings: Rc<[Heading]>,
    pub places: BTreeMap<Place, Vec<Cell>>,
    /// For how long counting was on.
    pub elapsed: Duration,
}

/// For each place and row, the standard error of its mean, in percent.
pub type Spreads = BTreeMap<Place, Vec<f64>>;

/// The sheets of several runs.
#[derive(Debug, Default)]
pub struct Series {
    last: Sheet,
    /// Values, times enabled and times running.
    places: BTreeMap<Place, Vec<[Sample; 3]>>,
    /// In seconds.
    pub elapsed: Vec<f64>,
    pub usage: Option<libc::rusage>,
}

impl Series {
    pub fn add(&mut self, sheet: Sheet, usage: Option<libc::rusage>) {
        for (place, cells) in &sheet.places {
            let samples =
                self.places.entry(place.clone()).or_insert_with(|| vec![Default::default(); cells.len()]);
            for (cell, [values, enabled, running]) in cells.iter().zip(samples) {
                // A task that did not run has counted nothing. One that had no counter tells nothing.
                values.extend(cell.value.or((cell.enabled == 0).then_some(0.0)));
                enabled.extend([cell.enabled as f64]);
                running.extend([cell.running as f64]);
            }
        }
        self.elapsed.push(sheet.elapsed.as_secs_f64());
        (self.last, self.usage) = (sheet, usage);
    }

    pub fn mean(&self) -> (Sheet, Spreads) {
        let (mut sheet, mut spreads) = (self.last.clone(), Spreads::new());
        if self.elapsed.len() < 2 {
            return (sheet, spreads);
        }
        for (place, samples) in &self.places {
            let cells =
                sheet.places.entry(place.clone()).or_insert_with(|| vec![Cell::default(); samples.len()]);
            for (cell, [values, enabled, running]) in cells.iter_mut().zip(samples) {
                (cell.enabled, cell.running) = (enabled.mean() as u64, running.mean() as u64);
                cell.value = (running.mean() > 0.0).then(|| values.mean());
            }
            spreads.insert(
                place.clone(),
                samples.iter().map(|[values, ..]| values.percent_of_mean(values.error())).collect(),
            );
        }
        sheet.elapsed = Duration::from_secs_f64(Sample::from_iter(self.elapsed.iter().copied()).mean());
        (sheet, spreads)
    }
}
