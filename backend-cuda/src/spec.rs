//! What we know of each of the driver's functions that we stand in front of.

use gputrace_core::CallClass;
use gputrace_core::spool::KnownWork;
use gputrace_cuda_driver::parameters::{self, Size, Stream};

/// The list has been checked against the headers of this CUDA version.
pub const NEWEST_VERSION: u32 = 13050;

struct EntryPoint {
    /// With its version, and for the legacy default stream.
    symbol: &'static str,
    since: u32,
    per_thread_suffix: Option<&'static str>,
}

macro_rules! entry_points {
    ($($symbol:literal $since:literal $($suffix:literal)?;)+) => {
        static ENTRY_POINTS: &[EntryPoint] =
            &[$(EntryPoint { symbol: $symbol, since: $since, per_thread_suffix: [$(Some($suffix),)? None][0] }),+];
    };
}

include!("entry_points.in");

impl EntryPoint {
    fn name(&self) -> &'static str {
        self.symbol.split_once("_v").map_or(self.symbol, |(name, _)| name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Launch,
    LaunchWithConfig,
    Replay,
    Copy,
    Memset,
    LookUp,
    Init,
    SynchronizeStream,
    SynchronizeCurrentContext,
    SynchronizeContext,
    /// Its addresses may then come to mean other memory.
    Free,
    /// The same, but at a time that we do not see.
    FreeLater,
    /// These two may change the thread's current context, the first to its argument. Neither is logged.
    SetContext,
    SwitchContext,
    /// It is only logged.
    Log,
    Change(Change),
}

/// How the arguments lie in a call that has a hot path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Kernel,
    KernelWithConfig,
    Memset,
    Copy,
}

impl Form {
    pub const ALL: [Self; 4] = [Self::Kernel, Self::KernelWithConfig, Self::Memset, Self::Copy];

    /// Of the calls that have a site.
    pub fn work(self) -> KnownWork {
        match self {
            Self::Kernel | Self::KernelWithConfig => KnownWork::Kernel,
            Self::Memset => KnownWork::Memset,
            Self::Copy => KnownWork::CopyWithinGpu,
        }
    }

    fn of(name: &str) -> Option<Self> {
        match name {
            "cuLaunchKernel" => Some(Self::Kernel),
            "cuLaunchKernelEx" => Some(Self::KernelWithConfig),
            "cuMemsetD8Async" | "cuMemsetD16Async" | "cuMemsetD32Async" => Some(Self::Memset),
            "cuMemcpyAsync" | "cuMemcpyDtoDAsync" => Some(Self::Copy),
            _ => None,
        }
    }
}

/// Where a copy's arguments have its source and its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Addresses,
    Peers,
    ToArray,
    FromArray,
    Arrays,
    Described2d,
    Described3d,
    Unknown,
}

impl Ends {
    fn of(name: &str) -> Self {
        match name.trim_start_matches("cuMemcpy").trim_end_matches("Async") {
            "" | "HtoD" | "DtoH" | "DtoD" | "WithAttributes" => Self::Addresses,
            "Peer" => Self::Peers,
            "HtoA" | "DtoA" => Self::ToArray,
            "AtoH" | "AtoD" => Self::FromArray,
            "AtoA" => Self::Arrays,
            "2D" | "2DUnaligned" => Self::Described2d,
            "3D" | "3DPeer" => Self::Described3d,
            _ => Self::Unknown,
        }
    }
}

/// A call that changes what a handle means. These are followed at every level, and are not logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    BeginCapture,
    EndCapture,
    Instantiate,
    UpdateExecutable,
    DestroyExecutable,
    CloneGraph,
    AddChildGraph,
    DestroyGraph,
    CreateCondition,
    FindKernel,
    FindFunctionOfKernel,
    UnloadCode,
    Unmap,
    DestroyStream,
    DestroyContext,
    DestroyGreenContext,
    ReleaseDevice,
    ResetDevice,
}

