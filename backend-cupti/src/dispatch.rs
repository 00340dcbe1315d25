//! Passes each of CUPTI's callbacks to the parts that it concerns. It runs on the program's threads, and a launch
//! takes no lock here.

use std::ffi::c_void;
use std::hint::cold_path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_core::{ActivityKind, Config, Control, Error, Notice, Sinks};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::{self, ProcessLocal, c_bytes};

use crate::activity::{Fact, Facts, Flusher, Kinds};
use crate::counters::HardwareCounters;
use crate::sharing::{self, Hub};
use crate::subscription::{
    Call, CallRecorder, CallTable, Graphs, HostFunctions, Interest, Resources, ThreadState, expected_ops,
};
use crate::sys::{self, Cupti, Handle, ResourceData, StateData};

/// CUPTI's clock callback takes no argument of ours, and a forked child must find nothing of its parent's.
#[unsafe(link_section = ".data.hot")]
static DISPATCHER: ProcessLocal<Dispatcher> = ProcessLocal::empty();

/// These stay on at every level, because the stream cache and the graph sizes depend on them.
const RESOURCE_CALLBACKS: [u32; 9] = [
    sys::INIT_FINISHED,
    sys::CONTEXT_CREATED,
    sys::CONTEXT_DESTROYED,
    sys::STREAM_CREATED,
    sys::STREAM_DESTROYED,
    sys::MODULE_LOADED,
    sys::GRAPH_NODE_CREATED,
    sys::GRAPH_EXEC_CREATED,
    sys::GRAPH_EXEC_DESTROYED,
];

/// A launch reads the first three parts, so they lie together.
#[repr(C)]
pub struct Dispatcher {
    calls: CallTable,
    recorder: CallRecorder,
    kinds: Kinds,
    graphs: Graphs,
    resources: Resources,
    host_functions: HostFunctions,
    facts: Arc<Facts>,
    counters: Option<HardwareCounters>,
    flusher: &'static Flusher,
    cupti: &'static Cupti,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    has_driver_started: AtomicBool,
}

