//! The figures that a watched process gives the command line for Prometheus. They have a bounded size.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use gputrace_core::{Queue, Text, Timestamp, Totals, is_collective};
use serde::{Deserialize, Serialize};

const PERIOD_NS: u64 = 1_000_000_000;
/// The busy share is of this many periods.
const PERIODS_OF_A_SHARE: usize = 10;
const MAX_KERNELS: usize = 10;
const MAX_STREAMS: usize = 16;
const MAX_DEVICES: usize = 16;

/// Every count and total is of the whole run, and never falls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessMetrics {
    pub at: Timestamp,
    pub steps: StepTimes,
    /// Operations, and graphs' replays.
    pub launches: u64,
    pub devices: Vec<DeviceMetrics>,
    /// The largest.
    pub kernels: Vec<KernelMetrics>,
    pub collectives: u64,
    pub collectives_ns: u64,
    /// Those with work first, and then those that moved last.
    pub streams: Vec<StreamMetrics>,
    pub lost: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceMetrics {
    pub device: u32,
    pub busy_ns: u64,
    pub recent_busy_share: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelMetrics {
    pub name: Text,
    pub count: u64,
    pub total_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamMetrics {
    pub device: u32,
    pub stream: u32,
    pub moved_at: Timestamp,
    pub has_work: bool,
}

/// A histogram.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepTimes {
    /// How many took no longer than each bound.
    pub at_most: [u64; StepTimes::BOUNDS_MS.len()],
    pub count: u64,
    pub total_ns: u64,
}

impl StepTimes {
    pub const BOUNDS_MS: [u64; 15] = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 60_000];

    pub(crate) fn add(&mut self, ns: u64) {
        for (count, bound_ms) in self.at_most.iter_mut().zip(Self::BOUNDS_MS) {
            *count += u64::from(ns <= bound_ms * 1_000_000);
        }
        self.count += 1;
        self.total_ns += ns;
    }
}

/// An estimate can fall as samples come, and Prometheus would take that for a restart. So the highest is given.
#[derive(Default)]
pub struct Metrics {
    updated_at: Timestamp,
    /// The latest readings of each device's busy time.
    busy: BTreeMap<u32, VecDeque<(Timestamp, u64)>>,
    /// Each kernel's highest total, and whether it communicates.
    kernels: HashMap<Text, (u64, bool)>,
}

impl Metrics {
    pub fn are_due(&self, now: Timestamp) -> bool {
        now.since(self.updated_at) >= PERIOD_NS
    }

    pub fn update(
        &mut self,
        now: Timestamp,
        totals: &Totals,
        mut streams: Vec<(Queue, Timestamp, bool)>,
        steps: StepTimes,
        lost: u64,
    ) -> ProcessMetrics {
        let launches = totals.gpu_ops + totals.graphs;
        let mut metrics = ProcessMetrics { at: now, steps, launches, lost, ..ProcessMetrics::default() };
        for total in totals.devices.iter().take(MAX_DEVICES) {
            metrics.devices.push(self.device(now, total.device, total.busy_ns));
        }
        for total in &totals.kernels {
            let (total_ns, communicates) =
                self.kernels.entry(total.name.clone()).or_insert_with(|| (0, is_collective(&total.name)));
            *total_ns = total.total_ns.max(*total_ns);
            if *communicates {
                metrics.collectives += total.count;
                metrics.collectives_ns += *total_ns;
            }
            if metrics.kernels.len() < MAX_KERNELS {
                let name = total.name.clone();
                metrics.kernels.push(KernelMetrics { name, count: total.count, total_ns: *total_ns });
            }
        }
        streams.sort_by_key(|&(_, moved_at, has_work)| (!has_work, has_work.then_some(moved_at), Reverse(moved_at)));
        for (Queue { device, stream }, moved_at, has_work) in streams {
            // Two backends may have seen one stream.
            let is_new = metrics.streams.iter().all(|known| (known.device, known.stream) != (device, stream));
            if is_new && metrics.streams.len() < MAX_STREAMS {
                metrics.streams.push(StreamMetrics { device, stream, moved_at, has_work });
            }
        }
        self.updated_at = now;
        metrics
    }

    fn device(&mut self, now: Timestamp, device: u32, estimate_ns: u64) -> DeviceMetrics {
        let readings = self.busy.entry(device).or_insert_with(|| VecDeque::from([(self.updated_at, 0)]));
        let busy_ns = readings.back().map_or(0, |&(_, ns)| ns).max(estimate_ns);
        let (since, earlier_ns) = readings[0];
        if readings.len() == PERIODS_OF_A_SHARE || since == Timestamp(0) {
            readings.pop_front();
        }
        readings.push_back((now, busy_ns));
        let share = (busy_ns - earlier_ns) as f64 / now.since(since).max(1) as f64;
        DeviceMetrics { device, busy_ns, recent_busy_share: share.min(1.0) }
    }
}
