//! Times the program's functions that a stream runs on the host, for which it stands still.
//!
//! CUPTI has no record of them before 13.1. But the driver reads a call's parameters after our callback, so a function
//! of ours can take the place of the program's, and call that.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gputrace_core::{Activity, Category, CorrelationId, Event, LossReason, Queue, Sinks, Track, Value};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest;

use super::call::Call;
use crate::sys::{Handle, Status};

/// In the parameters of `cuLaunchHostFunc` and of `cuStreamAddCallback`, in words.
pub const FUNCTION: usize = 1;
pub const ARGUMENT: usize = 2;

/// One call's function, until it runs.
struct Queued {
    owner: &'static HostFunctions,
    function: usize,
    argument: usize,
    queue: Queue,
    correlation: CorrelationId,
}

thread_local! {
    /// What the thread's running call was given in place of its argument.
    static GIVEN: Cell<*mut Queued> = const { Cell::new(std::ptr::null_mut()) };
}

pub struct HostFunctions {
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    waiting: AtomicU64,
    /// So the driver does call ours.
    has_one_run: AtomicBool,
}

impl HostFunctions {
    pub fn new(driver: Option<&'static Driver>, sinks: &'static Sinks) -> Self {
        Self { driver, sinks, waiting: AtomicU64::new(0), has_one_run: AtomicBool::new(false) }
    }

    /// `call` is `cuLaunchHostFunc` or `cuStreamAddCallback`. A function that is being captured is left alone, because
    /// its graph may run it any number of times.
    pub fn call_entered(&'static self, call: Call<'_>, queue: Queue, correlation: CorrelationId) -> Option<()> {
        if self.driver?.may_be_capturing(call.stream()?, call.spec().per_thread_stream) {
            return None;
        }
        let ours = match call.spec().name {
            "cuStreamAddCallback" => run_stream_callback as *const (),
            _ => run_host_function as *const (),
        };
        // SAFETY: a test finds both parameters in the headers, and ours has the signature of the function it replaces.
        unsafe {
            let function = call.parameter(FUNCTION).filter(|&function| function != 0)? as usize;
            let argument = call.parameter(ARGUMENT)? as usize;
            let queued = Box::into_raw(Box::new(Queued { owner: self, function, argument, queue, correlation }));
            self.waiting.fetch_add(1, Relaxed);
            GIVEN.set(queued);
            call.replace_parameter(FUNCTION, ours as u64);
            call.replace_parameter(ARGUMENT, queued as u64);
        }
        Some(())
    }

    pub fn call_returned(&self, call: Call<'_>) {
        // A call can report an earlier error and still queue the function, so what it was given is never freed here.
        if !GIVEN.take().is_null() && !call.succeeded() {
            let _ = self.waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        }
    }

    /// Counts those that have not begun as lost.
    pub fn finish(&self) {
        if self.has_one_run.load(Relaxed) {
            self.sinks.collector.lost(LossReason::Unreported, self.waiting.swap(0, Relaxed));
        }
    }
}

impl Queued {
    fn run(&self, function: impl FnOnce()) {
        let HostFunctions { sinks, waiting, has_one_run, .. } = self.owner;
        has_one_run.store(true, Relaxed);
        let _ = waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        let start = sinks.clock.now();
        function();
        guest::entry((), || {
            let args = [
                ("correlation", Value::Unsigned(self.correlation.0)),
                ("stream", Value::Unsigned(self.queue.stream.into())),
            ];
            sinks.collector.record(&Event::Activity(Activity {
                category: Category::Sync,
                name: "Host function",
                track: Track::Device(self.queue.device, Category::Sync),
                start,
                end: sinks.clock.now(),
                args: &args,
            }));
        });
    }
}

unsafe extern "C" fn run_host_function(queued: *mut Queued) {
    // SAFETY: the driver calls this once, with what `call_entered` made of a call to `cuLaunchHostFunc`.
    unsafe {
        let queued = Box::from_raw(queued);
        let function = std::mem::transmute::<usize, unsafe extern "C" fn(*mut c_void)>(queued.function);
        queued.run(|| function(queued.argument as *mut c_void));
    }
}

unsafe extern "C" fn run_stream_callback(stream: Handle, status: Status, queued: *mut Queued) {
    // SAFETY: as above, of a call to `cuStreamAddCallback`.
    unsafe {
        let queued = Box::from_raw(queued);
        let function = std::mem::transmute::<usize, unsafe extern "C" fn(Handle, Status, *mut c_void)>(queued.function);
        queued.run(|| function(stream, status, queued.argument as *mut c_void));
    }
}
