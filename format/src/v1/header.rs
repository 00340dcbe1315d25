//! A segment's header: all of its batch but the slices and the samples.

use gputrace_core::{self as model, CorrelationId, RangeId, Text, ThreadId, Timestamp};
use serde::{Deserialize, Serialize};

use super::convert::{to_model, to_stored};
use super::end_marker::{EndMarker, Losses, Totals};
use super::names::Severity;
use super::process::Process;
use super::slice::Slice;
use super::track::Queue;
use crate::v2::Args;
use crate::v3::StreamProgress;

#[derive(Serialize, Deserialize)]
pub struct Header {
    process: Process,
    number: u64,
    names: Vec<(Owner, Text)>,
    open: Vec<OpenSlice>,
    notices: Vec<Notice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    handover: Option<Handover>,
    summary: Option<EndMarker>,
}

impl From<&model::Batch> for Header {
    fn from(batch: &model::Batch) -> Self {
        Self {
            process: (&batch.process).into(),
            number: batch.number,
            names: batch.names.iter().map(|(owner, name)| ((*owner).into(), name.clone())).collect(),
            open: to_stored(&batch.open),
            notices: to_stored(&batch.notices),
            handover: if batch.handover.is_empty() { None } else { Some((&batch.handover).into()) },
            summary: batch.summary.as_ref().map(Into::into),
        }
    }
}

impl From<Header> for model::Batch {
    fn from(stored: Header) -> Self {
        Self {
            process: stored.process.into(),
            number: stored.number,
            names: stored.names.into_iter().map(|(owner, name)| (owner.into(), name)).collect(),
            slices: Vec::new(),
            samples: Vec::new(),
            open: to_model(stored.open),
            notices: to_model(stored.notices),
            handover: stored.handover.map(Into::into).unwrap_or_default(),
            summary: stored.summary.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Owner {
    Thread(u32),
    Stream(u32),
}

impl From<model::Owner> for Owner {
    fn from(owner: model::Owner) -> Self {
        match owner {
            model::Owner::Thread(thread) => Self::Thread(thread.0),
            model::Owner::Stream(stream) => Self::Stream(stream),
        }
    }
}

impl From<Owner> for model::Owner {
    fn from(stored: Owner) -> Self {
        match stored {
            Owner::Thread(thread) => Self::Thread(ThreadId(thread)),
            Owner::Stream(stream) => Self::Stream(stream),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct OpenSlice {
    slice: Slice,
    /// A range's id and depth.
    range: Option<(u64, u32)>,
}

impl From<&model::OpenSlice> for OpenSlice {
    fn from(open: &model::OpenSlice) -> Self {
        Self { slice: (&open.slice).into(), range: open.range.map(|(id, depth)| (id.0, depth)) }
    }
}

impl From<OpenSlice> for model::OpenSlice {
    fn from(stored: OpenSlice) -> Self {
        Self { slice: stored.slice.into(), range: stored.range.map(|(id, depth)| (RangeId(id), depth)) }
    }
}

#[derive(Serialize, Deserialize)]
struct Notice {
    severity: Severity,
    problem: String,
    remedy: String,
}

impl From<&model::Notice> for Notice {
    fn from(notice: &model::Notice) -> Self {
        Self { severity: notice.severity.into(), problem: notice.problem.clone(), remedy: notice.remedy.clone() }
    }
}

impl From<Notice> for model::Notice {
    fn from(stored: Notice) -> Self {
        Self { severity: stored.severity.into(), problem: stored.problem, remedy: stored.remedy }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Handover {
    lost: Losses,
    edges: u64,
    window_opened: Option<u64>,
    fault: Option<Text>,
    awaited: Vec<Awaited>,
    /// Correlations, each with a number of operations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    early: Vec<(u64, u32)>,
    /// Since version 3.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    progress: Vec<StreamProgress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_totals: Option<Totals>,
}

impl From<&model::Handover> for Handover {
    fn from(handover: &model::Handover) -> Self {
        Self {
            lost: (&handover.lost).into(),
            edges: handover.edges,
            window_opened: handover.window_opened.map(|at| at.0),
            fault: handover.fault.clone(),
            awaited: to_stored(&handover.awaited),
            early: handover.early.iter().map(|&(correlation, ops)| (correlation.0, ops)).collect(),
            progress: to_stored(&handover.progress),
            earlier_totals: handover.earlier_totals.as_ref().map(Into::into),
        }
    }
}

impl From<Handover> for model::Handover {
    fn from(stored: Handover) -> Self {
        Self {
            lost: stored.lost.into(),
            edges: stored.edges,
            window_opened: stored.window_opened.map(Timestamp),
            fault: stored.fault,
            awaited: to_model(stored.awaited),
            early: stored.early.into_iter().map(|(correlation, ops)| (CorrelationId(correlation), ops)).collect(),
            progress: to_model(stored.progress),
            earlier_totals: stored.earlier_totals.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Awaited {
    correlation: u64,
    name: Text,
    queue: Option<Queue>,
    thread: u32,
    launched: u64,
    range: Option<Text>,
    #[serde(default, skip_serializing_if = "Args::is_empty")]
    args: Args,
    ops: u32,
}

impl From<&model::Awaited> for Awaited {
    fn from(launch: &model::Awaited) -> Self {
        Self {
            correlation: launch.correlation.0,
            name: launch.name.clone(),
            queue: launch.queue.map(Into::into),
            thread: launch.thread.0,
            launched: launch.launched.0,
            range: launch.range.clone(),
            args: (&launch.args).into(),
            ops: launch.ops,
        }
    }
}

impl From<Awaited> for model::Awaited {
    fn from(stored: Awaited) -> Self {
        Self {
            correlation: CorrelationId(stored.correlation),
            name: stored.name,
            queue: stored.queue.map(Into::into),
            thread: ThreadId(stored.thread),
            launched: Timestamp(stored.launched),
            range: stored.range,
            args: stored.args.into_model().collect(),
            ops: stored.ops,
        }
    }
}
