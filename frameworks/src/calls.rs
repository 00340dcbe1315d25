//! Sends a backend's calls past the hooks, unless one of those has something to say.

use gputrace_core::{ApiCall, ApiReturn, CallLog, HostEvent, Sinks, ThreadId, Timestamp};

use crate::{nccl, xla};

/// Whether one has something to say of the calling thread's next call.
#[inline(always)]
pub fn needs_hooks() -> bool {
    nccl::is_launching() || xla::is_used()
}

/// `None` if the calling thread's next call has to go through the hooks.
#[inline(always)]
pub fn plain_log(sinks: &Sinks) -> Option<&CallLog> {
    if needs_hooks() {
        std::hint::cold_path();
        return None;
    }
    sinks.plain_log.as_ref()
}

#[inline(always)]
pub fn enter_call(sinks: &Sinks, thread: ThreadId, at: Timestamp, call: ApiCall<'_>) {
    match plain_log(sinks) {
        Some(log) => log.record(thread, at, &HostEvent::Enter(call)),
        None => {
            std::hint::cold_path();
            // A copy, so that the call is laid out in memory only here.
            sinks.hook.enter(thread, at, &{ call });
        }
    }
}

#[inline(always)]
pub fn exit_call(sinks: &Sinks, thread: ThreadId, at: Timestamp, result: ApiReturn<'_>) {
    match &sinks.plain_log {
        Some(log) => log.record(thread, at, &HostEvent::Exit(result)),
        None => {
            std::hint::cold_path();
            sinks.hook.exit(thread, at, &{ result });
        }
    }
}
