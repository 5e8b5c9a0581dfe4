//! The order of a table's rows. It does not depend on the workers.

use std::cmp::Ordering;

use perfpipe_engine::Frame;
use perfpipe_engine::workers::Workers;

use super::classes::Classes;
use super::keys::{Column, Key, Measure};
use super::leads::Leads;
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
    /// It includes every bit in which the ordinals of these rows differ.
    fn varying_bits(&self, rows: &[Row]) -> u64 {
        match (self, rows) {
            (Criterion::Ranked(_, ranks), _) => ranks.iter().fold(0, |bits, rank| bits | rank).into(),
            (_, [first, ..]) => {
                rows.iter().fold(0, |bits, row| bits | self.ordinal(row) ^ self.ordinal(first))
            }
            (_, []) => 0,
        }
    }

    /// Lower for the row that comes first.
    #[inline]
    fn ordinal(&self, row: &Row) -> u64 {
        match self {
            Criterion::Heaviest(measure) => !row.figures.measure(*measure),
            Criterion::LeastOwn => row.figures.own.period,
            Criterion::Ranked(key, ranks) => ranks[row.key.class(*key)].into(),
        }
    }
}

/// Compares the rows of one table.
#[derive(Debug)]
pub struct RowOrder(Vec<Criterion>);

impl RowOrder {
    /// By the columns of the rows' grouping.
    pub fn new(rows: &Rows<'_>, workers: Workers) -> RowOrder {
        let columns = &rows.grouping.order;
        let criteria = columns.iter().enumerate().map(|(position, column)| match *column {
            Column::Measure(Measure::Children) => {
                vec![Criterion::Heaviest(Measure::Children), Criterion::LeastOwn]
            }
            Column::Measure(Measure::Overhead | Measure::Period)
                if columns[..position].contains(&Column::Measure(Measure::Children)) =>
            {
                Vec::new()
            }
            Column::Measure(measure) => vec![Criterion::Heaviest(measure)],
            Column::Key(key) => vec![Criterion::Ranked(key, rank_classes(rows, key, workers))],
        });
        RowOrder(criteria.flatten().collect())
    }

    pub(crate) fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let ordinals = |row| self.0.iter().map(move |criterion| criterion.ordinal(row));
        ordinals(a).cmp(ordinals(b))
    }

    /// Those of each event together. As many criteria as fit are packed into one number, so that the
    /// sort seldom has to look at a row.
    pub(crate) fn sort<'r>(&self, rows: &'r [Row], workers: Workers) -> Vec<&'r Row> {
        let event_bits = usize::BITS
            - rows.iter().map(|row| row.key.scope.event.0 as usize).max().unwrap_or(0).leading_zeros();
        let varying =
            Vec::from_iter(self.0.iter().map(|it| (it, it.varying_bits(rows))).filter(|it| it.1 != 0));
        let lead = |position: usize| {
            let row = &rows[position];
            let (mut packed, mut used) =
                (u128::from(row.key.scope.event.0).unbounded_shl(u128::BITS - event_bits), event_bits);
            for &(criterion, bits) in &varying {
                let field = (criterion.ordinal(row) & bits) << bits.leading_zeros();
                packed |= (u128::from(field) << 64).unbounded_shr(used);
                used += u64::BITS - bits.leading_zeros() - bits.trailing_zeros();
            }
            packed
        };
        let mut sorted = Vec::with_capacity(rows.len());
        for tie in Leads::new(rows.len(), lead, workers).ties() {
            let start = sorted.len();
            sorted.extend(tie.map(|position| &rows[position]));
            if sorted.len() > start + 1 {
                workers.sort_by(&mut sorted[start..], |a, b| self.compare(a, b).then(a.key.cmp(&b.key)));
            }
        }
        sorted
    }

    /// For each class that `key` is about, if the rows are ordered by it. Those of one rank show the same text.
    pub(crate) fn ranks(&self, key: Key) -> Option<&[u32]> {
        self.0.iter().find_map(|criterion| match criterion {
            Criterion::Ranked(ranked, ranks) if *ranked == key => Some(&ranks[..]),
            _ => None,
        })
    }
}

fn rank_classes(rows: &Rows<'_>, key: Key, workers: Workers) -> Vec<u32> {
    let count = rows.class_count(key);
    if key.is_binary() {
        let modules = Classes::of_modules(rows.profile);
        let rank = |row| Some(modules.of[rows.frame(key, row)?.module?.0 as usize] + 1);
        return (0..count).map(|class| rank(RowKey::of_class(class)).unwrap_or(0)).collect();
    }
    // Addresses come first, and numbers go by their length.
    let text = |class| rows.text(key, RowKey::of_class(class));
    let address = |class| match rows.frame(key, RowKey::of_class(class)) {
        Some(Frame { function: None, address, .. }) if key.is_symbol() => Some(*address),
        _ => None,
    };
    let lead = |class| match address(class) {
        Some(address) => u128::from(address) << 32,
        None => {
            let text = text(class);
            let digits = text.bytes().take_while(|byte| key.is_numbered() && byte.is_ascii_digit()).count();
            let mut lead = [0; 16];
            lead[..2].copy_from_slice(&u16::try_from(digits + 1).unwrap_or(u16::MAX).to_be_bytes());
            lead[2..].iter_mut().zip(text.bytes()).for_each(|(lead, byte)| *lead = byte);
            u128::from_be_bytes(lead)
        }
    };
    let rest = |class| address(class).is_none().then(|| text(class));
    Classes::with_leads(count, lead, rest, workers).of
}
