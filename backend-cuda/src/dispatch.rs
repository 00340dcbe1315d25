//! Passes each of the program's calls to the part that it concerns.

use std::sync::{Once, OnceLock};

use gputrace_core::{ExpectedOps, Level};
use gputrace_cuda_driver::driver::Driver;
use gputrace_cuda_driver::sys::SUCCESS;
use gputrace_process::guest::ProcessLocal;

use crate::call::Call;
use crate::spec::Action;
use crate::thread::{Claim, Thread, is_logged, set_claim};
use crate::watcher::Watcher;
use crate::{launches, lifecycle};

static JOIN: OnceLock<fn()> = OnceLock::new();
static JOINED: ProcessLocal<Once> = ProcessLocal::empty();

pub fn join_with(join: fn()) {
    let _ = JOIN.set(join);
}

/// It may leave it to the caller to make the call.
#[inline(always)]
pub fn follow(call: &Call<'_>) {
    let Some(mut thread) = Thread::enter() else { return };
    if matches!(call.spec().action, Action::SetContext | Action::SwitchContext) {
        call.run();
        if let Some(lane) = &mut thread.lane {
            lane.note_switch((call.spec().action == Action::SetContext).then(|| call.handle(0)));
        }
        return;
    }
    let Some(watcher) = Watcher::get().or_else(|| join(call)) else {
        call.run();
        return;
    };
    let left = watcher.leave(call);
    set_claim(match left {
        None => Claim::Logged,
        Some(_) if call.spec().class.enqueues() => Claim::LeftLaunch,
        Some(_) => Claim::None,
    });
    thread.catch_up(watcher.registry.version());
    match call.spec().action {
        Action::Launch | Action::LaunchWithConfig => launches::kernel(watcher, &mut thread, call),
        _ => follow_other(watcher, &mut thread, call),
    }
    call.run();
    set_claim(Claim::None);
}

#[inline(never)]
fn follow_other(watcher: &'static Watcher, thread: &mut Thread, call: &Call<'_>) {
    match call.spec().action {
        Action::Change(change) => lifecycle::follow(watcher, thread, call, change),
        Action::Free => {
            watcher.registry.invalidate_sites();
            log_if_wanted(watcher, thread, call);
        }
        Action::FreeLater => {
            watcher.registry.distrust_addresses();
            log_if_wanted(watcher, thread, call);
        }
        _ if !is_logged() => {}
        Action::Replay => launches::replay(watcher, thread, call),
        Action::Copy | Action::Memset => launches::transfer(watcher, thread, call),
        Action::SynchronizeCurrentContext => synchronize_context(watcher, call, watcher.api.context()),
        Action::SynchronizeContext if call.handle(0) == 0 => synchronize_context(watcher, call, watcher.api.context()),
        Action::SynchronizeContext => synchronize_context(watcher, call, call.handle(0)),
        Action::SynchronizeStream | Action::Log => log(watcher, thread, call),
        Action::Init
        | Action::LookUp
        | Action::SetContext
        | Action::SwitchContext
        | Action::Launch
        | Action::LaunchWithConfig => {}
    }
}

/// Only a process that starts the driver gets a recording. Many only load it.
#[cold]
fn join(call: &Call<'_>) -> Option<&'static Watcher> {
    let joined = JOINED.get_or_set(Once::new);
    if joined.is_completed() {
        return Watcher::get();
    }
    let has_started = match call.spec().action {
        Action::Init => call.run() == SUCCESS,
        _ => Driver::loaded().is_none_or(|driver| driver.gpu_count().is_some()),
    };
    if has_started {
        joined.call_once(JOIN.get()?);
    }
    Watcher::get()
}

fn log_if_wanted(watcher: &'static Watcher, thread: &mut Thread, call: &Call<'_>) {
    if is_logged() {
        log(watcher, thread, call);
    }
}

fn log(watcher: &'static Watcher, thread: &mut Thread, call: &Call<'_>) {
    let stream = call.stream().and_then(|handle| watcher.stream(&mut thread.streams, handle));
    let waited_for = stream.filter(|_| call.spec().action == Action::SynchronizeStream);
    let waited_for = waited_for.map(|stream| (stream, stream.last_launch()));
    let entered = watcher.enter(call, b"", stream.map(|stream| stream.queue), call.bytes());
    if let Some(at) = watcher.exit(call, entered, ExpectedOps::NONE)
        && let Some((stream, launch)) = waited_for
    {
        stream.note_synchronized(launch, at);
    }
}

fn synchronize_context(watcher: &'static Watcher, call: &Call<'_>, context: usize) {
    let streams = watcher.registry.streams(|stream| stream.context.handle == context);
    let launches = Vec::from_iter(streams.iter().map(|stream| stream.last_launch()));
    let entered = watcher.enter(call, b"", None, None);
    if let Some(at) = watcher.exit(call, entered, ExpectedOps::NONE) {
        for (stream, launch) in streams.iter().zip(launches) {
            stream.note_synchronized(launch, at);
        }
    }
}

/// The number that a stream, given by its handle, has in the trace. `None` until the driver has started.
pub fn stream_number(stream: usize) -> Option<u32> {
    let _inside = Thread::enter()?;
    Some(Watcher::get()?.registry.find(stream.max(crate::api::STREAM_LEGACY))?.queue.stream)
}

/// The level that another tracer must keep for the calls under way, which began while this one was off.
pub fn level_for_left_calls() -> Level {
    Watcher::get().map_or(Level::Off, Watcher::level_for_left_calls)
}

/// Whether the program has made a graph that may branch or loop.
pub fn has_conditional_graphs() -> bool {
    Watcher::get().is_some_and(|watcher| watcher.graphs.has_conditions())
}
