//! Puts the backend together in `OnLoad`, and runs it to the end of the recording, or to `OnUnload`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gputrace_core::{ActivityKind, Backlog, Config, Error, Event, GpuTracer, GraphMode, Level, Result, Sinks};
use gputrace_process::guest::lock;

use crate::code::LoadedCode;
use crate::hip::connection::HipConnection;
use crate::hip::copies::{Copies, FinishedCopy};
use crate::hip::copy_hooks;
use crate::hook_target::HookTarget;
use crate::hsa::handlers::wait_for_due_handlers;
use crate::hsa::table::ApiTable;
use crate::libraries::{self, SharedLibrary};
use crate::memory::Allocations;
use crate::queues::dispatch::DispatchReport;
use crate::queues::hooks;
use crate::queues::intercept::Interceptor;
use crate::queues::registry::QueueRegistry;
use crate::queues::rewrite::PacketRewriter;
use crate::roctx;
use crate::runtime::Runtime;
use crate::thread_trace::capture::extension_table;
use crate::thread_trace::capture::tracer::ThreadTracer;

const SYNCHRONIZE_TIMEOUT: Duration = Duration::from_secs(60);
const UNLOAD_TIMEOUT: Duration = Duration::from_secs(1);

static BACKEND: HookTarget<Backend> = HookTarget::unset();

pub struct RocmTracer {
    table: usize,
    backend: Option<&'static Backend>,
    /// For `poll` to deliver. They wait here so that the writer takes them with none of our locks held.
    finished: Vec<DispatchReport>,
    copies: Vec<FinishedCopy>,
}

impl RocmTracer {
    /// # Safety
    /// `table` is what the runtime passed to `OnLoad`, and the tracer is started before that call returns.
    pub unsafe fn new(table: &ApiTable) -> Self {
        Self { table: std::ptr::from_ref(table) as usize, backend: None, finished: Vec::new(), copies: Vec::new() }
    }

    fn backend(&self) -> Result<&'static Backend> {
        self.backend.ok_or_else(|| Error::new("the ROCm tracer is not running", "Call `start` first."))
    }

    fn wait_for_work(&mut self, backend: &Backend, deadline: Instant) {
        while backend.take_finished(&mut self.finished) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl GpuTracer for RocmTracer {
    /// HIP is in the middle of its own start, and a call into it would wait for that.
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<()> {
        // SAFETY: see `new`.
        let table = unsafe { &*(self.table as *const ApiTable) };
        let backend = BACKEND.set(Backend::start(table, config, sinks)?);
        self.backend = Some(backend);
        warn_of_nvidia_options(backend.runtime);
        Ok(())
    }

    fn set_level(&mut self, level: Level) -> Result<()> {
        self.backend()?.runtime.state().set_level(level);
        Ok(())
    }

    /// Takes the copies whose records HIP is holding back.
    fn flush(&mut self) -> Result<()> {
        self.copies.extend(self.backend()?.take_copies());
        Ok(())
    }

    fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        let backend = self.backend()?;
        backend.take_finished(&mut self.finished);
        for dispatch in self.finished.drain(..) {
            out(&dispatch.event());
        }
        for copy in self.copies.drain(..) {
            copy.deliver(&mut *out);
        }
        match &backend.thread_tracer {
            Some(thread_tracer) => Ok(thread_tracer.deliver_waves(out)),
            None => Ok(Backlog::Empty),
        }
    }

    fn synchronize(&mut self) -> Result<()> {
        self.wait_for_work(self.backend()?, Instant::now() + SYNCHRONIZE_TIMEOUT);
        Ok(())
    }

    fn stop(&mut self, deadline: Instant) -> Result<()> {
        let backend = self.backend()?;
        // Kernels that no call stands for have not been waited for yet.
        if !backend.hip.tracer().is_some_and(|hip| hip.sees_every_launch()) {
            backend.runtime.state().set_level(Level::Off);
            self.wait_for_work(backend, deadline);
        }
        backend.wait_for_handlers();
        backend.stop(deadline, |dispatch| self.finished.push(dispatch), |copy| self.copies.push(copy));
        Ok(())
    }
}

impl Drop for RocmTracer {
    /// If the writer dies, no queue may be left waiting for a thread trace.
    fn drop(&mut self) {
        if let Some(backend) = self.backend {
            backend.stop_outside_writer(Instant::now());
        }
    }
}

/// For `OnUnload`: after it, nothing of the runtime may be touched.
pub fn unload() {
    if let Some(backend) = BACKEND.try_get()
        && !backend.runtime.state().is_forked_child()
    {
        backend.stop_outside_writer(Instant::now() + UNLOAD_TIMEOUT);
    }
}

