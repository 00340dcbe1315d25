//! The driver's functions that we call ourselves, besides those that both backends do.

use std::ffi::{c_char, c_void};
use std::path::Path;

use gputrace_core::{Error, Result};
use gputrace_cuda_driver::driver::SONAME;
use gputrace_cuda_driver::function_table;
use gputrace_cuda_driver::sys::{SUCCESS, Status, open_library, query};

/// A context, a stream, an event or the like. The driver checks some, and crashes on others that it has destroyed.
pub type Handle = usize;

pub const NOT_READY: Status = 600;
pub const NOT_SUPPORTED: Status = 801;
pub const STREAM_LEGACY: Handle = 1;
const CAPTURE_MODE_RELAXED: u32 = 2;

function_table! {
    Api {
        current_context = "cuCtxGetCurrent"(*mut Handle);
        push_context = "cuCtxPushCurrent_v2"(Handle);
        pop_context = "cuCtxPopCurrent_v2"(*mut Handle);
        synchronize = "cuCtxSynchronize"();
        context_id = "cuCtxGetId"(Handle, *mut u64);
        current_device = "cuCtxGetDevice"(*mut u32);
        primary_state = "cuDevicePrimaryCtxGetState"(u32, *mut u32, *mut u32);
        device_attribute = "cuDeviceGetAttribute"(*mut u32, u32, u32);
        device_uuid = "cuDeviceGetUuid"(*mut [u8; 16], u32);
        instance_uuid = "cuDeviceGetUuid_v2"(*mut [u8; 16], u32);
        device_memory = "cuDeviceTotalMem_v2"(*mut u64, u32);
        create_stream = "cuStreamCreate"(*mut Handle, u32);
        stream_context = "cuStreamGetCtx"(Handle, *mut Handle);
        stream_id = "cuStreamGetId"(Handle, *mut u64);
        query_stream = "cuStreamQuery"(Handle);
        capture_status = "cuStreamIsCapturing"(Handle, *mut u32);
        capture_info = "cuStreamGetCaptureInfo_v2"(Handle, *mut u32, *mut u64, *mut Handle, *mut usize, *mut usize);
        exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(*mut u32);
        create_event = "cuEventCreate"(*mut Handle, u32);
        record_event = "cuEventRecord"(Handle, Handle);
        wait_for_event = "cuStreamWaitEvent"(Handle, Handle, u32);
        query_event = "cuEventQuery"(Handle);
        elapsed_ms = "cuEventElapsedTime"(*mut f32, Handle, Handle);
        allocate_pinned = "cuMemHostAlloc"(*mut usize, usize, u32);
        device_address = "cuMemHostGetDevicePointer_v2"(*mut u64, usize, u32);
        pointer_attributes = "cuPointerGetAttributes"(u32, *const u32, *const *mut c_void, u64);
        function_attribute = "cuFuncGetAttribute"(*mut u32, u32, Handle);
        kernel_attribute = "cuKernelGetAttribute"(*mut u32, u32, Handle, u32);
        #[optional] wait_for_value = "cuStreamWaitValue32_v2"(Handle, u64, u32, u32);
        #[optional] function_name = "cuFuncGetName"(*mut *const c_char, Handle);
        #[optional] kernel_name = "cuKernelGetName"(*mut *const c_char, Handle);
        #[optional] function_parameter = "cuFuncGetParamInfo"(Handle, usize, *mut usize, *mut usize);
        #[optional] kernel_parameter = "cuKernelGetParamInfo"(Handle, usize, *mut usize, *mut usize);
        #[optional] green_context = "cuCtxFromGreenCtx"(*mut Handle, Handle);
    }
}

impl Api {
    /// From the driver that the program has loaded.
    pub fn loaded() -> Result<Self> {
        let library = open_library(Path::new(SONAME), libc::RTLD_NOLOAD).map_err(unusable)?;
        Self::resolve(library).map_err(|symbol| unusable(format!("it lacks {symbol}")))
    }

    /// Zero if there is none.
    #[inline]
    pub fn context(&self) -> Handle {
        let mut context = 0;
        // SAFETY: the pointer is writable. A call that fails leaves it alone.
        unsafe { (self.current_context)(&mut context) };
        context
    }

    /// Runs `body` with a live `context` current, unless the driver refuses that.
    pub fn in_context<T>(&self, context: Handle, body: impl FnOnce() -> T) -> Option<T> {
        if self.context() == context {
            return Some(body());
        }
        // SAFETY: the context is live, and the thread gets its own back.
        unsafe {
            if (self.push_context)(context) != SUCCESS {
                return None;
            }
            let result = body();
            (self.pop_context)(&mut 0);
            Some(result)
        }
    }

    /// Outside this, many calls would spoil a capture that any thread has begun in the global mode.
    pub fn relaxed<T>(&self, body: impl FnOnce() -> T) -> T {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is writable, and the thread gets its own mode back.
        unsafe {
            let is_changed = (self.exchange_capture_mode)(&mut mode) == SUCCESS;
            let result = body();
            if is_changed {
                (self.exchange_capture_mode)(&mut mode);
            }
            result
        }
    }

    /// True also if the driver does not say.
    pub fn may_be_capturing(&self, stream: Handle) -> bool {
        // SAFETY: the program is passing this stream to the driver.
        query(|status| unsafe { (self.capture_status)(stream, status) }) != Some(0)
    }

    pub fn graph_being_captured(&self, stream: Handle) -> Option<Handle> {
        // SAFETY: as above, and the pointers are writable.
        query(|graph| unsafe { (self.capture_info)(stream, &mut 0, &mut 0, graph, &mut 0, &mut 0) })
            .filter(|&graph| graph != 0)
    }
}

pub fn unusable(why: String) -> Error {
    Error::new(format!("cannot watch NVIDIA's driver: {why}"), "It takes a driver for CUDA 12 or later.")
}
