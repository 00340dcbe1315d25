//! Finds the process's CPython, and decides whether we know its layout.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Result};
use gputrace_process::guest::c_bytes;

use super::layout::{LAYOUTS, Layout};
use crate::hidden::{Role, role};

/// Its functions only read a flag, a pointer and a thread-local, and need no GIL.
pub struct Interpreter {
    /// Never copied, since a thread with the smallest stack may be the one to look for Python.
    layout: &'static Layout,
    code_type: usize,
    runtime: usize,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> usize,
    main: extern "C" fn() -> usize,
}

impl Interpreter {
    /// Among the global symbols. The loader keeps a library that we take one from.
    pub fn global() -> Option<Result<Self>> {
        Self::within(libc::RTLD_DEFAULT)
    }

    /// Also in a libpython that was loaded privately, which then stays loaded. The loader's lock may be held for long,
    /// and must not be held by us during a fork, so the loader is asked only about a Python that has newly appeared.
    pub fn newly_loaded(tried: &mut HashSet<PathBuf>) -> Option<Result<Self>> {
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let Some(start) = line.iter().position(|&byte| byte == b'/') else { continue };
            let path = Path::new(OsStr::from_bytes(&line[start..]));
            if role(path) == Role::Interpreter
                && tried.insert(path.into())
                && let Some(found) = Self::in_loaded_file(path)
            {
                return Some(found);
            }
        }
        None
    }

    fn in_loaded_file(path: &Path) -> Option<Result<Self>> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: this loads nothing, so it runs none of the library's code.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if library.is_null() { None } else { Self::within(library) }
    }

    fn within(library: *mut c_void) -> Option<Result<Self>> {
        let symbol = |name: &CStr| {
            // SAFETY: the handle is open. A failed look-up must leave no error for the program to find.
            let address = unsafe {
                let address = libc::dlsym(library, name.as_ptr());
                libc::dlerror();
                address
            };
            if address.is_null() { None } else { Some(address) }
        };
        let get_version: extern "C" fn() -> *const c_char;
        let is_initialized: extern "C" fn() -> c_int;
        let thread_state: extern "C" fn() -> usize;
        // SAFETY: these functions have these signatures in every CPython, and work before it is initialised.
        let version = unsafe {
            get_version = transmute_copy(&symbol(c"Py_GetVersion")?);
            is_initialized = transmute_copy(&symbol(c"Py_IsInitialized")?);
            thread_state = transmute_copy(&symbol(c"PyGILState_GetThisThreadState")?);
            String::from_utf8_lossy(c_bytes(get_version()))
        };
        let code_type = symbol(c"PyCode_Type")? as usize;
        let layout = match layout_of(&version, |name| symbol(name).is_some()) {
            Ok(layout) => layout,
            Err(error) => return Some(Err(error)),
        };
        let runtime = symbol(c"_PyRuntime")? as usize;
        // SAFETY: it has this signature in every release that has a layout.
        let main = unsafe { transmute_copy(&symbol(c"PyInterpreterState_Main")?) };
        Some(Ok(Self { layout, code_type, runtime, is_initialized, thread_state, main }))
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        self.layout
    }

    /// The address of the type of code objects.
    #[inline]
    pub fn code_type(&self) -> usize {
        self.code_type
    }

    /// The address of `_PyRuntime`.
    pub fn runtime(&self) -> usize {
        self.runtime
    }

    /// The address of the main interpreter's state.
    pub fn main(&self) -> Option<usize> {
        Some((self.main)()).filter(|&state| state != 0 && self.is_alive())
    }

    /// On its way out the interpreter clears this, and then frees the frames of threads that are still running.
    #[inline]
    pub fn is_alive(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// The calling thread's own, whoever holds the GIL.
    #[inline]
    pub fn thread_state(&self) -> Option<usize> {
        if !self.is_alive() {
            return None;
        }
        match (self.thread_state)() {
            0 => None,
            state => Some(state),
        }
    }
}

fn layout_of(version: &str, exports: impl Fn(&CStr) -> bool) -> Result<&'static Layout> {
    let version = version.split(' ').next().unwrap_or_default();
    let is_free_threaded = exports(c"_Py_DecRefShared");
    // That changes every object up to 3.12. Later builds may have the function without it.
    let traces_references = version < "3.13" && exports(c"_Py_ForgetReference");
    let build = if exports(c"_Py_NegativeRefcount") || traces_references {
        "a debug build of "
    } else if cfg!(not(all(target_pointer_width = "64", target_endian = "little"))) {
        "this processor's "
    } else {
        ""
    };
    let is_for_it = |layout: &&Layout| {
        version.starts_with(&format!("3.{}.", layout.minor)) && layout.is_free_threaded == is_free_threaded
    };
    // Layouts still change between alphas and betas.
    if build.is_empty()
        && !version.contains(['a', 'b'])
        && let Some(layout) = LAYOUTS.iter().find(is_for_it)
    {
        return Ok(layout);
    }
    let threading = if is_free_threaded { "free-threaded " } else { "" };
    Err(Error::new(
        format!("cannot read the frames of {build}{threading}Python {version}, so stacks have no Python frames"),
        "Use CPython 3.10 to 3.15, or a free-threaded 3.13 or 3.14.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_standard_builds_of_known_releases_are_read() {
        let minor = |version| layout_of(version, |_| false).ok().map(|layout| layout.minor);
        assert_eq!(["3.10.0 (main) [GCC]", "3.13.2+ (main)"].map(minor), [Some(10), Some(13)]);
        assert_eq!(["3.1.5", "3.16.0", "3.100.0", "3.12.0a3", "2.7.18", ""].map(minor), [None; 6]);
        let free_threaded = |version| layout_of(version, |name| name == c"_Py_DecRefShared");
        assert!(free_threaded("3.14.2 free-threading build").is_ok_and(|layout| layout.is_free_threaded));
        assert!(free_threaded("3.15.0").is_err_and(|error| error.problem.contains("of free-threaded Python 3.15.0")));
        let problem = layout_of("3.12.1 (main)", |name| name == c"_Py_NegativeRefcount").err().unwrap().problem;
        assert_eq!(
            problem,
            "cannot read the frames of a debug build of Python 3.12.1, so stacks have no Python frames"
        );
    }
}
