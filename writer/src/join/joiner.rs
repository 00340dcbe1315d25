//! The joiner's state, and what it does with the backends' records.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use gputrace_core::spool::ControlBlock;
use gputrace_core::{
    Args, Category, Config, CorrelationId, Detail, EndMarker, Error, LossReason, OpenSlice, Queue, Sample, Slice,
    StreamProgress, Text, ThreadId, Timestamp, Track,
};
use gputrace_stacks::Catalog;

use super::captures::Captures;
use super::launches::Launches;
use super::memory::{MemoryChange, MemoryInUse};
use super::output::Output;
use super::per_space::PerSpace;
use super::progress::Progress;
use super::skew::Skew;
use super::threads::Threads;
use super::unfinished;
use super::windows::Windows;
use crate::names::Names;

pub struct Joiner {
    pub out: Output,
    /// `None` without `--stacks`, and outside the process, where a stack's id means nothing.
    pub(super) stacks: Option<Catalog>,
    pub(super) captures: Captures,
    /// Otherwise only the nodes of collectives are followed, and only for their arguments.
    pub(super) follows_graphs: bool,
    pub(super) threads: Threads,
    /// Those that have come ahead of their marks, or of their graph nodes.
    pub(super) mark_args: HashMap<(ThreadId, Timestamp), Args>,
    pub(super) launches: Launches,
    /// The work written so far of each call that was open in the last segment.
    pub(super) early: Vec<(CorrelationId, u32)>,
    pub(super) progress: Progress,
    pub(super) windows: Windows,
    pub(super) logs_between_windows: bool,
    /// Even a call that is not recorded is then followed until it returns.
    pub(super) watches_for_stalls: bool,
    pub(super) fault: Option<Text>,
    skew: Skew,
    pub(super) memory: MemoryInUse,
    pub(super) names: Names,
    pub(super) kernel_names: Names,
    /// The range names let through, and how many may be.
    pub(super) string_cap: Option<(HashSet<Text>, u64)>,
    /// The recording's end. Other threads may go on launching while we wait for the work before it.
    pub(super) cutoff: Option<Timestamp>,
    pub(super) takes_calls: bool,
    pub(super) first_after_cutoff: PerSpace,
    unmatched_ops: u64,
}

impl Joiner {
    pub fn new(config: &Config, began: Timestamp, stacks: Option<Catalog>) -> Self {
        Self {
            out: Output::default(),
            stacks,
            captures: Captures::default(),
            follows_graphs: config.follows_graphs(),
            threads: Threads::default(),
            mark_args: HashMap::default(),
            launches: Launches::default(),
            early: Vec::new(),
            progress: Progress::default(),
            windows: Windows::new(began, config.sampling.is_some()),
            logs_between_windows: config.schedule.logs_between_windows() || config.sampling.is_some(),
            watches_for_stalls: config.watches_for_stalls(),
            fault: None,
            skew: Skew::default(),
            memory: MemoryInUse::default(),
            names: Names::plain(),
            kernel_names: Names::demangling(),
            string_cap: config.max_strings.map(|most| (HashSet::default(), most)),
            cutoff: None,
            takes_calls: true,
            first_after_cutoff: PerSpace::default(),
            unmatched_ops: 0,
        }
    }

    /// Call once the round's host events have been committed, and before they are added. Returns whether a window
    /// has opened or closed.
    pub fn follow_windows(&mut self, control_block: &ControlBlock) -> bool {
        self.windows.follow(control_block, &mut self.memory.restatements, &mut self.out)
    }

    /// Whether host events are being kept now.
    pub fn is_logging(&self) -> bool {
        self.logs_between_windows || self.windows.open_since().is_some()
    }

