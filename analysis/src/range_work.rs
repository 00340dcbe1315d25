//! The GPU work that each range launched.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::ThreadId;

use crate::nesting::Nesting;
use crate::timeline::{CompactOp, NameId, OpSource, ProcessTimeline, Span, SpanKind, StackIndex};
use crate::{search, stats};

/// What a range's thread launched while it was open.
#[derive(Clone, Copy, Default)]
pub struct Launched {
    pub ops: u64,
    pub gpu_ns: u64,
    /// The part of that time which helper threads launched for it.
    pub inferred_ns: u64,
}

impl Launched {
    #[inline]
    fn add(&mut self, more: Self) {
        self.ops += more.ops;
        stats::add(&mut self.gpu_ns, more.gpu_ns);
        stats::add(&mut self.inferred_ns, more.inferred_ns);
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            ops: self.ops - earlier.ops,
            gpu_ns: self.gpu_ns - earlier.gpu_ns,
            inferred_ns: self.inferred_ns - earlier.inferred_ns,
        }
    }
}

/// Visits each range and operator, but not one inside another of the same name, whose time would count twice.
/// A range that was open while a graph was captured comes again with each replay, and then takes no host time.
/// Only `ops` count as launched.
pub fn for_each_range(timeline: &ProcessTimeline, ops: &[CompactOp], mut visit: impl FnMut(&Span, Launched)) {
    for_each_host_range(timeline, ops, &mut visit);
    if !timeline.stacks.captures.is_empty() {
        for_each_replayed_range(timeline, ops, &mut visit);
    }
}

/// Times that divide one thread's launches as finely as its ranges need: the ranges' own starts and ends, or the moment
/// after each launch, whichever are fewer.
#[derive(Default)]
struct Edges {
    /// In order.
    times: Vec<u64>,
    /// What was launched before each.
    launched: Vec<Launched>,
    /// Where the last search ended. They come nearly in order.
    cursor: usize,
}

impl Edges {
    /// It goes to the next edge only, until the sums are carried forward.
    #[inline]
    fn add(&mut self, at: u64, more: Launched) {
        self.cursor = search::partition_near(&self.times, self.cursor, |&edge| edge <= at);
        if let Some(launched) = self.launched.get_mut(self.cursor) {
            launched.add(more);
        }
    }

    fn carry_forward(&mut self) {
        let mut so_far = Launched::default();
        for launched in &mut self.launched {
            so_far.add(*launched);
            *launched = so_far;
        }
    }

    #[inline]
    fn launched_in(&mut self, span: &Span) -> Launched {
        self.cursor = search::partition_near(&self.times, self.cursor, |&edge| edge <= span.start);
        let end = search::partition_near(&self.times, self.cursor, |&edge| edge <= span.end);
        let before = |edges: usize| self.launched[..edges].last().copied().unwrap_or_default();
        before(end).since(before(self.cursor))
    }
}

fn ranges_and_operators(timeline: &ProcessTimeline) -> impl Iterator<Item = &Span> {
    timeline.spans.iter().filter(|span| !matches!(span.kind, SpanKind::Call(_)))
}

fn edges_by_thread(timeline: &ProcessTimeline, ops: &[CompactOp]) -> HashMap<ThreadId, Edges> {
    let mut threads = HashMap::<ThreadId, Edges>::default();
    if 2 * ranges_and_operators(timeline).count() < ops.len() {
        for span in ranges_and_operators(timeline) {
            threads.entry(span.thread).or_default().times.extend([span.start, span.end]);
        }
    } else {
        for &op in ops {
            let site = timeline.site(op);
            for thread in [site.thread, site.waiter].into_iter().flatten() {
                threads.entry(thread).or_default().times.extend(op.launched().map(|at| at + 1));
            }
        }
    }
    for edges in threads.values_mut() {
        edges.times.sort_unstable();
        edges.times.dedup();
        edges.launched = vec![Launched::default(); edges.times.len()];
    }
    let (ids, mut all): (Vec<ThreadId>, Vec<_>) = threads.iter_mut().map(|(&id, edges)| (id, edges)).unzip();
    let places = HashMap::<ThreadId, usize>::from_iter(ids.into_iter().zip(0..));
    let place = |thread: Option<ThreadId>| places.get(&thread?).copied();
    let by_site = Vec::from_iter(timeline.sites.iter().map(|site| (place(site.thread), place(site.waiter))));
    for &op in ops {
        let Some(launched) = op.launched() else { continue };
        let (launcher, waiter) = by_site[op.site as usize];
        let gpu_ns = op.duration_ns();
        for (place, inferred_ns) in [(launcher, 0), (waiter, gpu_ns)] {
            if let Some(place) = place {
                all[place].add(launched, Launched { ops: 1, gpu_ns, inferred_ns });
            }
        }
    }
    for edges in all {
        edges.carry_forward();
    }
    threads
}

fn for_each_host_range(timeline: &ProcessTimeline, ops: &[CompactOp], visit: &mut impl FnMut(&Span, Launched)) {
    let mut threads = edges_by_thread(timeline, ops);
    let mut open_until = HashMap::<(ThreadId, NameId), u64>::default();
    for span in ranges_and_operators(timeline) {
        let until = open_until.entry((span.thread, span.name)).or_default();
        if span.start >= *until || span.end > *until {
            *until = span.end;
            visit(span, threads.get_mut(&span.thread).map(|edges| edges.launched_in(span)).unwrap_or_default());
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Replay {
    at: u64,
    thread: ThreadId,
    waiter: Option<ThreadId>,
}

fn for_each_replayed_range(timeline: &ProcessTimeline, ops: &[CompactOp], visit: &mut impl FnMut(&Span, Launched)) {
    let mut replays = BTreeMap::<Replay, HashMap<NameId, Launched>>::new();
    for &op in ops {
        let site = timeline.site(op);
        let OpSource::Captured(index) = site.source else { continue };
        let replay =
            Replay { at: op.launched().unwrap_or(0), thread: site.thread.unwrap_or(ThreadId(0)), waiter: site.waiter };
        let totals = replays.entry(replay).or_default();
        let ranges = &timeline.stacks.captures[index as usize].ranges;
        for (depth, name) in ranges.iter().enumerate() {
            if !ranges[..depth].contains(name) {
                totals.entry(*name).or_default().add(Launched { ops: 1, gpu_ns: op.duration_ns(), inferred_ns: 0 });
            }
        }
    }
    let nesting = Nesting::new(timeline.ranges());
    for (Replay { at, thread, waiter }, mut totals) in replays {
        // A range that is open at the replay has counted its work already.
        for launcher in [Some(thread), waiter].into_iter().flatten() {
            let Some((open, _)) = nesting.at(launcher, at) else { continue };
            for (name, _) in nesting.outwards(Some(open)) {
                totals.remove(&name);
            }
        }
        for (name, launched) in totals {
            let span =
                Span { start: at, end: at, name, thread, kind: SpanKind::Range, ended: true, stack: StackIndex::NONE };
            visit(&span, launched);
        }
    }
}
