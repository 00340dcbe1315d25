//! The tables of GPUs, kernels, copies and ranges.

use std::cmp::Reverse;

use gputrace_analysis::{DeviceReport, KernelReport, Totals};

use super::verdict::process;
use super::view::{Row, View};
use crate::text::{bytes, count, duration, percent};

const DEVICES: usize = 8;
const GRAPHS: usize = 3;
const COPIES: usize = 3;

/// Of many, those that compute least come first.
pub fn devices(totals: &Totals, view: &View) -> Vec<String> {
    let mut devices = Vec::from_iter(&totals.devices);
    if devices.len() > view.rows(DEVICES) {
        devices.sort_by_key(|one| Reverse(u128::from(one.idle_ns) * 1000 / u128::from(one.span_ns.max(1))));
    }
    let has_several_processes = devices.iter().any(|one| (one.pid, one.rank) != (devices[0].pid, devices[0].rank));
    let communicates = devices.iter().any(|device| device.comm_ns > 0);
    let headings = [
        "span",
        "compute",
        "comm",
        "copy",
        "idle",
        "error",
        "overlap",
        "delay",
        "memory",
        "reserved",
        "allocated",
        "GPU",
    ];
    view.first_rows(&headings, &devices, DEVICES, |device: &&DeviceReport| {
        let share = |ns| percent(ns, device.span_ns);
        let shown_if = |is_known: bool, figure: String| if is_known { figure } else { String::new() };
        let figures = [
            duration(device.span_ns),
            share(device.compute_ns),
            shown_if(communicates, share(device.exposed_comm_ns)),
            share(device.exposed_copy_ns),
            share(device.idle_ns),
            error(device.error_ns, device.span_ns),
            shown_if(device.comm_ns > 0, format!("{:.1}%", device.comm_overlap_pct)),
            device.launch_delay_median_ns.map(duration).unwrap_or_default(),
            shown_if(device.peak_memory_bytes > 0, bytes(device.peak_memory_bytes)),
            device.peak_reserved_bytes.map(bytes).unwrap_or_default(),
            device.peak_allocated_bytes.map(bytes).unwrap_or_default(),
        ];
        let whose = shown_if(has_several_processes, format!("  {}", process(device.rank, device.pid)));
        Row::told(figures, [format!("{} {}", device.device, device.name).trim_end().to_owned() + &whose])
    })
}

pub fn kernels(totals: &Totals, view: &View, usually: usize) -> Vec<String> {
    by_name("kernel", &totals.kernels, totals, view, usually)
}

pub fn graphs(totals: &Totals, view: &View) -> Vec<String> {
    by_name("graph, replayed whole", &totals.by_graph, totals, view, GRAPHS)
}

fn by_name(title: &str, rows: &[KernelReport], totals: &Totals, view: &View, usually: usize) -> Vec<String> {
    let is_estimated = rows.iter().any(|row| row.error_ns != Some(0));
    let rows = Vec::from_iter(rows.iter().filter(|row| view.matches(&row.name)));
    let headings = ["total", "error", "share", "count", "timed", "median", "p99", title];
    view.first_rows(&headings, &rows, usually, |row| {
        let [total, error, share] = time_cells(row.total_ns, row.error_ns, totals);
        let [median, p99] = [row.median_ns, row.p99_ns].map(|ns| ns.map(duration).unwrap_or_default());
        let timed = if is_estimated { count(row.samples) } else { String::new() };
        Row::named([total, error, share, count(row.count), timed, median, p99], &row.name, String::new())
    })
}

/// A total, its error and its share.
fn time_cells(total_ns: Option<u64>, error_ns: Option<u64>, totals: &Totals) -> [String; 3] {
    let Some(ns) = total_ns else { return ["unknown".into(), String::new(), String::new()] };
    [duration(ns), error(error_ns.unwrap_or(0), ns), percent(ns, totals.by_name_ns)]
}

/// As a share of the whole. Empty if there is none.
pub fn error(error_ns: u64, whole_ns: u64) -> String {
    if error_ns == 0 { String::new() } else { format!("±{}", percent(error_ns, whole_ns)) }
}

pub fn copies(totals: &Totals, view: &View) -> Vec<String> {
    let named = totals.copies.iter().map(|copy| {
        let pageable = if copy.pageable { ", pageable" } else { "" };
        (copy, format!("{}{pageable}", copy.direction.name()))
    });
    let copies = Vec::from_iter(named.filter(|(_, name)| view.matches(name)));
    view.first_rows(&["total", "error", "share", "count", "size", "GB/s", "copies"], &copies, COPIES, |(copy, name)| {
        let [total, error, share] = time_cells(copy.total_ns, copy.error_ns, totals);
        // A copy that ROCm made with a kernel has no known size.
        let [size, rate] = if copy.bytes == 0 {
            Default::default()
        } else {
            [bytes(copy.bytes), copy.bandwidth_gb_per_s.map(|rate| format!("{rate:.2}")).unwrap_or_default()]
        };
        Row::named([total, error, share, count(copy.count), size, rate], name, String::new())
    })
}

pub fn ranges(totals: &Totals, view: &View, usually: usize) -> Vec<String> {
    if totals.by_range.is_empty() {
        return vec!["This trace holds no ranges. Mark some with NVTX.".into()];
    }
    let ranges = Vec::from_iter(totals.by_range.iter().filter(|range| view.matches(&range.name)));
    view.first_rows(&[" GPU time", " share", "  GPU ops", "host time", "count", "range"], &ranges, usually, |range| {
        let [gpu, host] = [range.gpu_ns, range.host_ns].map(duration);
        let mut remarks = match range.inferred_gpu_ns {
            0 => String::new(),
            ns => format!("  ({} inferred, from helper threads)", duration(ns)),
        };
        if range.unknown_ops > 0 {
            remarks += &format!("  ({} of its ops have no sample)", count(range.unknown_ops));
        }
        let figures = [gpu, percent(range.gpu_ns, totals.gpu_ns), count(range.gpu_ops), host, count(range.count)];
        Row::named(figures, &range.name, remarks)
    })
}
