//! Drives the tracers, the gate and the writer from one thread. The caller tells it the time, so a test can too.

use std::time::{Duration, Instant};

use gputrace_core::spool::ControlBlock;
use gputrace_core::{Backlog, EndMarker, Ending, GpuTracer, Process, ProcessKey, Result, Severity, Timestamp};
use gputrace_stacks::Catalog;
use gputrace_writer::{Destination, PartFile, Writer};

use crate::tracing::Tracing;

/// How long the end of the tracing waits for work that is still running.
const LAST_WORK_WAIT: Duration = Duration::from_millis(500);
/// A program that ends its own recording can wait longer than one that exits, unless its GPUs stand still.
const LONGEST_WORK_WAIT: Duration = Duration::from_secs(60);
const STALL_NS: u64 = 5_000_000_000;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A recording that a program makes of itself: one window of the process's tracing, in a file of its own.
pub struct Recording {
    pub key: ProcessKey,
    pub destination: Destination,
    pub plugins: Vec<Box<dyn GpuTracer>>,
    /// Runs once the end marker has been written, also at exit.
    pub on_end: Box<dyn FnOnce() + Send>,
}

pub struct Recorder {
    tracing: Tracing,
    pub writer: Writer,
    /// As of the last round.
    backlog: Backlog,
    due: Option<Timestamp>,
    on_end: Option<Box<dyn FnOnce() + Send>>,
}

impl Recorder {
    /// With no `file`, everything is discarded until a [`Recording`] begins.
    pub fn new(tracing: Tracing, process: Process, file: Option<PartFile>) -> Self {
        let stacks = tracing.stacks.clone().map(Catalog::new);
        let inbox = tracing.collector.inbox.clone();
        let writer = Writer::new(process, &tracing.config, tracing.spool.clone(), inbox, stacks, file);
        Self { tracing, writer, backlog: Backlog::Empty, due: None, on_end: None }
    }

    pub fn control_block(&self) -> &ControlBlock {
        self.tracing.spool.control_block()
    }

    /// When the schedule next wants a round.
    pub fn due(&self) -> Option<Timestamp> {
        self.due
    }

    /// Asks the backends for all their finished work.
    pub fn flush(&mut self, now: Timestamp) {
        self.writer.note_flush(now);
        self.follow_schedule(now);
        self.tracing.torch.flush();
        self.tracing.tracers.for_each(|tracer| tracer.flush());
    }

    /// Returns whether more is ready at once.
    pub fn round(&mut self, now: Timestamp) -> bool {
        self.follow_schedule(now);
        self.writer.add_host_samples(self.tracing.host_samples.take_ended());
        self.backlog = self.writer.round(now, |out| self.tracing.tracers.poll(out));
        self.backlog == Backlog::Ready
    }

    /// Writes all that has finished.
    pub fn catch_up(&mut self, now: impl Fn() -> Timestamp, deadline: Instant) {
        self.flush(now());
        while self.round(now()) && Instant::now() < deadline {}
    }

    /// Waits briefly for the work launched so far, and writes it. The tracing goes on.
    pub(crate) fn settle(&mut self, now: impl Fn() -> Timestamp) {
        let asked_at = now();
        self.wait_for_work(now, Instant::now() + LAST_WORK_WAIT, |recorder| {
            recorder.writer.answered_until() < asked_at
        });
    }

    /// Waits briefly for the work launched so far, stops the backends and writes the end marker.
    pub fn finish(&mut self, ending: Ending, now: impl Fn() -> Timestamp) -> Result<EndMarker> {
        self.stop_plugins();
        self.tracing.collector.gate.end();
        self.tracing.host_samples.close();
        self.writer.cut_off(now());
        if self.tracing.config.sync_before_stop {
            self.tracing.tracers.for_each(|tracer| tracer.synchronize());
        }
        let deadline = Instant::now() + LAST_WORK_WAIT;
        self.wait_for_work(&now, deadline, |recorder| recorder.writer.awaits_work() || recorder.writer.is_launching());
        self.writer.take_no_more_calls();
        let settled_at = now();
        self.tracing.tracers.for_each(|tracer| tracer.stop(deadline + LAST_WORK_WAIT));
        while self.round(now()) {}
        self.end_trace(ending, now(), settled_at)
    }

    pub(crate) fn begin_recording(&mut self, recording: Recording, now: impl Fn() -> Timestamp) {
        // What has gathered since the last one goes nowhere.
        self.catch_up(&now, Instant::now() + LAST_WORK_WAIT);
        // A vendor's failure is reported once, and lasts. A plugin's ends with its recording.
        let of_plugins = self.tracing.tracers.plugins().take_failures();
        self.writer.begin_trace(recording.key, recording.destination, |notice| {
            notice.severity == Severity::Failure && !of_plugins.contains(notice)
        });
        self.on_end = Some(recording.on_end);
        self.tracing.host_samples.begin_recording(now());
        self.order(true);
        self.round(now());
        for plugin in recording.plugins {
            self.tracing.tracers.plugins().start(plugin, &self.tracing.config, self.tracing.sinks.clone());
        }
    }

    /// Waits for the work launched so far. The built-in backends go on.
    pub(crate) fn end_recording(&mut self, now: impl Fn() -> Timestamp) {
        self.stop_plugins();
        self.tracing.host_samples.end_running();
        self.order(false);
        let closed_at = now();
        self.wait_for_work(&now, Instant::now() + LONGEST_WORK_WAIT, |recorder| {
            // A graph that was built before we joined does not say how much work it has.
            let may_have_work = recorder.writer.awaits_work() || recorder.backlog != Backlog::Empty;
            may_have_work && now().since(recorder.writer.latest_work().max(closed_at)) < STALL_NS
        });
        // A failure to write is met again when the trace is published.
        let _ = self.end_trace(Ending::Stopped, now(), now());
    }

    fn order(&self, starts: bool) {
        self.control_block().give(self.control_block().order().next(starts));
    }

    fn stop_plugins(&self) {
        self.tracing.tracers.plugins().stop(Instant::now() + LAST_WORK_WAIT);
    }

    fn follow_schedule(&mut self, now: Timestamp) {
        let schedule = self.tracing.collector.gate.tick(now, &self.writer);
        self.writer.note_schedule(schedule.obeyed, schedule.is_spent);
        self.due = schedule.due;
    }

    fn wait_for_work(&mut self, now: impl Fn() -> Timestamp, deadline: Instant, is_coming: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        loop {
            // Read before the look, so that one follows even if this thread was held up until after the deadline.
            let is_last = Instant::now() >= deadline;
            self.catch_up(&now, deadline);
            if !is_coming(self) || is_last {
                break;
            }
            std::thread::sleep(LONGEST_PAUSE.min(began.elapsed() / 4));
        }
    }

    fn end_trace(&mut self, ending: Ending, at: Timestamp, settled_at: Timestamp) -> Result<EndMarker> {
        let written = self.writer.end_trace(ending, at, settled_at);
        if let Some(on_end) = self.on_end.take() {
            on_end();
        }
        written
    }
}
