//! Ranges of addresses that may nest or overlap, each with a value.

use std::ops::Range;

#[derive(Debug)]
struct Span<T> {
    range: Range<u64>,
    /// The highest end of this span and those before it, which tells a search when to stop.
    reach: u64,
    value: T,
}

#[derive(Debug)]
pub struct Spans<T>(Box<[Span<T>]>);

impl<T: Copy> Spans<T> {
    pub fn new(mut spans: Vec<(Range<u64>, T)>) -> Spans<T> {
        // Linkers leave the code that they discard at address 0.
        spans.retain(|(range, _)| range.start != 0 && !range.is_empty());
        spans.sort_by_key(|(range, _)| range.start);
        let mut reach = 0;
        let spans = spans.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            Span { range, reach, value }
        });
        Spans(spans.collect())
    }

    /// The latest to start comes first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = T> {
        let started = &self.0[..self.0.partition_point(|span| span.range.start <= address)];
        let near = started.iter().rev().take_while(move |span| span.reach > address);
        near.filter(move |span| span.range.end > address).map(|span| span.value)
    }
}
