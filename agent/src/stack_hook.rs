//! The hook of a recording with `--stacks`. Without that option, none of this is in a call's way.

use std::sync::Arc;

use gputrace_core::{
    ApiCall, ApiReturn, CallClass, CaptureId, Collector, Config, DriverHook, Event, HostEvent, Sinks, StackMode,
    ThreadId, Timestamp,
};
use gputrace_frameworks::torch::take_stack;
use gputrace_stacks::{Capturer, Options};

struct StackHook {
    inner: Arc<dyn DriverHook>,
    collector: Arc<dyn Collector>,
    capturer: Capturer,
}

/// Has `sinks` take stacks, if `config` asks for them. The writer needs what it returns.
pub fn take_stacks(config: &Config, sinks: &mut Sinks) -> Option<Capturer> {
    let mode = config.stacks?;
    let capturer = Capturer::new(Options { native: mode != StackMode::Python, python: mode != StackMode::Native });
    let collector = sinks.collector.clone();
    sinks.wrap_hook(|inner| Arc::new(StackHook { inner, collector, capturer: capturer.clone() }));
    Some(capturer)
}

impl DriverHook for StackHook {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        self.inner.enter(thread, at, call);
        // The others are queries, of which PyTorch makes 25 for each kernel.
        if call.class != CallClass::Other {
            let what = HostEvent::Stack { correlation: call.correlation, stack: take_stack(&self.capturer) };
            self.collector.record(&Event::Host { thread, at, what });
        }
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        self.inner.exit(thread, at, result);
    }

    fn captured(&self, thread: ThreadId, at: Timestamp, id: CaptureId) {
        let what = HostEvent::Captured { id, stack: take_stack(&self.capturer) };
        self.collector.record(&Event::Host { thread, at, what });
    }
}
