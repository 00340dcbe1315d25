//! One line of JSON for each slice, arrow end and sample.

use std::io::{self, Write};

use gputrace_core::{Annotation, Detail, Gauge, Op, OpKind, Sample, Slice, Timestamp, Track};
use gputrace_format::args::{self, Sink};
use gputrace_format::counters;
use serde_json::json;

use super::arguments::Arguments;
use super::{CORRELATIONS_APART, DEVICES_APART};

pub struct Events<'a> {
    pub text: &'a mut Vec<u8>,
    pub base: Timestamp,
    pub pid: u32,
    /// Of the process, in its file.
    pub index: u64,
}

struct Micros(i64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (sign, ns) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}.{:03}", ns / 1000, ns % 1000)
    }
}

impl Events<'_> {
    /// What never ended lasts until `last`.
    pub fn slice(&mut self, slice: &Slice, last: Timestamp) -> io::Result<()> {
        let (pid, tid) = match slice.track {
            Track::Thread(thread) | Track::Spans(thread) => (self.pid.into(), thread.0),
            Track::Stream(queue) | Track::StreamRanges(queue, _) => (self.gpu(queue.device), queue.stream),
            Track::Device(device, _) | Track::ComputeUnit { device, .. } => (self.gpu(device), 0),
            Track::Process(_) => (self.pid.into(), 0),
        };
        let place = format!(r#""pid": {pid}, "tid": {tid}, "ts": {}"#, self.time(slice.start));
        let duration = Micros(slice.end.unwrap_or(last).since(slice.start) as i64);
        match slice.detail {
            Detail::Mark(_) => write!(self.text, r#"{{"ph": "i", "s": "t", "#)?,
            _ => write!(self.text, r#"{{"ph": "X", "dur": {duration}, "#)?,
        }
        write!(self.text, r#""cat": "{}", {place}, "name": "#, category(slice))?;
        serde_json::to_writer(&mut *self.text, &*slice.name)?;
        let first = self.index * CORRELATIONS_APART;
        let arrow = match &slice.detail {
            Detail::Op(op) => {
                let id = first.wrapping_add(op.correlation.0);
                write!(self.text, r#", "args": {{"device": {pid}, "stream": {tid}, "correlation": {id}"#)?;
                self.op(op, slice.duration_ns())?;
                op.arrow.then_some((r#""f", "bp": "e""#, id))
            }
            Detail::Call(call) => {
                let id = first.wrapping_add(call.correlation.0);
                write!(self.text, r#", "args": {{"correlation": {id}"#)?;
                call.bytes.iter().try_for_each(|bytes| write!(self.text, r#", "bytes": {bytes}"#))?;
                call.error.iter().try_for_each(|error| write!(self.text, r#", "status": {}"#, json!(error)))?;
                call.stack.iter().for_each(|stack| Arguments(self.text).stack(stack));
                call.arrow.then_some((r#""s""#, id))
            }
            _ => {
                write!(self.text, r#", "args": {{"#)?;
                args::write(slice, &mut Arguments(self.text));
                None
            }
        };
        writeln!(self.text, "}}}},")?;
        arrow.iter().try_for_each(|(phase, id)| {
            writeln!(self.text, r#"{{"ph": {phase}, "id": {id}, "cat": "ac2g", "name": "ac2g", {place}}},"#)
        })
    }

    fn op(&mut self, op: &Op, duration_ns: u64) -> io::Result<()> {
        if let Some(graph) = op.graph {
            write!(self.text, r#", "graph id": {}, "graph node id": {}"#, graph.graph, graph.node)?;
        }
        op.capture.iter().for_each(|capture| Arguments(self.text).capture(capture));
        op.counters.iter().for_each(|measured| counters::write(measured, &mut Arguments(self.text)));
        match op.kind {
            OpKind::Kernel(shape) => {
                let shared = u64::from(shape.static_shared_bytes) + u64::from(shape.dynamic_shared_bytes);
                write!(self.text, r#", "grid": {:?}, "block": {:?}"#, shape.grid, shape.block)?;
                write!(self.text, r#", "registers per thread": {}, "shared memory": {shared}"#, shape.registers)
            }
            OpKind::Memcpy(gputrace_core::Memcpy { bytes, .. }) | OpKind::Memset { bytes, .. } => {
                let bandwidth = bytes as f64 / duration_ns.max(1) as f64;
                write!(self.text, r#", "bytes": {bytes}, "memory bandwidth (GB/s)": {bandwidth:.3}"#)
            }
            OpKind::Graph => Ok(()),
        }
    }

    pub fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        let (pid, at, device, bytes) = (self.pid, self.time(sample.at), self.gpu(sample.device), sample.value as u64);
        if let Gauge::Named(name) = &sample.gauge {
            let (name, args) = (json!(name), json!({"value": sample.value}));
            return writeln!(
                self.text,
                r#"{{"ph": "C", "name": {name}, "pid": {device}, "tid": 0, "ts": {at}, "args": {args}}},"#
            );
        }
        write!(self.text, r#"{{"ph": "i", "s": "t", "cat": "cpu_instant_event", "name": "[memory]", "pid": {pid}, "#)?;
        write!(self.text, r#""tid": {pid}, "ts": {at}, "args": {{"Device Type": 1, "Device Id": {device}, "#)?;
        writeln!(self.text, r#""Total Reserved": {bytes}}}}},"#)
    }

    fn gpu(&self, device: u32) -> u64 {
        self.index * DEVICES_APART + u64::from(device)
    }

    fn time(&self, at: Timestamp) -> Micros {
        Micros(at.0.wrapping_sub(self.base.0) as i64)
    }
}

fn category(slice: &Slice) -> &'static str {
    match &slice.detail {
        Detail::Op(op) => match op.kind {
            OpKind::Kernel(_) | OpKind::Graph => "kernel",
            OpKind::Memcpy(_) => "gpu_memcpy",
            OpKind::Memset { .. } => "gpu_memset",
        },
        Detail::Call(_) if slice.name.starts_with("cu") && !slice.name.starts_with("cuda") => "cuda_driver",
        Detail::Call(_) => "cuda_runtime",
        Detail::Range(range) if range.domain.as_deref() == Some(Annotation::OPERATOR) => "cpu_op",
        Detail::Range(range) if range.domain.as_deref() == Some(Annotation::PYTHON) => "python_function",
        Detail::Range(_) | Detail::Mark(_) => "user_annotation",
        Detail::GpuRange(_) => "gpu_user_annotation",
        Detail::Lost { .. } | Detail::Other { .. } => slice.category().name(),
    }
}
