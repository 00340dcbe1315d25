//! Estimates the time of one kernel, or of one kind of copy, from a sample of its launches.
//!
//! Launches of about one size make a *stratum*. Its time is that of its timed launches, plus their weighted mean for
//! each of the others. All that is kept are sums, so memory does not grow with the launches.

use gputrace_core::{OpKind, Timed, Unsampled, size_class};

/// A launch that was sure to be timed stands for no other, so it decides the mean only where there is nothing else.
const LEAST_WEIGHT: f64 = 0.001;
/// Among `n` samples, about so many in `n` may have been missed that lie as far above the mean as the longest one, or as the
/// mean lies above zero. Without this, skewed times have errors that are too small just when they matter.
const MISSED_OUTLIERS: f64 = 3.0;

/// Which stratum a launch is in. The default is that of an unknown size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(u8);

impl Size {
    #[inline]
    pub fn of_op(kind: OpKind) -> Self {
        let bytes = match kind {
            OpKind::Memcpy(copy) => copy.bytes,
            OpKind::Memset { bytes, .. } => bytes,
            OpKind::Kernel(_) | OpKind::Graph => 0,
        };
        Self::of_launch(Unsampled::like(kind, None), Some(bytes))
    }

    #[inline]
    pub fn of_launch(work: Unsampled, bytes: Option<u64>) -> Self {
        Self(size_class(match work {
            Unsampled::Kernel { blocks } => blocks.into(),
            Unsampled::Memcpy { .. } | Unsampled::Memset => bytes.unwrap_or(0),
            Unsampled::Replay { .. } => 0,
        }))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stratum {
    unsampled: u64,
    samples: u64,
    timed_ns: u64,
    longest_ns: u64,
    timer_error_ns: u64,
    sum_of_squares: f64,
    /// Sums of `v`, `v·t`, `v²`, `v²·t` and `v²·t²`, for a time `t` that stands for `v` other launches.
    weighted: [f64; 5],
}

/// What is expected of one launch that was not timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expected {
    pub mean_ns: f64,
    /// How far one launch usually is from the mean.
    pub spread_ns: f64,
    /// Of the mean.
    pub error: Error,
}

/// The truth is within their sum about 19 times in 20.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Error {
    /// From which launches were chosen. Those of different strata partly cancel.
    pub random_ns: f64,
    /// From how they were timed. These add up.
    pub timer_ns: f64,
}

impl Error {
    /// For parts that were sampled apart.
    pub fn plus(self, other: Self) -> Self {
        Self { random_ns: self.random_ns.hypot(other.random_ns), timer_ns: self.timer_ns + other.timer_ns }
    }

    pub fn total_ns(self) -> u64 {
        (self.random_ns + self.timer_ns).ceil() as u64
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub count: u64,
    /// With none, the time is unknown, and the two figures below are zero.
    pub samples: u64,
    pub total_ns: u64,
    /// The part of that which was not timed.
    pub unsampled_ns: u64,
    pub error: Error,
}

impl Estimate {
    pub fn known_ns(self) -> Option<u64> {
        (self.samples > 0).then_some(self.total_ns)
    }

    pub fn error_ns(self) -> Option<u64> {
        (self.samples > 0).then(|| self.error.total_ns())
    }
}

impl Stratum {
    #[inline]
    pub fn add_timed(&mut self, ns: u64, timed: Timed) {
        self.samples += 1;
        self.timed_ns = self.timed_ns.saturating_add(ns);
        self.longest_ns = self.longest_ns.max(ns);
        self.timer_error_ns += u64::from(timed.timer_error_ns);
        let t = ns as f64;
        let v = f64::from(timed.weight - 1) + LEAST_WEIGHT;
        self.sum_of_squares += t * t;
        for (sum, more) in self.weighted.iter_mut().zip([v, v * t, v * v, v * v * t, v * v * t * t]) {
            *sum += more;
        }
    }

    #[inline]
    pub fn add_unsampled(&mut self) {
        self.unsampled += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.samples + self.unsampled == 0
    }

    fn merge(&mut self, other: &Self) {
        self.unsampled += other.unsampled;
        self.samples += other.samples;
        self.timed_ns = self.timed_ns.saturating_add(other.timed_ns);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.timer_error_ns += other.timer_error_ns;
        self.sum_of_squares += other.sum_of_squares;
        for (sum, more) in self.weighted.iter_mut().zip(other.weighted) {
            *sum += more;
        }
    }

