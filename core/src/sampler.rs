//! Chooses the launches to time, for every backend.
//!
//! Each kind of launch has a period, and a launch is timed with one chance in that. The period is the sample's weight,
//! so an estimate is fair however the periods move. Threads may race on them for the same reason.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::{CorrelationId, Direction, Sampling, Timestamp, digest, size_class};

const SLOTS: usize = 1 << 13;
const PROBES: usize = 4;
const MAX_PERIOD: u32 = u16::MAX as u32;
/// Work that lasts this many times `one_in` is always timed, since a sample costs little beside it.
const LONG_NS: f64 = 128_000.0;
/// Replays are all timed until they come faster than one in this time. So is any that lasts as long.
const REPLAY_GAP_NS: u64 = 2_000_000;
const REPLAY_WINDOW_NS: u64 = 250_000_000;
/// A rare kind is timed about this often, or, if there are very many kinds, as often as the second figure allows.
const RARE_GAP_NS: u64 = 5_000_000_000;
const RARE_GAP_FOR_EACH_KIND_NS: u64 = 25_000_000;
/// The mean of all launches follows about this many of the last samples, and that of a kind this many.
const SAMPLES_IN_OVERALL_MEAN: f64 = 1024.0;
const SAMPLES_IN_MEAN: u64 = 8;

/// A kind of launch: those that should take about equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleKey {
    hash: u32,
    is_replay: bool,
}

impl SampleKey {
    /// `handle` is anything that tells kernels apart.
    #[inline]
    pub fn kernel(handle: u64, blocks: u32) -> Self {
        Self::new(handle, blocks.into())
    }

    #[inline]
    pub fn copy(direction: Direction, pageable: bool, bytes: u64) -> Self {
        Self::new(!(direction as u64 * 2 + u64::from(pageable) + 1), bytes)
    }

    #[inline]
    pub fn memset(bytes: u64) -> Self {
        Self::new(u64::MAX, bytes)
    }

    #[inline]
    pub fn replay(graph: u32) -> Self {
        Self { is_replay: true, ..Self::new(1 << 63 | u64::from(graph), 0) }
    }

    #[inline]
    fn new(what: u64, size: u64) -> Self {
        Self { hash: digest([what ^ u64::from(size_class(size)) << 48]) as u32, is_replay: false }
    }

    #[inline]
    fn tag(self) -> u32 {
        self.hash & !MAX_PERIOD
    }
}

/// What is touched only for a sample.
#[derive(Default)]
struct History {
    last_sampled: AtomicU64,
    /// Zero until one has been observed.
    mean_ns: AtomicU64,
    /// The overall rate at its last turn.
    one_in: AtomicU32,
}

pub struct Sampler {
    /// As it was asked for, and as it is now.
    usual_one_in: u32,
    one_in: AtomicU32,
    seed: u64,
    /// A key's tag and its period, or zero. Keys that share a slot only share their rate.
    periods: Box<[AtomicU32]>,
    histories: Box<[History]>,
    kinds: AtomicU64,
    /// Decaying sums of the samples' weights and of their weighted times, as the bits of floats.
    launches: AtomicU64,
    launches_ns: AtomicU64,
    replay_window_began: AtomicU64,
    replays_in_window: AtomicU64,
    replays_in_last_window: AtomicU64,
}

impl Sampler {
    pub fn new(sampling: Sampling, seed: u64) -> Self {
        let one_in = sampling.one_in.clamp(1, MAX_PERIOD);
        Self {
            usual_one_in: one_in,
            one_in: one_in.into(),
            seed: digest([seed]),
            periods: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            histories: (0..SLOTS).map(|_| History::default()).collect(),
            kinds: AtomicU64::new(0),
            launches: AtomicU64::new(0),
            launches_ns: AtomicU64::new(0),
            replay_window_began: AtomicU64::new(0),
            replays_in_window: AtomicU64::new(0),
            replays_in_last_window: AtomicU64::new(0),
        }
    }

    /// The weight of a launch that is to be timed. For any other it writes nothing.
    #[inline]
    pub fn choose(&self, key: SampleKey, launch: CorrelationId, now: Timestamp) -> Option<u32> {
        let (slot, period) = self.find(key);
        if self.draw(launch, period) != 0 {
            return None;
        }
        if let Some(slot) = slot {
            self.adapt(key, slot, period, now);
        }
        Some(period)
    }

