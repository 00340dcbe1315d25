//! What the caching allocator has given out and what it has reserved, from its reports of each block.

use std::sync::Mutex;

use gputrace_core::pytorch::{self, out_of_memory};
use gputrace_core::{
    ArgsOf, Event, HostEvent, Label, LossReason, PackedArgs, Sinks, StackId, ThreadId, Timestamp, Value,
};
use gputrace_process::guest::lock;

use super::holders::{Holders, LineNames};
use super::meter::{self, Interval, Meter};

const MAX_DEVICES: usize = 128;
/// The program may outlive the writer.
const MAX_WAITING: usize = 1 << 16;

static METERS: [Meter; MAX_DEVICES] = [const { Meter::new() }; MAX_DEVICES];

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

#[derive(Default)]
struct DeviceState {
    /// When the meter's interval began.
    began: Option<Timestamp>,
    /// The intervals before it that the writer has not taken, each with when it began.
    ended: Vec<(Timestamp, Interval)>,
    holders: Holders,
}

/// What the trace has of a device.
#[derive(Clone, Copy, Default)]
struct Told {
    /// The latest reading's interval, and its own cycles.
    until: Option<(Timestamp, u64)>,
    reserved: Option<u64>,
}

pub struct Allocator {
    /// The allocator holds a lock for the device anyway, so only the writer's flush ever competes for one of these.
    devices: Box<[Mutex<DeviceState>]>,
    told: Mutex<[Told; MAX_DEVICES]>,
    /// `None` without `--stacks`.
    names: Option<Mutex<LineNames>>,
}

/// Without `--stacks`, it is all that most reports need. A negative index finds one that is not in use.
#[inline(always)]
pub fn meter_of(device: u32) -> &'static Meter {
    &METERS[device as usize % MAX_DEVICES]
}

pub fn meters() -> &'static [Meter] {
    &METERS
}

impl Allocator {
    pub fn new(names: Option<LineNames>) -> Self {
        Self {
            devices: (0..MAX_DEVICES).map(|_| Mutex::default()).collect(),
            told: Mutex::new([Told::default(); MAX_DEVICES]),
            names: names.map(Mutex::new),
        }
    }

    pub fn follows_blocks(&self) -> bool {
        self.names.is_some()
    }

    /// For a report that its meter has not taken.
    #[inline(always)]
    pub fn begin_interval(&self, sinks: &Sinks, report: Report) {
        if let Some(device) = self.devices.get(report.device as usize) {
            lock(device).begin_interval(sinks, report);
        }
    }

    /// For each report, if it [follows blocks](Self::follows_blocks).
    pub fn note(&self, sinks: &Sinks, report: Report, stack: Option<StackId>) {
        let Some(device) = self.devices.get(report.device as usize) else { return };
        let device = &mut *lock(device);
        if !meter_of(report.device).note(meter::cycles(), report.allocated, report.reserved) {
            device.begin_interval(sinks, report);
        }
        let at = sinks.clock.now();
        let bytes = report.bytes.unsigned_abs();
        if report.bytes > 0 {
            device.holders.allocate(at, report.address, bytes, report.allocated, stack);
        } else {
            device.holders.free(at, report.address, bytes, report.allocated);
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
        device.begin_interval(sinks, report);
        if self.follows_blocks() {
            device.holders.fail(at, report.allocated, stack);
        }
    }

    /// For the writer's thread.
    pub fn flush(&self, sinks: &Sinks) {
        for ((id, device), told) in (0..).zip(&self.devices).zip(&mut *lock(&self.told)) {
            let mut device = lock(device);
            let Some(began) = device.began else { continue };
            let mut intervals = Vec::from_iter(device.ended.drain(..));
            let open = meter_of(id).read();
            meter_of(id).time_next();
            if intervals.is_empty() && told.until == open.readings().last().map(|last| (began, last.cycles)) {
                continue;
            }
            intervals.push((began, open));
            let snapshots = if self.follows_blocks() { device.holders.take() } else { Vec::new() };
            drop(device);
            told.tell(sinks, id, &intervals);
            if let Some(names) = &self.names {
                for snapshot in &snapshots {
                    lock(names).record(sinks, id, snapshot);
                }
            }
        }
    }
}

impl DeviceState {
    #[inline(always)]
    fn begin_interval(&mut self, sinks: &Sinks, report: Report) {
        let meter = meter_of(report.device);
        let cycles = meter::cycles();
        match self.began.replace(sinks.clock.now()) {
            Some(_) if self.ended.len() == MAX_WAITING => sinks.collector.lost(LossReason::Counters, 1),
            Some(began) => self.ended.push((began, meter.read())),
            None => {}
        }
        meter.begin(cycles, report.allocated, report.reserved);
    }
}

impl Told {
    /// The first of the intervals may have been told in part.
    fn tell(&mut self, sinks: &Sinks, device: u32, intervals: &[(Timestamp, Interval)]) {
        let now = (meter::cycles(), sinks.clock.now());
        let mut latest = None;
        for (index, &(began, interval)) in intervals.iter().enumerate() {
            if self.reserved.replace(interval.reserved) != Some(interval.reserved) {
                sample(sinks, device, pytorch::RESERVED, began, interval.reserved);
            }
            let next = intervals.get(index + 1).map_or(now, |(at, next)| (next.began, *at));
            for reading in interval.readings() {
                if self.until.is_some_and(|(told, cycles)| told == began && reading.cycles <= cycles) {
                    continue;
                }
                let at = time_between((interval.began, began), next, reading.cycles);
                sample(sinks, device, pytorch::ALLOCATED, at, reading.allocated);
                self.until = Some((began, reading.cycles));
                latest = Some((at, interval.reserved));
            }
        }
        // A window or a ring may lack its last change.
        if let Some((at, reserved)) = latest {
            sample(sinks, device, pytorch::RESERVED, at, reserved);
        }
    }
}

/// Each end is a count of cycles with its time. Whatever the counter does, the result lies between those.
fn time_between(from: (u64, Timestamp), to: (u64, Timestamp), cycles: u64) -> Timestamp {
    let whole = to.0.wrapping_sub(from.0).max(1);
    let part = cycles.wrapping_sub(from.0).min(whole);
    from.1.plus((u128::from(to.1.since(from.1)) * u128::from(part) / u128::from(whole)) as u64)
}

fn sample(sinks: &Sinks, device: u32, gauge: &str, at: Timestamp, bytes: u64) {
    sinks.collector.record(&Event::Sample { device, gauge, at, value: bytes as f64 });
}
