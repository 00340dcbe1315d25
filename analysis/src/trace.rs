//! A whole trace, read and ready for questions.

use gputrace_core::{Batch, Timestamp};

use crate::Verdict;
use crate::census::{Census, Entry};
use crate::last_calls::LastCalls;
use crate::report::counters::CounterTotals;
use crate::steps::{self, Steps};
use crate::timed::Timed;
use crate::work::{Work, WorkBuilder};

pub struct Trace {
    pub verdict: Verdict,
    /// What times in a report are counted from: at first, the start of the earliest slice.
    pub began: Timestamp,
    pub(crate) processes: Vec<Traced>,
    pub(crate) counters: CounterTotals,
    pub(crate) counter: Option<String>,
}

pub(crate) struct Traced {
    pub entry: Entry,
    pub work: Work,
    pub steps: Option<Steps>,
    pub timed: Timed,
    pub last: LastCalls,
}

#[derive(Default)]
pub struct TraceBuilder {
    census: Census<(WorkBuilder, Timed, LastCalls)>,
    began: Option<Timestamp>,
    counters: CounterTotals,
}

impl TraceBuilder {
    pub fn add(&mut self, batch: &Batch) {
        self.began = self.began.into_iter().chain(batch.slices.iter().map(|slice| slice.start)).min();
        if let Some((work, timed, last)) = self.census.admit(batch) {
            work.add(batch);
            timed.add(batch);
            last.add(batch);
            self.counters.add(&batch.slices);
        }
    }

    /// `gaps` are what is missing for reasons outside the batches. `step` names the range that is a step.
    pub fn finish(self, gaps: &[String], step: Option<&str>) -> Trace {
        let (verdict, processes) = self.census.finish(gaps);
        let processes = processes.into_iter().map(|(entry, (builder, timed, last))| {
            let mut work = builder.finish();
            steps::join_numbered_ranges(&mut work);
            crate::helper_threads::find_waiters(&mut work, gputrace_core::ThreadId(entry.process.pid));
            Traced { entry, steps: timed_steps(&mut work, &timed, step), work, timed, last }
        });
        Trace {
            verdict,
            began: self.began.unwrap_or_default(),
            processes: processes.collect(),
            counters: self.counters,
            counter: None,
        }
    }
}

/// A step that was not timed would seem to have had no GPU work.
fn timed_steps(work: &mut Work, timed: &Timed, chosen: Option<&str>) -> Option<Steps> {
    let all = timed.0.is_some().then(|| work.spans.clone());
    work.spans.retain(|span| !timed.misses_part_of(span));
    let steps = Steps::find(work, chosen);
    all.into_iter().for_each(|all| work.spans = all);
    steps
}

impl Trace {
    pub fn has_steps(&self) -> bool {
        self.processes.iter().any(|process| process.steps.is_some())
    }
}
