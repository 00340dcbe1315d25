//! Works out, from a file's batches, what its writer was still waiting for.

use gputrace_core::{Awaited, Batch, CorrelationId, Detail, ExpectedOps, LaunchTable, Slice, Window};

use super::progress::Progress;

#[derive(Default)]
pub struct FileState {
    /// A launch has no value until one of its calls has returned and announced work.
    pub(super) launches: LaunchTable<Option<Awaited>>,
    pub(super) progress: Progress,
    pub(super) last_window: Option<Window>,
    /// The calls that the last batch left open. Their work may come before they return.
    open_calls: Vec<CorrelationId>,
    has_begun: bool,
}

impl FileState {
    pub fn add(&mut self, batch: &Batch) {
        let is_first = !self.has_begun;
        self.has_begun = true;
        for &report in &batch.handover.progress {
            self.progress.add_report(report);
        }
        self.progress.note(&batch.slices);
        if is_first {
            for &(correlation, seen) in &batch.handover.early {
                self.open_call(correlation);
                self.launches.set_seen(correlation, seen);
            }
        }
        self.add_calls(batch);
        for slice in &batch.slices {
            if let Detail::Op(op) = &slice.detail {
                self.launches.join(op.correlation, |_| (), drop);
            }
            self.progress.note_call(slice);
            self.last_window = self.last_window.max(Window::of(slice));
        }
        // A ring's oldest file may lack the calls. What it says of them holds as of the end of its first batch.
        if is_first {
            for work in &batch.handover.awaited {
                if work.ops == 0 {
                    self.progress.add_unsampled(work);
                    continue;
                }
                self.launches.remove(work.correlation);
                self.launches.add_call(work.correlation, ExpectedOps::Exactly(work.ops), Some(work.clone()));
            }
        }
        self.progress.retire_unsampled();
    }

    fn add_calls(&mut self, batch: &Batch) {
        let open_before = std::mem::take(&mut self.open_calls);
        for open in &batch.open {
            if let Detail::Call(call) = &open.slice.detail {
                self.open_call(call.correlation);
            }
        }
        for work in batch.slices.iter().filter_map(announced_by) {
            self.launches.add_call(work.correlation, ExpectedOps::Exactly(work.ops), Some(work));
        }
        // Only now, so that no launch ends before this batch has had its say.
        for correlation in open_before {
            self.launches.exit(correlation, ExpectedOps::NONE, |_| (), drop);
        }
    }

    fn open_call(&mut self, correlation: CorrelationId) {
        self.launches.enter(correlation, || None);
        self.open_calls.push(correlation);
    }
}

fn announced_by(slice: &Slice) -> Option<Awaited> {
    let Detail::Call(call) = &slice.detail else { return None };
    if call.ops == 0 {
        return None;
    }
    Some(Awaited {
        correlation: call.correlation,
        name: call.kernel.as_ref().unwrap_or(&slice.name).clone(),
        queue: call.queue,
        thread: slice.track.thread()?,
        launched: slice.start,
        range: None,
        ops: call.ops,
        args: slice.args.clone(),
    })
}
