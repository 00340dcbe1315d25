//! Decides which steps were slow, and which only seem so: they compiled, had more to do, waited for earlier steps' work, or
//! had nothing to do.

use std::collections::VecDeque;

use gputrace_analysis::LiveStep;
use gputrace_core::{DumpCondition, Timestamp};

use super::{Alarm, AlarmKind};
use crate::metrics::StepTimes;

const STEPS_REMEMBERED: usize = 128;
/// Until there have been this many, none is usual.
const FEWEST_STEPS: usize = 5;
/// A loop may be idle between its steps, unless it has just made this many without a break.
const FEWEST_UNBROKEN_STEPS: u64 = 10;
/// The system can hold up any program for less than this.
const LEAST_EXCESS_NS: u64 = 100_000_000;
/// A period that has lasted for less may be only the layers of a first step, or the set-up before it.
const SHORTEST_LOOP_NS: u64 = 100_000_000;
/// A slow step waits this long for the next, for which it may have compiled kernels or read a file.
const CONFIRMATION_NS: u64 = 1_000_000_000;
const EXCUSED_NS: u64 = 3_000_000_000;
/// Less than this is never why a step is slow.
const LARGE_COPIES_KIB: u64 = 16 << 10;
/// Outside its ranges, a loop must have been busy for this many times its pause.
const BUSY_AROUND_RANGES: u64 = 10;
const MAX_STEPS_QUEUED: u64 = 1000;

#[derive(Clone, Copy)]
struct PastStep {
    /// A range's own, and otherwise with the pause.
    own_ns: u64,
    whole_ns: u64,
    work_ns: u64,
    launches: u64,
    copied_kib: u64,
}

#[derive(Default)]
pub struct SlowSteps {
    pub times: StepTimes,
    /// `None` if no step asks for a dump.
    factor: Option<u32>,
    past: VecDeque<PastStep>,
    /// Of this loop, also those that are no longer remembered.
    count: u64,
    /// Steps that end before this have been judged, perhaps as those of another loop.
    judged_until: Timestamp,
    /// How far the GPU is reckoned to be behind the host.
    backlog_ns: u64,
    /// The steps since the last long pause, and their time.
    unbroken: (u64, u64),
    longest_pause_ns: u64,
    suspect: Option<Suspect>,
    excused: Option<Timestamp>,
}

struct Suspect {
    alarm: Alarm,
    is_on_the_host: bool,
}

impl SlowSteps {
    pub fn new(factor: Option<u32>) -> Self {
        Self { factor, ..Self::default() }
    }

    /// `None` during start-up, and if there are no steps.
    pub fn usual_ns(&self) -> Option<u64> {
        (self.past.len() >= FEWEST_STEPS).then(|| self.median(|step| step.work_ns))
    }

    pub fn excuse_around(&mut self, at: Timestamp) {
        self.excused = Some(at);
    }

    /// Returns the alarm for the step before it.
    pub fn add(&mut self, step: LiveStep) -> Option<Alarm> {
        if step.is_first {
            self.past.clear();
            self.count = 0;
            self.backlog_ns = 0;
            self.unbroken = (0, 0);
            self.longest_pause_ns = 0;
        }
        let is_new = step.end > self.judged_until;
        self.judged_until = self.judged_until.max(step.end);
        let was_prepared_for = step.has_new_kernel || self.copies_more(&step);
        let confirmed = self.suspect.take_if(|_| is_new).filter(|before| !(before.is_on_the_host && was_prepared_for));

        let is_paused = self.is_paused(&step);
        let is_idle = is_paused && !self.is_held_up(&step);
        if is_new {
            self.times.add(step.duration_ns() - if is_idle { step.pause_ns } else { 0 });
            self.suspect = self.judge(&step, is_paused && !is_idle);
        }
        self.remember(&step, is_paused);
        confirmed.map(|suspect| suspect.alarm)
    }

    /// Returns the alarm for a slow step that no other has followed.
    pub fn take_confirmed(&mut self, now: Timestamp) -> Option<Alarm> {
        let is_sure = |one: &mut Suspect| !one.is_on_the_host || now.since(one.alarm.at) >= CONFIRMATION_NS;
        self.suspect.take_if(is_sure).map(|suspect| suspect.alarm)
    }

