//! The few driver calls that we make ourselves. None of them touches a device, except `synchronize_context`.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::null_mut;

use gputrace_core::GraphReader;
use gputrace_process::guest::c_bytes;

use crate::function_table;
use crate::sys::{Handle, SUCCESS, open_library, query};

pub const SONAME: &str = "libcuda.so.1";

pub const NODE_KERNEL: u32 = 0;
pub const NODE_CHILD_GRAPH: u32 = 4;
pub const NODE_CONDITIONAL: u32 = 13;
pub const ATTRIBUTE_UPDATABLE: u32 = 13;
/// In a kernel node's parameters, in words: the kernel that stands in where the function, which is first, is null.
pub const NODE_KERNEL_HANDLE: usize = 7;
pub const STREAM_PER_THREAD: usize = 2;

function_table! {
    Driver {
        init = "cuInit"(u32);
        version = "cuDriverGetVersion"(*mut i32);
        error_name = "cuGetErrorName"(u32, *mut *const c_char);
        device_count = "cuDeviceGetCount"(*mut i32);
        device_name = "cuDeviceGetName"(*mut c_char, i32, i32);
        set_context = "cuCtxSetCurrent"(Handle);
        synchronize = "cuCtxSynchronize"();
        graph_nodes = "cuGraphGetNodes"(Handle, *mut Handle, *mut usize);
        node_type = "cuGraphNodeGetType"(Handle, *mut u32);
        child_graph = "cuGraphChildGraphNodeGetGraph"(Handle, *mut Handle);
        #[optional] dependencies = "cuGraphNodeGetDependencies"(Handle, *mut Handle, *mut usize);
        #[optional] dependencies_with_data = "cuGraphNodeGetDependencies_v2"(Handle, *mut Handle, *mut u64, *mut usize);
        #[optional] kernel_params = "cuGraphKernelNodeGetParams_v2"(Handle, *mut u64);
        #[optional] kernel_attribute = "cuGraphKernelNodeGetAttribute"(Handle, u32, *mut [u64; 8]);
        #[optional] function_name = "cuFuncGetName"(*mut *const c_char, Handle);
        #[optional] kernel_name = "cuKernelGetName"(*mut *const c_char, Handle);
        #[optional] is_capturing = "cuStreamIsCapturing"(Handle, *mut u32);
        #[optional] pci_bus_id = "cuDeviceGetPCIBusId"(*mut c_char, i32, i32);
    }
}

#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the driver checks its handles")]
impl Driver {
    /// The driver that the process has already loaded.
    pub fn loaded() -> Option<Self> {
        Self::resolve(open_library(Path::new(SONAME), libc::RTLD_NOLOAD).ok()?).ok()
    }

    pub fn load() -> Result<Self, String> {
        Self::resolve(open_library(Path::new(SONAME), 0)?).map_err(|symbol| format!("{SONAME} lacks {symbol}"))
    }

    /// `None` until the driver has started.
    pub fn gpu_count(&self) -> Option<i32> {
        // SAFETY: the pointer is writable. Before `cuInit` it only fails.
        query(|count| unsafe { (self.device_count)(count) })
    }

    /// Runs `body` with `context` current, unless the driver refuses that. It leaves the thread with no context, so it
    /// is only for threads of our own.
    pub fn with_context(&self, context: Handle, body: impl FnOnce()) {
        // SAFETY: the driver checks the context, and refuses it once the driver itself has shut down.
        if unsafe { (self.set_context)(context) } == SUCCESS {
            body();
            // SAFETY: null stands for no context.
            unsafe { (self.set_context)(null_mut()) };
        }
    }

    /// Waits for the calling thread's context. Returns false if its device has faulted.
    pub fn synchronize_context(&self) -> bool {
        // SAFETY: it takes no arguments.
        unsafe { (self.synchronize)() == SUCCESS }
    }

    pub fn type_of_node(&self, node: usize) -> Option<u32> {
        // SAFETY: the driver has just given the node on this thread, and the pointer is writable.
        query(|kind| unsafe { (self.node_type)(node as Handle, kind) })
    }

    /// For a node of the type [`NODE_CHILD_GRAPH`].
    pub fn graph_in(&self, node: usize) -> Option<usize> {
        // SAFETY: as in `type_of_node`.
        query(|child| unsafe { (self.child_graph)(node as Handle, child) }).map(|child| child as usize)
    }

