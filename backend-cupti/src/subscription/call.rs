//! The entry to one call or the exit from it, as CUPTI passes it.

use std::ffi::c_char;

use gputrace_core::CallClass;
use gputrace_cuda_driver::parameters::word;
use gputrace_process::guest::c_bytes;

use super::call_table::CallSpec;
use crate::sys::{self, CallbackData, Handle};

/// `data` is what CUPTI passed for a call that `spec` describes, which makes its pointers valid.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    spec: &'a CallSpec,
    data: &'a CallbackData,
}

impl<'a> Call<'a> {
    /// # Safety
    /// See the struct. The callback lasts for `'a`.
    #[inline(always)]
    pub unsafe fn new(spec: &'a CallSpec, data: &'a CallbackData) -> Self {
        Self { spec, data }
    }

    #[inline(always)]
    pub fn spec(self) -> &'a CallSpec {
        self.spec
    }

    #[inline(always)]
    pub fn is_entry(self) -> bool {
        self.data.site == sys::SITE_ENTER
    }

    /// The calling thread's current context, or null.
    #[inline(always)]
    pub fn context(self) -> Handle {
        self.data.context
    }

    /// CUPTI's id, which wraps.
    #[inline(always)]
    pub fn correlation(self) -> u32 {
        self.data.correlation
    }

    /// Only at the exit.
    #[inline(always)]
    pub fn status(self) -> u32 {
        if !self.spec.returns_status {
            return sys::SUCCESS;
        }
        // SAFETY: see the struct.
        unsafe { self.data.return_value.as_ref() }.copied().unwrap_or(sys::SUCCESS)
    }

    /// Only at the exit.
    pub fn succeeded(self) -> bool {
        self.status() == sys::SUCCESS
    }

    /// The handle of the kernel that it launches, and the address of that kernel's name.
    #[inline(always)]
    pub fn function(self) -> Option<(u64, *const c_char)> {
        // SAFETY: see the struct.
        Some((unsafe { self.parameter(self.spec.function?.into()) }?, self.data.symbol_name))
    }

    /// Still mangled. Empty unless it is a launch.
    #[inline(always)]
    pub fn kernel_name(self) -> &'a [u8] {
        // SAFETY: see the struct. The symbol is set only for launches.
        if self.spec.class == CallClass::Launch { unsafe { c_bytes(self.data.symbol_name) } } else { b"" }
    }

    #[inline(always)]
    pub fn stream(self) -> Option<Handle> {
        // SAFETY: see the struct.
        unsafe { self.spec.stream.read(self.data.params) }
    }

    #[inline(always)]
    pub fn bytes(self) -> Option<u64> {
        // SAFETY: see the struct.
        unsafe { self.spec.size.read(self.data.params) }
    }

    /// # Safety
    /// The call's parameters fill more than `index` words.
    #[inline(always)]
    pub unsafe fn parameter(self, index: usize) -> Option<u64> {
        // SAFETY: by the caller's promise.
        unsafe { word(self.data.params, index) }
    }

    /// Only at the entry.
    ///
    /// # Safety
    /// [`Self::parameter`] has given that word, and the call is sound with `value` in its place.
    pub unsafe fn replace_parameter(self, index: usize, value: u64) {
        // SAFETY: by the caller's promise. The parameters lie on the calling thread's stack.
        unsafe { self.data.params.cast_mut().add(index).write_unaligned(value) }
    }
}
