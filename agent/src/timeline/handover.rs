//! Passes the timeline from a process's writer to whoever finishes the trace in its place.

use foldhash::HashMap;
use gputrace_core::{
    Awaited, Batch, CorrelationId, Detail, Handover, LossReason, Losses, OpenSlice, Slice, Timestamp, Window,
};

use super::Timeline;
use super::progress::Progress;

/// More than a driver lets a stream queue.
const MAX_AWAITED: usize = 4096;

/// What a file's batches leave open.
#[derive(Default)]
pub struct LooseEnds {
    /// A call and its operations may come in either order.
    awaited: HashMap<CorrelationId, Awaited>,
    seen: HashMap<CorrelationId, u32>,
    progress: Progress,
    window: Option<Window>,
    has_begun: bool,
}

impl LooseEnds {
    pub fn add(&mut self, batch: &Batch) {
        self.progress.note(&batch.slices);
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first {
            self.seen.extend(batch.handover.early.iter().copied());
        }
        batch.slices.iter().for_each(|slice| self.add_slice(slice));
        if is_first {
            for work in &batch.handover.awaited {
                self.seen.remove(&work.correlation);
                self.awaited.insert(work.correlation, work.clone());
            }
        }
    }

    fn add_slice(&mut self, slice: &Slice) {
        let correlation = match (&slice.detail, slice.track.thread()) {
            (Detail::Call(call), Some(thread)) if call.ops > 0 => {
                let (correlation, name) = (call.correlation, call.kernel.as_ref().unwrap_or(&slice.name).clone());
                let (queue, launched, ops) = (call.queue, slice.start, call.ops);
                self.awaited
                    .insert(correlation, Awaited { correlation, name, queue, thread, launched, range: None, ops });
                correlation
            }
            (Detail::Op(op), _) => {
                *self.seen.entry(op.correlation).or_default() += 1;
                op.correlation
            }
            _ => return self.window = self.window.max(Window::of(slice)),
        };
        if self.awaited.get(&correlation).zip(self.seen.get(&correlation)).is_some_and(|(work, &seen)| seen >= work.ops)
        {
            self.awaited.remove(&correlation);
            self.seen.remove(&correlation);
        }
    }
}

impl Timeline {
    /// `begins_a_file` if what came before may be dropped.
    pub fn hand_over(&mut self, handover: &mut Handover, open: &[OpenSlice], now: Timestamp, begins_a_file: bool) {
        self.windows.hand_over(handover);
        handover.fault.clone_from(&self.fault);
        handover.awaited.clear();
        handover.early.clear();
        let early = open.iter().filter_map(|open| self.launches.work_seen(&open.slice)).collect();
        let early_before = std::mem::replace(&mut self.early, early);
        if begins_a_file {
            handover.early = early_before;
            handover.awaited = self.launches.hand_over();
            handover.awaited.retain(|work| self.progress.waits_since(work.queue, work.correlation, now).is_some());
            handover.awaited.sort_by_key(|work| work.launched);
            handover.awaited.truncate(MAX_AWAITED);
            self.memory.restatements.push(now);
            self.add_memory(&mut Vec::new());
        }
    }

    /// Takes up where a file leaves off, with `last` as its last batch. Launches after the cut-off expect no work.
    pub fn take_over(&mut self, ends: LooseEnds, last: &Batch, lost: &Losses) {
        (self.progress, self.fault) = (ends.progress, last.handover.fault.clone());
        self.windows.resume(&last.handover, ends.window);
        self.out.names.clone_from(&last.names);
        let is_in_time = |at: Timestamp| self.cutoff.is_none_or(|cutoff| at <= cutoff);
        let open = Vec::from_iter(last.open.iter().filter(|open| is_in_time(open.slice.start)).cloned());
        for work in ends.awaited.into_values().filter(|work| is_in_time(work.launched)) {
            self.launches.take_over(work);
        }
        for OpenSlice { slice, range } in open {
            match range {
                Some((id, depth)) => self.threads.open_range(id, depth, slice, &mut self.out),
                None => self.enter(slice),
            }
        }
        ends.seen.into_iter().for_each(|(correlation, count)| self.launches.count_seen(correlation, count));
        // Work that the other writer counted as lost must not count again as unreported.
        use LossReason::*;
        let of_work = [VendorDropped, WriterBehind, Untimed, LaunchEvicted, EventCap, SizeCap, WriteFailed];
        let counted = of_work.iter().filter_map(|reason| lost.get(reason)).sum::<u64>();
        self.launches.excuse(counted.min(self.launches.missing()));
    }

    /// The last time that anything taken in so far has reached.
    pub fn latest(&self) -> Timestamp {
        let ended = self.out.slices.iter().map(|slice| slice.end.unwrap_or(slice.start));
        ended.chain(self.threads.open().iter().map(|open| open.slice.start)).max().unwrap_or_default()
    }
}
