//! One process's writer. Each round takes in what is new, and appends one segment.

use std::sync::Arc;

use gputrace_core::spool::{Order, Reader, Spool, WriterStatus};
use gputrace_core::{
    Backlog, Config, EndMarker, Ending, Event, LossReason, Notice, Process, ProcessKey, Result, Slice, Timestamp,
};
use gputrace_stacks::Catalog;

use crate::alarms::{Alarm, Alarms};
use crate::inbox::Inbox;
use crate::join::Joiner;
use crate::metrics::{Metrics, ProcessMetrics};
use crate::part::PartFile;
use crate::records::{Facts, Records};
use crate::segments::{Destination, SegmentWriter};

/// Of each severity, in one trace. Every segment restates them.
pub const MAX_NOTICES: usize = 64;

pub struct Writer {
    spool: Arc<Spool>,
    reader: Reader,
    spool_drops_counted: u64,
    inbox: Arc<Inbox>,
    records: Records,
    joiner: Joiner,
    segments: SegmentWriter,
    alarms: Alarms,
    /// As of the last segment. Between windows, only a stall makes the open calls worth a segment.
    suspected_stall: Option<Timestamp>,
    /// Only if the command line serves them.
    metrics: Option<Metrics>,
    status: WriterStatus,
    /// When the backends were last asked for their work, until all of that has been written.
    flushed_at: Option<Timestamp>,
    /// Called once for each new notice.
    pub on_notice: Box<dyn FnMut(&Notice)>,
    pub on_alarm: Box<dyn FnMut(&Alarm)>,
    pub on_metrics: Box<dyn FnMut(ProcessMetrics)>,
}

impl Writer {
    /// With no `file`, everything is discarded until [`Self::begin_trace`].
    pub fn new(
        process: Process,
        config: &Config,
        spool: Arc<Spool>,
        inbox: Arc<Inbox>,
        stacks: Option<Catalog>,
        file: Option<PartFile>,
    ) -> Self {
        Self {
            reader: Reader::new(spool.clone()),
            spool,
            spool_drops_counted: 0,
            inbox,
            records: Records::new(),
            joiner: Joiner::new(config, process.clock.began, stacks),
            segments: SegmentWriter::new(process, config, file),
            alarms: Alarms::new(config),
            suspected_stall: None,
            metrics: config.publishes_metrics.then(Metrics::default),
            status: WriterStatus::default(),
            flushed_at: None,
            on_notice: Box::new(|_| {}),
            on_alarm: Box::new(|_| {}),
            on_metrics: Box::new(|_| {}),
        }
    }

