//! Opens and closes the recording's windows, and holds the tracers at the level that those need.
//!
//! The writer decides by time what lies inside a window, so a tracer may stay on for longer but never for less.
//! A thread that opens a window therefore raises the level itself, before its next launch. Only the writer lowers
//! it, once the window's work has come.
//!
//! The writer lets go of the gate before it calls a tracer. The vendor may then wait for a thread of the program that is
//! in a callback, and that thread may be at the gate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use gputrace_core::spool::{ControlBlock, Edge, Order, Spool};
use gputrace_core::{Clock, Config, Error, HostEvent, Level, RangeId, RangeName, Schedule, Timestamp, Trigger};
use gputrace_process::guest::lock;
use gputrace_writer::Writer;

use super::rules::Rules;
use crate::tracers::{LONGEST_LAUNCH, Tracers};

/// After a window the tracers stay on for at least this long, in case another follows.
const SHORTEST_LINGER_NS: u64 = 50_000_000;
/// And for at most this long, if its work has not all come.
const LONGEST_LINGER_NS: u64 = 1_000_000_000;

pub struct Gate {
    /// Ranges of this name have a say.
    name: Option<RangeName>,
    /// A bit for each range whose end matters, by its id, so that other ranges take no lock.
    watched: AtomicU64,
    clock: Clock,
    spool: Arc<Spool>,
    wake: Arc<dyn Fn() + Send + Sync>,
    /// Taken before any lock of the tracers'.
    state: Mutex<State>,
}

struct State {
    rules: Rules,
    is_open: bool,
    closed_at: Timestamp,
    level_between_windows: Level,
    /// They hold the collector, which holds this. Once it points nowhere, the gate does nothing.
    tracers: Weak<Tracers>,
}

impl State {
    fn linger_ns(&self, writer: &Writer) -> u64 {
        // The vendor may have yet to make its record. A tracer that samples sees to that itself.
        let is_launching = || writer.oldest_open_launch().is_some_and(|began| began <= self.closed_at);
        if self.level_between_windows < Level::Sampled && is_launching() {
            LONGEST_LAUNCH.as_nanos() as u64
        } else if writer.answered_until() < self.closed_at {
            LONGEST_LINGER_NS
        } else {
            SHORTEST_LINGER_NS
        }
    }
}

/// What the writer learns at each round.
pub struct ScheduleStatus {
    pub obeyed: Order,
    /// The last window has closed, and its work has come.
    pub is_spent: bool,
    /// When the schedule next wants something.
    pub due: Option<Timestamp>,
}

