//! Makes a sound trace of any batches: shifted, cut, numbered anew, and as incomplete as they were.
//!
//! A slice is changed in place, and only in its times, so it keeps its arguments and whatever else it holds.

use foldhash::HashMap;
use gputrace_core::{
    Batch, Detail, EndMarker, Error, Gauge, Notice, OpenSlice, Process, ProcessKey, Sample, Slice, Timestamp, digest,
};

use crate::process_table::{ProcessInfo, ProcessTable};
use crate::{ClockMap, RunningTotals, Verdict};

#[derive(Clone, Default)]
pub struct Edit {
    /// The stretch of time that is kept, if not all is.
    pub cut: Option<(Timestamp, Timestamp)>,
    pub clocks: HashMap<ProcessKey, ClockMap>,
}

/// What has been kept of one process so far.
#[derive(Default)]
struct Output {
    batches: u64,
    totals: RunningTotals,
    open: Vec<OpenSlice>,
    latest: Timestamp,
    /// For each gauge of each device, the latest reading from before the cut.
    readings_before: HashMap<(u32, Gauge), f64>,
}

pub struct Editor {
    edit: Edit,
    processes: ProcessTable<Output>,
}

impl Editor {
    pub fn new(edit: Edit) -> Self {
        Self { edit, processes: ProcessTable::default() }
    }

    /// `None` if nothing of it is left. End markers wait for [`Self::finish`].
    pub fn edit(&mut self, mut batch: Batch) -> Option<Batch> {
        let edit = &self.edit;
        let output = self.processes.add_batch(&batch)?;
        let clock = edit.clock(&batch.process);
        batch.slices.retain_mut(|slice| edit.shift_and_clip(slice, clock));
        batch.open.retain_mut(|open| edit.shift_and_clip(&mut open.slice, clock));
        for sample in &mut batch.samples {
            sample.at = clock.correct(sample.at);
        }
        if let Some((from, to)) = edit.cut {
            for sample in batch.samples.extract_if(.., |sample| sample.at < from) {
                output.readings_before.insert((sample.device, sample.gauge), sample.value);
            }
            batch.samples.retain(|sample| sample.at < to);
        }
        output.open.clone_from(&batch.open);
        if batch.slices.is_empty() && batch.samples.is_empty() && (edit.cut.is_some() || batch.names.is_empty()) {
            return None;
        }
        output.number_and_count(&mut batch);
        Some(Batch { process: edit.process(batch.process), summary: None, ..batch })
    }

    /// Each process's last batch. `gaps` are what is missing for reasons outside the batches.
    pub fn finish(self, gaps: &[String]) -> (Verdict, Vec<Batch>) {
        let (verdict, processes) = self.processes.finish(gaps);
        let batches = processes.into_iter().map(|(info, output)| output.last_batch(info, &self.edit, gaps));
        (verdict, batches.collect())
    }
}

impl Output {
    fn number_and_count(&mut self, batch: &mut Batch) {
        self.batches += 1;
        batch.number = self.batches;
        self.totals.add(&batch.slices);
        self.latest = self.latest.max(batch.latest());
    }

    fn last_batch(mut self, info: ProcessInfo, edit: &Edit, gaps: &[String]) -> Batch {
        let mut batch = Batch { notices: info.notices.clone(), ..Batch::default() };
        for gap in gaps.iter().cloned().chain(info.missing_segments()) {
            batch.notices.push(Notice::failure(Error::new(gap, "It was so in the original trace.")));
        }
        batch.slices = self.open.drain(..).map(|open| open.slice).collect();
        if let Some((from, _)) = edit.cut {
            for ((device, gauge), value) in self.readings_before.drain() {
                batch.samples.push(Sample { device, gauge, at: from, value });
            }
        }
        self.number_and_count(&mut batch);
        let clock = edit.clock(&info.process);
        batch.summary = info.summary.map(|original| self.end_marker(original, edit, clock));
        batch.process = edit.process(info.process);
        batch
    }

    fn end_marker(&mut self, mut marker: EndMarker, edit: &Edit, clock: ClockMap) -> EndMarker {
        marker.at = match edit.cut {
            Some((from, _)) => self.latest.max(from),
            None => clock.correct(marker.at),
        };
        marker.settled_at = clock.correct(marker.settled_at);
        for unfinished in &mut marker.unfinished {
            unfinished.launched = clock.correct(unfinished.launched);
        }
        marker.whole_run.take_if(|_| edit.cut.is_some());
        marker.totals = self.totals.totals();
        marker.unmatched_ops = marker.unmatched_ops.min(marker.totals.gpu_ops);
        marker
    }
}

impl Edit {
    fn clock(&self, process: &Process) -> ClockMap {
        self.clocks.get(&process.key).copied().unwrap_or_default()
    }

