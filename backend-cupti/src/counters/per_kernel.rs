//! `--metrics` and `--pc-sampling`: each chosen launch runs alone on its GPU, between a start and a stop. This blocks
//! the program's threads, which is the price of both.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use gputrace_core::{
    ActivityKind, CallClass, CorrelationId, CounterMode, Counters, Error, LaunchChooser, LossReason, Notice, Queue,
    Sinks, Timestamp,
};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::lock;

use super::api::{Api, refused};
use super::join::{self, Measurement, ResultSender};
use super::lines::Cubins;
use super::profiler::Profiler;
use super::ticket_lock::TicketLock;
use super::{presets, sys};
use crate::activity::{Flusher, Kinds};
use crate::subscription::{Call, CallSpec, unobserved};
use crate::sys::Handle;

const MAX_GPUS: usize = 64;
/// After so many failures in a row, nothing more is measured on a GPU.
const MAX_FAILURES: u32 = 3;

pub struct PerKernel {
    api: &'static Api,
    mode: CounterMode,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    flusher: &'static Flusher,
    chooser: Mutex<LaunchChooser>,
    gpus: Vec<Gpu>,
    /// To synchronise while there are any would spoil their graphs.
    capturing: Mutex<Vec<CapturingStream>>,
    begun: AtomicU64,
    saw_a_graph: AtomicBool,
    cubins: Cubins,
    results: ResultSender,
}

struct CapturingStream {
    handle: u64,
    context: usize,
}

#[derive(Default)]
struct Gpu {
    /// Held from a call's entry to its exit.
    launch_lock: TicketLock,
    profiler: Mutex<Profiler>,
    /// The profiler's context, to be read without waiting for the profiler.
    context: AtomicUsize,
    failures: AtomicU32,
    has_started: AtomicBool,
}

/// Says that a call holds a GPU's launch lock, and what its exit needs of its entry.
#[derive(Clone, Copy)]
pub struct Ticket {
    device: u32,
    measured_since: Option<Timestamp>,
}

fn begins_capture(spec: &CallSpec) -> bool {
    spec.name.starts_with("cuStreamBeginCapture")
}

fn ends_capture(spec: &CallSpec) -> bool {
    spec.name == "cuStreamEndCapture"
}

impl PerKernel {
    pub fn new(
        api: &'static Api,
        mode: CounterMode,
        chooser: LaunchChooser,
        results: ResultSender,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
        flusher: &'static Flusher,
    ) -> Self {
        Self {
            api,
            mode,
            driver,
            sinks,
            flusher,
            chooser: Mutex::new(chooser),
            gpus: std::iter::repeat_with(Gpu::default).take(MAX_GPUS).collect(),
            capturing: Mutex::default(),
            begun: AtomicU64::new(0),
            saw_a_graph: AtomicBool::new(false),
            cubins: Cubins::default(),
            results,
        }
    }

    pub fn wants(spec: &CallSpec) -> bool {
        matches!(spec.class, CallClass::Launch | CallClass::GraphLaunch) || begins_capture(spec) || ends_capture(spec)
    }

    /// A call that gets a ticket must be followed by [`Self::exit`].
    pub fn enter(&self, call: Call<'_>, correlation: CorrelationId, is_on: bool, kinds: &Kinds) -> Option<Ticket> {
        let spec = call.spec();
        let device = self.api.cupti().device_of(call.context())?;
        let gpu = self.gpus.get(device as usize)?;
        if call.context().is_null() || !gpu.launch_lock.acquire() {
            return None;
        }
        if begins_capture(spec) {
            self.capture_begins(call);
        }
        let may_measure = is_on && kinds.is_on(ActivityKind::Kernel) && lock(&self.capturing).is_empty();
        if may_measure && spec.class == CallClass::GraphLaunch {
            self.saw_a_graph.store(true, Relaxed);
        }
        let is_chosen = may_measure
            && spec.launches_one_kernel
            && gpu.failures.load(Relaxed) < MAX_FAILURES
            && lock(&self.chooser).chooses(call.kernel_name());
        let profiler = &mut *lock(&gpu.profiler);
        let measured_since = if is_chosen {
            self.start(gpu, profiler, device, call.context(), correlation)
        } else {
            // The Range Profiler takes the times from kernels' records. A PC sampler is only idle, and dear to open.
            if matches!(self.mode, CounterMode::PerKernel { .. }) || !may_measure || lock(&self.chooser).is_spent() {
                profiler.close();
            }
            None
        };
        gpu.context.store(profiler.context().unwrap_or(0), Relaxed);
        Some(Ticket { device, measured_since })
    }

    pub fn exit(&self, call: Call<'_>, correlation: CorrelationId, ticket: Ticket) {
        let spec = call.spec();
        let gpu = &self.gpus[ticket.device as usize];
        if begins_capture(spec) && !call.succeeded()
            || ends_capture(spec) && call.status() != sys::CAPTURE_OF_ANOTHER_THREAD
        {
            self.capture_ended(call);
        }
        if let Some(start) = ticket.measured_since {
            let handle = call.stream().unwrap_or_default();
            let stream = self.api.cupti().stream_number(call.context(), handle, spec.per_thread_stream);
            let measurement = self.stop(gpu, call.kernel_name(), call.succeeded()).map(|counters| Measurement {
                name: call.kernel_name().into(),
                queue: Queue { device: ticket.device, stream: stream.unwrap_or(0) },
                time: counters.value(presets::DURATION).map(|ns| (start, start.plus(ns.round() as u64))),
                counters: counters.into(),
            });
            self.results.end(correlation, measurement);
        }
        gpu.launch_lock.release();
    }

