//! Turns a process's launches, waits and operations into its graph.

use std::collections::VecDeque;
use std::ops::Range;

use gputrace_core::{CallClass, Category, Direction, ThreadId};

use super::graph::{Graph, NodeId};
use super::host_events::{self, Event, Lanes, WAKE_UP_NS};
use super::model::{Arrival, Checkpoint, HostGap, Model, Run, Wait, WaitKind};
use super::sample::Stretch;
use super::streams::{Delays, Launch, Placed, Streams};
use crate::host_activity::HostActivity;
use crate::stats;
use crate::timeline::{CompactOp, OpClass, ProcessTimeline, Span, SpanKind};
use crate::trace::ProcessTrace;

/// By the GPU's times, a call that waited for it may seem to return this much too early.
const CLOCK_SLACK_NS: u64 = 20_000;
/// CUDA takes about 1,024 launches ahead, and then makes each wait for room.
const FULL_QUEUE: Range<usize> = 960..1_056;
/// What a launch would take that had to wait for room.
const LAUNCH_NS: u64 = 5_000;

/// `None` if there is nothing to replay, or the trace does not show why the GPU waited.
pub fn build<'a>(process: &'a ProcessTrace, index: usize, stretches: &[Stretch]) -> Option<Model<'a>> {
    let timeline = &process.timeline;
    let ops = ops_in(timeline, stretches)?;
    let lanes = Lanes::new(timeline, &ops);
    let delays = Delays::measure(timeline, &ops);
    let mut model = Model {
        process,
        index,
        host: HostActivity::new(process),
        runs: Vec::with_capacity(ops.len()),
        gaps: Vec::with_capacity(ops.len()),
        waits: Vec::new(),
        usual_gap_ns: 0,
        steps: stretches.iter().map(|stretch| stretch.steps).sum(),
        graph: Graph::default(),
        checkpoints: Vec::new(),
    };
    for stretches in stretches.chunk_by(|a, b| a.end == b.start) {
        let bounds = stretches[0].start..stretches[stretches.len() - 1].end;
        let before = |ns| ops.partition_point(|&op| launched_or_begun(op) < ns);
        let own = &ops[before(bounds.start)..before(bounds.end)];
        let (Some(&first), Some(&last)) = (own.first(), own.last()) else { continue };
        // Only a range says what the host's time before the first launch and after the last belongs to.
        let is_marked = process.steps.as_ref().is_some_and(|steps| steps.range.is_some());
        let bounds = if is_marked { bounds } else { launched_or_begun(first)..launched_or_begun(last) + 1 };
        Series::new(&mut model, &lanes, delays, own, bounds.start).add(stretches, bounds, is_marked);
    }
    let measured_steps: f64 = stretches.iter().map(|stretch| stretch.weight * stretch.steps).sum();
    for gap in &mut model.gaps {
        gap.weight *= model.steps / measured_steps;
    }
    let between_launches = model.gaps.iter().filter(|gap| gap.is_between_launches);
    model.usual_gap_ns = stats::median(between_launches.map(HostGap::duration_ns));
    Some(model)
}

fn launched_or_begun(op: CompactOp) -> u64 {
    op.launched().unwrap_or(op.start)
}

/// In the order of their launches.
fn ops_in(timeline: &ProcessTimeline, stretches: &[Stretch]) -> Option<Vec<CompactOp>> {
    let mut ops = Vec::new();
    let mut next = 0;
    for &op in &timeline.ops {
        let at = launched_or_begun(op);
        let is_next = |index: usize| {
            stretches.get(index).is_none_or(|own| at < own.end) && (index == 0 || stretches[index - 1].end <= at)
        };
        if !is_next(next) {
            next = stretches.partition_point(|stretch| stretch.end <= at);
        }
        if stretches.get(next).is_some_and(|stretch| stretch.start <= at) {
            ops.push(op);
        }
    }
    if ops.iter().filter(|op| op.launched().is_some()).count() * 2 >= ops.len() {
        ops.retain(|op| op.launched().is_some());
    } else if is_often_idle(&ops) {
        return None;
    }
    ops.sort_by_key(|&op| launched_or_begun(op));
    if ops.is_empty() { None } else { Some(ops) }
}

/// With no launches, only a GPU that is nearly always busy is known not to be waiting for the host.
fn is_often_idle(by_start: &[CompactOp]) -> bool {
    let mut busy_ns = 0;
    let mut until = 0;
    for op in by_start {
        busy_ns += op.end.saturating_sub(until.max(op.start));
        until = until.max(op.end);
    }
    busy_ns < (until - by_start[0].start) / 5 * 4
}

