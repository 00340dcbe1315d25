//! How far each stream has got, and so which work is unfinished and which is only unreported.

use std::collections::VecDeque;

use foldhash::HashMap;
use gputrace_core::{
    Awaited, CallClass, CorrelationId, CorrelationSpace, Detail, Queue, Slice, StreamProgress, Text, Timestamp,
    holds_stream,
};

use super::unsampled::{UnsampledLaunch, UnsampledLaunches};

const MAX_STREAMS: usize = 1 << 14;
/// About as many calls as a driver lets a stream queue.
const MAX_HOLDS: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Reached {
    /// The newest launch with finished work.
    launch: CorrelationId,
    end: Timestamp,
}

/// Two backends may number their devices and streams alike.
type StreamKey = (Queue, CorrelationSpace);

/// What a backend has said of a stream, which no slice shows.
#[derive(Default)]
struct Reports {
    finished: Option<StreamProgress>,
    busy: Option<StreamProgress>,
    is_news: bool,
}

#[derive(Default)]
pub struct Progress {
    streams: HashMap<StreamKey, Reached>,
    reports: HashMap<StreamKey, Reports>,
    unsampled: UnsampledLaunches,
    /// The calls that hold each stream, oldest first. They have no records, so only later work shows that they ended.
    holds: HashMap<StreamKey, VecDeque<(CorrelationId, Text)>>,
    pub latest_end: Timestamp,
}

impl Progress {
    /// Slices that are not timed operations are passed over.
    pub fn note(&mut self, slices: &[Slice]) {
        if self.streams.len() > MAX_STREAMS {
            self.streams.clear();
            self.reports.clear();
        }
        let mut finished = slices.iter().filter_map(timed_op).peekable();
        // One look-up for each run of a stream's operations.
        while let Some(&(stream, _)) = finished.peek() {
            let known = self.streams.entry(stream).or_default();
            while let Some((_, reached)) = finished.next_if(|(next, _)| *next == stream) {
                known.launch = known.launch.max(reached.launch);
                known.end = known.end.max(reached.end);
            }
            self.latest_end = self.latest_end.max(known.end);
        }
    }

    /// Takes the calls that hold a stream or have work that is not timed, and passes over other slices.
    #[inline]
    pub fn note_call(&mut self, slice: &Slice) {
        let Detail::Call(call) = &slice.detail else { return };
        if call.unsampled.is_some() {
            self.unsampled.add_call(slice, call);
        } else if call.class == CallClass::Other
            && call.error.is_none()
            && let Some(queue) = call.queue
            && holds_stream(&slice.name)
        {
            self.add_hold(queue, call.correlation, slice.name.clone());
        }
    }

    #[cold]
    fn add_hold(&mut self, queue: Queue, call: CorrelationId, name: Text) {
        if self.holds.len() > MAX_STREAMS {
            self.holds.clear();
        }
        let reached = self.reached(Some(queue), call);
        let holds = self.holds.entry((queue, call.space())).or_default();
        while holds.len() >= MAX_HOLDS || holds.front().is_some_and(|(oldest, _)| *oldest < reached.launch) {
            holds.pop_front();
        }
        holds.push_back((call, name));
    }

    /// The last call that holds the stream between its finished work and this launch.
    pub fn hold_before(&self, queue: Option<Queue>, launch: CorrelationId) -> Option<Text> {
        let unproven = self.reached(queue, launch).launch..launch;
        let holds = self.holds.get(&(queue?, launch.space()))?;
        holds.iter().rfind(|(call, _)| unproven.contains(call)).map(|(_, name)| name.clone())
    }

    fn reached(&self, queue: Option<Queue>, launch: CorrelationId) -> Reached {
        queue.and_then(|queue| self.streams.get(&(queue, launch.space()))).copied().unwrap_or_default()
    }

    /// Since when its stream has stood still. `None` if later work has finished there, so that only its record is
    /// missing.
    pub fn waits_since(&self, queue: Option<Queue>, launch: CorrelationId, at: Timestamp) -> Option<Timestamp> {
        let reached = self.reached(queue, launch);
        (launch >= reached.launch).then_some(at.max(reached.end))
    }

