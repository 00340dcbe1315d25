//! Copies that go through the driver's staging buffer, which is slow and holds the host.

use gputrace_core::Direction;

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{Job, Model, Run, WaitKind};
use crate::{stats, wording};

/// In GB/s, or bytes a nanosecond: PCIe 4.0 with 16 lanes.
const PINNED_RATE: f64 = 25.0;
/// Pinned copies of this size show what the link really does.
const TELLING_BYTES: u64 = 4 << 20;
const LATENCY_NS: u64 = 2_000;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let gain = job.gain(|model, cuts| {
        let rate = pinned_rate(model);
        for run in copies(model) {
            let pinned_ns = LATENCY_NS.saturating_add((bytes(model, run) as f64 / rate) as u64);
            if bytes(model, run) > 0 {
                cuts.shorten(run.edge, run.op.duration_ns().saturating_sub(pinned_ns));
            }
        }
        for wait in model.waits.iter().filter(|wait| wait.kind == WaitKind::PageableUpload) {
            wait.remove(cuts);
        }
    })?;
    let (model, runs) = job.with_most(copies, |runs| phrases::total_ns(runs))?;
    let chief = phrases::chief(model, &runs)?;
    let all_bytes = stats::sum(runs.iter().map(|run| bytes(model, run)));
    let all_ns = phrases::total_ns(&runs);
    let is_upload = matches!(model.site(chief).copy, Some((Direction::HostToDevice, _)));
    let text = format!(
        "Copies {} pageable memory{} hold the host and take {}: {} at {:.1} GB/s.",
        if is_upload { "from" } else { "to" },
        phrases::caller(model, chief),
        phrases::time(model, all_ns),
        wording::bytes(model.per_step(all_bytes)),
        all_bytes as f64 / all_ns.max(1) as f64,
    );
    let remedy = format!(
        "Use pinned memory and copy without blocking: pin_memory=True and non_blocking=True in PyTorch. \
         The gain assumes {:.0} GB/s.",
        pinned_rate(model)
    );
    Some(Finding {
        remedy,
        line: phrases::line(model, chief),
        gain_ns: gain.ns,
        ..Finding::new(FindingKind::PageableCopy, model.process, (chief.op.start, chief.op.end), text)
    })
}

fn copies<'a>(model: &'a Model<'_>) -> Vec<&'a Run> {
    let is_pageable = |copy| matches!(copy, Some((Direction::HostToDevice | Direction::DeviceToHost, true)));
    model.runs.iter().filter(|run| is_pageable(model.site(run).copy)).collect()
}

fn bytes(model: &Model<'_>, run: &Run) -> u64 {
    model.process.timeline.copy_bytes(run.op)
}

fn pinned_rate(model: &Model<'_>) -> f64 {
    let is_pinned = |run: &&Run| model.site(run).copy == Some((Direction::HostToDevice, false));
    let telling = Vec::from_iter(model.runs.iter().filter(is_pinned).filter(|run| bytes(model, run) >= TELLING_BYTES));
    if telling.is_empty() {
        return PINNED_RATE;
    }
    stats::sum(telling.iter().map(|run| bytes(model, run))) as f64 / phrases::total_ns(&telling).max(1) as f64
}