/// Where a lane's threads have got to.
struct Lane {
    node: NodeId,
    at: u64,
    /// The last event launched a single operation.
    has_just_launched: bool,
    /// The last launch, if that had to wait for room in the queue.
    held_until: Option<u64>,
    /// The last operation of each launch whose work is not done.
    in_flight: VecDeque<Placed>,
    /// A copy to the host that a helper made since the last event.
    fetched: Option<(Span, Placed)>,
}

/// Adds steps that follow each other.
struct Series<'m, 'a> {
    model: &'m mut Model<'a>,
    threads: &'m Lanes,
    ops: &'m [CompactOp],
    lanes: Vec<Lane>,
    streams: Streams,
    ends: Vec<NodeId>,
    /// Of the stretch that is being added.
    weight: f64,
}

impl<'m, 'a> Series<'m, 'a> {
    fn new(model: &'m mut Model<'a>, threads: &'m Lanes, delays: Delays, ops: &'m [CompactOp], at: u64) -> Self {
        let node = model.graph.node();
        model.checkpoints.push(Checkpoint { node, at, weight: 0.0, steps: 0.0 });
        let lane =
            || Lane { node, at, has_just_launched: false, held_until: None, in_flight: VecDeque::new(), fetched: None };
        let lanes = (0..threads.count).map(|_| lane()).collect();
        Self { model, threads, ops, lanes, streams: Streams::new(delays, node), ends: Vec::new(), weight: 0.0 }
    }

    fn add(mut self, stretches: &[Stretch], bounds: Range<u64>, is_marked: bool) {
        let events = host_events::between(&self.model.process.timeline, &self.model.host, self.ops, bounds.clone());
        let mut events = events.into_iter().peekable();
        for stretch in stretches {
            self.weight = stretch.weight;
            // What the host did after the last launch of the stretch before holds up this one's work.
            let Model { gaps, runs, .. } = &mut *self.model;
            for gap in gaps.iter_mut().rev().take_while(|gap| gap.next_run == runs.len() && gap.start >= bounds.start) {
                gap.weight = stretch.weight;
            }
            while let Some((at, event)) = events.next_if(|&(at, _)| at < stretch.end) {
                match event {
                    Event::Launch { ops, call } => self.launch(at, ops, call),
                    Event::Enter(call) => _ = self.reach(call.thread, call.start, false),
                    Event::Return { call, kind, own } => self.end_wait(call, kind, own),
                }
            }
            let mut ends = Vec::from_iter(self.streams.ended_by(u64::MAX, u64::MAX).map(|one| (one.end, one.op.end)));
            // A series that is measured from its very start is measured to its very end.
            if is_marked && stretch.end == bounds.end && stretches[0].weight > 0.0 {
                let thread = self.model.process.timeline.site(self.ops[self.ops.len() - 1]).thread;
                ends.extend(thread.map(|thread| (self.reach(thread, stretch.end, false), stretch.end)));
            }
            self.checkpoint(stretch, &ends);
        }
    }

    fn checkpoint(&mut self, &Stretch { weight, steps, .. }: &Stretch, ends: &[(NodeId, u64)]) {
        let Model { graph, checkpoints, .. } = &mut *self.model;
        let at = ends.iter().map(|&(_, at)| at).max().or(checkpoints.last().map(|last| last.at)).unwrap_or(0);
        for &(node, end) in ends {
            graph.edge(node, at - end);
        }
        checkpoints.push(Checkpoint { node: graph.node(), at, weight, steps });
    }

    /// Adds the moment at which a thread makes a call. A helper keeps its distance from the busiest lane.
    fn reach(&mut self, thread: ThreadId, at: u64, is_single_launch: bool) -> NodeId {
        let Some(index) = self.threads.of(thread) else { return self.lanes[0].node };
        if let Some((call, fetched)) = self.lanes[index].fetched.take()
            && (self.lanes[index].at.saturating_add(WAKE_UP_NS)..=at).contains(&{ fetched.op.end })
        {
            self.wait(index, call, WaitKind::Sync, fetched.op.end, &[fetched]);
        }
        let Model { graph, gaps, runs, .. } = &mut *self.model;
        let lane = &mut self.lanes[index];
        let mut last_done = None;
        while let Some(done) = lane.in_flight.pop_front_if(|oldest| oldest.op.end <= at) {
            last_done = Some(done);
        }
        let is_full = FULL_QUEUE.contains(&lane.in_flight.len());
        let held_until = lane.held_until.take().or(if is_full { Some(at) } else { None });
        if let (Some(done), Some(until)) = (last_done, held_until) {
            graph.edge(done.end, 0);
            graph.edge(lane.node, until.saturating_sub(lane.at).saturating_sub(LAUNCH_NS));
        } else {
            gaps.push(HostGap {
                edge: graph.edge(lane.node, 0),
                start: lane.at.min(at),
                end: at,
                thread,
                weight: self.weight,
                next_run: runs.len(),
                is_between_launches: lane.has_just_launched && is_single_launch,
            });
        }
        lane.node = graph.node();
        lane.at = at;
        lane.has_just_launched = is_single_launch;
        lane.node
    }

