//! The columns of each table. What does not apply to a row is null.

use gputrace_core::{
    Detail, Device, Instruction, KernelShape, LossReason, OpKind, Payload, Process, ProcessKey, Slice, Timed,
    Timestamp, Track, Value,
};

use super::table::Cell::{self, Flag, Real, Text};
use crate::json_object::JsonObject;

type Row<'a> = Vec<(&'static str, Cell<'a>)>;

/// Any slice shows the columns of any table.
pub fn example() -> Slice {
    Slice::lost(LossReason::Damaged, 0, Timestamp(0), Timestamp(0))
}

/// The cell `custom_args` of a slice's row.
pub fn custom_args_json(slice: &Slice) -> Option<String> {
    if slice.args.is_empty() {
        return None;
    }
    let mut json = Vec::new();
    JsonObject::begin(&mut json, &slice.args).finish();
    String::from_utf8(json).ok()
}

pub fn key_text(key: ProcessKey) -> String {
    format!("{:016x}", key.0)
}

fn whole<'a>(value: Option<impl Into<u64>>) -> Cell<'a> {
    Cell::Whole(value.map(Into::into))
}

/// Makes the rows of one process.
pub struct Rows<'a> {
    process: &'a Process,
    key: String,
}

impl<'a> Rows<'a> {
    pub fn new(process: &'a Process) -> Self {
        Self { process, key: key_text(process.key) }
    }

