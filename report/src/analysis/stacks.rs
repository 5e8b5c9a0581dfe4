//! Gives each distinct callchain a number, so that an event carries four bytes in its place.

use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::text::printable;

use crate::interner::Interner;
use crate::model::Model;
use crate::resolve::{AddressCache, Hit, Library, Place, Walker};
use crate::workers::lock;

/// It depends on which worker came first, so it must not decide any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackId(u32);

impl StackId {
    pub const EMPTY: StackId = StackId(0);
}

/// A named address of a callchain.
#[derive(Clone, Debug)]
pub struct Site {
    pub place: Place,
    /// The function, and how far into it the address is.
    pub function: Option<(String, u64)>,
    /// What was inlined there, innermost first.
    pub inlined: Vec<String>,
    /// The binary's path.
    pub binary: Option<String>,
}

impl Site {
    pub fn new(place: Place, model: &Model, library: &Library) -> Site {
        let located = place.binary.zip(library.locate(model, place));
        let function = located.map(|(binary, (symbol, into))| (library.name(binary, symbol), into));
        Site {
            place,
            function: function.or(place.marker().map(|name| (name.to_owned(), 0))),
            inlined: library
                .source(model, place, true, false)
                .inlined
                .into_iter()
                .map(|(name, _)| name)
                .collect(),
            binary: place
                .binary
                .map(|binary| printable(&model.binaries()[binary.0 as usize].path).into_owned()),
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.function.as_ref().map(|(name, _)| name.as_str())
    }

    pub fn is_kernel(&self) -> bool {
        self.place.mode == CpuMode::Kernel
    }
}

/// All the callchains so far.
#[derive(Debug)]
pub struct Stacks {
    numbers: HashMap<Place, u32>,
    sites: Vec<Site>,
    chains: Interner<Box<[u32]>>,
}

impl Default for Stacks {
    fn default() -> Stacks {
        let mut chains = Interner::default();
        chains.intern(Box::default());
        Stacks { numbers: HashMap::default(), sites: Vec::new(), chains }
    }
}

impl Stacks {
    /// From the leaf outward.
    pub fn sites(
        &self,
        stack: StackId,
    ) -> impl DoubleEndedIterator<Item = &Site> + ExactSizeIterator + Clone {
        self.chains.values()[stack.0 as usize].iter().map(|&site| &self.sites[site as usize])
    }
}

/// One worker's way to the numbers. It takes the lock only for what it has not met.
#[derive(Debug, Default)]
pub struct StackCache {
    pub walker: Walker,
    sites: AddressCache,
    known: HashMap<Box<[u32]>, StackId>,
    chain: Vec<u32>,
}

impl StackCache {
    #[inline]
    pub fn number(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        stacks: &Mutex<Stacks>,
    ) -> StackId {
        let model = &hit.index.model;
        self.chain.clear();
        self.walker.walk(hit, library, limit, |code| {
            self.chain.push(self.sites.get(code, model, |place| {
                // Naming may load a binary, which the other workers must not wait for.
                let site = Site::new(place, model, library);
                add_site(lock(stacks), site)
            }));
        });
        if let Some(&known) = self.known.get(self.chain.as_slice()) {
            return known;
        }
        let id = StackId(lock(stacks).chains.intern(self.chain.as_slice().into()));
        self.known.insert(self.chain.as_slice().into(), id);
        id
    }
}

fn add_site(mut stacks: MutexGuard<'_, Stacks>, site: Site) -> u32 {
    let Stacks { numbers, sites, .. } = &mut *stacks;
    *numbers.entry(site.place).or_insert_with(|| {
        sites.push(site);
        sites.len() as u32 - 1
    })
}