/// The parts that have to be polled or stopped. The others only answer their hooks.
struct Backend {
    runtime: &'static Runtime,
    hip: &'static HipConnection,
    queues: &'static QueueRegistry,
    thread_tracer: Option<ThreadTracer>,
    /// Held while the writer calls the runtime, which must not be unloaded meanwhile.
    runtime_in_use: Mutex<()>,
}

impl Backend {
    fn start(table: &ApiTable, config: &Config, sinks: Sinks) -> Result<Self> {
        // Never freed, like all that a hook can reach.
        let runtime: &Runtime = Box::leak(Box::new(Runtime::new(table.read()?, config.clone(), sinks)));
        let queues: &QueueRegistry = Box::leak(Box::new(QueueRegistry::new(runtime)));
        let hip = HipConnection::install(runtime);

        let mut hooked = *runtime.hsa();
        let code = LoadedCode::install(runtime, &mut hooked);
        Allocations::install(runtime, &mut hooked);
        let rewriter = PacketRewriter::new(runtime, code, hip);
        let interceptor = Interceptor::install(runtime, queues, hip, rewriter, &mut hooked);
        hooks::install(runtime, queues, hip, &mut hooked);
        copy_hooks::install(runtime, hip, &mut hooked);
        extension_table::install(runtime, &mut hooked);
        // SAFETY: each hook has its function's type, and passes the call on.
        unsafe { table.write(&hooked) };

        record_runtime_and_gpus(runtime);
        hip.connect();
        roctx::connect(runtime);
        gputrace_frameworks::nccl::rccl::intercept();
        let thread_tracer = ThreadTracer::start(runtime, queues, code, interceptor.rewriter());
        Ok(Self { runtime, hip, queues, thread_tracer, runtime_in_use: Mutex::default() })
    }

    fn copies(&self) -> Option<&Copies> {
        Some(self.hip.tracer()?.copies())
    }

    fn take_copies(&self) -> Vec<FinishedCopy> {
        let _in_use = lock(&self.runtime_in_use);
        match self.copies() {
            Some(copies) if !self.runtime.state().has_stopped() => copies.take_finished(),
            _ => Vec::new(),
        }
    }

    /// Returns how many dispatches and copies are still running.
    fn take_finished(&self, finished: &mut Vec<DispatchReport>) -> usize {
        let _in_use = lock(&self.runtime_in_use);
        if self.runtime.state().has_stopped() {
            return 0;
        }
        self.runtime.clock().align(self.runtime.hsa(), &self.runtime.sinks().clock);
        let mut running = self.copies().map_or(0, Copies::poll);
        for queue in self.queues.all() {
            queue.forward_signals();
            running += queue.take_finished(finished);
        }
        running
    }

    fn wait_for_handlers(&self) {
        let _in_use = lock(&self.runtime_in_use);
        if !self.runtime.state().has_stopped() {
            wait_for_due_handlers(self.runtime.hsa());
        }
    }

    /// Gives `report` every dispatch that is left, and `report_copy` every copy. A second caller waits until the first
    /// has had them all.
    fn stop(
        &self,
        deadline: Instant,
        mut report: impl FnMut(DispatchReport),
        mut report_copy: impl FnMut(FinishedCopy),
    ) {
        let _in_use = lock(&self.runtime_in_use);
        if !self.runtime.state().begin_stop() {
            return;
        }
        if let Some(thread_tracer) = &self.thread_tracer {
            thread_tracer.stop(deadline);
        }
        for queue in self.queues.all() {
            queue.stop(&mut report);
        }
        for copy in self.copies().map(Copies::stop).unwrap_or_default() {
            report_copy(copy);
        }
        self.runtime.state().complete_stop();
    }

    fn stop_outside_writer(&self, deadline: Instant) {
        let record = |event: &Event<'_>| self.runtime.sinks().collector.record(event);
        self.stop(deadline, |dispatch| record(&dispatch.event()), |copy| copy.deliver(record));
    }
}

fn record_runtime_and_gpus(runtime: &Runtime) {
    let collector = &runtime.sinks().collector;
    if let Some(library) = SharedLibrary::loaded(libraries::HSA) {
        collector.record(&Event::Library(&library.describe("ROCr")));
    }
    for gpu in runtime.gpus() {
        collector.record(&Event::Device(&gpu.device));
    }
}

fn warn_of_nvidia_options(runtime: &Runtime) {
    let warn = |option: &str| runtime.warn(format!("{option} has no effect on AMD GPUs"), "Leave it out.");
    for kind in [ActivityKind::UnifiedMemory, ActivityKind::Sync] {
        if runtime.config().kinds.contains(kind) {
            warn(&format!("--kinds {}", kind.name()));
        }
    }
    if runtime.config().graphs == GraphMode::Whole {
        warn("--graphs whole");
    }
}