impl Dispatcher {
    #[inline]
    pub fn get() -> Option<&'static Self> {
        DISPATCHER.get()
    }

    /// Sets up this process's one dispatcher. No callback is switched on yet.
    pub fn install(
        config: &Config,
        cupti: &'static Cupti,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
        flusher: &'static Flusher,
        counters: Option<HardwareCounters>,
    ) -> &'static Self {
        let mut calls = CallTable::new(cupti, config);
        calls.intern_names(&*sinks.collector);
        if let Some(counters) = &counters {
            calls.mark_for_counters(|spec| counters.wants(spec));
        }
        let serial_kernels = counters.as_ref().is_some_and(HardwareCounters::needs_serial_records);
        let facts = Arc::<Facts>::default();
        DISPATCHER.get_or_set(|| Self {
            calls,
            recorder: CallRecorder::new(cupti, driver, sinks.clone()),
            kinds: Kinds::new(config, cupti, sinks, serial_kernels),
            graphs: Graphs::new(config, cupti, driver, sinks, facts.clone()),
            resources: Resources::new(cupti, driver, sinks),
            host_functions: HostFunctions::new(driver, sinks),
            facts,
            counters,
            flusher,
            cupti,
            driver,
            sinks,
            has_driver_started: AtomicBool::new(false),
        })
    }

    pub fn calls(&self) -> &CallTable {
        &self.calls
    }

    pub fn recorder(&self) -> &CallRecorder {
        &self.recorder
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn host_functions(&self) -> &HostFunctions {
        &self.host_functions
    }

    pub fn facts(&self) -> Arc<Facts> {
        self.facts.clone()
    }

    pub fn counters(&self) -> Option<&HardwareCounters> {
        self.counters.as_ref()
    }

    /// The resource callbacks that its parts need.
    pub fn resource_callbacks(&self) -> Vec<u32> {
        let for_counters = self.counters().map_or(&[][..], HardwareCounters::resource_callbacks);
        [&RESOURCE_CALLBACKS, self.graphs.resource_callbacks(), for_counters].concat()
    }

    /// Only the first call does anything.
    pub fn driver_started(&self) {
        if self.has_driver_started.swap(true, Relaxed) {
            return;
        }
        self.kinds.start_unified_memory();
        // The device records must be read before any kernel's, which need them for occupancy.
        self.flusher.request();
    }

    #[inline(always)]
    fn call(&'static self, thread: &ThreadState, call: Call<'_>) {
        if call.is_entry() {
            thread.set_kinds_at_entry(self.kinds.now_on());
        }
        let is_done = call.spec().is_plain_launch
            && if call.is_entry() {
                self.recorder.enter_launch(thread, call)
            } else {
                self.recorder.exit_launch(thread, call, &self.kinds)
            };
        if !is_done {
            cold_path();
            self.other_call(thread, call);
        }
    }

    #[inline(never)]
    fn other_call(&'static self, thread: &ThreadState, call: Call<'_>) {
        match call.spec().interest {
            None if call.spec().recorded => self.record(thread, call),
            None => {}
            Some(interest) => self.call_of_interest(thread, call, interest),
        }
    }

    #[inline(always)]
    fn record(&'static self, thread: &ThreadState, call: Call<'_>) {
        if call.is_entry() {
            self.recorder.enter(thread, call);
        } else {
            self.recorder.exit(call, || expected_ops(thread, call, &self.kinds));
        }
    }

    /// What we do for a call lies inside its slice.
    #[inline(never)]
    fn call_of_interest(&'static self, thread: &ThreadState, call: Call<'_>, interest: Interest) {
        if call.is_entry() {
            self.record_with_counters(thread, call);
            self.call_entered(thread, call, interest);
        } else {
            self.call_returned(thread, call, interest);
            self.record_with_counters(thread, call);
        }
    }

    fn record_with_counters(&'static self, thread: &ThreadState, call: Call<'_>) {
        match &self.counters {
            Some(counters) if call.spec().is_for_counters => {
                let correlation = || self.recorder.correlation_of(call);
                counters.observe(call, &self.kinds, correlation, || self.record(thread, call));
            }
            _ if call.spec().recorded => self.record(thread, call),
            _ => {}
        }
    }

    fn call_entered(&'static self, thread: &ThreadState, call: Call<'_>, interest: Interest) {
        let correlation = self.recorder.correlation_of(call);
        match interest {
            Interest::LaunchesGraph => self.graphs.launch_entered(call, correlation, &self.kinds),
            Interest::UnloadsCode => self.code_is_unloading(),
            Interest::Decompresses => self.kinds.expect_decompression(),
            Interest::QueuesHostFunction => {
                if call.spec().recorded
                    && self.kinds.is_on(ActivityKind::Kernel)
                    && let Some(queue) = self.recorder.queue_of(thread, call)
                {
                    self.host_functions.call_entered(call, queue, correlation);
                }
            }
            Interest::Counters => {}
            _ => self.graphs.call_entered(call, interest, &self.kinds),
        }
    }

    fn call_returned(&self, thread: &ThreadState, call: Call<'_>, interest: Interest) {
        let succeeded = call.succeeded();
        match interest {
            Interest::LaunchesGraph => self.graphs.launch_returned(thread, call, &self.kinds),
            Interest::QueuesHostFunction => self.host_functions.call_returned(call),
            Interest::ImportsMemory if succeeded => self.kinds.expect_peers(),
            Interest::GrantsAccess if succeeded && self.driver.and_then(Driver::gpu_count) != Some(1) => {
                self.kinds.expect_peers();
            }
            Interest::StartsProfiler if succeeded => self.sinks.control(Control::Profiler { starts: true }),
            Interest::StopsProfiler if succeeded => self.sinks.control(Control::Profiler { starts: false }),
            Interest::Counters => {}
            _ => self.graphs.call_returned(call, interest, self.recorder.correlation_of(call), &self.kinds),
        }
    }

    fn code_is_unloading(&self) {
        self.recorder.code_is_unloading();
        self.graphs.code_is_unloading();
    }

    /// # Safety
    /// `data` is what CUPTI passed with `domain`.
    #[cold]
    #[inline(never)]
    unsafe fn other_than_a_call(&self, thread: &ThreadState, domain: u32, id: u32, data: *const c_void) {
        // SAFETY: by the caller's promise.
        unsafe {
            match domain {
                sys::DOMAIN_RESOURCE => self.resource_changed(thread, id, &*data.cast()),
                sys::DOMAIN_STATE => self.cupti_failed(&*data.cast()),
                _ => {}
            }
        }
    }

    /// # Safety
    /// `data` is what CUPTI passed for the resource callback `id`.
    unsafe fn resource_changed(&self, thread: &ThreadState, id: u32, data: &ResourceData) {
        if let Some(counters) = &self.counters {
            // SAFETY: by the caller's promise.
            unsafe { counters.resource_changed(id, data) };
        }
        match id {
            sys::INIT_FINISHED => self.driver_started(),
            sys::CONTEXT_CREATED => {
                // An injected tool subscribes too late to hear that the driver has started.
                self.driver_started();
                self.kinds.context_created();
                if self.resources.add_context(data.context) > 1 {
                    self.kinds.expect_peers();
                }
            }
            sys::CONTEXT_DESTROYED => {
                self.resources.remove_context(data.context);
                self.recorder.forget_streams();
                self.code_is_unloading();
                if let Some(context) = self.cupti.id_of_context(data.context) {
                    self.facts.post(Fact::ContextDestroyed { context, at: self.recorder.now() });
                }
            }
            sys::STREAM_DESTROYED => self.recorder.forget_streams(),
            sys::GRAPH_NODE_CREATED => thread.set_captured(true),
            sys::GRAPH_EXEC_CREATED => self.kinds.graph_instantiated(),
            _ => {}
        }
        // SAFETY: by the caller's promise.
        unsafe {
            self.graphs.resource_changed(id, data);
            self.resources.record(id, data);
        }
    }

    /// # Safety
    /// `data` is what CUPTI passed for a state callback.
    unsafe fn cupti_failed(&self, data: &StateData) {
        if let Some(hub) = Hub::get() {
            hub.cupti_is_shutting_down();
        }
        // SAFETY: the message is null or a string that lasts for the callback.
        let message = String::from_utf8_lossy(unsafe { c_bytes(data.message) });
        self.sinks.notify(Notice::failure(Error::new(
            format!("CUPTI stopped tracing after error {}: {}", data.result, message.trim_end_matches(['.', '\n'])),
            "Run `gputrace doctor`, and try another CUPTI with --cupti.",
        )));
    }
}

