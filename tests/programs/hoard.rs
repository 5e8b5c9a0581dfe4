//! Allocates 200 MB in small boxes, and leaks 30 MB.

use std::hint::black_box;

#[inline(never)]
fn churn() {
    (0..2_000_000).for_each(|_| drop(black_box(Box::new([1_u8; 100]))));
}

#[inline(never)]
fn forget() {
    (0..30_000).for_each(|_| _ = black_box(vec![0_u8; 1000].leak()));
}

fn main() {
    churn();
    forget();
}
