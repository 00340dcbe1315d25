//! A slice's detail as its built-in arguments.

use gputrace_core::{
    Annotation, Call, Capture, Counters, Detail, HostSample, KernelShape, Op, OpKind, Payload, Slice, Stack, Text,
    Unsampled,
};

use super::convert::to_stored;
use super::counters::{self, Instruction};
use super::keys::Key;
use super::names::{Bound, CallClass, Direction, LossReason, MemoryKind, Phase, ThreadState};

/// Takes a slice's built-in arguments.
pub trait ArgSink: Sized {
    fn number(&mut self, key: Key, value: Payload);
    fn text(&mut self, key: Key, value: &str);
    /// For a counter, whose name is no key.
    fn named_number(&mut self, name: &str, value: Payload);
    fn named_text(&mut self, name: &str, value: &str);

    /// For a text that the slice owns, which a sink may look up by its address.
    fn shared_text(&mut self, key: Key, value: &Text) {
        self.text(key, value);
    }

    /// Many kernels have one shape, so a sink may want to cache it.
    fn shape(&mut self, shape: &KernelShape) {
        write_shape(shape, self);
    }

    /// A sink that has a place for the frames also writes those.
    fn stack(&mut self, stack: &Stack) {
        write_stack(stack, self);
    }

    fn capture(&mut self, capture: &Capture) {
        write_capture(capture, self);
    }

    #[inline(always)]
    fn unsigned(&mut self, key: Key, value: impl Into<u64>) {
        self.number(key, Payload::Unsigned(value.into()));
    }
}

#[inline]
pub fn write_args(slice: &Slice, sink: &mut impl ArgSink) {
    match &slice.detail {
        Detail::Op(op) => write_op(op, slice.duration_ns(), sink),
        Detail::Call(call) => write_call(call, sink),
        Detail::Range(annotation) | Detail::GpuRange(annotation) | Detail::Mark(annotation) => {
            write_annotation(annotation, sink);
        }
        Detail::Host(sample) => write_host_sample(sample, sink),
        Detail::Lost { reason, count } => {
            sink.text(Key::Reason, LossReason::from(*reason).name());
            sink.unsigned(Key::Count, *count);
        }
        Detail::Other { .. } => {}
    }
}

// What changes from slice to slice comes last, so that the rest compresses as one run.
#[inline]
fn write_op(op: &Op, duration_ns: u64, sink: &mut impl ArgSink) {
    match op.kind {
        OpKind::Kernel(shape) => sink.shape(&shape),
        OpKind::Memcpy(copy) => {
            sink.text(Key::Direction, Direction::from(copy.direction).name());
            sink.text(Key::Source, MemoryKind::from(copy.source).name());
            sink.text(Key::Destination, MemoryKind::from(copy.destination).name());
            if let Some([source, destination]) = copy.peers {
                sink.unsigned(Key::SourceDevice, source);
                sink.unsigned(Key::DestinationDevice, destination);
            }
            sink.unsigned(Key::Bytes, copy.bytes);
            if duration_ns > 0 {
                let rounded = (copy.bytes as f64 / duration_ns as f64 * 1000.0).round() / 1000.0;
                sink.number(Key::Bandwidth, Payload::Float(rounded.to_bits()));
            }
        }
        OpKind::Memset { bytes, value } => {
            sink.unsigned(Key::Value, value);
            sink.unsigned(Key::Bytes, bytes);
        }
        OpKind::Graph => {}
    }
    if let Some(capture) = &op.capture {
        sink.capture(capture);
    }
    if let Some(counters) = &op.counters {
        write_counters(counters, sink);
    }
    if let Some(place) = op.graph {
        sink.unsigned(Key::Graph, place.graph);
        sink.unsigned(Key::Node, place.node);
    }
    sink.unsigned(Key::Correlation, op.correlation.0);
}

pub fn write_shape(shape: &KernelShape, sink: &mut impl ArgSink) {
    for (key, [x, y, z]) in [(Key::Grid, shape.grid), (Key::Block, shape.block), (Key::Cluster, shape.cluster)] {
        if [x, y, z] != [0; 3] {
            sink.text(key, &format!("{x},{y},{z}"));
        }
    }
    sink.unsigned(Key::Registers, shape.registers);
    let sizes = [
        (Key::ScalarRegisters, shape.scalar_registers),
        (Key::StaticShared, shape.static_shared_bytes),
        (Key::DynamicShared, shape.dynamic_shared_bytes),
        (Key::Local, shape.local_bytes),
    ];
    for (key, size) in sizes {
        if size > 0 {
            sink.unsigned(key, size);
        }
    }
    if let Some(occupancy) = shape.occupancy {
        sink.number(Key::Occupancy, Payload::Float((f64::from(occupancy) / 100.0).to_bits()));
    }
}

