//! What each of a program's calls does on the mock.

use std::time::Duration;

use gputrace_core::{
    ActivityKind, ApiCall, CallClass, Config, Direction, Event, ExpectedOps, GraphMode, HostEvent, KernelShape, Label,
    Level, Memcpy, MemoryKind, OpKind, Queue, RangeId, Unsampled,
};

use crate::device::NEVER;
use crate::gpu::Ops;
use crate::{Call, Driver, HostThread, MockGpu};

const FULL_QUEUE_NS: u64 = 50_000_000;
const COPY_BYTES_PER_NS: u64 = 25;
const PAGEABLE_BYTES_PER_NS: u64 = 6;
const MEMSET_BYTES_PER_NS: u64 = 2000;

impl MockGpu {
    fn submit(&self, thread: &mut HostThread, call: ApiCall<'_>, queue: Queue, ops: &Ops<'_>) {
        let call = ApiCall { queue: Some(queue), ..call };
        self.api(thread, call, |thread, id, entered| {
            let records = self.enqueue(thread, queue, id, entered, ops);
            // As with a real driver, a launch blocks while the queue is full.
            let start = self.state().devices.last_start(queue);
            if !thread.is_virtual && start != NEVER && start.since(entered) > FULL_QUEUE_NS {
                std::thread::sleep(Duration::from_nanos(start.since(entered) - FULL_QUEUE_NS));
            }
            Ok(records)
        });
    }

    fn copy_pageable(&self, thread: &mut HostThread, queue: Queue, bytes: u64) {
        let (source, destination) = (MemoryKind::Pageable, MemoryKind::Device);
        let kind =
            OpKind::Memcpy(Memcpy { bytes, direction: Direction::HostToDevice, source, destination, peers: None });
        let ops = Ops { name: b"", kind, count: 1, duration_ns: 1_000 + bytes / PAGEABLE_BYTES_PER_NS, graph: None };
        let call = ApiCall { queue: Some(queue), bytes: Some(bytes), ..named("mockMemcpy", CallClass::Memcpy) };
        self.api(thread, call, |thread, id, entered| {
            let records = self.enqueue(thread, queue, id, entered, &ops);
            self.wait_until_idle(thread);
            Ok(records)
        });
    }

    fn change_memory(&self, thread: &mut HostThread, call: ApiCall<'_>, device: u32, bytes: i64) {
        self.api(thread, ApiCall { bytes: Some(bytes.unsigned_abs()), ..call }, |_, _, at| {
            if let Some(sinks) = self.sinks_if(|config| config.kinds.contains(ActivityKind::Memory)) {
                sinks.collector.record(&Event::Memory { device, at, bytes });
            }
            Ok(ExpectedOps::NONE)
        });
    }
}

