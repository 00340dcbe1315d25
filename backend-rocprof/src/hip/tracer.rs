//! Records HIP's calls, on the program's threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gputrace_core::{
    ActivityKind, ApiCall, ApiReturn, ApiStatus, CallClass, Control, CorrelationId, ExpectedOps, GraphNode, HostEvent,
    Level, Memcpy, OpKind, Queue, ThreadId, Timestamp,
};

use super::api::HipApi;
use super::call_spec::{CallSpec, KernelHandle};
use super::copies::{Copies, CopyRequest};
use super::current_call::{self, CallProgress, EnqueuingCall};
use super::graphs::api::GraphApi;
use super::graphs::calls::{GraphCall, GraphCallSpec};
use super::graphs::counters::KernelCounters;
use super::graphs::tracker::GraphTracker;
use super::handles::Handles;
use super::memory_kinds::MemoryKinds;
use super::sys::{ApiData, ArgumentWords, LEGACY_STREAM};
use crate::libraries::SharedLibrary;
use crate::runtime::Runtime;

/// HIP 7.1 has 444.
const MAX_CALLS: u32 = 2048;

pub struct HipTracer {
    runtime: &'static Runtime,
    api: HipApi,
    /// By HIP's id.
    specs: Vec<Option<CallSpec>>,
    handles: Handles,
    copies: Copies,
    memory_kinds: MemoryKinds,
    /// Otherwise a thread of HIP's submits each call's work, and reports its copies unasked.
    dispatches_directly: bool,
    kernel_counters: KernelCounters,
    /// Only with `--stacks`.
    graphs: Option<GraphTracker>,
    has_missed_a_launch: AtomicBool,
}

/// A call that is being entered.
struct Entering<'a> {
    spec: &'a CallSpec,
    words: &'a ArgumentWords,
    at: Timestamp,
    correlation: CorrelationId,
    queue: Option<Queue>,
}

impl HipTracer {
    /// `None` for a release that we do not know.
    ///
    /// # Safety
    /// The library is HIP.
    pub unsafe fn load(runtime: &'static Runtime, library: &SharedLibrary) -> Option<Self> {
        // SAFETY: by the caller's promise.
        let api = unsafe { HipApi::load(library) }?;
        let mut graphs = None;
        if runtime.config().follows_graphs() {
            // SAFETY: `api` has loaded, so this is HIP 6 or later.
            let graph_api = unsafe { GraphApi::load(library, api) };
            graphs = graph_api.map(|graph_api| GraphTracker::new(graph_api, runtime.sinks()));
        }
        let spec_of = |id| CallSpec::new(api.call_name(id)?, &runtime.config().calls, graphs.is_some());
        Some(Self {
            runtime,
            api,
            specs: (0..MAX_CALLS).map(spec_of).collect(),
            handles: Handles::new(api),
            copies: Copies::new(runtime),
            memory_kinds: MemoryKinds::new(runtime),
            dispatches_directly: std::env::var_os("AMD_DIRECT_DISPATCH").is_none_or(|on| on != "0" && on != "false"),
            kernel_counters: KernelCounters::default(),
            graphs,
            has_missed_a_launch: AtomicBool::new(false),
        })
    }

    pub fn knows_call(&self, name: &str) -> bool {
        self.specs.iter().flatten().any(|spec| spec.name() == name)
    }

    /// Whether a recorded call stands for every kernel, so that the writer knows what to wait for.
    pub fn sees_every_launch(&self) -> bool {
        self.specs.iter().flatten().filter(|spec| spec.class().enqueues()).all(CallSpec::is_recorded)
            && !self.has_missed_a_launch.load(Relaxed)
    }

    #[cold]
    pub fn warn_of_kernel_without_call(&self) {
        if !self.has_missed_a_launch.swap(true, Relaxed) {
            self.runtime.warn(
                "some kernels came from no HIP call that gputrace saw, so they have no arrow and stand under their \
                 HSA queue",
                "Unless the program uses HSA itself, leave AMD_DIRECT_DISPATCH on, and run no other profiler: it \
                 takes HIP's calls and copies for itself.",
            );
        }
    }

