use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::named::named_enum;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub id: u32,
    pub name: String,
    pub uuid: String,
    /// Such as `sm_90` or `gfx942`.
    pub architecture: String,
    pub compute_units: u32,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Zeros when the launch has no clusters.
    pub cluster: [u32; 3],
    /// For each thread: on AMD, the vector registers.
    pub registers: u32,
    /// For each wavefront. Zero on NVIDIA.
    pub scalar_registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    /// For each thread.
    pub local_bytes: u32,
    /// Theoretical occupancy, in hundredths of a percent.
    pub occupancy: Option<u16>,
}

/// The encoder looks up every kernel's shape, so this takes few steps. The fields left out follow from the kernel.
impl Hash for KernelShape {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let packed = |[x, y, z]: [u32; 3], more: u32| {
            u128::from(x) | u128::from(y) << 32 | u128::from(z) << 64 | u128::from(more) << 96
        };
        state.write_u128(packed(self.grid, self.dynamic_shared_bytes));
        state.write_u128(packed(self.block, self.registers));
    }
}

named_enum! {
    Direction {
        Unknown = "unknown",
        HostToDevice = "HtoD",
        DeviceToHost = "DtoH",
        DeviceToDevice = "DtoD",
        HostToHost = "HtoH",
        PeerToPeer = "PtoP",
    }
}

named_enum! {
    MemoryKind {
        Unknown = "unknown",
        Pageable = "pageable",
        Pinned = "pinned",
        Device = "device",
        Array = "array",
        Managed = "managed",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memcpy {
    pub bytes: u64,
    pub direction: Direction,
    pub source: MemoryKind,
    pub destination: MemoryKind,
    /// The source and destination devices of a peer copy.
    pub peers: Option<[u32; 2]>,
}

/// What a GPU did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Kernel(KernelShape),
    Memcpy(Memcpy),
    Memset {
        bytes: u64,
        value: u32,
    },
    /// One replay of a graph, timed as a whole.
    Graph,
}

impl OpKind {
    /// For an operation with no name of its own. `diff` matches by it, so recordings and imports must agree.
    pub fn name(self, graph: Option<GraphNode>) -> String {
        crate::Unsampled::like(self, graph).name().unwrap_or_else(|| "Kernel".into())
    }
}

/// Where in a graph a piece of work came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphNode {
    pub graph: u32,
    /// Unique within the graph; zero for the graph as a whole.
    pub node: u32,
}