#[cold]
pub fn write_counters(measured: &Counters, sink: &mut impl ArgSink) {
    sink.named_text(counters::TIMING, if measured.passes > 1 { "replayed" } else { "isolated" });
    sink.named_number(counters::PASSES, Payload::Unsigned(measured.passes.into()));
    if let Some(bound) = measured.bound() {
        sink.named_text(counters::BOUND, Bound::from(bound).name());
    }
    for (name, value) in &measured.values {
        sink.named_number(name, Payload::Float(value.to_bits()));
    }
    for (reason, samples) in measured.stalls() {
        sink.named_number(&format!("{}{reason}", counters::STALL_PREFIX), Payload::Unsigned(samples));
    }
    let instructions: Vec<Instruction> = to_stored(&measured.instructions);
    if !instructions.is_empty()
        && let Ok(json) = serde_json::to_string(&instructions)
    {
        sink.named_text(counters::INSTRUCTIONS, &json);
    }
}

#[inline]
fn write_call(call: &Call, sink: &mut impl ArgSink) {
    if let Some(kernel) = &call.kernel {
        sink.shared_text(Key::Kernel, kernel);
    }
    sink.text(Key::Class, CallClass::from(call.class).name());
    if let Some(queue) = call.queue {
        sink.unsigned(Key::Device, queue.device);
        sink.unsigned(Key::Stream, queue.stream);
    }
    if call.ops > 0 {
        sink.unsigned(Key::Ops, call.ops);
    }
    if let Some(work) = call.unsampled {
        write_unsampled(work, sink);
    }
    if let Some(stack) = &call.stack {
        sink.stack(stack);
    }
    if let Some(error) = &call.error {
        sink.shared_text(Key::Status, error);
    }
    if let Some(bytes) = call.bytes {
        sink.unsigned(Key::Bytes, bytes);
    }
    sink.unsigned(Key::Correlation, call.correlation.0);
}

/// The keys that follow `unsampled` tell the kinds apart.
#[inline]
fn write_unsampled(work: Unsampled, sink: &mut impl ArgSink) {
    sink.unsigned(Key::Unsampled, 1u64);
    match work {
        Unsampled::Kernel { blocks } => sink.unsigned(Key::Blocks, blocks),
        Unsampled::Memcpy { direction, pageable } => {
            sink.text(Key::Direction, Direction::from(direction).name());
            sink.unsigned(Key::Pageable, pageable);
        }
        Unsampled::Memset => {}
        Unsampled::Replay { graph } => sink.unsigned(Key::Graph, graph),
    }
}

#[inline]
fn write_annotation(annotation: &Annotation, sink: &mut impl ArgSink) {
    if let Some(domain) = &annotation.domain {
        sink.shared_text(Key::Domain, domain);
    }
    if let Some(payload) = annotation.payload {
        sink.number(Key::Payload, payload);
    }
    if let Some(args) = &annotation.args {
        sink.shared_text(Key::Args, args);
    }
}

fn write_host_sample(sample: &HostSample, sink: &mut impl ArgSink) {
    sink.text(Key::State, ThreadState::from(sample.state).name());
    if let Some(function) = &sample.holder {
        sink.shared_text(Key::Holder, function);
    }
    if let Some(line) = &sample.holder_line {
        sink.shared_text(Key::HolderLine, line);
    }
    if let Some(stack) = &sample.stack {
        sink.stack(stack);
    }
}

/// The frames themselves go in Perfetto's tables of call stacks.
pub fn write_stack(stack: &Stack, sink: &mut impl ArgSink) {
    if let Some(line) = stack.line() {
        sink.text(Key::Line, &line);
    }
    if let Some(operator) = &stack.operator {
        sink.text(Key::Operator, operator);
    }
    if let Some(node) = &stack.autograd_node {
        sink.text(Key::AutogradNode, node);
    }
    if let Some(phase) = stack.phase {
        sink.text(Key::Phase, Phase::from(phase).name());
    }
}

/// The ranges are a JSON array, because a name may hold any separator.
pub fn write_capture(capture: &Capture, sink: &mut impl ArgSink) {
    sink.text(Key::CapturedIn, &serde_json::json!(capture.ranges).to_string());
    if let Some(stack) = &capture.stack {
        sink.stack(stack);
    }
}
