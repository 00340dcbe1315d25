//! The kernels and code objects that are loaded.

use std::ffi::c_char;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use gputrace_core::{CodeCapture, KernelShape, MAX_TEXT_BYTES};
use gputrace_process::guest::{self, lock};

use crate::gpus::Gpu;
use crate::hook_target::HookTarget;
use crate::hsa::api::{Hsa, list_in_executable, query};
use crate::hsa::loader::{self, KernelDescriptor, Loader};
use crate::hsa::sys::{self, Handle, Status};
use crate::runtime::Runtime;

const PROPERTY_WAVE32: u32 = 1 << 10;

static CODE: HookTarget<LoadedCode> = HookTarget::unset();

#[derive(Default)]
pub struct Kernel {
    /// Mangled.
    pub name: Box<[u8]>,
    pub shape: KernelShape,
    executable: Handle,
    is_collective: OnceLock<bool>,
}

impl Kernel {
    /// HIP's own, with which it copies, fills and sets up.
    pub fn is_internal(&self) -> bool {
        self.name.starts_with(b"__amd_rocclr_")
    }

    #[inline]
    pub fn is_collective(&self) -> bool {
        *self.is_collective.get_or_init(|| gputrace_core::is_collective(&gputrace_core::demangle(&self.name)))
    }

    pub fn moves_data(&self) -> bool {
        self.name.starts_with(b"__amd_rocclr_copy") || self.name.starts_with(b"__amd_rocclr_fill")
    }
}

/// A kernel with the address of its descriptor, which is how a packet names it.
type KernelAt = (u64, Arc<Kernel>);

/// Kept only for thread traces.
pub struct CodeObject {
    pub id: u64,
    pub agent: Handle,
    pub base: u64,
    pub size: u64,
    /// The file, if a copy was asked for.
    pub image: Option<Vec<u8>>,
    pub kernels: Vec<KernelAt>,
    executable: Handle,
}

pub struct LoadedCode {
    runtime: &'static Runtime,
    loader: Loader,
    /// By the address of the descriptor.
    kernels: Mutex<HashMap<u64, Arc<Kernel>>>,
    objects: Mutex<Vec<Arc<CodeObject>>>,
}

