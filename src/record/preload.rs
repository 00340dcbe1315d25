//! Loads the agent at the very start of a program that calls CUPTI itself.
//!
//! Such a program may do so before it starts CUDA, which is when the driver would load the agent. That is too late to share
//! CUPTI with it. Other programs are spared the preloading, which some cannot bear.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

use super::program_file::find;

/// A 64-bit ELF file begins so.
const MAGIC: &[u8] = b"\x7fELF\x02";
/// A program's imports come first, and its strings before its GPU code.
const SEARCHED_BYTES: u64 = 32 << 20;
/// Whoever imports one of these, or looks it up, has its name.
const FUNCTIONS: [&[u8]; 2] = [b"cuptiSubscribe", b"cuptiActivityRegisterCallbacks"];
/// AddressSanitizer ends a program in which another library comes before it.
const SANITIZER: &[u8] = b"__asan_init";

/// gputrace itself, and Rust programs that link it, name CUPTI's functions too.
const OWN_AGENT: &[u8] = b"gputrace_private_pass_on";

/// The variable to set, if any. The agent takes itself out of it again.
pub fn environment(program: &OsStr, agent: &Path) -> Option<(&'static str, OsString)> {
    let has_separator = agent.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte));
    if has_separator || !calls_cupti(&find(program)?).unwrap_or(false) {
        return None;
    }
    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(agent);
    Some(("LD_PRELOAD", list))
}

fn calls_cupti(program: &Path) -> std::io::Result<bool> {
    let mut bytes = Vec::new();
    File::open(program)?.take(SEARCHED_BYTES).read_to_end(&mut bytes)?;
    let has = |text: &[u8]| memmem::find(&bytes, text).is_some();
    Ok(bytes.starts_with(MAGIC) && FUNCTIONS.into_iter().any(has) && !has(SANITIZER) && !has(OWN_AGENT))
}
