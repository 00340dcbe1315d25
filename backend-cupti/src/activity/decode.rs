//! Turns activity records into events. It takes bytes, and needs no GPU.

use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{
    Activity, Category, Collector, Device, Direction, Event, GpuOp, GraphNode, IdWidener, KernelShape, LossReason,
    Memcpy, MemoryKind, OpKind, Queue, Timestamp, Track, Value,
};
use gputrace_cuda_driver::driver::format_uuid;
use gputrace_cuda_driver::occupancy::Limits;

use super::context_memory::ContextMemory;
use super::corrections::Corrections;
use super::facts::{Fact, Facts};
use super::layout::{
    COMMAND_BUFFER_FULL, any, decompress, device, graph, kernel, memcpy, memory, memset, overhead, peer, sync, unified,
};
use crate::sys;

/// Reads the string that a record points to.
pub type Strings<'a> = &'a dyn Fn(u64) -> &'a [u8];

/// What the device records so far have said, by device.
#[derive(Default)]
struct DeviceLimits(Vec<(u32, Limits)>);

impl DeviceLimits {
    #[inline]
    fn get(&self, device: u32) -> Option<Limits> {
        self.0.iter().find(|(known, _)| *known == device).map(|&(_, limits)| limits)
    }

    fn set(&mut self, device: u32, limits: Limits) {
        self.0.retain(|(known, _)| *known != device);
        self.0.push((device, limits));
    }
}

/// What lasts from one decoder to the next.
#[derive(Default)]
pub struct DecoderState {
    limits: DeviceLimits,
    facts: Arc<Facts>,
    memory: ContextMemory,
    corrections: Corrections,
}

impl DecoderState {
    pub fn new(facts: Arc<Facts>) -> Self {
        Self { facts, ..Self::default() }
    }

    #[cold]
    fn take_facts(&mut self) {
        for fact in self.facts.take() {
            match fact {
                Fact::ContextDestroyed { context, at } => self.memory.context_destroyed(context, at),
                fact => self.corrections.learn(fact),
            }
        }
    }
}

pub struct Decoder<'a> {
    out: &'a mut dyn FnMut(&Event<'_>),
    /// Only for counting the records that cannot be read.
    collector: &'a dyn Collector,
    correlations: &'a IdWidener,
    strings: Strings<'a>,
    state: &'a mut DecoderState,
    /// Copies, by address. The originals lie among data that CUPTI writes on the launching threads, and reading one
    /// for every record would keep taking that cache line from them.
    kernel_names: HashMap<u64, Box<[u8]>>,
    saw_unified_memory: bool,
}

/// The fields that every kind of GPU work has, in its own places.
macro_rules! op {
    ($decoder:expr, $record:expr, $layout:ident, $name:expr, $kind:expr, $node:expr) => {{
        let start = $layout::START.of($record)?;
        let end = $layout::END.of($record)?;
        let graph = $layout::GRAPH.of($record)?;
        GpuOp {
            name: $name,
            kind: $kind,
            queue: Queue { device: $layout::DEVICE.of($record)?, stream: $layout::STREAM.of($record)? },
            time: time_of(start, end),
            correlation: $decoder.correlations.widen($layout::CORRELATION.of($record)?),
            // The upper half of a node's id repeats the graph's.
            graph: if graph == 0 { None } else { Some(GraphNode { graph, node: $node as u32 }) },
            args: &[],
            counters: None,
        }
    }};
}