    /// The launches that are not timed, and not known to have finished.
    pub fn unsampled(&self) -> impl DoubleEndedIterator<Item = &UnsampledLaunch> {
        self.unsampled.iter()
    }

    pub fn add_unsampled(&mut self, work: &Awaited) {
        self.unsampled.add_awaited(work);
    }

    pub fn retire_unsampled(&mut self) {
        let mut last: Option<(StreamKey, CorrelationId)> = None;
        self.unsampled.retain(|launch| {
            let stream = (launch.queue, launch.correlation.space());
            // One look-up for each run of a stream's launches.
            let known = last.filter(|&(known, _)| known == stream);
            let reached = || self.streams.get(&stream).map_or(CorrelationId(0), |reached| reached.launch);
            launch.correlation > last.insert(known.unwrap_or_else(|| (stream, reached()))).1
        });
    }

    pub fn forget_unsampled_after(&mut self, at: Timestamp) {
        self.unsampled.retain(|launch| launch.launched <= at);
    }

    /// One that repeats what is known is no sign of life.
    pub fn add_report(&mut self, report: StreamProgress) {
        let stream = (report.queue, report.launch.space());
        let reached = self.streams.entry(stream).or_default();
        if report.has_finished && report.launch > reached.launch {
            *reached = Reached { launch: report.launch, end: reached.end.max(report.at) };
            self.latest_end = self.latest_end.max(reached.end);
        }
        let reached = reached.launch;
        let Reports { finished, busy, is_news } = self.reports.entry(stream).or_default();
        if report.has_finished {
            if finished.is_none_or(|known| known.launch < report.launch) {
                *finished = Some(report);
                *is_news = true;
            }
        } else if report.launch > reached
            && busy.is_none_or(|known| known.launch <= reached || report.launch < known.launch)
        {
            // The earliest bound that still holds leaves the fewest suspects.
            *busy = Some(report);
            *is_news = true;
        }
    }

    pub fn has_news(&self) -> bool {
        self.reports.values().any(|reports| reports.is_news)
    }

    /// The reports that no segment has had yet, or else `all`.
    pub fn take_news(&mut self, all: bool) -> Vec<StreamProgress> {
        let mut news = Vec::new();
        for reports in self.reports.values_mut() {
            if std::mem::take(&mut reports.is_news) || all {
                news.extend(reports.finished.into_iter().chain(reports.busy));
            }
        }
        news
    }

    /// Whether its stream was seen to have unfinished work, which may be this launch's.
    pub fn was_busy_with(&self, queue: Option<Queue>, launch: CorrelationId) -> bool {
        self.reports(queue, launch).and_then(|reports| reports.busy).is_some_and(|busy| launch <= busy.launch)
    }

    pub fn has_started(&self, queue: Option<Queue>, launch: CorrelationId) -> bool {
        let finished = self.reports(queue, launch).and_then(|reports| reports.finished);
        finished.is_some_and(|finished| finished.launch.0.saturating_add(1) == launch.0)
    }

    fn reports(&self, queue: Option<Queue>, launch: CorrelationId) -> Option<&Reports> {
        self.reports.get(&(queue?, launch.space()))
    }

    /// The streams that were seen busy with launches that are not timed, and since when each has stood still.
    pub fn seen_busy(&self) -> impl Iterator<Item = (Queue, Timestamp)> {
        let mut streams = HashMap::<Queue, Timestamp>::default();
        for &UnsampledLaunch { correlation, queue, launched, .. } in self.unsampled.iter() {
            if self.was_busy_with(Some(queue), correlation) {
                // All but the last may have finished at once.
                let since = streams.entry(queue).or_default();
                *since = launched.max(self.reached(Some(queue), correlation).end).max(*since);
            }
        }
        streams.into_iter()
    }

    pub fn last_moves(&self) -> impl Iterator<Item = (Queue, Timestamp)> {
        let moved = self.streams.iter().filter(|(_, reached)| reached.end > Timestamp(0));
        moved.map(|(&(queue, _), reached)| (queue, reached.end))
    }
}

#[inline]
fn timed_op(slice: &Slice) -> Option<(StreamKey, Reached)> {
    let Detail::Op(op) = &slice.detail else { return None };
    Some(((slice.track.queue()?, op.correlation.space()), Reached { launch: op.correlation, end: slice.end? }))
}
