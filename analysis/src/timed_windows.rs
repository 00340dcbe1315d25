//! Which part of a process's run was timed. What a GPU did between windows is unknown, and so not idle time.

use gputrace_core::{Batch, Timestamp, Window};

use crate::timeline::{CompactOp, Span, SpanKind};

/// A step that opens a window begins just before it, so it counts as timed if this share of it was.
const TIMED_PERCENT: u64 = 90;

/// `None` if all of it was. The windows are by start.
#[derive(Default)]
pub struct TimedWindows(Option<Vec<Window>>);

impl TimedWindows {
    /// `None` if the whole run was timed.
    pub fn all(&self) -> Option<&[Window]> {
        self.0.as_deref()
    }

    pub fn add(&mut self, batch: &Batch) {
        // A sampled trace's windows only show where every launch was timed.
        if batch.process.sampled_one_in.is_some() {
            return;
        }
        if batch.handover.edges > 0 || batch.summary.as_ref().is_some_and(|summary| summary.has_windows) {
            self.0.get_or_insert_default();
        }
        for window in batch.slices.iter().filter_map(Window::of) {
            let windows = self.0.get_or_insert_default();
            windows.insert(windows.partition_point(|known| *known < window), window);
        }
    }

    pub fn contains(&self, at: Timestamp) -> bool {
        self.0.as_ref().is_none_or(|windows| windows.iter().any(|window| (window.start..window.end).contains(&at)))
    }

    /// Whether one window holds that whole stretch.
    pub fn times_all_of(&self, start: u64, end: u64) -> bool {
        let Some(windows) = &self.0 else { return true };
        windows[..windows.partition_point(|window| window.start.0 <= start)]
            .last()
            .is_some_and(|last| end <= last.end.0)
    }

    /// Rises with each window.
    #[inline]
    pub fn window_of(&self, op: CompactOp) -> usize {
        let at = Timestamp(op.launched().unwrap_or(op.start));
        self.0.as_ref().map_or(0, |windows| windows.partition_point(|window| window.start <= at))
    }

    /// Whether it is a range of whose work some was not timed.
    pub fn misses_part_of(&self, span: &Span) -> bool {
        let Some(windows) = &self.0 else { return false };
        if span.kind != SpanKind::Range {
            return false;
        }
        let later = &windows[windows.partition_point(|window| window.end.0 <= span.start)..];
        let overlap = |window: &Window| window.end.0.min(span.end).saturating_sub(window.start.0.max(span.start));
        let timed_ns = later.iter().map(overlap).take_while(|&ns| ns > 0).fold(0, u64::saturating_add);
        timed_ns < span.duration_ns() / 100 * TIMED_PERCENT
    }
}
