//! Watches for the conditions of `--dump-on`.

mod slow_steps;
mod stalls;

use gputrace_analysis::LiveSteps;
use gputrace_core::{Category, Config, DumpCondition, OpenSlice, Slice, Timestamp};
use serde::{Deserialize, Serialize};

use crate::metrics::StepTimes;
use crate::part::Pin;
use slow_steps::SlowSteps;
use stalls::Stalls;

/// A dump goes on for this long after its cause, unless it is written sooner.
const AFTERMATH_NS: u64 = 500_000_000;

/// Asks the CLI for a dump.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    /// When the trouble began.
    pub since: Timestamp,
    pub at: Timestamp,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AlarmKind {
    SlowRange,
    SlowStep,
    Stall,
}

impl Alarm {
    pub fn pin(&self) -> Pin {
        Pin { from: self.at, until: self.at.plus(AFTERMATH_NS) }
    }

    /// Whether its dump makes one for a later alarm needless. Ranks notice the same trouble at different times, and a
    /// stall that ends is a slow step too.
    pub fn covers(&self, later: &Self) -> bool {
        match later.kind {
            AlarmKind::SlowRange => later.at <= self.at,
            AlarmKind::SlowStep => later.since < self.at,
            AlarmKind::Stall => later.since < self.at && self.kind == AlarmKind::Stall,
        }
    }
}

pub struct Alarms {
    conditions: Vec<DumpCondition>,
    /// Only if something needs the steps.
    steps: Option<LiveSteps>,
    slow_steps: SlowSteps,
    stalls: Stalls,
    /// Until they are passed on.
    raised: Vec<Alarm>,
}

impl Alarms {
    pub fn new(config: &Config) -> Self {
        let conditions = config.dump_on.clone();
        let factor = conditions.iter().filter_map(|condition| match condition {
            DumpCondition::SlowStep(factor) => Some(*factor),
            _ => None,
        });
        let factor = factor.min();
        let needs_steps =
            factor.is_some() || config.publishes_metrics || conditions.contains(&DumpCondition::UnusualStall);
        Self {
            steps: needs_steps.then(LiveSteps::default),
            slow_steps: SlowSteps::new(factor),
            stalls: Stalls::new(&conditions),
            conditions,
            raised: Vec::new(),
        }
    }

    pub fn take(&mut self) -> Vec<Alarm> {
        std::mem::take(&mut self.raised)
    }

    pub fn step_times(&self) -> &StepTimes {
        &self.slow_steps.times
    }

    pub fn check_slices(&mut self, now: Timestamp, slices: &[Slice], open: &[OpenSlice]) {
        self.check_ranges(slices);
        self.stalls.note_open_calls(open);
        if let Some(steps) = &mut self.steps {
            for step in steps.add(now, slices) {
                self.raised.extend(self.slow_steps.add(step));
            }
            self.raised.extend(self.slow_steps.take_confirmed(now));
        }
    }

    /// `since` is from when some stream or call has stood still.
    pub fn check_stall(&mut self, now: Timestamp, since: Option<Timestamp>, gpu_has_work: impl FnOnce() -> bool) {
        let job = stalls::Job {
            usual_step_ns: self.slow_steps.usual_ns(),
            communicates: self.steps.as_ref().is_some_and(LiveSteps::communicates),
        };
        self.raised.extend(self.stalls.check(now, since, job, gpu_has_work));
    }

    pub fn suspected_stall(&self) -> Option<Timestamp> {
        self.stalls.suspected
    }

    /// For when the tracing itself holds the program up.
    pub fn excuse_steps_around(&mut self, at: Timestamp) {
        self.slow_steps.excuse_around(at);
    }

    pub fn finish(&mut self) {
        self.raised.extend(self.slow_steps.take_confirmed(Timestamp(u64::MAX)));
    }

    fn check_ranges(&mut self, slices: &[Slice]) {
        for condition in &self.conditions {
            let DumpCondition::SlowRange(name, limit) = condition else { continue };
            let ranges = slices.iter().filter(|slice| slice.category() == Category::Range);
            let slow = ranges.filter(|range| u128::from(range.duration_ns()) > limit.as_nanos());
            if let Some(range) = slow.filter(|range| name.matches(range.name.as_bytes())).max_by_key(|range| range.end)
                && let Some(at) = range.end
            {
                let reason = format!("{} took {:.1} ms", range.name, range.duration_ns() as f64 / 1e6);
                self.raised.push(Alarm { kind: AlarmKind::SlowRange, since: range.start, at, reason });
            }
        }
    }
}
