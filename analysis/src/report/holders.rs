//! The lines that held the most of PyTorch's memory, at its peak and when a request failed.

use gputrace_core::Timestamp;
use serde::Serialize;

use crate::timeline::Holder;
use crate::trace::ProcessTrace;

#[derive(Clone, Debug, Serialize)]
pub struct HoldersReport {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: u32,
    /// "peak" or "failure".
    pub when: &'static str,
    pub at_ns: u64,
    pub allocated_bytes: u64,
    /// The largest first.
    pub lines: Vec<Holder>,
}

/// For each device, its highest peak and its last failure.
pub fn report(process: &ProcessTrace, began: Timestamp) -> Vec<HoldersReport> {
    let mut reports = Vec::new();
    for (&device, allocator) in &process.timeline.allocators.0 {
        let peaks = allocator.snapshots.iter().rev().filter(|one| !one.is_at_failure);
        let peak = peaks.max_by_key(|one| one.allocated_bytes);
        let failure = allocator.snapshots.iter().rfind(|one| one.is_at_failure);
        for (when, snapshot) in [("peak", peak), ("failure", failure)] {
            let Some(snapshot) = snapshot else { continue };
            reports.push(HoldersReport {
                pid: process.info.process.pid,
                rank: process.info.process.rank,
                device,
                when,
                at_ns: snapshot.at.saturating_sub(began.0),
                allocated_bytes: snapshot.allocated_bytes,
                lines: snapshot.holders.clone(),
            });
        }
    }
    reports
}
