//! A whole trace, read and ready for questions.

use std::fs::File;
use std::sync::{Arc, Mutex};

use gputrace_core::{Batch, ProcessKey, ThreadId, Timestamp};
use gputrace_process::guest::lock;

use crate::job::{CallLog, Job, drop_unended_set_up};
use crate::kernel_sizes::KernelSizes;
use crate::large_job::LargeJob;
use crate::last_calls::LastCalls;
use crate::process_table::{ProcessInfo, ProcessTable};
use crate::report::counters::CounterTotals;
use crate::steps::{self, Steps};
use crate::timed_windows::TimedWindows;
use crate::timeline::{ProcessTimeline, TimelineBuilder};
use crate::traced_dispatches::{TracedDispatch, TracedDispatches};
use crate::{Verdict, helper_threads, sampled};

pub struct Trace {
    pub verdict: Verdict,
    /// What times in a report are counted from: at first, the start of the earliest slice.
    pub began: Timestamp,
    pub traced_dispatches: Vec<TracedDispatch>,
    pub(crate) processes: Vec<ProcessTrace>,
    pub(crate) job: Job,
    /// Where timelines may be parked.
    pub(crate) large_job: Option<LargeJob>,
    pub(crate) counters: CounterTotals,
    pub(crate) counter: Option<String>,
}

pub(crate) struct ProcessTrace {
    pub info: ProcessInfo,
    pub timeline: ProcessTimeline,
    pub steps: Option<Steps>,
    pub windows: TimedWindows,
    pub last_calls: LastCalls,
    pub kernel_sizes: KernelSizes,
}

impl ProcessTrace {
    /// Empty if it is not known.
    pub fn gpu_name(&self, device: u32) -> &str {
        self.info.process.devices.iter().find(|known| known.id == device).map_or("", |known| &known.name)
    }
}

#[derive(Default)]
struct ProcessBuilder {
    timeline: TimelineBuilder,
    windows: TimedWindows,
    last_calls: LastCalls,
    kernel_sizes: KernelSizes,
    collectives: CallLog,
}

impl ProcessBuilder {
    fn add(&mut self, batch: &Batch) {
        self.timeline.add(batch);
        self.windows.add(batch);
        self.last_calls.add(batch);
        self.kernel_sizes.add(batch);
        self.collectives.add(batch);
    }

    /// Its `info` is left to the caller.
    fn finish(self, pid: u32, step: Option<&str>, large_job: Option<&LargeJob>) -> (ProcessTrace, CallLog) {
        let Self { timeline, windows, last_calls, kernel_sizes, mut collectives } = self;
        let mut timeline = timeline.finish();
        drop_unended_set_up(&mut timeline);
        steps::join_numbered_ranges(&mut timeline);
        sampled::complete(&mut timeline);
        helper_threads::find_waiters(&mut timeline, ThreadId(pid));
        let steps = steps::find(&mut timeline, &windows, step);
        let opened = windows.all().unwrap_or_default().iter().map(|window| window.start.0);
        collectives.finish(steps.as_ref().map_or(0, |steps| steps.steady_span().0), opened.collect());
        if let Some(large_job) = large_job {
            large_job.add(&mut timeline);
        }
        (ProcessTrace { info: ProcessInfo::default(), timeline, steps, windows, last_calls, kernel_sizes }, collectives)
    }
}

#[derive(Default)]
struct Reading {
    builder: ProcessBuilder,
    finished: Option<(ProcessTrace, CallLog)>,
}

#[derive(Default)]
struct AllProcesses {
    table: ProcessTable<Arc<Mutex<Reading>>>,
    began: Option<Timestamp>,
    counters: CounterTotals,
    traced_dispatches: TracedDispatches,
}

/// Several threads may add to it, each the batches of other processes.
#[derive(Default)]
pub struct TraceBuilder {
    all: Mutex<AllProcesses>,
    large_job: Option<LargeJob>,
}

impl TraceBuilder {
    /// For a [`Report`](crate::Report) alone. Each process is finished at its end marker, and those of a large job wait
    /// in `scratch`.
    pub fn for_report(step: Option<&str>, scratch: File) -> Self {
        Self { large_job: Some(LargeJob::new(step, scratch)), ..Self::default() }
    }

    pub fn add(&self, batch: &Batch) {
        let first = batch.slices.iter().map(|slice| slice.start).min();
        let mut all = lock(&self.all);
        all.began = all.began.into_iter().chain(first).min();
        let Some(reading) = all.table.add_batch(batch).cloned() else { return };
        all.counters.add(&batch.slices);
        all.traced_dispatches.add(batch);
        // Taken first, so that the batches of a file that is read twice at once stay in order.
        let mut reading = lock(&reading);
        drop(all);
        reading.builder.add(batch);
        if let Some(large_job) =
            self.large_job.as_ref().filter(|_| batch.summary.is_some() && reading.finished.is_none())
        {
            let builder = std::mem::take(&mut reading.builder);
            reading.finished = Some(builder.finish(batch.process.pid, large_job.step.as_deref(), Some(large_job)));
        }
    }

    /// `gaps` are what is missing for reasons outside the batches. `step` names the range that is a step.
    pub fn finish(self, gaps: &[String], step: Option<&str>) -> Trace {
        let Self { all, large_job } = self;
        let AllProcesses { table, began, counters, traced_dispatches } = std::mem::take(&mut *lock(&all));
        let (verdict, readings) = table.finish(gaps);
        let mut processes = Vec::new();
        let mut logs = Vec::new();
        for (info, reading) in readings {
            let Reading { builder, finished } = std::mem::take(&mut *lock(&reading));
            let (process, log) = finished.unwrap_or_else(|| builder.finish(info.process.pid, step, large_job.as_ref()));
            processes.push(ProcessTrace { info, ..process });
            logs.push(log);
        }
        let job = Job::new(processes.iter().map(|process| &process.info.process).zip(logs).collect());
        let mut trace = Trace {
            verdict,
            began: began.unwrap_or_default(),
            traced_dispatches: traced_dispatches.finish(),
            processes,
            job,
            large_job,
            counters,
            counter: None,
        };
        trace.focus_on_stragglers();
        trace
    }
}

impl Trace {
    pub(crate) fn place_of(&self, key: ProcessKey) -> Option<usize> {
        self.processes.iter().position(|process| process.info.process.key == key)
    }

    pub fn has_steps(&self) -> bool {
        self.processes.iter().any(|process| process.steps.is_some())
    }
}
