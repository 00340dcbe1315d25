//! One HSA queue of the program's, whose packets pass through us.

use std::ops::Range;
use std::sync::Arc;

use gputrace_core::LossReason;
use gputrace_process::guest;

use super::dispatch::{Dispatch, DispatchReport, Timing};
use super::forwarding::SignalForwarder;
use super::packet_calls::PacketCalls;
use super::pending::PendingDispatches;
use super::ring::Ring;
use crate::gpus::Gpu;
use crate::hip::current_call::EnqueuingCall;
use crate::hsa::api::HsaQueue;
use crate::hsa::packet::Packet;
use crate::hsa::signal::Signal;
use crate::hsa::sys;
use crate::runtime::Runtime;

pub struct TracedQueue {
    runtime: &'static Runtime,
    gpu: &'static Gpu,
    ring: Ring,
    id: u32,
    is_cooperative: bool,
    calls: PacketCalls,
    pending: PendingDispatches,
    forwarder: Arc<SignalForwarder>,
}

impl TracedQueue {
    /// `kind` is the one that the program asked for.
    pub fn new(runtime: &'static Runtime, gpu: &'static Gpu, ring: Ring, handle: &HsaQueue, kind: u32) -> Self {
        Self {
            runtime,
            gpu,
            ring,
            id: handle.id as u32,
            is_cooperative: kind == sys::QUEUE_COOPERATIVE,
            calls: PacketCalls::new(handle.size),
            pending: PendingDispatches::new(runtime, gpu),
            forwarder: SignalForwarder::new(runtime.hsa()),
        }
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// That of the handle which the program holds.
    #[inline]
    pub fn address(&self) -> usize {
        self.ring.address()
    }

    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    #[inline]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    #[inline]
    pub fn set_call(&self, indices: Range<u64>, call: &EnqueuingCall) {
        for index in indices {
            self.calls.set(index, call);
        }
    }

    /// The call that reserved the packet at `index`.
    #[inline]
    pub fn call_of(&self, index: u64) -> Option<EnqueuingCall> {
        self.calls.get(index)
    }

    /// Enters the dispatch in the pending table, and returns its packet with our signal.
    #[inline]
    pub fn timed(&self, packet: &Packet, dispatch: Dispatch) -> Packet {
        let is_reported = dispatch.is_reported && dispatch.timing != Timing::Unsampled;
        let timer = self.pending.add(dispatch);
        // After a stop, the writer knows from the call whether it misses this one.
        if timer.is_none() && is_reported && self.runtime.state().is_recording() {
            self.runtime.sinks().collector.lost(LossReason::WriterBehind, 1);
        }
        if packet.signal == Signal::NONE {
            return packet.with_signal(timer.unwrap_or(Signal::NONE));
        }
        if let Some(ours) = self.forwarder.replace(packet.signal, timer) {
            return packet.with_signal(ours);
        }
        // It then counts as having no times.
        if let Some(timer) = timer {
            self.runtime.hsa().fire_signal(timer);
        }
        *packet
    }

    /// The packet as it is, unless its signal would fire before an earlier one has been forwarded.
    #[inline]
    pub fn untimed(&self, packet: &Packet) -> Packet {
        if packet.completes_signal()
            && self.forwarder.has_pending()
            && let Some(ours) = self.forwarder.replace(packet.signal, None)
        {
            return packet.with_signal(ours);
        }
        *packet
    }

    /// Returns a signal for a dispatch that is to complete both of these, with its times.
    pub fn share_signal(&self, profilers: Signal, displaced: Signal) -> Option<Signal> {
        self.forwarder.share(profilers, displaced)
    }

    /// For when another tool has moved our signals off their dispatches.
    pub fn give_up_times(&self) {
        if self.pending.distrust_times() {
            self.runtime.fail(
                "kernels have no times from here on: another profiler puts packets of its own around each, as for \
                 counters",
                "Record in a run without that profiler.",
            );
        }
    }

    /// How many dispatches have been timed so far.
    pub fn dispatch_count(&self) -> u64 {
        self.pending.added()
    }

    pub fn forward_signals(&self) {
        self.forwarder.forward_fired();
    }

    /// For the writer. Returns how many dispatches are still running.
    pub fn take_finished(&self, finished: &mut Vec<DispatchReport>) -> usize {
        self.pending.take_finished(u64::MAX, |dispatch| finished.push(dispatch))
    }

    /// For any other thread: what has finished goes to the collector. Returns how many of the first `count` have not.
    pub fn record_finished(&self, count: u64) -> usize {
        self.pending.take_finished(count, |dispatch| self.record(&dispatch))
    }

    /// Ends the timing while the queue lives on, and gives `report` the dispatches that were left.
    pub fn stop(&self, report: impl FnMut(DispatchReport)) {
        self.forwarder.close(false);
        self.pending.close(false, report);
    }

    /// Call once the runtime has destroyed the queue.
    pub fn on_destroyed(&self) {
        // A cooperative queue may have been handed to another thread meanwhile, and so still complete our signals.
        let is_gone = !self.is_cooperative;
        self.forwarder.close(is_gone);
        guest::entry((), || self.pending.close(is_gone, |dispatch| self.record(&dispatch)));
    }

    fn record(&self, dispatch: &DispatchReport) {
        self.runtime.sinks().collector.record(&dispatch.event());
    }
}
