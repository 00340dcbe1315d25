//! Records the ranges of `record_function`. They mostly nest, but may cross, or end on another thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::hash::BuildHasher;
use std::hint::cold_path;

use foldhash::fast::FixedState;
use gputrace_core::{HostEvent, Label, RangeId, Sinks, ThreadId, pytorch};

/// NVTX, ROCTx and the library count theirs from 0 or from 2^31.
const FIRST_SERIAL: u32 = 1 << 30;

struct Thread {
    depth: Cell<u32>,
    serial: Cell<u32>,
    /// The range that it began last, until any other begins or ends.
    latest: Cell<Option<Latest>>,
}

#[inline(always)]
fn this_thread() -> &'static Thread {
    thread_local! {
        static THREAD: Thread = const { Thread { depth: Cell::new(0), serial: Cell::new(0), latest: Cell::new(None) } };
    }
    // SAFETY: it has no destructor, so it lasts as long as this thread, and no other can be given it.
    unsafe { &*THREAD.with(std::ptr::from_ref) }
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

/// Returns the context, or null if the program has just pushed the same range in another way. The range of work that
/// runs elsewhere, such as a collective's, `is_async`.
#[inline]
pub fn begin(sinks: &Sinks, name: &[u8], is_async: bool) -> *mut c_void {
    let (thread, hash) = (this_thread(), hash(name));
    if thread.latest.replace(Some(Latest::FromPytorch(hash))) == Some(Latest::FromElsewhere(hash)) {
        cold_path();
        return std::ptr::null_mut();
    }
    let serial = thread.serial.replace((thread.serial.get() + 1) % FIRST_SERIAL);
    let id = RangeId::new(ThreadId::current(), FIRST_SERIAL | serial);
    let label = Label { domain: pytorch::DOMAIN.as_bytes(), ..Label::new(name) };
    let depth = if is_async { None } else { Some(thread.depth.replace(thread.depth.get().saturating_add(1))) };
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
    let thread = this_thread();
    thread.latest.set(None);
    let is_innermost =
        |depth: &u32| id.thread() == ThreadId::current() && depth.saturating_add(1) == thread.depth.get();
    sinks.record_here(match depth.filter(is_innermost) {
        Some(depth) => {
            thread.depth.set(depth);
            HostEvent::Pop { id }
        }
        // A pop would say that the ranges inside it have ended too.
        None => HostEvent::End { id },
    });
}

/// Call for each range that is pushed through NVTX, ROCTx or the library. Returns whether it only repeats the one that
/// PyTorch has just begun, as under `emit_nvtx`, or in a program that marks its steps in both ways.
#[inline(always)]
pub fn is_already_recorded(text: &[u8]) -> bool {
    let thread = this_thread();
    if let Some(Latest::FromPytorch(latest)) = thread.latest.get()
        && has_name(text, latest)
    {
        return true;
    }
    thread.latest.set(Some(Latest::FromElsewhere(hash(text))));
    false
}

#[cold]
fn has_name(text: &[u8], name: u64) -> bool {
    name == hash(text) || name == hash(pytorch::parse_nvtx(&String::from_utf8_lossy(text)).name.as_bytes())
}

/// Call for each of those that is popped.
#[inline]
pub fn note_pop() {
    this_thread().latest.set(None);
}
