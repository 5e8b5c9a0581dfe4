//! The order and the length of a table.

use std::cmp::Ordering;

use clap::ValueEnum;

/// What orders the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[expect(missing_docs, reason = "clap would show the comments in the help")]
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
    /// Those that the slab allocator's tables have.
    pub const FOR_SLAB: &[SortKey] =
        &[Self::Ptr, Self::Callsite, Self::Bytes, Self::Hit, Self::Pingpong, Self::Frag];
    /// Those that the page allocator's tables have.
    pub const FOR_PAGES: &[SortKey] =
        &[Self::Page, Self::Callsite, Self::Bytes, Self::Hit, Self::Order, Self::Migtype, Self::Gfp];
}

pub(crate) trait Sortable {
    /// The keys when the user names none.
    const USUAL: &[SortKey];

    fn compare(&self, other: &Self, key: SortKey) -> Ordering;

    /// No two rows of a table are equal in this.
    fn identity(&self) -> impl Ord;
}

/// The order and the length of one table.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The first decides, and the others break ties.
    pub keys: Vec<SortKey>,
    /// `None` shows all.
    pub most_rows: Option<usize>,
}

pub struct Table<R> {
    pub(crate) rows: Vec<R>,
    pub(crate) rows_left_out: usize,
}

impl View {
    /// The largest come first.
    pub(crate) fn arrange<R: Sortable>(&self, mut rows: Vec<R>) -> Table<R> {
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
