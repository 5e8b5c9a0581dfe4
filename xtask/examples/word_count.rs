//! What `cargo xtask profile` shows by default: a second of work with a call tree that is easy to
//! recognise. `hash_word` has two callers, which a call graph tells apart and a flat table does not.

use std::time::{Duration, Instant};

const BUCKETS: usize = 1 << 12;

fn main() {
    let (start, mut seed, mut words) = (Instant::now(), 1, 0);
    let mut counts = vec![0; BUCKETS];
    let mut text = vec![0; 1 << 20];
    let mut common = 0;
    while start.elapsed() < Duration::from_secs(1) {
        write_text(&mut text, &mut seed);
        words += count_words(&text, &mut counts);
        common = count_common_words(&text[..text.len() / 3], &counts, words / BUCKETS);
    }
    eprintln!("word-count: read {words} words; the last page had {common} common ones");
}

#[inline(never)]
fn write_text(text: &mut [u8], seed: &mut u64) {
    for byte in text {
        *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        *byte = b"etaoinshrdlucm  "[(*seed >> 60) as usize];
    }
}

#[inline(never)]
fn count_words(text: &[u8], counts: &mut [usize]) -> usize {
    text.split(|&byte| byte == b' ').map(|word| counts[hash_word(word) % BUCKETS] += 1).count()
}

#[inline(never)]
fn count_common_words(text: &[u8], counts: &[usize], average: usize) -> usize {
    text.split(|&byte| byte == b' ').filter(|word| counts[hash_word(word) % BUCKETS] > average).count()
}

#[inline(never)]
fn hash_word(word: &[u8]) -> usize {
    word.iter().fold(0, |hash, &byte| (hash * 257 + usize::from(byte)) % 1_000_003)
}
