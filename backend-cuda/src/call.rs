//! One of the program's calls, on its way to the driver.

use std::cell::Cell;
use std::sync::OnceLock;

use gputrace_core::Collector;
use gputrace_cuda_driver::driver::STREAM_PER_THREAD;
use gputrace_cuda_driver::sys::Status;

use crate::api::{Handle, STREAM_LEGACY};
use crate::spec::Spec;

/// No function in the list has more parameters, and each is passed as a word. So on x86-64 and aarch64 one signature
/// serves for all: those that a function lacks are whatever lay in their places, and it never reads them.
pub type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> Status;
pub type Arguments = [u64; 11];

/// A function that has a wrapper.
#[repr(C)]
pub struct Wrapped {
    pub function: Function,
    /// What a null stream means to it.
    default_stream: Handle,
    /// Above zero, and no other function's.
    pub number: u32,
    pub spec: Spec,
    interned_name: OnceLock<&'static [u8]>,
}

impl Wrapped {
    pub fn new(function: Function, spec: Spec, number: u32) -> Self {
        let default_stream = if spec.is_per_thread { STREAM_PER_THREAD } else { STREAM_LEGACY };
        Self { function, default_stream, number, interned_name: OnceLock::new(), spec }
    }

    /// In the form that is cheapest to record.
    #[inline(always)]
    pub fn name(&self, collector: &'static dyn Collector) -> &'static [u8] {
        let name = self.spec.name.as_bytes();
        self.interned_name.get_or_init(|| collector.intern(name).unwrap_or(name))
    }
}

/// Its arguments are the program's, and so as valid as the driver requires.
pub struct Call<'a> {
    pub wrapped: &'static Wrapped,
    pub arguments: &'a Arguments,
    status: Cell<Option<Status>>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// The function may be called with these arguments.
    #[inline(always)]
    pub unsafe fn new(wrapped: &'static Wrapped, arguments: &'a Arguments) -> Self {
        Self { wrapped, arguments, status: Cell::new(None) }
    }

    /// Calls the driver, unless that has been done.
    #[inline(always)]
    pub fn run(&self) -> Status {
        self.status.get().unwrap_or_else(|| self.run_now())
    }

    /// For one that has not run.
    #[inline(always)]
    pub fn run_now(&self) -> Status {
        let [a, b, c, d, e, f, g, h, i, j, k] = *self.arguments;
        // SAFETY: see `new`.
        let status = unsafe { (self.wrapped.function)(a, b, c, d, e, f, g, h, i, j, k) };
        self.status.set(Some(status));
        status
    }

    #[inline(always)]
    pub fn status(&self) -> Option<Status> {
        self.status.get()
    }

    #[inline(always)]
    pub fn spec(&self) -> &'static Spec {
        &self.wrapped.spec
    }

    #[inline(always)]
    pub fn handle(&self, index: usize) -> Handle {
        self.arguments[index] as Handle
    }

    /// The handle that a successful call has written through its first argument.
    pub fn result(&self) -> Handle {
        // SAFETY: the driver has just written there.
        unsafe { (self.arguments[0] as *const Handle).read_unaligned() }
    }

    /// The stream that the program means by `given`, in a form that means the same to every function.
    #[inline(always)]
    pub fn meant_stream(&self, given: Handle) -> Handle {
        std::hint::select_unpredictable(given == 0, self.wrapped.default_stream, given)
    }

    /// Not for launches.
    pub fn stream(&self) -> Option<Handle> {
        // SAFETY: the arguments stand where the parameters' words do.
        unsafe { self.spec().stream.read(self.arguments.as_ptr()) }.map(|stream| self.meant_stream(stream as Handle))
    }

    pub fn bytes(&self) -> Option<u64> {
        // SAFETY: as above.
        unsafe { self.spec().size.read(self.arguments.as_ptr()) }
    }
}
