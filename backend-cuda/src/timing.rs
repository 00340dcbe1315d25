//! Puts events into a stream: two around a launch to time it, or one to tell how far the stream has got.

use gputrace_core::{Clock, CorrelationId};
use gputrace_cuda_driver::sys::SUCCESS;

use crate::api::{Api, NOT_READY};
use crate::call::Call;
use crate::context::{Context, Event, EventKind};
use crate::hold::{Hold, Holds};
use crate::stream::{Bracket, Contents, Method, Pending, Stream};

pub struct Timer<'a> {
    pub api: &'a Api,
    pub holds: &'a Holds,
    pub clock: Clock,
    pub stream: &'a Stream,
}

/// Events that go back to their context, unless they are kept.
struct Borrowed<'a> {
    context: &'a Context,
    events: [Option<Event>; 3],
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        for event in self.events.into_iter().flatten() {
            self.context.give_back(event);
        }
    }
}

impl Timer<'_> {
    /// Makes the call, unless it returns `None` early. `None` if the work has no true time.
    pub fn time(&self, call: &Call<'_>, launch: CorrelationId, method: Method, follows_copy: bool) -> Option<Bracket> {
        let Stream { context, handle, .. } = self.stream;
        if !self.holds.allows_timed_events() || self.api.may_be_capturing(*handle) {
            return None;
        }
        self.anchor();
        let is_held = method == Method::Held;
        let latch = if is_held { Some(context.latch.as_ref()?) } else { None };
        let side = if follows_copy { Some(context.side.as_ref()?.claim(self.stream)?) } else { None };
        // All before the hold, since making an event may wait for the GPU.
        let take = |is_needed: bool| if is_needed { context.take_event(EventKind::Timed) } else { None };
        let mut borrowed =
            Borrowed { context, events: [take(is_held && self.stream.is_calibration_due()), take(true), take(true)] };
        let [extra, before, after] = borrowed.events;
        let (before, after) = (before?, after?);
        let mut bracket = Bracket { extra, before, after, earliest: self.clock.now(), loaded_at: None };

        let hold = match latch {
            Some(latch) => Some(self.holds.hold(latch, *handle)?),
            None => None,
        };
        let has_begun = match side {
            Some(side) => side.record(extra, before),
            None => extra.into_iter().chain([before]).all(|event| context.record(event, *handle)),
        };
        let is_queued = has_begun && call.run() == SUCCESS && context.record(after, *handle);
        if !is_queued {
            return None;
        }
        if let Some(hold) = hold {
            self.release(&hold, &mut bracket)?;
            if !self.stream.was_entered_last(launch) {
                // Another thread's work may lie between the events too.
                return None;
            }
            self.stream.count_held_sample();
        } else if method == Method::Loading {
            bracket.loaded_at = Some(self.clock.now());
        }
        borrowed.events = [None; 3];
        Some(bracket)
    }

    /// `None` if the GPU got to the first event before the second was queued.
    fn release(&self, hold: &Hold<'_>, bracket: &mut Bracket) -> Option<()> {
        let now = self.clock.now();
        if hold.release() {
            bracket.earliest = now;
            return Some(());
        }
        // A launch also waits when the queue is full, and the stream has then not even reached the hold.
        // SAFETY: the event is of the context that the program is launching in.
        if self.api.relaxed(|| unsafe { (self.api.query_event)(bracket.before.handle) }) == NOT_READY {
            return Some(());
        }
        self.holds.note_blocked(hold);
        None
    }

    /// Call before a launch.
    #[cold]
    pub fn mark(&self) {
        if self.api.may_be_capturing(self.stream.handle) {
            return;
        }
        if self.stream.is_known_idle() {
            self.anchor();
        } else {
            self.add(EventKind::Untimed, Contents::Marker);
        }
    }

    fn anchor(&self) {
        let now = self.clock.now();
        if self.stream.context.is_anchor_due(now) && self.holds.allows_timed_events() && self.stream.is_known_idle() {
            self.stream.context.note_anchor(now);
            self.add(EventKind::Timed, |event| Contents::Anchor(event, self.clock.now()));
        }
    }

    fn add(&self, kind: EventKind, contents: impl FnOnce(Event) -> Contents) {
        let context = &self.stream.context;
        let Some(event) = context.take_event(kind) else { return };
        let pending = Pending { launch: self.stream.last_launch(), contents: contents(event) };
        if context.record(event, self.stream.handle) { self.stream.add(pending) } else { context.give_back(event) }
    }
}
