//! Finishes the trace when the process exits.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;

use gputrace_process::loaded;

use crate::session::Session;

/// If the writer is stuck, the program exits anyway and the CLI salvages the trace.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_SYNC: Duration = Duration::from_secs(70);
/// `_exit` may come from a signal handler, on a thread that holds a lock which the writer needs.
const PATIENCE_IN_A_HURRY: Duration = Duration::from_secs(2);

/// Python's forked workers end with `_exit`, which runs no handler, and their last GPU records would die with
/// them. So the program's own calls to it come to us first.
pub fn watch() {
    finish_before_loaded_libraries();
    // SAFETY: the library is never unloaded, and `exit_now` has the signature and the effect of `_exit`.
    unsafe { loaded::redirect_all_imports(&[(c"_exit", exit_now as *const _), (c"_Exit", exit_now as _)]) };
}

/// An exit would destroy a library that is being loaded, or started, while the program runs.
#[cfg(feature = "cuda")]
pub mod loading {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use std::time::{Duration, Instant};

    /// Each holds a pid or zero, since a forked child inherits them.
    static EXITING: AtomicU32 = AtomicU32::new(0);
    static LOADING: AtomicU32 = AtomicU32::new(0);

    /// For a library that the trace's end needs. `None` if the exit came first.
    pub fn before_any_exit<T>(load: impl FnOnce() -> T) -> Option<T> {
        let pid = std::process::id();
        LOADING.store(pid, SeqCst);
        let loaded = (EXITING.load(SeqCst) != pid).then(load);
        super::finish_before_loaded_libraries();
        LOADING.store(0, SeqCst);
        loaded
    }

    /// Called by the library that `watch` preloads, before any handler runs.
    #[unsafe(no_mangle)]
    extern "C" fn gputrace_private_before_exit() {
        let pid = std::process::id();
        EXITING.store(pid, SeqCst);
        let deadline = Instant::now() + super::PATIENCE;
        while LOADING.load(SeqCst) == pid && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Handlers and destructors run last first.
fn finish_before_loaded_libraries() {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

extern "C" fn at_exit() {
    if let Some(session) = Session::of_this_process() {
        session.writer_thread.finish(if session.tracing.config.sync_before_stop {
            PATIENCE_WITH_SYNC
        } else {
            PATIENCE
        });
    }
}

extern "C" fn exit_now(status: c_int) -> ! {
    if let Some(session) = Session::of_this_process() {
        session.writer_thread.finish(PATIENCE_IN_A_HURRY);
    }
    loop {
        // SAFETY: ends the process. The C library's name for it might lead back here.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}
