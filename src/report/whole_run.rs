//! The totals of a watched job from its start.

use gputrace_analysis::WholeRun;

use super::view::{Row, View};
use crate::text::{count, counted, duration, percent};

pub fn heading(whole: &WholeRun) -> String {
    let mut parts = vec![counted(whole.gpu_ops, "GPU operation")];
    if whole.graphs > 0 {
        parts.push(counted(whole.graphs, "whole graph"));
    }
    if whole.lost > 0 {
        parts.push(format!("{} lost", counted(whole.lost, "event")));
    }
    let busy = || whole.devices.iter().map(|device| device.busy_ns.min(whole.duration_ns));
    if let Some((least, most)) = busy().min().zip(busy().max()) {
        let [least, most] = [least, most].map(|ns| percent(ns, whole.duration_ns));
        parts.push(if least == most {
            format!("GPU busy about {most}")
        } else {
            format!("GPUs busy {least} to {most}")
        });
    }
    format!("whole run, of {}: {}", duration(whole.duration_ns), parts.join(", "))
}

pub fn sections(whole: &WholeRun, view: &View, usually: usize) -> [Vec<String>; 2] {
    let all_ns = whole.kernels.iter().filter_map(|kernel| kernel.total_ns).fold(0, u64::saturating_add);
    let kernels = Vec::from_iter(whole.kernels.iter().filter(|kernel| view.matches(&kernel.name)));
    let table = view.first_rows(&["total", "error", "share", "count", "kernel"], &kernels, usually, |kernel| {
        let total = kernel.total_ns.map_or("unknown".into(), duration);
        let error = kernel.error_ns.filter(|&ns| ns > 0).zip(kernel.total_ns);
        let error = error.map(|(ns, total_ns)| format!("±{}", percent(ns, total_ns))).unwrap_or_default();
        let share = kernel.total_ns.map(|ns| percent(ns, all_ns)).unwrap_or_default();
        Row::named([total, error, share, count(kernel.count)], &kernel.name, String::new())
    });
    [vec![format!("The trace holds only the end. The {}.", heading(whole))], table]
}
