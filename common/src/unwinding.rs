//! What record and the unwind stage say to each other during a recording.
//!
//! The stage's standard input is a file in memory, where record puts samples with copied stacks. Its standard
//! output is a socket. It sends [`GREETING`] there, and then one [`Answer`] for each [`Question`].

use std::io::{self, Read, Write};
use std::ops::Range;

use crate::{ByteOrder, Cursor, Encoder, Tid, Timestamp, VirtAddr, Words};

/// The arguments with which `perfpipe-report` is this stage.
pub const ARGUMENTS: [&str; 2] = ["unwind", "--for-record"];
/// It changes with the messages, so that programs of two releases notice that they do not fit.
pub const GREETING: &[u8; 8] = b"PPunwnd3";
/// With a marker before each, so many frames still fit in a record. An event whose chains were unwound has this
/// as its `sample_max_stack`, unless the user chose another depth.
pub const MOST_FRAMES: u16 = 4000;

/// One round of samples, and what else has happened since the last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Question {
    /// Whether to forget all earlier records. Those of this question then begin with the events.
    pub starts_over: bool,
    /// Maps, names and forks. With the earlier ones, they are complete up to the newest sample.
    pub records: Vec<u8>,
    /// Where the samples lie in the shared file.
    pub blocks: Vec<Range<u64>>,
    /// The looks that may no longer hold.
    pub ended: Vec<Anchor>,
    /// They hold for these samples and later ones.
    pub looks: Vec<Look>,
    /// For those of these samples whose threads stood still, and had more stack than a sample holds.
    pub whole_stacks: Vec<WholeStack>,
}

/// All of a thread's stack at the time of one sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WholeStack {
    /// Whose it is.
    pub tid: Tid,
    /// That of the sample.
    pub time: Timestamp,
    /// From the stack pointer on.
    pub bytes: Vec<u8>,
}

/// The place of a return address in a thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    /// Whose stack it is.
    pub tid: Tid,
    /// Where in it the return address is stored.
    pub address: VirtAddr,
}

/// A thread's stack from an anchor outward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Look {
    /// Where the bytes start.
    pub anchor: Anchor,
    /// A copy of the stack.
    pub bytes: Vec<u8>,
}

/// What the unwind stage gives back for a [`Question`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// For each block, the callchains of its samples: see [`chains`].
    pub blocks: Vec<Vec<u8>>,
    /// For each thread whose newest cut stack went past its copy: where a [`Look`] would have helped.
    pub wanted: Vec<Anchor>,
}

/// The callchains in one of [`Answer::blocks`]. Each is a number of words, and those words.
pub fn chains(block: &[u8]) -> impl Iterator<Item = Words<'_>> {
    let mut fields = Cursor::new(block, ByteOrder::NATIVE);
    std::iter::from_fn(move || fields.u64().and_then(|count| fields.words(count)))
}

impl Question {
    /// Writes it as one message.
    pub fn send(&self, socket: impl Write) -> io::Result<()> {
        send(socket, |out| {
            put_bytes(out.u64(self.starts_over.into()), &self.records);
            put_list(out, &self.blocks, |out, block| _ = out.u64(block.start).u64(block.end));
            put_list(out, &self.ended, put_anchor);
            put_list(out, &self.looks, |out, look| {
                put_anchor(out, &look.anchor);
                put_bytes(out, &look.bytes);
            });
            put_list(out, &self.whole_stacks, |out, stack| {
                put_bytes(out.i32(stack.tid.0).u64(stack.time.0), &stack.bytes)
            });
        })
    }

    /// Waits for one whole message.
    pub fn receive(socket: impl Read) -> io::Result<Question> {
        receive(socket, |fields| {
            Some(Question {
                starts_over: fields.u64()? != 0,
                records: bytes(fields)?,
                blocks: list(fields, |fields| Some(fields.u64()?..fields.u64()?))?,
                ended: list(fields, anchor)?,
                looks: list(fields, |fields| Some(Look { anchor: anchor(fields)?, bytes: bytes(fields)? }))?,
                whole_stacks: list(fields, |fields| {
                    Some(WholeStack {
                        tid: Tid(fields.i32()?),
                        time: Timestamp(fields.u64()?),
                        bytes: bytes(fields)?,
                    })
                })?,
            })
        })
    }
}

impl Answer {
    /// Writes it as one message.
    pub fn send(&self, socket: impl Write) -> io::Result<()> {
        send(socket, |out| {
            put_list(out, &self.blocks, |out, block| put_bytes(out, block));
            put_list(out, &self.wanted, put_anchor);
        })
    }

    /// Waits for one whole message.
    pub fn receive(socket: impl Read) -> io::Result<Answer> {
        receive(socket, |fields| Some(Answer { blocks: list(fields, bytes)?, wanted: list(fields, anchor)? }))
    }
}

/// A message is its length, and then its fields.
fn send(mut socket: impl Write, encode: impl FnOnce(&mut Encoder<'_>)) -> io::Result<()> {
    let mut message = Vec::new();
    encode(Encoder::native(&mut message).u64(0));
    let length = (message.len() as u64 - 8).to_ne_bytes();
    message[..8].copy_from_slice(&length);
    socket.write_all(&message)
}

fn receive<T>(mut socket: impl Read, decode: impl FnOnce(&mut Cursor<'_>) -> Option<T>) -> io::Result<T> {
    let (mut length, mut message) = ([0; 8], Vec::with_capacity(1 << 16));
    socket.read_exact(&mut length)?;
    socket.take(u64::from_ne_bytes(length)).read_to_end(&mut message)?;
    decode(&mut Cursor::new(&message, ByteOrder::NATIVE)).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn put_bytes(out: &mut Encoder<'_>, bytes: &[u8]) {
    out.u64(bytes.len() as u64).bytes(bytes);
}

fn put_anchor(out: &mut Encoder<'_>, anchor: &Anchor) {
    out.i32(anchor.tid.0).u64(anchor.address.0);
}

fn put_list<T>(out: &mut Encoder<'_>, items: &[T], put: impl Fn(&mut Encoder<'_>, &T)) {
    out.u64(items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

fn bytes(fields: &mut Cursor<'_>) -> Option<Vec<u8>> {
    let length = fields.u64()?;
    fields.bytes(length).map(<[u8]>::to_vec)
}

fn anchor(fields: &mut Cursor<'_>) -> Option<Anchor> {
    Some(Anchor { tid: Tid(fields.i32()?), address: VirtAddr(fields.u64()?) })
}

fn list<T>(fields: &mut Cursor<'_>, item: impl Fn(&mut Cursor<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..fields.u64()?).map(|_| item(fields)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let anchor = Anchor { tid: Tid(9), address: VirtAddr(0x7000) };
        let question = Question {
            starts_over: true,
            records: vec![1, 2, 3],
            blocks: vec![0..8, 64..80],
            ended: vec![anchor],
            looks: vec![Look { anchor, bytes: vec![4; 16] }],
            whole_stacks: vec![WholeStack { tid: Tid(9), time: Timestamp(1), bytes: vec![6; 8] }],
        };
        let answer = Answer { blocks: vec![Vec::new(), vec![5; 24]], wanted: vec![anchor] };
        let mut sent = Vec::new();
        question.send(&mut sent).unwrap();
        let first = sent.len();
        answer.send(&mut sent).unwrap();
        let mut socket = &sent[..];
        assert_eq!(Question::receive(&mut socket).unwrap(), question);
        assert_eq!(Answer::receive(&mut socket).unwrap(), answer);
        assert!((0..first).all(|cut| Question::receive(&sent[..cut]).is_err()));
    }
}
