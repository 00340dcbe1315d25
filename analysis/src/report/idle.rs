//! Gives every idle nanosecond of a GPU a cause, from what the thread that launched its next work was doing.
//!
//! A synchronise is over by the time the GPU idles. But had the host not waited, it would have been that far ahead,
//! so the idle time that follows, up to the length of the wait, is charged to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{CallClass, Text, ThreadId};
use serde::Serialize;

use super::causes::{Cause, CauseKind, Totals};
use super::host::{Host, Thread};
use crate::stats;
use crate::trace::Traced;
use crate::work::{Doing, NameId, Op, Span, Work};

pub const LONGEST_KEPT: usize = 10;
/// By the GPU's times, a call that waited for it may seem to return this much too early.
const CLOCK_SLACK_NS: u64 = 20_000;
/// Work that starts later than this after its launch was waiting for something else.
const LONGEST_LATENCY_NS: u64 = 100_000;
const STEPS_FOR_STARTUP: usize = 5;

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Blame {
    kind: CauseKind,
    name: Option<NameId>,
    within: Option<NameId>,
    line: Option<NameId>,
}

impl Blame {
    fn plain(kind: CauseKind) -> Self {
        Self { kind, name: None, within: None, line: None }
    }

    #[inline]
    fn of(span: &Span, thread: Thread<'_>) -> Self {
        let kind = match span.doing {
            Doing::Range if thread.is_step(span) => CauseKind::Host,
            Doing::Range => CauseKind::Range,
            Doing::Operator => CauseKind::Operator,
            Doing::Call(CallClass::Sync) => CauseKind::Sync,
            Doing::Call(CallClass::Memcpy | CallClass::Memset) => CauseKind::Copy,
            Doing::Call(CallClass::Alloc | CallClass::Free | CallClass::Register) => CauseKind::Alloc,
            Doing::Call(CallClass::Launch | CallClass::GraphLaunch) => CauseKind::Launch,
            Doing::Call(CallClass::Other) => CauseKind::Call,
        };
        let caller = if let Doing::Call(_) = span.doing { thread.caller_at(span.start) } else { None };
        Self { kind, name: Some(span.name), within: caller.map(|caller| caller.name), line: thread.line_of(span) }
    }

    fn cause(self, work: &Work) -> Cause {
        let text = |name| work.names.text(name).clone();
        let [name, within, line] = [self.name, self.within, self.line].map(|name| name.map(text));
        Cause { kind: self.kind, name: name.unwrap_or_default(), within, line }
    }
}

/// A call that waited for the GPU.
#[derive(Clone, Copy)]
struct Wait {
    blame: Blame,
    start: u64,
    length_ns: u64,
    uncharged_ns: u64,
}

struct Device {
    busy_until: u64,
    window: usize,
    last_thread: Option<ThreadId>,
    wait: Option<Wait>,
}

/// A stretch of a gap: what it is charged to, what the host was in, and its length.
type Part = (Blame, Option<NameId>, u64);

/// Adds the process's idle time to `totals`, and returns its longest gaps.
pub fn explain(process: &Traced, began_ns: u64, totals: &mut Totals) -> Vec<Gap> {
    let (work, host, settled_ns) = (&process.work, Host::new(process), settled_at(process));
    let (mut devices, mut blamed) = (BTreeMap::new(), HashMap::<Blame, u64>::default());
    let (mut parts, mut longest) = (Vec::new(), Vec::<Gap>::new());
    for &op in &work.ops {
        let site = work.site(op);
        let device = devices.entry(site.queue.device);
        let window = process.timed.window_of(op);
        let device = device.or_insert(Device { busy_until: op.start, window, last_thread: None, wait: None });
        // What the GPU did between windows is unknown.
        if window > std::mem::replace(&mut device.window, window) {
            (device.busy_until, device.wait) = (device.busy_until.max(op.start), None);
        }
        let (from, duration_ns) = (device.busy_until, op.start.saturating_sub(device.busy_until));
        if duration_ns > 0 {
            parts.clear();
            device.divide_gap(&host, op, site.thread, &mut parts);
            for &(blame, _, ns) in &parts {
                let blame = if from < settled_ns { Blame::plain(CauseKind::Startup) } else { blame };
                stats::add(blamed.entry(blame).or_default(), ns);
            }
            if longest.get(LONGEST_KEPT - 1).is_none_or(|shortest| shortest.duration_ns < duration_ns) {
                longest.push(Gap {
                    pid: process.entry.process.pid,
                    rank: process.entry.process.rank,
                    device: site.queue.device,
                    at_ns: from.saturating_sub(began_ns),
                    duration_ns,
                    cause: largest(&parts, |part| part.0).cause(work),
                    host_in: largest(&parts, |part| part.1).map(|name| work.names.text(name).clone()),
                    next: work.names.text(site.name).clone(),
                    next_line: work.origins.line(site.stack).map(|line| work.names.text(line).clone()),
                });
                longest.sort_by_key(|gap| Reverse(gap.duration_ns));
                longest.truncate(LONGEST_KEPT);
            }
        }
        if op.end > device.busy_until {
            (device.busy_until, device.last_thread) = (op.end, site.thread);
        }
    }
    blamed.into_iter().filter(|(_, ns)| *ns > 0).for_each(|(blame, ns)| totals.add(blame.cause(work), ns));
    longest
}

