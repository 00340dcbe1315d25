//! What PyTorch's caching allocator held, and for which lines.

use std::collections::BTreeMap;

use gputrace_core::pytorch::{self, holders, out_of_memory};
use gputrace_core::{Args, Gauge, Sample, Slice, Text, Track, Value};
use serde::Serialize;

use crate::sorting;

/// The bytes from each time on, in order.
pub type Series = [(u64, u64)];

/// What a series reads at a time.
pub fn bytes_at(series: &Series, ns: u64) -> Option<u64> {
    series[..series.partition_point(|&(at, _)| at <= ns)].last().map(|&(_, bytes)| bytes)
}

/// What the allocator had when it could not meet a request. An imported trace has only the first.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub allocated: u64,
    pub reserved: Option<u64>,
    pub device: Option<u32>,
}

impl Refusal {
    pub fn of(args: &Args) -> Option<Self> {
        let number = |name| args.get(name)?.as_u64();
        Some(Self {
            allocated: number(out_of_memory::ALLOCATED)?,
            reserved: number(out_of_memory::RESERVED),
            device: number(out_of_memory::DEVICE).and_then(|device| device.try_into().ok()),
        })
    }
}

/// One device's.
#[derive(Default)]
pub struct Allocator {
    pub allocated: Vec<(u64, u64)>,
    pub reserved: Vec<(u64, u64)>,
    /// In order.
    pub snapshots: Vec<Snapshot>,
}

/// The lines that held the most at one time.
pub struct Snapshot {
    pub at: u64,
    pub is_at_failure: bool,
    pub allocated_bytes: u64,
    /// Of the request that failed.
    pub line: Option<Text>,
    /// The largest first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub bytes: u64,
    pub line: Text,
    /// The line that it led to in a library's code, such as a model's.
    pub library_line: Option<Text>,
}

#[derive(Default)]
pub struct Allocators(pub BTreeMap<u32, Allocator>);

impl Allocators {
    pub fn add_sample(&mut self, sample: &Sample) {
        let point = (sample.at.0, sample.value as u64);
        let series = match &sample.gauge {
            Gauge::Named(name) if **name == *pytorch::ALLOCATED => &mut self.device(sample.device).allocated,
            Gauge::Named(name) if **name == *pytorch::RESERVED => &mut self.device(sample.device).reserved,
            _ => return,
        };
        series.push(point);
    }

    /// Slices of other kinds are passed over.
    pub fn add_snapshot(&mut self, slice: &Slice) {
        let is_at_failure = *slice.name == *holders::AT_A_FAILURE;
        if let Track::Device(device, _) = slice.track
            && (is_at_failure || *slice.name == *holders::AT_A_PEAK)
            && let Some(allocated_bytes) = slice.args.get(holders::ALLOCATED).and_then(Value::as_u64)
            && let Some(Value::List(lines)) = slice.args.get(holders::LINES)
        {
            self.device(device).snapshots.push(Snapshot {
                at: slice.start.0,
                is_at_failure,
                allocated_bytes,
                line: text(slice.args.get(holders::LINE)),
                holders: lines.iter().filter_map(holder).collect(),
            });
        }
    }

    pub fn sort(&mut self) {
        for device in self.0.values_mut() {
            sorting::by_key(&mut device.allocated, |&(at, _)| at);
            sorting::by_key(&mut device.reserved, |&(at, _)| at);
            sorting::by_key(&mut device.snapshots, |snapshot| snapshot.at);
        }
    }

    fn device(&mut self, id: u32) -> &mut Allocator {
        self.0.entry(id).or_default()
    }
}

impl Snapshot {
    /// All that one line of the program held.
    pub fn bytes_of(&self, line: &Text) -> u64 {
        crate::stats::sum(self.holders.iter().filter(|holder| holder.line == *line).map(|holder| holder.bytes))
    }
}

fn holder(row: &Value) -> Option<Holder> {
    let Value::List(row) = row else { return None };
    Some(Holder { bytes: row.first()?.as_u64()?, line: text(row.get(1))?, library_line: text(row.get(2)) })
}

fn text(value: Option<&Value>) -> Option<Text> {
    if let Value::Text(text) = value? { Some(text.clone()) } else { None }
}
