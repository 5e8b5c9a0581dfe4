//! Texts that all workers add to, and copy without a lock.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use perfpipe_engine::workers::lock;
use prefetch_index::prefetch_index;

const WORD: usize = size_of::<u64>();
const BLOCK_WORDS: usize = 1 << 15;
/// Most texts have no more words than this.
const SHORT: usize = 12;

/// Where a text is: the number of its block, and its position in that.
#[derive(Clone, Copy, Debug)]
pub struct TextId(pub u32);

/// Each text follows a word that has its length and its tag.
#[derive(Debug, Default)]
pub struct Texts {
    blocks: boxcar::Vec<Box<[AtomicU64]>>,
    /// The block that is being filled, and how many of its words are still free.
    room: Mutex<(usize, usize)>,
    bytes: AtomicUsize,
}

impl Texts {
    /// How much memory they take.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Another worker must get the id by a way that orders memory.
    pub fn add(&self, text: &[u8], tag: u32) -> TextId {
        let count = 1 + text.len().div_ceil(WORD);
        let mut room = lock(&self.room);
        if room.1 < count {
            // A text that is longer than a block has one to itself.
            let size = count.max(BLOCK_WORDS);
            self.bytes.fetch_add(size * WORD, Ordering::Relaxed);
            *room = (self.blocks.push((0..size).map(|_| AtomicU64::new(0)).collect()), size);
        }
        let (block, start) = (room.0, self.blocks[room.0].len() - room.1);
        room.1 -= count;
        drop(room);

        let id = TextId((block * BLOCK_WORDS + start) as u32);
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
        &self.blocks[id as usize / BLOCK_WORDS][id as usize % BLOCK_WORDS..]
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
        let (head, words) = (self.0[0].load(Ordering::Relaxed), &self.0[1..]);
        let (length, start) = (head as u32 as usize, out.len());
        // A copy of a fixed size takes no call, and no branch that depends on the length.
        match words.first_chunk::<SHORT>().filter(|_| length <= SHORT * WORD) {
            Some(words) => {
                out.reserve(SHORT * WORD);
                out.extend_from_slice(words.each_ref().map(bytes).as_flattened());
            }
            None => out.extend(words[..length.div_ceil(WORD)].iter().flat_map(bytes)),
        }
        out.truncate(start + length);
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