    /// Call after [`Self::add_host`] for all that was committed before these were delivered.
    pub fn add_ops(&mut self, ops: &mut Vec<Slice>) {
        self.threads.apply_foreign_ends(&mut self.out);
        if !self.first_after_cutoff.is_empty() {
            ops.retain(|op| !self.is_after_cutoff(op) || self.launches.launched_at(op).is_some());
        }
        self.progress.note(ops);
        self.progress.retire_unsampled();
        if self.windows.exist() {
            ops.retain(|slice| {
                let start = slice.end.and(Some(slice.start));
                self.launches.launched_at(slice).is_some()
                    || matches!(&slice.detail, Detail::Op(op) if self.windows.hold_unmatched(op.correlation, start))
            });
        }
        // So that a launch's arrow goes to the first of its operations.
        if !ops.is_sorted_by_key(|op| op.start) {
            ops.sort_by_key(|op| op.start);
        }
        self.skew.correct(ops, |op| self.launches.launched_at(op));
        if !self.captures.is_empty() {
            if self.windows.have_interrupted() {
                self.captures.stop_counting_replays();
            }
            for op in ops.iter_mut() {
                self.captures.attach(self.launches.launched_at(op), op, &mut self.launches.origins);
            }
        }
        ops.retain_mut(|op| {
            if !self.launches.join(op, &mut self.out) {
                self.unmatched_ops += 1;
            }
            if op.end.is_none() {
                self.out.lose(LossReason::Untimed, 1);
            }
            op.end.is_some()
        });
        self.out.slices.append(ops);
    }

    /// Call before [`Self::add_ops`].
    pub fn add_progress(&mut self, reports: &mut Vec<StreamProgress>) {
        for report in reports.drain(..) {
            self.progress.add_report(report);
        }
    }

    pub fn needs_a_segment(&self) -> bool {
        self.out.needs_a_segment() || self.progress.has_news()
    }

    pub fn expect_stale_names(&mut self, since: Option<Timestamp>) {
        self.launches.stale_names.since = since;
    }

    pub fn add_memory(&mut self, changes: &mut Vec<MemoryChange>) {
        self.memory.apply(changes, &mut self.out.samples);
    }

    /// Waves move with their kernels.
    pub fn add_activities(&mut self, activities: &mut Vec<Slice>) {
        for slice in activities.iter_mut() {
            if let Track::ComputeUnit { device, .. } = slice.track {
                let shift_ns = self.skew.shift_ns(device);
                slice.start = slice.start.plus(shift_ns);
                slice.end = slice.end.map(|end| end.plus(shift_ns));
            }
        }
        self.out.slices.append(activities);
    }

    pub fn add_samples(&mut self, samples: &mut Vec<Sample>) {
        for sample in samples.iter_mut() {
            sample.at = sample.at.plus(self.skew.shift_ns(sample.device));
        }
        self.out.samples.append(samples);
    }

    pub fn add_loss(&mut self, reason: LossReason, count: u64) {
        if matches!(reason, LossReason::VendorDropped | LossReason::WriterBehind) {
            self.launches.add_lost_records(count);
            if count > 0 {
                self.captures.stop_counting_replays();
            }
        }
        self.out.lose(reason, count);
    }

    /// Lets go of what is no longer needed, and returns what is still running.
    pub fn end_round(&mut self, now: Timestamp) -> Vec<OpenSlice> {
        self.launches.sweep(now, &mut self.out);
        self.drop_what_no_window_touches();
        self.threads.end_round()
    }