    /// Unless its graph's nodes are known, kernels are numbered in the order in which a launch submits them.
    #[inline]
    pub fn next_graph_node(&self, call: &EnqueuingCall, kernel: &[u8]) -> Option<GraphNode> {
        if call.graph == 0 {
            return None;
        }
        let known = self.graphs.as_ref().and_then(|graphs| graphs.next_node(call.correlation, kernel));
        let node = known.unwrap_or_else(|| self.kernel_counters.next(call.correlation));
        Some(GraphNode { graph: call.graph, node })
    }

    #[inline]
    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    #[inline]
    pub(super) fn wants_call(&self, id: u32) -> bool {
        let Some(spec) = self.spec(id) else { return false };
        self.runtime.state().reaches(Level::Launches) || spec.is_always_watched() || self.tracker_for(spec).is_some()
    }

    /// # Safety
    /// `data` holds the arguments of the call `id`, which this thread is entering.
    #[inline]
    pub(super) unsafe fn enter(&self, id: u32, data: &mut ApiData) {
        let Some(spec) = self.spec(id) else { return };
        let at = self.runtime.sinks().clock.now();
        let words = &data.arguments;
        // SAFETY: by the caller's promise.
        let stream = unsafe { spec.stream(words) };
        let queue = stream.and_then(|stream| self.handles.stream(stream));
        let entering = Entering { spec, words, at, correlation: CorrelationId(data.correlation), queue };
        if spec.destroys_stream() {
            self.forget_stream(stream.unwrap_or(0));
        }
        if let Some(start) = spec.registered_memory(words) {
            self.memory_kinds.set_registered(start, spec.bytes(words));
        }
        if let Some(starts) = spec.starts_profiler() {
            self.runtime.sinks().control(Control::Profiler { starts });
        }
        if let Some((graphs, graph_spec)) = self.tracker_for(spec) {
            // SAFETY: by the caller's promise.
            graphs.enter(&unsafe { self.graph_call(spec, graph_spec, words) });
        }
        if spec.class().enqueues() {
            self.begin_enqueuing(&entering);
        }
        if spec.is_recorded() && self.runtime.state().reaches(Level::Launches) {
            self.record_entry(&entering);
            data.was_recorded = 1;
        }
    }

    /// # Safety
    /// `data` holds the arguments of the call `id`, which this thread is leaving.
    #[inline]
    pub(super) unsafe fn exit(&self, id: u32, data: &ApiData, progress: Option<CallProgress>) {
        let Some(spec) = self.spec(id) else { return };
        if let Some(progress) = progress.filter(CallProgress::times_copies) {
            self.copies.end_call(CorrelationId(data.correlation), &progress);
        }
        if data.was_recorded != 0 {
            self.record_exit(spec, CorrelationId(data.correlation), progress);
        }
        // A launch that has written a packet was not captured.
        if progress.is_some_and(|progress| progress.has_reserved_packets()) {
            return;
        }
        if let Some((graphs, graph_spec)) = self.tracker_for(spec) {
            let succeeded = self.api.last_status().map(|status| status == 0);
            // SAFETY: by the caller's promise.
            graphs.exit(&unsafe { self.graph_call(spec, graph_spec, &data.arguments) }, succeeded);
        }
    }

    #[inline]
    fn spec(&self, id: u32) -> Option<&CallSpec> {
        self.specs.get(id as usize)?.as_ref()
    }

    fn forget_stream(&self, stream: u64) {
        let is_recorded = self.runtime.state().reaches(Level::Launches) && self.runtime.config().calls.resources();
        let forgotten = self.handles.forget_stream(stream);
        if is_recorded && let Some(queue) = forgotten {
            self.runtime
                .sinks()
                .record_here(HostEvent::Resource { name: b"stream destroyed", id: queue.stream.into() });
        }
    }

    /// Prepares for the packets and the records that the call will cause.
    #[inline]
    fn begin_enqueuing(&self, entering: &Entering<'_>) {
        let &Entering { spec, words, at, correlation, queue } = entering;
        let class = spec.class();
        let stream = queue.map(|queue| queue.stream);
        let times_kernels =
            matches!(class, CallClass::Launch | CallClass::GraphLaunch) && self.runtime.times(ActivityKind::Kernel);
        let times_copies = match class {
            CallClass::Launch => false,
            CallClass::Memset => self.runtime.times(ActivityKind::Memset),
            _ => self.runtime.times(ActivityKind::Memcpy),
        };
        if times_copies {
            self.expect_copies(entering);
        }
        let mut graph = 0;
        if let Some(executable) = spec.executable_graph(words) {
            graph = self.handles.graph(executable);
            self.kernel_counters.reset(correlation);
            if let Some(graphs) = &self.graphs {
                graphs.launch(at, executable as usize, graph, correlation);
            }
        }
        let call = EnqueuingCall { correlation, stream, graph, times_kernels, hip_reports_copies: false };
        current_call::begin_enqueuing(call, class, times_copies);
    }

