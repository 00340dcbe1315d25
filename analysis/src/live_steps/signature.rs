//! Recognises the steps of a period as they come, by a short run of calls that each of them makes once.

use foldhash::HashMap;
use gputrace_core::Timestamp;

use super::calls::RecentCalls;
use crate::period::Launch;
use crate::sorting;

/// The kinds of the last eight calls, the latest lowest.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Run(u128);

impl Run {
    #[inline]
    fn then(self, kind: u16) -> Self {
        Self(self.0 << 16 | u128::from(kind))
    }

    #[inline]
    fn last(self, calls: u32) -> Self {
        Self(self.0 & u128::MAX >> (128 - 16 * calls))
    }
}

pub struct Signature {
    /// The calls in a typical step.
    pub length: usize,
    /// With its number of calls. `None` if a step is nothing but equal layers, so that its calls must be counted.
    wanted: Option<(Run, u32)>,
    seen: Run,
    calls_seen: u64,
}

impl Signature {
    pub fn new(launches: &[Launch], starts: &[u32]) -> Self {
        let mut steps = Vec::from_iter(starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize));
        let all = starts[0] as usize..starts[starts.len() - 1] as usize;
        sorting::by_key(&mut steps, |step| step.len());
        let typical = steps[steps.len() / 2].clone();
        let runs = Vec::from_iter(launches.iter().scan(Run::default(), |run, launch| {
            *run = run.then(launch.id as u16);
            Some(*run)
        }));
        let wanted = [1, 2, 4, 8].into_iter().find_map(|calls| {
            let mut counts = HashMap::<Run, usize>::default();
            for run in &runs[all.clone()] {
                *counts.entry(run.last(calls)).or_default() += 1;
            }
            // The first of the best, so that a step begins about where the program's loop does.
            let misses = |run: &Run| counts[run].abs_diff(steps.len());
            let best = runs[typical.clone()].iter().map(|run| run.last(calls)).min_by_key(misses)?;
            (misses(&best) <= steps.len() / 8).then_some((best, calls))
        });
        Self { length: typical.len(), wanted, seen: Run::default(), calls_seen: 0 }
    }

    /// Whether it finds the same steps as a new one, which may be another run of their calls.
    pub fn is_like(&self, new: &Self, calls: &RecentCalls) -> bool {
        let first = calls.count().saturating_sub(8 * new.length as u64);
        let [own, others] = [self, new].map(|one| Self { calls_seen: first, ..*one }.next_edges(calls).len());
        own.abs_diff(others) <= 1
    }

    /// The starts of the steps since the last time.
    pub fn next_edges(&mut self, calls: &RecentCalls) -> Vec<Timestamp> {
        let new = calls.from(self.calls_seen);
        let first = calls.count() - new.len() as u64;
        self.calls_seen = calls.count();
        let mut edges = Vec::new();
        for (number, call) in (first..).zip(new) {
            self.seen = self.seen.then(call.kind);
            let is_an_edge = match self.wanted {
                Some((run, calls)) => self.seen.last(calls) == run,
                None => number.is_multiple_of(self.length as u64),
            };
            if is_an_edge {
                edges.push(call.start);
            }
        }
        edges
    }
}