    pub fn context_destroyed(&self, context: Handle) {
        lock(&self.capturing).retain(|stream| stream.context != context as usize);
        self.close_profiler_of(context);
    }

    pub fn module_loaded(&self, cubin: &[u8]) {
        self.cubins.load(self.api, cubin);
    }

    pub fn module_unloading(&self, cubin: &[u8]) {
        self.cubins.unload(self.api, cubin);
    }

    /// A GPU that is in the middle of a launch is let go by its next one.
    pub fn finish(&self) {
        for gpu in &self.gpus {
            if !gpu.launch_lock.try_acquire() {
                continue;
            }
            let context = gpu.context.load(Relaxed) as Handle;
            if let Some(driver) = self.driver
                && !context.is_null()
            {
                unobserved(|| driver.with_context(context, || self.close_profiler_of(context)));
            }
            gpu.launch_lock.release();
        }
        if let Some(why) = lock(&self.chooser).why_none() {
            self.sinks.notify(refused(&self.mode, None, why));
        }
        if self.saw_a_graph.load(Relaxed) {
            self.sinks.notify(Notice::warning(Error::new(
                format!("{} does not measure the kernels in CUDA graphs", self.mode.flag()),
                "Run the program without graphs, or use --sample-metrics.",
            )));
        }
    }

    fn capture_begins(&self, call: Call<'_>) {
        // SAFETY: the stream is the first parameter.
        if let Some(handle) = unsafe { call.parameter(0) } {
            lock(&self.capturing).push(CapturingStream { handle, context: call.context() as usize });
        }
    }

    fn capture_ended(&self, call: Call<'_>) {
        // SAFETY: the stream is the first parameter.
        let Some(handle) = (unsafe { call.parameter(0) }) else { return };
        let mut capturing = lock(&self.capturing);
        if let Some(index) = capturing.iter().position(|stream| stream.handle == handle) {
            capturing.swap_remove(index);
        }
    }

    fn close_profiler_of(&self, context: Handle) {
        for gpu in self.gpus.iter().filter(|gpu| gpu.context.load(Relaxed) == context as usize) {
            let profiler = &mut *lock(&gpu.profiler);
            if profiler.context() == Some(context as usize) {
                profiler.close();
                gpu.context.store(0, Relaxed);
            }
        }
    }

    fn start(
        &self,
        gpu: &Gpu,
        profiler: &mut Profiler,
        device: u32,
        context: Handle,
        correlation: CorrelationId,
    ) -> Option<Timestamp> {
        // After a device fault the launch fails too, and there is nothing to measure.
        if !self.synchronize() {
            return None;
        }
        if let Err(error) = profiler.start(self.api, &self.mode, device, context) {
            if gpu.has_started.load(Relaxed) {
                self.missed(gpu, error);
            } else {
                gpu.failures.store(MAX_FAILURES, Relaxed);
                self.sinks.notify(refused(&self.mode, Some(device), error));
            }
            return None;
        }
        gpu.has_started.store(true, Relaxed);
        self.results.begin(correlation);
        // However long the flush period, records must come while their launches are remembered.
        if (self.begun.fetch_add(1, Relaxed) + 1).is_multiple_of(join::MAX_REMEMBERED as u64 / 4) {
            self.flusher.request();
        }
        Some(self.sinks.clock.now())
    }

    fn stop(&self, gpu: &Gpu, kernel: &[u8], ran: bool) -> Option<Counters> {
        self.synchronize();
        let profiler = &mut *lock(&gpu.profiler);
        let measured = profiler.stop(kernel, ran, &self.cubins);
        gpu.context.store(profiler.context().unwrap_or(0), Relaxed);
        match measured {
            _ if !ran => None,
            Ok((counters, dropped)) => {
                gpu.failures.store(0, Relaxed);
                self.sinks.collector.lost(LossReason::Counters, dropped);
                Some(counters)
            }
            Err(error) => {
                self.missed(gpu, error);
                None
            }
        }
    }

    fn missed(&self, gpu: &Gpu, Error { problem, remedy, .. }: Error) {
        self.sinks.collector.lost(LossReason::Counters, 1);
        let gives_up = gpu.failures.fetch_add(1, Relaxed) + 1 == MAX_FAILURES;
        let outcome = if gives_up { "gave up on a GPU" } else { "missed a kernel" };
        let problem = format!("{} {outcome}: {problem}", self.mode.flag());
        self.sinks.notify(Notice::failure(Error::new(problem, remedy)));
    }

    /// Returns false if the device has faulted.
    fn synchronize(&self) -> bool {
        self.driver.is_none_or(Driver::synchronize_context)
    }
}