/// The function that we subscribe with.
#[unsafe(link_section = ".text.hot")]
pub unsafe extern "C" fn callback(_: Handle, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: the arguments are CUPTI's.
    unsafe { if sharing::is_routed() { route(domain, id, data) } else { trace(domain, id, data) } }
}

/// Once the program's own profiler has subscribed too. It does not see the calls that we make.
#[cold]
#[inline(never)]
unsafe fn route(domain: u32, id: u32, data: *const c_void) {
    if let Some(hub) = Hub::get()
        && (domain == sys::DOMAIN_STATE || !ThreadState::current().is_in_own_call())
    {
        // SAFETY: the arguments are CUPTI's.
        unsafe { hub.callbacks().route(domain, id, data, || trace(domain, id, data)) };
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn trace(domain: u32, id: u32, data: *const c_void) {
    guest::entry((), || {
        let Some(dispatcher) = Dispatcher::get().filter(|_| !data.is_null()) else { return cold_path() };
        let thread = ThreadState::current();
        if !thread.begin_callback() {
            cold_path();
            if domain == sys::DOMAIN_STATE {
                // SAFETY: as below. CUPTI can fail in a call of our own too.
                unsafe { dispatcher.cupti_failed(&*data.cast()) };
            }
            return;
        }
        // SAFETY: the domain says which struct CUPTI passes, and it is valid during the callback.
        unsafe {
            match dispatcher.calls.get(domain, id) {
                Some(spec) => dispatcher.call(thread, Call::new(spec, &*data.cast())),
                None => {
                    cold_path();
                    dispatcher.other_than_a_call(thread, domain, id, data);
                }
            }
        }
        thread.end_callback();
    });
}

/// The clock that CUPTI stamps its records with. It runs inside launches, so it reads the copy that they read.
#[unsafe(link_section = ".text.hot")]
pub extern "C" fn timestamp() -> u64 {
    match Dispatcher::get() {
        Some(dispatcher) => dispatcher.recorder.now().0,
        None => Hub::get().map_or(0, |hub| hub.now().0),
    }
}

/// The number that a stream, given by its handle, has in the trace. `None` until CUPTI has started.
pub fn stream_number(stream: usize) -> Option<u32> {
    Dispatcher::get()?.cupti.stream_number(null_mut(), stream as Handle, false)
}
