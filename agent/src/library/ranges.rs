//! The library's ranges. With no recording, each call is two loads and two branches.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gputrace_core::{HostEvent, Label, RangeId, RangeStack, Sinks, ThreadId};
use gputrace_frameworks::torch;
use gputrace_process::guest;

use super::IS_RECORDING;
use super::outer::{Outer, RecordingCopy, c_string, recording_copy};
use crate::session::Session;

/// They nest apart from NVTX's and ROCTx's.
const DOMAIN: &[u8] = b"gputrace";
/// Keeps their ids apart from those too.
const OURS: u64 = 1 << 31;

thread_local!(static STACK: RefCell<RangeStack> = const { RefCell::new(RangeStack::new()) });

/// For a caller that would have to format something.
#[inline]
pub fn are_wanted() -> bool {
    !matches!(recording_copy(), RecordingCopy::None) || IS_RECORDING.load(Relaxed)
}

#[inline]
fn record<T: Default>(here: impl FnOnce(&Sinks) -> Option<T>, there: impl FnOnce(&Outer) -> T) -> T {
    let session = match recording_copy() {
        _ if !are_wanted() => return T::default(),
        RecordingCopy::None => Session::current,
        RecordingCopy::ThisCopy => Session::get_or_start,
        RecordingCopy::Another(outer) => return there(outer),
    };
    guest::entry(None, || here(&session().filter(|session| session.tracing.config.calls.ranges())?.tracing.sinks))
        .unwrap_or_default()
}

#[inline]
pub fn push(name: &[u8], args: &[u8]) {
    let here = |sinks: &Sinks| {
        let (id, depth) = STACK.with(|stack| Some(stack.try_borrow_mut().ok()?.push(ThreadId::current(), 0)))?;
        if args.is_empty() && torch::is_already_recorded(name) {
            return Some(());
        }
        let label = Label { domain: DOMAIN, args, ..Label::new(name) };
        sinks.record_here(HostEvent::Push { id: RangeId(id.0 ^ OURS), depth, label });
        Some(())
    };
    // SAFETY: the strings last for the call.
    record(here, |outer| unsafe { (outer.push)(c_string(name).as_ptr(), c_string(args).as_ptr()) });
}

#[inline]
pub fn pop() {
    let here = |sinks: &Sinks| {
        let (id, _) = STACK.with(|stack| stack.try_borrow_mut().ok()?.pop(ThreadId::current(), 0))?;
        torch::note_pop();
        sinks.record_here(HostEvent::Pop { id: RangeId(id.0 ^ OURS) });
        Some(())
    };
    record(here, |outer| (outer.pop)());
}

/// Zero if nothing is being recorded.
pub fn start(name: &[u8], args: &[u8]) -> u64 {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    let here = |sinks: &Sinks| {
        let id = RangeId(RangeId::new(ThreadId::current(), SERIAL.fetch_add(1, Relaxed)).0 ^ OURS);
        sinks.record_here(HostEvent::Start { id, label: Label { domain: DOMAIN, args, ..Label::new(name) } });
        Some(id.0)
    };
    // SAFETY: the strings last for the call.
    record(here, |outer| unsafe { (outer.start)(c_string(name).as_ptr(), c_string(args).as_ptr()) })
}

pub fn end(id: u64) {
    let here = |sinks: &Sinks| {
        if id != 0 {
            sinks.record_here(HostEvent::End { id: RangeId(id) });
        }
        Some(())
    };
    record(here, |outer| (outer.end)(id));
}
