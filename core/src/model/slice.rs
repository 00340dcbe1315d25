//! What a trace holds: events joined into things with a start and an end.

use std::sync::Arc;

use crate::named::named_enum;
use crate::{
    Args, CallClass, Capture, CorrelationId, GraphNode, HostSample, LossReason, OpKind, Payload, Queue, Stack, Text,
    ThreadId, Timestamp, Unsampled,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub track: Track,
    pub name: Text,
    pub start: Timestamp,
    /// `None` if it never ended.
    pub end: Option<Timestamp>,
    pub detail: Detail,
    pub args: Args,
}

/// A row of the timeline, within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    Thread(ThreadId),
    /// The ranges that a thread started and that need not nest.
    Spans(ThreadId),
    Stream(Queue),
    /// The ranges of one nesting depth, projected over a stream.
    StreamRanges(Queue, u32),
    /// A device's slices of one category that belong to no stream.
    Device(u32, Category),
    /// The process's slices of one category that belong to no thread.
    Process(Category),
    /// The wavefronts of one compute unit.
    ComputeUnit {
        device: u32,
        engine: u32,
        unit: u32,
    },
    /// What a thread did while it was away from the GPU.
    Samples(ThreadId),
}

named_enum! {
    Category {
        Kernel = "kernel",
        Memcpy = "memcpy",
        Memset = "memset",
        Graph = "graph",
        Api = "api",
        Range = "range",
        GpuRange = "gpu_range",
        Mark = "mark",
        Resource = "resource",
        Overhead = "overhead",
        Sync = "sync",
        UnifiedMemory = "unified_memory",
        Wave = "wave",
        Lost = "lost",
        Notice = "notice",
        Window = "window",
        Host = "host",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    Op(Op),
    Call(Call),
    Range(Annotation),
    /// A range, drawn from the first to the last work that was launched inside it.
    GpuRange(Annotation),
    Mark(Annotation),
    Host(HostSample),
    Lost {
        reason: LossReason,
        count: u64,
    },
    Other {
        category: Category,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub kind: OpKind,
    pub correlation: CorrelationId,
    pub graph: Option<GraphNode>,
    /// For a graph's node, where that is known.
    pub capture: Option<Arc<Capture>>,
    /// The arrow from the call with the same correlation ends here.
    pub arrow: bool,
    pub counters: Option<Arc<crate::Counters>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub class: CallClass,
    pub correlation: CorrelationId,
    pub kernel: Option<Text>,
    pub queue: Option<Queue>,
    pub bytes: Option<u64>,
    /// Why it failed.
    pub error: Option<Text>,
    /// The fewest GPU operations that must follow from it.
    pub ops: u32,
    /// What it launched, if that was not timed.
    pub unsampled: Option<Unsampled>,
    /// An arrow to its work starts here.
    pub arrow: bool,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Annotation {
    pub domain: Option<Text>,
    pub payload: Option<Payload>,
    /// A JSON object, as the program gave it.
    pub args: Option<Text>,
}

impl Annotation {
    /// The domain of the ranges that stand for a framework's operators.
    pub const OPERATOR: &str = "operator";
    /// The domain of the ranges that stand for Python's frames.
    pub const PYTHON: &str = "python";
}

impl Slice {
    /// Draws a loss over the time in which it happened.
    pub fn lost(reason: LossReason, count: u64, start: Timestamp, end: Timestamp) -> Self {
        let track = Track::Process(Category::Lost);
        let name = reason.describe(count).into();
        Self { track, name, start, end: Some(end), detail: Detail::Lost { reason, count }, args: Args::NONE }
    }

    /// Draws a notice at the time when it was learned.
    pub fn notice(notice: &crate::Notice, at: Timestamp) -> Self {
        let category = Category::Notice;
        let name = notice.to_string().into();
        Self {
            track: Track::Process(category),
            name,
            start: at,
            end: Some(at),
            detail: Detail::Other { category },
            args: Args::NONE,
        }
    }

    /// Zero if it never ended.
    pub fn duration_ns(&self) -> u64 {
        self.end.map_or(0, |end| end.since(self.start))
    }

    pub fn category(&self) -> Category {
        match &self.detail {
            Detail::Op(op) => match op.kind {
                OpKind::Kernel(_) => Category::Kernel,
                OpKind::Memcpy(_) => Category::Memcpy,
                OpKind::Memset { .. } => Category::Memset,
                OpKind::Graph => Category::Graph,
            },
            Detail::Call(_) => Category::Api,
            Detail::Range(_) => Category::Range,
            Detail::GpuRange(_) => Category::GpuRange,
            Detail::Mark(_) => Category::Mark,
            Detail::Host(_) => Category::Host,
            Detail::Lost { .. } => Category::Lost,
            Detail::Other { category } => *category,
        }
    }
}

impl Track {
    pub fn thread(self) -> Option<ThreadId> {
        match self {
            Self::Thread(thread) | Self::Spans(thread) | Self::Samples(thread) => Some(thread),
            _ => None,
        }
    }

    pub fn queue(self) -> Option<Queue> {
        match self {
            Self::Stream(queue) | Self::StreamRanges(queue, _) => Some(queue),
            _ => None,
        }
    }
}
