//! The functions that a profiler gets in place of CUPTI's. While there is no hub to serve it, each calls CUPTI's own.

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::clock::ReadClock;
use super::delivery::{BufferCallbacks, LendBufferV2, ReturnBufferV2};
use super::hub::{Hub, Mode};
use super::kinds::Party::Profiler;
use super::originals::original;
use super::yielded;
use crate::sys::{self, Callback, ERROR_INVALID_PARAMETER, Handle, LendBuffer, ReturnBuffer, SUCCESS, Status};

/// Which copy of CUPTI the profiler meant to call.
pub const FIRST_COPY: usize = 0;
pub const OTHER_COPY: usize = 1;

// Attributes that came after CUPTI 12.0.
const ATTRIBUTE_OWN_LAYOUTS: u32 = 11;
const ATTRIBUTE_SEVERAL_SUBSCRIBERS: u32 = 12;
const ATTRIBUTE_THREAD_ID_TYPE: u32 = 21;
const ATTRIBUTE_CLOCK: u32 = 22;

/// Defines each function, and `find`. Once the hub has yielded, it serves only those marked `always`.
macro_rules! entry_points {
    ($hub:ident, $copy:ident; $($(#[$part:ident])? $name:ident($($argument:ident: $type:ty),*) $body:block)+) => {
        $(
            #[allow(non_snake_case, unused_variables, reason = "they have CUPTI's names and signatures")]
            unsafe extern "C" fn $name<const $copy: usize>($($argument: $type),*) -> Status {
                const NAME: &CStr = name_of(concat!(stringify!($name), "\0"));
                let outlasts_yield = stringify!($($part)?) == "always";
                // SAFETY: the arguments are as CUPTI's headers describe them.
                let call = || unsafe {
                    match Hub::get_or_start() {
                        Some($hub) if outlasts_yield || $hub.mode() == Mode::Shared => $body,
                        _ => original!(NAME, $($argument),*),
                    }
                };
                // Not `guest::entry`: the profiler carries on after the tracer has panicked.
                catch_unwind(AssertUnwindSafe(call)).unwrap_or(sys::ERROR_UNKNOWN)
            }
        )+

        /// The address of our function of that name.
        pub fn find<const COPY: usize>(name: &CStr) -> Option<usize> {
            match name.to_str() {
                $(Ok(stringify!($name)) => Some($name::<COPY> as *const () as usize),)+
                _ => None,
            }
        }
    };
}

const fn name_of(terminated: &str) -> &CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(name) => name,
        Err(_) => c"",
    }
}

