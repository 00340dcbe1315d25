//! All the ranges that each thread had open, at any time.

use std::cell::Cell;
use std::num::NonZero;

use foldhash::HashMap;
use gputrace_core::ThreadId;

use crate::search;
use crate::timeline::{NameId, Span, SpanKind};

/// Ranges that need not nest can pile up without end.
const MAX_DEPTH: usize = 256;

/// Some ranges, one inside the other. It counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RangeStackId(NonZero<u32>);

/// The innermost range of a stack, and the stack around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Level {
    outer: Option<RangeStackId>,
    name: NameId,
    kind: SpanKind,
}

#[derive(Default)]
pub struct Nesting {
    levels: Vec<Level>,
    ids: HashMap<Level, RangeStackId>,
    threads: HashMap<ThreadId, Changes>,
}

#[derive(Default)]
struct Changes {
    times: Vec<u64>,
    /// What is open from each time on.
    open: Vec<Option<RangeStackId>>,
    /// Where the last search ended. They come nearly in order.
    cursor: Cell<usize>,
}

struct Open {
    span: Span,
    stack_id: RangeStackId,
    /// Of this and those around it.
    first_end: u64,
}

impl Nesting {
    /// `spans` come by start, parents first.
    pub fn new<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Self {
        let mut nesting = Self::default();
        let mut threads = HashMap::<ThreadId, Vec<Open>>::default();
        for span in spans {
            let open = threads.entry(span.thread).or_default();
            nesting.close_until(span.start, open);
            if open.len() < MAX_DEPTH {
                nesting.push(*span, open);
                nesting.record_change(span.thread, span.start, open);
            }
        }
        for open in threads.values_mut() {
            nesting.close_until(u64::MAX, open);
        }
        nesting
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        self.threads.keys().copied()
    }

    /// Also returns the time at which that changes.
    #[inline]
    pub fn at(&self, thread: ThreadId, ns: u64) -> Option<(RangeStackId, u64)> {
        let Changes { times, open, cursor } = self.threads.get(&thread)?;
        let next = search::partition_near(times, cursor.get(), |&at| at <= ns);
        cursor.set(next);
        Some((open[next.checked_sub(1)?]?, *times.get(next)?))
    }

    /// Innermost first.
    pub fn outwards(&self, stack_id: Option<RangeStackId>) -> impl Iterator<Item = (NameId, SpanKind)> {
        let level = |stack_id: Option<RangeStackId>| Some(self.levels[stack_id?.0.get() as usize - 1]);
        std::iter::successors(level(stack_id), move |inner| level(inner.outer)).map(|level| (level.name, level.kind))
    }

    fn push(&mut self, span: Span, open: &mut Vec<Open>) {
        let level = Level { outer: open.last().map(|outer| outer.stack_id), name: span.name, kind: span.kind };
        let stack_id = *self.ids.entry(level).or_insert_with(|| {
            self.levels.push(level);
            RangeStackId(NonZero::<u32>::MIN.saturating_add(self.levels.len() as u32 - 1))
        });
        open.push(Open {
            span,
            stack_id,
            first_end: open.last().map_or(span.end, |outer| outer.first_end.min(span.end)),
        });
    }

    fn close_until(&mut self, ns: u64, open: &mut Vec<Open>) {
        while let Some(end) = open.last().map(|inner| inner.first_end).filter(|&end| end <= ns)
            && let Some(index) = open.iter().rposition(|range| range.span.end == end)
        {
            // Ranges may cross, so those inside it stay open without it.
            let inside = open.split_off(index + 1);
            let thread = open.remove(index).span.thread;
            for range in inside {
                self.push(range.span, open);
            }
            self.record_change(thread, end, open);
        }
    }

    fn record_change(&mut self, thread: ThreadId, at: u64, open: &[Open]) {
        let changes = self.threads.entry(thread).or_default();
        changes.times.push(at);
        changes.open.push(open.last().map(|inner| inner.stack_id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::StackIndex;

    #[test]
    fn ranges_that_nest_or_cross_are_found_at_every_time() {
        let thread = ThreadId(1);
        let span = |(name, (start, end))| Span {
            start,
            end,
            name: NameId(name),
            thread,
            kind: SpanKind::Range,
            ended: true,
            stack: StackIndex::NONE,
        };
        let spans: Vec<_> = (0..).zip([(0, 9), (1, 5), (1, 1), (2, 12), (3, 4), (4, 5), (12, 14)]).map(span).collect();
        let nesting = Nesting::new(&spans);
        for ns in 0..16 {
            let found = nesting.outwards(nesting.at(thread, ns).map(|found| found.0)).map(|level| level.0);
            let open = spans.iter().rev().filter(|span| (span.start..span.end).contains(&ns)).map(|span| span.name);
            assert_eq!(Vec::from_iter(found), Vec::from_iter(open), "at {ns}");
        }
    }
}
