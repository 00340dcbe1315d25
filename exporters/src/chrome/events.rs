//! One line of JSON for each slice, arrow end and sample.

use std::io::{self, Write};

use gputrace_core::{
    Annotation, Call, CorrelationId, Detail, Gauge, Memcpy, Op, OpKind, Sample, Slice, Timestamp, Track, Unsampled,
};
use gputrace_format::v1::{self, ArgSink};
use serde_json::json;

use crate::json_object::JsonObject;

/// In one file, the GPUs and the correlations of each further process are numbered on by this much.
pub const DEVICES_APART: u64 = 100;
const CORRELATIONS_APART: u64 = 1 << 40;

pub struct Events<'a> {
    text: &'a mut Vec<u8>,
    base: Timestamp,
    pid: u32,
    /// Of the process, in its file.
    index: u64,
}

struct Micros(i64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let ns = self.0.unsigned_abs();
        write!(f, "{sign}{}.{:03}", ns / 1000, ns % 1000)
    }
}

impl<'a> Events<'a> {
    pub fn new(text: &'a mut Vec<u8>, base: Timestamp, pid: u32, index: u64) -> Self {
        Self { text, base, pid, index }
    }

    /// What never ended lasts until `last`.
    pub fn slice(&mut self, slice: &Slice, shown_name: Option<&str>, last: Timestamp) -> io::Result<()> {
        let name = shown_name.unwrap_or(&slice.name);
        let (pid, tid) = match slice.track {
            Track::Thread(thread) | Track::Spans(thread) => (self.pid.into(), thread.0),
            Track::Stream(queue) | Track::StreamRanges(queue, _) => (self.gpu(queue.device), queue.stream),
            Track::Device(device, _) | Track::ComputeUnit { device, .. } => (self.gpu(device), 0),
            // The format has one row for a thread, on which samples would cross its ranges.
            Track::Samples(_) => return Ok(()),
            Track::Process(_) => (self.pid.into(), 0),
        };
        let place = format!(r#""pid": {pid}, "tid": {tid}, "ts": {}"#, self.time(slice.start));
        let duration = Micros(slice.end.unwrap_or(last).since(slice.start) as i64);
        match slice.detail {
            Detail::Mark(_) => write!(self.text, r#"{{"ph": "i", "s": "t", "#)?,
            _ => write!(self.text, r#"{{"ph": "X", "dur": {duration}, "#)?,
        }
        write!(self.text, r#""cat": "{}", {place}, "name": "#, category(slice, name))?;
        serde_json::to_writer(&mut *self.text, name)?;
        write!(self.text, r#", "args": "#)?;

        let first_id = self.index * CORRELATIONS_APART;
        let id = |correlation: CorrelationId| first_id.wrapping_add(correlation.0);
        let mut args = JsonObject::begin(self.text, &slice.args);
        match &slice.detail {
            Detail::Op(op) => {
                args.add("device", pid);
                args.add("stream", tid);
                args.add("correlation", id(op.correlation));
                add_op(op, slice.duration_ns(), &mut args);
            }
            Detail::Call(call) => {
                args.add("correlation", id(call.correlation));
                if shown_name.is_some() {
                    args.add("real name", json!(slice.name));
                }
                if let (Some(work), Some(queue)) = (call.unsampled, call.queue) {
                    let name = work.name().map(Into::into).or_else(|| call.kernel.clone());
                    let blocks = if let Unsampled::Kernel { blocks } = work { blocks } else { 0 };
                    let device = self.index * DEVICES_APART + u64::from(queue.device);
                    // HolisticTraceAnalysis would take a call with a stream of its own for GPU work.
                    args.add(
                        "unsampled",
                        json!({"name": name, "device": device, "stream": queue.stream, "blocks": blocks}),
                    );
                }
                add_call(call, &mut args);
            }
            _ => v1::write_args(slice, &mut args),
        }
        args.finish();
        writeln!(self.text, "}},")?;

        let (phase, id) = match &slice.detail {
            Detail::Op(op) if op.arrow => (r#""f", "bp": "e""#, id(op.correlation)),
            Detail::Call(call) if call.arrow => (r#""s""#, id(call.correlation)),
            _ => return Ok(()),
        };
        writeln!(self.text, r#"{{"ph": {phase}, "id": {id}, "cat": "ac2g", "name": "ac2g", {place}}},"#)
    }

    pub fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        let at = self.time(sample.at);
        let device = if sample.device == Sample::NO_DEVICE { self.pid.into() } else { self.gpu(sample.device) };
        if let Gauge::Named(name) = &sample.gauge {
            let name = json!(name);
            let args = json!({"value": sample.value});
            return writeln!(
                self.text,
                r#"{{"ph": "C", "name": {name}, "pid": {device}, "tid": 0, "ts": {at}, "args": {args}}},"#
            );
        }
        let pid = self.pid;
        write!(self.text, r#"{{"ph": "i", "s": "t", "cat": "cpu_instant_event", "name": "[memory]", "pid": {pid}, "#)?;
        write!(self.text, r#""tid": {pid}, "ts": {at}, "args": {{"Device Type": 1, "Device Id": {device}, "#)?;
        writeln!(self.text, r#""Total Reserved": {}}}}},"#, sample.value as u64)
    }

    fn gpu(&self, device: u32) -> u64 {
        self.index * DEVICES_APART + u64::from(device)
    }

    fn time(&self, at: Timestamp) -> Micros {
        Micros(at.0.wrapping_sub(self.base.0) as i64)
    }
}

/// The arguments for which torch.profiler has no spelling keep ours.
fn add_op(op: &Op, duration_ns: u64, args: &mut JsonObject<'_>) {
    if let Some(graph) = op.graph {
        args.add("graph id", graph.graph);
        args.add("graph node id", graph.node);
    }
    if let Some(capture) = &op.capture {
        args.capture(capture);
    }
    if let Some(counters) = &op.counters {
        v1::write_counters(counters, args);
    }
    match op.kind {
        OpKind::Kernel(shape) => {
            args.add("grid", format_args!("{:?}", shape.grid));
            args.add("block", format_args!("{:?}", shape.block));
            args.add("registers per thread", shape.registers);
            args.add("shared memory", u64::from(shape.static_shared_bytes) + u64::from(shape.dynamic_shared_bytes));
        }
        OpKind::Memcpy(Memcpy { bytes, .. }) | OpKind::Memset { bytes, .. } => {
            args.add("bytes", bytes);
            args.add("memory bandwidth (GB/s)", format_args!("{:.3}", bytes as f64 / duration_ns.max(1) as f64));
        }
        OpKind::Graph => {}
    }
}

fn add_call(call: &Call, args: &mut JsonObject<'_>) {
    if let Some(bytes) = call.bytes {
        args.add("bytes", bytes);
    }
    if let Some(error) = &call.error {
        args.add("status", json!(error));
    }
    if let Some(stack) = &call.stack {
        args.stack(stack);
    }
}

fn category(slice: &Slice, name: &str) -> &'static str {
    match &slice.detail {
        Detail::Op(op) => match op.kind {
            OpKind::Kernel(_) | OpKind::Graph => "kernel",
            OpKind::Memcpy(_) => "gpu_memcpy",
            OpKind::Memset { .. } => "gpu_memset",
        },
        Detail::Call(_) if name.starts_with("cu") && !name.starts_with("cuda") => "cuda_driver",
        Detail::Call(_) => "cuda_runtime",
        Detail::Range(range) if range.domain.as_deref() == Some(Annotation::OPERATOR) => "cpu_op",
        Detail::Range(range) if range.domain.as_deref() == Some(Annotation::PYTHON) => "python_function",
        Detail::Range(_) | Detail::Mark(_) => "user_annotation",
        Detail::GpuRange(_) => "gpu_user_annotation",
        Detail::Host(_) | Detail::Lost { .. } | Detail::Other { .. } => slice.category().name(),
    }
}
