//! How long one GPU was busy, in bounded memory.

use std::collections::VecDeque;

use gputrace_core::DeviceTotal;

use crate::coverage::Coverage;

const INTERVALS_KEPT: usize = 1 << 18;
/// A sample waits for so many others, by when the work beside it has been reported too.
const SAMPLES_KEPT: usize = 4096;

/// Of the work that samples stand for: its time, and the part of that beside work which is always timed.
#[derive(Clone, Copy, Default)]
struct Overlap {
    all_ns: f64,
    hidden_ns: f64,
}

impl Overlap {
    fn add(&mut self, &(start, end, weight): &(u64, u64, u32), certain: &mut Coverage) {
        self.all_ns += f64::from(weight) * (end - start) as f64;
        self.hidden_ns += f64::from(weight) * certain.within_ns(start, end) as f64;
    }
}

pub struct BusyTime {
    first_ns: u64,
    last_ns: u64,
    /// The operations that were sure to be timed.
    certain: Coverage,
    /// The others' time, the latest of them with their weights, and what the earlier ones showed.
    sampled_ns: u64,
    samples: VecDeque<(u64, u64, u32)>,
    overlap: Overlap,
}

impl Default for BusyTime {
    fn default() -> Self {
        Self {
            first_ns: u64::MAX,
            last_ns: 0,
            certain: Coverage::with_capacity(INTERVALS_KEPT),
            sampled_ns: 0,
            samples: VecDeque::new(),
            overlap: Overlap::default(),
        }
    }
}

impl BusyTime {
    /// Makes the span take in that stretch.
    #[inline]
    pub fn reach(&mut self, start: u64, end: u64) {
        self.first_ns = self.first_ns.min(start);
        self.last_ns = self.last_ns.max(end);
    }

    #[inline]
    pub fn add_timed(&mut self, start: u64, end: u64, weight: u32) {
        self.reach(start, end);
        if weight == 1 {
            return self.certain.add(start, end);
        }
        self.sampled_ns = self.sampled_ns.saturating_add(end - start);
        self.samples.push_back((start, end, weight));
        if self.samples.len() == 2 * SAMPLES_KEPT {
            for sample in self.samples.drain(..SAMPLES_KEPT) {
                self.overlap.add(&sample, &mut self.certain);
            }
        }
    }

    /// `unsampled_ns` is the estimated time of the launches that were not timed, if there are any. They are taken to
    /// overlap collectives as their samples do, and never each other.
    pub fn total(&mut self, device: u32, unsampled_ns: Option<u64>) -> DeviceTotal {
        let mut overlap = self.overlap;
        for sample in &self.samples {
            overlap.add(sample, &mut self.certain);
        }
        let exposed = 1.0 - overlap.hidden_ns / overlap.all_ns.max(1.0);
        let more_ns = self.sampled_ns.saturating_add(unsampled_ns.unwrap_or(0)) as f64 * exposed;
        let span_ns = self.last_ns.saturating_sub(self.first_ns);
        DeviceTotal {
            device,
            span_ns,
            busy_ns: self.certain.total_ns().saturating_add(more_ns as u64).min(span_ns),
            exact: self.certain.is_exact() && unsampled_ns.is_none() && self.sampled_ns == 0,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn work_that_is_not_timed_overlaps_collectives_as_its_samples_do() {
        let mut busy = super::BusyTime::default();
        for step in (0..10_000).map(|step| step * 1000) {
            busy.add_timed(step, step + 10, 10);
            busy.add_timed(step + 500, step + 510, 10);
            busy.add_timed(step + 400, step + 600, 1);
        }
        assert_eq!(busy.total(0, Some(10_000 * 180)).busy_ns, 10_000 * 300);
    }
}
