//! How many activity records a successful call leaves to come.

use gputrace_core::{ActivityKind, CallClass, ExpectedOps, Layer};

use super::call::Call;
use super::thread::ThreadState;
use crate::activity::Kinds;

/// Call once, at the call's exit.
#[inline(always)]
pub fn expected_ops(thread: &ThreadState, call: Call<'_>, kinds: &Kinds) -> ExpectedOps {
    let spec = call.spec();
    if !spec.class.enqueues() {
        return ExpectedOps::NONE;
    }
    if spec.layer == Layer::Runtime {
        let is_counted = thread.was_enqueued_by_driver(call.correlation());
        return if is_counted || thread.is_captured() { ExpectedOps::NONE } else { ExpectedOps::AtLeast(0) };
    }
    thread.set_enqueued_by_driver(call.correlation());
    if thread.is_captured() {
        ExpectedOps::NONE
    } else if spec.launches_one_kernel && kinds.is_on(ActivityKind::Kernel) {
        ExpectedOps::Exactly(1)
    } else {
        of_other_call(thread, call, kinds)
    }
}

#[inline(never)]
fn of_other_call(thread: &ThreadState, call: Call<'_>, kinds: &Kinds) -> ExpectedOps {
    let by_size = match call.bytes() {
        Some(0) => return ExpectedOps::NONE,
        Some(_) => ExpectedOps::AtLeast(1),
        None => ExpectedOps::AtLeast(0),
    };
    // A window may have ended under a call that was held up. Its work is then lost, and that must show.
    let is_on = |kind| kinds.is_on(kind) || thread.kinds_at_entry().has(kind);
    match call.spec().class {
        CallClass::Launch if is_on(ActivityKind::Kernel) => ExpectedOps::AtLeast(1),
        CallClass::GraphLaunch if is_on(ActivityKind::Kernel) => thread.ops_of_graph(),
        CallClass::Memcpy if is_on(ActivityKind::Memcpy) && is_on(ActivityKind::PeerMemcpy) => by_size,
        CallClass::Memset if is_on(ActivityKind::Memset) => by_size,
        _ => ExpectedOps::AtLeast(0),
    }
}
