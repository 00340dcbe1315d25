//! Finishes the trace when the process exits.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gputrace_process::{guest, loaded};

use crate::session::Session;

/// If the writer is stuck, the program exits anyway and the CLI salvages the trace.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_SYNC: Duration = Duration::from_secs(70);
/// `_exit` may come from a signal handler, on a thread that holds a lock which the writer needs.
const PATIENCE_IN_A_HURRY: Duration = Duration::from_secs(2);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// The process in which [`load_first`] is running, or zero.
static LOADING_IN: AtomicU32 = AtomicU32::new(0);

/// A thread that exits the process drops its own variables before any handler or destructor runs.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        HAS_BEGUN.store(true, SeqCst);
        let deadline = Instant::now() + PATIENCE;
        while LOADING_IN.load(SeqCst) == std::process::id() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Python's forked workers end with `_exit`, which runs no handler, and their last GPU records would die with
/// them. So the program's own calls to it come to us first.
pub fn watch() {
    finish_before_loaded_libraries();
    if guest::gettid() == std::process::id() {
        thread_local!(static MAIN_THREAD: MainThread = const { MainThread });
        let _ = MAIN_THREAD.try_with(|_| ());
    }
    // SAFETY: the library is never unloaded, and `exit_now` has the signature and the effect of `_exit`.
    unsafe { loaded::redirect_all_imports(&[(c"_exit", exit_now as *const _), (c"_Exit", exit_now as _)]) };
}

/// For loading and starting a library that the trace's end needs, while the program runs. An exit would destroy it
/// half-way, so that waits. `None` if the exit came first.
#[cfg(feature = "cuda")]
pub fn load_first<T>(load: impl FnOnce() -> T) -> Option<T> {
    LOADING_IN.store(std::process::id(), SeqCst);
    let loaded = (!HAS_BEGUN.load(SeqCst)).then(load);
    finish_before_loaded_libraries();
    LOADING_IN.store(0, SeqCst);
    loaded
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
