//! The order of a table's rows. It does not depend on the workers.

use std::borrow::Cow;
use std::cmp::Ordering;

use perfpipe_engine::Frame;
use perfpipe_engine::workers::Workers;

use super::classes::Classes;
use super::keys::{Column, Key, Measure};
use super::rows::{Row, RowKey, Rows};

/// One number that rows are compared by.
#[derive(Debug)]
enum Criterion {
    Heaviest(Measure),
    /// Of two rows with the same total, the caller has less of its own, and comes first.
    LeastOwn,
    /// The rank of each class that the key is about.
    Ranked(Key, Vec<u32>),
}

impl Criterion {
    #[inline]
    fn value(&self, row: &Row) -> u64 {
        match self {
            Criterion::Heaviest(measure) => row.figures.measure(*measure),
            Criterion::LeastOwn => row.figures.own.period,
            Criterion::Ranked(key, ranks) => ranks[row.key.class(*key)].into(),
        }
    }

    /// Lower for the row that comes first, in its lowest bits as much as in all.
    #[inline]
    fn ordinal(&self, row: &Row) -> u64 {
        if matches!(self, Criterion::Heaviest(_)) { !self.value(row) } else { self.value(row) }
    }
}

/// Compares the rows of one table.
#[derive(Debug)]
pub struct RowOrder(Vec<Criterion>);

impl RowOrder {
    /// By the columns of the rows' grouping.
    pub fn new(rows: &Rows<'_>, workers: Workers) -> RowOrder {
        let columns = &rows.grouping.order;
        let criteria = workers.map(columns.iter().enumerate(), |(position, column)| match *column {
            Column::Measure(Measure::Children) => {
                vec![Criterion::Heaviest(Measure::Children), Criterion::LeastOwn]
            }
            Column::Measure(Measure::Overhead | Measure::Period)
                if columns[..position].contains(&Column::Measure(Measure::Children)) =>
            {
                Vec::new()
            }
            Column::Measure(measure) => vec![Criterion::Heaviest(measure)],
            Column::Key(key) => vec![Criterion::Ranked(key, rank_classes(rows, key))],
        });
        RowOrder(criteria.into_iter().flatten().collect())
    }

    pub(crate) fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let ordinals = |row| self.0.iter().map(move |criterion| criterion.ordinal(row));
        ordinals(a).cmp(ordinals(b))
    }

    /// Those of each event together. As many criteria as fit are packed into one number, so that the
    /// sort seldom has to look at a row.
    pub(crate) fn sort<'r>(&self, rows: &'r [Row], workers: Workers) -> Vec<&'r Row> {
        let unions =
            workers.map(&self.0, |criterion| rows.iter().fold(0, |union, row| union | criterion.value(row)));
        let mut room = u128::BITS;
        let fits = |union: u64| {
            let width = u64::BITS - union.leading_zeros();
            room.checked_sub(width).map(|left| room = left).map(|()| width)
        };
        let widths: Vec<u32> = unions.into_iter().map_while(fits).collect();
        let pack = |row| {
            self.0.iter().zip(&widths).fold(0_u128, |packed, (criterion, width)| {
                packed << width | u128::from(criterion.ordinal(row)) & ((1 << width) - 1)
            })
        };
        let mut keyed: Vec<_> = rows.iter().map(|row| ((row.key.scope.event, pack(row)), row)).collect();
        workers.sort_by(&mut keyed, |(a_key, a), (b_key, b)| {
            a_key.cmp(b_key).then_with(|| self.compare(a, b).then(a.key.cmp(&b.key)))
        });
        keyed.into_iter().map(|(_, row)| row).collect()
    }

    /// Rows of the same rank show the same text for `key`.
    pub(crate) fn ranking(&self, key: Key) -> impl Fn(RowKey) -> Option<u32> {
        let ranks = self.0.iter().find_map(|criterion| match criterion {
            Criterion::Ranked(ranked, ranks) if *ranked == key => Some(ranks),
            _ => None,
        });
        move |row| Some(ranks?[row.class(key)])
    }
}

fn rank_classes(rows: &Rows<'_>, key: Key) -> Vec<u32> {
    if key.is_binary() {
        let modules = Classes::of_modules(rows.profile);
        let rank = |row| Some(modules.of[rows.frame(key, row)?.module?.0 as usize] + 1);
        return rows.examples(key).map(|row| rank(row).unwrap_or(0)).collect();
    }
    let is_number = key.is_numbered();
    let sort_key = |row| -> (usize, Option<Cow<'_, str>>, u64) {
        match rows.frame(key, row) {
            Some(Frame { function: None, address, .. }) if key.is_symbol() => (0, None, *address),
            _ => {
                let text = rows.text(key, row);
                (text.bytes().take_while(|byte| is_number && byte.is_ascii_digit()).count(), Some(text), 0)
            }
        }
    };
    Classes::new(rows.examples(key).map(sort_key)).of
}
