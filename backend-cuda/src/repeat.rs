//! The hot path: a known kernel on the thread's last stream, with no event to put around it.
//!
//! It is inlined whole into the wrapper and runs straight through, because its code is never in the processor's cache.
//! It takes no lock, allocates nothing and makes no system call.

use std::hint::cold_path;

use gputrace_core::{
    ApiCall, ApiReturn, ApiStatus, CallClass, ExpectedOps, HostEvent, Level, SampleKey, Unsampled, blocks,
};
use gputrace_cuda_driver::sys::SUCCESS;

use crate::call::Call;
use crate::launch_config::LaunchConfig;
use crate::spec::Action;
use crate::thread::{Thread, set_logged};
use crate::watcher::Watcher;

/// Returns unless it holds. The compiler would otherwise take each such turn for an even chance, and the end for cold.
macro_rules! require {
    (let $pattern:pat = $value:expr) => {
        let $pattern = $value else { return cold_path() };
    };
    ($($condition:expr),+) => {
        $(if !$condition { return cold_path() })+
    };
}

/// It does nothing of any other launch, and does not run it. `action` is the call's.
#[inline(always)]
pub fn launch(call: &Call<'_>, action: Action) {
    require!(let Some(watcher) = Watcher::get());
    require!(let Some(log) = gputrace_frameworks::plain_log(&watcher.sinks));
    require!(let Some(mut thread) = Thread::enter());
    let thread = &mut *thread;
    let registry = &watcher.registry;
    require!(thread.is_current(registry.epoch()), !registry.is_any_capturing(), watcher.is_at(Level::Sampled));
    require!(let Some(name) = call.wrapped.known_name());
    require!(let Some((config, handle)) = LaunchConfig::of(call, action));
    require!(let Some(stream) = thread.streams.last(watcher.stream_key(call.meant_stream(config.stream))));
    require!(let Some(kernel) = thread.kernels.get(&(handle, stream.context_number)));
    require!(kernel.has_run, !kernel.is_collective);
    let blocks = blocks(config.grid);
    require!(watcher.sampler.passes_over(SampleKey::kernel(kernel.id, blocks), thread.draws.peek()));
    require!(stream.pass_without_marker());
    thread.draws.take();

    let entered = watcher.begin();
    let correlation = entered.correlation;
    let kernel = kernel.name.bytes();
    let entry = ApiCall { name, class: CallClass::Launch, correlation, kernel, queue: Some(stream.queue), bytes: None };
    log.record(entered.thread, entered.at, &HostEvent::Enter(entry));
    stream.enter(correlation);
    let code = call.run();
    stream.leave(correlation);
    set_logged(false);
    if code != SUCCESS {
        return watcher.exit_after_failure(entered, code);
    }
    let result = ApiReturn {
        correlation,
        status: ApiStatus::Success,
        work: ExpectedOps::Unsampled(Unsampled::Kernel { blocks }),
    };
    log.record(entered.thread, watcher.sinks.clock.now(), &HostEvent::Exit(result));
}
