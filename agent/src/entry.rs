//! The functions that drivers look up in the agent. In a process that has no session and no plan they do nothing.
//!
//! A Rust program that records itself has the agent linked into it, where no driver can find it. It loads the shared
//! copy too, and has that pass each call on.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use gputrace_backend_mock::injection::{Entry, Initialize};
use gputrace_backend_mock::{Call, Driver, HostThread, MockGpu, MockTracer, Setup};
use gputrace_process::guest::{self, ProcessLocal};

use crate::session::Session;

/// The two copies are of one build.
#[repr(C)]
pub struct Entries {
    mock: Initialize,
    #[cfg(feature = "cuda")]
    cuda: extern "C" fn(),
    #[cfg(feature = "cuda")]
    nvtx: unsafe extern "C" fn(Option<gputrace_nvtx::GetExportTable>) -> std::ffi::c_int,
    #[cfg(feature = "cuda")]
    nvtx_extension: unsafe extern "C" fn(Option<&gputrace_nvtx::Extension>) -> std::ffi::c_int,
    #[cfg(feature = "rocm")]
    rocm: unsafe extern "C" fn(Option<&gputrace_backend_rocprof::ApiTable>),
    #[cfg(feature = "rocm")]
    rocm_unload: extern "C" fn(),
}

pub static OWN: Entries = Entries {
    mock: join_mock,
    #[cfg(feature = "cuda")]
    cuda: cuda::join,
    #[cfg(feature = "cuda")]
    nvtx: cuda::join_nvtx,
    #[cfg(feature = "cuda")]
    nvtx_extension: cuda::join_nvtx_extension,
    #[cfg(feature = "rocm")]
    rocm: rocm::join,
    #[cfg(feature = "rocm")]
    rocm_unload: rocm::unload,
};

static PASSED_ON: OnceLock<&Entries> = OnceLock::new();

pub type PassOn = extern "C" fn(&'static Entries);

#[unsafe(no_mangle)]
extern "C" fn gputrace_private_pass_on(entries: &'static Entries) {
    let _ = PASSED_ON.set(entries);
}

fn entries() -> &'static Entries {
    PASSED_ON.get().unwrap_or(&&OWN)
}

#[cfg(feature = "cuda")]
pub mod cuda {
    use std::ffi::{CStr, c_char, c_int};
    use std::sync::Once;

    use gputrace_backend_cuda::CudaTracer;
    use gputrace_backend_cupti::CuptiTracer;
    use gputrace_core::{Config, Error, GpuTracer, Result, Sinks};
    use gputrace_nvtx as nvtx;

    use super::{ProcessLocal, Session, entries, guest};
    use crate::tracers::Handoff;

