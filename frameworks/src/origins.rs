//! Gives each launch, and each node of a graph, its place in the model: its module and shapes, or its scope.

use std::sync::Arc;

use gputrace_core::pytorch::origin;
use gputrace_core::{
    ApiCall, ApiReturn, ArgsOf, CaptureId, Collector, Config, DriverHook, Event, HostEvent, PackedArgs, Sinks, StackId,
    ThreadId, Timestamp, Value,
};

use crate::torch::{self, Work};
use crate::{nccl, xla};

/// Enough for nearly any launch's.
const PACKED_BYTES: usize = 512;

struct OriginHook {
    inner: Arc<dyn DriverHook>,
    collector: Arc<dyn Collector>,
    /// With stacks, the inner hook reports each node itself.
    reports_nodes: bool,
}

/// Call after the hook for stacks has been added.
pub fn describe_origins(config: &Config, sinks: &mut Sinks) {
    let collector = sinks.collector.clone();
    sinks.wrap_hook(|inner| Arc::new(OriginHook { inner, collector, reports_nodes: config.stacks.is_none() }));
}

/// Whether there is something to say of a node that the thread adds to a graph now, even without stacks.
pub fn describes_nodes() -> bool {
    nccl::is_launching() || xla::scope().is_some()
}

impl OriginHook {
    #[inline]
    fn describe(&self, thread: ThreadId, at: Timestamp, of: ArgsOf, work: Work) {
        let record = |args: PackedArgs<'_>| {
            self.collector.record(&Event::Host { thread, at, what: HostEvent::Args { of, args } });
        };
        torch::describe(work, record);
        if let Some(scope) = xla::scope() {
            record(PackedArgs::new(&[(origin::SCOPE, Value::Text(scope))], &mut Vec::with_capacity(PACKED_BYTES)));
        }
    }
}

impl DriverHook for OriginHook {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        self.inner.enter(thread, at, call);
        if call.class.enqueues() {
            self.describe(thread, at, ArgsOf::Call(call.correlation), Work::Launch);
        }
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        self.inner.exit(thread, at, result);
    }

    fn captured(&self, thread: ThreadId, at: Timestamp, id: CaptureId) {
        // Like a mark's, they go ahead of the event.
        self.describe(thread, at, ArgsOf::Mark, Work::GraphNode);
        self.inner.captured(thread, at, id);
        if self.reports_nodes {
            self.collector.record(&Event::Host { thread, at, what: HostEvent::Captured { id, stack: StackId(0) } });
        }
    }
}
