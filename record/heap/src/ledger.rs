//! Which sampled blocks were live when all processes together had the most, and which were never freed.

use std::collections::VecDeque;

use foldhash::HashMap;
use perfpipe_common::VirtAddr;

use crate::channel::LifeId;

/// A small block that stands for many bytes would make a peak of its own for the moment that it lives. So it counts
/// only with its own size until this many later ones have been sampled.
const YOUTH: usize = 2;
const NEVER: u64 = u64::MAX;

/// Follows blocks, each of which has an `S` to say where it was allocated. Its time is a count of changes.
#[derive(Debug)]
pub struct Ledger<S> {
    lives: HashMap<LifeId, Life<S>>,
    now: u64,
    live: u64,
    peak: u64,
    peak_at: u64,
    /// Those that were live at the peak, and have been freed since.
    freed: Vec<Block<S>>,
    young: VecDeque<(LifeId, VirtAddr, u64)>,
}

#[derive(Debug)]
struct Life<S> {
    blocks: HashMap<VirtAddr, Block<S>>,
    live: u64,
    most: u64,
    ended_at: u64,
}

#[derive(Debug)]
struct Block<S> {
    site: S,
    size: u64,
    weight: u64,
    born_at: u64,
    grown_at: u64,
}

/// A block's part in the two results, in bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct Tallied<S> {
    /// Where it was allocated.
    pub site: S,
    /// 0 unless it was live at the peak.
    pub at_peak: u64,
    /// 0 if it was freed.
    pub leaked: u64,
}

impl<S> Default for Ledger<S> {
    fn default() -> Self {
        let (lives, freed, young) = Default::default();
        Ledger { lives, now: 0, live: 0, peak: 0, peak_at: 0, freed, young }
    }
}

impl<S> Block<S> {
    fn bytes_at(&self, time: u64) -> u64 {
        match time {
            _ if time >= self.grown_at => self.weight,
            _ if time >= self.born_at => self.size.min(self.weight),
            _ => 0,
        }
    }
}

impl<S> Ledger<S> {
    /// `weight` is the bytes that the block stands for.
    pub fn allocate(&mut self, id: LifeId, address: VirtAddr, [size, weight]: [u64; 2], site: S) {
        // Its address may have been freed by a way that the sampler does not see.
        self.free(id, address);
        self.now += 1;
        let life = self.lives.entry(id).or_insert_with(|| Life {
            blocks: HashMap::default(),
            live: 0,
            most: 0,
            ended_at: NEVER,
        });
        life.blocks.insert(address, Block { site, size, weight, born_at: self.now, grown_at: NEVER });
        self.grow(id, size.min(weight));
        self.young.push_back((id, address, self.now));
        let Some((id, address, born_at)) =
            (self.young.len() > YOUTH).then(|| self.young.pop_front()).flatten()
        else {
            return;
        };
        let block = self.lives.get_mut(&id).and_then(|life| life.blocks.get_mut(&address));
        if let Some(block) = block.filter(|block| block.born_at == born_at) {
            let rest = block.weight.saturating_sub(block.size);
            block.grown_at = self.now;
            self.grow(id, rest);
        }
    }

    fn grow(&mut self, id: LifeId, bytes: u64) {
        let Some(life) = self.lives.get_mut(&id).filter(|life| life.ended_at == NEVER) else { return };
        (life.live, self.live) = (life.live.saturating_add(bytes), self.live.saturating_add(bytes));
        life.most = life.most.max(life.live);
        if self.live > self.peak {
            (self.peak, self.peak_at) = (self.live, self.now);
            self.freed.clear();
        }
    }

    /// A block that it does not know is one that a child has inherited.
    pub fn free(&mut self, id: LifeId, address: VirtAddr) {
        let Some(life) = self.lives.get_mut(&id) else { return };
        let Some(block) = life.blocks.remove(&address) else { return };
        if life.ended_at == NEVER {
            let bytes = block.bytes_at(self.now);
            (life.live, self.live) = (life.live.saturating_sub(bytes), self.live.saturating_sub(bytes));
        }
        self.freed.extend((block.born_at <= self.peak_at && self.peak_at < life.ended_at).then_some(block));
    }

    /// A process can still free blocks while it exits. Gives the most bytes that it had.
    pub fn end(&mut self, id: LifeId) -> u64 {
        let Some(life) = self.lives.get_mut(&id) else { return 0 };
        self.now += 1;
        self.live = self.live.saturating_sub(std::mem::take(&mut life.live));
        life.ended_at = life.ended_at.min(self.now);
        life.most
    }

    /// Every block that has a part in either result, in the order of their allocation.
    pub fn finish(self) -> Vec<Tallied<S>> {
        let peak_at = self.peak_at;
        let tally = |block: Block<S>, was_running: bool, is_leaked: bool| {
            let (at_peak, leaked) =
                (block.bytes_at(peak_at) * u64::from(was_running), block.weight * u64::from(is_leaked));
            (block.born_at, Tallied { site: block.site, at_peak, leaked })
        };
        let kept = self.lives.into_values().flat_map(|life| {
            life.blocks.into_values().map(move |block| tally(block, peak_at < life.ended_at, true))
        });
        let mut all =
            Vec::from_iter(self.freed.into_iter().map(|block| tally(block, true, false)).chain(kept));
        all.sort_unstable_by_key(|(born_at, _)| *born_at);
        all.into_iter().map(|(_, tallied)| tallied).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: LifeId = LifeId(1);

    fn results(ledger: Ledger<&str>) -> Vec<(&str, u64, u64)> {
        ledger.finish().into_iter().map(|it| (it.site, it.at_peak, it.leaked)).collect()
    }

    #[test]
    fn the_peak_is_one_moment_of_all_processes() {
        let mut ledger = Ledger::default();
        ledger.allocate(FIRST, VirtAddr(1), [50, 50], "early");
        ledger.end(FIRST);
        ledger.allocate(LifeId(2), VirtAddr(1), [30, 30], "kept");
        ledger.allocate(LifeId(3), VirtAddr(1), [40, 40], "freed");
        ledger.free(LifeId(3), VirtAddr(1));
        ledger.free(LifeId(4), VirtAddr(1));
        ledger.allocate(LifeId(2), VirtAddr(2), [10, 10], "late");
        assert_eq!(results(ledger), [("early", 0, 50), ("kept", 30, 30), ("freed", 40, 0), ("late", 0, 10)]);
    }

    #[test]
    fn a_fleeting_block_makes_no_peak_with_its_weight() {
        let mut ledger = Ledger::default();
        ledger.allocate(FIRST, VirtAddr(1), [8, 1000], "kept");
        for _ in 0..9 {
            ledger.allocate(FIRST, VirtAddr(2), [8, 1_000_000], "churn");
            ledger.free(FIRST, VirtAddr(2));
        }
        assert_eq!(ledger.end(FIRST), 1008);
        assert_eq!(results(ledger), [("kept", 1000, 1000), ("churn", 8, 0)]);
    }
}
