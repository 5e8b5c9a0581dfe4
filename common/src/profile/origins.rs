//! Which samples a profile holds, so that none is counted twice.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

const WHOLE: u64 = 1 << 32;
const MOST_SLICES: u64 = 1 << 20;

/// Stands for a recording, together with the labels and filters that it was read with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(pub u128);

impl Fingerprint {
    /// The same on every machine and in every version.
    #[inline]
    pub fn of(bytes: &[u8]) -> Fingerprint {
        Fingerprint(XxHash3_128::oneshot(bytes))
    }

    /// That of this, changed by `bytes`.
    #[must_use]
    pub fn with(self, bytes: &[u8]) -> Fingerprint {
        Fingerprint::of(&[&self.0.to_le_bytes(), bytes].concat())
    }

    /// That of the same recording, read in another way. The upper half stays the recording's.
    #[must_use]
    pub fn varied(self, how: &str) -> Fingerprint {
        self.with(how.as_bytes()).akin_to(self)
    }

    /// This, with the upper half of `recording`. A sum warns of different ones that have it in common.
    #[must_use]
    pub fn akin_to(self, recording: Fingerprint) -> Fingerprint {
        Fingerprint(recording.0 >> 64 << 64 | self.0 >> 64)
    }

    /// The order does not matter.
    #[inline]
    pub fn include(&mut self, other: Fingerprint) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// The samples whose own fingerprints begin with 32 bits in this range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    start: u64,
    end: u64,
}

impl Default for Shard {
    fn default() -> Shard {
        Shard { start: 0, end: WHOLE }
    }
}

impl Shard {
    /// Whether the sample with this fingerprint falls to the slice.
    #[inline]
    pub fn holds(&self, sample: Fingerprint) -> bool {
        (self.start..self.end).contains(&((sample.0 >> 96) as u64))
    }

    /// It takes what belongs to no one sample, such as the count of those that were lost.
    pub fn is_first(&self) -> bool {
        self.start == 0
    }

    /// Whether it holds every sample.
    pub fn is_whole(&self) -> bool {
        *self == Shard::default()
    }

    pub(super) fn is_sound(&self) -> bool {
        self.start < self.end && self.end <= WHOLE
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Shard, String> {
        let parse = || {
            let (number, count) = text.split_once('/')?;
            let (number, count): (u64, u64) = (number.trim().parse().ok()?, count.trim().parse().ok()?);
            ((1..=count).contains(&number) && count <= MOST_SLICES)
                .then(|| Shard { start: (number - 1) * WHOLE / count, end: number * WHOLE / count })
        };
        parse().ok_or_else(|| format!("write K/N, with K from 1 to N and N up to {MOST_SLICES}"))
    }
}

/// Samples that went into a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    /// Tells the recording from others, whatever its name.
    pub recording: Fingerprint,
    /// Which of its samples were taken.
    pub slice: Shard,
}

impl Origin {
    /// Sorts them, and joins the slices that meet.
    pub(super) fn tidy(origins: &mut Vec<Origin>) {
        origins.sort_unstable();
        origins.dedup_by(|next, kept| {
            let meets = next.recording == kept.recording && next.slice.start == kept.slice.end;
            kept.slice.end = if meets { next.slice.end } else { kept.slice.end };
            meets
        });
    }

    /// For the origins of a sum.
    pub fn warnings(origins: &[Origin]) -> Vec<String> {
        let recordings = origins.chunk_by(|one, other| one.recording.0 >> 64 == other.recording.0 >> 64);
        let overlap = |alike: &&[Origin]| {
            let mut slices: Vec<Shard> = alike.iter().map(|origin| origin.slice).collect();
            slices.sort_unstable();
            slices.windows(2).any(|pair| pair[1].start < pair[0].end)
        };
        let repeated = recordings.filter(overlap).count();
        let twice = format!(
            "the same samples may count twice, because recordings were added again under other labels or filters, or as cut or converted copies (recordings: {repeated})"
        );
        Self::about_missing_slices(origins).into_iter().chain((repeated > 0).then_some(twice)).collect()
    }

    fn about_missing_slices(origins: &[Origin]) -> Option<String> {
        let recordings = origins.chunk_by(|one, other| one.recording == other.recording);
        let held =
            recordings.map(|parts| parts.iter().map(|part| part.slice.end - part.slice.start).sum::<u64>());
        let partial: Vec<u64> = held.filter(|&held| held < WHOLE).collect();
        let percent = 100.0 * partial.iter().sum::<u64>() as f64 / (WHOLE as f64 * partial.len() as f64);
        let which = if partial.len() == 1 {
            "1 recording".to_owned()
        } else {
            format!("{} recordings", partial.len())
        };
        (!partial.is_empty())
            .then(|| format!("it holds only {percent:.1}% of {which}: merge it with the other shards"))
    }
}

/// The origins so far, each with the input `T` that brought it.
#[derive(Debug)]
pub struct Ledger<T>(BTreeMap<(Fingerprint, u64), (u64, T)>);

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Ledger(BTreeMap::new())
    }
}

impl<T: Copy> Ledger<T> {
    /// The error is an earlier input that has some of the same samples.
    pub fn enter(&mut self, origins: &[Origin], input: T) -> Result<(), T> {
        for &Origin { recording, slice } in origins {
            match self.0.range((recording, 0)..(recording, slice.end)).next_back() {
                Some((_, &(end, earlier))) if end > slice.start => return Err(earlier),
                _ => self.0.insert((recording, slice.start), (slice.end, input)),
            };
        }
        Ok(())
    }
}
