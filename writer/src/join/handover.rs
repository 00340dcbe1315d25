//! Passes the joiner's state from a process's writer to whoever finishes the trace in its place.

use gputrace_core::{Batch, Handover, LossReason, Losses, OpenSlice, Timestamp};

use super::file_state::FileState;
use super::joiner::Joiner;
use super::unsampled::UnsampledLaunch;

/// More than a driver lets a stream queue.
const MAX_AWAITED: usize = 4096;

impl Joiner {
    /// `begins_a_file` if what came before may be dropped.
    pub fn hand_over(&mut self, handover: &mut Handover, open: &[OpenSlice], now: Timestamp, begins_a_file: bool) {
        self.windows.hand_over(handover);
        handover.fault.clone_from(&self.fault);
        handover.awaited.clear();
        handover.early.clear();
        handover.progress = self.progress.take_news(begins_a_file);
        let early = open.iter().filter_map(|open| self.launches.work_seen(&open.slice)).collect();
        let early_before = std::mem::replace(&mut self.early, early);
        if begins_a_file {
            handover.early = early_before;
            handover.awaited = self.launches.hand_over();
            handover.awaited.retain(|work| self.progress.waits_since(work.queue, work.correlation, now).is_some());
            handover.awaited.sort_by_key(|work| work.launched);
            handover.awaited.truncate(MAX_AWAITED);
            // The newest, since an idle stream's last ones may never have been seen to finish.
            let unsampled = self.progress.unsampled().rev().take(MAX_AWAITED);
            handover.awaited.extend(unsampled.map(UnsampledLaunch::awaited));
            self.memory.restatements.push(now);
            self.add_memory(&mut Vec::new());
        }
    }

    /// Takes up where a file leaves off, with `last` as its last batch. Launches after the cut-off expect no work.
    pub fn take_over(&mut self, state: FileState, last: &Batch, lost: &Losses) {
        self.progress = state.progress;
        if let Some(cutoff) = self.cutoff {
            self.progress.forget_unsampled_after(cutoff);
        }
        self.fault.clone_from(&last.handover.fault);
        self.windows.resume(&last.handover, state.last_window);
        self.out.names.clone_from(&last.names);
        let is_in_time = |at: Timestamp| self.cutoff.is_none_or(|cutoff| at <= cutoff);
        let open = Vec::from_iter(last.open.iter().filter(|open| is_in_time(open.slice.start)).cloned());
        for (_, launch) in state.launches.iter() {
            if let Some(work) = &launch.value
                && launch.missing() > 0
                && is_in_time(work.launched)
            {
                self.launches.take_over(work.clone());
            }
        }
        for OpenSlice { slice, range } in open {
            match range {
                Some((id, depth)) => self.threads.open_range(id, depth, slice, &mut self.out),
                None => self.enter(slice),
            }
        }
        for (correlation, launch) in state.launches.iter() {
            self.launches.set_seen(correlation, launch.seen());
            if launch.value.is_some() {
                self.launches.set_has_arrow(correlation);
            }
        }
        // Work that the other writer counted as lost must not count again as unreported.
        use LossReason::*;
        let of_work = [VendorDropped, WriterBehind, Untimed, LaunchEvicted, EventCap, SizeCap, WriteFailed];
        let counted = of_work.iter().filter_map(|reason| lost.get(reason)).sum::<u64>();
        self.launches.add_lost_records(counted.min(self.launches.missing()));
    }

    /// The last time that anything taken in so far has reached.
    pub fn latest(&self) -> Timestamp {
        let ended = self.out.slices.iter().map(|slice| slice.end.unwrap_or(slice.start));
        ended.chain(self.threads.open().iter().map(|open| open.slice.start)).max().unwrap_or_default()
    }
}
