//! What backends report and what traces hold.

mod args;
mod batch;
mod call_class;
mod collective;
mod communication;
mod counters;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
mod cycles;
mod end_marker;
mod environment;
mod event;
mod gpu;
mod group;
mod handover;
mod host_sample;
mod ids;
mod loss;
mod packed_args;
pub mod pytorch;
mod replayed;
mod sampled;
mod slice;
mod stack;
mod text;
mod time;
mod window;
pub mod xla;

pub use args::{Args, Value};
pub use batch::{Batch, Gauge, Library, OpenSlice, Owner, Process, Sample};
pub use call_class::{CallClass, holds_stream};
pub use collective::{Collective, CollectiveOp, Message};
pub(crate) use communication::may_wait_for_other_gpus;
pub use communication::{COMMUNICATION_VARIABLE, add_communication_pattern, is_collective};
pub use counters::{Bound, CounterMode, Counters, Instruction, Preset, Share};
pub use end_marker::{
    DeviceTotal, EndMarker, Ending, KernelTotal, Notice, Queued, SampleError, Severity, Totals, Unfinished,
};
pub use event::{
    Activity, ApiCall, ApiReturn, ApiStatus, ArgsOf, Event, ExpectedOps, GpuOp, HostEvent, Label, Payload,
};
pub use gpu::{Device, Direction, GraphNode, KernelShape, Memcpy, MemoryKind, OpKind};
pub use group::{Group, MAX_RANKS};
pub use handover::{Awaited, Handover};
pub use host_sample::{HostKind, HostSample, ThreadState};
pub use ids::{CorrelationId, CorrelationSpace, IdWidener, ProcessKey, Queue, RangeId, ThreadId, digest};
pub use loss::{LossReason, Losses};
pub use packed_args::PackedArgs;
pub use replayed::Replayed;
pub use sampled::{StreamProgress, Timed, Unsampled, blocks, sample_weight, size_class, timer_error};
pub use slice::{Annotation, Call, Category, Detail, Op, Slice, Track};
pub use stack::{Capture, Frame, Phase, Place, Stack, StackId, StackMode};
pub use text::{MAX_TEXT_BYTES, Text, demangle, to_text};
pub use time::{Clock, Timestamp};
pub use window::Window;