    fn launch(&mut self, at: u64, indices: Range<usize>, call: Option<Span>) {
        let timeline = &self.model.process.timeline;
        let first = self.ops[indices.start];
        let site = timeline.site(first);
        let is_single = site.is_single();
        let returned = call.map(|call| call.end);
        // JAX fetches a result on another thread once it is ready, and the program waits in no call of the driver's.
        let is_fetch = matches!(site.copy, Some((Direction::DeviceToHost, _)))
            && site.thread.is_some_and(|thread| self.threads.of(thread).is_none());
        let launcher = site.thread.filter(|_| !is_fetch);
        let launch = launcher.map(|thread| Launch { node: self.reach(thread, at, is_single), at, returned });
        let mut last = None;
        for index in indices {
            last = Some(self.run(self.ops[index], launch));
        }
        let (Some(thread), Some(last)) = (site.thread, last) else { return };
        match (self.threads.of(thread), call) {
            (Some(index), _) => {
                let lane = &mut self.lanes[index];
                lane.in_flight.push_back(last);
                // A launch that is slow although the GPU is far behind has waited for room.
                let is_held = |call: &Span| {
                    matches!(call.kind, SpanKind::Call(CallClass::Launch))
                        && first.start.saturating_sub(call.end) > call.duration_ns().saturating_mul(10)
                };
                lane.held_until = call.filter(is_held).map(|call| call.end);
            }
            (None, Some(call)) if is_fetch => self.lanes[0].fetched = Some((call, last)),
            (None, _) => {}
        }
    }

    fn run(&mut self, op: CompactOp, launch: Option<Launch>) -> Placed {
        let Model { process, graph, runs, .. } = &mut *self.model;
        let site = process.timeline.site(op);
        let mut node = self.streams.start(graph, op, site.queue, launch);
        let mut arrival = None;
        // A replay that is timed whole stands for the collectives in it.
        if site.class == OpClass::Communication || site.category == Category::Graph {
            let edge = graph.edge(node, 0);
            node = graph.node();
            arrival = Some(Arrival { edge, node });
        }
        runs.push(Run { op, edge: graph.edge(node, 0), arrival, waited_ns: None });
        let placed = Placed { op, end: graph.node() };
        self.streams.place(site.queue, placed);
        self.ends.push(placed.end);
        placed
    }

    /// A synchronise is taken to need all the work that was done by its end.
    fn end_wait(&mut self, call: Span, kind: WaitKind, own: Option<usize>) {
        let Some(lane) = self.threads.of(call.thread) else { return };
        let awaited = match own {
            Some(index) => vec![Placed { op: self.ops[index], end: self.ends[index] }],
            None => self.streams.ended_by(call.end.saturating_add(CLOCK_SLACK_NS), call.start).collect(),
        };
        // Freeing memory need not wait, and then its time is the host's own.
        let has_waited = awaited.iter().any(|one| one.op.end > call.start);
        if has_waited || call.kind != SpanKind::Call(CallClass::Free) {
            self.wait(lane, call, kind, call.end, &awaited);
        }
    }

    fn wait(&mut self, lane: usize, call: Span, kind: WaitKind, until: u64, awaited: &[Placed]) {
        let Some(last_op) = awaited.iter().map(|one| one.op).max_by_key(|op| op.end) else { return };
        let Model { graph, waits, gaps, .. } = &mut *self.model;
        let lane = &mut self.lanes[lane];
        let released = last_op.end.max(lane.at);
        let waited_ns = released.min(until).saturating_sub(lane.at);
        graph.edge(lane.node, waited_ns);
        let first = graph.next_edge();
        for one in awaited {
            graph.edge(one.end, released - one.op.end);
        }
        waits.push(Wait { kind, call, waited_ns, last_op, next_gap: gaps.len(), edges: first.0..graph.next_edge().0 });
        lane.node = graph.node();
        lane.at = until;
        lane.has_just_launched = false;
        lane.held_until = None;
    }
}
