//! Unpacks the library that `watch` puts in front of NVIDIA's driver, and has the program load it.

use std::ffi::{OsStr, OsString};

use gputrace_core::Result;

use crate::agent_library;

static PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// They separate the entries of LD_PRELOAD, which has no way to escape them.
const SEPARATORS: &[u8] = b": ";

/// The variables to set, beside the one that names the agent.
pub fn environment() -> Result<[(&'static str, OsString); 2]> {
    let name = concat!("libgputrace-preload-", env!("PRELOAD_DIGEST"), ".so");
    let library = agent_library::unpack_file(name, PRELOAD, SEPARATORS)?;
    Ok([
        // First, since it passes every call on, and another library may not.
        put_first("LD_PRELOAD", library.as_os_str()),
        // AddressSanitizer would end a program in which it is not first. We replace none of the allocator.
        put_first("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
    ])
}

fn put_first(variable: &'static str, entry: &OsStr) -> (&'static str, OsString) {
    let mut list = entry.to_owned();
    if let Some(others) = std::env::var_os(variable).filter(|others| !others.is_empty()) {
        list.push(":");
        list.push(others);
    }
    (variable, list)
}
