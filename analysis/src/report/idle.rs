//! Gives every idle nanosecond of a GPU a cause, from what the thread that launched its next work was doing.
//!
//! A synchronise is over by the time the GPU idles. But had the host not waited, it would have been that far ahead,
//! so the idle time that follows, up to the length of the wait, is charged to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{Queue, Text, ThreadId};
use serde::Serialize;

use super::cause_key::CauseKey;
use super::causes::{Cause, CauseKind, CauseTotals, Idle};
use crate::host_activity::{HostActivity, ThreadActivity};
use crate::sorting;
use crate::timeline::{CompactOp, HostSiteId, NameId, ProcessTimeline};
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
    /// Kept here to be reused.
    host_parts: Vec<Part>,
}

/// A stretch of a gap.
#[derive(Clone, Copy)]
struct Part {
    cause: CauseKey,
    sample: Option<HostSiteId>,
    host_in: Option<NameId>,
    ns: u64,
}

impl Part {
    fn plain(kind: CauseKind, ns: u64) -> Self {
        Self { cause: CauseKey::plain(kind), sample: None, host_in: None, ns }
    }

    fn of(cause: CauseKey, ns: u64) -> Self {
        Self { cause, sample: None, host_in: cause.name, ns }
    }
}

/// Idle time by its cause, and by what the host's samples show.
pub type Shares = HashMap<(CauseKey, Option<HostSiteId>), u64>;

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
    let (idle_ns, shares, longest) = divide_gaps(process, began_ns);
    let mut samples = HashMap::<CauseKey, Vec<_>>::default();
    for ((cause, sample), ns) in shares {
        samples.entry(cause).or_default().extend(sample.map(|sample| (sample, ns)));
    }
    for (cause, idle) in idle_ns {
        let samples = samples.remove(&cause).unwrap_or_default();
        totals.add_idle(cause.resolve_sampled(&process.timeline, idle.total_ns, samples), idle);
    }
    longest
}

/// Of the steady state.
pub fn shares(process: &ProcessTrace) -> Shares {
    let (idle_ns, mut shares, _) = divide_gaps(process, 0);
    let mut unsampled_ns = HashMap::from_iter(idle_ns.into_iter().map(|(cause, idle)| (cause, idle.total_ns)));
    for (&(cause, _), &ns) in &shares {
        unsampled_ns.entry(cause).and_modify(|rest_ns| *rest_ns = rest_ns.saturating_sub(ns));
    }
    shares.extend(unsampled_ns.into_iter().map(|(cause, ns)| ((cause, None), ns)));
    shares.retain(|(cause, _), ns| cause.kind.is_steady() && *ns > 0);
    shares
}

/// Returns each cause's time, the sampled shares of that, and the longest gaps.
fn divide_gaps(process: &ProcessTrace, began_ns: u64) -> (HashMap<CauseKey, Idle>, Shares, Vec<Gap>) {
    let timeline = &process.timeline;
    if timeline.has_too_few_samples() {
        return Default::default();
    }
    let host = HostActivity::new(process);
    let steady = process.steady_ops();
    let settled_ns = timeline.ops.get(steady.start).map_or(0, |op| op.start);
    let mut devices = BTreeMap::new();
    let mut idle_ns = HashMap::<CauseKey, Idle>::default();
    let mut shares = Shares::default();
    let mut by_cause = Vec::<(CauseKey, u64)>::new();
    let mut parts = Vec::new();
    let mut holds = StreamHolds::new(timeline);
    let mut longest = Vec::<Gap>::new();
    for (index, &op) in timeline.ops.iter().enumerate() {
        let site = timeline.site(op);
        let window = process.windows.window_of(op);
        let device = devices.entry(site.queue.device);
        let device = device.or_insert_with(|| DeviceState::new(op.start, window));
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
                for part in parts.iter().filter(|part| part.sample.is_some()) {
                    *shares.entry((part.cause, part.sample)).or_default() += part.ns;
                }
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
                    cause: chief_cause(&parts, timeline),
                    host_in: largest(&parts, |part| part.host_in).map(|name| timeline.names.text(name).clone()),
                    next: timeline.names.text(site.name).clone(),
                    next_line: timeline.stacks.line(site.stack).map(|line| timeline.names.text(line).clone()),
                });
                sorting::by_key(&mut longest, |gap| Reverse(gap.duration_ns));
                longest.truncate(LONGEST_KEPT);
            }
        }
        if op.end > device.busy_until {
            device.busy_until = op.end;
            device.last_thread = site.thread;
        }
    }
    (idle_ns, shares, longest)
}

fn chief_cause(parts: &[Part], timeline: &ProcessTimeline) -> Cause {
    let cause = largest(parts, |part| part.cause);
    let own = parts.iter().filter(|part| part.cause == cause);
    let samples = own.clone().filter_map(|part| Some((part.sample?, part.ns))).collect();
    cause.resolve_sampled(timeline, own.map(|part| part.ns).sum(), samples)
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
    fn new(busy_until: u64, window: usize) -> Self {
        Self { busy_until, window, last_thread: None, wait: None, host_parts: Vec::new() }
    }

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
            self.charge_host(thread, from, launched.min(to), parts);
        }
        let waiting_since = launched.clamp(from, to);
        let mut rest_ns = to - waiting_since;
        if let Some(call) = thread.calls().at(launched)
            && call.end > waiting_since
        {
            let in_call_ns = call.end.min(to) - waiting_since;
            self.charge(Part::of(CauseKey::of(call, thread), in_call_ns), in_call_ns, parts);
            rest_ns -= in_call_ns;
        }
        let latency_ns = if was_late { rest_ns.min(LONGEST_LATENCY_NS) } else { 0 };
        self.charge(Part::plain(CauseKind::Launch, latency_ns), latency_ns, parts);
        let cause = CauseKey::named(CauseKind::Queued, hold);
        parts.push(Part { cause, sample: None, host_in: None, ns: rest_ns - latency_ns });
    }

    /// Samples cut a cause into pieces, which are judged together.
    #[inline]
    fn charge_host(&mut self, thread: ThreadActivity<'_>, from: u64, to: u64, parts: &mut Vec<Part>) {
        let mut host_parts = std::mem::take(&mut self.host_parts);
        thread.divide(from, to, &mut |span, sample, ns| {
            let cause = CauseKey::of_part(span, sample, thread);
            host_parts.push(Part { cause, sample, host_in: span.map(|span| span.name), ns });
        });
        let mut sampled_ns = HashMap::<CauseKey, u64>::default();
        for part in host_parts.iter().filter(|part| part.sample.is_some()) {
            *sampled_ns.entry(part.cause).or_default() += part.ns;
        }
        for part in host_parts.drain(..) {
            self.charge(part, if part.sample.is_some() { sampled_ns[&part.cause] } else { part.ns }, parts);
        }
        self.host_parts = host_parts;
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

    /// What is long even beside the wait, such as a slow step of the program, is its own cause. So is what samples name.
    #[inline]
    fn charge(&mut self, mut part: Part, cause_ns: u64, parts: &mut Vec<Part>) {
        if let Some(wait) = &mut self.wait
            && wait.uncharged_ns > 0
        {
            let covered_ns = part.ns.min(wait.uncharged_ns);
            wait.uncharged_ns -= covered_ns;
            if cause_ns <= wait.length_ns / 2 && !part.cause.kind.is_sampled() {
                parts.push(Part { cause: wait.cause, ns: covered_ns, ..part });
                part.ns -= covered_ns;
            }
        }
        parts.push(part);
    }
}
