//! Reads the code that a CPU ran, through the maps that its thread had then.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use perfpipe_common::abi::CpuMode;
use perfpipe_common::{Pid, Tid, Timestamp, VirtAddr};
use perfpipe_coresight::{Owner, Program};
use perfpipe_engine::model::{MachineId, Mapping, Model, Moment, SpaceId, ThreadState};
use perfpipe_engine::{Code, Library};
use perfpipe_symbols::{Bytes, LinkAddr};
use smallvec::SmallVec;

const PAGE_SIZE: u64 = 4096;
const CACHED_PAGES: usize = 2048;

/// The binaries' code, which all workers share.
pub struct Images<'a> {
    pub model: &'a Model,
    library: &'a Library,
    code: Vec<OnceLock<(Option<Bytes>, Code)>>,
}

impl<'a> Images<'a> {
    pub fn new(model: &'a Model, library: &'a Library) -> Images<'a> {
        Images { model, library, code: model.binaries().iter().map(|_| OnceLock::new()).collect() }
    }

    /// From `address` on, to the end of its page at most.
    pub fn read(&self, mapping: &Mapping, address: VirtAddr) -> Result<Vec<u8>> {
        let (model, binary, offset) = (self.model, mapping.binary, mapping.offset_of(address));
        let open = || (self.library.plain_code(model, binary), self.library.code_of(model, binary));
        let length = (PAGE_SIZE - address.0 % PAGE_SIZE).min(mapping.end.0.saturating_sub(address.0));
        let mut bytes = match self.code[binary.0 as usize].get_or_init(open) {
            (Some(plain), _) => plain.iter().skip(offset.0 as usize).take(length as usize).copied().collect(),
            (None, code) => {
                let start = code
                    .address_at(offset)
                    .context("the file that was found has no code there; is it the one that ran?")?;
                code.read(start..LinkAddr(start.0.saturating_add(length)))?.code.bytes
            }
        };
        bytes.truncate(length as usize);
        Ok(bytes)
    }
}

/// Where addresses are looked up, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Spaces {
    user: SpaceId,
    kernel: SpaceId,
    /// Moments within a stretch are known only roughly. These are the maps before an exec in it or, where the
    /// trace has times, those at its end.
    other: SpaceId,
}

#[derive(Clone, Debug, Default)]
struct Page {
    key: (Spaces, u64),
    /// The addresses whose bytes are there.
    filled: SmallVec<[Range<u64>; 2]>,
}

/// When a stretch was written, and for whom.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: Moment,
    /// That of its AUX record.
    pub end: Moment,
    /// The thread, unless the trace itself says.
    pub tid: Tid,
}

/// One worker's view of the traced program.
pub struct Memory<'a> {
    images: &'a Images<'a>,
    has_own_times: bool,
    span: Span,
    owner: Owner,
    moment: Moment,
    pub thread: ThreadState,
    spaces: Spaces,
    pages: Vec<Page>,
    bytes: Vec<u8>,
    /// The addresses that were read last, and where their page is in `bytes`.
    recent: (Range<u64>, usize),
}

