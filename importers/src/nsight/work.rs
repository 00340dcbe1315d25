//! Kernels, copies, memsets and whole graphs.

use gputrace_core::{
    Args, Category, Detail, Direction, GraphNode, KernelShape, LossReason, Memcpy, MemoryKind, Op, OpKind, Queue,
    Track, Value, is_collective,
};

use super::processes::{Processes, Traced};
use crate::sqlite::{Database, Field, Lookup};
use crate::staging::{ArgsId, NameId, Template, op};

pub const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";

/// What every kind of work has.
struct Work {
    start: i64,
    end: i64,
    correlation: u64,
    queue: Queue,
    graph: Option<GraphNode>,
}

/// Reads the columns of a [`Work`], and then those named.
macro_rules! for_each_work {
    ($database:ident, $table:expr, $processes:ident, [$($name:ident = $column:literal),*], |$work:ident, $traced:ident| $body:block) => {
        let columns =
            ["start", "end", "globalPid", "correlationId", "deviceId", "streamId", "graphId", "graphNodeId", $($column),*];
        $database.for_each($table, columns, |[start, end, global, correlation, device, stream, graph, node, $($name),*]| {
            let $traced = $processes.add(global);
            match Work::new([start, end, correlation, device, stream, graph, node]) {
                Some($work) => $body,
                None => $traced.staging.lose(LossReason::Untimed, 1),
            }
        })
    };
}

pub fn read(database: &Database<'_>, strings: &mut Lookup<'_>, processes: &mut Processes) {
    read_kernels(database, strings, processes);
    for traced in processes.all() {
        traced.nccl.add_kernels_to(&mut traced.staging.records);
    }
    read_copies(database, processes);
    for_each_work!(
        database,
        "CUPTI_ACTIVITY_KIND_MEMSET",
        processes,
        [bytes = "bytes", value = "value"],
        |work, traced| { work.add(OpKind::Memset { bytes: bytes.u64(), value: value.u32() }, traced) }
    );
    for_each_work!(database, "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", processes, [], |work, traced| {
        work.add(OpKind::Graph, traced)
    });
}

fn read_kernels(database: &Database<'_>, strings: &mut Lookup<'_>, processes: &mut Processes) {
    for_each_work!(
        database,
        KERNELS,
        processes,
        [
            name = "demangledName|shortName|mangledName",
            grid_x = "gridX",
            grid_y = "gridY",
            grid_z = "gridZ",
            block_x = "blockX",
            block_y = "blockY",
            block_z = "blockZ",
            cluster_x = "clusterX",
            cluster_y = "clusterY",
            cluster_z = "clusterZ",
            registers = "registersPerThread",
            static_shared = "staticSharedMemory",
            dynamic_shared = "dynamicSharedMemory",
            local = "localMemoryPerThread"
        ],
        |work, traced| {
            let records = &mut traced.staging.records;
            let id = name.integer();
            let &mut (name, is_collective) = traced.kernel_names.entry(id).or_insert_with(|| {
                // Old releases leave some names mangled.
                let name = strings.get(id).map(|name| gputrace_core::demangle(name.as_bytes()));
                let name = name.unwrap_or_else(|| format!("unnamed kernel {}", id.unwrap_or(0)).into());
                (records.name(&name, || name.clone()), is_collective(&name))
            });
            let shape = KernelShape {
                grid: [grid_x.u32(), grid_y.u32(), grid_z.u32()],
                block: [block_x.u32(), block_y.u32(), block_z.u32()],
                cluster: [cluster_x.u32(), cluster_y.u32(), cluster_z.u32()],
                registers: registers.u32(),
                static_shared_bytes: static_shared.u32(),
                dynamic_shared_bytes: dynamic_shared.u32(),
                local_bytes: local.u32(),
                ..KernelShape::default()
            };
            let template = records.template(work.template(name, OpKind::Kernel(shape)));
            if !is_collective || !traced.nccl.take_kernel(template, work.start, work.end, work.correlation) {
                records.push(template, work.start, work.end, work.correlation);
            }
        }
    );
}