/// The start of the first step, or its end if it took far longer than the others.
fn settled_at(process: &Traced) -> u64 {
    let Some(steps) = process.steps.as_ref().filter(|steps| steps.spans.len() >= STEPS_FOR_STARTUP) else { return 0 };
    let first = steps.spans[0];
    if first.duration_ns() / 2 > stats::median(steps.spans.iter().map(Span::duration_ns)) {
        first.end
    } else {
        first.start
    }
}

/// The key whose parts are the longest in sum, and the earliest of equals. There is always a part.
fn largest<K: Copy + Eq + std::hash::Hash>(parts: &[Part], key: impl Fn(&Part) -> K) -> K {
    let mut sums = HashMap::<K, u64>::default();
    parts.iter().for_each(|part| *sums.entry(key(part)).or_default() += part.2);
    parts.iter().map(key).min_by_key(|key| Reverse(sums[key])).expect("a gap has a length")
}

impl Device {
    #[inline]
    fn divide_gap(&mut self, host: &Host<'_>, next: Op, launcher: Option<ThreadId>, parts: &mut Vec<Part>) {
        let (from, to) = (self.busy_until, next.start);
        let (Some(launcher), Some(launched)) = (launcher, next.launched()) else {
            return parts.push((Blame::plain(CauseKind::Unknown), None, to - from));
        };
        let (thread, was_late) = (host.thread(launcher), launched > from);
        if was_late {
            let other = self.last_thread.filter(|&last| last != launcher).map(|last| host.thread(last));
            other.into_iter().chain([thread]).for_each(|thread| self.notice_wait(thread, launched));
            thread.divide(from, launched.min(to), &mut |span, ns| {
                let blame = span.map_or(Blame::plain(CauseKind::Host), |span| Blame::of(span, thread));
                self.charge(blame, ns, parts);
            });
        }
        let waiting_since = launched.clamp(from, to);
        let call = thread.calls().at(launched).filter(|call| call.end > waiting_since);
        let in_call_ns = call.map_or(0, |call| call.end.min(to) - waiting_since);
        call.into_iter().for_each(|call| self.charge(Blame::of(call, thread), in_call_ns, parts));
        let rest_ns = to - waiting_since - in_call_ns;
        let latency_ns = if was_late { rest_ns.min(LONGEST_LATENCY_NS) } else { 0 };
        self.charge(Blame::plain(CauseKind::Launch), latency_ns, parts);
        parts.push((Blame::plain(CauseKind::Queued), None, rest_ns - latency_ns));
    }

    /// Looks for a call that began while the GPU was busy, and returned once it was not.
    #[inline]
    fn notice_wait(&mut self, thread: Thread<'_>, launched: u64) {
        let Some(call) = thread.calls().last_begun_before(self.busy_until) else { return };
        let is_new = self.wait.is_none_or(|wait| wait.start < call.start);
        if is_new && (self.busy_until.saturating_sub(CLOCK_SLACK_NS)..=launched).contains(&call.end) {
            let (blame, length_ns) = (Blame::of(call, thread), call.duration_ns());
            let is_outweighed = self.wait.is_some_and(|wait| wait.uncharged_ns > length_ns);
            if blame.kind != CauseKind::Launch && !is_outweighed {
                self.wait = Some(Wait { blame, start: call.start, length_ns, uncharged_ns: length_ns });
            }
        }
    }

    /// What is long even beside the wait, such as a slow loader, answers for itself.
    #[inline]
    fn charge(&mut self, blame: Blame, mut ns: u64, parts: &mut Vec<Part>) {
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.uncharged_ns > 0) {
            let covered_ns = ns.min(wait.uncharged_ns);
            wait.uncharged_ns -= covered_ns;
            if ns <= wait.length_ns / 2 {
                parts.push((wait.blame, blame.name, covered_ns));
                ns -= covered_ns;
            }
        }
        parts.push((blame, blame.name, ns));
    }
}
