//! ROCTx ranges and marks.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use gputrace_core::{HostEvent, Label, LossReason, RangeId, RangeStack, ThreadId};
use gputrace_process::guest::{self, ProcessLocal, c_bytes, lock};
use gputrace_process::loaded;

use crate::hook_target::HookTarget;
use crate::libraries::SharedLibrary;
use crate::runtime::Runtime;

pub const DOMAIN: u32 = 6;
pub const MARK: u32 = 0;
pub const PUSH: u32 = 1;
pub const POP: u32 = 2;
pub const START: u32 = 3;
pub const STOP: u32 = 4;
const MAX_STARTED: usize = 1 << 16;

#[repr(C)]
pub struct Arguments {
    pub message: *const c_char,
    pub id: u64,
}

static RUNTIME: HookTarget<&Runtime> = HookTarget::unset();

thread_local!(static STACK: RefCell<RangeStack> = const { RefCell::new(RangeStack::new()) });

/// Our id for each of ROCTx's, because ours names the thread.
static STARTED: ProcessLocal<Mutex<HashMap<u64, RangeId>>> = ProcessLocal::empty();

/// Does nothing unless ranges were asked for.
pub fn connect(runtime: &'static Runtime) {
    type Register = unsafe extern "C" fn(extern "C" fn(u32, u32, Option<&Arguments>) -> c_int);
    if !runtime.config().calls.ranges() {
        return;
    }
    RUNTIME.set(runtime);
    // Loaded now if the program has not, so that it finds this copy when it does.
    let library = SharedLibrary::loaded_or_beside_runtime("libroctx64", "libroctx64.so.4");
    // SAFETY: the function has this type, and the callback is never unloaded.
    unsafe {
        if let Some(library) = library
            && let Some(register) = library.function::<Register>("roctxRegisterTracerCallback")
        {
            register(callback);
        }
    }
    if SharedLibrary::loaded("librocprofiler-sdk-roctx").is_some() {
        redirect_sdk_roctx();
    }
}

extern "C" fn callback(domain: u32, operation: u32, arguments: Option<&Arguments>) -> c_int {
    if domain == DOMAIN
        && let Some(arguments) = arguments
    {
        record(operation, arguments.message, arguments.id);
    }
    0
}

/// rocprofiler-sdk's ROCTx has no callback, and does nothing without that SDK. So we take its callers' calls.
fn redirect_sdk_roctx() {
    extern "C" fn mark(message: *const c_char) {
        record(MARK, message, 0);
    }
    extern "C" fn push(message: *const c_char) -> c_int {
        record(PUSH, message, 0).unwrap_or(0)
    }
    extern "C" fn pop() -> c_int {
        record(POP, std::ptr::null(), 0).unwrap_or(0)
    }
    extern "C" fn start(message: *const c_char) -> u64 {
        // Far from the ids that the library gave out before.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 48);
        let id = NEXT.fetch_add(1, Relaxed);
        record(START, message, id);
        id
    }
    extern "C" fn stop(id: u64) {
        record(STOP, std::ptr::null(), id);
    }
    let functions = [
        (c"roctxMarkA", mark as *const _),
        (c"roctxRangePushA", push as _),
        (c"roctxRangePop", pop as _),
        (c"roctxRangeStartA", start as _),
        (c"roctxRangeStop", stop as _),
    ];
    for (symbol, function) in functions {
        // SAFETY: each has the type of the function that it replaces.
        unsafe { loaded::redirect_imports(symbol, function) };
    }
}

/// Returns the depth of a range that was pushed or popped.
fn record(operation: u32, message: *const c_char, id: u64) -> Option<c_int> {
    guest::entry(None, || {
        let runtime = RUNTIME.get();
        let sinks =
            if runtime.state().is_recording() { runtime.sinks() } else { (runtime.sinks().for_forked_child)()? };
        let thread = ThreadId::current();
        // SAFETY: null, or the program's text.
        let label = Label::new(unsafe { c_bytes(message) });
        let (event, depth) = match operation {
            MARK => (HostEvent::Mark(label), 0),
            PUSH => {
                let (id, depth) = STACK.with(|stack| Some(stack.try_borrow_mut().ok()?.push(thread, 0)))?;
                if gputrace_frameworks::torch::is_already_recorded(label.name) {
                    return Some(depth as c_int);
                }
                (HostEvent::Push { id, depth, label }, depth)
            }
            POP => {
                gputrace_frameworks::torch::note_pop();
                let (id, depth) = STACK.with(|stack| stack.try_borrow_mut().ok()?.pop(thread, 0))?;
                (HostEvent::Pop { id }, depth)
            }
            START => {
                let mut started = lock(STARTED.get_or_set(Mutex::default));
                if started.len() == MAX_STARTED {
                    sinks.collector.lost(LossReason::RangeEvicted, 1);
                    return None;
                }
                let ours = RangeId::new(thread, id as u32);
                started.insert(id, ours);
                (HostEvent::Start { id: ours, label }, 0)
            }
            STOP => (HostEvent::End { id: lock(STARTED.get_or_set(Mutex::default)).remove(&id)? }, 0),
            _ => return None,
        };
        sinks.record_here(event);
        Some(depth as c_int)
    })
}
