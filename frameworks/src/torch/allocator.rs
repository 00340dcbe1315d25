//! What the caching allocator has given out and what it has reserved, from its reports of each block.
//!
//! There are several of those for each kernel, so only the lowest, the highest and the last of each interval are kept.

use std::sync::Mutex;

use gputrace_core::pytorch::{self, out_of_memory};
use gputrace_core::{ArgsOf, Event, HostEvent, Label, PackedArgs, Sinks, StackId, ThreadId, Timestamp, Value};
use gputrace_process::guest::lock;

use super::holders::{Holders, LineNames};

const MAX_DEVICES: usize = 128;
const INTERVAL_NS: u64 = 2_000_000;

/// What the allocator says of one block, or of a request that failed.
#[derive(Clone, Copy)]
pub struct Report {
    pub device: u32,
    pub address: usize,
    /// Negative when it is freed.
    pub bytes: i64,
    pub allocated: u64,
    pub reserved: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Timestamp,
    allocated: u64,
}

struct Interval {
    began: Timestamp,
    lowest: Reading,
    highest: Reading,
    last: Reading,
}

#[derive(Default)]
struct DeviceState {
    interval: Option<Interval>,
    reserved: Option<u64>,
    /// When it was last used, if that was since the last flush.
    used: Option<Timestamp>,
    holders: Holders,
}

pub struct Allocator {
    /// The allocator holds a lock for the device anyway, so only the writer's flush ever competes for one of these.
    devices: Box<[Mutex<DeviceState>]>,
    /// `None` without `--stacks`.
    names: Option<Mutex<LineNames>>,
}

impl Allocator {
    pub fn new(names: Option<LineNames>) -> Self {
        Self { devices: (0..MAX_DEVICES).map(|_| Mutex::default()).collect(), names: names.map(Mutex::new) }
    }

    #[inline]
    pub fn note(&self, sinks: &Sinks, report: Report, stack: Option<StackId>) {
        let Some(device) = self.devices.get(report.device as usize) else { return };
        let at = sinks.clock.now();
        let device = &mut *lock(device);
        device.note(sinks, at, report);
        if self.names.is_some() {
            let bytes = report.bytes.unsigned_abs();
            if report.bytes > 0 {
                device.holders.allocate(at, report.address, bytes, report.allocated, stack);
            } else {
                device.holders.free(at, report.address, bytes, report.allocated);
            }
        }
    }

    #[cold]
    pub fn fail(&self, sinks: &Sinks, report: Report, stack: Option<StackId>) {
        let Some(device) = self.devices.get(report.device as usize) else { return };
        let at = sinks.clock.now();
        let args = [
            (out_of_memory::BYTES, report.bytes.unsigned_abs()),
            (out_of_memory::ALLOCATED, report.allocated),
            (out_of_memory::RESERVED, report.reserved),
            (out_of_memory::DEVICE, report.device.into()),
        ];
        let mut buffer = Vec::new();
        let args = PackedArgs::new(&args.map(|(name, value)| (name, Value::Unsigned(value))), &mut buffer);
        let label = Label { domain: pytorch::DOMAIN.as_bytes(), ..Label::new(out_of_memory::NAME.as_bytes()) };
        for what in [HostEvent::Args { of: ArgsOf::Mark, args }, HostEvent::Mark(label)] {
            sinks.collector.record(&Event::Host { thread: ThreadId::current(), at, what });
        }
        let device = &mut *lock(device);
        device.note(sinks, at, report);
        device.end_interval(sinks, report.device);
        if self.names.is_some() {
            device.holders.fail(at, report.allocated, stack);
        }
    }

    /// For the writer's thread.
    pub fn flush(&self, sinks: &Sinks) {
        for (id, device) in (0..).zip(&self.devices) {
            let mut device = lock(device);
            let (Some(used), Some(reserved)) = (device.used.take(), device.reserved) else { continue };
            device.end_interval(sinks, id);
            let snapshots = if self.names.is_some() { device.holders.take() } else { Vec::new() };
            drop(device);
            // A window or a ring may lack its last change.
            sample(sinks, id, pytorch::RESERVED, used, reserved);
            if let Some(names) = &self.names {
                for snapshot in &snapshots {
                    lock(names).record(sinks, id, snapshot);
                }
            }
        }
    }
}

impl DeviceState {
    #[inline]
    fn note(&mut self, sinks: &Sinks, at: Timestamp, report: Report) {
        self.used = Some(at);
        let reserves_anew = self.reserved.replace(report.reserved) != Some(report.reserved);
        // A program that leaks may run far ahead of its GPU, with many steps in one interval.
        if reserves_anew || self.interval.as_ref().is_some_and(|interval| at.since(interval.began) >= INTERVAL_NS) {
            self.end_interval(sinks, report.device);
        }
        if reserves_anew {
            sample(sinks, report.device, pytorch::RESERVED, at, report.reserved);
        }
        let now = Reading { at, allocated: report.allocated };
        let interval = self.interval.get_or_insert(Interval { began: at, lowest: now, highest: now, last: now });
        interval.last = now;
        if now.allocated < interval.lowest.allocated {
            interval.lowest = now;
        } else if now.allocated > interval.highest.allocated {
            interval.highest = now;
        }
    }

    #[cold]
    fn end_interval(&mut self, sinks: &Sinks, device: u32) {
        let Some(Interval { lowest, highest, last, .. }) = self.interval.take() else { return };
        let mut readings = [lowest, highest, last];
        readings.sort_by_key(|reading| reading.at);
        for same in readings.chunk_by(|a, b| a.allocated == b.allocated) {
            sample(sinks, device, pytorch::ALLOCATED, same[0].at, same[0].allocated);
        }
    }
}

fn sample(sinks: &Sinks, device: u32, gauge: &str, at: Timestamp, bytes: u64) {
    sinks.collector.record(&Event::Sample { device, gauge, at, value: bytes as f64 });
}