    /// For a node of the type [`NODE_KERNEL`].
    pub fn is_updatable_by_kernels(&self, node: usize) -> bool {
        let Some(get) = self.kernel_attribute else { return false };
        // SAFETY: as in `type_of_node`. An attribute's value is 64 bytes, and this one's begins with the answer.
        query(|value| unsafe { get(node as Handle, ATTRIBUTE_UPDATABLE, value) })
            .is_some_and(|value| value[0] as u32 != 0)
    }

    /// The mangled name, which lasts as long as its code is loaded. For a node of the type [`NODE_KERNEL`].
    pub fn kernel_of_node(&self, node: usize) -> Option<&[u8]> {
        let mut params = [0; 9];
        // SAFETY: as in `type_of_node`. The parameters are nine words.
        unsafe {
            if self.kernel_params?(node as Handle, params.as_mut_ptr()) != SUCCESS {
                return None;
            }
            self.kernel_in(params.as_ptr())
        }
    }

    /// # Safety
    /// `params` are a kernel node's, and the driver has given or accepted them.
    pub unsafe fn kernel_in(&self, params: *const u64) -> Option<&[u8]> {
        let function_name = self.function_name?;
        let kernel_name = self.kernel_name?;
        // SAFETY: by the caller's promise. Their first version has no second handle, and so never a null function.
        unsafe {
            let name = match params.read_unaligned() as Handle {
                function if function.is_null() => {
                    query(|name| kernel_name(name, params.add(NODE_KERNEL_HANDLE).read_unaligned() as Handle))
                }
                handle => query(|name| function_name(name, handle)).or_else(|| query(|name| kernel_name(name, handle))),
            };
            Some(c_bytes(name?))
        }
    }

    /// With `per_thread`, null stands for the calling thread's own stream.
    pub fn may_be_capturing(&self, stream: Handle, per_thread: bool) -> bool {
        let Some(ask) = self.is_capturing else { return true };
        let stream = if per_thread && stream.is_null() { STREAM_PER_THREAD as Handle } else { stream };
        // SAFETY: the driver checks the stream, as it will for the program's call.
        query(|status| unsafe { ask(stream, status) }) != Some(0)
    }

    pub fn pci_address(&self, device: u32) -> Option<CString> {
        let mut address = [0; 33];
        // SAFETY: the buffer is one byte longer than the driver is told.
        unsafe {
            if self.pci_bus_id?(address.as_mut_ptr(), 32, device as i32) != SUCCESS {
                return None;
            }
            CString::new(c_bytes(address.as_ptr())).ok()
        }
    }

    pub fn name_of_error(&self, status: u32) -> Option<&'static [u8]> {
        // SAFETY: the pointer is writable, and receives a static string.
        unsafe { query(|name| (self.error_name)(status, name)).map(|name| c_bytes(name)) }
    }
}

impl GraphReader for Driver {
    fn nodes(&self, graph: usize) -> Option<Vec<usize>> {
        // SAFETY: the driver has just accepted the graph on this thread, and the array has room for `len`.
        list(|nodes, len| unsafe { (self.graph_nodes)(graph as Handle, nodes, len) })
    }

    fn dependencies(&self, node: usize) -> Option<Vec<usize>> {
        let node = node as Handle;
        // The first version refuses edges that have any data.
        let Some(get) = self.dependencies_with_data else {
            let get = self.dependencies?;
            // SAFETY: as in `nodes`.
            return list(|nodes, len| unsafe { get(node, nodes, len) });
        };
        // SAFETY: as in `nodes`. An edge's data is 8 bytes.
        list(|nodes, len| unsafe {
            if nodes.is_null() {
                return get(node, nodes, null_mut(), len);
            }
            let mut edges = vec![0u64; *len];
            get(node, nodes, edges.as_mut_ptr(), len)
        })
    }

    fn child(&self, node: usize) -> Option<Option<usize>> {
        match self.type_of_node(node)? {
            NODE_CHILD_GRAPH => Some(Some(self.graph_in(node)?)),
            _ => Some(None),
        }
    }
}

/// As nvidia-smi and CUDA_VISIBLE_DEVICES have it.
pub fn format_uuid(uuid: u128, is_mig_instance: bool) -> String {
    let prefix = if is_mig_instance { "MIG" } else { "GPU" };
    let hex = format!("{uuid:032x}");
    format!("{prefix}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// Calls a function that fills an array, or says how long it must be.
fn list(fill: impl Fn(*mut Handle, *mut usize) -> u32) -> Option<Vec<usize>> {
    let mut len = query(|len| fill(null_mut(), len))?;
    let mut handles = vec![0usize; len];
    if len > 0 && fill(handles.as_mut_ptr().cast(), &mut len) != SUCCESS {
        return None;
    }
    handles.truncate(len);
    Some(handles)
}
