//! Merges sorted lists by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use prefetch_index::prefetch_index;

use crate::model::Moment;

/// Something that has a place in time order.
pub trait Timed {
    /// That place.
    fn moment(&self) -> Moment;
}

/// What a worker found in one chunk, in order.
#[derive(Debug)]
pub struct Sorted<T> {
    items: Vec<T>,
    taken: usize,
}

impl<T: Timed> Sorted<T> {
    pub fn new(mut items: Vec<T>) -> Sorted<T> {
        // Each CPU's records are in order already, and this sort only merges such runs.
        if !items.is_sorted_by_key(T::moment) {
            items.sort_by_key(T::moment);
        }
        Sorted { items, taken: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.taken == self.items.len()
    }

    /// Its memory, for another chunk.
    pub fn into_spare(mut self) -> Vec<T> {
        self.items.clear();
        self.items
    }
}

/// The items of several chunks in order. They stay where they are, since they may be large.
pub struct Merged<'a, T> {
    parts: Vec<&'a [T]>,
    /// What is left of the part with this number, which `heads` leaves out.
    current: (&'a [T], usize),
    heads: BinaryHeap<Reverse<(Moment, usize)>>,
    /// The oldest of the heads.
    rival: Moment,
}

/// Takes the items before `horizon` from `held`.
pub fn merge<T: Timed>(held: &mut [Sorted<T>], horizon: Moment) -> Merged<'_, T> {
    let mut parts = Vec::new();
    for Sorted { items, taken } in held {
        let due = &items[*taken..][..items[*taken..].partition_point(|item| item.moment() < horizon)];
        *taken += due.len();
        parts.extend((!due.is_empty()).then_some(due));
    }
    let heads = parts.iter().enumerate().map(|(number, part)| Reverse((part[0].moment(), number))).collect();
    Merged { parts, current: (&[], 0), heads, rival: Moment::FIRST }
}

impl<'a, T: Timed> Iterator for Merged<'a, T> {
    type Item = &'a T;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a T> {
        let (rest, number) = self.current;
        let head = rest.first().map(T::moment);
        if head.is_none_or(|head| head > self.rival) {
            let Reverse((_, oldest)) = match head {
                Some(head) => {
                    self.parts[number] = rest;
                    std::mem::replace(&mut *self.heads.peek_mut()?, Reverse((head, number)))
                }
                None => self.heads.pop()?,
            };
            self.current = (self.parts[oldest], oldest);
            self.rival = self.heads.peek().map_or(Moment::LAST, |head| head.0.0);
        }
        // Another core may have written them.
        prefetch_index(self.current.0, 8);
        self.current.0.split_off_first()
    }
}
