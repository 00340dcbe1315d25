//! Decides when standing still has become a stall.

use gputrace_core::{CallClass, Detail, DumpCondition, OpenSlice, Timestamp};

use super::{Alarm, AlarmKind};

const SECOND: u64 = 1_000_000_000;
const SHORTEST_NS: u64 = 10 * SECOND;
/// Until the steps have begun, a rank waits in its collectives for others that still load or compile.
const WHILE_RANKS_START_NS: u64 = 30 * SECOND;
/// The driver compiles and loads code inside a launch, with nothing on the GPU.
const IN_THE_DRIVER_NS: u64 = 300 * SECOND;
const USUAL_STEPS: u64 = 4;

/// What is known of the program.
#[derive(Clone, Copy)]
pub struct Job {
    pub usual_step_ns: Option<u64>,
    pub communicates: bool,
}

pub struct Stalls {
    /// The user's.
    fixed_limit_ns: Option<u64>,
    judges_by_itself: bool,
    /// The start of the last stall that was reported, and how long it has been seen to last.
    reported: Option<(Timestamp, u64)>,
    /// Whether some thread is in a call that waits for the GPU.
    is_waiting: bool,
    /// Since when something has stood still, if that is half-way to a stall.
    pub suspected: Option<Timestamp>,
}

impl Stalls {
    pub fn new(conditions: &[DumpCondition]) -> Self {
        let limits = conditions.iter().filter_map(|condition| match condition {
            DumpCondition::Stall(limit) => Some(limit.as_nanos() as u64),
            _ => None,
        });
        Self {
            fixed_limit_ns: limits.min(),
            judges_by_itself: conditions.contains(&DumpCondition::UnusualStall),
            reported: None,
            is_waiting: false,
            suspected: None,
        }
    }

    pub fn note_open_calls(&mut self, open: &[OpenSlice]) {
        let waits = |class| matches!(class, CallClass::Sync | CallClass::Memcpy | CallClass::Free);
        self.is_waiting = open.iter().any(|open| matches!(&open.slice.detail, Detail::Call(call) if waits(call.class)));
    }

    pub fn check(
        &mut self,
        now: Timestamp,
        since: Option<Timestamp>,
        job: Job,
        gpu_has_work: impl FnOnce() -> bool,
    ) -> Option<Alarm> {
        self.suspected = since.filter(|&since| self.fixed_limit_ns.is_some_and(|ns| now.since(since) >= ns / 2));
        let since = since?;
        let stalled_ns = now.since(since);
        if let Some((began, lasted_ns)) = &mut self.reported
            && since <= *began
        {
            *lasted_ns = now.since(*began);
            return None;
        }
        let is_met = self.fixed_limit_ns.is_some_and(|limit_ns| stalled_ns >= limit_ns)
            || self.judges_by_itself && stalled_ns >= SHORTEST_NS && stalled_ns >= self.limit_ns(job, gpu_has_work);
        if !is_met {
            return None;
        }
        self.reported = Some((since, stalled_ns));
        let reason = format!("a stream or a call stood still for {:.1} s", stalled_ns as f64 / 1e9);
        Some(Alarm { kind: AlarmKind::Stall, since, at: now, reason })
    }

    fn limit_ns(&self, job: Job, gpu_has_work: impl FnOnce() -> bool) -> u64 {
        let by_the_job = match job.usual_step_ns {
            _ if !self.is_waiting && !gpu_has_work() => IN_THE_DRIVER_NS,
            Some(usual_ns) => usual_ns * USUAL_STEPS,
            None if job.communicates => WHILE_RANKS_START_NS,
            None => 0,
        };
        // It has got over one of that length before.
        by_the_job.max(self.reported.map_or(0, |(_, lasted_ns)| lasted_ns * 2))
    }
}