    fn process(&self, mut process: Process) -> Process {
        process.clock.began = self.clock(&process).correct(process.clock.began);
        // Two cuts of one trace are different traces.
        if let Some((from, to)) = self.cut {
            process.key = ProcessKey(digest([process.key.0, from.0, to.0]));
        }
        process
    }

    /// Returns whether the slice stays. GPU work belongs to the cut in which it starts, and keeps its duration.
    #[inline]
    fn shift_and_clip(&self, slice: &mut Slice, clock: ClockMap) -> bool {
        slice.start = clock.correct(slice.start);
        slice.end = slice.end.map(|end| clock.correct(end));
        let Some((from, to)) = self.cut else { return true };
        let starts_inside = (from..to).contains(&slice.start);
        let kept = match slice.detail {
            Detail::Op(_) => return starts_inside,
            // A loss is drawn where it was noticed, which may be long after it happened.
            Detail::Lost { .. } => true,
            _ => starts_inside || slice.start < from && slice.end.is_none_or(|end| end > from),
        };
        slice.start = slice.start.clamp(from, to);
        slice.end = slice.end.map(|end| end.clamp(from, to));
        kept
    }
}

#[cfg(test)]
mod tests {
    use gputrace_core::{
        Annotation, Args, Category, CorrelationId, KernelShape, Op, OpKind, Queue, ThreadId, Track, Value,
    };

    use super::*;
    use crate::{Overview, align};

    /// One value of each type, and the slice's name, so that a mix-up shows too.
    fn args_of(name: &str) -> Args {
        let args = [
            ("name", Value::Text(name.into())),
            ("bytes", Value::Unsigned(u64::MAX)),
            ("offset", Value::Signed(-1)),
            ("loss", Value::Float(0.25)),
            ("fused", Value::Bool(true)),
            ("shape", Value::List([Value::Unsigned(2), Value::Unsigned(3)].into())),
        ];
        args.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    fn slice(track: Track, name: &str, start: u64, end: Option<u64>, detail: Detail) -> Slice {
        let end = end.map(Timestamp);
        Slice { track, name: name.into(), start: Timestamp(start), end, detail, args: args_of(name) }
    }

    /// A process on a host of its own, whose clock is ahead by that much.
    fn batch(rank: u32, ahead_ns: u64) -> Batch {
        let thread = Track::Thread(ThreadId(1));
        let range = Detail::Range(Annotation::default());
        let kernel = Detail::Op(Op {
            kind: OpKind::Kernel(KernelShape::default()),
            correlation: CorrelationId(1),
            graph: None,
            capture: None,
            arrow: false,
            counters: None,
        });
        let other = Detail::Other { category: Category::Overhead };
        let slices = [
            (thread, "step", 100, 900, range.clone()),
            (Track::Stream(Queue { device: 0, stream: 7 }), "ncclAllReduce", 400, 700, kernel),
            (Track::Process(Category::Overhead), "flush", 450, 460, other),
        ];
        let shifted =
            |(track, name, start, end, detail)| slice(track, name, ahead_ns + start, Some(ahead_ns + end), detail);
        let unended = slice(thread, "unended", ahead_ns + 200, None, range);
        Batch {
            process: Process { key: ProcessKey(rank.into()), rank: Some(rank), ..Process::default() },
            number: 1,
            slices: slices.map(shifted).into(),
            open: vec![OpenSlice { slice: unended, range: None }],
            ..Batch::default()
        }
    }

    /// The starts of the edited slices, having asserted that each still has its arguments.
    fn starts_after(edit: Edit, batch: Batch) -> Vec<u64> {
        let mut editor = Editor::new(edit);
        let first = editor.edit(batch).unwrap();
        assert_eq!(first.open[0].slice.args, args_of("unended"));
        let (_, last) = editor.finish(&[]);
        let slices = [&first.slices[..], &last[0].slices[..]].concat();
        for slice in &slices {
            assert_eq!(slice.args, args_of(&slice.name));
        }
        slices.iter().map(|slice| slice.start.0).collect()
    }

    #[test]
    fn arguments_survive_a_copy() {
        assert_eq!(starts_after(Edit::default(), batch(0, 0)), [100, 400, 450, 200]);
    }

    #[test]
    fn arguments_survive_a_cut_that_clips_their_slices() {
        let edit = Edit { cut: Some((Timestamp(300), Timestamp(500))), ..Edit::default() };
        assert_eq!(starts_after(edit, batch(0, 0)), [300, 400, 450, 300]);
    }

    #[test]
    fn arguments_survive_the_alignment_of_hosts() {
        let mut overview = Overview::default();
        overview.add(&batch(0, 0));
        overview.add(&batch(1, 5000));
        let clocks = align(overview).into_iter().map(|host| (host.processes[0].key, host.clock)).collect();
        assert_eq!(starts_after(Edit { clocks, cut: None }, batch(1, 5000)), [100, 400, 450, 200]);
    }
}
