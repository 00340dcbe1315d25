//! The calls and ranges that each thread has open.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use gputrace_core::{
    Call, CorrelationId, Detail, LossReason, MAX_RANGE_DEPTH, OpenSlice, RangeId, Slice, Text, ThreadId, Timestamp,
    Track,
};

use super::output::Output;
use super::projection::{Projection, Scope};

/// For each thread. Every segment restates the open ones.
const MAX_OPEN_SPANS: usize = 4096;
/// How long an end waits for its start, which may have been lost.
const MAX_ROUNDS_WITHOUT_START: u8 = 20;

struct OpenRange {
    id: RangeId,
    depth: u32,
    slice: Slice,
    /// Made at the first launch inside it.
    projection: Option<Rc<Projection>>,
}

impl OpenRange {
    fn domain(&self) -> Option<&Text> {
        if let Detail::Range(annotation) = &self.slice.detail { annotation.domain.as_ref() } else { None }
    }

    fn close(self, end: Option<Timestamp>, out: &mut Output) {
        out.slices.push(Slice { end: end.map(|end| end.max(self.slice.start)), ..self.slice });
        if let Some(projection) = self.projection {
            Projection::release(projection, out);
        }
    }

    fn discard(self) {
        if let Some(projection) = self.projection {
            projection.void.set(true);
        }
    }
}

#[derive(Default)]
struct Thread {
    calls: Vec<Slice>,
    pushed: VecDeque<OpenRange>,
    spans: VecDeque<OpenRange>,
    scope: Option<Rc<Scope>>,
}

impl Thread {
    fn ranges_change(&mut self, out: &mut Output) {
        if let Some(scope) = self.scope.take() {
            Scope::release(scope, out);
        }
    }

    /// Drops the ranges of `domain` from `depth` on. The thread is no longer in them, so their pops were lost.
    fn drop_stale(&mut self, domain: Option<&Text>, depth: u32) {
        while let Some(index) = self.pushed.iter().rposition(|range| range.domain() == domain)
            && self.pushed[index].depth >= depth
        {
            if let Some(stale) = self.pushed.remove(index) {
                stale.discard();
            }
        }
    }
}

#[derive(Default)]
pub struct Threads {
    threads: HashMap<ThreadId, Thread>,
    /// Ends made on other threads, with the rounds that each has waited. One thread's events come in order, but
    /// two threads' do not, so these wait for the rest of the round.
    foreign_ends: HashMap<RangeId, (Timestamp, u8)>,
}

impl Threads {
    #[inline]
    pub fn enter(&mut self, thread: ThreadId, call: Slice) {
        self.threads.entry(thread).or_default().calls.push(call);
    }

    #[inline]
    pub fn exit(&mut self, thread: ThreadId, correlation: CorrelationId) -> Option<Slice> {
        let calls = &mut self.threads.get_mut(&thread)?.calls;
        calls.iter().rposition(|call| correlation_of(call) == Some(correlation)).map(|index| calls.remove(index))
    }

    pub fn oldest_call(&self) -> Option<Timestamp> {
        self.threads.values().filter_map(|thread| Some(thread.calls.first()?.start)).min()
    }

    pub fn oldest_launch(&self) -> Option<Timestamp> {
        let calls = self.threads.values().flat_map(|thread| &thread.calls);
        let launches = calls.filter(|slice| matches!(&slice.detail, Detail::Call(call) if call.class.enqueues()));
        launches.map(|slice| slice.start).min()
    }

    #[inline]
    pub fn open_call(&mut self, thread: ThreadId, correlation: CorrelationId) -> Option<&mut Slice> {
        self.threads.get_mut(&thread)?.calls.last_mut().filter(|call| correlation_of(call) == Some(correlation))
    }

