//! Which batches of which processes have been seen, and so what is missing.

use std::collections::BTreeMap;

use gputrace_core::{Batch, EndMarker, Losses, Notice, Process, ProcessKey};

use crate::Verdict;
use crate::sorting;

/// The latest that one process's batches have said of it.
#[derive(Default)]
pub struct ProcessInfo {
    pub process: Process,
    pub notices: Vec<Notice>,
    pub summary: Option<EndMarker>,
    /// Whether it is a later trace of the rank that stands before it.
    pub is_another_capture: bool,
    lost: Losses,
    batches: u64,
    last_batch: u64,
}

/// `T` is whatever else the caller keeps for each process.
pub struct ProcessTable<T>(BTreeMap<ProcessKey, (ProcessInfo, T)>);

impl<T> Default for ProcessTable<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Default> ProcessTable<T> {
    /// `None` for a batch that has been seen: the same file given twice must not double the figures.
    pub fn add_batch(&mut self, batch: &Batch) -> Option<&mut T> {
        let (info, kept) = self.0.entry(batch.process.key).or_default();
        if batch.number <= info.last_batch {
            return None;
        }
        info.batches += 1;
        info.last_batch = batch.number;
        info.process.clone_from(&batch.process);
        info.notices.clone_from(&batch.notices);
        info.summary.clone_from(&batch.summary);
        info.lost.add_from(&batch.slices);
        Some(kept)
    }

    /// By rank. `gaps` are what is missing for reasons outside the batches, such as a cut file.
    pub fn finish(self, gaps: &[String]) -> (Verdict, Vec<(ProcessInfo, T)>) {
        let mut processes = Vec::from_iter(self.0.into_values());
        sorting::by_key(&mut processes, |(ProcessInfo { process, .. }, _)| {
            (process.rank, process.host.clone(), process.pid, process.clock.began)
        });
        for index in 1..processes.len() {
            processes[index].0.is_another_capture = processes[index].0.follows(&processes[index - 1].0);
        }
        let mut verdict = Verdict::default();
        for gap in gaps {
            verdict.add_gap(gap.clone());
        }
        for (info, _) in &processes {
            if let Some(gap) = info.missing_segments() {
                verdict.add_gap(gap);
            }
            verdict.add_process(&info.process, &info.lost, &info.notices, info.summary.as_ref());
            verdict.processes -= u64::from(info.is_another_capture);
        }
        (verdict, processes)
    }
}

impl ProcessInfo {
    /// A program that takes another's place with `exec` has its pid, but began with it.
    fn follows(&self, earlier: &Self) -> bool {
        let [a, b] = [&earlier.process, &self.process];
        a.rank.is_some()
            && (a.rank, &a.host, a.pid) == (b.rank, &b.host, b.pid)
            && earlier.summary.as_ref().is_some_and(|summary| summary.at <= b.clock.began)
    }

    pub fn missing_segments(&self) -> Option<String> {
        let missing = self.last_batch - self.batches;
        (missing > 0)
            .then(|| format!("process {} lacks {missing} of its {} segments", self.process.pid, self.last_batch))
    }
}
