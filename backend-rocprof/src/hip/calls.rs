//! What each HIP call is for, and where its arguments lie.

use gputrace_core::{CallClass, CallSelection, Direction, Layer};

use super::lineage::Watch;

/// Each argument that we read, with its offset in the call's member of `hip_api_data_t::args`.
pub const ARGUMENTS: &str = "\
hipLaunchKernel,hipExtLaunchKernel function_address:0 stream:56
hipLaunchCooperativeKernel f:0 stream:56
hipLaunchByPtr hostFunction:0
hipLaunchKernelExC config:0 fPtr:64
hipDrvLaunchKernelEx config:0 f:64
hipModuleLaunchKernel,hipModuleLaunchCooperativeKernel f:0 stream:40
hipExtModuleLaunchKernel,hipHccModuleLaunchKernel f:0 hStream:40
hipGraphLaunch graphExec:0 stream:8
hipStreamBeginCapture,hipStreamBeginCaptureToGraph,hipStreamEndCapture stream:0
hipGraphAddKernelNode,hipGraphAddNode pGraphNode:0 graph:16
hipGraphAddChildGraphNode pGraphNode:0 graph:16 childGraph:48
hipGraphClone pGraphClone:0 originalGraph:16
hipGraphDestroy graph:0
hipGraphInstantiate,hipGraphInstantiateWithFlags,hipGraphInstantiateWithParams pGraphExec:0 graph:16
hipGraphExecUpdate hGraphExec:0 hGraph:8 updateResult_out:32
hipGraphExecChildGraphNodeSetParams hGraphExec:0 node:8 childGraph:16
hipGraphExecKernelNodeSetParams hGraphExec:0 node:8 pNodeParams:16
hipGraphExecNodeSetParams graphExec:0 node:8
hipGraphNodeSetEnabled hGraphExec:0 hNode:8 isEnabled:16
hipGraphExecDestroy graphExec:0
hipMemcpy sizeBytes:16 kind:24
hipMemcpyAsync,hipMemcpyWithStream sizeBytes:16 kind:24 stream:32
hipMemcpyHtoD,hipMemcpyDtoH,hipMemcpyDtoD sizeBytes:16
hipMemcpyHtoDAsync,hipMemcpyDtoHAsync,hipMemcpyDtoDAsync sizeBytes:16 stream:24
hipMemcpyToSymbol,hipMemcpyFromSymbol sizeBytes:16 kind:32
hipMemcpyToSymbolAsync,hipMemcpyFromSymbolAsync sizeBytes:16 kind:32 stream:40
hipMemcpyPeer sizeBytes:32
hipMemcpyPeerAsync sizeBytes:32 stream:40
hipMemcpy2D width:32 height:40 kind:48
hipMemcpy2DAsync width:32 height:40 kind:48 stream:56
hipMemcpy2DToArray,hipMemcpy2DFromArray width:40 height:48 kind:56
hipMemcpy2DToArrayAsync,hipMemcpy2DFromArrayAsync width:40 height:48 kind:56 stream:64
hipMemcpyAtoHAsync,hipMemcpyHtoAAsync ByteCount:24 stream:32
hipMemcpyParam2DAsync stream:136
hipMemcpy3DAsync stream:168
hipMemcpy3DPeerAsync stream:176
hipMemcpyBatchAsync stream:128
hipMemcpy3DBatchAsync stream:152
hipDrvMemcpy3DAsync stream:192
hipMemset value:8 sizeBytes:16
hipMemsetAsync value:8 sizeBytes:16 stream:24
hipMemsetD8,hipMemsetD16,hipMemsetD32 value:8 count:16
hipMemsetD8Async,hipMemsetD16Async,hipMemsetD32Async value:8 count:16 stream:24
hipMemset2D,hipMemsetD2D8,hipMemsetD2D16,hipMemsetD2D32 value:16 width:24 height:32
hipMemset2DAsync,hipMemsetD2D8Async,hipMemsetD2D16Async,hipMemsetD2D32Async value:16 width:24 height:32 stream:40
hipMemset3D value:32
hipMemset3DAsync value:32 stream:64
hipMalloc,hipMallocManaged,hipMallocHost,hipHostMalloc,hipHostAlloc,hipMemAllocHost size:16
hipExtMallocWithFlags sizeBytes:16
hipMallocAsync size:16 stream:24
hipMallocFromPoolAsync size:16 stream:32
hipMallocPitch width:32 height:40
hipHostRegister sizeBytes:8
hipFreeAsync stream:8
hipStreamSynchronize,hipStreamDestroy stream:0";

