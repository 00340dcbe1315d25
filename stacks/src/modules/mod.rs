//! Names the `torch.nn.Module` that a thread is in as `named_modules` does, after its model's class: `GPT.blocks.5.mlp`.
//!
//! A frame gives the instance without the GIL. Its name takes the GIL, once for a whole model, when that is first seen.
#![allow(unsafe_code)]

mod api;
mod table;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use foldhash::{HashMap, HashSet};
use gputrace_process::guest::lock;

use crate::capture::Capturer;
use crate::interner::Interner;
use crate::raw::NO_ID;
use api::{Api, Gil, MethodDef, Object};
use table::Table;

const MAX_NAMES: usize = 1 << 16;
const MAX_DEPTH: usize = 48;

/// Python's callbacks find it here. A forked child has the same modules at the same addresses.
static NAMES: OnceLock<Names> = OnceLock::new();
static FORGET: MethodDef = MethodDef::new(forget);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleId(pub u32);

struct Names {
    api: Api,
    table: Table,
    texts: Interner<String>,
    /// Which model was last given each name. It is never held while Python runs.
    models: Mutex<HashMap<u32, Object>>,
    is_full: AtomicBool,
}

pub struct Modules {
    capturer: Capturer,
    names: &'static Names,
}

impl Modules {
    /// `None` in a program with no Python. Calls `dlsym`.
    pub fn new(capturer: Capturer) -> Option<Self> {
        let api = Api::find()?;
        let names = NAMES.get_or_init(|| Names {
            api,
            table: Table::new(),
            texts: Interner::new(MAX_NAMES),
            models: Mutex::default(),
            is_full: AtomicBool::new(false),
        });
        Some(Self { capturer, names })
    }

    /// The innermost that has a name.
    #[inline]
    pub fn current(&self) -> Option<ModuleId> {
        self.capturer.called_modules().find_map(|module| self.names.table.get(module)).map(ModuleId)
    }

    /// As [`Self::current`], but it names the modules that have no name yet.
    ///
    /// # Safety
    /// The calling thread may wait for the GIL here.
    #[inline]
    pub unsafe fn name_current(&self) -> Option<ModuleId> {
        if let Some(id) = self.names.table.get(self.capturer.called_modules().next()?) {
            return Some(ModuleId(id));
        }
        if !self.names.is_full.load(Relaxed) {
            let called = Vec::from_iter(self.capturer.called_modules());
            // SAFETY: by the caller's promise. The thread has Python frames, which keep these modules alive.
            unsafe { self.names.api.with_gil(|gil| self.names.name_all(gil, &called)) };
        }
        self.current()
    }

    pub fn name(&self, id: ModuleId) -> &str {
        self.names.texts.get(id.0).map_or("", String::as_str)
    }

    /// Whether some have gone without a name.
    pub fn overflowed(&self) -> bool {
        self.names.is_full.load(Relaxed)
    }
}

impl Names {
    /// `called` are those that the thread is in, innermost first.
    #[cold]
    fn name_all(&self, gil: &Gil<'_>, called: &[Object]) {
        let mut caller = None;
        for &module in called.iter().rev() {
            // It may have been added since its caller was named.
            if let Some(caller) = caller
                && self.name_of(module).is_none()
                && let Some(name) = self.name_of(caller)
            {
                self.name_tree(gil, caller, name, &mut HashSet::default(), 0);
            }
            if self.name_of(module).is_none() {
                let class = gil.class_name(module).unwrap_or_else(|| "Module".into());
                let name = match caller.and_then(|caller| self.name_of(caller)) {
                    Some(outer) => format!("{outer}.{class}"),
                    None => self.free_name(&class, module),
                };
                self.name_tree(gil, module, &name, &mut HashSet::default(), 0);
            }
            caller = Some(module);
        }
    }

    fn name_of(&self, module: Object) -> Option<&str> {
        self.texts.get(self.table.get(module)?).map(String::as_str)
    }

    /// A second model of one class is `GPT#2`, for as long as the first is alive.
    fn free_name(&self, class: &str, model: Object) -> String {
        let mut models = lock(&self.models);
        let mut name = class.to_owned();
        for number in 2.. {
            let id = self.texts.intern(name.clone(), name.len());
            if id == NO_ID || models.get(&id).is_none_or(|&other| self.table.get(other) != Some(id)) {
                models.insert(id, model);
                break;
            }
            name = format!("{class}#{number}");
        }
        name
    }

    /// A module that is there twice keeps its first name.
    fn name_tree(&self, gil: &Gil<'_>, module: Object, name: &str, seen: &mut HashSet<Object>, depth: usize) {
        // Without the watch, another object at its address would get its name.
        if !seen.insert(module) || self.table.get(module).is_none() && gil.watch(module, &FORGET).is_none() {
            return;
        }
        let id = self.texts.intern(name.into(), name.len());
        if !self.table.set(module, id) || id == NO_ID {
            self.is_full.store(true, Relaxed);
        } else if depth < MAX_DEPTH {
            gil.for_each_child(module, &mut |own, child| {
                self.name_tree(gil, child, &format!("{name}.{own}"), seen, depth + 1);
            });
        }
    }
}

/// It cannot panic, and must go on working after a panic elsewhere.
unsafe extern "C" fn forget(address: Object, reference: Object) -> Object {
    let Some(names) = NAMES.get() else { return 0 };
    // SAFETY: Python calls this as a weak reference's callback.
    let (address, result) = unsafe { names.api.end_watch(address, reference) };
    names.table.remove(address);
    result
}