    /// Makes the choices for a kind's next launches at once: how many are passed over, and the weight of the one after
    /// them. A plan may be dropped at any time. That launch goes to [`Self::confirm`].
    pub fn plan(&self, key: SampleKey, launch: CorrelationId) -> (u32, u32) {
        let (_, period) = self.find(key);
        let draw = ((digest([!self.seed ^ launch.0]) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        ((draw.ln() / (1.0 - 1.0 / f64::from(period)).ln()) as u32, period)
    }

    /// The weight of a launch whose turn has come, if it is still to be timed. The overall rate may have fallen since.
    pub fn confirm(&self, key: SampleKey, planned: u32, launch: CorrelationId, now: Timestamp) -> Option<u32> {
        let (Some(slot), period) = self.find(key) else { return Some(planned) };
        let one_in = self.one_in.load(Relaxed);
        let before = self.histories[slot].one_in.swap(one_in, Relaxed);
        let thinned = |period: u32| match before {
            0 => period,
            _ => (period * one_in / before).min(self.steady_period(key, slot)).max(period),
        };
        let (weight, period) = (thinned(planned), thinned(period));
        if self.draw(launch, weight) >= planned {
            self.periods[slot].store(key.tag() | period, Relaxed);
            return None;
        }
        self.adapt(key, slot, period, now);
        Some(weight)
    }

    /// A random number below `count`.
    #[inline]
    fn draw(&self, launch: CorrelationId, count: u32) -> u32 {
        ((u64::from(digest([self.seed ^ launch.0]) as u32) * u64::from(count)) >> 32) as u32
    }

    /// Each kind follows at its next turn.
    pub fn set_one_in(&self, one_in: u32) {
        self.one_in.store(one_in.clamp(1, MAX_PERIOD), Relaxed);
    }

    /// Takes the time of a launch that was chosen. Returns whether the kind's plans are now far too sparse.
    pub fn observe(&self, key: SampleKey, weight: u32, duration_ns: u64) -> bool {
        if !key.is_replay {
            let decayed_plus = |sum: &AtomicU64, more: f64| {
                let kept = f64::from_bits(sum.load(Relaxed)) * (1.0 - 1.0 / SAMPLES_IN_OVERALL_MEAN);
                sum.store((kept + more).to_bits(), Relaxed);
            };
            decayed_plus(&self.launches, weight.into());
            decayed_plus(&self.launches_ns, f64::from(weight) * duration_ns as f64);
        }
        let (Some(slot), period) = self.find(key) else { return false };
        let mean_ns = match self.histories[slot].mean_ns.load(Relaxed) {
            0 => duration_ns,
            old => old - old / SAMPLES_IN_MEAN + duration_ns / SAMPLES_IN_MEAN,
        };
        self.histories[slot].mean_ns.store(mean_ns.max(1), Relaxed);
        let steady = self.steady_period(key, slot);
        self.periods[slot].store(key.tag() | period.min(steady), Relaxed);
        steady < period / 2
    }

    /// The key's slot, or a free one, and its period. A key for which there is no room has the plain rate.
    #[inline]
    fn find(&self, key: SampleKey) -> (Option<usize>, u32) {
        for probe in 0..PROBES {
            let slot = (key.hash as usize).wrapping_add(probe) % SLOTS;
            match self.periods[slot].load(Relaxed) {
                0 => return (Some(slot), 1),
                word if word & !MAX_PERIOD == key.tag() => return (Some(slot), word & MAX_PERIOD),
                _ => {}
            }
        }
        (None, self.one_in.load(Relaxed))
    }

    /// A new kind's period doubles with each sample, or grows faster while samples are thinned out. A rare one's shrinks.
    #[cold]
    fn adapt(&self, key: SampleKey, slot: usize, period: u32, now: Timestamp) {
        if key.is_replay {
            self.count_replays(period, now);
        }
        let gap_ns = match self.histories[slot].last_sampled.swap(now.0, Relaxed) {
            0 => {
                self.kinds.fetch_add(1, Relaxed);
                0
            }
            last => now.since(Timestamp(last)),
        };
        let rare_gap_ns = RARE_GAP_NS.max(self.kinds.load(Relaxed) * RARE_GAP_FOR_EACH_KIND_NS);
        let growth = (2 * self.one_in.load(Relaxed) / self.usual_one_in).max(2);
        let wanted =
            (u64::from(period).saturating_mul(rare_gap_ns) / gap_ns.max(rare_gap_ns / u64::from(growth))) as u32;
        self.periods[slot].store(key.tag() | wanted.clamp(1, self.steady_period(key, slot)), Relaxed);
    }

    fn count_replays(&self, weight: u32, now: Timestamp) {
        let age_ns = now.since(Timestamp(self.replay_window_began.load(Relaxed)));
        if age_ns >= REPLAY_WINDOW_NS {
            self.replay_window_began.store(now.0, Relaxed);
            let replays = self.replays_in_window.swap(0, Relaxed);
            self.replays_in_last_window.store(replays.saturating_mul(REPLAY_WINDOW_NS) / age_ns, Relaxed);
        }
        self.replays_in_window.fetch_add(weight.into(), Relaxed);
    }

    fn steady_period(&self, key: SampleKey, slot: usize) -> u32 {
        let mean_ns = self.histories[slot].mean_ns.load(Relaxed) as f64;
        let one_in = f64::from(self.one_in.load(Relaxed));
        let overall_ns = f64::from_bits(self.launches_ns.load(Relaxed)) / f64::from_bits(self.launches.load(Relaxed));
        let period = if one_in == 1.0 {
            1.0
        } else if key.is_replay {
            let replays = self.replays_in_window.load(Relaxed).max(self.replays_in_last_window.load(Relaxed));
            (replays as f64 * REPLAY_GAP_NS as f64 / REPLAY_WINDOW_NS as f64).min(REPLAY_GAP_NS as f64 / mean_ns)
        } else if mean_ns > 0.0 && overall_ns > 0.0 {
            // Half of the samples are spread evenly over the launches, and half over their time.
            (2.0 * one_in / (1.0 + mean_ns / overall_ns)).min(one_in * LONG_NS / mean_ns)
        } else {
            one_in
        };
        (period.round() as u32).clamp(1, MAX_PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Launches each kind so many times in a step. Returns how many of each were timed, and their weights' sum.
    fn run<const N: usize>(steps: u64, step_ns: u64, kinds: [(SampleKey, u64, u64); N]) -> [(u64, u64); N] {
        let sampler = Sampler::new(Sampling::default(), 1);
        let mut timed = [(0, 0); N];
        let mut launch = 0;
        for step in 1..=steps {
            for (&(key, count, duration_ns), (samples, weights)) in kinds.iter().zip(&mut timed) {
                for _ in 0..count {
                    launch += 1;
                    if let Some(weight) = sampler.choose(key, CorrelationId(launch), Timestamp(step * step_ns)) {
                        sampler.observe(key, weight, duration_ns);
                        *samples += 1;
                        *weights += u64::from(weight);
                    }
                }
            }
        }
        timed
    }

    #[test]
    fn about_one_in_128_is_timed_and_long_kernels_more_often() {
        let kinds = [(SampleKey::kernel(1, 1), 195, 2_000), (SampleKey::kernel(2, 1), 5, 200_000)];
        let [(short, short_weights), (long, long_weights)] = run(1280, 10_000_000, kinds);
        assert!((1700..2300).contains(&(short + long)), "{short} and {long}");
        assert!(long > short / 3, "{short} and {long}");
        assert!(short_weights.abs_diff(195 * 1280) < 25_000 && long_weights.abs_diff(5 * 1280) < 700);
    }

    #[test]
    fn rare_and_very_long_kernels_are_timed_all_the_same() {
        let [(rare, _)] = run(600, 1_000_000_000, [(SampleKey::kernel(1, 1), 1, 2_000)]);
        assert!((60..250).contains(&rare), "{rare}");
        assert_eq!(run(500, 20_000_000, [(SampleKey::kernel(1, 1), 1, 20_000_000)]), [(500, 500)]);
    }

    #[test]
    fn plans_give_fair_weights_though_they_are_often_dropped() {
        for one_in in [1, 2, 128] {
            let sampler = Sampler::new(Sampling::one_in(one_in), 1);
            let key = SampleKey::kernel(1, 1);
            let (mut skips, mut weight, mut weights) = (0, 1, 0);
            for launch in 1..=1_000_000 {
                if launch % 100 == 0 {
                    (skips, weight) = sampler.plan(key, CorrelationId(launch + 1_000_000));
                }
                if skips > 0 {
                    skips -= 1;
                } else {
                    weights += sampler.confirm(key, weight, CorrelationId(launch), Timestamp(launch)).unwrap();
                    (skips, weight) = sampler.plan(key, CorrelationId(launch));
                }
            }
            assert!(weight == one_in && weights.abs_diff(1_000_000) <= 3000 * (one_in - 1).isqrt(), "{weights}");
        }
    }

    #[test]
    fn plans_from_before_the_rate_fell_are_thinned_out_and_stay_fair() {
        let sampler = Sampler::new(Sampling::default(), 1);
        let keys = Vec::from_iter((1..=2000).map(|handle| SampleKey::kernel(handle, 1)));
        let mut launches = (1..).map(CorrelationId);
        let mut take_turn = |key| {
            let launch = launches.next().unwrap();
            sampler.confirm(key, sampler.plan(key, launch).1, launch, Timestamp(launch.0))
        };
        for _ in 0..10 {
            assert!(keys.iter().all(|&key| take_turn(key).is_some()));
        }
        sampler.set_one_in(8 * 128);
        let weights = Vec::from_iter(keys.iter().filter_map(|&key| take_turn(key)));
        assert!((200..330).contains(&weights.len()), "{}", weights.len());
        assert!(weights.iter().sum::<u32>().abs_diff(2000 * 128) < 400 * 128);
        assert!(keys.iter().all(|&key| take_turn(key) == Some(8 * 128)));
    }

    #[test]
    fn replays_are_all_timed_up_to_a_rate() {
        assert_eq!(run(1000, 3_000_000, [(SampleKey::replay(1), 1, 50_000)]), [(1000, 1000)]);
        let [(timed, _)] = run(100_000, 100_000, [(SampleKey::replay(1), 1, 50_000)]);
        assert!((4_000..6_500).contains(&timed), "{timed} in ten seconds");
    }
}