    pub fn op<'s>(&'s self, slice: &'s Slice, args: Option<&'s str>) -> Row<'s> {
        let op = if let Detail::Op(op) = &slice.detail { Some(op) } else { None };
        let (shape, copy, bytes) = match op.map(|op| op.kind) {
            Some(OpKind::Kernel(shape)) => (Some(shape), None, None),
            Some(OpKind::Memcpy(copy)) => (None, Some(copy), Some(copy.bytes)),
            Some(OpKind::Memset { bytes, .. }) => (None, None, Some(bytes)),
            _ => (None, None, None),
        };
        let size = |of: fn(KernelShape) -> u32| whole(shape.map(of));
        let queue = slice.track.queue();
        let graph = op.and_then(|op| op.graph);
        self.slice(
            slice,
            [
                ("device", whole(queue.map(|queue| queue.device))),
                ("stream", whole(queue.map(|queue| queue.stream))),
                ("correlation", whole(op.map(|op| op.correlation.0))),
                ("graph", whole(graph.map(|graph| graph.graph))),
                ("node", whole(graph.map(|graph| graph.node))),
                ("grid_x", size(|shape| shape.grid[0])),
                ("grid_y", size(|shape| shape.grid[1])),
                ("grid_z", size(|shape| shape.grid[2])),
                ("block_x", size(|shape| shape.block[0])),
                ("block_y", size(|shape| shape.block[1])),
                ("block_z", size(|shape| shape.block[2])),
                ("registers", size(|shape| shape.registers)),
                ("shared_bytes", size(|shape| shape.static_shared_bytes.saturating_add(shape.dynamic_shared_bytes))),
                ("occupancy_pct", Real(shape.and_then(|shape| shape.occupancy).map(|part| f64::from(part) / 100.0))),
                ("bytes", whole(bytes)),
                ("direction", Text(copy.map(|copy| copy.direction.name()))),
                ("sample_weight", whole(op.map(|_| Timed::read(&slice.args).weight))),
                ("custom_args", Text(args)),
            ],
        )
    }

    pub fn counter<'s>(&'s self, kernel: &'s Slice, passes: u32, metric: &'s str, value: f64) -> Row<'s> {
        let own = [("passes", whole(Some(passes))), ("metric", Text(Some(metric))), ("value", Real(Some(value)))];
        self.measurement(kernel, own)
    }

    pub fn stall<'s>(&'s self, kernel: &'s Slice, at: &'s Instruction, reason: &'s str, samples: u64) -> Row<'s> {
        self.measurement(
            kernel,
            [
                ("function", Text(at.function.as_deref())),
                ("code_offset", whole(Some(at.offset))),
                ("source", Text(at.source.as_deref())),
                ("reason", Text(Some(reason))),
                ("samples", whole(Some(samples))),
            ],
        )
    }

    pub fn call<'s>(&'s self, slice: &'s Slice, args: Option<&'s str>) -> Row<'s> {
        let call = if let Detail::Call(call) = &slice.detail { Some(call) } else { None };
        let stack = call.and_then(|call| call.stack.as_ref());
        self.slice(
            slice,
            [
                ("thread", whole(slice.track.thread().map(|thread| thread.0))),
                ("correlation", whole(call.map(|call| call.correlation.0))),
                ("class", Text(call.map(|call| call.class.name()))),
                ("kernel", Text(call.and_then(|call| call.kernel.as_deref()))),
                ("unsampled", Flag(call.map(|call| call.unsampled.is_some()))),
                ("bytes", whole(call.and_then(|call| call.bytes))),
                ("status", Text(call.and_then(|call| call.error.as_deref()))),
                ("operator", Text(stack.and_then(|stack| stack.operator.as_deref()))),
                ("phase", Text(stack.and_then(|stack| Some(stack.phase?.name())))),
                ("custom_args", Text(args)),
            ],
        )
    }

    pub fn range<'s>(&'s self, slice: &'s Slice, args: Option<&'s str>) -> Row<'s> {
        let annotation = match &slice.detail {
            Detail::Range(annotation) | Detail::GpuRange(annotation) | Detail::Mark(annotation) => Some(annotation),
            _ => None,
        };
        let payload = annotation.and_then(|annotation| annotation.payload).map(|payload| match payload {
            Payload::Unsigned(value) => value as f64,
            Payload::Signed(value) => value as f64,
            Payload::Float(bits) => f64::from_bits(bits),
        });
        self.slice(
            slice,
            [
                ("thread", whole(slice.track.thread().map(|thread| thread.0))),
                ("device", whole(slice.track.queue().map(|queue| queue.device))),
                ("stream", whole(slice.track.queue().map(|queue| queue.stream))),
                ("domain", Text(annotation.and_then(|annotation| annotation.domain.as_deref()))),
                ("payload", Real(payload)),
                ("args", Text(annotation.and_then(|annotation| annotation.args.as_deref()))),
                ("custom_args", Text(args)),
            ],
        )
    }

    pub fn event<'s>(&'s self, slice: &'s Slice, args: Option<&'s str>) -> Row<'s> {
        let device = if let Track::Device(device, _) = slice.track { Some(device) } else { None };
        let (lost, bytes) = match &slice.detail {
            Detail::Lost { count, .. } => (Some(*count), None),
            Detail::Other { .. } => (None, slice.args.get("bytes").and_then(Value::as_u64)),
            _ => (None, None),
        };
        self.slice(
            slice,
            [("device", whole(device)), ("lost", whole(lost)), ("bytes", whole(bytes)), ("custom_args", Text(args))],
        )
    }

    pub fn memory(&self, device: u32, at: Timestamp, bytes: u64) -> Row<'_> {
        self.row([("device", whole(Some(device))), ("at_ns", whole(Some(at.0))), ("bytes", whole(Some(bytes)))])
    }

    pub fn sample<'s>(&'s self, device: u32, name: &'s str, at: Timestamp, value: f64) -> Row<'s> {
        self.row([
            ("device", whole(Some(device))),
            ("name", Text(Some(name))),
            ("at_ns", whole(Some(at.0))),
            ("value", Real(Some(value))),
        ])
    }

    pub fn device<'s>(&'s self, device: &'s Device) -> Row<'s> {
        self.row([
            ("device", whole(Some(device.id))),
            ("name", Text(Some(&device.name))),
            ("uuid", Text(Some(&device.uuid))),
            ("memory_bytes", whole(Some(device.memory_bytes))),
        ])
    }

    pub fn process<'s>(&'s self, missing: &'s str) -> Row<'s> {
        self.row([
            ("host", Text(Some(&self.process.host))),
            ("pid", whole(Some(self.process.pid))),
            ("name", Text(Some(&self.process.name))),
            ("began_ns", whole(Some(self.process.clock.began.0))),
            ("sampled_one_in", whole(self.process.sampled_one_in)),
            ("complete", Flag(Some(missing.is_empty()))),
            ("missing", Text(if missing.is_empty() { None } else { Some(missing) })),
        ])
    }

    fn measurement<'s>(
        &'s self,
        kernel: &'s Slice,
        own: impl IntoIterator<Item = (&'static str, Cell<'s>)>,
    ) -> Row<'s> {
        let correlation = if let Detail::Op(op) = &kernel.detail { Some(op.correlation.0) } else { None };
        self.slice(kernel, [("correlation", whole(correlation))].into_iter().chain(own))
    }

    fn slice<'s>(&'s self, slice: &'s Slice, own: impl IntoIterator<Item = (&'static str, Cell<'s>)>) -> Row<'s> {
        let common = [
            ("category", Text(Some(slice.category().name()))),
            ("name", Text(Some(&slice.name))),
            ("start_ns", whole(Some(slice.start.0))),
            ("duration_ns", whole(slice.end.map(|_| slice.duration_ns()))),
        ];
        self.row(common.into_iter().chain(own))
    }

    fn row<'s>(&'s self, own: impl IntoIterator<Item = (&'static str, Cell<'s>)>) -> Row<'s> {
        [("process", Text(Some(&self.key))), ("rank", whole(self.process.rank))].into_iter().chain(own).collect()
    }
}
