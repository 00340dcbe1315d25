//! A watched job's metrics, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use gputrace_core::Timestamp;
use gputrace_run_folder::{PartInfo, Plan, process_exists};
use gputrace_writer::{ProcessMetrics, StepTimes};

use crate::text;

const MAX_PROCESSES: usize = 64;
const NAME_WIDTH: usize = 160;

/// Its name after `gputrace_`, its type and its help.
type Family = (&'static str, &'static str, &'static str);

const PROCESSES: Family = ("processes", "gauge", "Traced processes that are running.");
const SILENCE: Family = ("process_silent_seconds", "gauge", "Since the process last gave its figures.");
const STEPS: Family = ("step_seconds", "histogram", "The length of the steps.");
const LAUNCHES: Family = ("launches_total", "counter", "Kernels, copies, memsets and graph replays.");
const BUSY: Family = ("gpu_busy_seconds_total", "counter", "The process's time on the GPU, estimated.");
const BUSY_SHARE: Family = ("gpu_busy_ratio", "gauge", "The share of the last 10 s in which it was busy, estimated.");
const KERNEL_TIME: Family = ("kernel_seconds_total", "counter", "The time of the largest kernels, estimated.");
const KERNEL_LAUNCHES: Family = ("kernel_launches_total", "counter", "The launches of the largest kernels.");
const COLLECTIVES: Family = ("collectives_total", "counter", "Kernels that communicate.");
const COLLECTIVE_TIME: Family = ("collective_seconds_total", "counter", "Their time, with the wait for other ranks.");
const STILL: Family = ("stream_still_seconds", "gauge", "Since the stream last moved.");
const STALLED: Family = ("stream_stalled_seconds", "gauge", "Since the stream last moved if it has work, or else 0.");
const LOST: Family = ("lost_events_total", "counter", "Events that are missing from the trace.");

/// Each family's lines, which must stand together.
#[derive(Default)]
struct Page(BTreeMap<Family, String>);

pub fn of(plan: &Plan) -> String {
    let mut parts = plan.parts();
    parts.retain(|info| is_running(plan, info));
    let mut page = Page::default();
    page.add(PROCESSES, "", "", parts.len() as f64);
    let mut reported = Vec::from_iter(parts.iter().filter_map(|info| Some((info, plan.metrics(info.process.key)?))));
    // Such as a loader's workers, which have only ranges.
    reported.retain(|(_, metrics)| metrics.launches + metrics.lost > 0 || !metrics.streams.is_empty());
    let now = plan.clock.now();
    for (PartInfo { process, .. }, metrics) in reported.iter().take(MAX_PROCESSES) {
        let rank = process.rank.map(|rank| format!(",rank=\"{rank}\"")).unwrap_or_default();
        page.add_process(&format!("pid=\"{}\"{rank}", process.pid), metrics, now);
    }
    page.finish()
}

fn is_running(plan: &Plan, info: &PartInfo) -> bool {
    match info.spool {
        Some(_) => plan.spool_of(info).is_some_and(|spool| spool.owner_lives()),
        None => process_exists(info.process.pid),
    }
}

impl Page {
    fn add_process(&mut self, own: &str, metrics: &ProcessMetrics, now: Timestamp) {
        self.add(SILENCE, "", own, seconds(now.since(metrics.at)));
        self.add(LAUNCHES, "", own, metrics.launches as f64);
        self.add(COLLECTIVES, "", own, metrics.collectives as f64);
        self.add(COLLECTIVE_TIME, "", own, seconds(metrics.collectives_ns));
        self.add(LOST, "", own, metrics.lost as f64);
        self.add_steps(own, &metrics.steps);
        for device in &metrics.devices {
            let labels = format!("{own},gpu=\"{}\"", device.device);
            self.add(BUSY, "", &labels, seconds(device.busy_ns));
            self.add(BUSY_SHARE, "", &labels, device.recent_busy_share);
        }
        for stream in &metrics.streams {
            let labels = format!("{own},gpu=\"{}\",stream=\"{}\"", stream.device, stream.stream);
            let still = seconds(metrics.at.since(stream.moved_at));
            self.add(STILL, "", &labels, still);
            self.add(STALLED, "", &labels, if stream.has_work { still } else { 0.0 });
        }
        for kernel in &metrics.kernels {
            let labels = format!("{own},kernel=\"{}\"", kernel_label(&kernel.name));
            self.add(KERNEL_TIME, "", &labels, seconds(kernel.total_ns));
            self.add(KERNEL_LAUNCHES, "", &labels, kernel.count as f64);
        }
    }

    fn add_steps(&mut self, own: &str, steps: &StepTimes) {
        for (bound_ms, count) in StepTimes::BOUNDS_MS.into_iter().zip(steps.at_most) {
            self.add(STEPS, "_bucket", &format!("{own},le=\"{}\"", bound_ms as f64 / 1e3), count as f64);
        }
        self.add(STEPS, "_bucket", &format!("{own},le=\"+Inf\""), steps.count as f64);
        self.add(STEPS, "_sum", own, seconds(steps.total_ns));
        self.add(STEPS, "_count", own, steps.count as f64);
    }

    fn add(&mut self, family: Family, suffix: &str, labels: &str, value: f64) {
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        let _ = writeln!(self.0.entry(family).or_default(), "gputrace_{}{suffix}{labels} {value}", family.0);
    }

    fn finish(self) -> String {
        let section = |((name, kind, help), lines): (Family, String)| {
            format!("# HELP gputrace_{name} {help}\n# TYPE gputrace_{name} {kind}\n{lines}")
        };
        self.0.into_iter().map(section).collect()
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Two kernels must never share a series, so a name that has been shortened ends with a checksum of the whole.
fn kernel_label(name: &str) -> String {
    let mut label = name.to_owned();
    if name.chars().count() > NAME_WIDTH || name.contains(|c: char| c.is_control() && c != '\n') {
        let mut checksum = flate2::Crc::new();
        checksum.update(name.as_bytes());
        label = format!("{} #{:08x}", text::name(name, NAME_WIDTH), checksum.sum());
    }
    label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
