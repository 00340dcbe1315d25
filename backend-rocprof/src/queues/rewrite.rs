//! Every packet on its way to the GPU. This is the hot path: a dispatch gets a signal of ours, and little else.

use std::sync::{Arc, OnceLock};

use gputrace_core::{ActivityKind, OpKind, SampleKey, Unsampled, blocks};
use gputrace_process::guest;

use super::dispatch::{Dispatch, Timing};
use super::queue::TracedQueue;
use crate::code::{Kernel, LoadedCode};
use crate::hip::connection::HipConnection;
use crate::hip::copy_timer::Mover;
use crate::hip::current_call::EnqueuingCall;
use crate::hip::{current_call, handles};
use crate::hsa::packet::Packet;
use crate::runtime::Runtime;

/// Work that no HIP stream claims stands in a row for its HSA queue, numbered from here.
const FIRST_QUEUE_ROW: u32 = handles::MAX_STREAM + 1;

/// Puts packets of its own around dispatches, as a thread trace does.
pub trait DispatchWrapper: Sync {
    /// While it is, every dispatch goes through `submit`, also one that is not reported.
    fn is_active(&self) -> bool;

    /// Adds the packet that [`TracedQueue::timed`] gives to `out`, with whatever must stand around it.
    fn submit(&self, queue: &Arc<TracedQueue>, packet: &Packet, dispatch: Dispatch, out: &mut Vec<Packet>);
}

pub struct PacketRewriter {
    runtime: &'static Runtime,
    code: &'static LoadedCode,
    hip: &'static HipConnection,
    wrapper: OnceLock<&'static dyn DispatchWrapper>,
}

impl PacketRewriter {
    pub fn new(runtime: &'static Runtime, code: &'static LoadedCode, hip: &'static HipConnection) -> Self {
        Self { runtime, code, hip, wrapper: OnceLock::new() }
    }

    /// There is room for one.
    pub fn set_wrapper(&self, wrapper: &'static dyn DispatchWrapper) {
        self.wrapper.get_or_init(|| wrapper);
    }

    /// Adds to `out` what the GPU is to run in place of the packet that the program wrote at `index`. A queue's packets
    /// must come in order, and from one thread at a time.
    #[inline]
    pub fn rewrite(&self, queue: &Arc<TracedQueue>, index: u64, packet: &Packet, out: &mut Vec<Packet>) {
        let len_before = out.len();
        let is_timed =
            guest::entry(false, || self.runtime.state().is_recording() && self.try_time(queue, packet, index, out));
        if !is_timed {
            // Whatever a panic left half done must not hold the queue.
            out.truncate(len_before);
            out.push(queue.untimed(packet));
        }
    }

    /// Returns false, and adds nothing to `out`, for a packet that is not to be timed.
    #[inline]
    fn try_time(&self, queue: &Arc<TracedQueue>, packet: &Packet, index: u64, out: &mut Vec<Packet>) -> bool {
        let call = queue.call_of(index);
        if !packet.is_dispatch() {
            current_call::note_packet(call, false);
            return false;
        }
        let kernel = self.code.kernel(packet.kernel_object());
        let is_reported = match call {
            Some(call) => {
                let is_part_of_copy = call.hip_reports_copies && packet.completes_signal() && kernel.moves_data();
                if is_part_of_copy && let Some(hip) = self.hip.tracer() {
                    hip.copies().add_part(call.correlation, packet.signal, Mover::Kernel { agent: queue.gpu().agent });
                }
                call.times_kernels && !is_part_of_copy
            }
            None => self.runtime.times(ActivityKind::Kernel),
        };
        let shape = packet.shape(kernel.shape);
        let timing = match &call {
            Some(call) if is_reported => self.choose(call, &kernel, packet.kernel_object(), blocks(shape.grid)),
            _ => Timing::Always,
        };
        current_call::note_packet(call, is_reported && timing != Timing::Unsampled);
        // A thread trace must know of all that runs.
        let wrapper = self.wrapper.get().filter(|wrapper| wrapper.is_active());
        if !is_reported && wrapper.is_none() {
            return false;
        }
        let mut graph = None;
        if let Some(hip) = self.hip.tracer() {
            match &call {
                Some(call) => graph = hip.next_graph_node(call, &kernel.name),
                None if kernel.is_internal() => {}
                None => hip.warn_of_kernel_without_call(),
            }
        }
        let dispatch = Dispatch {
            kind: OpKind::Kernel(shape),
            kernel,
            stream: call.and_then(|call| call.stream).unwrap_or(FIRST_QUEUE_ROW + queue.id()),
            correlation: call.map_or_else(|| self.runtime.next_correlation(), |call| call.correlation),
            graph,
            is_reported,
            timing,
            ran: None,
        };
        match wrapper {
            Some(wrapper) => wrapper.submit(queue, packet, dispatch, out),
            None => out.push(queue.timed(packet, dispatch)),
        }
        true
    }

    #[inline]
    fn choose(&self, call: &EnqueuingCall, kernel: &Kernel, address: u64, blocks: u32) -> Timing {
        let Some(sampler) = self.runtime.sampler() else { return Timing::Always };
        let entered = current_call::may_skip_timing(call).filter(|_| !kernel.is_internal() && !kernel.is_collective());
        let Some(entered) = entered else { return Timing::Always };
        let key = SampleKey::kernel(address, blocks);
        match sampler.choose(key, call.correlation, entered) {
            Some(weight) => Timing::Sampled { key, weight },
            None => {
                current_call::note_unsampled(Unsampled::Kernel { blocks });
                Timing::Unsampled
            }
        }
    }
}
