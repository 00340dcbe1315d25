//! The totals of a watched job from its start, of which its trace holds only the end.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::{EndMarker, Process, Text};
use serde::Serialize;

use crate::whole_run::together;
use crate::{sorting, stats};

#[derive(Clone, Debug, Default, Serialize)]
pub struct WholeRun {
    pub duration_ns: u64,
    pub gpu_ops: u64,
    pub graphs: u64,
    pub calls: u64,
    pub ranges: u64,
    pub lost: u64,
    /// By falling total time.
    pub kernels: Vec<WholeRunKernel>,
    pub devices: Vec<WholeRunDevice>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WholeRunKernel {
    pub name: Text,
    pub count: u64,
    /// `None` if it was never timed.
    pub total_ns: Option<u64>,
    pub samples: u64,
    pub error_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WholeRunDevice {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: u32,
    pub busy_ns: u64,
}

impl WholeRun {
    /// `None` unless some process's ring has dropped something.
    pub fn new(ends: &[(&Process, &EndMarker)]) -> Option<Self> {
        if ends.iter().all(|(_, end)| end.whole_run.is_none()) {
            return None;
        }
        let mut whole = Self::default();
        let mut kernels = BTreeMap::new();
        for &(process, end) in ends {
            let totals = end.whole_run.as_ref().unwrap_or(&end.totals);
            whole.duration_ns = whole.duration_ns.max(end.at.since(process.clock.began));
            stats::add(&mut whole.gpu_ops, totals.gpu_ops);
            stats::add(&mut whole.graphs, totals.graphs);
            stats::add(&mut whole.calls, totals.calls);
            stats::add(&mut whole.ranges, totals.ranges);
            stats::add(&mut whole.lost, totals.lost.total());
            for kernel in &totals.kernels {
                kernels
                    .entry(&kernel.name)
                    .and_modify(|sum| *sum = together(sum, kernel))
                    .or_insert_with(|| kernel.clone());
            }
            for total in &totals.devices {
                let Process { pid, rank, .. } = *process;
                whole.devices.push(WholeRunDevice { pid, rank, device: total.device, busy_ns: total.busy_ns });
            }
        }
        for kernel in kernels.into_values() {
            let samples = kernel.sampled.map_or(kernel.count, |error| error.samples);
            let error_ns = kernel.sampled.map_or(Some(0), |error| error.error_ns);
            let total_ns = (samples > 0).then_some(kernel.total_ns);
            whole.kernels.push(WholeRunKernel { name: kernel.name, count: kernel.count, total_ns, samples, error_ns });
        }
        sorting::by_key(&mut whole.kernels, |kernel| Reverse(kernel.total_ns));
        Some(whole)
    }
}