    fn expect_copies(&self, entering: &Entering<'_>) {
        let &Entering { spec, words, at, correlation, queue } = entering;
        let request = CopyRequest {
            at,
            returned_at: None,
            stream: queue.map_or(0, |queue| queue.stream),
            direction: spec.direction(words),
            value: spec.memset_value(words),
            bytes: spec.bytes(words),
        };
        let bytes = request.bytes.unwrap_or(0);
        match (spec.class(), queue.filter(|_| self.dispatches_directly)) {
            (CallClass::Memset, Some(queue)) => {
                self.copies.expect_and_time(
                    correlation,
                    request,
                    queue,
                    OpKind::Memset { bytes, value: request.value },
                );
            }
            (CallClass::Memcpy, Some(queue)) => {
                let [from, to] = spec.source_and_destination(words);
                let (direction, source, destination) = self.memory_kinds.route(request.direction, from, to);
                let copy = Memcpy { bytes, direction, source, destination, peers: None };
                self.copies.expect_and_time(correlation, request, queue, OpKind::Memcpy(copy));
            }
            _ => self.copies.expect(correlation, request),
        }
    }

    #[inline]
    fn record_entry(&self, entering: &Entering<'_>) {
        let &Entering { spec, words, at, correlation, queue } = entering;
        // SAFETY: both take null, and HIP is about to use the same handle.
        let kernel = unsafe {
            match spec.kernel(words) {
                Some(KernelHandle::Function(function)) => self.api.name_of_function(function),
                Some(KernelHandle::Stub(stub)) => self.api.name_of_stub(stub),
                None => &[],
            }
        };
        if self.runtime.sampler().is_some()
            && spec.class() == CallClass::Launch
            && !kernel.is_empty()
            && queue.is_some()
        {
            current_call::allow_sampling(at);
        }
        let name = spec.name().as_bytes();
        let call = ApiCall { name, class: spec.class(), correlation, kernel, queue, bytes: spec.bytes(words) };
        gputrace_frameworks::enter_call(self.runtime.sinks(), ThreadId::current(), at, call);
    }

    #[inline]
    fn record_exit(&self, spec: &CallSpec, correlation: CorrelationId, progress: Option<CallProgress>) {
        let sinks = self.runtime.sinks();
        let at = sinks.clock.now();
        let has_launched = progress.is_some_and(|progress| progress.has_launched());
        let mut status = ApiStatus::Success;
        // A call of no class may be one that reads the thread's last error.
        if !has_launched
            && spec.class() != CallClass::Other
            && let Some(error @ 1..) = self.api.last_status()
        {
            status = ApiStatus::Failed(self.api.error_name(error));
        }
        let work = match progress {
            Some(progress) if status == ApiStatus::Success => progress.expected_ops(),
            _ => ExpectedOps::NONE,
        };
        gputrace_frameworks::exit_call(sinks, ThreadId::current(), at, ApiReturn { correlation, status, work });
    }

    /// `None` unless the graph tracker needs to see this call now.
    #[inline]
    fn tracker_for<'a>(&self, spec: &'a CallSpec) -> Option<(&GraphTracker, &'a GraphCallSpec)> {
        let graph_spec = spec.graph_call()?;
        let graphs = self.graphs.as_ref()?;
        graphs.wants(graph_spec).then_some((graphs, graph_spec))
    }

    /// # Safety
    /// The words are those of the call that this thread is in.
    unsafe fn graph_call<'a>(
        &self,
        spec: &CallSpec,
        graph_spec: &'a GraphCallSpec,
        words: &'a ArgumentWords,
    ) -> GraphCall<'a> {
        let can_be_captured = |&stream: &u64| {
            spec.class() == CallClass::Launch && stream > LEGACY_STREAM && self.handles.stream(stream).is_some()
        };
        // SAFETY: by the caller's promise.
        unsafe {
            let stream = spec.stream(words).filter(can_be_captured);
            GraphCall::new(graph_spec, words, stream.map(|stream| stream as usize))
        }
    }
}