    /// `poll` gives the backends' records to its argument, and returns what they have left.
    pub fn round(&mut self, now: Timestamp, poll: impl FnOnce(&mut dyn FnMut(&Event<'_>)) -> Backlog) -> Backlog {
        // Before the spool is drained, so that each operation's launch is already there.
        let backlog = poll(&mut |event| self.records.add(event));
        self.inbox.deliver(&mut self.records);
        let host_has_changed = self.join_host_events();
        self.join_records();
        let process_has_changed = self.take_facts(now);

        let open = self.joiner.end_round(now);
        self.alarms.check_slices(now, &self.joiner.out.slices, &open);
        // Before the write, which may push their cause out of the ring.
        self.pass_on_alarms();
        let suspected_before = std::mem::replace(&mut self.suspected_stall, self.alarms.suspected_stall());
        let has_changed = host_has_changed || process_has_changed || suspected_before != self.suspected_stall;
        if let Err(error) = self.segments.write(&mut self.joiner, now, open, has_changed) {
            self.notify(now, Notice::warning(error));
        }
        self.reader.release();
        self.publish_status(now, backlog);
        self.pass_on_alarms();
        self.publish_metrics(now);
        backlog
    }

    /// For the next round.
    pub fn add_host_samples(&mut self, samples: Vec<Slice>) {
        self.records.activities.extend(samples);
    }

    /// The backends are being asked for all the work that has finished by `now`.
    pub fn note_flush(&mut self, now: Timestamp) {
        self.flushed_at = Some(now);
    }

    /// For other processes to see after the next round. See [`WriterStatus`].
    pub fn note_schedule(&mut self, obeyed: Order, is_spent: bool) {
        if obeyed != self.status.obeyed {
            self.alarms.excuse_steps_around(self.status.alive_at);
        }
        self.status.obeyed = obeyed;
        self.status.is_spent = is_spent;
    }

    /// Every launch before this has had its work.
    pub fn answered_until(&self) -> Timestamp {
        self.status.answered_until
    }

    pub fn awaits_work(&self) -> bool {
        self.joiner.awaits_work()
    }

    /// When the oldest call began that has not been seen to return.
    pub fn oldest_open_call(&self) -> Option<Timestamp> {
        self.joiner.oldest_open_call()
    }

    /// The same, of the calls that give a GPU work.
    pub fn oldest_open_launch(&self) -> Option<Timestamp> {
        self.joiner.oldest_open_launch()
    }

    /// Whether a thread is still in a launch, which has yet to say what work it has.
    pub fn is_launching(&self) -> bool {
        self.joiner.is_launching()
    }

    /// When the latest GPU work ended.
    pub fn latest_work(&self) -> Timestamp {
        self.joiner.latest_work()
    }

    /// Leaves out what the program begins after `at`.
    pub fn cut_off(&mut self, at: Timestamp) {
        self.joiner.cut_off(at);
    }

    /// Leaves out every call that has not been seen yet. A thread that was held up after it had read the clock can
    /// bring one from before the cut, whose work nobody has waited for.
    pub fn take_no_more_calls(&mut self) {
        self.joiner.take_no_more_calls();
    }

    /// Begins another trace of the same process, with the earlier notices that `lasts` chooses.
    pub fn begin_trace(&mut self, key: ProcessKey, destination: Destination, lasts: impl Fn(&Notice) -> bool) {
        self.segments.begin_again(key, destination, lasts);
    }

    /// Writes the end marker. All work that ended before `settled_at` has been delivered.
    pub fn end_trace(&mut self, ending: Ending, at: Timestamp, settled_at: Timestamp) -> Result<EndMarker> {
        self.alarms.finish();
        self.pass_on_alarms();
        let summary = self.joiner.finish(at, settled_at);
        self.segments.finish(&mut self.joiner, EndMarker { ending, ..summary })
    }

    /// Returns whether the windows or the open slices may have changed, which only a segment's header can tell.
    fn join_host_events(&mut self) -> bool {
        let control_block = self.spool.control_block();
        let mut has_events = false;
        let mut has_edges = false;
        self.reader.drain(self.segments.next_number(), |item| {
            if !has_events {
                has_events = true;
                has_edges = self.joiner.follow_windows(control_block);
            }
            self.joiner.add_host(item);
        });
        has_edges |= self.joiner.follow_windows(control_block);
        has_edges || has_events && self.joiner.is_logging()
    }

    fn join_records(&mut self) {
        let dropped = self.spool.dropped();
        self.joiner.add_loss(LossReason::SpoolFull, dropped - self.spool_drops_counted);
        self.spool_drops_counted = dropped;
        for (reason, count) in self.inbox.take_losses() {
            self.joiner.add_loss(reason, count);
        }
        self.joiner.expect_stale_names(self.inbox.stale_names_since());
        self.joiner.add_progress(&mut self.records.progress);
        self.joiner.add_ops(&mut self.records.ops);
        self.joiner.add_memory(&mut self.records.memory);
        self.joiner.add_activities(&mut self.records.activities);
        self.joiner.add_samples(&mut self.records.samples);
        self.records.facts.notices.extend(self.joiner.warnings().into_iter().map(Notice::warning));
    }

    /// Returns whether there was a device or a library among them.
    fn take_facts(&mut self, now: Timestamp) -> bool {
        let Facts { devices, libraries, notices } = std::mem::take(&mut self.records.facts);
        let has_changed = !devices.is_empty() || !libraries.is_empty();
        let process = self.segments.process_mut();
        for library in libraries {
            if !process.libraries.contains(&library) {
                process.libraries.push(library);
            }
        }
        for device in devices {
            process.devices.retain(|known| known.id != device.id);
            process.devices.push(device);
        }
        for notice in notices {
            self.notify(now, notice);
        }
        has_changed
    }

    fn notify(&mut self, at: Timestamp, mut notice: Notice) {
        let notices = self.segments.notices_mut();
        if notices.contains(&notice) {
            return;
        }
        // By severity, so that warnings never crowd out the failure that makes a trace incomplete.
        let earlier = notices.iter().filter(|known| known.severity == notice.severity).count();
        if earlier > MAX_NOTICES {
            return;
        } else if earlier == MAX_NOTICES {
            notice.problem = format!("there were more than {MAX_NOTICES} such messages, and the rest are left out");
            notice.remedy = "Mend those that are shown first.".into();
        }
        (self.on_notice)(&notice);
        self.joiner.out.slices.push(Slice::notice(&notice, at));
        notices.push(notice);
    }

    fn pass_on_alarms(&mut self) {
        for alarm in self.alarms.take() {
            (self.on_alarm)(&alarm);
        }
    }

    fn publish_metrics(&mut self, now: Timestamp) {
        if let Some(metrics) = &mut self.metrics
            && metrics.are_due(now)
        {
            let steps = self.alarms.step_times().clone();
            let lost = self.status.lost.iter().sum();
            (self.on_metrics)(metrics.update(now, &self.segments.totals(), self.joiner.streams(), steps, lost));
        }
    }

    /// Says how far the file has got, for whoever dumps it or has to finish it.
    fn publish_status(&mut self, now: Timestamp, backlog: Backlog) {
        if backlog != Backlog::Ready
            && let Some(flushed_at) = self.flushed_at.take()
        {
            let (oldest_launch, stalled_since) = self.joiner.waiting();
            let (settled_at, oldest_launch) = match backlog {
                // CUPTI has a buffer for each thread, so a stream's later work does not show that a record is lost.
                Backlog::Held { finished_since: Some(since) } => {
                    (since.min(flushed_at), self.joiner.oldest_unanswered())
                }
                _ => (flushed_at, oldest_launch),
            };
            self.status.answered_until = oldest_launch.map_or(settled_at, |oldest| oldest.min(settled_at));
            self.alarms.check_stall(now, stalled_since, || self.joiner.gpu_has_work());
            if self.segments.drawn_until() == now {
                self.status.settled_at = settled_at;
            }
        }
        self.status.alive_at = now;
        self.status.lost = self.segments.lost(&self.joiner.out);
        self.spool.control_block().set_status(&self.status);
    }
}