    /// Each thread's innermost first.
    pub fn open_calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let calls = self.threads.values_mut().flat_map(|thread| thread.calls.iter_mut().rev());
        calls.filter_map(|slice| if let Detail::Call(call) = &mut slice.detail { Some(call) } else { None })
    }

    pub fn range_mut(&mut self, id: RangeId) -> Option<&mut Slice> {
        let Thread { pushed, spans, .. } = self.threads.get_mut(&id.thread())?;
        spans.iter_mut().chain(pushed).rfind(|range| range.id == id).map(|range| &mut range.slice)
    }

    /// Outermost first.
    pub fn range_names(&self, thread: ThreadId) -> Vec<Text> {
        let Some(Thread { pushed, spans, .. }) = self.threads.get(&thread) else { return Vec::new() };
        let mut ranges: Vec<_> = spans.range(spans.len().saturating_sub(MAX_RANGE_DEPTH)..).chain(pushed).collect();
        ranges.sort_by_key(|range| range.slice.start);
        ranges.into_iter().map(|range| range.slice.name.clone()).collect()
    }

    pub fn abandon_calls(&mut self, thread: ThreadId) -> Vec<CorrelationId> {
        let calls = self.threads.get_mut(&thread).map(|thread| std::mem::take(&mut thread.calls));
        calls.iter().flatten().filter_map(correlation_of).collect()
    }

    /// The slice's track says whether it was pushed or started.
    pub fn open_range(&mut self, id: RangeId, depth: u32, slice: Slice, out: &mut Output) {
        let range = OpenRange { id, depth, slice, projection: None };
        let is_span = matches!(range.slice.track, Track::Spans(_));
        let thread = self.threads.entry(id.thread()).or_default();
        thread.ranges_change(out);
        if !is_span {
            thread.drop_stale(range.domain(), depth);
        }
        let (open, most) =
            if is_span { (&mut thread.spans, MAX_OPEN_SPANS) } else { (&mut thread.pushed, MAX_RANGE_DEPTH) };
        if open.len() == most
            && let Some(oldest) = open.pop_front()
        {
            oldest.discard();
            out.lose(LossReason::RangeEvicted, 1);
        }
        open.push_back(range);
    }

    pub fn pop(&mut self, id: RangeId, at: Timestamp, out: &mut Output) {
        let Some(thread) = self.threads.get_mut(&id.thread()) else { return };
        let index = thread.pushed.iter().rposition(|range| range.id == id);
        let Some(range) = index.and_then(|index| thread.pushed.remove(index)) else { return };
        thread.ranges_change(out);
        thread.drop_stale(range.domain(), range.depth);
        range.close(Some(at), out);
    }

    pub fn end(&mut self, thread: ThreadId, id: RangeId, at: Timestamp, out: &mut Output) {
        if thread == id.thread() {
            if let Some(span) = self.take_span(id, out) {
                span.close(Some(at), out);
            }
        } else {
            self.foreign_ends.insert(id, (at, 0));
        }
    }

    /// The ranges that a launch made now on `thread` falls under.
    #[inline]
    pub fn scope(&mut self, thread: ThreadId, now: Timestamp, out: &mut Output) -> Option<Rc<Scope>> {
        let thread = self.threads.get_mut(&thread)?;
        // Another thread may turn out to have ended a span by now, so each launch under one keeps its own time.
        if !thread.spans.is_empty() {
            thread.ranges_change(out);
        }
        let Thread { pushed, spans, scope, .. } = thread;
        if scope.is_none() && pushed.len() + spans.len() > 0 {
            let project = |(depth, range): (u32, &mut OpenRange)| {
                range.projection.get_or_insert_with(|| Projection::new(&range.slice, depth)).clone()
            };
            // Spans do not nest, so they all share the top row.
            let spans = spans.iter_mut().rev().take(MAX_RANGE_DEPTH).map(|span| (0, span));
            *scope = Some(Scope::new(now, (0..).zip(pushed).chain(spans).map(project).collect()));
        }
        scope.clone()
    }

    /// Call once every thread's events of the round are in, and before its operations.
    pub fn apply_foreign_ends(&mut self, out: &mut Output) {
        for (id, (at, rounds)) in std::mem::take(&mut self.foreign_ends) {
            if let Some(span) = self.take_span(id, out) {
                if let Some(projection) = &span.projection {
                    projection.ended_by_another_thread.set(Some(at));
                }
                span.close(Some(at), out);
            } else if rounds < MAX_ROUNDS_WITHOUT_START {
                self.foreign_ends.insert(id, (at, rounds + 1));
            }
        }
    }

    /// Returns what is still open.
    pub fn end_round(&mut self) -> Vec<OpenSlice> {
        self.threads.retain(|_, thread| thread.calls.len() + thread.pushed.len() + thread.spans.len() > 0);
        self.open()
    }

    pub fn open(&self) -> Vec<OpenSlice> {
        let mut open = Vec::new();
        for thread in self.threads.values() {
            let ranges = thread.pushed.iter().chain(&thread.spans);
            open.extend(
                ranges.map(|range| OpenSlice { slice: range.slice.clone(), range: Some((range.id, range.depth)) }),
            );
            open.extend(thread.calls.iter().map(|call| OpenSlice { slice: call.clone(), range: None }));
        }
        open
    }

    pub fn finish(&mut self, out: &mut Output) {
        for (_, mut thread) in self.threads.drain() {
            thread.ranges_change(out);
            for range in thread.pushed.into_iter().chain(thread.spans) {
                range.close(None, out);
            }
            out.slices.append(&mut thread.calls);
        }
    }

    /// A pushed range ends in this way too if it crosses another, or ends on another thread.
    fn take_span(&mut self, id: RangeId, out: &mut Output) -> Option<OpenRange> {
        let thread = self.threads.get_mut(&id.thread())?;
        let take = |open: &mut VecDeque<OpenRange>| open.remove(open.iter().rposition(|range| range.id == id)?);
        let span = take(&mut thread.spans).or_else(|| take(&mut thread.pushed))?;
        thread.ranges_change(out);
        Some(span)
    }
}

fn correlation_of(call: &Slice) -> Option<CorrelationId> {
    if let Detail::Call(call) = &call.detail { Some(call.correlation) } else { None }
}