impl LoadedCode {
    pub fn install(runtime: &'static Runtime, hooked: &mut Hsa) -> &'static Self {
        hooked.executable_freeze = freeze;
        hooked.executable_destroy = destroy;
        let loader = Loader::new(runtime.hsa());
        CODE.set(Self { runtime, loader, kernels: Mutex::default(), objects: Mutex::default() })
    }

    #[inline]
    pub fn kernel(&self, descriptor: u64) -> Arc<Kernel> {
        if let Some(kernel) = lock(&self.kernels).get(&descriptor) {
            return kernel.clone();
        }
        Arc::new(Kernel { name: format!("kernel at {descriptor:#x}").into_bytes().into(), ..Kernel::default() })
    }

    pub fn objects_on(&self, gpu: &Gpu) -> Vec<Arc<CodeObject>> {
        lock(&self.objects).iter().filter(|object| object.agent == gpu.agent).cloned().collect()
    }

    fn add(&self, executable: Handle) {
        let hsa = self.runtime.hsa();
        // SAFETY: the executable has just been frozen, and the callback and its argument match.
        let symbols =
            list_in_executable(|visit, found| unsafe { (hsa.executable_iterate_symbols)(executable, visit, found) });
        let kernels: Vec<_> = symbols.into_iter().filter_map(|symbol| self.read_kernel(executable, symbol)).collect();
        if let Some(options) = &self.runtime.config().thread_trace {
            let mut objects = Vec::new();
            for handle in self.loader.code_objects(executable) {
                if let Some(object) = self.read_object(executable, handle, &kernels, options.code) {
                    objects.push(Arc::new(object));
                }
            }
            lock(&self.objects).extend(objects);
        }
        lock(&self.kernels).extend(kernels);
    }

    fn remove(&self, executable: Handle) {
        lock(&self.kernels).retain(|_, kernel| kernel.executable != executable);
        lock(&self.objects).retain(|object| object.executable != executable);
    }

    fn read_kernel(&self, executable: Handle, symbol: Handle) -> Option<KernelAt> {
        let get_info = self.runtime.hsa().executable_symbol_get_info;
        // SAFETY: the symbol is live, and each of these answers is one number.
        let number = |attribute| unsafe { query::<u64>(|answer| get_info(symbol, attribute, answer)) };
        if number(sys::SYMBOL_KIND)? != u64::from(sys::KIND_KERNEL) {
            return None;
        }
        let mut name = vec![0u8; number(sys::SYMBOL_NAME_LENGTH)? as usize];
        // SAFETY: the name has the length that the runtime has just given.
        unsafe { get_info(symbol, sys::SYMBOL_NAME, name.as_mut_ptr().cast()) };
        // The symbol is the descriptor's.
        name.truncate(name.strip_suffix(b".kd").unwrap_or(&name).len().min(MAX_TEXT_BYTES + 1));

        let address = number(sys::SYMBOL_KERNEL_OBJECT)?;
        let mut shape = KernelShape::default();
        if let Some(gpu) = self.runtime.gpu(number(sys::SYMBOL_AGENT)?)
            && let Some(descriptor) = self.loader.descriptor(address)
        {
            shape = resources(&descriptor, gpu);
        }
        Some((address, Arc::new(Kernel { name: name.into(), shape, executable, ..Kernel::default() })))
    }

    fn read_object(
        &self,
        executable: Handle,
        object: Handle,
        kernels: &[KernelAt],
        wanted: CodeCapture,
    ) -> Option<CodeObject> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let number = |attribute| self.loader.code_object_info(object, attribute);
        let base = number(sys::CODE_BASE)?;
        let size = number(sys::CODE_SIZE)?;
        let image = match (number(sys::CODE_IMAGE), number(sys::CODE_IMAGE_SIZE)) {
            (Some(address @ 1..), Some(bytes)) if wanted == CodeCapture::Copy => {
                // SAFETY: the image that an executable was loaded from lasts until it is frozen.
                Some(unsafe { std::slice::from_raw_parts(address as *const u8, bytes as usize) }.to_vec())
            }
            _ => None,
        };
        Some(CodeObject {
            id: NEXT_ID.fetch_add(1, Relaxed),
            agent: number(sys::CODE_AGENT)?,
            base,
            size,
            image,
            kernels: kernels.iter().filter(|(address, _)| (base..base + size).contains(address)).cloned().collect(),
            executable,
        })
    }
}

/// The registers that the hardware sets aside, which it counts in blocks.
fn resources(descriptor: &KernelDescriptor, gpu: &Gpu) -> KernelShape {
    let counts = descriptor[loader::DESCRIPTOR_RESOURCES];
    let chip = gpu.device.architecture.as_str();
    let is_wave32 = gpu.generation() >= 10 && descriptor[loader::DESCRIPTOR_PROPERTIES] & PROPERTY_WAVE32 != 0;
    let has_unified_registers = ["gfx90a", "gfx94", "gfx95"].iter().any(|prefix| chip.starts_with(prefix));
    let block = if is_wave32 && chip.starts_with("gfx125") {
        16
    } else if is_wave32 || has_unified_registers {
        8
    } else {
        4
    };
    KernelShape {
        registers: ((counts & 63) + 1) * block,
        // From gfx10 on every wave gets them all.
        scalar_registers: if gpu.generation() < 10 { ((counts >> 6 & 15) / 2 + 1) * 16 } else { 128 },
        static_shared_bytes: descriptor[loader::DESCRIPTOR_GROUP_BYTES],
        ..KernelShape::default()
    }
}

unsafe extern "C" fn freeze(executable: Handle, options: *const c_char) -> Status {
    let code = CODE.get();
    // SAFETY: the program's arguments, unchanged.
    let status = unsafe { (code.runtime.hsa().executable_freeze)(executable, options) };
    if status == sys::SUCCESS && code.runtime.state().is_recording() {
        guest::entry((), || code.add(executable));
    }
    status
}

unsafe extern "C" fn destroy(executable: Handle) -> Status {
    let code = CODE.get();
    // First, because another thread may be given the same addresses at once.
    if code.runtime.state().is_recording() {
        code.remove(executable);
    }
    // SAFETY: the program's argument, unchanged.
    unsafe { (code.runtime.hsa().executable_destroy)(executable) }
}