    fn judge(&self, step: &LiveStep, is_held_up: bool) -> Option<Suspect> {
        let is_excused = self.excused.is_some_and(|at| step.end >= at && step.start <= at.plus(EXCUSED_NS));
        if self.factor.is_none() || is_excused || step.duration_ns() < LEAST_EXCESS_NS || self.past.len() < FEWEST_STEPS
        {
            return None;
        }
        let work_ns = step.duration_ns() - step.pause_ns;
        let mut usual_ns = self.median(|past| past.own_ns);
        if step.name.is_none() && usual_ns * self.count < SHORTEST_LOOP_NS {
            return None;
        }
        // A longer request, or an evaluation between two steps, has more to do.
        let usual_launches = self.median(|past| past.launches).max(1);
        let expected_ns = usual_ns.saturating_mul(step.launches.max(usual_launches)) / usual_launches;
        // What has come twice lately is the job's habit, such as a loader that works in bursts.
        let habit_ns = self.by_length(|past| past.work_ns)[self.past.len() - 2];
        let limit_ns = self.limit_ns(expected_ns).max(habit_ns * 2) + self.backlog_ns * 2;
        let is_on_the_host = step.longest_wait_ns <= limit_ns;
        let is_work_slow = work_ns > limit_ns;
        if !is_work_slow && !is_held_up || is_on_the_host && step.has_new_kernel || self.copies_more(step) {
            return None;
        }
        let mut took_ns = step.duration_ns();
        if is_held_up {
            usual_ns = self.median(|past| past.whole_ns);
        } else if step.name.is_some() {
            took_ns = work_ns;
        }
        let [took, usual] = [took_ns, usual_ns].map(|ns| ns as f64 / 1e6);
        let name = step.name.as_deref().unwrap_or("a step");
        let reason = format!("{name} took {took:.1} ms, and the usual is {usual:.1} ms");
        let since = Timestamp(step.end.0 - took_ns);
        Some(Suspect { alarm: Alarm { kind: AlarmKind::SlowStep, since, at: step.end, reason }, is_on_the_host })
    }

    fn is_paused(&self, step: &LiveStep) -> bool {
        step.pause_ns >= LEAST_EXCESS_NS
            && !self.past.is_empty()
            && step.pause_ns > self.limit_ns(self.median(|past| past.whole_ns))
    }

    /// A server pauses too. So a pause counts only in a loop that trains or had been busy for longer, and that has had
    /// none like it.
    fn is_held_up(&self, step: &LiveStep) -> bool {
        let (steps, busy_ns) = self.unbroken;
        let needed_ns = if step.name.is_some() { step.pause_ns * BUSY_AROUND_RANGES } else { step.pause_ns };
        steps >= FEWEST_UNBROKEN_STEPS
            && (step.is_training || busy_ns > needed_ns)
            && step.pause_ns > self.longest_pause_ns * 2
            && step.launches <= self.median(|past| past.launches) * 2
    }

    /// As when a model's largest weights are loaded, or a checkpoint is saved.
    fn copies_more(&self, step: &LiveStep) -> bool {
        step.copied_kib >= LARGE_COPIES_KIB
            && !self.past.is_empty()
            && step.copied_kib > self.median(|past| past.copied_kib) * 2
    }

    fn remember(&mut self, step: &LiveStep, is_paused: bool) {
        let whole_ns = step.duration_ns();
        self.unbroken = if is_paused { (0, 0) } else { (self.unbroken.0 + 1, self.unbroken.1 + whole_ns) };
        let has_caught_up = step.waited_ns > whole_ns / 10;
        let backlog_ns = (self.backlog_ns + step.gpu_ns).saturating_sub(whole_ns).min(step.gpu_ns * MAX_STEPS_QUEUED);
        self.backlog_ns = if has_caught_up { 0 } else { backlog_ns };
        if step.has_new_kernel {
            return;
        }
        if !self.past.is_empty() {
            self.longest_pause_ns = self.longest_pause_ns.max(step.pause_ns);
        }
        if self.past.len() == STEPS_REMEMBERED {
            self.past.pop_front();
        }
        let work_ns = whole_ns - step.pause_ns;
        let own_ns = if step.name.is_some() { work_ns } else { whole_ns };
        self.count += 1;
        self.past.push_back(PastStep {
            own_ns,
            whole_ns,
            work_ns,
            launches: step.launches,
            copied_kib: step.copied_kib,
        });
    }

    fn limit_ns(&self, usual_ns: u64) -> u64 {
        usual_ns
            .saturating_mul(self.factor.unwrap_or(DumpCondition::SLOW_STEP_FACTOR).into())
            .max(usual_ns + LEAST_EXCESS_NS)
    }

    fn median(&self, field: fn(&PastStep) -> u64) -> u64 {
        self.by_length(field)[self.past.len() / 2]
    }

    fn by_length(&self, field: fn(&PastStep) -> u64) -> Vec<u64> {
        let mut values = Vec::from_iter(self.past.iter().map(field));
        values.sort_unstable();
        values
    }
}