entry_points! {
    hub, COPY;

    #[always] cuptiSubscribe(handle: *mut Handle, callback: Option<Callback>, user: Handle) {
        subscribe(hub, handle, callback, user)
    }
    #[always] cuptiSubscribe_v2(handle: *mut Handle, callback: Option<Callback>, user: Handle, params: Handle) {
        subscribe(hub, handle, callback, user)
    }
    #[always] cuptiUnsubscribe(handle: Handle) {
        if_subscribed(hub, || {
            hub.unsubscribe();
            SUCCESS
        })
    }
    #[always] cuptiEnableCallback(on: u32, handle: Handle, domain: u32, id: u32) {
        if_subscribed(hub, || hub.callbacks().switch(Profiler, on != 0, domain, id))
    }
    #[always] cuptiEnableDomain(on: u32, handle: Handle, domain: u32) {
        if_subscribed(hub, || hub.callbacks().switch_domain(on != 0, domain))
    }
    #[always] cuptiEnableAllDomains(on: u32, handle: Handle) {
        if_subscribed(hub, || {
            hub.callbacks().switch_all(on != 0);
            SUCCESS
        })
    }
    #[always] cuptiGetCallbackState(on: *mut u32, handle: Handle, domain: u32, id: u32) {
        if_subscribed(hub, || answer(on, hub.callbacks().wants(Profiler, domain, id).into()))
    }
    #[always] cuptiFinalize() {
        hub.finalize_for_profiler();
        SUCCESS
    }

    cuptiActivityEnable(kind: u32) { enable(hub, kind) }
    cuptiActivityEnable_v2(handle: Handle, kind: u32, config: Handle) { enable(hub, kind) }
    // What is set for one context would override the tracer's wishes there.
    cuptiActivityEnableContext(context: Handle, kind: u32) { enable(hub, kind) }
    cuptiActivityEnableAndDump(kind: u32) { enable_and_dump(hub, kind) }
    cuptiActivityEnableAndDump_v2(handle: Handle, kind: u32, config: Handle) { enable_and_dump(hub, kind) }
    cuptiActivityDisable(kind: u32) { disable(hub, kind) }
    cuptiActivityDisable_v2(handle: Handle, kind: u32, config: Handle) { disable(hub, kind) }
    cuptiActivityDisableContext(context: Handle, kind: u32) { disable(hub, kind) }
    cuptiActivityEnableDriverApi(id: u32, on: u8) { switch_call(hub, c"cuptiActivityEnableDriverApi", id, on) }
    cuptiActivityEnableRuntimeApi(id: u32, on: u8) { switch_call(hub, c"cuptiActivityEnableRuntimeApi", id, on) }
    cuptiActivityEnableDriverApi_v2(handle: Handle, id: u32, on: u8) { cuptiActivityEnableDriverApi::<COPY>(id, on) }
    cuptiActivityEnableRuntimeApi_v2(handle: Handle, id: u32, on: u8) { cuptiActivityEnableRuntimeApi::<COPY>(id, on) }

    #[always] cuptiActivityRegisterCallbacks(lend: Option<LendBuffer>, give_back: Option<ReturnBuffer>) {
        register(hub, COPY, lend.zip(give_back).map(|(lend, give_back)| BufferCallbacks::V1(lend, give_back)))
    }
    #[always] cuptiActivityRegisterCallbacks_v2(
        handle: Handle, lend: Option<LendBufferV2>, give_back: Option<ReturnBufferV2>
    ) {
        register(hub, COPY, lend.zip(give_back).map(|(lend, give_back)| BufferCallbacks::V2(lend, give_back)))
    }
    cuptiActivityFlushAll(flags: u32) { hub.flush_for_profiler(flags & sys::FLUSH_FORCED != 0) }
    cuptiActivityFlush(context: Handle, stream: u32, flags: u32) { cuptiActivityFlushAll::<COPY>(flags) }
    cuptiActivityGetNumDroppedRecords(context: Handle, stream: u32, count: *mut usize) {
        answer(count, hub.take_dropped(Profiler))
    }
    cuptiActivityGetNumDroppedRecords_v2(handle: Handle, context: Handle, stream: u32, count: *mut usize) {
        answer(count, hub.take_dropped(Profiler))
    }

    cuptiActivityRegisterTimestampCallback(clock: Option<ReadClock>) {
        hub.clock().register(COPY, clock);
        SUCCESS
    }
    cuptiGetTimestamp(time: *mut u64) { answer(time, hub.clock().of(COPY)()) }
    cuptiGetTimestamp_v2(handle: Handle, time: *mut u64) { answer(time, hub.clock().of(COPY)()) }

    cuptiActivitySetAttribute(attribute: u32, size: *mut usize, value: *mut c_void) {
        set_attribute(hub, COPY, attribute, value)
            .unwrap_or_else(|| original!(c"cuptiActivitySetAttribute", attribute, size, value))
    }
    cuptiActivitySetAttribute_v2(handle: Handle, attribute: u32, size: *mut usize, value: *mut c_void) {
        set_attribute(hub, COPY, attribute, value)
            .unwrap_or_else(|| original!(c"cuptiActivitySetAttribute_v2", handle, attribute, size, value))
    }
    // It cannot change while records are made, and the system's ids are the ones that profilers show.
    cuptiSetThreadIdType(id_type: u32) { SUCCESS }
    cuptiActivityEnableRawTimestamps(on: u8) {
        if on != 0 {
            hub.yield_records("records with raw times");
        }
        original!(c"cuptiActivityEnableRawTimestamps", on)
    }

    // We subscribed by the first interface, so the second may be refused.
    cuptiActivityGetNextRecord_v2(handle: Handle, buffer: *mut u8, used: usize, record: *mut *mut u8) {
        (hub.cupti().next_record)(buffer, used, record)
    }
    cuptiActivityPushExternalCorrelationId_v2(handle: Handle, kind: u32, id: u64) {
        original!(c"cuptiActivityPushExternalCorrelationId", kind, id)
    }
    cuptiActivityPopExternalCorrelationId_v2(handle: Handle, kind: u32, id: *mut u64) {
        original!(c"cuptiActivityPopExternalCorrelationId", kind, id)
    }
}

