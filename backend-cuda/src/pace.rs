//! How fast a launch-bound program launches. A sample takes its thread 15 to 30 µs, so such a program gets fewer.

use gputrace_core::{Sampling, Timestamp};

/// Between samples, on average, unless that would make them more than [`MAX_THINNING`] times rarer.
const SAMPLE_GAP_NS: f64 = 32e6;
const MAX_THINNING: f64 = 16.0;
/// A stretch of fewer calls says little.
const LEAST_CALLS: u64 = 256;
const STEP: f64 = 1.1;
/// While the rate is far off.
const LONG_STEP: f64 = 1.4;
/// A longer gap between notes is a pause.
const PAUSE_NS: u64 = 4 * SAMPLE_GAP_NS as u64;

pub struct Pace {
    sampling: Sampling,
    noted_at: Option<Timestamp>,
    /// The call and the time at which the stretch began.
    stretch: (u64, Timestamp),
    /// It follows the median stretch, so that pauses do not count.
    thinning: f64,
    has_just_paused: bool,
    busy_time: Timestamp,
}

impl Pace {
    pub fn new(sampling: Sampling) -> Self {
        Self {
            sampling,
            noted_at: None,
            stretch: Default::default(),
            thinning: 1.0,
            has_just_paused: false,
            busy_time: Timestamp(1),
        }
    }

    /// Call far more often than the program pauses, which its samples alone may not be. Returns the time on a clock that
    /// leaves out a fast program's pauses: otherwise all its kernels would seem rare after each.
    pub fn note(&mut self, call: u64, now: Timestamp, is_gpu_behind: bool) -> Timestamp {
        let Some(last_at) = self.noted_at.replace(now) else {
            self.stretch = (call, now);
            return self.busy_time;
        };
        let is_pause = now.since(last_at) > PAUSE_NS;
        if std::mem::replace(&mut self.has_just_paused, is_pause) && is_pause {
            // Two in a row: the program is no longer fast.
            self.thinning = 1.0;
        }
        let busy_ns = if is_pause && self.thinning > 1.0 { SAMPLE_GAP_NS as u64 } else { now.since(last_at) };
        self.busy_time = self.busy_time.plus(busy_ns);

        let calls = call.saturating_sub(self.stretch.0);
        if calls >= LEAST_CALLS && self.sampling.thins_out {
            let gap_ns = now.since(self.stretch.1) as f64 / calls as f64 * f64::from(self.one_in());
            let factor = match gap_ns / SAMPLE_GAP_NS {
                // The host has time to spare.
                _ if is_gpu_behind => 1.0 / LONG_STEP,
                ..0.5 => LONG_STEP,
                ..1.0 => STEP,
                _ => 1.0 / STEP,
            };
            self.thinning = (self.thinning * factor).clamp(1.0, MAX_THINNING);
            self.stretch = (call, now);
        }
        self.busy_time
    }

    pub fn one_in(&self) -> u32 {
        (f64::from(self.sampling.one_in) * self.thinning) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After 500 samples of a program that pauses for a second after every tenth.
    fn settled(sampling: Sampling, call_ns: u64, is_gpu_behind: bool) -> (u32, u64) {
        let mut pace = Pace::new(sampling);
        let (mut call, mut now, mut busy_time) = (0, 0, Timestamp(0));
        for sample in 1..=500 {
            call += u64::from(pace.one_in());
            now += u64::from(pace.one_in()) * call_ns + if sample % 10 == 0 { 1_000_000_000 } else { 0 };
            busy_time = pace.note(call, Timestamp(now), is_gpu_behind);
        }
        (pace.one_in(), busy_time.0 / 1_000_000_000)
    }

    #[test]
    fn only_a_fast_program_that_its_gpu_keeps_up_with_gets_fewer_samples() {
        let usual = Sampling::default();
        let (one_in, busy_seconds) = settled(usual, 25_000, false);
        assert!((1040..1560).contains(&one_in) && busy_seconds < 18, "{one_in} {busy_seconds}");
        assert!((1840..=2048).contains(&settled(usual, 2_000, false).0));
        assert_eq!(settled(usual, 25_000, true), (128, 51));
        assert_eq!(settled(usual, 400_000, false).0, 128);
        assert_eq!(settled(Sampling::one_in(128), 25_000, false).0, 128);
    }

    #[test]
    fn the_rate_follows_within_a_few_thousand_launches() {
        let mut pace = Pace::new(Sampling::default());
        let rates = [(0..4096, false), (4096..8192, true)].map(|(calls, is_gpu_behind)| {
            for call in calls.step_by(128) {
                pace.note(call, Timestamp(call * 25_000), is_gpu_behind);
            }
            pace.one_in()
        });
        assert!(rates[0] > 1100 && rates[1] == 128, "{rates:?}");
    }

    #[test]
    fn a_program_that_slows_down_has_the_usual_rate_and_clock_from_its_second_sample() {
        let mut pace = Pace::new(Sampling::default());
        for sample in 1..=100 {
            pace.note(512 * sample, Timestamp(1_000_000 * sample), false);
        }
        let after = [1, 2].map(|minute| {
            let now = Timestamp(minute * 60_000_000_000);
            let busy_time = pace.note(512 * (100 + minute), now, false);
            (pace.one_in(), busy_time.0 / 1_000_000_000)
        });
        assert_eq!(after, [(1861, 0), (128, 60)]);
    }
}
