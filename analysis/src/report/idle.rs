//! Gives every idle nanosecond of a GPU a cause, from what the thread that launched its next work was doing.
//!
//! A synchronise is over by the time the GPU idles. But had the host not waited, it would have been that far ahead,
//! so the idle time that follows, up to the length of the wait, is charged to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{CallClass, Queue, Text, ThreadId};
use serde::Serialize;

use super::causes::{Cause, CauseKind, CauseTotals, Idle};
use crate::host_activity::{HostActivity, ThreadActivity};
use crate::timeline::{CompactOp, NameId, ProcessTimeline, Span, SpanKind};
use crate::trace::ProcessTrace;

pub const LONGEST_KEPT: usize = 10;
/// By the GPU's times, a call that waited for it may seem to return this much too early.
const CLOCK_SLACK_NS: u64 = 20_000;
/// Work that starts later than this after its launch was waiting for something else.
const LONGEST_LATENCY_NS: u64 = 100_000;
const CAUSES_IN_A_GAP: usize = 64;

#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: u32,
    pub at_ns: u64,
    pub duration_ns: u64,
    /// What most of it is charged to.
    #[serde(flatten)]
    pub cause: Cause,
    /// The call or range that the host was in for most of it.
    pub host_in: Option<Text>,
    /// The operation that ended it.
    pub next: Text,
    /// Where that was launched.
    pub next_line: Option<Text>,
}

/// A [`Cause`] with ids for its names, which is cheap to hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CauseKey {
    kind: CauseKind,
    name: Option<NameId>,
    within: Option<NameId>,
    line: Option<NameId>,
}

impl CauseKey {
    pub fn plain(kind: CauseKind) -> Self {
        Self { kind, name: None, within: None, line: None }
    }

    #[inline]
    pub fn of(span: &Span, thread: ThreadActivity<'_>) -> Self {
        let kind = match span.kind {
            SpanKind::Range if thread.is_step(span) => CauseKind::Host,
            SpanKind::Range => CauseKind::Range,
            SpanKind::Operator => CauseKind::Operator,
            SpanKind::Call(CallClass::Sync) => CauseKind::Sync,
            SpanKind::Call(CallClass::Memcpy | CallClass::Memset) => CauseKind::Copy,
            SpanKind::Call(CallClass::Alloc | CallClass::Free | CallClass::Register) => CauseKind::Alloc,
            SpanKind::Call(CallClass::Launch | CallClass::GraphLaunch) => CauseKind::Launch,
            SpanKind::Call(CallClass::Other) => CauseKind::Call,
        };
        let caller = if let SpanKind::Call(_) = span.kind { thread.caller_at(span.start) } else { None };
        Self { kind, name: Some(span.name), within: caller.map(|caller| caller.name), line: thread.line_of(span) }
    }

    pub fn resolve(self, timeline: &ProcessTimeline) -> Cause {
        let text = |name| timeline.names.text(name).clone();
        let [name, within, line] = [self.name, self.within, self.line].map(|name| name.map(text));
        Cause { kind: self.kind, name: name.unwrap_or_default(), within, line }
    }
}

/// A call that waited for the GPU.
#[derive(Clone, Copy)]
struct Wait {
    cause: CauseKey,
    start: u64,
    length_ns: u64,
    uncharged_ns: u64,
}

struct DeviceState {
    busy_until: u64,
    window: usize,
    last_thread: Option<ThreadId>,
    wait: Option<Wait>,
}

/// A stretch of a gap.
struct Part {
    cause: CauseKey,
    host_in: Option<NameId>,
    ns: u64,
}

impl Part {
    fn plain(kind: CauseKind, ns: u64) -> Self {
        Self { cause: CauseKey::plain(kind), host_in: None, ns }
    }
}

/// The calls that held each stream, and that no operation has come after yet.
struct StreamHolds<'a>(BTreeMap<Queue, &'a [(u64, NameId)]>);

