use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Clock, Device, EndMarker, Ending, Handover, Notice, ProcessKey, RangeId, Slice, Text, ThreadId, Timestamp, Track,
};

/// A stretch of one process's trace. It restates all that it needs, so it can be read without the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub process: Process,
    /// Counts up from 1 within the process.
    pub number: u64,
    /// The names of the threads and streams that it uses, and of those just renamed.
    pub names: Vec<(Owner, Text)>,
    /// In no particular order. Each slice of a trace stands in exactly one batch.
    pub slices: Vec<Slice>,
    pub samples: Vec<Sample>,
    /// Calls and ranges still running when the batch was cut. They stand among the slices of a later one.
    pub open: Vec<OpenSlice>,
    /// All of the process's so far.
    pub notices: Vec<Notice>,
    pub handover: Handover,
    /// The end marker, in a process's last batch.
    pub summary: Option<EndMarker>,
}

impl Batch {
    /// The last time that any of its slices reaches.
    pub fn latest(&self) -> Timestamp {
        self.slices.iter().map(|slice| slice.end.unwrap_or(slice.start)).max().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub key: ProcessKey,
    pub pid: u32,
    pub name: String,
    pub host: String,
    pub rank: Option<u32>,
    /// How many ranks its job has.
    pub world_size: Option<u32>,
    pub visible_devices: Option<String>,
    pub clock: Clock,
    pub devices: Vec<Device>,
    /// The vendors' libraries that did the tracing. Empty if the process never started a GPU runtime.
    pub libraries: Vec<Library>,
    /// The tool that recorded it, unless that was gputrace.
    pub imported_from: Option<String>,
    /// When this copy was saved, if the recording went on.
    pub copied_at: Option<Timestamp>,
    /// `None` unless only a sample of its launches is timed.
    pub sampled_one_in: Option<u32>,
}

impl Process {
    /// For messages.
    pub fn title(&self) -> String {
        format!("process {}{}", self.pid, self.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default())
    }

    /// Why its trace may lack its end, given its end marker.
    pub fn unfinished_because(&self, summary: Option<&EndMarker>) -> Option<String> {
        // A process that dies at once has its calls in the spool before its libraries are in the file.
        let used_a_gpu = !self.libraries.is_empty() || summary.is_some_and(|summary| summary.totals.calls > 0);
        match summary {
            None => Some(format!("the trace of {} has no end marker", self.title())),
            Some(summary) if summary.outlasts_its_windows() => None,
            // Without a GPU runtime, all that the process did was in its spool.
            Some(EndMarker { ending: Ending::Died(cause), at, settled_at, .. }) if used_a_gpu => {
                let ms = at.since(self.clock.began.max(*settled_at)).div_ceil(1_000_000).max(1);
                Some(format!("{} {cause}, so GPU work from its last {ms} ms on may be missing", self.title()))
            }
            Some(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub name: String,
    pub version: String,
    pub path: String,
    /// Why this copy was chosen.
    pub reason: String,
}

/// What can be given a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Thread(ThreadId),
    Stream(u32),
}

impl Owner {
    /// The threads and streams that the slices lie on.
    pub fn all_in(slices: &[Slice]) -> BTreeSet<Self> {
        let tracks = slices.chunk_by(|a, b| a.track == b.track).map(|run| run[0].track);
        let owner =
            |track: Track| track.thread().map(Self::Thread).or(track.queue().map(|queue| Self::Stream(queue.stream)));
        // One by one: collecting would first gather and sort an entry for every run.
        let mut owners = BTreeSet::new();
        for owner in tracks.filter_map(owner) {
            owners.insert(owner);
        }
        owners
    }
}

/// What a gauge of a device reads from `at` on.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub device: u32,
    pub gauge: Gauge,
    pub at: Timestamp,
    pub value: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Gauge {
    /// The bytes of device memory that the process holds.
    Memory,
    Named(Text),
}

impl Sample {
    /// The `device` of a gauge that the program keeps itself, such as one of NVTX's counters.
    pub const NO_DEVICE: u32 = u32::MAX;

    pub fn memory(device: u32, at: Timestamp, bytes: u64) -> Self {
        Self { device, gauge: Gauge::Memory, at, value: bytes as f64 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenSlice {
    pub slice: Slice,
    /// A range's id and depth, with which its end is recognised.
    pub range: Option<(RangeId, u32)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_death_is_a_gap_once_the_process_has_made_a_call() {
        let mut summary = EndMarker { ending: Ending::Died("was killed".into()), ..EndMarker::default() };
        assert_eq!(Process::default().unfinished_because(Some(&summary)), None);
        summary.totals.calls = 1;
        assert!(Process::default().unfinished_because(Some(&summary)).unwrap().contains("was killed"));
    }
}
