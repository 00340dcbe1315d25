//! The host's launches and waits in order, and which of its threads take turns.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use gputrace_core::{CallClass, Direction, Queue, ThreadId};

use super::model::WaitKind;
use crate::host_activity::HostActivity;
use crate::sorting;
use crate::timeline::{CompactOp, OpClass, ProcessTimeline, Span, SpanKind};

/// A call that waited returns within this time of the work's end, by the GPU's clock.
pub const WAKE_UP_NS: u64 = 50_000;
/// Threads that launch less than one in this many of the kernels only help the others.
const HELPER_SHARE: usize = 10;

pub enum Event {
    /// One call's operations, as indices, and the call itself if the timeline kept it.
    Launch { ops: Range<usize>, call: Option<Span> },
    /// The start of a call that launches nothing and may wait.
    Enter(Span),
    /// With the call's own last operation, if it has one.
    Return { call: Span, kind: WaitKind, own: Option<usize> },
}

/// The events of `start..end`, each with its time. `ops` are those launched then, in that order.
pub fn between(
    timeline: &ProcessTimeline,
    host: &HostActivity<'_>,
    ops: &[CompactOp],
    Range { start, end }: Range<u64>,
) -> Vec<(u64, Event)> {
    let mut events = Vec::new();
    let mut first = 0;
    let launch_of = |op: CompactOp| (op.launched().unwrap_or(op.start), timeline.site(op).thread);
    for launch in ops.chunk_by(|&a, &b| launch_of(a) == launch_of(b)) {
        let (at, thread) = launch_of(launch[0]);
        let call = thread.and_then(|thread| host.thread(thread).calls().at(at).copied());
        let own = first + launch.len() - 1;
        events.push((at, Event::Launch { ops: first..own + 1, call }));
        if let Some(call) = call
            && let Some(kind) = waits_for_own_work(timeline, &call, ops[own])
        {
            events.push((call.end, Event::Return { call, kind, own: Some(own) }));
        }
        first = own + 1;
    }
    let later = &timeline.spans[timeline.spans.partition_point(|span| span.start < start)..];
    for &call in later.iter().take_while(|span| span.start < end) {
        if may_wait(timeline, &call) {
            events.push((call.start, Event::Enter(call)));
            events.push((call.end, Event::Return { call, kind: WaitKind::Sync, own: None }));
        }
    }
    // A call may begin in the very nanosecond in which the one before returns.
    let began = |at: u64, event: &Event| if let Event::Return { call, .. } = event { call.start } else { at };
    events.sort_by_key(|(at, event)| (*at, began(*at, event)));
    events
}

fn may_wait(timeline: &ProcessTimeline, span: &Span) -> bool {
    match span.kind {
        SpanKind::Call(CallClass::Sync) => span.ended,
        SpanKind::Call(CallClass::Free) => {
            span.ended && span.duration_ns() >= WAKE_UP_NS && !timeline.names.text(span.name).contains("Async")
        }
        _ => false,
    }
}

fn waits_for_own_work(timeline: &ProcessTimeline, call: &Span, op: CompactOp) -> Option<WaitKind> {
    if op.start >= call.end {
        return None;
    }
    let is_long = call.duration_ns() >= WAKE_UP_NS;
    let ends_with_it = call.end.abs_diff(op.end) <= WAKE_UP_NS;
    match timeline.site(op).copy {
        Some((Direction::HostToDevice, true)) if is_long => Some(WaitKind::PageableUpload),
        Some((Direction::DeviceToHost, true)) => Some(WaitKind::Sync),
        Some(_) if is_long && ends_with_it => Some(WaitKind::Sync),
        // As every launch does under CUDA_LAUNCH_BLOCKING.
        None if is_long && ends_with_it && op.duration_ns() >= call.duration_ns() / 2 => Some(WaitKind::Sync),
        _ => None,
    }
}

/// Threads that feed one stream take turns, as PyTorch's main thread and its thread for the backward pass do. Each such
/// group is a lane, numbered from 0, the busiest. A thread that is in none is a helper.
pub struct Lanes {
    of_thread: HashMap<ThreadId, usize>,
    pub count: usize,
}

impl Lanes {
    pub fn new(timeline: &ProcessTimeline, ops: &[CompactOp]) -> Self {
        let mut uses = vec![0; timeline.sites.len()];
        for op in ops {
            uses[op.site as usize] += 1;
        }
        let mut kernels = BTreeMap::<(Queue, ThreadId), usize>::new();
        for (site, count) in timeline.sites.iter().zip(uses) {
            if let Some(thread) = site.thread.filter(|_| count > 0 && site.class != OpClass::Copy) {
                *kernels.entry((site.queue, thread)).or_default() += count;
            }
        }
        // Each thread points to another of its group, but for the one that stands for it.
        let mut leaders = HashMap::<ThreadId, ThreadId>::default();
        let leader = |leaders: &HashMap<_, _>, thread| {
            std::iter::successors(Some(thread), |thread| leaders.get(thread).copied()).last().unwrap_or(thread)
        };
        for (&(queue, thread), &(next_queue, next)) in kernels.keys().zip(kernels.keys().skip(1)) {
            let [kept, joining] = [thread, next].map(|thread| leader(&leaders, thread));
            if queue == next_queue && kept != joining {
                leaders.insert(joining, kept);
            }
        }
        let mut groups = BTreeMap::<ThreadId, (usize, Vec<ThreadId>)>::new();
        for (&(_, thread), &count) in &kernels {
            let (all, members) = groups.entry(leader(&leaders, thread)).or_default();
            *all += count;
            members.push(thread);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        sorting::by_key(&mut groups, |&(count, _)| std::cmp::Reverse(count));
        let most = groups.first().map_or(0, |&(count, _)| count);
        groups.retain(|&(count, _)| count * HELPER_SHARE >= most);
        let mut of_thread = HashMap::default();
        for (lane, (_, members)) in groups.iter().enumerate() {
            of_thread.extend(members.iter().map(|&thread| (thread, lane)));
        }
        // In a program that only copies, whoever copies is the program.
        if groups.is_empty() {
            of_thread.extend(timeline.sites.iter().filter_map(|site| Some((site.thread?, 0))));
        }
        Self { of_thread, count: groups.len().max(1) }
    }

    pub fn of(&self, thread: ThreadId) -> Option<usize> {
        self.of_thread.get(&thread).copied()
    }
}
