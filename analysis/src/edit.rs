//! Makes a sound trace of any batches: shifted, cut to a window, numbered anew, and as incomplete as they were.

use foldhash::HashMap;
use gputrace_core::{
    Batch, Detail, EndMarker, Error, Gauge, Notice, OpenSlice, Process, ProcessKey, Sample, Slice, Timestamp, digest,
};

use crate::census::Census;
use crate::{ClockMap, Tally, Verdict};

#[derive(Clone, Default)]
pub struct Edit {
    pub window: Option<(Timestamp, Timestamp)>,
    pub clocks: HashMap<ProcessKey, ClockMap>,
}

#[derive(Default)]
struct Progress {
    batches: u64,
    tally: Tally,
    open: Vec<OpenSlice>,
    last: Timestamp,
    /// For each gauge of each device, the latest reading from before the window.
    readings_before: HashMap<(u32, Gauge), f64>,
}

pub struct Editor {
    edit: Edit,
    census: Census<Progress>,
}

impl Editor {
    pub fn new(edit: Edit) -> Self {
        Self { edit, census: Census::default() }
    }

    /// `None` if nothing of it is left. End markers wait for [`Self::finish`].
    pub fn edit(&mut self, mut batch: Batch) -> Option<Batch> {
        let (edit, progress) = (&self.edit, self.census.admit(&batch)?);
        let clock = edit.clock(&batch.process);
        batch.slices.retain_mut(|slice| edit.keeps(slice, clock));
        batch.open.retain_mut(|open| edit.keeps(&mut open.slice, clock));
        batch.samples.iter_mut().for_each(|sample| sample.at = clock.correct(sample.at));
        if let Some((from, to)) = edit.window {
            let before = batch.samples.extract_if(.., |sample| sample.at < from);
            progress.readings_before.extend(before.map(|sample| ((sample.device, sample.gauge), sample.value)));
            batch.samples.retain(|sample| sample.at < to);
        }
        progress.open.clone_from(&batch.open);
        if batch.slices.is_empty() && batch.samples.is_empty() && (edit.window.is_some() || batch.names.is_empty()) {
            return None;
        }
        progress.stamp(&mut batch);
        Some(Batch { process: edit.process(batch.process), summary: None, ..batch })
    }

    /// Each process's last batch. `gaps` are what is missing for reasons outside the batches.
    pub fn finish(self, gaps: &[String]) -> (Verdict, Vec<Batch>) {
        let (edit, (verdict, processes)) = (self.edit, self.census.finish(gaps));
        let batches = processes.into_iter().map(|(entry, mut progress)| {
            let missing = gaps.iter().cloned().chain(entry.missing_segments());
            let missing = missing.map(|gap| Notice::failure(Error::new(gap, "It was so in the original trace.")));
            let mut batch =
                Batch { notices: entry.notices.iter().cloned().chain(missing).collect(), ..Batch::default() };
            batch.slices = progress.open.drain(..).map(|open| open.slice).collect();
            if let Some((from, _)) = edit.window {
                let held = progress.readings_before.drain();
                batch.samples =
                    held.map(|((device, gauge), value)| Sample { device, gauge, at: from, value }).collect();
            }
            progress.stamp(&mut batch);
            let clock = edit.clock(&entry.process);
            batch.summary = entry.summary.map(|mut summary| {
                let (totals, at) = (progress.tally.totals(), clock.correct(summary.at));
                let at = edit.window.map_or(at, |(from, _)| progress.last.max(from));
                summary.unfinished.iter_mut().for_each(|work| work.launched = clock.correct(work.launched));
                summary.settled_at = clock.correct(summary.settled_at);
                EndMarker { at, unmatched_ops: summary.unmatched_ops.min(totals.gpu_ops), totals, ..summary }
            });
            Batch { process: edit.process(entry.process), ..batch }
        });
        (verdict, batches.collect())
    }
}

impl Progress {
    fn stamp(&mut self, batch: &mut Batch) {
        self.batches += 1;
        batch.number = self.batches;
        self.tally.add(&batch.slices);
        self.last = self.last.max(batch.latest());
    }
}

impl Edit {
    fn clock(&self, process: &Process) -> ClockMap {
        self.clocks.get(&process.key).copied().unwrap_or_default()
    }

    fn process(&self, mut process: Process) -> Process {
        process.clock.began = self.clock(&process).correct(process.clock.began);
        // Two cuts of one trace are different traces.
        if let Some((from, to)) = self.window {
            process.key = ProcessKey(digest([process.key.0, from.0, to.0]));
        }
        process
    }

    /// GPU work belongs to the window in which it starts, and keeps its duration. All else is clipped to it.
    #[inline]
    fn keeps(&self, slice: &mut Slice, clock: ClockMap) -> bool {
        (slice.start, slice.end) = (clock.correct(slice.start), slice.end.map(|end| clock.correct(end)));
        let Some((from, to)) = self.window else { return true };
        let starts_inside = (from..to).contains(&slice.start);
        let kept = match slice.detail {
            Detail::Op(_) => return starts_inside,
            // A loss is drawn where it was noticed, which may be long after it happened.
            Detail::Lost { .. } => true,
            _ => starts_inside || slice.start < from && slice.end.is_none_or(|end| end > from),
        };
        (slice.start, slice.end) = (slice.start.clamp(from, to), slice.end.map(|end| end.clamp(from, to)));
        kept
    }
}