/// No offset above is beyond this many words.
pub const ARGUMENT_WORDS: usize = 25;
/// Where both kinds of launch configuration have their stream, in words.
pub const CONFIG_STREAM: usize = 4;

/// Each argument is an index into the words of `args`.
#[derive(Default)]
pub struct Arguments {
    /// A `hipFunction_t`, or else the address of the host's stub.
    pub function: Option<usize>,
    pub stub: Option<usize>,
    pub stream: Option<usize>,
    pub config: Option<usize>,
    pub graph: Option<usize>,
    pub kind: Option<usize>,
    pub value: Option<usize>,
    pub factors: Vec<usize>,
}

pub struct CallSpec {
    pub name: Box<str>,
    pub class: CallClass,
    pub recorded: bool,
    pub arguments: Arguments,
    pub uses_null_stream: bool,
    pub destroys_stream: bool,
    pub starts_profiler: Option<bool>,
    pub element_bytes: u64,
    pub direction: Direction,
    /// Set where graphs are followed.
    pub watch: Option<Watch>,
}

impl CallSpec {
    /// Also between windows, and when it is not recorded.
    #[inline]
    pub fn is_always_watched(&self) -> bool {
        self.destroys_stream || self.starts_profiler.is_some()
    }

    pub fn new(name: &str, selection: &CallSelection) -> Self {
        let class = CallClass::of(name);
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let directions = [
            ("HtoD", Direction::HostToDevice),
            ("DtoH", Direction::DeviceToHost),
            ("DtoD", Direction::DeviceToDevice),
            ("Peer", Direction::PeerToPeer),
        ];
        Self {
            name: name.into(),
            class,
            watch: None,
            // HIP is one layer, which is both.
            recorded: Layer::ALL.iter().any(|&layer| selection.selects(name, class, layer)),
            arguments: arguments_of(name),
            uses_null_stream: matches!(class, CallClass::Memcpy | CallClass::Memset) && !has(&["Async", "Stream"]),
            destroys_stream: name == "hipStreamDestroy",
            starts_profiler: matches!(name, "hipProfilerStart" | "hipProfilerStop").then(|| has(&["Start"])),
            element_bytes: [("D32", 4), ("D16", 2)]
                .into_iter()
                .find(|(part, _)| has(&[part]))
                .map_or(1, |found| found.1),
            direction: directions
                .into_iter()
                .find(|(part, _)| has(&[part]))
                .map_or(Direction::Unknown, |found| found.1),
        }
    }
}

/// Every call in the table, with each of its fields and offsets.
pub fn table() -> impl Iterator<Item = (&'static str, &'static str, usize)> {
    ARGUMENTS.lines().filter_map(|line| line.split_once(' ')).flat_map(|(calls, fields)| {
        let fields = fields.split(' ').filter_map(|field| field.split_once(':'));
        fields.flat_map(move |(field, offset)| {
            calls.split(',').filter_map(move |call| Some((call, field, offset.parse().ok()?)))
        })
    })
}

fn arguments_of(name: &str) -> Arguments {
    let mut found = Arguments::default();
    for (_, field, offset) in table().filter(|(call, ..)| *call == name) {
        let word = Some(offset / 8);
        match field {
            "f" if name != "hipLaunchCooperativeKernel" => found.function = word,
            "f" | "function_address" | "hostFunction" | "fPtr" => found.stub = word,
            "stream" | "hStream" => found.stream = word,
            "config" => found.config = word,
            "graphExec" => found.graph = word,
            "kind" => found.kind = word,
            "value" => found.value = word,
            _ if name.starts_with("hipGraph") => {}
            _ => found.factors.extend(word),
        }
    }
    found
}