    /// The time of the oldest launch that lacks work, and since when some stream or call has stood still.
    pub fn waiting(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        let timed = self.launches.waiting(&self.progress).map(|(_, at, since)| (at, since));
        let (oldest, stream_stopped) = timed.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).unzip();
        let seen_busy = self.progress.seen_busy().map(|(_, since)| since);
        let call_stopped = self.threads.oldest_call().map(|start| start.max(self.progress.latest_end));
        (oldest, stream_stopped.into_iter().chain(seen_busy).chain(call_stopped).min())
    }

    /// Unlike [`Self::waiting`], it counts a launch though later work has finished on its stream.
    pub fn oldest_unanswered(&self) -> Option<Timestamp> {
        self.launches.oldest_unanswered()
    }

    /// Whether a launch that has returned is known to lack its work.
    pub fn gpu_has_work(&self) -> bool {
        self.launches.awaits_work() || self.progress.seen_busy().next().is_some()
    }

    /// Each stream that has had work, when it last moved, and whether work waits on it.
    pub fn streams(&self) -> Vec<(Queue, Timestamp, bool)> {
        let mut streams = BTreeMap::new();
        for (queue, moved) in self.progress.last_moves() {
            let known = streams.entry(queue).or_insert((moved, false));
            known.0 = known.0.max(moved);
        }
        let timed = self.launches.waiting(&self.progress).filter_map(|(queue, _, since)| Some((queue?, since)));
        for (queue, since) in timed.chain(self.progress.seen_busy()) {
            let known = streams.entry(queue).or_insert((since, true));
            *known = (if known.1 { known.0.min(since) } else { since }, true);
        }
        streams.into_iter().map(|(queue, (moved, is_waiting))| (queue, moved, is_waiting)).collect()
    }

    pub fn warnings(&mut self) -> Vec<Error> {
        let mut warnings = self.stacks.as_mut().map_or(Vec::new(), |stacks| stacks.problems(self.cutoff.is_some()));
        warnings.extend(self.launches.stale_names.take_warning());
        warnings
    }

    pub fn cut_off(&mut self, at: Timestamp) {
        self.cutoff = Some(at);
    }

    pub fn take_no_more_calls(&mut self) {
        self.takes_calls = false;
    }

    pub fn is_launching(&self) -> bool {
        self.launches.has_open_call()
    }

    pub fn oldest_open_call(&self) -> Option<Timestamp> {
        self.threads.oldest_call()
    }

    pub fn oldest_open_launch(&self) -> Option<Timestamp> {
        self.threads.oldest_launch()
    }

    pub fn latest_work(&self) -> Timestamp {
        self.progress.latest_end
    }

    pub fn awaits_work(&self) -> bool {
        self.launches.awaits_work()
    }

    /// Writes out whatever is still open. Returns the joiner's part of the end marker.
    pub fn finish(&mut self, at: Timestamp, settled_at: Timestamp) -> EndMarker {
        self.add_ops(&mut Vec::new());
        // After a fault, work that finished comes back without times too.
        let sure_until = if self.fault.is_some() { Timestamp(0) } else { settled_at };
        for call in self.threads.open_calls_mut() {
            call.arrow = self.launches.leave_open(call.correlation);
        }
        let timed = self.launches.finish(&mut self.out);
        let unfinished = unfinished::find(&self.progress, timed, sure_until, self.fault.is_some());
        self.progress.forget_unsampled_after(Timestamp(0));
        self.threads.finish(&mut self.out);
        self.windows.finish(self.cutoff.unwrap_or(at), &mut self.out);
        self.drop_what_no_window_touches();
        EndMarker {
            at,
            settled_at,
            has_windows: self.windows.exist(),
            fault: self.fault.clone(),
            unmatched_ops: std::mem::take(&mut self.unmatched_ops),
            clock_shift_ns: self.skew.largest_ns,
            unfinished,
            ..EndMarker::default()
        }
    }

    fn is_after_cutoff(&self, slice: &Slice) -> bool {
        let Detail::Op(op) = &slice.detail else { return false };
        self.first_after_cutoff.get(op.correlation.space()).is_some_and(|first| op.correlation >= first)
    }

    /// Calls and operations have been judged by their launch.
    fn drop_what_no_window_touches(&mut self) {
        if self.windows.exist() && !self.logs_between_windows {
            self.out.slices.retain_mut(|slice| {
                use Category::*;
                match slice.category() {
                    Range | Mark | Resource | Overhead | Sync | UnifiedMemory => {
                        self.windows.touch(slice.start, slice.end)
                    }
                    // Outside a window, a thread that launches seems to be away.
                    Host => self.windows.clip(slice),
                    _ => true,
                }
            });
            self.out.samples.retain(|sample| self.windows.contain(sample.at));
        }
    }
}
