//! How much a time changed between two runs, and how well that is known.

use crate::stats;

/// With fewer values than this, a spread says little, and none can be called an outlier.
pub const VALUES_FOR_SPREAD: usize = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub base: f64,
    pub new: f64,
    /// Of the difference.
    pub variance: f64,
}

impl Estimate {
    pub fn growth(self) -> f64 {
        self.new - self.base
    }

    pub fn standard_error(self) -> f64 {
        self.variance.sqrt()
    }

    /// Three standard errors.
    pub fn noise(self) -> f64 {
        self.standard_error() * 3.0
    }

    fn plus(self, other: Self) -> Self {
        Self { base: self.base + other.base, new: self.new + other.new, variance: self.variance + other.variance }
    }
}

/// The mean is what a job pays, but one outlier can hide any change in it. So there is a second estimate without those.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimates {
    pub mean: Estimate,
    pub trimmed: Estimate,
}

impl Estimates {
    /// The mean, unless outliers blur it.
    pub fn best(self) -> Estimate {
        let Self { mean, trimmed } = self;
        let is_blurred = mean.growth().abs() <= mean.noise() && trimmed.standard_error() * 1.5 < mean.standard_error();
        if is_blurred && trimmed.base > 0.0 && trimmed.new > 0.0 { trimmed } else { mean }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { mean: self.mean.plus(other.mean), trimmed: self.trimmed.plus(other.trimmed) }
    }

    pub fn with_more_variance(self, variance: f64) -> Self {
        let more = Estimate { variance, ..Estimate::default() };
        self.plus(Self { mean: more, trimmed: more })
    }

    /// From one value for each step, the last step first.
    pub fn of_steps(base: &[f64], new: &[f64]) -> Self {
        let trimmed_share = if base.len().min(new.len()) < VALUES_FOR_SPREAD { 0.0 } else { 0.2 };
        Self { mean: trimmed_means(base, new, 0.0), trimmed: trimmed_means(base, new, trimmed_share) }
    }

    /// From the times of each launch of one kernel. Their sums are divided by the numbers of `steps`.
    pub fn of_launches(base: &[u64], new: &[u64], steps: [f64; 2]) -> Self {
        let [base_ns, new_ns] = [base, new].map(|values| stats::sum(values.iter().copied()) as f64);
        let mut mean = Estimate { base: base_ns / steps[0], new: new_ns / steps[1], variance: 0.0 };
        if base.len() != new.len() || steps[0] != steps[1] || base.len() < VALUES_FOR_SPREAD {
            if base != new {
                let are_few = base.len() == new.len() && base.len() < VALUES_FOR_SPREAD;
                mean.variance = variance_of_sum(base, are_few) / steps[0].powi(2)
                    + variance_of_sum(new, are_few) / steps[1].powi(2);
            }
            return Self { mean, trimmed: mean };
        }
        // Each launch is set against its counterpart: those of one name may differ greatly in size, and that is no noise.
        let scale = base.len() as f64 / steps[0];
        let variance = |pairs: &[(f64, f64)]| {
            stats::mean_and_variance(pairs.iter().map(|(base, new)| new - base)).1 / pairs.len() as f64 * scale.powi(2)
        };
        let mut pairs = Vec::from_iter(base.iter().zip(new).map(|(&base, &new)| (base as f64, new as f64)));
        mean.variance = variance(&pairs);
        // The launches with the most unusual ratios are given the most unusual of the others', about the lesser time.
        let mut ratios = Vec::from_iter(pairs.iter().map(|(base, new)| (new + 1.0) / (base + 1.0)));
        let (least, most) = bounds(&mut ratios, 0.05);
        for (base, new) in &mut pairs {
            *new = new.min((*base + 1.0) * most - 1.0);
            *base = base.min((*new + 1.0) / least - 1.0);
        }
        let [base, new] = [|pair: &(f64, f64)| pair.0, |pair: &(f64, f64)| pair.1]
            .map(|side| pairs.iter().map(side).sum::<f64>() / steps[0]);
        Self { mean, trimmed: Estimate { base, new, variance: variance(&pairs) } }
    }
}

fn variance_of_sum(values: &[u64], are_few: bool) -> f64 {
    let (mean, variance) = stats::mean_and_variance(values.iter().map(|&ns| ns as f64));
    // A lone kernel's time wanders by a few percent, and old files have whole microseconds.
    values.len() as f64 * if are_few { (mean * 0.01).max(150.0).powi(2) } else { variance }
}

fn trimmed_count(count: usize, share: f64) -> usize {
    (count as f64 * share).ceil() as usize
}

/// The least and the greatest value, once `share` of them is left out at each end. It sorts them.
fn bounds(values: &mut [f64], share: f64) -> (f64, f64) {
    values.sort_unstable_by(f64::total_cmp);
    let left_out = trimmed_count(values.len(), share);
    (values[left_out], values[values.len() - 1 - left_out])
}

/// Yuen's comparison: the means without `share` of the values at each end, and their error from the values clamped.
fn trimmed_means(base: &[f64], new: &[f64], share: f64) -> Estimate {
    let [(base, base_clamped), (new, new_clamped)] = [base, new].map(|values| {
        let mut sorted = values.to_vec();
        let (least, most) = bounds(&mut sorted, share);
        let left_out = trimmed_count(values.len(), share);
        let kept = &sorted[left_out..values.len() - left_out];
        let clamped = Vec::from_iter(values.iter().map(|value| value.clamp(least, most)));
        (kept.iter().sum::<f64>() / kept.len() as f64, clamped)
    });
    let of_mean = |values: &[f64]| {
        let count = values.len() as f64;
        let kept = count - 2.0 * trimmed_count(values.len(), share) as f64;
        stats::mean_and_variance(values.iter().copied()).1 * count / kept.powi(2)
    };
    let mut variance = of_mean(&base_clamped) + of_mean(&new_clamped);
    // What both runs do in the same step, such as a checkpoint or a longer sequence, is no noise.
    let differences = Vec::from_iter(base_clamped.iter().zip(&new_clamped).map(|(base, new)| new - base));
    let fewest = differences.len();
    if fewest * 10 >= base_clamped.len().max(new_clamped.len()) * 9 {
        variance = variance.min(of_mean(&differences));
    }
    // Few values make the spread itself uncertain.
    Estimate { base, new, variance: variance * (1.0 + 2.0 / fewest as f64).powi(2) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_hides_no_change_in_steps_or_in_launches() {
        let mut base = [1000; 20];
        base[7] = 50_000;
        let [base_steps, new_steps] = [base, [1500; 20]].map(|values| values.map(|ns| ns as f64));
        let by_launch = Estimates::of_launches(&base, &[1500; 20], [20.0; 2]);
        for best in [Estimates::of_steps(&base_steps, &new_steps).best(), by_launch.best()] {
            assert!((best.growth() - 500.0).abs() < 1.0 && best.noise() < 1.0, "{best:?}");
        }
    }

    #[test]
    fn slow_steps_that_recur_count_in_full() {
        let bursts = Vec::from_iter((0..200).map(|step| if step % 10 == 0 { 60.0 } else { 10.0 }));
        let best = Estimates::of_steps(&[10.0; 200], &bursts).best();
        assert_eq!((best.base, best.new), (10.0, 15.0));
        assert_eq!(Estimates::of_steps(&bursts, &bursts).best().noise(), 0.0);
    }
}
