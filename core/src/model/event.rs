//! What backends report while the program runs. Text is borrowed bytes, which need not be UTF-8.

use std::sync::Arc;

use crate::{
    CallClass, CaptureId, Category, CorrelationId, Counters, Device, GraphNode, Library, NodeCaptures, Notice, OpKind,
    PackedArgs, Queue, RangeId, StackId, StreamProgress, ThreadId, Timestamp, Track, Unsampled, Value,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    /// Something that a thread of the program did. Recording it never blocks.
    Host {
        thread: ThreadId,
        at: Timestamp,
        what: HostEvent<'a>,
    },
    Op(GpuOp<'a>),
    /// How far a stream with unsampled launches has got. An operation says as much of the launches before its own.
    Progress(StreamProgress),
    /// Device memory was allocated or, when `bytes` is negative, freed.
    Memory {
        device: u32,
        at: Timestamp,
        bytes: i64,
    },
    /// A reading for one of the device's counter tracks. The gauge's name holds its unit.
    Sample {
        device: u32,
        gauge: &'a str,
        at: Timestamp,
        value: f64,
    },
    Activity(Activity<'a>),
    Device(&'a Device),
    Library(&'a Library),
    Notice(&'a Notice),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostEvent<'a> {
    Enter(ApiCall<'a>),
    Exit(ApiReturn<'a>),
    /// The stack of a call that the thread has just entered.
    Stack {
        correlation: CorrelationId,
        stack: StackId,
    },
    /// Adds to the arguments of a slice that the thread has open.
    Args {
        of: ArgsOf,
        args: PackedArgs<'a>,
    },
    /// The thread adds a node to a graph.
    Captured {
        id: CaptureId,
        stack: StackId,
    },
    /// From [`Sinks::describe_graph`](crate::Sinks::describe_graph).
    Graph {
        graph: u32,
        nodes: NodeCaptures<'a>,
    },
    /// Opens a range that nests on its thread, under `depth` others of its domain.
    Push {
        id: RangeId,
        depth: u32,
        label: Label<'a>,
    },
    Pop {
        id: RangeId,
    },
    /// Opens a range that may overlap others, and end on any thread.
    Start {
        id: RangeId,
        label: Label<'a>,
    },
    End {
        id: RangeId,
    },
    Mark(Label<'a>),
    /// A context, stream or graph came or went.
    Resource {
        name: &'a [u8],
        id: u64,
    },
    NameThread {
        thread: ThreadId,
        name: &'a [u8],
    },
    NameStream {
        stream: u32,
        name: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgsOf {
    /// The call that the thread entered last.
    Call(CorrelationId),
    /// Its projection on the GPU gets those that come before its first launch.
    Range(RangeId),
    /// The mark that the thread makes next, at the same time.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApiCall<'a> {
    pub name: &'a [u8],
    pub class: CallClass,
    pub correlation: CorrelationId,
    /// The kernel being launched, still mangled; empty for other calls. A sampling backend gives a replay's
    /// [name](Unsampled::name).
    pub kernel: &'a [u8],
    pub queue: Option<Queue>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApiReturn<'a> {
    pub correlation: CorrelationId,
    pub status: ApiStatus<'a>,
    pub work: ExpectedOps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiStatus<'a> {
    Success,
    /// Holds the vendor's name for the error.
    Failed(&'a [u8]),
    /// As `Failed`, but the error says that earlier work has brought the device down.
    Faulted(&'a [u8]),
}

/// How many GPU operations a call left to be reported. The verdict "complete" rests on these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedOps {
    Exactly(u32),
    /// The driver may split a copy, and a graph may loop.
    AtLeast(u32),
    /// None, though it launched one.
    Unsampled(Unsampled),
}

impl ExpectedOps {
    /// For a call that failed, was captured into a graph, or enqueues nothing.
    pub const NONE: Self = Self::Exactly(0);

    /// The fewest that must come.
    #[inline]
    pub fn count(self) -> u32 {
        match self {
            Self::Exactly(count) | Self::AtLeast(count) => count,
            Self::Unsampled(_) => 0,
        }
    }

    #[inline]
    pub fn unsampled(self) -> Option<Unsampled> {
        if let Self::Unsampled(work) = self { Some(work) } else { None }
    }
}

/// What the program says about a range or a mark.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Label<'a> {
    pub name: &'a [u8],
    /// Empty for the default domain.
    pub domain: &'a [u8],
    pub payload: Option<Payload>,
    /// A JSON object, or empty.
    pub args: &'a [u8],
}

impl<'a> Label<'a> {
    pub fn new(name: &'a [u8]) -> Self {
        Self { name, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Payload {
    Unsigned(u64),
    Signed(i64),
    /// The bits of an `f64`, so that payloads can be compared and hashed.
    Float(u64),
}

/// Work that a GPU has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuOp<'a> {
    /// A kernel's mangled name; empty for other kinds.
    pub name: &'a [u8],
    pub kind: OpKind,
    pub queue: Queue,
    /// Start and end, or `None` when the vendor handed the record over without them.
    pub time: Option<(Timestamp, Timestamp)>,
    pub correlation: CorrelationId,
    pub graph: Option<GraphNode>,
    pub counters: Option<&'a Arc<Counters>>,
    pub args: &'a [(&'a str, Value)],
}

/// Anything else that a vendor reports after the fact, such as a page fault or its own overhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity<'a> {
    pub category: Category,
    pub name: &'a str,
    pub track: Track,
    pub start: Timestamp,
    pub end: Timestamp,
    pub args: &'a [(&'a str, Value)],
}