impl<'a> Decoder<'a> {
    pub fn new(
        out: &'a mut dyn FnMut(&Event<'_>),
        collector: &'a dyn Collector,
        correlations: &'a IdWidener,
        strings: Strings<'a>,
        state: &'a mut DecoderState,
    ) -> Self {
        Self {
            out,
            collector,
            correlations,
            strings,
            state,
            kernel_names: HashMap::default(),
            saw_unified_memory: false,
        }
    }

    pub fn saw_unified_memory(&self) -> bool {
        self.saw_unified_memory
    }

    /// `record` may run on past the record's end.
    #[inline]
    pub fn record(&mut self, record: &[u8]) {
        if !self.state.facts.is_empty() {
            self.state.take_facts();
        }
        if self.try_record(record).is_none() {
            self.collector.lost(LossReason::Damaged, 1);
        }
    }

    /// Call after the records that are ready, to deliver what waited for them. With `is_last`, no more will come.
    pub fn catch_up(&mut self, now: Timestamp, is_last: bool) {
        self.state.take_facts();
        self.state.memory.free_destroyed(now, self.out);
        self.state.corrections.catch_up(now, is_last, self.out);
    }

    #[inline]
    fn try_record(&mut self, r: &[u8]) -> Option<()> {
        let op = match any::KIND.of(r)? {
            sys::KIND_KERNEL | sys::KIND_SERIAL_KERNEL => {
                let kind = OpKind::Kernel(self.shape(r)?);
                let address = kernel::NAME.of(r)?;
                let name = self.kernel_names.entry(address).or_insert_with(|| (self.strings)(address).into());
                op!(self, r, kernel, name, kind, kernel::NODE.of(r)?)
            }
            sys::KIND_MEMCPY => {
                let copy = Memcpy {
                    bytes: memcpy::BYTES.of(r)?,
                    direction: direction(memcpy::DIRECTION.of(r)?),
                    source: memory_kind(memcpy::SOURCE.of(r)?.into()),
                    destination: memory_kind(memcpy::DESTINATION.of(r)?.into()),
                    peers: None,
                };
                op!(self, r, memcpy, b"", OpKind::Memcpy(copy), memcpy::NODE.of(r)?)
            }
            sys::KIND_PEER_MEMCPY => {
                let copy = Memcpy {
                    bytes: peer::BYTES.of(r)?,
                    direction: Direction::PeerToPeer,
                    source: memory_kind(peer::SOURCE.of(r)?.into()),
                    destination: memory_kind(peer::DESTINATION.of(r)?.into()),
                    peers: Some([peer::SOURCE_DEVICE.of(r)?, peer::DESTINATION_DEVICE.of(r)?]),
                };
                op!(self, r, peer, b"", OpKind::Memcpy(copy), peer::NODE.of(r)?)
            }
            sys::KIND_MEMSET => {
                let kind = OpKind::Memset { bytes: memset::BYTES.of(r)?, value: memset::VALUE.of(r)? };
                op!(self, r, memset, b"", kind, memset::NODE.of(r)?)
            }
            sys::KIND_GRAPH => op!(self, r, graph, b"", OpKind::Graph, 0u64),
            sys::KIND_DECOMPRESS => return self.decompression(r),
            sys::KIND_MEMORY => return self.memory(r),
            sys::KIND_OVERHEAD => return self.overhead(r),
            sys::KIND_SYNC => return self.sync(r),
            sys::KIND_UNIFIED_MEMORY => return self.unified_memory(r),
            sys::KIND_DEVICE if device::VISIBLE.of(r)? != 0 => return self.device(r),
            _ => return Some(()),
        };
        self.state.corrections.pass(op, self.out);
        Some(())
    }

    fn memory(&mut self, r: &[u8]) -> Option<()> {
        if !matches!(memory_kind(memory::KIND.of(r)?), MemoryKind::Device | MemoryKind::Array) {
            return Some(());
        }
        let sign = if memory::OPERATION.of(r)? == sys::MEMORY_ALLOCATION { 1 } else { -1 };
        let bytes = i64::try_from(memory::BYTES.of(r)?).ok()? * sign;
        let device = memory::DEVICE.of(r)?;
        let at = Timestamp(memory::AT.of(r)?);
        self.state.memory.free_destroyed(at, self.out);
        let is_from_pool = memory::POOL_TYPE.of(r)? != 0;
        if is_from_pool || self.state.memory.add(memory::CONTEXT.of(r)?, device, at, bytes) {
            (self.out)(&Event::Memory { device, at, bytes });
        }
        Some(())
    }

    /// It is a copy within the GPU, of which only the compressed size is known.
    fn decompression(&mut self, r: &[u8]) -> Option<()> {
        let copy = Memcpy {
            bytes: decompress::BYTES.of(r)?,
            direction: Direction::DeviceToDevice,
            source: MemoryKind::Unknown,
            destination: MemoryKind::Unknown,
            peers: None,
        };
        (self.out)(&Event::Op(GpuOp {
            name: b"",
            kind: OpKind::Memcpy(copy),
            queue: Queue { device: decompress::DEVICE.of(r)?, stream: decompress::STREAM.of(r)? },
            time: time_of(decompress::START.of(r)?, decompress::END.of(r)?),
            correlation: self.correlations.widen(decompress::CORRELATION.of(r)?),
            graph: None,
            args: &[("compressed_bytes", Value::Unsigned(copy.bytes))],
            counters: None,
        }));
        Some(())
    }

    #[inline]
    fn shape(&self, r: &[u8]) -> Option<KernelShape> {
        let mut shape = KernelShape {
            grid: [kernel::GRID_X.of(r)?, kernel::GRID_Y.of(r)?, kernel::GRID_Z.of(r)?],
            block: [kernel::BLOCK_X.of(r)?, kernel::BLOCK_Y.of(r)?, kernel::BLOCK_Z.of(r)?],
            cluster: [kernel::CLUSTER_X.of(r)?, kernel::CLUSTER_Y.of(r)?, kernel::CLUSTER_Z.of(r)?],
            registers: kernel::REGISTERS.of(r)?.into(),
            scalar_registers: 0,
            static_shared_bytes: kernel::STATIC_SHARED.of(r)?,
            dynamic_shared_bytes: kernel::DYNAMIC_SHARED.of(r)?,
            local_bytes: kernel::LOCAL.of(r)?,
            occupancy: None,
        };
        if let Some(mut limits) = self.state.limits.get(kernel::DEVICE.of(r)?) {
            if kernel::CARVEOUT_REQUESTED.of(r)? != 0 {
                limits.shared_bytes = kernel::SHARED_CONFIGURED.of(r)?;
            }
            shape.occupancy = limits.occupancy(&shape);
        }
        Some(shape)
    }

    fn device(&mut self, r: &[u8]) -> Option<()> {
        let id = device::ID.of(r)?;
        let major = device::MAJOR.of(r)?;
        let minor = device::MINOR.of(r)?;
        let limits = Limits {
            capability: (major, minor),
            warps: device::MAX_WARPS.of(r)?,
            blocks: device::MAX_BLOCKS.of(r)?,
            registers: device::MAX_REGISTERS.of(r)?,
            shared_bytes: device::MAX_SHARED.of(r)?,
        };
        self.state.limits.set(id, limits);
        // A MIG instance's first UUID is that of its whole GPU.
        let is_mig = device::IS_MIG.of(r)? != 0;
        let uuid = if is_mig { device::MIG_UUID } else { device::UUID };
        (self.out)(&Event::Device(&Device {
            id,
            name: String::from_utf8_lossy((self.strings)(device::NAME.of(r)?)).into(),
            uuid: format_uuid(u128::from_be(uuid.of(r)?), is_mig),
            architecture: format!("sm_{major}{minor}"),
            compute_units: device::MULTIPROCESSORS.of(r)?,
            memory_bytes: device::MEMORY.of(r)?,
        }));
        Some(())
    }

    fn overhead(&mut self, r: &[u8]) -> Option<()> {
        let name = match overhead::KIND.of(r)? {
            1 => "JIT compilation",
            0x1_0000 => "CUPTI buffer flush",
            0x2_0000 => "CUPTI instrumentation",
            0x3_0000 => "CUPTI resource",
            0x4_0000 => "Module loading",
            0x5_0000 => "Lazy function loading",
            COMMAND_BUFFER_FULL => "Command buffer full",
            0x7_0000 => "CUPTI buffer request",
            0x8_0000 => "CUPTI unified-memory set-up",
            _ => "Overhead",
        };
        let thread = [("thread", Value::Unsigned(overhead::THREAD.of(r)?.into()))];
        let args: &[_] = if overhead::OBJECT_KIND.of(r)? == sys::OBJECT_THREAD { &thread } else { &[] };
        self.activity(Category::Overhead, None, name, overhead::START.of(r)?, overhead::END.of(r)?, args)
    }

    fn sync(&mut self, r: &[u8]) -> Option<()> {
        let name = match sync::KIND.of(r)? {
            1 => "Event synchronise",
            2 => "Stream waits for event",
            3 => "Stream synchronise",
            4 => "Context synchronise",
            _ => "Synchronise",
        };
        let correlation = self.correlations.widen(sync::CORRELATION.of(r)?);
        let stream = sync::STREAM.of(r)?;
        let args = [("correlation", Value::Unsigned(correlation.0)), ("stream", Value::Unsigned(stream.into()))];
        let args = if stream == u32::MAX { &args[..1] } else { &args };
        self.activity(Category::Sync, None, name, sync::START.of(r)?, sync::END.of(r)?, args)
    }

    fn unified_memory(&mut self, r: &[u8]) -> Option<()> {
        if unified::START.of(r)? != 0 {
            self.saw_unified_memory = true;
        }
        let source = unified::SOURCE.of(r)?;
        let destination = unified::DESTINATION.of(r)?;
        let value = unified::VALUE.of(r)?;
        let (name, device, meaning) = match unified::KIND.of(r)? {
            sys::UNIFIED_TO_DEVICE => ("Migration HtoD", Some(destination), "bytes"),
            sys::UNIFIED_TO_HOST => ("Migration DtoH", Some(source), "bytes"),
            sys::UNIFIED_BETWEEN_DEVICES => ("Migration DtoD", Some(destination), "bytes"),
            sys::UNIFIED_GPU_FAULT => ("GPU page fault", Some(source), "fault_groups"),
            sys::UNIFIED_CPU_FAULT => ("CPU page fault", None, "instruction"),
            _ => return Some(()),
        };
        let args = [(meaning, Value::Unsigned(value)), ("address", Value::Unsigned(unified::ADDRESS.of(r)?))];
        self.activity(Category::UnifiedMemory, device, name, unified::START.of(r)?, unified::END.of(r)?, &args)
    }

    /// An instant has no end, and a record that a forced flush cut short has no start.
    fn activity(
        &mut self,
        category: Category,
        device: Option<u32>,
        name: &str,
        start: u64,
        end: u64,
        args: &[(&str, Value)],
    ) -> Option<()> {
        if start != 0 {
            let track = device.map_or(Track::Process(category), |device| Track::Device(device, category));
            let end = Timestamp(end.max(start));
            let start = Timestamp(start);
            (self.out)(&Event::Activity(Activity { category, name, track, start, end, args }));
        }
        Some(())
    }
}

