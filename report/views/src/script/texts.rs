//! Texts that all workers add to, and copy without a lock.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use perfpipe_engine::workers::lock;
use prefetch_index::prefetch_index;

const WORD: usize = size_of::<u64>();
const BLOCK_WORDS: usize = 1 << 17;
const BLOCKS: usize = u32::MAX as usize / BLOCK_WORDS + 1;
/// Most texts have no more words than this.
const SHORT: usize = 12;

/// Where a text is: the number of its block, and its position in that.
#[derive(Clone, Copy, Debug)]
pub struct TextId(pub u32);

/// Each text follows a word that has its length and its tag.
#[derive(Debug)]
pub struct Texts {
    blocks: Box<[OnceLock<Box<[AtomicU64]>>]>,
    /// How many blocks there are, and where in the last the next text goes.
    filled: Mutex<(usize, usize)>,
    bytes: AtomicUsize,
}

impl Default for Texts {
    fn default() -> Texts {
        let blocks = (0..BLOCKS).map(|_| OnceLock::new()).collect();
        Texts { blocks, filled: Mutex::new((0, BLOCK_WORDS)), bytes: AtomicUsize::new(0) }
    }
}

impl Texts {
    /// How much memory they take.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Another worker must get the id by a way that orders memory.
    pub fn add(&self, text: &[u8], tag: u32) -> TextId {
        let count = 1 + text.len().div_ceil(WORD);
        let mut filled = lock(&self.filled);
        if filled.1 + count > BLOCK_WORDS {
            // A text that is longer than a block has one to itself.
            let size = count.max(BLOCK_WORDS);
            self.bytes.fetch_add(size * WORD, Ordering::Relaxed);
            self.blocks[filled.0].get_or_init(|| (0..size).map(|_| AtomicU64::new(0)).collect());
            *filled = (filled.0 + 1, 0);
        }
        let id = TextId(((filled.0 - 1) * BLOCK_WORDS + filled.1) as u32);
        filled.1 += count;
        drop(filled);

        let words = self.words(id);
        words[0].store(u64::from(tag) << 32 | text.len() as u64, Ordering::Relaxed);
        for (word, bytes) in words[1..].iter().zip(text.chunks(WORD)) {
            let bytes = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
            word.store(u64::from_ne_bytes(bytes), Ordering::Relaxed);
        }
        id
    }

    /// From the text's first word to the end of its block.
    #[inline(always)]
    fn words(&self, TextId(id): TextId) -> &[AtomicU64] {
        self.blocks[id as usize / BLOCK_WORDS].get().map_or(&[], |block| &block[id as usize % BLOCK_WORDS..])
    }

    /// Asks for the text's memory, so that it is quick to copy a little later.
    #[inline(always)]
    pub fn fetch(&self, id: TextId) -> Fetched<'_> {
        let words = self.words(id);
        [0, SHORT / 2].into_iter().for_each(|at| prefetch_index(words, at));
        Fetched(words)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Fetched<'a>(&'a [AtomicU64]);

impl Fetched<'_> {
    /// Gives the text's tag.
    #[inline(always)]
    pub fn copy_to(self, out: &mut Vec<u8>) -> u32 {
        let bytes = |word: &AtomicU64| word.load(Ordering::Relaxed).to_ne_bytes();
        let (head, mut words) = (self.0[0].load(Ordering::Relaxed), &self.0[1..]);
        let end = out.len() + head as u32 as usize;
        // A copy of a fixed size takes no call, and mostly one is enough.
        while let Some((step, rest)) = words.split_first_chunk::<SHORT>().filter(|_| out.len() < end) {
            out.extend_from_slice(&[0; SHORT * WORD]);
            if let Some(room) = out.last_chunk_mut::<{ SHORT * WORD }>() {
                room.as_chunks_mut().0.iter_mut().zip(step).for_each(|(to, word)| *to = bytes(word));
            }
            words = rest;
        }
        if out.len() < end {
            words.iter().for_each(|word| out.extend_from_slice(&bytes(word)));
        }
        out.truncate(end);
        (head >> 32) as u32
    }
}

#[test]
fn texts_of_any_length_come_back_whole() {
    let (texts, block) = (Texts::default(), BLOCK_WORDS * WORD);
    let lengths = [0, 1, 8, 96, 97, block - 300, 40, 40, 3 * block, 0, block - 8, block - 7, 5];
    let text = |length: usize| Vec::from_iter((0..length).map(|at| (at * 7 + length) as u8));
    for (length, id) in lengths.map(|length| (length, texts.add(&text(length), length as u32))) {
        let mut out = vec![1];
        assert_eq!(texts.fetch(id).copy_to(&mut out), length as u32);
        assert!(out[1..] == text(length), "{length}");
    }
}
