//! Puts the program's driver and runtime calls in the trace. This is the hot path: it shares no lock.

use std::hint::cold_path;

use gputrace_core::spool::KnownEntry;
use gputrace_core::{
    ActivityKind, ApiCall, ApiReturn, ApiStatus, CallClass, Control, CorrelationId, ExpectedOps, IdWidener, Queue,
    Sinks, ThreadId, Timestamp,
};
use gputrace_cuda_driver::driver::Driver;
use gputrace_cuda_driver::errors;
use gputrace_frameworks::{enter_call, exit_call, needs_hooks};

use super::call::Call;
use super::kernel_names::KernelNames;
use super::streams::Streams;
use super::thread::ThreadState;
use crate::activity::Kinds;
use crate::sys::{self, Cupti};

pub struct CallRecorder {
    /// A copy, so that a launch has no pointer to follow.
    sinks: Sinks,
    correlations: IdWidener,
    kernel_names: KernelNames,
    streams: Streams,
    driver: Option<&'static Driver>,
}

impl CallRecorder {
    pub fn new(cupti: &'static Cupti, driver: Option<&'static Driver>, sinks: Sinks) -> Self {
        Self {
            correlations: IdWidener::new(sinks.correlations),
            sinks,
            kernel_names: KernelNames::default(),
            streams: Streams::new(cupti),
            driver,
        }
    }

    #[inline(always)]
    pub fn now(&self) -> Timestamp {
        self.sinks.clock.now()
    }

    /// A record's id must be widened as its call's was.
    pub fn correlations(&self) -> &IdWidener {
        &self.correlations
    }

    #[inline(always)]
    pub fn correlation_of(&self, call: Call<'_>) -> CorrelationId {
        self.correlations.widen(call.correlation())
    }

    pub fn queue_of(&self, thread: &ThreadState, call: Call<'_>) -> Option<Queue> {
        self.streams.queue_of(call, thread.streams())
    }

    /// Call whenever a stream's handle may come to mean another stream.
    pub fn forget_streams(&self) {
        self.streams.invalidate();
    }

    /// CUPTI's records give a kernel that takes an unloaded one's place that one's name.
    pub fn code_is_unloading(&self) {
        self.kernel_names.invalidate();
        self.sinks.control(Control::StaleNames(self.now()));
    }

    /// The short way, for a launch of one kernel. False if it has recorded nothing.
    #[inline(always)]
    pub fn enter_launch(&'static self, thread: &ThreadState, call: Call<'_>) -> bool {
        let (Some(log), Some((function, symbol))) = (thread.log().filter(|_| !needs_hooks()), call.function()) else {
            cold_path();
            return false;
        };
        self.kernel_names.prefetch(function);
        // The name arrives meanwhile.
        let at = self.now();
        // SAFETY: the symbol is the function's name, and lasts for the callback.
        let names = unsafe { self.kernel_names.get(function, symbol, call.spec().name_to_record, &self.sinks) };
        if let Some(known) = names.known
            && let Some(queue) = self.streams.queue_of(call, thread.streams())
        {
            thread.set_captured(false);
            log.enter(KnownEntry { call: known, queue, size: 0, correlation: self.correlation_of(call), at });
            return true;
        }
        cold_path();
        false
    }

    /// The same for its exit.
    #[inline(always)]
    pub fn exit_launch(&self, thread: &ThreadState, call: Call<'_>, kinds: &Kinds) -> bool {
        if !call.succeeded() || thread.is_captured() || !kinds.is_on(ActivityKind::Kernel) {
            cold_path();
            return false;
        }
        let Some(log) = thread.log() else {
            cold_path();
            return false;
        };
        thread.set_enqueued_by_driver(call.correlation());
        log.exit(self.now(), self.correlation_of(call), || ExpectedOps::Exactly(1));
        true
    }

    pub fn enter(&'static self, thread: &ThreadState, call: Call<'_>) {
        let at = self.now();
        let spec = call.spec();
        thread.set_captured(false);
        let function = call.function();
        if let Some(log) = &self.sinks.plain_log {
            if thread.is_first_call() {
                log.producer.keep_chunks_for_life();
            }
            if function.is_some() {
                thread.open_log(log);
            }
        }
        let entry = ApiCall {
            name: spec.name_to_record,
            class: spec.class,
            correlation: self.correlation_of(call),
            kernel: match function {
                // SAFETY: the symbol is the function's name, and lasts for the callback.
                Some((function, symbol)) => unsafe {
                    self.kernel_names.get(function, symbol, spec.name_to_record, &self.sinks).kernel
                },
                None => call.kernel_name(),
            },
            queue: self.streams.queue_of(call, thread.streams()),
            bytes: if spec.class == CallClass::Launch { None } else { call.bytes() },
        };
        enter_call(&self.sinks, ThreadId::current(), at, entry);
    }

    /// `expected` is asked only if the call succeeded.
    #[inline(always)]
    pub fn exit(&self, call: Call<'_>, expected: impl FnOnce() -> ExpectedOps) {
        let at = self.now();
        match call.status() {
            sys::SUCCESS => self.report(call, at, ApiStatus::Success, expected()),
            code => self.report_failure(call, at, code),
        }
    }

    #[inline(always)]
    fn report(&self, call: Call<'_>, at: Timestamp, status: ApiStatus<'_>, expected: ExpectedOps) {
        let result = ApiReturn { correlation: self.correlation_of(call), status, work: expected };
        exit_call(&self.sinks, ThreadId::current(), at, result);
    }

    #[cold]
    #[inline(never)]
    fn report_failure(&self, call: Call<'_>, at: Timestamp, code: u32) {
        let mut room = [0; 32];
        let status = errors::describe(self.driver, call.spec().layer, code, &mut room);
        self.report(call, at, status, ExpectedOps::NONE);
    }
}
