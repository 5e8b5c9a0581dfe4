//! For each row, the quotients of its events, such as instructions per cycle.

use std::cmp::Reverse;

use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_common::ratios::{self, Pair};
use perfpipe_engine::workers::Workers;
use perfpipe_profile::Weight;
use serde::Serialize;

use crate::order::RowOrder;
use crate::rows::{RowKey, Rows};

/// With fewer samples of the event below the line, a quotient is mostly noise.
pub(crate) const FEWEST_SAMPLES: u64 = 20;

/// One event over another. It is also `Ratio` in the page's `data.js`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Quotient {
    pub name: String,
    part: usize,
    whole: usize,
    factor: f64,
    is_share: bool,
}

impl Quotient {
    /// All that events of these names have.
    pub fn among(names: &[&str]) -> Vec<Quotient> {
        let quotient = |pair: Pair| Quotient {
            name: pair.name(names),
            part: pair.part,
            whole: pair.whole,
            factor: pair.factor(),
            is_share: pair.ratio.is_some_and(|ratio| ratio.is_share),
        };
        ratios::among(names).into_iter().map(quotient).collect()
    }

    pub fn text(&self, value: f64) -> String {
        format!("{value:.2}{}", if self.is_share { "%" } else { "" })
    }
}

/// The quotients of the rows' own figures.
#[derive(Debug, Default)]
pub struct Ratios {
    pub(crate) quotients: Vec<Quotient>,
    /// The rows that have any, in the order of the table of the first event below a line.
    pub(crate) rows: Vec<RowKey>,
    /// For each event.
    weights: HashMap<RowKey, Vec<Weight>>,
}

fn in_any_event(mut row: RowKey) -> RowKey {
    row.scope.event = EventIndex(0);
    row
}

impl Ratios {
    /// Of the stacks whose context is marked in `contexts`. It costs nothing if no two events make a ratio.
    pub fn new(rows: &Rows<'_>, order: &RowOrder, contexts: &[bool], workers: Workers) -> Ratios {
        // An event without a single sample may not have counted at all.
        let events = rows.profile.events.iter();
        let names = Vec::from_iter(events.map(|it| if it.total.samples > 0 { it.name.as_str() } else { "" }));
        let mut ratios = Ratios { quotients: Quotient::among(&names), ..Ratios::default() };
        let Some(leading) = ratios.quotients.first().map(|first| first.whole) else { return ratios };
        let gathered = rows.gather(contexts, workers);
        let mut sorted = order.sort(&gathered, workers);
        sorted.retain(|row| row.figures.own.samples > 0);
        sorted.sort_by_key(|row| {
            (row.key.scope.event.0 as usize != leading, row.key.scope.event, Reverse(row.figures.own.period))
        });
        let mut keys = Vec::new();
        for row in sorted {
            let weights = ratios.weights.entry(in_any_event(row.key)).or_insert_with(|| {
                keys.push(row.key);
                vec![Weight::default(); names.len()]
            });
            weights[row.key.scope.event.0 as usize] = row.figures.own;
        }
        keys.retain(|&row| ratios.values(row).any(|value| value.is_some()));
        Ratios { rows: keys, ..ratios }
    }

    /// Whether the recording has no two events that make one.
    pub fn is_empty(&self) -> bool {
        self.quotients.is_empty()
    }

    /// One for each quotient.
    pub(crate) fn values(&self, row: RowKey) -> impl Iterator<Item = Option<f64>> {
        let weights = self.weights.get(&in_any_event(row));
        self.quotients.iter().map(move |quotient| {
            let [part, whole] = [weights?[quotient.part], weights?[quotient.whole]];
            let is_sound = whole.samples >= FEWEST_SAMPLES && whole.period > 0;
            is_sound.then(|| quotient.factor * part.period as f64 / whole.period as f64)
        })
    }

    pub(crate) fn named(&self, row: RowKey) -> impl Iterator<Item = (&Quotient, f64)> {
        self.quotients.iter().zip(self.values(row)).filter_map(|(quotient, value)| Some((quotient, value?)))
    }

    /// Those of one row, as a line for a person.
    pub fn describe(&self, row: RowKey) -> String {
        let texts =
            self.named(row).map(|(quotient, value)| format!("{} {}", quotient.name, quotient.text(value)));
        Some(Vec::from_iter(texts).join("   "))
            .filter(|line| !line.is_empty())
            .unwrap_or_else(|| format!("no ratios: they need {FEWEST_SAMPLES} samples of the row's own"))
    }
}