impl<'a> StreamHolds<'a> {
    fn new(timeline: &'a ProcessTimeline) -> Self {
        Self(timeline.stream_holds.iter().map(|(&queue, holds)| (queue, &holds[..])).collect())
    }

    /// Call for every operation, in order. `None` unless all that lies between it and the one before has one name.
    #[inline]
    fn before(&mut self, queue: Queue, op: CompactOp) -> Option<NameId> {
        let holds = self.0.get_mut(&queue)?;
        let launched = op.launched()?;
        let passed = holds.split_off(..holds.partition_point(|&(at, _)| at < launched))?;
        let &(_, name) = passed.first()?;
        passed.iter().all(|&(_, other)| other == name).then_some(name)
    }
}

/// Adds the process's idle time to `totals`, and returns its longest gaps.
pub fn explain(process: &ProcessTrace, began_ns: u64, totals: &mut CauseTotals) -> Vec<Gap> {
    let timeline = &process.timeline;
    if timeline.has_too_few_samples() {
        return Vec::new();
    }
    let host = HostActivity::new(process);
    let steady = process.steady_ops();
    let settled_ns = timeline.ops.get(steady.start).map_or(0, |op| op.start);
    let mut devices = BTreeMap::new();
    let mut idle_ns = HashMap::<CauseKey, Idle>::default();
    let mut by_cause = Vec::<(CauseKey, u64)>::new();
    let mut parts = Vec::new();
    let mut holds = StreamHolds::new(timeline);
    let mut longest = Vec::<Gap>::new();
    for (index, &op) in timeline.ops.iter().enumerate() {
        let site = timeline.site(op);
        let window = process.windows.window_of(op);
        let device = devices.entry(site.queue.device);
        let device = device.or_insert(DeviceState { busy_until: op.start, window, last_thread: None, wait: None });
        // What the GPU did between windows is unknown.
        if window > device.window {
            device.busy_until = device.busy_until.max(op.start);
            device.wait = None;
        }
        device.window = window;
        let hold = holds.before(site.queue, op);
        let from = device.busy_until;
        let duration_ns = op.start.saturating_sub(from);
        if duration_ns > 0 {
            parts.clear();
            device.divide_gap(&host, op, site.thread, hold, &mut parts);
            if from < settled_ns {
                by_cause.push((CauseKey::plain(CauseKind::Startup), duration_ns));
                device.wait = None;
            } else if index >= steady.end {
                by_cause.push((CauseKey::plain(CauseKind::Shutdown), duration_ns));
            } else {
                sum_by_cause(&parts, &mut by_cause);
            }
            for (cause, ns) in by_cause.drain(..) {
                idle_ns.entry(cause).or_default().add(Idle::in_gap(ns, from.saturating_sub(began_ns)));
            }
            if longest.get(LONGEST_KEPT - 1).is_none_or(|shortest| shortest.duration_ns < duration_ns) {
                longest.push(Gap {
                    pid: process.info.process.pid,
                    rank: process.info.process.rank,
                    device: site.queue.device,
                    at_ns: from.saturating_sub(began_ns),
                    duration_ns,
                    cause: largest(&parts, |part| part.cause).resolve(timeline),
                    host_in: largest(&parts, |part| part.host_in).map(|name| timeline.names.text(name).clone()),
                    next: timeline.names.text(site.name).clone(),
                    next_line: timeline.stacks.line(site.stack).map(|line| timeline.names.text(line).clone()),
                });
                longest.sort_by_key(|gap| Reverse(gap.duration_ns));
                longest.truncate(LONGEST_KEPT);
            }
        }
        if op.end > device.busy_until {
            device.busy_until = op.end;
            device.last_thread = site.thread;
        }
    }
    for (cause, idle) in idle_ns {
        totals.add_idle(cause.resolve(timeline), idle);
    }
    longest
}