    /// In a forked child, NVTX's tables were filled by the parent, so the driver's entry binds the ranges too.
    fn session_with_ranges() -> Option<&'static Session> {
        let session = Session::get_or_start()?;
        if session.tracing.config.calls.ranges() {
            if session.tracing.config.sampling.is_some() {
                nvtx::decline_xla();
                nvtx::bind(&session.tracing.sinks, gputrace_backend_cuda::stream_number);
            } else {
                nvtx::bind(&session.tracing.sinks, gputrace_backend_cupti::stream_number);
            }
        }
        Some(session)
    }

    /// Called from `cuInit`. It reports success whatever happens, so that the program goes on.
    #[unsafe(no_mangle)]
    extern "C" fn InitializeInjection() -> c_int {
        (entries().cuda)();
        1
    }

    pub extern "C" fn join() {
        static ATTACHED: ProcessLocal<Once> = ProcessLocal::empty();
        guest::entry((), || {
            // A `watch` within a recorded job inherits the driver's variable.
            if let Some(session) = session_with_ranges().filter(|session| session.tracing.config.sampling.is_none()) {
                ATTACHED.get_or_set(Once::new).call_once(|| session.attach("cuda", Box::new(CuptiTracer::default())));
            }
        });
    }

    /// Called by the library that `watch` preloads, for each of the driver's functions that the program looks up.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn gputrace_private_wrap(symbol: *const c_char, function: usize) -> usize {
        // SAFETY: the preloaded library has just found the function under that name.
        guest::entry(function, || unsafe {
            gputrace_backend_cuda::wrap(CStr::from_ptr(symbol), function, join_watched)
        })
    }

    /// A `record` within a watched job inherits the preloaded library, and has CUPTI instead.
    fn join_watched() {
        if let Some(session) = session_with_ranges().filter(|session| session.tracing.config.sampling.is_some()) {
            let tracers = Handoff::new(Box::new(CudaTracer::default()), load_cupti);
            session.attach("cuda", Box::new(tracers));
        }
    }

    fn load_cupti(config: &Config, sinks: Sinks) -> Result<Box<dyn GpuTracer>> {
        if gputrace_backend_cuda::has_conditional_graphs() {
            let problem = "the program has graphs with conditional nodes, on which a late CUPTI can fault the GPU";
            return Err(Error::new(problem, "Use `gputrace record --paused` for such a program."));
        }
        let mut tracer = CuptiTracer::default();
        let start = || tracer.start(config, sinks).map(|()| gputrace_backend_cupti::late::catch_up());
        crate::exit::loading::before_any_exit(start)
            .ok_or_else(|| Error::new("the program was already exiting", "Start the window earlier."))??;
        Ok(Box::new(tracer))
    }

    /// Called once by each library that uses NVTX, possibly before the driver has started.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn InitializeInjectionNvtx2(get_table: Option<nvtx::GetExportTable>) -> c_int {
        // SAFETY: the argument is NVTX's own.
        unsafe { (entries().nvtx)(get_table) }
    }

    pub unsafe extern "C" fn join_nvtx(get_table: Option<nvtx::GetExportTable>) -> c_int {
        // SAFETY: the argument is NVTX's own.
        guest::entry(0, || get_table.is_some_and(|table| wants_ranges() && unsafe { nvtx::install(table) }).into())
    }

    /// Called once by each library for each extension that it uses, such as that for payloads.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: Option<&nvtx::Extension>) -> c_int {
        // SAFETY: the argument is NVTX's own.
        unsafe { (entries().nvtx_extension)(extension) }
    }

    pub unsafe extern "C" fn join_nvtx_extension(extension: Option<&nvtx::Extension>) -> c_int {
        guest::entry(0, || {
            // SAFETY: the argument is NVTX's own.
            extension.is_some_and(|one| wants_ranges() && unsafe { nvtx::install_extension(one) }).into()
        })
    }

    fn wants_ranges() -> bool {
        session_with_ranges().is_some_and(|session| session.tracing.config.calls.ranges())
    }
}

#[cfg(feature = "rocm")]
mod rocm {
    use gputrace_backend_rocprof::{ApiTable, RocmTracer};

    use super::{Session, entries, guest};

    /// Called from `hsa_init`. On false the runtime would only close the library, so it reports success.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn OnLoad(table: Option<&ApiTable>, _version: u64, _failures: u64, _failed: usize) -> bool {
        // SAFETY: the table is the runtime's.
        unsafe { (entries().rocm)(table) };
        true
    }

    pub unsafe extern "C" fn join(table: Option<&ApiTable>) {
        guest::entry((), || {
            if let Some((session, table)) = Session::get_or_start().zip(table) {
                // SAFETY: the table is the runtime's, and `attach` starts the tracer at once.
                session.attach("rocm", Box::new(unsafe { RocmTracer::new(table) }));
            }
        });
    }

    #[unsafe(no_mangle)]
    extern "C" fn OnUnload() {
        (entries().rocm_unload)();
    }

    /// Not through `guest::entry`: after a panic too, the runtime is about to go.
    pub extern "C" fn unload() {
        let _ = std::panic::catch_unwind(gputrace_backend_rocprof::unload);
    }
}

static MOCK: ProcessLocal<Arc<MockGpu>> = ProcessLocal::empty();

#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionMock(setup: &Setup) -> Option<Entry> {
    (entries().mock)(setup)
}

extern "C" fn join_mock(setup: &Setup) -> Option<Entry> {
    static SETUP: OnceLock<Setup> = OnceLock::new();
    extern "C" fn call(thread: &mut HostThread, call: &Call<'_>) {
        guest::entry((), || {
            // A forked child joins anew.
            if MOCK.get().is_none()
                && let Some(setup) = SETUP.get()
            {
                join_mock(setup);
            }
            if let Some(gpu) = MOCK.get() {
                gpu.call(thread, call);
            }
        });
    }
    guest::entry(None, || {
        let session = Session::get_or_start()?;
        let _ = SETUP.set(*setup);
        let gpu = MOCK.get_or_set(|| Arc::new(MockGpu::new(*setup, session.tracing.sinks.clock)));
        session.attach("mock", Box::new(MockTracer(gpu.clone())));
        Some(call as Entry)
    })
}
