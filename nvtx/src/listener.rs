//! Lets one more tool hear of plain ranges, since a library that uses NVTX calls only one.

use std::ffi::c_char;
use std::sync::OnceLock;

use gputrace_process::guest::c_bytes;

use crate::annotation::{self, NO_DEPTH};
use crate::functions::with_sinks;

/// A call to `nvtxRangePushA` or `nvtxRangePop`.
#[derive(Clone, Copy)]
pub struct PlainRange {
    /// The text of a push, which lasts for the call.
    pub pushed: Option<*const c_char>,
    /// What the call returns: negative if that is not known.
    pub depth: i32,
}

static LISTENER: OnceLock<fn(PlainRange)> = OnceLock::new();

/// `listener` is called on the program's threads, once each call has been recorded. Only the first one counts.
pub fn listen(listener: fn(PlainRange)) {
    let _ = LISTENER.set(listener);
}

pub extern "C" fn push(text: *const c_char) -> i32 {
    // SAFETY: the text is as the program passed it to NVTX.
    let depth = with_sinks(NO_DEPTH, |sinks| annotation::push_plain(sinks, unsafe { c_bytes(text) }));
    tell(PlainRange { pushed: Some(text), depth })
}

pub extern "C" fn pop() -> i32 {
    tell(PlainRange { pushed: None, depth: with_sinks(NO_DEPTH, |sinks| annotation::pop(sinks, None, &[])) })
}

#[inline]
fn tell(range: PlainRange) -> i32 {
    if let Some(listener) = LISTENER.get() {
        std::hint::cold_path();
        listener(range);
    }
    range.depth
}
