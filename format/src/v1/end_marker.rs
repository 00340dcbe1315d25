//! How a process's recording ended, in its last header.

use std::collections::BTreeMap;

use gputrace_core::{self as model, Text, ThreadId, Timestamp};
use serde::{Deserialize, Serialize};

use super::convert::{to_model, to_stored};
use super::names::LossReason;
use super::track::Queue;
use crate::v2::Args;
use crate::v3::SampleError;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EndMarker {
    at: u64,
    ending: Ending,
    totals: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    whole_run: Option<Totals>,
    unmatched_ops: u64,
    clock_shift_ns: u64,
    settled_at: u64,
    has_windows: bool,
    unfinished: Vec<Unfinished>,
    fault: Option<Text>,
    dumped_because: Option<String>,
}

impl From<&model::EndMarker> for EndMarker {
    fn from(marker: &model::EndMarker) -> Self {
        Self {
            at: marker.at.0,
            ending: (&marker.ending).into(),
            totals: (&marker.totals).into(),
            whole_run: marker.whole_run.as_ref().map(Into::into),
            unmatched_ops: marker.unmatched_ops,
            clock_shift_ns: marker.clock_shift_ns,
            settled_at: marker.settled_at.0,
            has_windows: marker.has_windows,
            unfinished: to_stored(&marker.unfinished),
            fault: marker.fault.clone(),
            dumped_because: marker.dumped_because.clone(),
        }
    }
}

impl From<EndMarker> for model::EndMarker {
    fn from(stored: EndMarker) -> Self {
        Self {
            at: Timestamp(stored.at),
            ending: stored.ending.into(),
            totals: stored.totals.into(),
            whole_run: stored.whole_run.map(Into::into),
            unmatched_ops: stored.unmatched_ops,
            clock_shift_ns: stored.clock_shift_ns,
            settled_at: Timestamp(stored.settled_at),
            has_windows: stored.has_windows,
            unfinished: to_model(stored.unfinished),
            fault: stored.fault,
            dumped_because: stored.dumped_because,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    #[default]
    Exited,
    Stopped,
    Died(String),
}

impl From<&model::Ending> for Ending {
    fn from(ending: &model::Ending) -> Self {
        match ending {
            model::Ending::Exited => Self::Exited,
            model::Ending::Stopped => Self::Stopped,
            model::Ending::Died(cause) => Self::Died(cause.clone()),
        }
    }
}

impl From<Ending> for model::Ending {
    fn from(stored: Ending) -> Self {
        match stored {
            Ending::Exited => Self::Exited,
            Ending::Stopped => Self::Stopped,
            Ending::Died(cause) => Self::Died(cause),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    calls: u64,
    ranges: u64,
    gpu_ops: u64,
    graphs: u64,
    windows: u64,
    windows_ns: u64,
    timed_until: u64,
    kernels: Vec<KernelTotal>,
    devices: Vec<DeviceTotal>,
    lost: Losses,
}

impl From<&model::Totals> for Totals {
    fn from(totals: &model::Totals) -> Self {
        Self {
            calls: totals.calls,
            ranges: totals.ranges,
            gpu_ops: totals.gpu_ops,
            graphs: totals.graphs,
            windows: totals.windows,
            windows_ns: totals.windows_ns,
            timed_until: totals.timed_until.0,
            kernels: to_stored(&totals.kernels),
            devices: to_stored(&totals.devices),
            lost: (&totals.lost).into(),
        }
    }
}

impl From<Totals> for model::Totals {
    fn from(stored: Totals) -> Self {
        Self {
            calls: stored.calls,
            ranges: stored.ranges,
            gpu_ops: stored.gpu_ops,
            graphs: stored.graphs,
            windows: stored.windows,
            windows_ns: stored.windows_ns,
            timed_until: Timestamp(stored.timed_until),
            kernels: to_model(stored.kernels),
            devices: to_model(stored.devices),
            lost: stored.lost.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct KernelTotal {
    name: Text,
    count: u64,
    total_ns: u64,
    /// Since version 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sampled: Option<SampleError>,
}

impl From<&model::KernelTotal> for KernelTotal {
    fn from(total: &model::KernelTotal) -> Self {
        Self {
            name: total.name.clone(),
            count: total.count,
            total_ns: total.total_ns,
            sampled: total.sampled.map(Into::into),
        }
    }
}

impl From<KernelTotal> for model::KernelTotal {
    fn from(stored: KernelTotal) -> Self {
        Self {
            name: stored.name,
            count: stored.count,
            total_ns: stored.total_ns,
            sampled: stored.sampled.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct DeviceTotal {
    device: u32,
    span_ns: u64,
    busy_ns: u64,
    exact: bool,
}

impl From<&model::DeviceTotal> for DeviceTotal {
    fn from(total: &model::DeviceTotal) -> Self {
        Self { device: total.device, span_ns: total.span_ns, busy_ns: total.busy_ns, exact: total.exact }
    }
}

impl From<DeviceTotal> for model::DeviceTotal {
    fn from(stored: DeviceTotal) -> Self {
        Self { device: stored.device, span_ns: stored.span_ns, busy_ns: stored.busy_ns, exact: stored.exact }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Losses(BTreeMap<LossReason, u64>);

impl From<&model::Losses> for Losses {
    fn from(losses: &model::Losses) -> Self {
        Self(losses.iter().map(|(&reason, &count)| (reason.into(), count)).collect())
    }
}

impl From<Losses> for model::Losses {
    fn from(stored: Losses) -> Self {
        let mut losses = Self::default();
        for (reason, count) in stored.0 {
            losses.add(reason.into(), count);
        }
        losses
    }
}

#[derive(Serialize, Deserialize)]
struct Unfinished {
    name: Text,
    queue: Option<Queue>,
    thread: u32,
    launched: u64,
    range: Option<Text>,
    #[serde(default, skip_serializing_if = "Args::is_empty")]
    args: Args,
    stuck_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held_by: Option<Text>,
    /// These two since version 3.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_started: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    among: Vec<Queued>,
    behind: u64,
    queued: Vec<Queued>,
}

impl From<&model::Unfinished> for Unfinished {
    fn from(work: &model::Unfinished) -> Self {
        Self {
            name: work.name.clone(),
            queue: work.queue.map(Into::into),
            thread: work.thread.0,
            launched: work.launched.0,
            range: work.range.clone(),
            args: (&work.args).into(),
            stuck_ns: work.stuck_ns,
            held_by: work.held_by.clone(),
            has_started: work.has_started,
            among: to_stored(&work.among),
            behind: work.behind,
            queued: to_stored(&work.queued),
        }
    }
}

impl From<Unfinished> for model::Unfinished {
    fn from(stored: Unfinished) -> Self {
        Self {
            name: stored.name,
            queue: stored.queue.map(Into::into),
            thread: ThreadId(stored.thread),
            launched: Timestamp(stored.launched),
            range: stored.range,
            args: stored.args.into_model().collect(),
            stuck_ns: stored.stuck_ns,
            held_by: stored.held_by,
            has_started: stored.has_started,
            among: to_model(stored.among),
            behind: stored.behind,
            queued: to_model(stored.queued),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Queued {
    name: Text,
    count: u64,
}

impl From<&model::Queued> for Queued {
    fn from(queued: &model::Queued) -> Self {
        Self { name: queued.name.clone(), count: queued.count }
    }
}

impl From<Queued> for model::Queued {
    fn from(stored: Queued) -> Self {
        Self { name: stored.name, count: stored.count }
    }
}
