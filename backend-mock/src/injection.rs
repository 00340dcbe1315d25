//! How a program on the mock comes to be traced. As NVIDIA's driver does, it loads the library that a variable
//! names and calls a function in it.
#![allow(unsafe_code)]

use gputrace_core::{Clock, Error, Result};

use crate::{Call, Driver, HostThread, MockGpu, Setup};

pub const VARIABLE: &str = "GPUTRACE_MOCK_INJECTION_PATH";

/// What an untraced mock has mapped, as a real driver has its device.
pub const DEVICE_NAME: &str = "gputrace-mock-gpu";

/// The traced driver, which lives in the agent.
pub type Entry = extern "C" fn(thread: &mut HostThread, call: &Call<'_>);

/// The agent's `InitializeInjectionMock`.
pub type Initialize = extern "C" fn(setup: &Setup) -> Option<Entry>;

struct Injected(Entry);

impl Driver for Injected {
    fn call(&self, thread: &mut HostThread, call: &Call<'_>) {
        (self.0)(thread, call);
    }
}

/// Starts the mock's driver, traced if the variable is set.
pub fn connect(setup: Setup) -> Result<Box<dyn Driver>> {
    let untraced = || {
        map_device();
        Box::new(MockGpu::new(setup, Clock::start()))
    };
    let Some(path) = std::env::var_os(VARIABLE) else { return Ok(untraced()) };
    let failed = |error| Error::new(format!("cannot load the agent {path:?}: {error}"), format!("Unset {VARIABLE}."));
    // SAFETY: the agent exports this function with this type, and is never unloaded.
    let initialize = unsafe {
        let agent = std::mem::ManuallyDrop::new(libloading::Library::new(&path).map_err(failed)?);
        *agent.get::<Initialize>("InitializeInjectionMock").map_err(failed)?
    };
    Ok(match initialize(&setup) {
        Some(entry) => Box::new(Injected(entry)),
        None => untraced(),
    })
}

fn map_device() {
    let Ok(name) = std::ffi::CString::new(DEVICE_NAME) else { return };
    // SAFETY: a new mapping of a new file, which nothing reads.
    unsafe {
        // The wheel is for a C library that has no function for it.
        let file = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) as libc::c_int;
        libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_SHARED, file, 0);
        libc::close(file);
    }
}
