//! What we know of each driver and runtime call, by name: CUPTI's numbers for them are asked for at run time.

use gputrace_core::{CallClass, Collector, Config, GraphMode, Layer};
use gputrace_cuda_driver::parameters::{self, Param, Size, Stream};
use gputrace_process::guest::c_bytes;

use crate::sys::{self, Cupti, query};

/// Well above the highest callback id of any release.
const CALLBACK_IDS: u32 = 2048;

/// Why we need a call's callbacks even when it is not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    InstantiatesGraph,
    LaunchesGraph,
    UploadsGraph,
    /// Of any type. The word of its parameters that points to the node's.
    AddsNode {
        params: u8,
    },
    SwitchesGraphNode,
    CopiesGraph,
    UpdatesGraph,
    UpdatesChildGraph,
    UpdatesNode,
    UpdatesKernelNode,
    QueuesHostFunction,
    Decompresses,
    UnloadsCode,
    /// It brings in another process's memory, whose GPU need not be visible here.
    ImportsMemory,
    /// It opens up memory that may lie on a visible GPU with no context.
    GrantsAccess,
    StartsProfiler,
    StopsProfiler,
    Counters,
}

impl Interest {
    /// `versioned` is the name with its version.
    fn of(name: &str, versioned: &str) -> Option<Self> {
        Some(match name {
            "cuGraphLaunch" => Self::LaunchesGraph,
            "cuGraphUpload" => Self::UploadsGraph,
            "cuGraphAddNode" => Self::AddsNode { params: parameters::added_node(versioned)?.0 as u8 },
            "cuGraphExecKernelNodeSetParams" => Self::UpdatesKernelNode,
            "cuLaunchHostFunc" | "cuStreamAddCallback" => Self::QueuesHostFunction,
            "cuMemBatchDecompressAsync" => Self::Decompresses,
            "cuGraphNodeSetEnabled" => Self::SwitchesGraphNode,
            "cuGraphClone" | "cuGraphAddChildGraphNode" => Self::CopiesGraph,
            "cuGraphExecUpdate" => Self::UpdatesGraph,
            "cuGraphExecChildGraphNodeSetParams" => Self::UpdatesChildGraph,
            "cuGraphExecNodeSetParams" => Self::UpdatesNode,
            "cuModuleUnload" | "cuLibraryUnload" => Self::UnloadsCode,
            "cuProfilerStart" => Self::StartsProfiler,
            "cuProfilerStop" => Self::StopsProfiler,
            "cuIpcOpenMemHandle"
            | "cuMemImportFromShareableHandle"
            | "cuMemPoolImportPointer"
            | "cuImportExternalMemory" => Self::ImportsMemory,
            "cuMemSetAccess" | "cuMemPoolSetAccess" => Self::GrantsAccess,
            _ if name.starts_with("cuGraphInstantiate") => Self::InstantiatesGraph,
            _ => return None,
        })
    }

    pub fn updates_nodes(self) -> bool {
        matches!(self, Self::UpdatesGraph | Self::UpdatesChildGraph | Self::UpdatesNode | Self::UpdatesKernelNode)
    }

    fn matters_to(self, config: &Config) -> bool {
        match self {
            Self::CopiesGraph => config.follows_graphs(),
            _ if self.updates_nodes() => config.graphs == GraphMode::Nodes,
            _ => true,
        }
    }
}

/// The facts about one function. They do not change once callbacks are on. A launch reads only the first 64 bytes.
#[derive(Debug)]
#[repr(C)]
pub struct CallSpec {
    /// It launches one kernel, and is only recorded.
    pub is_plain_launch: bool,
    pub per_thread_stream: bool,
    pub(super) returns_status: bool,
    pub class: CallClass,
    pub layer: Layer,
    pub recorded: bool,
    pub is_for_counters: bool,
    pub launches_one_kernel: bool,
    /// The word of its parameters that has the kernel's handle.
    pub(super) function: Option<u8>,
    pub interest: Option<Interest>,
    /// Its name, in the form that is cheapest to record.
    pub(super) name_to_record: &'static [u8],
    pub(super) stream: Stream,
    /// Without its version and its stream suffix.
    pub name: &'static str,
    pub(super) size: Size,
}

