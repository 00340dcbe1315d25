use std::sync::Arc;
use std::time::Instant;

use crate::{
    ApiCall, ApiReturn, CaptureId, Clock, Config, Event, HostEvent, KindSelection, LossReason, Notice, Result,
    ThreadId, Timestamp,
};

/// One vendor's tracing. After `start`, the writer thread calls it, but for `set_level`.
pub trait GpuTracer: Send {
    /// Begins at [`Level::Full`], and returns what was really switched on.
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<Capabilities>;

    /// Work that has been launched is still delivered after the level has gone down. A thread of the program calls
    /// this where it opens a window, possibly from inside a hook.
    fn set_level(&mut self, level: Level) -> Result<()>;

    /// Asks the vendor for all finished work, once every flush period. Never waits for a device.
    fn flush(&mut self) -> Result<()>;

    /// Delivers a bounded amount of finished work, and returns whether more is ready.
    fn poll(&mut self) -> Result<bool>;

    /// If the vendor may be holding back work that has finished: none of that had finished before this.
    fn withholds_since(&self) -> Option<Timestamp> {
        None
    }

    /// Whether the last flush left work unreported that no call has counted, or may have.
    fn has_work_in_flight(&self) -> bool {
        false
    }

    /// Waits for the devices. Called only before `stop`, and only if the user asked for it.
    fn synchronize(&mut self) -> Result<()>;

    /// Ends the tracing by `deadline`, leaving everything for `poll` to deliver. Work still in flight has no times.
    fn stop(&mut self, deadline: Instant) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Off,
    /// Host calls, but no GPU times.
    Launches,
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub kinds: KindSelection,
}

/// Sees the program's calls into a GPU runtime. It runs on the program's threads: no blocking, no GPU calls.
pub trait DriverHook: Send + Sync {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) -> HookData;

    /// `data` is what `enter` returned for this call.
    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>, data: HookData);

    /// The thread adds a node to a graph. It comes at every level, but only if stacks are recorded.
    fn captured(&self, _thread: ThreadId, _at: Timestamp, _id: CaptureId) {}
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HookData(pub u64);

/// Receives events from any thread. [`Event::Host`] comes on the program's threads and must never block.
pub trait Collector: Send + Sync {
    fn record(&self, event: &Event<'_>);

    fn lost(&self, reason: LossReason, count: u64);

    /// A copy of a name that many host events will hold, which is then recorded without being read. Room is limited,
    /// and each call takes some.
    fn shelve(&self, _name: &[u8]) -> Option<&[u8]> {
        None
    }
}

/// Where a backend sends what it sees.
#[derive(Clone)]
pub struct Sinks {
    pub collector: Arc<dyn Collector>,
    pub hook: Arc<dyn DriverHook>,
    pub clock: Clock,
    /// Has `poll` called soon. It never blocks.
    pub wake: Arc<dyn Fn() + Send + Sync>,
}

impl Sinks {
    /// Sinks whose hook passes every call to `collector`.
    pub fn new<C: Collector + 'static>(collector: Arc<C>, clock: Clock, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self { hook: Arc::new(RecordCalls(collector.clone())), collector, clock, wake }
    }

    /// Records something that the calling thread does now.
    #[inline]
    pub fn record_here(&self, what: HostEvent<'_>) {
        self.collector.record(&Event::Host { thread: crate::guest::thread_id(), at: self.clock.now(), what });
    }

    pub fn notify(&self, notice: Notice) {
        self.collector.record(&Event::Notice(&notice));
    }
}

struct RecordCalls<C>(Arc<C>);

impl<C: Collector> DriverHook for RecordCalls<C> {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) -> HookData {
        self.0.record(&Event::Host { thread, at, what: HostEvent::Enter(*call) });
        HookData::default()
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>, _: HookData) {
        self.0.record(&Event::Host { thread, at, what: HostEvent::Exit(*result) });
    }
}
