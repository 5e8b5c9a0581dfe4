//! The order and the length of a table.

use std::cmp::Ordering;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SortKey {
    Ptr,
    Callsite,
    Bytes,
    Hit,
    Pingpong,
    Frag,
    Page,
    Order,
    Migtype,
    Gfp,
}

impl SortKey {
    pub const FOR_SLAB: &[SortKey] =
        &[Self::Ptr, Self::Callsite, Self::Bytes, Self::Hit, Self::Pingpong, Self::Frag];
    pub const FOR_PAGES: &[SortKey] =
        &[Self::Page, Self::Callsite, Self::Bytes, Self::Hit, Self::Order, Self::Migtype, Self::Gfp];
}

pub trait Sortable {
    /// The keys when the user names none.
    const USUAL: &[SortKey];

    fn compare(&self, other: &Self, key: SortKey) -> Ordering;

    /// No two rows of a table are equal in this.
    fn identity(&self) -> impl Ord;
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub keys: Vec<SortKey>,
    pub most_rows: Option<usize>,
}

pub struct Table<R> {
    pub rows: Vec<R>,
    pub rows_left_out: usize,
}

impl View {
    /// The largest come first.
    pub fn arrange<R: Sortable>(&self, mut rows: Vec<R>) -> Table<R> {
        let keys = if self.keys.is_empty() { R::USUAL } else { &self.keys };
        let order = |a: &R, b: &R| {
            let by_keys = keys.iter().map(|&key| b.compare(a, key)).find(|order| order.is_ne());
            by_keys.unwrap_or_else(|| a.identity().cmp(&b.identity()))
        };
        let count = rows.len();
        if let Some(most) = self.most_rows.filter(|&most| most < count) {
            rows.select_nth_unstable_by(most, order);
            rows.truncate(most);
        }
        rows.sort_unstable_by(order);
        Table { rows_left_out: count - rows.len(), rows }
    }
}