fn read_copies(database: &Database<'_>, processes: &mut Processes) {
    for_each_work!(
        database,
        "CUPTI_ACTIVITY_KIND_MEMCPY",
        processes,
        [
            bytes = "bytes",
            kind = "copyKind",
            source = "srcKind",
            destination = "dstKind",
            from = "srcDeviceId",
            to = "dstDeviceId"
        ],
        |work, traced| {
            // CUDA arrays live on the device.
            let direction = match kind.u32() {
                1 | 3 | 11 => Direction::HostToDevice,
                2 | 4 | 12 => Direction::DeviceToHost,
                5..=8 | 13 => Direction::DeviceToDevice,
                9 => Direction::HostToHost,
                10 => Direction::PeerToPeer,
                _ => Direction::Unknown,
            };
            if (11..=13).contains(&kind.u32()) {
                work.add_migration(direction, bytes.u64(), traced)
            } else {
                let has_peers = direction == Direction::PeerToPeer && from.integer().and(to.integer()).is_some();
                let copy = Memcpy {
                    bytes: bytes.u64(),
                    direction,
                    source: memory_kind(source),
                    destination: memory_kind(destination),
                    peers: has_peers.then(|| [from.u32(), to.u32()]),
                };
                work.add(OpKind::Memcpy(copy), traced)
            }
        }
    );
}

/// Nsight Systems numbers these differently from CUPTI.
pub fn memory_kind(kind: Field<'_>) -> MemoryKind {
    match kind.integer() {
        Some(0) => MemoryKind::Pageable,
        Some(1) => MemoryKind::Pinned,
        Some(2 | 5) => MemoryKind::Device,
        Some(3) => MemoryKind::Array,
        Some(4 | 6) => MemoryKind::Managed,
        _ => MemoryKind::Unknown,
    }
}

impl Work {
    /// `None` if it has no times. Those count from the session's start, so missing ones are zero or less.
    #[inline]
    fn new([start, end, correlation, device, stream, graph, node]: [Field<'_>; 7]) -> Option<Self> {
        let (start, end) = (start.time()?, end.time()?);
        if end < start || end == start && start <= 0 {
            return None;
        }
        // The upper half of a node's id is its graph's.
        let graph = if graph.u32() == 0 { (node.u64() >> 32) as u32 } else { graph.u32() };
        Some(Self {
            start,
            end,
            correlation: correlation.u64(),
            queue: Queue { device: device.u32(), stream: stream.u32() },
            graph: if graph == 0 && node.u64() == 0 { None } else { Some(GraphNode { graph, node: node.u32() }) },
        })
    }

    #[inline]
    fn template(&self, name: NameId, kind: OpKind) -> Template {
        let detail = Detail::Op(Op { graph: self.graph, ..op(kind) });
        Template { track: Track::Stream(self.queue), name, detail, args: ArgsId::NONE }
    }

    fn add(&self, kind: OpKind, traced: &mut Traced) {
        let records = &mut traced.staging.records;
        let name = kind.name(self.graph);
        let name = records.name(&name, || name.as_str().into());
        records.add(self.template(name, kind), self.start, self.end, self.correlation);
    }

    /// Managed memory moves while the kernel that touched it runs, so it is no work on a stream.
    fn add_migration(&self, direction: Direction, bytes: u64, traced: &mut Traced) {
        let records = &mut traced.staging.records;
        let category = Category::UnifiedMemory;
        let name = format!("Migration {}", direction.name());
        let template = Template {
            track: Track::Device(self.queue.device, category),
            name: records.name(&name, || name.as_str().into()),
            detail: Detail::Other { category },
            args: records.typed_args(Args::from_iter([("bytes".into(), Value::Unsigned(bytes))])),
        };
        records.add(template, self.start, self.end, 0);
    }
}
