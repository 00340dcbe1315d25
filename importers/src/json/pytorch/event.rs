//! One event, and what its fields mean.

use gputrace_core::{
    CallClass, Detail, Direction, GraphNode, KernelShape, Memcpy, MemoryKind, Op, OpKind, Queue, Text, ThreadId,
    Unsampled, digest,
};
use serde::Deserialize;

use super::args::Args;
use crate::json::scalar::Scalar;
use crate::staging::{call_detail, op};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    pub ph: Scalar<'a>,
    pub cat: Scalar<'a>,
    pub name: Scalar<'a>,
    pub pid: Scalar<'a>,
    tid: Scalar<'a>,
    pub ts: Scalar<'a>,
    pub dur: Scalar<'a>,
    pub args: Args<'a>,
}

/// What `gputrace export` says of a call's work that was not timed.
#[derive(Deserialize)]
struct UnsampledWork {
    name: Option<Text>,
    device: u32,
    stream: u32,
    blocks: u32,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Kernel,
    Memcpy,
    Memset,
    Call,
    Operator,
    Range,
    Python,
    Projection,
    Sync,
    Overhead,
    /// The profiler's own span.
    Window,
    Unknown,
}

impl Event<'_> {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.cat.raw() {
            "kernel" | "Kernel" => Kind::Kernel,
            "gpu_memcpy" | "Memcpy" => Kind::Memcpy,
            "gpu_memset" | "Memset" => Kind::Memset,
            "cuda_runtime" | "cuda_driver" | "Runtime" => Kind::Call,
            "cpu_op" | "Operator" => Kind::Operator,
            "user_annotation" | "cpu_instant_event" => Kind::Range,
            "python_function" => Kind::Python,
            "gpu_user_annotation" => Kind::Projection,
            "cuda_sync" => Kind::Sync,
            "overhead" => Kind::Overhead,
            "Trace" => Kind::Window,
            _ => Kind::Unknown,
        }
    }

    /// Ids may be 64-bit, negative, text, or zero, which to Perfetto is the system's idle task.
    #[inline]
    pub fn thread(&self) -> ThreadId {
        match self.tid.number::<i32>() {
            Some(id @ 1..) => ThreadId(id as u32),
            _ => ThreadId((digest(self.tid.raw().bytes().map(u64::from)) >> 34) as u32 | 1 << 30),
        }
    }

    /// Old releases have only a thread called "stream 7".
    #[inline]
    pub fn queue(&self) -> Queue {
        let id = |given: Scalar<'_>, row: Scalar<'_>| {
            let in_text = || row.raw().trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
            given.number::<i64>().or(row.number()).or_else(in_text).unwrap_or(0) as u32
        };
        Queue { device: id(self.args.device, self.pid), stream: id(self.args.stream, self.tid) }
    }

    /// `gputrace export` shows a launch under the name that CUDA's runtime has for it.
    #[inline]
    pub fn real_name(&self) -> Scalar<'_> {
        if self.args.real_name.is_missing() { self.name } else { self.args.real_name }
    }

    pub fn bytes(&self) -> Option<u64> {
        self.args.bytes.number().or(self.args.size.number())
    }

    #[inline]
    pub fn call(&self) -> Detail {
        let mut detail = call_detail(self.name.raw(), self.bytes());
        if let Detail::Call(call) = &mut detail
            && let Some(Ok(UnsampledWork { name, device, stream, blocks })) =
                self.args.unsampled.map(serde_json::from_str)
        {
            // As in the timed work of such a file, a replay is a kernel and no copy is known to be pageable.
            call.unsampled = Some(match call.class {
                CallClass::Memcpy => {
                    Unsampled::Memcpy { direction: direction_in(name.as_deref().unwrap_or_default()), pageable: false }
                }
                CallClass::Memset => Unsampled::Memset,
                _ => Unsampled::Kernel { blocks },
            });
            call.kernel = name.filter(|_| matches!(call.unsampled, Some(Unsampled::Kernel { .. })));
            call.queue = Some(Queue { device, stream });
        }
        detail
    }

    /// The file has only the sum of static and dynamic shared memory.
    pub fn kernel(&self) -> Detail {
        let args = &self.args;
        self.op(OpKind::Kernel(KernelShape {
            grid: args.grid.dimensions(),
            block: args.block.dimensions(),
            registers: args.registers.number().unwrap_or(0),
            static_shared_bytes: args.shared.number().unwrap_or(0),
            ..KernelShape::default()
        }))
    }

    /// From a name such as "Memcpy HtoD (Pinned -> Device)".
    pub fn memcpy(&self) -> Detail {
        let name = self.name.raw();
        let args = &self.args;
        let kinds = name.split_once('(').and_then(|(_, kinds)| kinds.trim_end_matches(')').split_once(" -> "));
        let [source, destination] = <[_; 2]>::from(kinds.unwrap_or_default())
            .map(|kind| MemoryKind::from_name(&kind.to_ascii_lowercase()).unwrap_or(MemoryKind::Unknown));
        self.op(OpKind::Memcpy(Memcpy {
            bytes: self.bytes().unwrap_or(0),
            direction: direction_in(name),
            source,
            destination,
            peers: args.from_device.number().zip(args.to_device.number()).map(Into::into),
        }))
    }

    pub fn memset(&self) -> Detail {
        self.op(OpKind::Memset { bytes: self.bytes().unwrap_or(0), value: 0 })
    }

    fn op(&self, kind: OpKind) -> Detail {
        let node = self.args.node.number::<u64>().unwrap_or(0) as u32;
        let graph = match self.args.graph.number() {
            None | Some(0) => None,
            Some(graph) => Some(GraphNode { graph, node }),
        };
        Detail::Op(Op { graph, ..op(kind) })
    }
}

fn direction_in(copy: &str) -> Direction {
    Direction::from_name(&copy.split(' ').nth(1).unwrap_or_default().replace('A', "D")).unwrap_or(Direction::Unknown)
}