impl Action {
    fn of(entry: &EntryPoint) -> Self {
        let change = match entry.name() {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => return Self::Launch,
            "cuLaunchKernelEx" => return Self::LaunchWithConfig,
            "cuGetProcAddress" => return Self::LookUp,
            "cuInit" => return Self::Init,
            "cuMemFree" | "cuMemRelease" => return Self::Free,
            "cuMemFreeAsync" => return Self::FreeLater,
            "cuCtxSetCurrent" => return Self::SetContext,
            "cuCtxPushCurrent" | "cuCtxPopCurrent" => return Self::SwitchContext,
            "cuCtxCreate" | "cuGLCtxCreate" | "cuVDPAUCtxCreate" => return Self::SwitchContext,
            "cuStreamSynchronize" => return Self::SynchronizeStream,
            "cuCtxSynchronize" if entry.symbol == entry.name() => return Self::SynchronizeCurrentContext,
            "cuCtxSynchronize" => return Self::SynchronizeContext,
            name if name.starts_with("cuStreamBegin") => Change::BeginCapture,
            "cuStreamEndCapture" => Change::EndCapture,
            name if name.starts_with("cuGraphInstantiate") => Change::Instantiate,
            "cuGraphExecUpdate" => Change::UpdateExecutable,
            "cuGraphExecDestroy" => Change::DestroyExecutable,
            "cuGraphClone" => Change::CloneGraph,
            "cuGraphAddChildGraphNode" => Change::AddChildGraph,
            "cuGraphDestroy" => Change::DestroyGraph,
            "cuGraphConditionalHandleCreate" => Change::CreateCondition,
            "cuModuleGetFunction" | "cuLibraryGetKernel" => Change::FindKernel,
            "cuKernelGetFunction" => Change::FindFunctionOfKernel,
            "cuModuleUnload" | "cuLibraryUnload" => Change::UnloadCode,
            "cuMemUnmap" | "cuMemPoolDestroy" | "cuIpcCloseMemHandle" => Change::Unmap,
            "cuStreamDestroy" => Change::DestroyStream,
            "cuCtxDestroy" | "cuCtxDetach" => Change::DestroyContext,
            "cuGreenCtxDestroy" => Change::DestroyGreenContext,
            "cuDevicePrimaryCtxRelease" => Change::ReleaseDevice,
            "cuDevicePrimaryCtxReset" => Change::ResetDevice,
            name => {
                return match CallClass::of(name) {
                    CallClass::GraphLaunch => Self::Replay,
                    CallClass::Memcpy => Self::Copy,
                    CallClass::Memset => Self::Memset,
                    _ => Self::Log,
                };
            }
        };
        Self::Change(change)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub action: Action,
    pub class: CallClass,
    /// Whether null stands for the calling thread's own stream.
    pub is_per_thread: bool,
    /// A memset's.
    pub element_bytes: u8,
    pub form: Option<Form>,
    pub is_async: bool,
    pub ends: Ends,
    /// Without its version and its stream suffix.
    pub name: &'static str,
    /// With its version.
    pub symbol: &'static str,
    pub size: Size,
    /// Not for launches. In all other calls, a parameter's word is its place among the arguments.
    pub stream: Stream,
}

impl Spec {
    /// For what `dlsym` finds.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        ENTRY_POINTS.iter().find_map(|entry| match symbol.strip_prefix(entry.symbol)? {
            "" => Some(Self::new(entry, false)),
            suffix => (Some(suffix) == entry.per_thread_suffix).then(|| Self::new(entry, true)),
        })
    }

    /// For what `cuGetProcAddress` finds.
    pub fn of_name(name: &str, version: u32, is_per_thread: bool) -> Option<Self> {
        let entry = ENTRY_POINTS.iter().rfind(|entry| entry.name() == name && entry.since <= version)?;
        Some(Self::new(entry, is_per_thread && entry.per_thread_suffix.is_some()))
    }

    fn new(entry: &EntryPoint, is_per_thread: bool) -> Self {
        let (size, stream) = parameters::size_and_stream(entry.symbol);
        let name = entry.name();
        Self {
            action: Action::of(entry),
            class: CallClass::of(name),
            is_per_thread,
            element_bytes: match name.trim_end_matches("Async") {
                name if name.ends_with("D32") => 4,
                name if name.ends_with("D16") => 2,
                _ => 1,
            },
            form: Form::of(name),
            is_async: name.ends_with("Async"),
            ends: Ends::of(name),
            name,
            symbol: entry.symbol,
            size,
            stream,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each version of a function has a type there: `PFN_name_vVERSION`, with the suffix if it is per thread.
    #[test]
    fn the_list_has_every_version_of_its_functions_and_every_way_to_launch_copy_or_set() {
        let Some(nvidia) = gputrace_testkit::tool("nvidia") else { return };
        let read = |part| std::fs::read_to_string(nvidia.join(format!("13.5/include/cuda{part}Typedefs.h"))).unwrap();
        let header = ["", "GL", "VDPAU"].map(read).concat();
        let types = header.split(|c: char| !c.is_alphanumeric() && c != '_').filter_map(|w| w.strip_prefix("PFN_"));
        let types = Vec::from_iter(types.filter_map(|name| name.split_once("_v")));
        for entry in ENTRY_POINTS {
            assert!(types.contains(&(entry.name(), &entry.since.to_string())), "{}", entry.symbol);
        }
        // These were deprecated before CUDA 12.
        let left_out = ["cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync", "cuLaunchCooperativeKernelMultiDevice"];
        for (name, version) in types {
            let mut versions = ENTRY_POINTS.iter().filter(|entry| entry.name() == name).peekable();
            let Some(&first) = versions.peek() else {
                assert!(!CallClass::of(name).enqueues() || left_out.contains(&name), "{name} is missing");
                continue;
            };
            match version.split_once('_') {
                Some((_, suffix)) => assert_eq!(first.per_thread_suffix, Some(&*format!("_{suffix}")), "{name}"),
                None => {
                    let version: u32 = version.parse().unwrap();
                    assert!(version < first.since || versions.any(|entry| entry.since == version), "{name} {version}");
                }
            }
        }
    }

    #[test]
    fn a_version_picks_the_function_that_the_driver_gives_for_it() {
        let symbol = |name, version| Spec::of_name(name, version, false).map(|spec| spec.symbol);
        assert_eq!(symbol("cuCtxSynchronize", 12080), Some("cuCtxSynchronize"));
        assert_eq!(symbol("cuCtxSynchronize", 13000), Some("cuCtxSynchronize_v2"));
        assert_eq!(symbol("cuMemcpyHtoD", 2000), None);
        assert!(Spec::of_symbol("cuMemcpyHtoD_v2_ptds").unwrap().is_per_thread);
        assert!(Spec::of_symbol("cuMemcpyHtoD").is_none());
    }
}
