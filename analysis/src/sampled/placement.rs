//! Goes through a process's launches in order, and cuts each stream's into stretches: at each timed operation, and at
//! each call that waited for the stream.

use std::collections::BTreeSet;

use foldhash::HashMap;
use gputrace_core::{Queue, ThreadId};

use super::stretch::{self, Deadline, GAP_BETWEEN_OPS_NS, Item};
use crate::timeline::{Barrier, CompactOp, Evidence, OpClass, ProcessTimeline};

/// Work that starts this long after its launch has returned, or a call that lasts this long, has waited.
const WAITED_NS: u64 = 50_000;

#[derive(Default)]
struct Stream {
    /// `None` before its first timed operation or barrier.
    free_at: Option<u64>,
    /// With their places among the operations.
    pending: Vec<Item>,
    places: Vec<u32>,
}

/// The latest of some times, and the latest of those on any other stream than that one's.
#[derive(Default)]
struct Latest {
    queue: Option<Queue>,
    at: u64,
    elsewhere: u64,
}

impl Latest {
    fn note(&mut self, queue: Queue, at: u64) {
        if self.queue == Some(queue) {
            self.at = self.at.max(at);
        } else if at >= self.at {
            *self = Self { queue: Some(queue), at, elsewhere: self.at };
        } else {
            self.elsewhere = self.elsewhere.max(at);
        }
    }

    fn other_than(&self, queue: Queue) -> u64 {
        if self.queue == Some(queue) { self.elsewhere } else { self.at }
    }
}

#[derive(Default)]
struct Device {
    /// Launches, and the ends of timed work.
    activity: Latest,
    collective_ends: Latest,
    timed_until: u64,
}

struct Placer<'a> {
    timeline: &'a mut ProcessTimeline,
    streams: HashMap<Queue, Stream>,
    with_pending: BTreeSet<Queue>,
    devices: HashMap<u32, Device>,
    last_device: HashMap<ThreadId, u32>,
    /// The operations that were fitted into a busy stream, and how much longer all were made than was expected.
    fitted: Vec<u32>,
    excess_ns: f64,
    /// The sum of all operations' errors, and of what fitting leaves of them.
    error_ns: f64,
    error_left_ns: f64,
}

/// The operations come by launch, and one that was not timed has its call's end for its start.
pub fn place(timeline: &mut ProcessTimeline, evidence: &mut Evidence, expected_ns: &[f32]) {
    evidence.barriers.sort_by_key(|barrier| barrier.entered);
    evidence.timed_launches.sort_unstable();
    let mut barriers = evidence.barriers.iter().peekable();
    let mut placer = Placer {
        timeline,
        streams: HashMap::default(),
        with_pending: BTreeSet::new(),
        devices: HashMap::default(),
        last_device: HashMap::default(),
        fitted: Vec::new(),
        excess_ns: 0.0,
        error_ns: 0.0,
        error_left_ns: 0.0,
    };
    for (place, &expected_ns) in expected_ns.iter().enumerate() {
        let op = placer.timeline.ops[place];
        let Some(launched) = op.launched() else { continue };
        while let Some(barrier) = barriers.next_if(|barrier| barrier.entered < launched) {
            placer.pass_barrier(barrier);
        }
        let site = *placer.timeline.site(op);
        placer.last_device.extend(site.thread.map(|thread| (thread, site.queue.device)));
        if site.is_unsampled {
            placer.add_unsampled(place, launched, expected_ns.into());
        } else {
            let call = evidence.timed_launches.binary_search_by_key(&launched, |&(entered, _)| entered);
            placer.pass_timed(op, call.map_or(launched.saturating_add(WAITED_NS), |at| evidence.timed_launches[at].1));
        }
    }
    for barrier in barriers {
        placer.pass_barrier(barrier);
    }
    while let Some(&queue) = placer.with_pending.first() {
        placer.settle(queue, None);
    }
    placer.leave_gaps();
    if let Some(samples) = &mut placer.timeline.samples {
        samples.share_of_error_in_busy_time =
            if placer.error_ns > 0.0 { placer.error_left_ns / placer.error_ns } else { 1.0 };
    }
}

