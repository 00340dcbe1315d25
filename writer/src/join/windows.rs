//! Which times lie inside the recording's windows.

use std::collections::VecDeque;

use gputrace_core::spool::{ControlBlock, Edge};
use gputrace_core::{CorrelationId, Handover, Slice, Timestamp, Window};

use super::output::Output;
use super::per_space::PerSpace;

const NEVER: Timestamp = Timestamp(u64::MAX);
/// Events are never so late that they need older ones.
const MAX_REMEMBERED: usize = 2 * ControlBlock::EDGES_KEPT as usize;

struct Entry {
    window: Window,
    /// Each backend's last launch before it. Work with no known launch is told from that of earlier launches by this.
    follows: PerSpace,
}

pub struct Windows {
    /// By time. Only the last can be open.
    entries: VecDeque<Entry>,
    edges: u64,
    last_outside: PerSpace,
    began: Timestamp,
    /// In a sampled trace a window only shows where every launch was timed, and nothing lies outside.
    are_only_drawn: bool,
}

impl Windows {
    /// Until there is an edge, all time is one window, which is not drawn.
    pub fn new(began: Timestamp, are_only_drawn: bool) -> Self {
        let mut windows =
            Self { entries: VecDeque::new(), edges: 0, last_outside: PerSpace::default(), began, are_only_drawn };
        windows.open(Timestamp(0));
        windows
    }

    /// `last` is the latest window in the file.
    pub fn resume(&mut self, handover: &Handover, last: Option<Window>) {
        self.edges = handover.edges;
        if self.edges > 0 {
            self.entries = last.map(|window| Entry { window, follows: PerSpace::default() }).into_iter().collect();
            if let Some(start) = handover.window_opened {
                self.open(start);
            }
        }
    }

    pub fn hand_over(&self, handover: &mut Handover) {
        handover.edges = self.edges;
        handover.window_opened = self.open_since().filter(|_| self.edges > 0);
    }

    /// Takes in the new edges, adds the starts to `opened`, and returns whether there were any.
    pub fn follow(&mut self, control_block: &ControlBlock, opened: &mut Vec<Timestamp>, out: &mut Output) -> bool {
        let known = self.edges;
        for (number, Edge { at, opens }) in control_block.edges_from(known) {
            // Where edges were overwritten before they were read, everything is kept.
            if number > self.edges {
                self.open(self.entries.back().map_or(self.began, |last| last.window.end));
            }
            if opens {
                self.open(at);
                opened.push(at);
            } else {
                self.close(at, out);
            }
            self.edges = number + 1;
        }
        self.edges > known
    }

    pub fn finish(&mut self, at: Timestamp, out: &mut Output) {
        if self.edges > 0 {
            self.close(at, out);
        }
    }

    /// Whether any time lies outside.
    #[inline]
    pub fn exist(&self) -> bool {
        self.edges > 0 && !self.are_only_drawn
    }

    /// Whether a backend may have missed launches. Under sampling, another may take over for a window, and the first edge
    /// only says that there is none yet.
    pub fn have_interrupted(&self) -> bool {
        self.edges > u64::from(self.are_only_drawn)
    }

    pub fn open_since(&self) -> Option<Timestamp> {
        self.entries.back().filter(|last| last.window.end == NEVER).map(|last| last.window.start)
    }

    #[inline]
    pub fn contain(&self, at: Timestamp) -> bool {
        !self.exist() || self.touch(at, Some(at))
    }

    pub fn touch(&self, start: Timestamp, end: Option<Timestamp>) -> bool {
        self.last_begun(end.unwrap_or(NEVER)).is_some_and(|entry| start < entry.window.end)
    }

    /// Ends the slice with the window in which it begins. Returns false if there is none.
    pub fn clip(&self, slice: &mut Slice) -> bool {
        let Some(entry) = self.last_begun(slice.start) else { return false };
        slice.end = slice.end.map(|end| end.min(entry.window.end));
        slice.start < entry.window.end
    }

    pub fn note_launch_outside(&mut self, at: Timestamp, correlation: CorrelationId) {
        let next = self.entries.partition_point(|entry| entry.window.start <= at);
        let last = self.entries.get_mut(next).map_or(&mut self.last_outside, |entry| &mut entry.follows);
        last.keep_latest(correlation);
    }

    /// For work with no known launch. Work with no times is taken to start now.
    pub fn hold_unmatched(&self, correlation: CorrelationId, start: Option<Timestamp>) -> bool {
        let start = start.unwrap_or(Timestamp(NEVER.0 - 1));
        let is_later =
            |entry: &Entry| correlation.is_none() || Some(correlation) > entry.follows.get(correlation.space());
        self.last_begun(start).is_some_and(|entry| start < entry.window.end && is_later(entry))
    }

    fn last_begun(&self, by: Timestamp) -> Option<&Entry> {
        let newest = self.entries.back().filter(|last| last.window.start <= by);
        newest.or_else(|| {
            self.entries.get(self.entries.partition_point(|entry| entry.window.start <= by).checked_sub(1)?)
        })
    }

    fn open(&mut self, start: Timestamp) {
        if self.open_since().is_none() {
            if self.entries.len() == MAX_REMEMBERED {
                self.entries.pop_front();
            }
            // Threads read the clock before they take their turn, so an edge can be earlier than the last.
            let start = self.entries.back().map_or(start, |last| start.max(last.window.end));
            self.entries.push_back(Entry { window: Window { start, end: NEVER }, follows: self.last_outside.clone() });
        }
    }

    fn close(&mut self, end: Timestamp, out: &mut Output) {
        let Some(mut entry) = self.entries.pop_back_if(|last| last.window.end == NEVER) else { return };
        if end > entry.window.start.max(self.began) {
            entry.window.end = end;
            out.slices.push(Window { start: entry.window.start.max(self.began), end }.slice());
            self.entries.push_back(entry);
        }
    }
}
