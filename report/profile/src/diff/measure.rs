//! How much a part of a profile grew, and whether chance explains that. The flame graph's page has the same
//! arithmetic in `figures.js`.

use perfpipe_common::EventIndex;
use perfpipe_common::event_names::HEAP;
use perfpipe_engine::FrameId;

use crate::off_cpu::OFF_CPU_MODULE;
use crate::{Profile, Weight, folded, percent};

/// A table has hundreds of rows, so at two standard errors some would always pass by chance.
pub const STANDARD_ERRORS: f64 = 3.0;

/// A block of this many bytes is counted, and not sampled. So one sample of a huge block is no sign of chance.
const HEAP_GRAIN: f64 = 16384.0;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The event count itself, for two runs that did the same work.
    Cost,
    /// Its share of its own profile.
    Share,
}

/// In points of percent: for a cost, of the baseline's total.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// Negative if it shrank.
    pub points: f64,
    /// How far it may move by chance.
    pub margin: f64,
}

impl Growth {
    /// Whether chance could explain it.
    pub fn is_noise(self) -> bool {
        self.points.abs() <= self.margin
    }
}

impl Measure {
    /// Each pair is before, and then after. `grain` is that of [`grain`].
    pub fn growth(self, weights: [Weight; 2], totals: [Weight; 2], grain: Option<f64>) -> Growth {
        let (points, variance) = match self {
            Measure::Cost => of_cost(weights, totals, grain),
            Measure::Share => of_share(weights, totals),
        };
        Growth { points, margin: STANDARD_ERRORS * variance.max(0.0).sqrt() }
    }
}

/// What a sample that fell by chance stands for, if not all did. Waits are measured, and an event with a period of 1
/// is counted, so those have none.
pub fn grain(profiles: [&Profile; 2], events: [EventIndex; 2]) -> Option<f64> {
    let of_side = |side: usize| {
        let (profile, event) = (profiles[side], &profiles[side].events[events[side].0 as usize]);
        if event.total.samples == event.total.period && event.name != folded::EVENT {
            return Some(0.0);
        }
        if HEAP.contains(&event.name.as_str()) {
            return Some(HEAP_GRAIN);
        }
        let is_off_cpu = |frame: &FrameId| profile.module_name(profile.frame(*frame)) == OFF_CPU_MODULE;
        let sampled = profile.stacks().filter(|(stack, chain)| {
            profile.context(stack.context).event == events[side] && !chain.iter().any(is_off_cpu)
        });
        let has_waits = profile.modules.iter().any(|module| module.name == OFF_CPU_MODULE);
        has_waits.then(|| mean_period(crate::sum(sampled.map(|(stack, _)| stack.weight))))
    };
    Some(of_side(0)?.max(of_side(1)?))
}

/// The number of samples is a Poisson count. So if the cost is the same in both runs, the variance of each
/// run's estimate is that cost times the period of a sample.
fn of_cost(weights: [Weight; 2], totals: [Weight; 2], grain: Option<f64>) -> (f64, f64) {
    let point = totals[0].period.max(1) as f64 / 100.0;
    let [before, after] = weights.map(|weight| weight.period as f64 / point);
    // A row with few samples, or none, says little of the period that it was sampled at.
    let period =
        |side: usize| grain.unwrap_or(mean_period(weights[side]).max(mean_period(totals[side]))) / point;
    (after - before, (before + after) / 2.0 * (period(0) + period(1)))
}

/// A two-proportion z-test.
fn of_share(weights: [Weight; 2], totals: [Weight; 2]) -> (f64, f64) {
    let shares = [0, 1].map(|side| percent(weights[side].period, totals[side].period));
    let [before, after] = totals.map(|total| total.samples.max(1) as f64);
    let pooled = (shares[0] * before + shares[1] * after) / (before + after);
    (shares[1] - shares[0], pooled * (100.0 - pooled) * (1.0 / before + 1.0 / after))
}

pub(super) fn mean_period(weight: Weight) -> f64 {
    weight.period as f64 / weight.samples.max(1) as f64
}

#[test]
fn equal_costs_are_noise_at_any_two_rates() {
    let mut random = fastrand::Rng::with_seed(1);
    for periods in [[1000, 1000], [4000, 1000], [1000, 50_000]] {
        let mut draw = |period: u64| {
            let samples = (0..2000).filter(|_| random.u64(..period * 2000) < 200_000).count() as u64;
            Weight { samples, period: samples * period }
        };
        let totals = periods.map(|period| Weight { samples: 10_000_000 / period, period: 10_000_000 });
        let false_alarms = (0..300)
            .filter(|_| !Measure::Cost.growth(periods.map(&mut draw), totals, None).is_noise())
            .count();
        assert!(false_alarms <= 4, "{periods:?}: {false_alarms}");
    }
}