impl<'a> Memory<'a> {
    pub fn new(images: &'a Images<'a>, has_own_times: bool) -> Memory<'a> {
        Memory {
            images,
            has_own_times,
            span: Span::default(),
            owner: Owner::default(),
            moment: Moment::FIRST,
            thread: images.model.thread_at(MachineId::Host, Pid(0), Tid(0), Moment::FIRST),
            spaces: Spaces::default(),
            pages: vec![Page::default(); CACHED_PAGES],
            bytes: vec![0; CACHED_PAGES * PAGE_SIZE as usize],
            recent: (0..0, 0),
        }
    }

    pub fn enter(&mut self, span: Span) {
        (self.span, self.moment) = (span, span.end);
        self.find_thread();
    }

    /// A tid that its machine does not know stands for that machine's idle thread.
    fn find_thread(&mut self) {
        let (model, machine) =
            (self.images.model, if self.owner.is_guest { MachineId::DEFAULT_GUEST } else { MachineId::Host });
        let tid = self.owner.tid.unwrap_or(self.span.tid);
        let at = |moment| model.thread_at(machine, Pid::NONE, tid, moment);
        let (now, at_end) = (at(self.moment), at(self.span.end));
        self.thread = match (now.id, at_end.id) {
            (Some(_), _) => now,
            (None, Some(_)) => ThreadState { valid: now.valid, ..at_end.clone() },
            (None, None) => {
                ThreadState { valid: now.valid, ..model.thread_at(machine, Pid(0), Tid(0), self.moment) }
            }
        };
        let other = match at(self.span.start).user {
            _ if self.has_own_times => at_end.user.current,
            at_start if at_start.before_exec != at_end.user.before_exec => at_end.user.before_exec,
            _ => SpaceId::EMPTY,
        };
        self.spaces = Spaces { user: self.thread.user.current, kernel: self.thread.kernel, other };
        self.recent.0 = 0..0;
    }

    pub fn mapping(&self, address: VirtAddr) -> Option<Mapping> {
        let Spaces { user, kernel, other } = self.spaces;
        let spaces = if self.is_kernel(address) { [kernel, SpaceId::EMPTY] } else { [user, other] };
        spaces.into_iter().find_map(|space| self.images.model.code_at(space, address, false))
    }

    /// A kernel that hid its addresses from the recorder is mapped from 0.
    #[inline]
    fn is_kernel(&self, address: VirtAddr) -> bool {
        address.0 >> 63 == 1
            || self.images.model.mapping(self.spaces.kernel, address).is_some_and(|map| map.start.0 != 0)
    }

    #[inline]
    pub fn mode(&self, address: VirtAddr, is_guest: bool) -> CpuMode {
        match (is_guest, self.is_kernel(address)) {
            (false, false) => CpuMode::User,
            (false, true) => CpuMode::Kernel,
            (true, false) => CpuMode::GuestUser,
            (true, true) => CpuMode::GuestKernel,
        }
    }

    /// The time for a sample, by which its reader finds the same maps.
    #[inline]
    pub fn time(&self, address: VirtAddr) -> Timestamp {
        let is_in = |space| self.images.model.mapping(space, address).is_some();
        let is_before_exec = !self.has_own_times && is_in(self.spaces.other) && !is_in(self.spaces.user);
        if is_before_exec { self.span.start.time } else { self.moment.time }
    }

    /// Makes `recent` hold the address, if there is code.
    #[inline(never)]
    fn fetch(&mut self, address: u64) -> Option<()> {
        // The kernel's pages are the same for every process.
        let spaces = if address >> 63 == 1 {
            Spaces { kernel: self.spaces.kernel, ..Spaces::default() }
        } else {
            self.spaces
        };
        let key = (spaces, address / PAGE_SIZE);
        let slot = (key.1 as usize).wrapping_add(613 * spaces.user.0 as usize) % CACHED_PAGES;
        let base = slot * PAGE_SIZE as usize;
        if self.pages[slot].key != key {
            self.pages[slot] = Page { key, filled: SmallVec::new() };
        }
        if let Some(filled) = self.pages[slot].filled.iter().find(|filled| filled.contains(&address)) {
            self.recent = (filled.clone(), base);
            return Some(());
        }
        self.recent.0 = 0..0;
        let bytes = self
            .images
            .read(&self.mapping(VirtAddr(address))?, VirtAddr(address))
            .ok()
            .filter(|bytes| !bytes.is_empty())?;
        self.bytes[base + (address % PAGE_SIZE) as usize..][..bytes.len()].copy_from_slice(&bytes);
        let (filled, new) = (&mut self.pages[slot].filled, address..address.checked_add(bytes.len() as u64)?);
        filled.retain(|old| old.end != new.end);
        filled.push(new.clone());
        self.recent = (new, base);
        Some(())
    }

    /// A short Thumb instruction may be the last of its section, and the decoder asks for a whole word anyway.
    #[inline(never)]
    fn read_slowly(&mut self, address: u64, into: &mut [u8]) -> usize {
        for (position, (address, byte)) in
            (0..).map(|step| address.wrapping_add(step)).zip(into.iter_mut()).enumerate()
        {
            let is_there = self.recent.0.contains(&address) || self.fetch(address).is_some();
            if !is_there && position < 2 {
                return position;
            }
            *byte = if is_there { self.bytes[self.recent.1 + (address % PAGE_SIZE) as usize] } else { 0 };
        }
        into.len()
    }
}

impl Program for Memory<'_> {
    fn switch_to(&mut self, owner: Owner) {
        if std::mem::replace(&mut self.owner, owner) != owner {
            self.find_thread();
        }
    }

    #[inline]
    fn advance_to(&mut self, time: Timestamp) {
        if self.has_own_times {
            self.moment = Moment::end_of(time);
            if !self.thread.valid.contains(&self.moment) {
                self.find_thread();
            }
        }
    }

    #[inline(always)]
    fn read(&mut self, VirtAddr(address): VirtAddr, into: &mut [u8]) -> usize {
        if !self.recent.0.contains(&address) && self.fetch(address).is_none() {
            return 0;
        }
        let source = &self.bytes[self.recent.1 + (address % PAGE_SIZE) as usize..];
        match (<&mut [u8; 4]>::try_from(&mut *into), source.first_chunk()) {
            (Ok(word), Some(source)) if self.recent.0.end - address >= 4 => *word = *source,
            _ => return self.read_slowly(address, into),
        }
        4
    }
}
