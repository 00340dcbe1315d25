//! A queue's dispatches that have not been reported, and the pool of signals that time them.
//!
//! The writer polls these signals. A handler for each would cost the launching thread a system call, and the
//! runtime's handler thread looks at every waiting signal each time that it wakes.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gputrace_core::{CorrelationId, Queue, StreamProgress};
use gputrace_process::guest::lock;

use super::dispatch::{Dispatch, DispatchReport, Timing};
use crate::clock::Interval;
use crate::gpus::Gpu;
use crate::hsa::signal::Signal;
use crate::runtime::Runtime;

/// The writer is woken after this many, which keeps the pool small.
const WAKE_AFTER: usize = 2048;
/// Eight times what HIP lets a queue hold.
const MAX_SIGNALS: usize = 1 << 17;

pub struct PendingDispatches {
    runtime: &'static Runtime,
    gpu: &'static Gpu,
    /// All that the launching thread touches. Nobody holds it for more than a moment.
    launching: Mutex<Launching>,
    polling: Mutex<Polling>,
    trusts_times: AtomicBool,
}

struct Entry {
    /// How many dispatches came before it.
    serial: u64,
    signal: Signal,
    dispatch: Dispatch,
}

#[derive(Default)]
struct Launching {
    new: Vec<Entry>,
    free_signals: Vec<Signal>,
    signals_made: usize,
    added: u64,
    closed: bool,
}

#[derive(Default)]
struct Polling {
    entries: Vec<Entry>,
    /// Empty. It changes places with `Launching::new`, so that the launching thread need not allocate.
    spare: Vec<Entry>,
}

impl PendingDispatches {
    pub fn new(runtime: &'static Runtime, gpu: &'static Gpu) -> Self {
        Self {
            runtime,
            gpu,
            launching: Mutex::default(),
            polling: Mutex::default(),
            trusts_times: AtomicBool::new(true),
        }
    }

    /// Returns the signal that times it. `None` if there is no signal to be had, and after `close`.
    #[inline]
    pub fn add(&self, dispatch: Dispatch) -> Option<Signal> {
        let mut launching = lock(&self.launching);
        if launching.closed {
            return None;
        }
        let signal = match launching.free_signals.pop() {
            Some(signal) => signal,
            None if launching.signals_made == MAX_SIGNALS => return None,
            None => {
                // This is slow, and the writer must not wait for it just when launches come fastest.
                drop(launching);
                let signal = self.runtime.hsa().create_polled_signal()?;
                launching = lock(&self.launching);
                if launching.closed {
                    self.runtime.hsa().destroy_signal(signal);
                    return None;
                }
                launching.signals_made += 1;
                signal
            }
        };
        let serial = launching.added;
        launching.added += 1;
        launching.new.push(Entry { serial, signal, dispatch });
        if launching.new.len() == WAKE_AFTER {
            drop(launching);
            self.runtime.sinks().wake();
        }
        Some(signal)
    }

    /// From now on, dispatches are reported with no times. Returns true the first time.
    pub fn distrust_times(&self) -> bool {
        self.trusts_times.swap(false, Relaxed)
    }

    pub fn added(&self) -> u64 {
        lock(&self.launching).added
    }

    /// Gives `report` what has finished. Returns how many of the first `count` dispatches have not.
    pub fn take_finished(&self, count: u64, mut report: impl FnMut(DispatchReport)) -> usize {
        let Polling { entries, spare } = &mut *lock(&self.polling);
        std::mem::swap(&mut lock(&self.launching).new, spare);
        entries.append(spare);
        let mut freed = Vec::new();
        // The newest is found first, or a later dispatch that fires while we look would be reported before this one.
        let end = entries.iter().rposition(|entry| entry.signal.has_fired()).map_or(0, |newest| newest + 1);
        let mut last_unsampled = BTreeMap::new();
        for Entry { signal, dispatch, .. } in entries.extract_if(..end, |entry| entry.signal.has_fired()) {
            if dispatch.timing == Timing::Unsampled {
                last_unsampled.insert(dispatch.stream, dispatch.correlation);
            } else {
                self.finish(dispatch, self.time_of(signal), &mut report);
            }
            signal.reset();
            freed.push(signal);
        }
        lock(&self.launching).free_signals.append(&mut freed);
        self.report_progress(last_unsampled, true, &mut report);
        // Only the oldest is running, and the others on this queue wait for it.
        let running = entries.first().map(|entry| &entry.dispatch).filter(|oldest| oldest.timing == Timing::Unsampled);
        self.report_progress(running.map(|oldest| (oldest.stream, oldest.correlation)), false, &mut report);
        entries.partition_point(|entry| entry.serial < count)
    }

    fn report_progress(
        &self,
        launches: impl IntoIterator<Item = (u32, CorrelationId)>,
        has_finished: bool,
        report: &mut impl FnMut(DispatchReport),
    ) {
        for (stream, launch) in launches.into_iter().filter(|_| self.runtime.state().is_delivering()) {
            let queue = Queue { device: self.gpu.device.id, stream };
            let at = self.runtime.sinks().clock.now();
            report(DispatchReport::Progress(StreamProgress { queue, launch, at, has_finished }));
        }
    }

    /// Gives `report` all that are left, those still running with no times. Their signals are kept for as long as the
    /// GPU may complete them, which is until the queue is destroyed.
    pub fn close(&self, is_destroyed: bool, mut report: impl FnMut(DispatchReport)) {
        let mut unused = {
            let mut launching = lock(&self.launching);
            launching.closed = true;
            std::mem::take(&mut launching.free_signals)
        };
        self.take_finished(0, &mut report);
        unused.append(&mut lock(&self.launching).free_signals);
        let entries = &mut lock(&self.polling).entries;
        for entry in entries.iter_mut().filter(|entry| entry.dispatch.timing != Timing::Unsampled) {
            // It has times only if its kernel has ended, and another profiler is still holding it.
            self.finish(entry.dispatch.clone(), self.time_of(entry.signal), &mut report);
            entry.dispatch.is_reported = false;
        }
        if is_destroyed {
            unused.extend(entries.drain(..).map(|entry| entry.signal).filter(|signal| !signal.is_held()));
        }
        for signal in unused {
            self.runtime.hsa().destroy_signal(signal);
        }
    }

    #[inline]
    fn finish(&self, dispatch: Dispatch, time: Option<Interval>, report: &mut impl FnMut(DispatchReport)) {
        if let Some(ran) = &dispatch.ran
            && let Some(time) = time
        {
            let _ = ran.set(time);
        }
        if let (Timing::Sampled { key, weight }, Some((start, end))) = (dispatch.timing, time)
            && let Some(sampler) = self.runtime.sampler()
        {
            sampler.observe(key, weight, end.since(start));
        }
        if dispatch.is_reported && self.runtime.state().is_delivering() {
            report(DispatchReport::finished(dispatch, self.gpu.device.id, time));
        }
    }

    fn time_of(&self, signal: Signal) -> Option<Interval> {
        if !self.trusts_times.load(Relaxed) {
            return None;
        }
        Some(self.runtime.clock().interval(self.runtime.hsa().dispatch_ticks(self.gpu.agent, signal)?))
    }
}
