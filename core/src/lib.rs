//! What every part of gputrace shares.
//!
//! A backend ([`GpuTracer`]) reports [`Event`]s to a [`Collector`] as they happen. The writer joins them into
//! [`Slice`]s, which travel in [`Batch`]es to the exporters and come back from the importers.

mod batch;
mod call_class;
mod config;
mod counters;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
mod cycles;
mod demangle;
mod end_marker;
mod error;
mod event;
mod finding;
mod gpu;
mod graph_nodes;
pub mod guest;
mod handover;
mod ids;
mod launch_filter;
mod launch_index;
pub mod loaded;
mod loss;
mod named;
mod ranges;
mod recent;
mod schedule;
mod selection;
mod slice;
pub mod spool;
mod stack;
mod thread_trace;
mod time;
mod traits;
mod window;

pub use batch::{Batch, Gauge, Library, OpenSlice, Owner, Process, Sample};
pub use call_class::CallClass;
pub use config::{Config, GraphMode};
pub use counters::{Bound, CounterMode, Counters, Instruction, Preset, Share};
pub use demangle::demangle;
pub use end_marker::{DeviceTotal, EndMarker, Ending, KernelTotal, Notice, Queued, Severity, Totals, Unfinished};
pub use error::{Error, Result, unreadable};
pub use event::{
    Activity, ApiCall, ApiReturn, ApiStatus, Event, GpuOp, HostEvent, Label, MAX_TEXT_BYTES, Payload, Work, to_text,
};
pub use finding::{Finding, Health};
pub use gpu::{Device, Direction, GraphNode, KernelShape, Memcpy, MemoryKind, OpKind};
pub use graph_nodes::{CaptureId, GraphReader, NodeCaptures, NodeShape, Outline};
pub use handover::{Awaited, Handover};
pub use ids::{CorrelationId, IdWidener, ProcessKey, Queue, RangeId, ThreadId, digest};
pub use launch_filter::{LaunchChooser, LaunchFilter};
pub use launch_index::LaunchIndex;
pub use loss::{LossReason, Losses};
pub use ranges::{MAX_RANGE_DEPTH, RangeStack};
pub use recent::Recent;
pub use schedule::{DumpCondition, RangeName, Schedule, Trigger};
pub use selection::{ActivityKind, CallSelection, KindSelection, Layer};
pub use slice::{Annotation, Call, Category, Detail, Op, Slice, Text, Track};
pub use stack::{Capture, Frame, Phase, Place, Stack, StackId, StackMode};
pub use thread_trace::{CodeCapture, ThreadTrace};
pub use time::{Clock, Timestamp};
pub use traits::{Capabilities, Collector, DriverHook, GpuTracer, HookData, Level, Sinks};
pub use window::Window;