impl Gate {
    pub fn new(
        config: &Config,
        clock: Clock,
        spool: Arc<Spool>,
        tracers: &Arc<Tracers>,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Self {
        let schedule = &config.windows();
        let name = match &schedule.trigger {
            Trigger::Range(name) | Trigger::Steps { name, .. } => Some(name.clone()),
            _ => None,
        };
        let level_between_windows = if config.sampling.is_some() {
            Level::Sampled
        } else if schedule.logs_between_windows() || config.watches_for_stalls() {
            Level::Launches
        } else {
            Level::Off
        };
        // A recording with no edge is one window.
        let is_open = *schedule == Schedule::default() && spool.control_block().order() == Order::default();
        if !is_open {
            spool.control_block().add_edge(Edge { at: Timestamp(0), opens: false });
            tracers.set_level(level_between_windows, || {});
        }
        let state = State {
            rules: Rules::new(schedule.clone(), clock.began),
            is_open,
            closed_at: Timestamp(0),
            level_between_windows,
            tracers: Arc::downgrade(tracers),
        };
        let gate = Self { name, watched: AtomicU64::new(0), clock, spool, wake, state: Mutex::new(state) };
        gate.change(clock.now(), |rules, now| rules.advance(now, gate.spool.control_block().order()));
        gate
    }

    /// Sees every host event, on its thread.
    #[inline(always)]
    pub fn observe(&self, at: Timestamp, event: &HostEvent<'_>) {
        let is_chosen = |name| self.name.as_ref().is_some_and(|chosen| chosen.matches(name));
        match *event {
            HostEvent::Push { id, label, .. } | HostEvent::Start { id, label } if is_chosen(label.name) => {
                self.range_begins(at, Some(id));
            }
            HostEvent::Mark(label) if is_chosen(label.name) => self.range_begins(at, None),
            HostEvent::Pop { id } | HostEvent::End { id } if self.watched.load(Relaxed) & bit(id) != 0 => {
                self.range_ends(at, id);
            }
            _ => {}
        }
    }

    pub fn profiler(&self, starts: bool) {
        self.change(self.clock.now(), |rules, now| rules.profiler(now, starts));
    }

    /// For the writer's thread.
    pub fn tick(&self, now: Timestamp, writer: &Writer) -> ScheduleStatus {
        let mut state = lock(&self.state);
        let mut is_timing = false;
        if let Some(tracers) = state.tracers.upgrade() {
            state.rules.advance(now, self.spool.control_block().order());
            let mut at = now;
            if state.rules.opened.is_some() && !tracers.are_timing() {
                tracers.set_level(Level::Full, || drop(state));
                state = lock(&self.state);
                at = self.clock.now();
            }
            self.follow_rules(&mut state, at);
            if !state.is_open && now.since(state.closed_at) >= state.linger_ns(writer) {
                // A call whose return went unseen would seem stuck for ever.
                let awaits_return = writer.oldest_open_call().is_some_and(|began| began <= state.closed_at);
                let lowest = if awaits_return { Level::Launches } else { Level::Off };
                tracers.set_level(state.level_between_windows.max(lowest), || drop(state));
                state = lock(&self.state);
            }
            is_timing = tracers.are_timing();
        }
        ScheduleStatus {
            obeyed: state.rules.obeyed,
            is_spent: state.rules.are_spent() && !is_timing,
            due: state.rules.due(now),
        }
    }

    /// From now on no window opens or closes, and the level is the writer's alone.
    pub fn end(&self) {
        lock(&self.state).tracers = Weak::new();
    }

    #[cold]
    fn range_begins(&self, at: Timestamp, id: Option<RangeId>) {
        self.change(at, |rules, at| rules.range_begins(at, id));
    }

    #[cold]
    fn range_ends(&self, at: Timestamp, id: RangeId) {
        self.change(at, |rules, _| rules.range_ends(id));
    }

    fn change(&self, mut at: Timestamp, change: impl FnOnce(&mut Rules, Timestamp)) {
        let state = &mut *lock(&self.state);
        let Some(tracers) = state.tracers.upgrade() else { return };
        let was_wanted = state.rules.opened.is_some();
        change(&mut state.rules, at);
        self.watched.store(state.rules.watched.iter().fold(0, |bits, &id| bits | bit(id)), Relaxed);
        if state.rules.opened.is_some() {
            // It is open, or the writer is opening it.
            if was_wanted {
                return;
            }
            if !tracers.are_timing() {
                if !tracers.try_timing() {
                    let problem = "a window opened late, because the GPU's library was busy";
                    tracers.fail(Error::new(problem, "Open it a little earlier."));
                    return (self.wake)();
                }
                // Other threads' launches have been timed only from now on.
                at = self.clock.now();
            }
        }
        self.follow_rules(state, at);
    }

    /// If that opens a window, the tracers must be timing.
    fn follow_rules(&self, state: &mut State, at: Timestamp) {
        let opens = state.rules.opened.is_some();
        if opens == state.is_open {
            return;
        }
        if !opens {
            state.closed_at = at;
        }
        state.is_open = opens;
        let edges = self.spool.control_block().add_edge(Edge { at, opens });
        if edges.is_multiple_of(ControlBlock::EDGES_KEPT / 4) || state.rules.due(at).is_some() {
            (self.wake)();
        }
    }
}

#[inline]
fn bit(id: RangeId) -> u64 {
    1 << (id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}
