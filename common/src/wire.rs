//! Integers and strings as they lie in a recording, in either byte order.

/// The byte order of the machine that made a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// The lowest byte first, as on x86 and aarch64.
    #[cfg_attr(target_endian = "little", default)]
    Little,
    /// The highest byte first, as on s390x.
    #[cfg_attr(target_endian = "big", default)]
    Big,
}

impl ByteOrder {
    /// The byte order of this machine.
    pub const NATIVE: ByteOrder =
        if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little };

    #[inline]
    fn word(self, bytes: [u8; 8]) -> u64 {
        match self {
            ByteOrder::Little => u64::from_le_bytes(bytes),
            ByteOrder::Big => u64::from_be_bytes(bytes),
        }
    }
}

/// Reads fields from the front of a slice. Every method gives `None` when the slice runs out.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    order: ByteOrder,
}

/// Appends fields to a buffer.
#[derive(Debug)]
pub struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    order: ByteOrder,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        impl Cursor<'_> {
            /// Takes one number, in the recording's byte order.
            #[inline]
            pub fn $name(&mut self) -> Option<$name> {
                let (bytes, rest) = self.rest.split_first_chunk()?;
                self.rest = rest;
                Some(match self.order {
                    ByteOrder::Little => $name::from_le_bytes(*bytes),
                    ByteOrder::Big => $name::from_be_bytes(*bytes),
                })
            }
        }

        impl Encoder<'_> {
            /// Appends one number, in the recording's byte order.
            #[inline]
            pub fn $name(&mut self, value: $name) -> &mut Self {
                self.bytes(&match self.order {
                    ByteOrder::Little => value.to_le_bytes(),
                    ByteOrder::Big => value.to_be_bytes(),
                })
            }
        }
    )*};
}
integers!(u8, u16, u32, i32, u64);

impl<'a> Cursor<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Cursor { rest: bytes, order }
    }

    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The byte order that it reads.
    #[inline]
    pub fn order(&self) -> ByteOrder {
        self.order
    }

    /// Takes so many bytes, or nothing if there are fewer.
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(usize::try_from(count).ok()?)?;
        self.rest = rest;
        Some(bytes)
    }

    /// Takes so many 64-bit words, or nothing if there are fewer.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words::new(self.bytes(count.checked_mul(8)?)?, self.order))
    }

    /// Reads a word if the layout has it.
    #[inline]
    pub fn u64_if(&mut self, present: bool) -> Option<Option<u64>> {
        if present { self.u64().map(Some) } else { Some(None) }
    }

    /// Takes all that is left, as a string that ends at its first NUL.
    pub fn c_string(&mut self) -> &'a [u8] {
        until_nul(std::mem::take(&mut self.rest))
    }

    /// A string of a feature section: a length, then that many bytes, padded with NULs.
    pub fn counted_string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.bytes(length.into()).map(until_nul)
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

impl<'a> Encoder<'a> {
    /// Appends to what `out` holds already.
    pub fn new(out: &'a mut Vec<u8>, order: ByteOrder) -> Self {
        Encoder { out, order }
    }

    /// Encodes for this machine.
    pub fn native(out: &'a mut Vec<u8>) -> Self {
        Encoder::new(out, ByteOrder::NATIVE)
    }

    /// The byte order that it writes.
    pub fn order(&self) -> ByteOrder {
        self.order
    }

    /// The length of the whole buffer.
    pub fn position(&self) -> usize {
        self.out.len()
    }

    /// Appends them as they are.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    /// Appends so many bytes of padding.
    pub fn zeros(&mut self, count: usize) -> &mut Self {
        self.out.resize(self.out.len() + count, 0);
        self
    }

    /// Appends them in this encoder's byte order, whichever they had.
    pub fn words(&mut self, words: Words<'_>) -> &mut Self {
        for word in words.iter() {
            self.u64(word);
        }
        self
    }

    /// Writes a word if the layout has it.
    pub fn u64_if(&mut self, present: bool, value: Option<u64>) -> &mut Self {
        if present { self.u64(value.unwrap_or(0)) } else { self }
    }

    /// A string ended by at least one NUL and padded to whole words.
    pub fn c_string(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(text).zeros(8 - text.len() % 8)
    }

    /// The counterpart of [`Cursor::counted_string`].
    pub fn counted_string(&mut self, text: &[u8]) -> &mut Self {
        self.u32((text.len() + 1).next_multiple_of(8) as u32).c_string(text)
    }

    /// Replaces two bytes that were written earlier.
    pub(crate) fn patch_u16(&mut self, position: usize, value: u16) {
        self.out[position..position + 2].copy_from_slice(&match self.order {
            ByteOrder::Little => value.to_le_bytes(),
            ByteOrder::Big => value.to_be_bytes(),
        });
    }

    pub(crate) fn truncate(&mut self, position: usize) {
        self.out.truncate(position);
    }
}

/// A borrowed array of 64-bit words, which need not be aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    order: ByteOrder,
}

impl<'a> Words<'a> {
    /// Bytes beyond the last whole word are left out.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Words { words: bytes.as_chunks().0, order }
    }

    /// In words, not bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Whether there is no whole word.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The word at this position, in this machine's byte order.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.words.get(index).map(|word| self.order.word(*word))
    }

    /// The first `count` words, or all if there are fewer, and the rest.
    #[inline]
    pub fn split_at(&self, count: usize) -> (Words<'a>, Words<'a>) {
        let (first, rest) = self.words.split_at(count.min(self.words.len()));
        (Words { words: first, ..*self }, Words { words: rest, ..*self })
    }

    /// The two numbers that share a word, in the order in which they are stored.
    #[inline]
    pub(crate) fn halves(&self, index: usize) -> Option<[u32; 2]> {
        let mut word = Cursor::new(self.words.get(index)?, self.order);
        Some([word.u32()?, word.u32()?])
    }

    /// Each word, in this machine's byte order.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + use<'a> {
        let order = self.order;
        self.words.iter().map(move |word| order.word(*word))
    }

    /// The byte order that they are stored in.
    pub fn order(&self) -> ByteOrder {
        self.order
    }
}
