//! From a kernel's handle to its name, and what else a launch of it says.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use gputrace_core::{Collector, KernelShape, is_collective};
use gputrace_cuda_driver::sys::query;
use gputrace_process::guest::{c_bytes, lock};

use crate::api::{Api, Handle};
use crate::parameters::Parameters;

const ATTRIBUTE_SHARED_BYTES: u32 = 1;
const ATTRIBUTE_LOCAL_BYTES: u32 = 3;
const ATTRIBUTE_REGISTERS: u32 = 4;
const UNNAMED: &[u8] = b"(unnamed kernel)";

/// A kernel's handle, and the serial number of a context. Each context loads the code for itself.
pub type KernelKey = (Handle, u32);

#[derive(Clone)]
pub enum Name {
    Interned(&'static [u8]),
    /// The collector had no room for it.
    Own(Arc<[u8]>),
}

impl Name {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Interned(name) => name,
            Self::Own(name) => name,
        }
    }
}

#[derive(Clone)]
pub struct Kernel {
    pub name: Name,
    /// A hash of the name. Handles differ between contexts, and are used again.
    pub id: u64,
    pub is_collective: bool,
    /// Whether this thread has seen a launch of it succeed, or found that another had.
    pub has_run: bool,
    /// Once it has run: its registers, static shared bytes and local bytes.
    resources: [u32; 3],
    pub parameters: Parameters,
}

impl Kernel {
    /// Adds what each of its blocks takes.
    pub fn describe(&self, shape: &mut KernelShape) {
        [shape.registers, shape.static_shared_bytes, shape.local_bytes] = self.resources;
    }
}

#[derive(Default)]
struct State {
    kernels: HashMap<KernelKey, Kernel>,
    interned: HashSet<&'static [u8]>,
    /// The names that the program looked its kernels up by. Only for drivers before 12.3, which do not tell them.
    looked_up: HashMap<Handle, Arc<[u8]>>,
}

pub struct Kernels {
    api: &'static Api,
    collector: &'static dyn Collector,
    /// It is never held across a call to the driver.
    state: Mutex<State>,
}

impl Kernels {
    pub fn new(api: &'static Api, collector: &'static dyn Collector) -> Self {
        Self { api, collector, state: Mutex::default() }
    }

    #[cold]
    pub fn find(&self, key: KernelKey) -> Kernel {
        if let Some(kernel) = lock(&self.state).kernels.get(&key) {
            return kernel.clone();
        }
        let name = self.name_of(key.0).unwrap_or_else(|| UNNAMED.into());
        Kernel {
            id: FixedState::with_seed(0).hash_one(&name),
            is_collective: is_collective(&String::from_utf8_lossy(&name)),
            name: self.intern(name),
            has_run: false,
            resources: [0; 3],
            parameters: Parameters::Unknown,
        }
    }

    /// The driver has just launched it.
    #[cold]
    pub fn note_first_run(&self, key: KernelKey, device: u32, kernel: &mut Kernel) {
        // SAFETY: the handle is live, and each function refuses one of the other's kind.
        let of_function = |which| query(|value| unsafe { (self.api.function_attribute)(value, which, key.0) });
        // SAFETY: as above.
        let of_kernel = |which| query(|value| unsafe { (self.api.kernel_attribute)(value, which, key.0, device) });
        kernel.resources = [ATTRIBUTE_REGISTERS, ATTRIBUTE_SHARED_BYTES, ATTRIBUTE_LOCAL_BYTES]
            .map(|which| of_kernel(which).or_else(|| of_function(which)).unwrap_or(0));
        kernel.parameters = Parameters::of(self.api, key.0);
        kernel.has_run = true;
        lock(&self.state).kernels.insert(key, kernel.clone());
    }

    /// Call when code is unloaded, after which any handle may come to mean another kernel.
    pub fn forget(&self) {
        lock(&self.state).kernels.clear();
    }

    pub fn needs_names(&self) -> bool {
        self.api.function_name.is_none()
    }

    pub fn note_name(&self, handle: Handle, name: &[u8]) {
        lock(&self.state).looked_up.insert(handle, name.into());
    }

    pub fn note_function_of(&self, kernel: Handle, function: Handle) {
        let names = &mut lock(&self.state).looked_up;
        match names.get(&kernel).cloned() {
            Some(name) => names.insert(function, name),
            None => names.remove(&function),
        };
    }

    fn name_of(&self, handle: Handle) -> Option<Arc<[u8]>> {
        if self.needs_names() {
            return lock(&self.state).looked_up.get(&handle).cloned();
        }
        let mut getters = [self.api.kernel_name, self.api.function_name].into_iter().flatten();
        // SAFETY: the program is passing the handle to the driver, and the name lasts while its code is loaded.
        unsafe { Some(c_bytes(getters.find_map(|get| query(|name| get(name, handle)))?).into()) }
    }

    fn intern(&self, name: Arc<[u8]>) -> Name {
        let interned = &mut lock(&self.state).interned;
        match interned.get(&*name).copied().or_else(|| self.collector.intern(&name)) {
            Some(kept) => {
                interned.insert(kept);
                Name::Interned(kept)
            }
            None => Name::Own(name),
        }
    }
}
