//! Reads the events that have happened, and finds out how far each stream has got.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_core::{Clock, CorrelationId, Queue, StreamProgress, Timestamp};
use gputrace_cuda_driver::driver::STREAM_PER_THREAD;
use gputrace_cuda_driver::sys::{SUCCESS, Status, query};
use gputrace_process::guest::lock;

use crate::api::{Api, NOT_READY};
use crate::clock::Bounds;
use crate::context::{Context, Event, Reading};
use crate::registry::Registry;
use crate::stream::{Bracket, Contents, Pending, Stream, Work};

/// No work is taken to be shorter, whatever the calibration says.
const SHORTEST_NS: u64 = 100;

pub enum Found {
    /// It has no time if its context failed or ended first.
    Work(Queue, Box<Work>, Option<(Timestamp, Timestamp)>),
    Progress(StreamProgress),
}

pub struct Harvester<'a> {
    pub api: &'a Api,
    pub registry: &'a Registry,
    pub clock: Clock,
    /// Otherwise a stream may be busy with launches that we have not seen.
    pub sees_launches: bool,
    pub found: &'a Mutex<Vec<Found>>,
}

impl Harvester<'_> {
    pub fn harvest_all(&self) {
        for context in self.registry.contexts() {
            self.harvest(&context, &mut context.reading());
        }
        self.registry.prune();
    }

    pub fn synchronize_all(&self) {
        for context in self.registry.contexts() {
            let reading = context.reading();
            if !reading.is_gone {
                // SAFETY: it takes no arguments.
                self.api.in_context(context.handle, || unsafe { (self.api.synchronize)() });
            }
        }
    }

    /// Returns whether all of the context's events have been read.
    pub fn harvest(&self, context: &Context, reading: &mut Reading) -> bool {
        let streams = self.registry.streams(|stream| stream.context.id == context.id);
        let is_waiting = |stream: &Stream| !stream.pending().is_empty();
        if !reading.is_gone && streams.iter().any(|stream| is_waiting(stream) || !stream.is_known_idle()) {
            let read_all = || streams.iter().for_each(|stream| self.read_stream(stream, reading));
            self.api.relaxed(|| self.api.in_context(context.handle, read_all));
        }
        for stream in &streams {
            self.tell_finished(stream);
        }
        !streams.iter().any(|stream| is_waiting(stream))
    }

    /// For a context that has ended. It calls the driver no more.
    pub fn abandon(&self, context: &Context, reading: &mut Reading) {
        reading.is_gone = true;
        for stream in self.registry.streams(|stream| stream.context.id == context.id) {
            self.give_up(&stream);
        }
        self.registry.remove_context(context);
    }

    fn read_stream(&self, stream: &Stream, reading: &mut Reading) {
        let last = stream.last_launch();
        let is_quiet = std::mem::replace(&mut stream.progress().seen, last) == last;
        // A stream's events happen in order, so few need to be asked about.
        let ends = Vec::from_iter(stream.pending().iter().map(Pending::end));
        let happened = match ends.last() {
            Some(&(event, _)) if self.status_of(event) != SUCCESS => {
                ends.partition_point(|&(event, _)| self.status_of(event) == SUCCESS)
            }
            _ => ends.len(),
        };
        stream.is_behind.store(happened < ends.len(), Relaxed);
        let now = self.clock.now();
        let finished = Vec::from_iter(stream.pending().drain(..happened));
        for pending in finished {
            self.read(stream, pending, reading, now);
        }
        match ends.get(happened) {
            Some(&(event, launch)) => self.note_waiting(stream, event, launch),
            None if is_quiet && !stream.is_known_idle() => self.probe(stream, last),
            None => {}
        }
    }

    fn read(&self, stream: &Stream, pending: Pending, reading: &mut Reading, now: Timestamp) {
        let context = &stream.context;
        let (_, launch) = pending.end();
        let mut finished_at = now;
        match pending.contents {
            Contents::Marker(event) => context.give_back(event),
            Contents::Anchor(event, earliest) => {
                self.place(context, reading, event, Bounds { earliest, latest: now, is_anchor: true });
            }
            Contents::Sample(bracket, work) => {
                let time = self.time_of(context, reading, bracket, &work, now);
                finished_at = time.map_or(now, |(_, end)| end);
                lock(self.found).push(Found::Work(stream.queue, work, time));
            }
        }
        stream.note_finished(launch, finished_at);
    }

    fn time_of(
        &self,
        context: &Context,
        reading: &mut Reading,
        bracket: Bracket,
        work: &Work,
        now: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        if let Some(extra) = bracket.extra {
            if let Some(gap_ns) = self.interval_ns(extra, bracket.before) {
                reading.calibration.add(gap_ns.max(0) as u64);
            }
            context.give_back(extra);
        }
        let whole_ns = self.interval_ns(bracket.before, bracket.after).map(|ns| ns.max(0) as u64);
        context.give_back(bracket.after);
        let latest = Timestamp(now.0 - whole_ns.unwrap_or(0));
        let bounds = Bounds { earliest: bracket.earliest, latest, is_anchor: false };
        let before = self.place(context, reading, bracket.before, bounds);
        let overhead_ns = reading.calibration.overhead_ns(&work.kind, work.parameters, work.follows_copy);
        let duration_ns = whole_ns?.saturating_sub(overhead_ns).max(SHORTEST_NS);
        let start = before.plus(whole_ns?.saturating_sub(duration_ns) / 2);
        let end = start.plus(duration_ns);
        Some((start.max(bracket.loaded_at.unwrap_or_default()).min(Timestamp(end.0 - SHORTEST_NS)), end))
    }

    /// It keeps the event, to place the next one by.
    fn place(&self, context: &Context, reading: &mut Reading, event: Event, bounds: Bounds) -> Timestamp {
        let last = reading.last_event.replace(event);
        let time = reading.clock.place(last.and_then(|last| self.interval_ns(last, event)), bounds);
        if let Some(last) = last {
            context.give_back(last);
        }
        time
    }

    /// `event` is the end of the stream's oldest pending entry, and follows `launch`.
    fn note_waiting(&self, stream: &Stream, event: Event, launch: CorrelationId) {
        let begins = stream.pending().front().and_then(|pending| match &pending.contents {
            Contents::Sample(bracket, _) => Some(bracket.before),
            _ => None,
        });
        if let Some(before) = begins
            && self.status_of(before) == SUCCESS
        {
            // This very launch is running.
            stream.note_finished(CorrelationId(launch.0 - 1), self.clock.now());
        }
        let asked_at = self.clock.now();
        match self.status_of(event) {
            SUCCESS => {}
            NOT_READY => self.tell_unfinished(stream, launch, asked_at),
            // The device has faulted, and its events can no longer be read.
            _ => {
                self.tell_unfinished(stream, stream.last_launch(), asked_at);
                self.give_up(stream);
            }
        }
    }

    /// Asks about the launches behind the stream's last event.
    fn probe(&self, stream: &Stream, last: CorrelationId) {
        // Only its own thread can name such a stream, and asking about a stream spoils its capture.
        if stream.handle == STREAM_PER_THREAD || stream.is_destroyed.load(Relaxed) || self.registry.is_any_capturing() {
            return;
        }
        let asked_at = self.clock.now();
        // SAFETY: nobody destroys the stream while we have the context's `reading`.
        match unsafe { (self.api.query_stream)(stream.handle) } {
            SUCCESS => stream.note_finished(last, self.clock.now()),
            _ if self.sees_launches && stream.was_entered_last(last) => self.tell_unfinished(stream, last, asked_at),
            _ => {}
        }
    }

    fn give_up(&self, stream: &Stream) {
        for pending in std::mem::take(&mut *stream.pending()) {
            if let Contents::Sample(_, work) = pending.contents {
                lock(self.found).push(Found::Work(stream.queue, work, None));
            }
        }
    }

    fn tell_finished(&self, stream: &Stream) {
        let progress = &mut *stream.progress();
        let (launch, at) = progress.finished;
        if std::mem::replace(&mut progress.told, launch) != launch {
            self.tell(StreamProgress { queue: stream.queue, launch, at, has_finished: true });
        }
    }

    fn tell_unfinished(&self, stream: &Stream, launch: CorrelationId, at: Timestamp) {
        self.tell_finished(stream);
        if launch > stream.progress().finished.0 {
            self.tell(StreamProgress { queue: stream.queue, launch, at, has_finished: false });
        }
    }

    fn tell(&self, progress: StreamProgress) {
        lock(self.found).push(Found::Progress(progress));
    }

    fn status_of(&self, event: Event) -> Status {
        // SAFETY: nobody destroys the event's context while we have its `reading`.
        unsafe { (self.api.query_event)(event.handle) }
    }

    fn interval_ns(&self, from: Event, to: Event) -> Option<i64> {
        // SAFETY: as above, and the pointer is writable.
        let ms = query(|ms| unsafe { (self.api.elapsed_ms)(ms, from.handle, to.handle) })?;
        Some((f64::from(ms) * 1e6).round() as i64)
    }
}