impl CallSpec {
    fn new(full_name: &str, layer: Layer, config: &Config) -> Self {
        let versioned = full_name.replace("_ptsz", "").replace("_ptds", "");
        let name = versioned.split_once("_v").map_or(&*versioned, |(name, _)| name);
        // The table lasts as long as the process.
        let name: &'static str = name.to_owned().leak();
        let class = CallClass::of(name);
        let (size, stream) = parameters::size_and_stream(&versioned);
        let recorded = config.calls.selects(name, class, layer);
        let interest = Interest::of(name, &versioned).filter(|interest| interest.matters_to(config));
        let function = parameters::function(&versioned).map(|Param(word, _)| word as u8);
        Self {
            is_plain_launch: function.is_some() && recorded && interest.is_none(),
            name,
            name_to_record: name.as_bytes(),
            class,
            layer,
            recorded,
            interest,
            is_for_counters: false,
            per_thread_stream: versioned.len() != full_name.len(),
            launches_one_kernel: class == CallClass::Launch && !name.ends_with("MultiDevice"),
            returns_status: !matches!(name, "cudaGetErrorString" | "cudaGetErrorName" | "cudaCreateChannelDesc"),
            size,
            stream,
            function,
        }
    }
}

/// Every call that this CUPTI knows, by domain and callback id.
pub struct CallTable([Vec<Option<CallSpec>>; 2]);

impl CallTable {
    pub fn new(cupti: &Cupti, config: &Config) -> Self {
        let specs_of = |domain, layer| {
            let spec = |id| {
                // SAFETY: the pointer is writable, and receives a static string.
                let name = unsafe { c_bytes(query(|name| (cupti.callback_name)(domain, id, name))?) };
                let name = str::from_utf8(name).ok().filter(|name| name.starts_with("cu"))?;
                Some(CallSpec::new(name, layer, config))
            };
            (0..CALLBACK_IDS).map(spec).collect()
        };
        Self([specs_of(sys::DOMAIN_DRIVER, Layer::Driver), specs_of(sys::DOMAIN_RUNTIME, Layer::Runtime)])
    }

    pub fn intern_names(&mut self, collector: &'static dyn Collector) {
        for spec in self.specs_mut() {
            if spec.recorded
                && let Some(interned) = collector.intern(spec.name.as_bytes())
            {
                spec.name_to_record = interned;
            }
        }
    }

    pub fn mark_for_counters(&mut self, is_wanted: impl Fn(&CallSpec) -> bool) {
        for spec in self.specs_mut() {
            if is_wanted(spec) {
                spec.is_for_counters = true;
                spec.is_plain_launch = false;
                spec.interest.get_or_insert(Interest::Counters);
            }
        }
    }

    #[inline]
    pub fn get(&self, domain: u32, id: u32) -> Option<&CallSpec> {
        self.0.get(domain.wrapping_sub(sys::DOMAIN_DRIVER) as usize)?.get(id as usize)?.as_ref()
    }

    pub fn knows(&self, name: &str) -> bool {
        self.iter().any(|(_, _, spec)| spec.name == name)
    }

    /// Each call with its domain and id.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, &CallSpec)> {
        (sys::DOMAIN_DRIVER..).zip(&self.0).flat_map(|(domain, specs)| {
            (0..).zip(specs).filter_map(move |(id, spec)| Some((domain, id, spec.as_ref()?)))
        })
    }

    fn specs_mut(&mut self) -> impl Iterator<Item = &mut CallSpec> {
        self.0.iter_mut().flatten().flatten()
    }
}
