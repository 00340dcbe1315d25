//! Which batches of which processes have been seen, and so what is missing.

use std::collections::BTreeMap;

use gputrace_core::{Batch, EndMarker, Losses, Notice, Process, ProcessKey};

use crate::Verdict;

/// The latest that one process's batches have said of it.
#[derive(Default)]
pub struct Entry {
    pub process: Process,
    pub notices: Vec<Notice>,
    pub summary: Option<EndMarker>,
    lost: Losses,
    batches: u64,
    last_batch: u64,
}

/// `T` is whatever else the caller keeps for each process.
pub struct Census<T>(BTreeMap<ProcessKey, (Entry, T)>);

impl<T> Default for Census<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Default> Census<T> {
    /// `None` for a batch that has been seen: the same file given twice must not double the figures.
    pub fn admit(&mut self, batch: &Batch) -> Option<&mut T> {
        let (entry, kept) = self.0.entry(batch.process.key).or_default();
        if batch.number <= entry.last_batch {
            return None;
        }
        (entry.batches, entry.last_batch) = (entry.batches + 1, batch.number);
        entry.process.clone_from(&batch.process);
        entry.notices.clone_from(&batch.notices);
        entry.summary.clone_from(&batch.summary);
        entry.lost.add_from(&batch.slices);
        Some(kept)
    }

    /// By rank. `gaps` are what is missing for reasons outside the batches, such as a cut file.
    pub fn finish(self, gaps: &[String]) -> (Verdict, Vec<(Entry, T)>) {
        let (mut verdict, mut processes) = (Verdict::default(), Vec::from_iter(self.0.into_values()));
        processes.sort_by_key(|(Entry { process, .. }, _)| (process.rank, process.host.clone(), process.pid));
        gaps.iter().for_each(|gap| verdict.add_gap(gap.clone()));
        for (entry, _) in &processes {
            entry.missing_segments().into_iter().for_each(|gap| verdict.add_gap(gap));
            verdict.add_process(&entry.process, &entry.lost, &entry.notices, entry.summary.as_ref());
        }
        (verdict, processes)
    }
}

impl Entry {
    pub fn missing_segments(&self) -> Option<String> {
        let (pid, all, missing) = (self.process.pid, self.last_batch, self.last_batch - self.batches);
        (missing > 0).then(|| format!("process {pid} lacks {missing} of its {all} segments"))
    }
}
