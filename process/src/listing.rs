//! Lists the loaded objects between forks. The loader holds a lock while it lists them, which a child inherits as it
//! is: one that was forked meanwhile would hang in its first `dlopen`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use libc::dl_phdr_info;

/// Neither side waits for ever, since the other may be waiting for a lock that it holds.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(20);

static LISTING: AtomicU32 = AtomicU32::new(0);
static FORKING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The thread is forking or listing already, so a fork cannot come between.
    static HAS_ITS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Returns whether to stop.
type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;

/// Waits for any other thread's fork.
pub fn list(visit: Visit<'_>) {
    let began = Instant::now();
    while !try_list(visit) {
        if began.elapsed() > PATIENCE {
            return list_now(visit);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Returns false at once while another thread forks.
pub fn try_list(visit: Visit<'_>) -> bool {
    if HAS_ITS_TURN.get() {
        list_now(visit);
        return true;
    }
    delay_forks();
    LISTING.fetch_add(1, SeqCst);
    let is_free = FORKING.load(SeqCst) == 0;
    if is_free {
        HAS_ITS_TURN.set(true);
        list_now(visit);
        HAS_ITS_TURN.set(false);
    }
    LISTING.fetch_sub(1, SeqCst);
    is_free
}

fn list_now(mut visit: Visit<'_>) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the closure passed below, and `info` is valid for this call.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

fn delay_forks() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        HAS_ITS_TURN.set(true);
        let began = Instant::now();
        while LISTING.load(SeqCst) != 0 && began.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE);
        }
    }
    extern "C" fn in_parent() {
        HAS_ITS_TURN.set(false);
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        HAS_ITS_TURN.set(false);
        FORKING.store(0, SeqCst);
        LISTING.store(0, SeqCst);
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(SeqCst) && !REGISTERED.swap(true, SeqCst) {
        // SAFETY: the handlers touch only atomics, a plain thread-local and the clock.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}
