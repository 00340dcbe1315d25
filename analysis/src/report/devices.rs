//! How each GPU's time divides.

use std::collections::BTreeMap;

use serde::Serialize;

use super::durations::Durations;
use super::work::WorkTotals;
use crate::stats;
use crate::steady_state::Part;
use crate::timeline::{CompactOp, LaunchSite, OpClass, Series};

/// One process on one GPU. Compute, exposed communication, exposed copies and idle add up to the span, which leaves out
/// the time between windows.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceReport {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: u32,
    pub name: String,
    pub uuid: String,
    pub span_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// Of both, from sampling.
    pub error_ns: u64,
    pub compute_ns: u64,
    pub exposed_comm_ns: u64,
    pub exposed_copy_ns: u64,
    pub comm_ns: u64,
    /// The share of communication time during which something was computed too.
    pub comm_overlap_pct: f64,
    pub peak_memory_bytes: u64,
    /// The most that PyTorch's allocator had given to tensors, and the most that it had taken from the driver.
    pub peak_allocated_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    /// From the start of a launch to the start of its work. `None` if no launch was traced, and in a sampled trace,
    /// where timing a launch delays it.
    pub launch_delay_median_ns: Option<u64>,
    pub launch_delay_p99_ns: Option<u64>,
}

impl DeviceReport {
    /// The launch delays are those of the longer capture.
    pub(super) fn add_capture(&mut self, other: &Self) {
        if other.span_ns > self.span_ns {
            self.launch_delay_median_ns = other.launch_delay_median_ns;
            self.launch_delay_p99_ns = other.launch_delay_p99_ns;
        }
        stats::add(&mut self.span_ns, other.span_ns);
        stats::add(&mut self.busy_ns, other.busy_ns);
        stats::add(&mut self.idle_ns, other.idle_ns);
        stats::add(&mut self.error_ns, other.error_ns);
        stats::add(&mut self.compute_ns, other.compute_ns);
        stats::add(&mut self.exposed_comm_ns, other.exposed_comm_ns);
        stats::add(&mut self.exposed_copy_ns, other.exposed_copy_ns);
        stats::add(&mut self.comm_ns, other.comm_ns);
        self.comm_overlap_pct = 100.0 * (self.comm_ns - self.exposed_comm_ns) as f64 / self.comm_ns.max(1) as f64;
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        self.peak_allocated_bytes = self.peak_allocated_bytes.max(other.peak_allocated_bytes);
        self.peak_reserved_bytes = self.peak_reserved_bytes.max(other.peak_reserved_bytes);
    }
}

/// The time covered by operations that come by start.
#[derive(Clone, Copy, Default)]
struct Covered {
    ns: u64,
    until: u64,
}

impl Covered {
    #[inline]
    fn add(&mut self, op: CompactOp) {
        self.ns += op.end.saturating_sub(self.until.max(op.start));
        self.until = self.until.max(op.end);
    }
}

#[derive(Default)]
struct DeviceTime {
    first_ns: u64,
    window: usize,
    between_windows_ns: u64,
    compute: Covered,
    communication: Covered,
    kernels: Covered,
    busy: Covered,
    delays: Durations,
}

impl DeviceTime {
    #[inline]
    fn add(&mut self, op: CompactOp, site: &LaunchSite, window: usize) {
        if window > self.window {
            self.between_windows_ns += op.start.saturating_sub(self.busy.until.max(self.first_ns));
        }
        self.window = window;
        match site.class {
            OpClass::Compute => self.compute.add(op),
            OpClass::Communication => self.communication.add(op),
            OpClass::Copy => {}
        }
        if site.class != OpClass::Copy {
            self.kernels.add(op);
        }
        self.busy.add(op);
        if site.is_first_of_launch
            && let Some(launched) = op.launched()
        {
            self.delays.add(op.start.saturating_sub(launched));
        }
    }

    fn launch_delay(&mut self, percent: u64) -> Option<u64> {
        if self.delays.count() == 0 { None } else { Some(self.delays.percentile(percent)) }
    }

    fn report(mut self, id: u32, Part { process, ops, .. }: Part<'_>) -> DeviceReport {
        let timeline = &process.timeline;
        let mut error_ns = 0;
        if let Some(samples) = &timeline.samples {
            let own = Vec::from_iter(ops.iter().copied().filter(|&op| timeline.site(op).queue.device == id));
            let mut error = WorkTotals::of(timeline, &own).overall().error;
            error.random_ns *= samples.share_of_error_in_busy_time;
            error_ns = error.total_ns();
            self.delays = Durations::default();
        }
        let known = process.info.process.devices.iter().find(|known| known.id == id).cloned().unwrap_or_default();
        let span_ns = self.busy.until - self.first_ns - self.between_windows_ns;
        let comm_ns = self.communication.ns;
        let exposed_comm_ns = self.kernels.ns - self.compute.ns;
        let memory = timeline.memory.get(&id).into_iter().flatten();
        let allocator = timeline.allocators.0.get(&id);
        let peak = |series: &Series| series.iter().map(|&(_, bytes)| bytes).max();
        DeviceReport {
            pid: process.info.process.pid,
            rank: process.info.process.rank,
            device: id,
            name: known.name,
            uuid: known.uuid,
            span_ns,
            busy_ns: self.busy.ns,
            idle_ns: span_ns - self.busy.ns,
            error_ns,
            compute_ns: self.compute.ns,
            exposed_comm_ns,
            exposed_copy_ns: self.busy.ns - self.kernels.ns,
            comm_ns,
            comm_overlap_pct: 100.0 * (comm_ns - exposed_comm_ns) as f64 / comm_ns.max(1) as f64,
            peak_memory_bytes: memory.map(|&(_, bytes)| bytes).max().unwrap_or(0),
            peak_allocated_bytes: allocator.and_then(|one| peak(&one.allocated)),
            peak_reserved_bytes: allocator.and_then(|one| peak(&one.reserved)),
            launch_delay_median_ns: self.launch_delay(50),
            launch_delay_p99_ns: self.launch_delay(99),
        }
    }
}

pub fn report(part @ Part { process, ops, .. }: Part<'_>) -> Vec<DeviceReport> {
    if process.timeline.has_too_few_samples() {
        return Vec::new();
    }
    let mut devices = BTreeMap::new();
    for &op in ops {
        let site = process.timeline.site(op);
        let device = devices
            .entry(site.queue.device)
            .or_insert_with(|| DeviceTime { first_ns: op.start, ..DeviceTime::default() });
        device.add(op, site, process.windows.window_of(op));
    }
    devices.into_iter().map(|(id, device)| device.report(id, part)).collect()
}