#[inline]
fn time_of(start: u64, end: u64) -> Option<(Timestamp, Timestamp)> {
    (0 < start && start <= end).then_some((Timestamp(start), Timestamp(end)))
}

/// The start and the end as they stand, if the record is of a kernel, a copy, a memset or a graph.
pub fn times_of_work(r: &[u8]) -> Option<(u64, u64)> {
    match any::KIND.of(r)? {
        sys::KIND_KERNEL | sys::KIND_SERIAL_KERNEL => kernel::START.of(r).zip(kernel::END.of(r)),
        sys::KIND_MEMCPY => memcpy::START.of(r).zip(memcpy::END.of(r)),
        sys::KIND_PEER_MEMCPY => peer::START.of(r).zip(peer::END.of(r)),
        sys::KIND_MEMSET => memset::START.of(r).zip(memset::END.of(r)),
        sys::KIND_DECOMPRESS => decompress::START.of(r).zip(decompress::END.of(r)),
        sys::KIND_GRAPH => graph::START.of(r).zip(graph::END.of(r)),
        _ => None,
    }
}

/// CUDA arrays live on the device.
fn direction(kind: u8) -> Direction {
    match kind {
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        10 => Direction::PeerToPeer,
        _ => Direction::Unknown,
    }
}

fn memory_kind(kind: u32) -> MemoryKind {
    match kind {
        1 => MemoryKind::Pageable,
        2 => MemoryKind::Pinned,
        3 | 6 => MemoryKind::Device,
        4 => MemoryKind::Array,
        5 | 7 => MemoryKind::Managed,
        _ => MemoryKind::Unknown,
    }
}
