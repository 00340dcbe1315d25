//! The executable and the libraries that the process has loaded.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::path::PathBuf;

use crate::listing;
pub use crate::object::{Maps, Object};

pub fn paths() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for_each_object(&mut |object| {
        if !object.path().as_os_str().is_empty() {
            paths.push(object.path().to_owned());
        }
    });
    paths
}

/// Sends the calls that other loaded objects make to `symbol` to `replacement` instead, and returns how many
/// imports it changed. Objects loaded later are left alone, as is everything on a 32-bit machine.
///
/// # Safety
/// `replacement` has the signature of `symbol`, does its job, and stays loaded.
pub unsafe fn redirect_imports(symbol: &CStr, replacement: *const c_void) -> usize {
    // SAFETY: by the caller's promise.
    unsafe { redirect_all_imports(&[(symbol, replacement)]) }
}

/// Does so for several symbols in one pass over the objects.
///
/// # Safety
/// As for [`redirect_imports`]. All the replacements lie in one object.
pub unsafe fn redirect_all_imports(replacements: &[(&CStr, *const c_void)]) -> usize {
    let Some(&(_, own)) = replacements.first() else { return 0 };
    let mut changed = 0;
    let maps = Maps::default();
    for_each_object(&mut |object| {
        if !object.contains(own as usize) {
            // SAFETY: by the caller's promise.
            changed += unsafe { object.redirect_imports(replacements, &maps) };
        }
    });
    changed
}

/// How many objects have been loaded so far, with those that are gone again.
pub fn load_count() -> u64 {
    let mut count = 0;
    listing::list(&mut |info| {
        count = info.dlpi_adds;
        true
    });
    count
}

/// Visits each object once the loader has finished with it, so that `visit` may change it. It waits for any other
/// thread's `dlopen`, and leaves out what is loaded after that. One thread visits at a time, and must not call the loader.
pub fn for_each_relocated(visit: &mut dyn FnMut(&Object<'_>)) {
    let mut listed = Vec::new();
    for_each_object(&mut |object| listed.push(object.identity()));
    // SAFETY: the name is a string. The look-up takes the lock that `dlopen` holds throughout.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) };
    listed.sort_unstable();
    for_each_object(&mut |object| {
        if listed.binary_search(&object.identity()).is_ok() {
            visit(object);
        }
    });
}

/// The loader keeps each object mapped during its visit. `visit` must not call the loader.
pub fn for_each_object(visit: &mut dyn FnMut(&Object<'_>)) {
    listing::list(&mut |info| {
        // SAFETY: `info` is the loader's, and valid for this call.
        crate::guest::entry((), || visit(&unsafe { Object::new(info) }));
        false
    });
}
