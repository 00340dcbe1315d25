//! Records the ranges of `record_function`. They mostly nest, but may cross, or end on another thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::fast::FixedState;
use gputrace_core::{HostEvent, Label, RangeId, Sinks, ThreadId, pytorch};

/// NVTX, ROCTx and the library count theirs from 0 or from 2^31.
const FIRST_SERIAL: u32 = 1 << 30;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// The range that the thread began last, until any other begins or ends.
    static LATEST: Cell<Option<Latest>> = const { Cell::new(None) };
}

/// With the hash of its name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Latest {
    FromPytorch(u64),
    FromElsewhere(u64),
}

#[inline]
fn hash(name: &[u8]) -> u64 {
    FixedState::default().hash_one(name)
}

/// An `at::ObserverContext`, which PyTorch keeps from a range's start to its end, and then deletes.
#[repr(C)]
struct Context {
    /// The plain destructor, and the one that also frees.
    destructors: &'static [extern "C" fn(*mut Context); 2],
    id: RangeId,
    /// `None` if it does not nest.
    depth: Option<u32>,
}

extern "C" fn destroy(_: *mut Context) {}

extern "C" fn delete(context: *mut Context) {
    // SAFETY: it came from `begin`, and its `unique_ptr` deletes it once.
    drop(unsafe { Box::from_raw(context) });
}

/// Returns the context, or null if the program has just pushed the same range in another way. The range of work that runs elsewhere, such as a collective's, `is_async`.
pub fn begin(sinks: &Sinks, name: &[u8], is_async: bool) -> *mut c_void {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    if LATEST.replace(Some(Latest::FromPytorch(hash(name)))) == Some(Latest::FromElsewhere(hash(name))) {
        return std::ptr::null_mut();
    }
    let id = RangeId::new(ThreadId::current(), FIRST_SERIAL | (SERIAL.fetch_add(1, Relaxed) % FIRST_SERIAL));
    let label = Label { domain: pytorch::DOMAIN.as_bytes(), ..Label::new(name) };
    let depth = if is_async { None } else { Some(DEPTH.replace(DEPTH.get().saturating_add(1))) };
    sinks.record_here(match depth {
        Some(depth) => HostEvent::Push { id, depth, label },
        None => HostEvent::Start { id, label },
    });
    Box::into_raw(Box::new(Context { destructors: &[destroy, delete], id, depth })).cast()
}

/// # Safety
/// `context` is null, or came from [`begin`].
#[inline]
pub unsafe fn end(sinks: &Sinks, context: *mut c_void) {
    // SAFETY: by the caller's promise.
    let Some(&Context { id, depth, .. }) = (unsafe { context.cast::<Context>().as_ref() }) else { return };
    note_pop();
    match depth.filter(|depth| id.thread() == ThreadId::current() && depth.saturating_add(1) == DEPTH.get()) {
        Some(depth) => {
            DEPTH.set(depth);
            sinks.record_here(HostEvent::Pop { id });
        }
        // A pop would say that the ranges inside it have ended too.
        None => sinks.record_here(HostEvent::End { id }),
    }
}

/// Call for each range that is pushed through NVTX, ROCTx or the library. Returns whether it only repeats the one that
/// PyTorch has just begun, as under `emit_nvtx`, or in a program that marks its steps in both ways.
#[inline]
pub fn is_already_recorded(text: &[u8]) -> bool {
    if let Some(Latest::FromPytorch(latest)) = LATEST.get()
        && (latest == hash(text) || latest == hash(pytorch::parse_nvtx(&String::from_utf8_lossy(text)).name.as_bytes()))
    {
        return true;
    }
    LATEST.set(Some(Latest::FromElsewhere(hash(text))));
    false
}

/// Call for each of those that is popped.
#[inline]
pub fn note_pop() {
    LATEST.set(None);
}
