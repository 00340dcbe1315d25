//! How each GPU's time divides.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::stats;
use crate::trace::Traced;
use crate::work::{Class, Op};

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
    pub compute_ns: u64,
    pub exposed_comm_ns: u64,
    pub exposed_copy_ns: u64,
    pub comm_ns: u64,
    /// The share of communication time during which something was computed too.
    pub comm_overlap_pct: f64,
    pub peak_memory_bytes: u64,
    /// From the start of a launch to the start of its work. `None` if no launch was traced.
    pub launch_delay_median_ns: Option<u64>,
    pub launch_delay_p99_ns: Option<u64>,
}

/// The time covered by operations that come by start.
#[derive(Clone, Copy, Default)]
struct Covered {
    ns: u64,
    until: u64,
}

impl Covered {
    #[inline]
    fn add(&mut self, op: Op) {
        self.ns += op.end.saturating_sub(self.until.max(op.start));
        self.until = self.until.max(op.end);
    }
}

#[derive(Default)]
struct Device {
    first_ns: u64,
    window: usize,
    between_windows_ns: u64,
    compute: Covered,
    communication: Covered,
    kernels: Covered,
    busy: Covered,
    delays: Vec<u64>,
}

pub fn report(process: &Traced) -> Vec<DeviceReport> {
    let (work, timed, process) = (&process.work, &process.timed, &process.entry.process);
    let mut devices = BTreeMap::new();
    for &op in &work.ops {
        let site = work.site(op);
        let device =
            devices.entry(site.queue.device).or_insert_with(|| Device { first_ns: op.start, ..Device::default() });
        let window = timed.window_of(op);
        if window > std::mem::replace(&mut device.window, window) {
            device.between_windows_ns += op.start.saturating_sub(device.busy.until.max(device.first_ns));
        }
        match site.class {
            Class::Compute => device.compute.add(op),
            Class::Communication => device.communication.add(op),
            Class::Copy => {}
        }
        if site.class != Class::Copy {
            device.kernels.add(op);
        }
        device.busy.add(op);
        device.delays.extend(op.launched().filter(|_| site.leads).map(|at| op.start.saturating_sub(at)));
    }
    let report = |(id, mut device): (u32, Device)| {
        let known = process.devices.iter().find(|known| known.id == id).cloned().unwrap_or_default();
        let Device { compute, communication, kernels, busy, .. } = device;
        let (span_ns, exposed_comm_ns) =
            (busy.until - device.first_ns - device.between_windows_ns, kernels.ns - compute.ns);
        let [launch_delay_median_ns, launch_delay_p99_ns] =
            [50, 99].map(|percent| (!device.delays.is_empty()).then(|| stats::percentile(&mut device.delays, percent)));
        DeviceReport {
            pid: process.pid,
            rank: process.rank,
            device: id,
            name: known.name,
            uuid: known.uuid,
            span_ns,
            busy_ns: busy.ns,
            idle_ns: span_ns - busy.ns,
            compute_ns: compute.ns,
            exposed_comm_ns,
            exposed_copy_ns: busy.ns - kernels.ns,
            comm_ns: communication.ns,
            comm_overlap_pct: 100.0 * (communication.ns - exposed_comm_ns) as f64 / communication.ns.max(1) as f64,
            peak_memory_bytes: work.peak_memory_bytes.get(&id).copied().unwrap_or(0),
            launch_delay_median_ns,
            launch_delay_p99_ns,
        }
    };
    devices.into_iter().map(report).collect()
}
