//! Gives each launch, and each node of a graph, the collective that its thread is in.

use std::sync::Arc;

use gputrace_core::{
    ApiCall, ApiReturn, ArgsOf, CallClass, CaptureId, Collective, Collector, DriverHook, Event, HostEvent, PackedArgs,
    Sinks, ThreadId, Timestamp,
};

use super::calls;

struct CollectiveHook {
    inner: Arc<dyn DriverHook>,
    collector: Arc<dyn Collector>,
}

/// Call after any other hook has been added.
pub fn describe_launches(sinks: &mut Sinks) {
    let collector = sinks.collector.clone();
    sinks.wrap_hook(|inner| Arc::new(CollectiveHook { inner, collector }));
}

impl CollectiveHook {
    #[cold]
    fn record(&self, thread: ThreadId, at: Timestamp, of: ArgsOf, collective: &Collective) {
        let mut buffer = Vec::new();
        let what = HostEvent::Args { of, args: PackedArgs::new(&collective.args(), &mut buffer) };
        self.collector.record(&Event::Host { thread, at, what });
    }
}

impl DriverHook for CollectiveHook {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        self.inner.enter(thread, at, call);
        if calls::is_launching()
            && call.class == CallClass::Launch
            && let Some(collective) = calls::take_for_launch(call.correlation)
        {
            self.record(thread, at, ArgsOf::Call(call.correlation), &collective);
        }
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        self.inner.exit(thread, at, result);
    }

    fn captured(&self, thread: ThreadId, at: Timestamp, id: CaptureId) {
        if let Some(collective) = &calls::for_node() {
            // Like a mark's, they go ahead of the event, which an inner hook records.
            self.record(thread, at, ArgsOf::Mark, collective);
        }
        self.inner.captured(thread, at, id);
    }
}
