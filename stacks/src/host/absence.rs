//! One thread's time away from the GPU: when to sample it, and which time each sample stands for.

use gputrace_core::{HostSample, Slice, ThreadId, Timestamp};

/// Samples come at most this many times as often as the absence is long, so a day needs only 500.
const RESOLUTION: u64 = 32;
/// A longer run of equal samples is cut, so that a dump or a killed process has it.
const LONGEST_SLICE_NS: u64 = 1_000_000_000;

pub struct Absence {
    thread: ThreadId,
    pub since: Timestamp,
    sampled_at: Timestamp,
    /// The newest sample, and since when it has held.
    run: Option<(HostSample, Timestamp)>,
}

/// When to look again at a thread that has not moved from `since` to `last`.
pub fn next_look(since: Timestamp, last: Timestamp, period_ns: u64) -> Timestamp {
    last.plus(period_ns.max(last.since(since) / RESOLUTION))
}

impl Absence {
    pub fn new(thread: ThreadId, since: Timestamp) -> Self {
        Self { thread, since, sampled_at: since, run: None }
    }

    pub fn due(&self, period_ns: u64) -> Timestamp {
        next_look(self.since, self.sampled_at, period_ns)
    }

    /// Each moment goes to the nearest sample. Returns the slice that this one ends.
    pub fn add(&mut self, sample: HostSample, at: Timestamp) -> Option<Slice> {
        let midway = self.sampled_at.plus(at.since(self.sampled_at) / 2);
        self.sampled_at = at;
        let Some((held, start)) = &self.run else {
            self.run = Some((sample, self.since));
            return None;
        };
        if *held == sample && midway.since(*start) < LONGEST_SLICE_NS {
            return None;
        }
        let (ended, start) = self.run.replace((sample, midway))?;
        Some(ended.slice(self.thread, start, midway))
    }

    /// The newest run, up to when the thread came back, or else to its last sample.
    pub fn last_slice(&self, came_back: Option<Timestamp>) -> Option<Slice> {
        let (sample, start) = self.run.clone()?;
        Some(sample.slice(self.thread, start, came_back.unwrap_or(self.sampled_at).max(start)))
    }
}

#[cfg(test)]
mod tests {
    use gputrace_core::ThreadState::{self, Running, Sleeping};

    use super::*;

    fn sample(state: ThreadState) -> HostSample {
        HostSample { state, stack: None, holder: None, holder_line: None }
    }

    #[test]
    fn slices_cover_the_absence_and_meet_between_samples_that_differ() {
        let mut absence = Absence::new(ThreadId(1), Timestamp(100));
        let mut slices = Vec::new();
        for (state, at) in [(Running, 110), (Running, 120), (Sleeping, 130), (Sleeping, 140)] {
            slices.extend(absence.add(sample(state), Timestamp(at)));
        }
        slices.extend(absence.last_slice(Some(Timestamp(147))));
        let found = Vec::from_iter(slices.iter().map(|slice| (&*slice.name, slice.start.0, slice.duration_ns())));
        assert_eq!(found, [("running", 100, 25), ("sleeping", 125, 22)]);
    }

    #[test]
    fn a_week_away_takes_few_samples() {
        let mut absence = Absence::new(ThreadId(1), Timestamp(0));
        let mut samples = 0;
        while absence.sampled_at.0 < 7 * 86_400 * 1_000_000_000 {
            absence.add(sample(Sleeping), absence.due(1_000_000));
            samples += 1;
        }
        assert!((500..600).contains(&samples), "{samples}");
    }
}
