//! A counter track. It holds its value, so most readings that repeat it are left out.

use gputrace_core::{Event, Sinks, Timestamp};

/// So that any stretch of a trace has every track.
const RESTATE_NS: u64 = 1_000_000_000;

pub struct Track {
    device: u32,
    title: String,
    last: Option<(Timestamp, f64)>,
}

impl Track {
    pub fn new(device: u32, title: &str) -> Self {
        Self { device, title: title.into(), last: None }
    }

    /// Its title, if it has had no value.
    pub fn if_empty(&self) -> Option<&str> {
        self.last.is_none().then_some(&self.title)
    }

    pub fn read(&mut self, sinks: &Sinks, at: Timestamp, value: f64) {
        if value.is_finite() && self.last.is_none_or(|(then, last)| value != last || at.since(then) >= RESTATE_NS) {
            self.last = Some((at, value));
            sinks.collector.record(&Event::Sample { device: self.device, gauge: &self.title, at, value });
        }
    }
}
