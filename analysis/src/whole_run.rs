//! Adds the totals of what a ring has dropped to those of what it holds.

use std::collections::BTreeMap;

use gputrace_core::{DeviceTotal, KernelTotal, SampleError, Totals};

/// With fewer samples, a stretch is better told by the other's mean.
const FEWEST_SAMPLES: u64 = 8;

pub fn whole_run_totals(earlier: &Totals, later: &Totals) -> Totals {
    let mut kernels = BTreeMap::from_iter(earlier.kernels.iter().map(|kernel| (&kernel.name, kernel.clone())));
    for kernel in &later.kernels {
        kernels.entry(&kernel.name).and_modify(|sum| *sum = together(sum, kernel)).or_insert_with(|| kernel.clone());
    }
    let mut devices = BTreeMap::from_iter(earlier.devices.iter().map(|&total| (total.device, total)));
    for total in &later.devices {
        let sum = devices.entry(total.device).or_insert(DeviceTotal { span_ns: 0, busy_ns: 0, ..*total });
        sum.span_ns = sum.span_ns.saturating_add(total.span_ns);
        sum.busy_ns = sum.busy_ns.saturating_add(total.busy_ns);
        sum.exact &= total.exact;
    }
    let mut lost = earlier.lost.clone();
    for (&reason, &count) in later.lost.iter() {
        lost.add(reason, count);
    }
    Totals {
        calls: earlier.calls + later.calls,
        ranges: earlier.ranges + later.ranges,
        gpu_ops: earlier.gpu_ops + later.gpu_ops,
        graphs: earlier.graphs + later.graphs,
        windows: earlier.windows + later.windows,
        windows_ns: earlier.windows_ns + later.windows_ns,
        timed_until: earlier.timed_until.max(later.timed_until),
        kernels: crate::merge_kernels(kernels.into_values()),
        devices: devices.into_values().collect(),
        lost,
    }
}

pub fn together(a: &KernelTotal, b: &KernelTotal) -> KernelTotal {
    let error = |one: &KernelTotal| one.sampled.unwrap_or(SampleError { samples: one.count, error_ns: Some(0) });
    let (more, fewer) = if error(a).samples >= error(b).samples { (a, b) } else { (b, a) };
    let count = a.count.saturating_add(b.count);
    let samples = error(a).samples.saturating_add(error(b).samples);
    let (total_ns, error_ns) = if fewer.sampled.is_some_and(|error| error.samples < FEWEST_SAMPLES) {
        let scaled = |ns: u64| (ns as f64 * count as f64 / more.count.max(1) as f64) as u64;
        (scaled(more.total_ns), more.sampled.and_then(|error| error.error_ns).map(scaled))
    } else {
        let errors = error(a).error_ns.zip(error(b).error_ns);
        (a.total_ns.saturating_add(b.total_ns), errors.map(|(a, b)| (a as f64).hypot(b as f64) as u64))
    };
    let sampled = a.sampled.or(b.sampled).map(|_| SampleError { samples, error_ns });
    KernelTotal { name: a.name.clone(), count, total_ns, sampled }
}
