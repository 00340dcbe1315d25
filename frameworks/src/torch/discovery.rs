//! Finds the process's PyTorch, and decides whether we know its layout.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gputrace_core::{Error, Result};
use gputrace_process::loaded;

use super::layout::{Layout, MINORS};
use super::sys::{Library, WITH_OLD_STRINGS};

pub const PYTHON_LIBRARY: &str = "libtorch_python.so";
pub const CORE_LIBRARY: &str = "libc10.so";
pub const MAIN_LIBRARY: &str = "libtorch_cpu.so";

/// `None` if there is none. It waits until another thread has finished loading it.
pub fn find() -> Option<Result<Library>> {
    let path = CString::new(path_of(MAIN_LIBRARY)?.as_os_str().as_bytes()).ok()?;
    // SAFETY: this loads nothing. It takes the lock that is held while a library is relocated and initialised.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let symbol = |name: &CStr| {
        // SAFETY: the handle stays open. A failed look-up must leave no error for the program to find.
        let address = unsafe {
            let address = libc::dlsym(handle, name.as_ptr());
            libc::dlerror();
            address
        };
        if address.is_null() { None } else { Some(address as usize) }
    };
    if handle.is_null() {
        return None;
    }
    // Conda keeps only the first of them in the package's folder.
    let version = [PYTHON_LIBRARY, MAIN_LIBRARY].into_iter().find_map(|name| version_beside(&path_of(name)?));
    let layout =
        version.as_deref().and_then(minor).and_then(|minor| Layout::of(minor, symbol(WITH_OLD_STRINGS).is_some()));
    // SAFETY: it is that release.
    Some(layout.and_then(|layout| unsafe { Library::new(layout, &symbol) }).ok_or_else(|| unknown(version)))
}

fn path_of(name: &str) -> Option<PathBuf> {
    loaded::paths().into_iter().find(|path| path.file_name().is_some_and(|own| own == name))
}

/// From a wheel's `version.py`, or LibTorch's `build-version`.
fn version_beside(library: &Path) -> Option<String> {
    let read = |name| std::fs::read_to_string(library.parent()?.join("..").join(name)).ok();
    match read("version.py") {
        Some(code) => {
            Some(code.lines().find(|line| line.starts_with("__version__"))?.split(['\'', '"']).nth(1)?.into())
        }
        None => Some(read("build-version")?.trim().into()),
    }
}

/// Of a release such as `2.11.0+cu130`. Layouts change between releases, so a nightly build or an alpha has none.
fn minor(version: &str) -> Option<u32> {
    let public = version.split('+').next()?.split(".post").next()?;
    let (minor, patch) = public.strip_prefix("2.")?.split_once('.')?;
    patch.parse::<u32>().and(minor.parse()).ok()
}

fn unknown(version: Option<String>) -> Error {
    let which = version.map_or("this PyTorch".into(), |version| format!("PyTorch {version}"));
    Error::new(
        format!("{which} has not been checked, so its ranges, memory, modules and shapes are not recorded"),
        format!("Those need a release from 2.{} to 2.{}, on x86-64.", MINORS.start(), MINORS.end()),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_releases_have_a_layout() {
        let releases = ["2.11.0+cu130", "2.4.1", "2.9.1+rocm7.1.git1a2b", "2.5.1.post303"];
        assert_eq!(releases.map(super::minor), [11, 4, 9, 5].map(Some));
        assert_eq!(
            ["2.10.0a0+b558c98", "2.12.0.dev20260301+cu130", "1.13.1", "3.4.0", "2.9", ""].map(super::minor),
            [None; 6]
        );
    }
}