/// # Safety
/// `place` is null or writable.
unsafe fn answer<T>(place: *mut T, value: T) -> Status {
    if place.is_null() {
        return ERROR_INVALID_PARAMETER;
    }
    // SAFETY: by the caller's promise.
    unsafe { place.write(value) };
    SUCCESS
}

/// # Safety
/// `handle` is null or writable.
unsafe fn subscribe(hub: &Hub, handle: *mut Handle, callback: Option<Callback>, user: Handle) -> Status {
    // A profiler that wants only records may give no function.
    extern "C" fn ignore(_: Handle, _: u32, _: u32, _: *const c_void) {}
    if handle.is_null() {
        return ERROR_INVALID_PARAMETER;
    }
    match hub.subscribe(callback.unwrap_or(ignore), user) {
        // SAFETY: by the caller's promise.
        SUCCESS => unsafe { answer(handle, hub.callbacks().handle()) },
        refusal => refusal,
    }
}

fn if_subscribed(hub: &Hub, act: impl FnOnce() -> Status) -> Status {
    if hub.callbacks().subscription_number() == 0 { ERROR_INVALID_PARAMETER } else { act() }
}

fn enable(hub: &'static Hub, kind: u32) -> Status {
    // SAFETY: takes a number.
    hub.switch_kind(Profiler, kind, true, &|| unsafe { (hub.cupti().enable_kind)(kind) })
}

fn enable_and_dump(hub: &'static Hub, kind: u32) -> Status {
    // SAFETY: takes a number.
    hub.switch_kind(Profiler, kind, true, &|| unsafe { original!(c"cuptiActivityEnableAndDump", kind) })
}

fn disable(hub: &'static Hub, kind: u32) -> Status {
    hub.switch_kind(Profiler, kind, false, &|| SUCCESS)
}

fn switch_call(hub: &'static Hub, function: &CStr, id: u32, on: u8) -> Status {
    if on != 0 {
        hub.expect_single_calls();
    }
    // SAFETY: both functions take these numbers.
    unsafe { original!(function, id, on) }
}

fn register(hub: &'static Hub, copy: usize, callbacks: Option<BufferCallbacks>) -> Status {
    let Some(callbacks) = callbacks else { return ERROR_INVALID_PARAMETER };
    if hub.mode() != Mode::Shared {
        // SAFETY: the handle is CUPTI's.
        return unsafe { yielded::register(callbacks, hub.callbacks().handle()) };
    }
    hub.register_buffers(copy, callbacks);
    SUCCESS
}

/// `None` if it is for CUPTI to answer.
///
/// # Safety
/// `value` is null, or points to a value of the attribute's type.
unsafe fn set_attribute(hub: &Hub, copy: usize, attribute: u32, value: *mut c_void) -> Option<Status> {
    // SAFETY: by the caller's promise.
    unsafe {
        match attribute {
            _ if value.is_null() => return None,
            // These say how CUPTI treats our buffers and threads.
            sys::ATTRIBUTE_ZEROED_BUFFERS | sys::ATTRIBUTE_THREAD_BUFFERS => {}
            ATTRIBUTE_SEVERAL_SUBSCRIBERS | ATTRIBUTE_THREAD_ID_TYPE => {}
            ATTRIBUTE_CLOCK => hub.clock().register(copy, *value.cast()),
            ATTRIBUTE_OWN_LAYOUTS if *value.cast::<u8>() != 0 => {
                hub.yield_records("records with layouts of its own");
                return None;
            }
            _ => return None,
        }
    }
    Some(SUCCESS)
}