/// A gap of very many causes may list one twice, rather than search them all.
#[inline]
fn sum_by_cause(parts: &[Part], sums: &mut Vec<(CauseKey, u64)>) {
    for part in parts.iter().filter(|part| part.ns > 0) {
        match sums.iter_mut().take(CAUSES_IN_A_GAP).find(|(cause, _)| *cause == part.cause) {
            Some((_, ns)) => *ns += part.ns,
            None => sums.push((part.cause, part.ns)),
        }
    }
}

/// The key whose parts are the longest in sum, and the earliest of equals. There is always a part.
fn largest<K: Copy + Eq + std::hash::Hash>(parts: &[Part], key: impl Fn(&Part) -> K) -> K {
    let mut sums = HashMap::<K, u64>::default();
    for part in parts {
        *sums.entry(key(part)).or_default() += part.ns;
    }
    parts.iter().map(key).min_by_key(|key| Reverse(sums[key])).expect("a gap has a length")
}

impl DeviceState {
    #[inline]
    fn divide_gap(
        &mut self,
        host: &HostActivity<'_>,
        next: CompactOp,
        launcher: Option<ThreadId>,
        hold: Option<NameId>,
        parts: &mut Vec<Part>,
    ) {
        let from = self.busy_until;
        let to = next.start;
        let (Some(launcher), Some(launched)) = (launcher, next.launched()) else {
            parts.push(Part::plain(CauseKind::Unknown, to - from));
            return;
        };
        let thread = host.thread(launcher);
        let was_late = launched > from;
        if was_late {
            if let Some(last) = self.last_thread
                && last != launcher
            {
                self.find_wait(host.thread(last), launched);
            }
            self.find_wait(thread, launched);
            thread.divide(from, launched.min(to), &mut |span, ns| {
                let cause = span.map_or(CauseKey::plain(CauseKind::Host), |span| CauseKey::of(span, thread));
                self.charge(cause, ns, parts);
            });
        }
        let waiting_since = launched.clamp(from, to);
        let mut rest_ns = to - waiting_since;
        if let Some(call) = thread.calls().at(launched)
            && call.end > waiting_since
        {
            let in_call_ns = call.end.min(to) - waiting_since;
            self.charge(CauseKey::of(call, thread), in_call_ns, parts);
            rest_ns -= in_call_ns;
        }
        let latency_ns = if was_late { rest_ns.min(LONGEST_LATENCY_NS) } else { 0 };
        self.charge(CauseKey::plain(CauseKind::Launch), latency_ns, parts);
        let cause = CauseKey { name: hold, ..CauseKey::plain(CauseKind::Queued) };
        parts.push(Part { cause, host_in: None, ns: rest_ns - latency_ns });
    }

    /// Looks for a call that began while the GPU was busy, and returned once it was not.
    #[inline]
    fn find_wait(&mut self, thread: ThreadActivity<'_>, launched: u64) {
        let Some(call) = thread.calls().last_begun_before(self.busy_until) else { return };
        let is_new = self.wait.is_none_or(|wait| wait.start < call.start);
        if is_new && (self.busy_until.saturating_sub(CLOCK_SLACK_NS)..=launched).contains(&call.end) {
            let cause = CauseKey::of(call, thread);
            let length_ns = call.duration_ns();
            let is_outweighed = self.wait.is_some_and(|wait| wait.uncharged_ns > length_ns);
            if cause.kind != CauseKind::Launch && !is_outweighed {
                self.wait = Some(Wait { cause, start: call.start, length_ns, uncharged_ns: length_ns });
            }
        }
    }

    /// What is long even beside the wait, such as a slow loader, is its own cause.
    #[inline]
    fn charge(&mut self, cause: CauseKey, mut ns: u64, parts: &mut Vec<Part>) {
        if let Some(wait) = &mut self.wait
            && wait.uncharged_ns > 0
        {
            let covered_ns = ns.min(wait.uncharged_ns);
            wait.uncharged_ns -= covered_ns;
            if ns <= wait.length_ns / 2 {
                parts.push(Part { cause: wait.cause, host_in: cause.name, ns: covered_ns });
                ns -= covered_ns;
            }
        }
        parts.push(Part { cause, host_in: cause.name, ns });
    }
}