impl Placer<'_> {
    fn add_unsampled(&mut self, place: usize, launched: u64, expected_ns: f64) {
        let op = self.timeline.ops[place];
        let site = self.timeline.site(op);
        let each = self.timeline.estimate_of(op).and_then(|estimate| estimate.each);
        let device = self.devices.entry(site.queue.device).or_default();
        device.activity.note(site.queue, launched);
        // A copy may run while its call lasts.
        let in_call_ns = if site.class == OpClass::Copy { expected_ns as u64 } else { 0 };
        let stream = self.streams.entry(site.queue).or_default();
        if stream.pending.is_empty() {
            self.with_pending.insert(site.queue);
        }
        stream.places.push(place as u32);
        stream.pending.push(Item {
            launched,
            ready: op.start.saturating_sub(in_call_ns).max(launched),
            collective_end: device.collective_ends.other_than(site.queue),
            is_known: each.is_some(),
            expected_ns,
            spread_ns: each.map_or(0.0, |each| each.spread_ns),
            error_ns: each.map_or(0.0, |each| each.error.total_ns() as f64),
            ..Item::default()
        });
        self.excess_ns -= expected_ns;
    }

    fn pass_timed(&mut self, op: CompactOp, returned: u64) {
        let site = *self.timeline.site(op);
        // It may itself have waited for a collective, and then says little of the work before it.
        let collective_end = self.devices.entry(site.queue.device).or_default().collective_ends.other_than(site.queue);
        let is_tight = op.start.saturating_sub(returned) > WAITED_NS && op.start.abs_diff(collective_end) > WAITED_NS;
        self.settle(site.queue, Some((op.start, is_tight)));
        let stream = self.streams.entry(site.queue).or_default();
        stream.free_at = stream.free_at.max(Some(op.end));
        let device = self.devices.entry(site.queue.device).or_default();
        device.activity.note(site.queue, op.end);
        device.timed_until = device.timed_until.max(op.end);
        if site.class == OpClass::Communication {
            device.collective_ends.note(site.queue, op.end);
        }
    }

    fn pass_barrier(&mut self, &Barrier { entered, returned, queue, thread }: &Barrier) {
        let has_waited = returned.saturating_sub(entered) > WAITED_NS;
        if let Some(queue) = queue {
            return self.settle(queue, Some((returned, has_waited)));
        }
        let Some(&device) = self.last_device.get(&thread) else { return };
        let queues = Vec::from_iter(self.with_pending.iter().copied().filter(|queue| queue.device == device));
        // It waited for only one of them, and for none if timed work ended last.
        let has_waited = has_waited && returned.saturating_sub(self.devices[&device].timed_until) > WAITED_NS;
        let last = queues.iter().copied().max_by_key(|queue| {
            let stream = &self.streams[queue];
            let run = |free_at: u64, item: &Item| free_at.max(item.ready).saturating_add(item.expected_ns as u64);
            stream.pending.iter().fold(stream.free_at.unwrap_or(0), run)
        });
        for queue in queues {
            self.settle(queue, Some((returned, has_waited && last == Some(queue))));
        }
    }

    /// `deadline` also says whether it is tight.
    fn settle(&mut self, queue: Queue, deadline: Option<(u64, bool)>) {
        let Some(stream) = self.streams.get_mut(&queue).filter(|stream| !stream.pending.is_empty()) else { return };
        self.with_pending.remove(&queue);
        let began = stream.pending[0].launched;
        let holds = self.timeline.stream_holds.get(&queue).map_or(&[][..], Vec::as_slice);
        let since = stream.free_at.unwrap_or(0).min(began);
        let next_hold = holds.get(holds.partition_point(|&(at, _)| at < since));
        let deadline = deadline.map(|(at, is_tight)| {
            let is_held = next_hold.is_some_and(|&(held, _)| held < at);
            Deadline {
                at,
                is_tight,
                is_alone: !is_held && self.devices[&queue.device].activity.other_than(queue) < began,
            }
        });
        let first_fitted = stretch::fit(&mut stream.pending, stream.free_at, deadline);
        for (index, (item, place)) in stream.pending.drain(..).zip(stream.places.drain(..)).enumerate() {
            let op = &mut self.timeline.ops[place as usize];
            op.start = item.start;
            op.end = item.end;
            stream.free_at = stream.free_at.max(Some(item.end));
            if item.is_known {
                self.excess_ns += op.duration_ns() as f64;
                self.error_ns += item.error_ns;
                if index >= first_fitted {
                    self.fitted.push(place);
                    self.error_left_ns += item.error_ns.min(GAP_BETWEEN_OPS_NS);
                } else {
                    self.error_left_ns += item.error_ns;
                }
            }
        }
    }

    /// Fitting has filled the small gaps between kernels too. What it has added over all is taken to be those.
    fn leave_gaps(&mut self) {
        let ops = &mut self.timeline.ops;
        let fitted_ns: f64 = self.fitted.iter().map(|&place| ops[place as usize].duration_ns() as f64).sum();
        let gaps_ns = self.excess_ns.clamp(0.0, GAP_BETWEEN_OPS_NS * self.fitted.len() as f64);
        let share = (gaps_ns / fitted_ns.max(1.0)).min(1.0);
        for &place in &self.fitted {
            let op = &mut ops[place as usize];
            op.start += ((op.duration_ns() as f64 * share) as u64).min(op.duration_ns());
        }
    }
}