impl Driver for MockGpu {
    fn call(&self, thread: &mut HostThread, call: &Call<'_>) {
        let one = |name, kind, duration_ns| Ops { name, kind, count: 1, duration_ns, graph: None };
        match *call {
            Call::Launch { kernel, queue, duration_ns } => {
                let call = ApiCall { kernel: kernel.bytes(), ..named("mockLaunchKernel", CallClass::Launch) };
                self.submit(thread, call, queue, &one(kernel.bytes(), shape_of(kernel.bytes()), duration_ns));
            }
            Call::FailedLaunch { kernel, queue } => {
                let launch = named("mockLaunchKernel", CallClass::Launch);
                let call = ApiCall { kernel: kernel.bytes(), queue: Some(queue), ..launch };
                self.api(thread, call, |_, _, _| Err("MOCK_ERROR_INVALID_VALUE"));
            }
            Call::LaunchGraph { graph, kernel, nodes, queue, node_ns } => {
                let is_sampled = self.state().level == Level::Sampled;
                let ops = if is_sampled || self.sinks_if(|config| config.graphs == GraphMode::Whole).is_some() {
                    one(b"", OpKind::Graph, node_ns * u64::from(nodes))
                } else {
                    Ops { count: nodes, ..one(kernel.bytes(), shape_of(kernel.bytes()), node_ns) }
                };
                let ops = Ops { graph: Some(graph), ..ops };
                if let Some(sinks) = self.sinks_if(describes_graphs) {
                    let at = self.time(thread);
                    self.state().graphs.describe(graph, sinks, thread.id, at);
                }
                let name = Unsampled::Replay { graph }.name().filter(|_| is_sampled).unwrap_or_default();
                let call = ApiCall { kernel: name.as_bytes(), ..named("mockGraphLaunch", CallClass::GraphLaunch) };
                self.submit(thread, call, queue, &ops);
            }
            Call::EditGraph(graph, edit) => {
                if let Some(sinks) = self.sinks_if(describes_graphs) {
                    let at = self.time(thread);
                    self.state().graphs.edit(graph, edit, || sinks.capture(thread.id, at));
                }
            }
            Call::Copy { queue, bytes, to_device } => {
                let (direction, source, destination) = if to_device {
                    (Direction::HostToDevice, MemoryKind::Pinned, MemoryKind::Device)
                } else {
                    (Direction::DeviceToHost, MemoryKind::Device, MemoryKind::Pinned)
                };
                let kind = OpKind::Memcpy(Memcpy { bytes, direction, source, destination, peers: None });
                let call = ApiCall { bytes: Some(bytes), ..named("mockMemcpyAsync", CallClass::Memcpy) };
                self.submit(thread, call, queue, &one(b"", kind, 1_000 + bytes / COPY_BYTES_PER_NS));
            }
            Call::PageableCopy { queue, bytes } => self.copy_pageable(thread, queue, bytes),
            Call::FailedAllocate { bytes } => {
                let call = ApiCall { bytes: Some(bytes), ..named("mockMalloc", CallClass::Alloc) };
                self.api(thread, call, |_, _, _| Err("MOCK_ERROR_OUT_OF_MEMORY"));
            }
            Call::Memset { queue, bytes } => {
                let call = ApiCall { bytes: Some(bytes), ..named("mockMemsetAsync", CallClass::Memset) };
                let ops = one(b"", OpKind::Memset { bytes, value: 0 }, 1_000 + bytes / MEMSET_BYTES_PER_NS);
                self.submit(thread, call, queue, &ops);
            }
            Call::Allocate { device, bytes } => {
                self.change_memory(thread, named("mockMalloc", CallClass::Alloc), device, bytes.into());
            }
            Call::Free { device, bytes } => {
                self.change_memory(thread, named("mockFree", CallClass::Free), device, -i64::from(bytes));
            }
            Call::Synchronize => self.api(thread, named("mockDeviceSynchronize", CallClass::Sync), |thread, _, _| {
                self.wait_until_idle(thread);
                Ok(ExpectedOps::NONE)
            }),
            Call::Push(name) => {
                let (id, depth) = thread.ranges.push(thread.id, 0);
                self.annotate(thread, HostEvent::Push { id, depth, label: Label::new(name.bytes()) });
            }
            Call::Pop => {
                if let Some((id, _)) = thread.ranges.pop(thread.id, 0) {
                    self.annotate(thread, HostEvent::Pop { id });
                }
            }
            Call::Start(name, serial) => {
                self.annotate(
                    thread,
                    HostEvent::Start { id: RangeId::new(thread.id, serial), label: Label::new(name.bytes()) },
                );
            }
            Call::End { started_on, serial } => {
                self.annotate(thread, HostEvent::End { id: RangeId::new(started_on, serial) })
            }
            Call::Mark(name) => self.annotate(thread, HostEvent::Mark(Label::new(name.bytes()))),
            Call::NameThread(name) => {
                self.annotate(thread, HostEvent::NameThread { thread: thread.id, name: name.bytes() })
            }
            Call::NameStream(stream, name) => {
                self.annotate(thread, HostEvent::NameStream { stream, name: name.bytes() })
            }
        }
    }
}

/// Under sampling, that is for their collectives.
fn describes_graphs(config: &Config) -> bool {
    config.follows_graphs() || config.sampling.is_some()
}

fn named(name: &'static str, class: CallClass) -> ApiCall<'static> {
    ApiCall { name: name.as_bytes(), class, correlation: Default::default(), kernel: b"", queue: None, bytes: None }
}

/// A plausible shape, which is the same for every launch of a kernel.
fn shape_of(kernel: &[u8]) -> OpKind {
    let variety = kernel.len() as u32;
    OpKind::Kernel(KernelShape {
        grid: [132 * (1 + variety % 8), 1, 1],
        block: [128 << (variety % 2), 1, 1],
        registers: 32 + variety % 5 * 8,
        dynamic_shared_bytes: variety % 3 * 16_384,
        occupancy: Some([10_000, 7_500, 5_000][variety as usize % 3]),
        ..KernelShape::default()
    })
}
