//! The time of each kernel, graph and kind of copy: summed where all launches were timed, and otherwise estimated.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::{Category, Direction, Text};
use serde::Serialize;

use super::durations::Durations;
use crate::estimator::{Error, Estimate, Estimator};
use crate::timeline::{CompactOp, CopyKind, ProcessTimeline};
use crate::{sorting, stats};

/// Fewer say nothing of the slowest hundredth.
const SAMPLES_FOR_P99: u64 = 100;

/// Its times are `None` if too few of its launches were timed.
#[derive(Clone, Debug, Serialize)]
pub struct KernelReport {
    pub name: Text,
    pub count: u64,
    pub total_ns: Option<u64>,
    pub median_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    /// How many of its launches were timed.
    pub samples: u64,
    /// Of the total.
    pub error_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CopyTotal {
    pub direction: Direction,
    pub pageable: bool,
    pub count: u64,
    pub bytes: u64,
    pub total_ns: Option<u64>,
    pub bandwidth_gb_per_s: Option<f64>,
    pub samples: u64,
    pub error_ns: Option<u64>,
}

#[derive(Clone, Default)]
struct Work {
    estimator: Estimator,
    /// Each sample counts as often as its weight says.
    durations: Durations,
    bytes: u64,
}

impl Work {
    fn merge(&mut self, other: Self) {
        self.estimator.merge(&other.estimator);
        self.durations.append(other.durations);
        stats::add(&mut self.bytes, other.bytes);
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Named(Category, Text),
    Copy(CopyKind),
}

#[derive(Clone, Default)]
pub struct WorkTotals(BTreeMap<Key, Work>);

/// Each table by falling time.
#[derive(Default)]
pub struct Tables {
    pub kernels: Vec<KernelReport>,
    pub graphs: Vec<KernelReport>,
    pub copies: Vec<CopyTotal>,
}

/// Of all work together.
#[derive(Clone, Copy, Default)]
pub struct Overall {
    pub total_ns: u64,
    pub error: Error,
    pub samples: u64,
    pub unknown_ops: u64,
}

impl WorkTotals {
    pub fn of(timeline: &ProcessTimeline, ops: &[CompactOp]) -> Self {
        let mut by_site = vec![Work::default(); timeline.sites.len()];
        for &op in ops {
            let work = &mut by_site[op.site as usize];
            if timeline.site(op).copy.is_some() {
                stats::add(&mut work.bytes, timeline.copy_bytes(op));
            } else if let Some(timed) = timeline.timed(op) {
                work.durations.add_times(op.duration_ns(), timed.weight);
            }
        }
        let mut totals = Self::default();
        for ((site, mut work), stratum) in timeline.sites.iter().zip(by_site).zip(timeline.strata(ops)) {
            if !stratum.is_empty() {
                work.estimator.add(site.size, &stratum);
                let named = || Key::Named(site.category, timeline.names.text(site.name).clone());
                totals.0.entry(site.copy.map_or_else(named, Key::Copy)).or_default().merge(work);
            }
        }
        totals
    }

    pub fn merge(&mut self, other: Self) {
        for (key, work) in other.0 {
            self.0.entry(key).or_default().merge(work);
        }
    }

    /// How many replays were taken as a whole, and how many other operations there are.
    pub fn counts(&self) -> (u64, u64) {
        let count = |of_graphs: bool| {
            let own = self.0.iter().filter(|(key, _)| matches!(key, Key::Named(Category::Graph, _)) == of_graphs);
            own.map(|(_, work)| work.estimator.estimate().count).sum()
        };
        (count(true), count(false))
    }

    pub fn overall(&self) -> Overall {
        let mut all = Overall::default();
        for estimate in self.0.values().map(|work| work.estimator.estimate()) {
            stats::add(&mut all.total_ns, estimate.total_ns);
            all.error = all.error.plus(estimate.error);
            all.samples += estimate.samples;
            all.unknown_ops += if estimate.samples == 0 { estimate.count } else { 0 };
        }
        all
    }

    pub fn finish(self) -> Tables {
        let mut tables = Tables::default();
        for (key, work) in self.0 {
            let estimate = work.estimator.estimate();
            match key {
                Key::Named(Category::Kernel, name) => tables.kernels.push(kernel(name, estimate, work.durations)),
                Key::Named(Category::Graph, name) => tables.graphs.push(kernel(name, estimate, work.durations)),
                Key::Named(..) => {}
                Key::Copy(kind) => tables.copies.push(copies(kind, estimate, work.bytes)),
            }
        }
        sorting::by_key(&mut tables.kernels, |kernel| Reverse(kernel.total_ns));
        sorting::by_key(&mut tables.graphs, |graph| Reverse(graph.total_ns));
        sorting::by_key(&mut tables.copies, |copy| Reverse(copy.total_ns));
        tables
    }
}

fn kernel(name: Text, estimate: Estimate, mut durations: Durations) -> KernelReport {
    let Estimate { count, samples, .. } = estimate;
    KernelReport {
        name,
        count,
        total_ns: estimate.known_ns(),
        median_ns: (samples > 0).then(|| durations.percentile(50)),
        p99_ns: (samples >= count.min(SAMPLES_FOR_P99)).then(|| durations.percentile(99)),
        samples,
        error_ns: estimate.error_ns(),
    }
}

fn copies((direction, pageable): CopyKind, estimate: Estimate, bytes: u64) -> CopyTotal {
    let total_ns = estimate.known_ns();
    CopyTotal {
        direction,
        pageable,
        count: estimate.count,
        bytes,
        total_ns,
        bandwidth_gb_per_s: total_ns.map(|ns| if ns == 0 { 0.0 } else { bytes as f64 / ns as f64 }),
        samples: estimate.samples,
        error_ns: estimate.error_ns(),
    }
}
