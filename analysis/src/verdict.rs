//! What a trace lacks, and what was still running at its end.

use gputrace_core::{EndMarker, Ending, Losses, Notice, Process, ProcessKey, Queued, Severity, Text, Unfinished};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// Which launches were timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    Every,
    /// In at least one process, only a sample.
    Sampled,
}

/// Whether a trace holds all that happened, and if not, what is missing.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub complete: bool,
    pub timing: Timing,
    /// How many processes it covers. One that never loaded gputrace, and that nothing gave away, is not among them.
    #[serde(skip)]
    pub processes: u64,
    pub lost: u64,
    pub lost_by_reason: Losses,
    /// What is missing and cannot be counted.
    pub gaps: Vec<String>,
    /// Deaths that cost the trace nothing.
    #[serde(skip)]
    pub late_deaths: Vec<String>,
    pub unfinished: Vec<UnfinishedWork>,
    pub faults: Vec<Fault>,
    /// GPU operations with no recorded launch, so that nothing vouches for their number.
    pub unmatched_ops: u64,
    pub clock_shift_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnfinishedWork {
    #[serde(flatten, serialize_with = "report_keys")]
    pub work: Unfinished,
    pub pid: u32,
    pub rank: Option<u32>,
    #[serde(skip)]
    pub(crate) process: ProcessKey,
}

/// The trace's own keys may change with its format. These may not.
fn report_keys<S: Serializer>(work: &Unfinished, serializer: S) -> Result<S::Ok, S::Error> {
    let mut keys = serializer.serialize_map(None)?;
    keys.serialize_entry("name", &work.name)?;
    keys.serialize_entry("queue", &work.queue)?;
    keys.serialize_entry("thread", &work.thread)?;
    keys.serialize_entry("range", &work.range)?;
    keys.serialize_entry("stuck_ns", &work.stuck_ns)?;
    if let Some(call) = &work.held_by {
        keys.serialize_entry("held_by", call)?;
    }
    if !work.among.is_empty() {
        keys.serialize_entry("among", &work.among)?;
    }
    keys.serialize_entry("behind", &work.behind)?;
    keys.serialize_entry("queued", &work.queued)?;
    keys.end()
}

/// A device fault. Work that had finished can lose its times to it, so the trace cannot say which suspect it was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub pid: u32,
    pub rank: Option<u32>,
    pub error: Text,
    /// Stream by stream, in the order of their first launch.
    pub suspects: Vec<Queued>,
}

impl Default for Verdict {
    fn default() -> Self {
        Self {
            complete: true,
            timing: Timing::Every,
            processes: 0,
            lost: 0,
            lost_by_reason: Losses::default(),
            gaps: Vec::new(),
            late_deaths: Vec::new(),
            unfinished: Vec::new(),
            faults: Vec::new(),
            unmatched_ops: 0,
            clock_shift_ns: 0,
        }
    }
}

impl Verdict {
    fn add_losses(&mut self, losses: &Losses) {
        for (&reason, &count) in losses.iter() {
            self.lost_by_reason.add(reason, count);
            self.lost = self.lost.saturating_add(count);
            self.complete = false;
        }
    }

    /// Why it is not complete.
    pub fn problems(&self) -> Vec<String> {
        self.lost_by_reason.iter().map(|(reason, &count)| reason.describe(count)).chain(self.gaps.clone()).collect()
    }

    pub fn add_gap(&mut self, gap: String) {
        self.complete = false;
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    pub fn add_notices(&mut self, notices: &[Notice]) {
        for notice in notices.iter().filter(|notice| notice.severity == Severity::Failure) {
            self.add_gap(notice.problem.clone());
        }
    }

    pub fn add_process(&mut self, process: &Process, lost: &Losses, notices: &[Notice], end: Option<&EndMarker>) {
        self.processes += 1;
        if process.sampled_one_in.is_some() {
            self.timing = Timing::Sampled;
        }
        self.add_losses(lost);
        self.add_notices(notices);
        self.add_ending(process, end);
    }

    fn add_ending(&mut self, process: &Process, summary: Option<&EndMarker>) {
        if let Some(gap) = process.unfinished_because(summary) {
            self.add_gap(gap);
        }
        let Some(summary) = summary else { return };
        if let Ending::Died(cause) = &summary.ending
            && summary.outlasts_its_windows()
        {
            self.late_deaths.push(format!("{} {cause}, outside any window", process.title()));
        }
        let &Process { pid, rank, key, .. } = process;
        let unfinished = summary.unfinished.iter().cloned();
        self.unfinished.extend(unfinished.map(|work| UnfinishedWork { work, pid, rank, process: key }));
        if let Some(error) = &summary.fault {
            self.faults.push(Fault { pid, rank, error: error.clone(), suspects: suspects(&summary.unfinished) });
        }
        self.unmatched_ops = self.unmatched_ops.saturating_add(summary.unmatched_ops);
        self.clock_shift_ns = self.clock_shift_ns.max(summary.clock_shift_ns);
    }
}

fn suspects(unfinished: &[Unfinished]) -> Vec<Queued> {
    let mut suspects = Vec::<Queued>::new();
    for work in unfinished {
        let first = [Queued { name: work.name.clone(), count: 1 }];
        for one in (if work.among.is_empty() { &first[..] } else { &work.among }).iter().chain(&work.queued) {
            match suspects.iter_mut().find(|known| known.name == one.name) {
                Some(known) => known.count = known.count.saturating_add(one.count),
                None => suspects.push(one.clone()),
            }
        }
    }
    suspects
}