    /// For so many launches. It must have a sample.
    fn expected(&self, launches: u64) -> Expected {
        let [v, vt, vv, vvt, vvtt] = self.weighted;
        let samples = self.samples as f64;
        let mean_ns = vt / v;
        // Where a few samples have nearly all the weight, the others show the spread better.
        let weighted = (vvtt - 2.0 * mean_ns * vvt) / vv + mean_ns * mean_ns;
        let plain = (self.sum_of_squares - (self.timed_ns as f64).powi(2) / samples) / (samples - 1.0).max(1.0);
        let spread_ns = weighted.max(plain).max(0.0).sqrt();
        let effective_samples = v * v / vv;
        let standard_error = spread_ns * (1.0 / effective_samples + 1.0 / launches.max(1) as f64).sqrt();
        let student = 2.0 + 4.0 / samples;
        let missed =
            MISSED_OUTLIERS * (1.0 + 1.0 / samples) * (self.longest_ns as f64 - mean_ns).max(mean_ns) / samples;
        let error =
            Error { random_ns: student * standard_error + missed, timer_ns: self.timer_error_ns as f64 / samples };
        Expected { mean_ns, spread_ns, error }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Estimator(Vec<(Size, Stratum)>);

impl Estimator {
    pub fn add(&mut self, size: Size, stratum: &Stratum) {
        match self.0.binary_search_by_key(&size, |&(size, _)| size) {
            Ok(at) => self.0[at].1.merge(stratum),
            Err(at) => self.0.insert(at, (size, *stratum)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (size, stratum) in &other.0 {
            self.add(*size, stratum);
        }
    }

    /// `None` if no launch of any size was timed.
    pub fn expected(&self, size: Size) -> Option<Expected> {
        let launches = self.0.iter().find(|(own, _)| *own == size).map_or(1, |(_, stratum)| stratum.unsampled);
        let sampled = self.0.iter().filter(|(_, stratum)| stratum.samples > 0);
        let (nearest, stratum) = sampled.min_by_key(|(other, _)| other.0.abs_diff(size.0))?;
        let like = stratum.expected(launches);
        // A launch of another size takes anything from as long to longer in proportion. Four classes make a doubling.
        let are_known = size.min(*nearest) > Size::default();
        let ratio = if are_known { ((f64::from(size.0) - f64::from(nearest.0)) / 4.0).exp2() } else { 1.0 };
        let doubt_ns = like.mean_ns * (ratio.max(1.0) - ratio.sqrt());
        let error = Error { random_ns: like.error.random_ns * ratio.max(1.0) + doubt_ns, ..like.error };
        Some(Expected { mean_ns: like.mean_ns * ratio.sqrt(), spread_ns: like.spread_ns + doubt_ns, error })
    }

    pub fn estimate(&self) -> Estimate {
        let mut all = Estimate::default();
        let mut unsampled_ns = 0.0;
        for (size, stratum) in &self.0 {
            all.count += stratum.samples + stratum.unsampled;
            all.samples += stratum.samples;
            all.total_ns = all.total_ns.saturating_add(stratum.timed_ns);
            all.error.timer_ns += stratum.timer_error_ns as f64;
            if stratum.unsampled > 0
                && let Some(Expected { mean_ns, error, .. }) = self.expected(*size)
            {
                let launches = stratum.unsampled as f64;
                unsampled_ns += mean_ns * launches;
                all.error = all
                    .error
                    .plus(Error { random_ns: error.random_ns * launches, timer_ns: error.timer_ns * launches });
            }
        }
        all.unsampled_ns = unsampled_ns.round() as u64;
        all.total_ns = all.total_ns.saturating_add(all.unsampled_ns);
        all
    }
}

#[cfg(test)]
mod tests {
    use gputrace_core::digest;

    use super::*;

    /// The share of 300 runs in which the error covers the truth. `time` gets a number that is even over 0 to 1.
    fn coverage(samples: u64, time: fn(f64) -> f64) -> f64 {
        const WEIGHT: u64 = 16;
        let mut covered = 0;
        for run in 0..300 {
            let mut stratum = Stratum::default();
            let mut truth_ns = 0;
            for launch in 0..samples * WEIGHT {
                let ns = time((digest([samples, run, launch]) >> 11) as f64 / (1u64 << 53) as f64) as u64;
                truth_ns += ns;
                match launch % WEIGHT {
                    0 => stratum.add_timed(ns, Timed { weight: WEIGHT as u32, timer_error_ns: 0 }),
                    _ => stratum.add_unsampled(),
                }
            }
            let estimate = Estimator(vec![(Size(0), stratum)]).estimate();
            covered += u32::from(estimate.total_ns.abs_diff(truth_ns) <= estimate.error.total_ns());
        }
        f64::from(covered) / 300.0
    }

    #[test]
    fn the_error_covers_the_truth_for_skewed_times_and_few_samples() {
        let even: fn(f64) -> f64 = |draw| 1000.0 + 2000.0 * draw;
        let exponential: fn(f64) -> f64 = |draw| -5000.0 * (1.0 - draw).ln();
        let heavy_tail: fn(f64) -> f64 = |draw| 1000.0 * (1.0 - draw).powf(-0.5);
        let rarely_slow: fn(f64) -> f64 = |draw| if draw < 0.01 { 3000.0 } else { 1000.0 };
        for (index, time) in [even, exponential, heavy_tail, rarely_slow].into_iter().enumerate() {
            for samples in [2, 5, 20, 100] {
                let coverage = coverage(samples, time);
                assert!(coverage >= 0.9, "{coverage} for times {index} with {samples} samples");
            }
        }
    }

    #[test]
    fn a_size_with_no_sample_takes_after_the_nearest_and_a_kernel_with_none_is_unknown() {
        let mut unsampled = Stratum::default();
        unsampled.add_unsampled();
        let mut estimator = Estimator(vec![(Size(28), unsampled)]);
        assert_eq!((estimator.estimate().count, estimator.estimate().known_ns()), (1, None));
        let mut timed = Stratum::default();
        timed.add_timed(1000, Timed::EXACTLY);
        estimator.add(Size(20), &timed);
        assert_eq!(estimator.estimate().known_ns(), Some(3000));
        assert!(estimator.estimate().error_ns() >= Some(2000));
    }
}
