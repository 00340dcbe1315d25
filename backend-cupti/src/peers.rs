//! When to ask for the records of copies between GPUs.
//!
//! While they are on, launching a graph takes a sixth longer, though it copies nothing. So they wait until the process
//! could reach another GPU's memory. A copy that comes sooner after all is a launch without work, and counts as lost.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use gputrace_core::{ActivityKind, Notice};

use crate::sys::ask;
use crate::tracer::Shared;

/// These bring in another process's memory, whose GPU need not be visible here.
pub const IMPORTS: [&str; 4] =
    ["cuIpcOpenMemHandle", "cuMemImportFromShareableHandle", "cuMemPoolImportPointer", "cuImportExternalMemory"];
/// These open up memory that may lie on a visible GPU with no context.
pub const GRANTS: [&str; 2] = ["cuMemSetAccess", "cuMemPoolSetAccess"];

pub fn expect(shared: &Shared) {
    let was_expected = shared.expects_peers.swap(true, SeqCst);
    // With the one in `switch_kind`: if a window opens just now, at least one of us switches the records on.
    fence(SeqCst);
    if !was_expected
        && shared.times(ActivityKind::PeerMemcpy)
        && let Err(error) = shared.switch_kind(ActivityKind::PeerMemcpy, true)
    {
        shared.sinks.notify(Notice::failure(error));
    }
}

pub fn access_granted(shared: &Shared) {
    // SAFETY: the pointer is writable.
    let gpus = shared.driver.as_ref().and_then(|driver| ask(|count| unsafe { (driver.device_count)(count) }));
    if gpus != Some(1) {
        expect(shared);
    }
}
