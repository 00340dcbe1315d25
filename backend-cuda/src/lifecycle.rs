//! Follows the calls after which a handle means something else, or nothing.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputrace_cuda_driver::driver::STREAM_PER_THREAD;
use gputrace_cuda_driver::sys::{SUCCESS, query};
use gputrace_process::guest::c_bytes;

use crate::api::Handle;
use crate::call::Call;
use crate::context::Context;
use crate::spec::Change;
use crate::thread::Thread;
use crate::watcher::Watcher;

/// How long the end of a context waits for the samples that are still running in it.
const LAST_SAMPLES_WAIT: Duration = Duration::from_millis(500);

pub fn follow(watcher: &'static Watcher, thread: &mut Thread, call: &Call<'_>, change: Change) {
    let Watcher { graphs, kernels, sinks, api, driver, .. } = watcher;
    let first = call.handle(0);
    let device = first as u32;
    match change {
        Change::BeginCapture => begin_capture(watcher, thread, call),
        Change::EndCapture => end_capture(watcher, thread, call),
        Change::DestroyStream => destroy_stream(watcher, first),
        Change::Unmap => watcher.registry.invalidate_sites(),
        Change::DestroyGraph => graphs.forget_graph(first),
        Change::CreateCondition => graphs.note_condition(call.handle(1)),
        Change::DestroyExecutable => graphs.forget_executable(first),
        Change::DestroyContext => end_contexts(watcher, call, |context| context.handle == first, true),
        Change::DestroyGreenContext => {
            // SAFETY: the program is passing the handle to the driver, and the pointer is writable.
            let handle = api.green_context.and_then(|get| query(|context| unsafe { get(context, first) }));
            end_contexts(watcher, call, |context| Some(context.handle) == handle, true);
        }
        // The driver does not say which context is the primary one. Any other is only set up anew.
        Change::ResetDevice => end_contexts(watcher, call, |context| context.device == device, true),
        Change::ReleaseDevice => end_contexts(watcher, call, |context| context.device == device, false),
        Change::UnloadCode => {
            // Before too, since another thread may get one of its handles as soon as the driver has freed it.
            forget_kernels(watcher);
            call.run();
            forget_kernels(watcher);
        }
        _ if call.run() != SUCCESS => {}
        Change::Instantiate => graphs.instantiate(call.result(), call.handle(1), driver, sinks),
        Change::UpdateExecutable => graphs.fill(first, call.handle(1), sinks),
        Change::CloneGraph => graphs.copy(call.result(), call.handle(1)),
        Change::AddChildGraph => graphs.copy(call.handle(1), call.handle(4)),
        _ if !kernels.needs_names() => {}
        // SAFETY: the driver has just read the name.
        Change::FindKernel => kernels.note_name(call.result(), unsafe { c_bytes(call.handle(2) as *const c_char) }),
        Change::FindFunctionOfKernel => kernels.note_function_of(call.handle(1), call.result()),
    }
}

fn forget_kernels(watcher: &Watcher) {
    watcher.kernels.forget();
    watcher.registry.invalidate();
}

fn begin_capture(watcher: &Watcher, thread: &mut Thread, call: &Call<'_>) {
    let Some(stream) = watcher.stream(&mut thread.streams, call.meant_stream(call.handle(0))) else { return };
    watcher.registry.note_capturing(stream, true);
    // A probe that began before that is over once we have the lock.
    drop(stream.context.reading());
    if call.run() != SUCCESS {
        watcher.registry.note_capturing(stream, false);
    }
}

/// A capture that has been spoilt ends with an error, and one that another thread tries to end does not end.
fn end_capture(watcher: &Watcher, thread: &mut Thread, call: &Call<'_>) {
    call.run();
    if let Some(stream) = watcher.stream(&mut thread.streams, call.meant_stream(call.handle(0))) {
        watcher.registry.note_capturing(stream, false);
    }
}

/// Its events stay good.
fn destroy_stream(watcher: &Watcher, handle: Handle) {
    for stream in watcher.registry.streams(|stream| stream.handle == handle && handle > STREAM_PER_THREAD) {
        let _no_probe = stream.context.reading();
        stream.is_destroyed.store(true, Relaxed);
        watcher.registry.note_capturing(&stream, false);
        watcher.registry.invalidate();
    }
}

/// Their events and pinned memory go with them. A release ends the primary context only if it is the last.
fn end_contexts(watcher: &Watcher, call: &Call<'_>, may_end: impl Fn(&Context) -> bool, is_certain: bool) {
    let mut contexts = watcher.registry.contexts();
    contexts.retain(|context| may_end(context));
    let mut readings = Vec::from_iter(contexts.iter().map(|context| (context, context.reading())));
    let harvester = watcher.harvester();
    let deadline = Instant::now() + LAST_SAMPLES_WAIT;
    for (context, reading) in &mut readings {
        while !harvester.harvest(context, reading) && is_certain && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    if call.run() != SUCCESS && !is_certain {
        return;
    }
    for (context, reading) in &mut readings {
        // SAFETY: the pointers are writable.
        let is_active = || query(|active| unsafe { (watcher.api.primary_state)(context.device, &mut 0, active) });
        if is_certain || is_active() != Some(1) {
            harvester.abandon(context, reading);
            forget_kernels(watcher);
        }
    }
}
