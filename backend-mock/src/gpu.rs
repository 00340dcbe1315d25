//! The mock's driver: it carries out calls, and tells an attached tracer of them as a vendor's would.

use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use gputrace_core::{
    ActivityKind, ApiCall, ApiReturn, ApiStatus, Category, Clock, Config, CorrelationId, Event, ExpectedOps, GraphNode,
    HostEvent, IdWidener, Layer, Level, Notice, OpKind, Queue, Sinks, Timestamp, Unsampled,
};

use crate::counters::MockCounters;
use crate::device::{Devices, NEVER, Record};
use crate::graphs::Graphs;
use crate::sampling::{Choice, MockSampling};
use crate::truth::Truth;
use crate::{Expected, ExpectedTrack, HostThread, Setup};

pub struct MockGpu {
    pub(crate) setup: Setup,
    clock: Clock,
    pub(crate) attached: OnceLock<Attached>,
    correlations: IdWidener,
    state: Mutex<State>,
}

/// What a tracer was started with.
pub(crate) struct Attached {
    pub config: Config,
    pub sinks: Sinks,
}

pub(crate) struct State {
    pub devices: Devices,
    pub level: Level,
    pub counters: Option<MockCounters>,
    pub sampling: Option<MockSampling>,
    /// The latest time of any simulated thread; `None` on the real clock.
    virtual_now: Option<Timestamp>,
    next_correlation: u64,
    pub graphs: Graphs,
    truth: Option<Truth>,
}

/// Identical operations that one call enqueues.
pub(crate) struct Ops<'a> {
    pub name: &'a [u8],
    pub kind: OpKind,
    pub count: u32,
    pub duration_ns: u64,
    pub graph: Option<u32>,
}

impl MockGpu {
    pub fn new(setup: Setup, clock: Clock) -> Self {
        let state = State {
            devices: Devices::new(&setup),
            level: Level::Off,
            counters: None,
            sampling: None,
            virtual_now: None,
            next_correlation: if setup.faults.wrap { u64::from(u32::MAX) - 200 } else { 1 },
            graphs: Graphs::default(),
            truth: None,
        };
        Self { setup, clock, attached: OnceLock::new(), correlations: IdWidener::default(), state: Mutex::new(state) }
    }

    /// Keeps a log of everything for [`Self::truth`].
    pub fn keeping_truth(self) -> Self {
        self.state().truth = Some(Truth::default());
        self
    }

    /// The slices that a faultless trace holds.
    pub fn truth(&self) -> Vec<Expected> {
        self.state().truth.as_ref().map(Truth::slices).unwrap_or_default()
    }

    pub fn now(&self) -> Timestamp {
        self.state().virtual_now.unwrap_or_else(|| self.clock.now())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        gputrace_process::guest::lock(&self.state)
    }

    pub(crate) fn time(&self, thread: &HostThread) -> Timestamp {
        if thread.is_virtual { thread.now } else { self.clock.now() }
    }

    /// The tracer's, if there is one and its configuration asks for what is to be reported.
    pub(crate) fn sinks_if(&self, is_wanted: impl FnOnce(&Config) -> bool) -> Option<&Sinks> {
        let attached = self.attached.get()?;
        is_wanted(&attached.config).then_some(&attached.sinks)
    }

    /// A forced flush also delivers what has not finished.
    pub(crate) fn flush(&self, now: Timestamp, forced: bool) {
        let mut state = self.state();
        state.devices.flush(now, forced);
        if let Some(sampling) = &mut state.sampling {
            sampling.probe(now);
        }
    }

    pub(crate) fn sample_counters(&self, now: Timestamp) {
        let state = &mut *self.state();
        if let (Some(counters), Some(attached)) = (&mut state.counters, self.attached.get()) {
            counters.sample(now, state.level == Level::Full, &attached.sinks);
        }
    }

    pub(crate) fn finish_counters(&self, now: Timestamp) {
        self.sample_counters(now);
        let why = self.state().counters.as_ref().and_then(MockCounters::why_none_chosen);
        if let (Some(why), Some(attached)) = (why, self.attached.get()) {
            attached.sinks.notify(Notice::failure(why));
        }
    }

    pub(crate) fn annotate(&self, thread: &HostThread, what: HostEvent<'_>) {
        let at = self.time(thread);
        if let Some(sinks) = self.sinks_if(|config| config.calls.ranges()) {
            sinks.collector.record(&Event::Host { thread: thread.id, at, what });
        }
        let mut state = self.state();
        let Some(truth) = &mut state.truth else { return };
        match what {
            HostEvent::Push { id, label, .. } => truth.open_range(true, id, label.name, at),
            HostEvent::Start { id, label } => truth.open_range(false, id, label.name, at),
            HostEvent::Pop { id } => truth.close_range(true, id, at),
            HostEvent::End { id } => truth.close_range(false, id, at),
            HostEvent::Mark(label) => truth.add(on_thread(thread, Category::Mark, label.name, (at, at), None)),
            _ => {}
        }
    }

    /// The mock's ids wrap, as CUPTI's do. It may be used before a tracer has given it a space.
    pub(crate) fn correlation(&self, id: u32) -> CorrelationId {
        let space = self.attached.get().map(|attached| attached.sinks.correlations);
        space.unwrap_or_default().id(self.correlations.widen(id).0)
    }

    /// Makes one API call, whose `body` gets the call's wide id and the time of entry.
    pub(crate) fn api(
        &self,
        thread: &mut HostThread,
        mut call: ApiCall<'_>,
        body: impl FnOnce(&mut HostThread, u64, Timestamp) -> Result<ExpectedOps, &'static str>,
    ) {
        let mut state = self.state();
        let id = state.next_correlation;
        state.next_correlation += 1;
        let is_on = state.level > Level::Off;
        let cost_ns = state.devices.call_cost_ns();
        drop(state);

        call.correlation = self.correlation(id as u32);
        let name = str::from_utf8(call.name).unwrap_or_default();
        let sinks = self.sinks_if(|config| is_on && config.calls.selects(name, call.class, Layer::Driver));

        let entered = self.time(thread);
        if let Some(sinks) = sinks {
            gputrace_frameworks::enter_call(sinks, thread.id, entered, call);
        }
        thread.now = entered.plus(cost_ns);
        let outcome = body(thread, id, entered);
        let exited = self.time(thread);
        let status = match outcome {
            Ok(_) => ApiStatus::Success,
            Err(error) => ApiStatus::Failed(error.as_bytes()),
        };
        let result = ApiReturn { correlation: call.correlation, status, work: outcome.unwrap_or(ExpectedOps::NONE) };
        if let Some(sinks) = sinks {
            gputrace_frameworks::exit_call(sinks, thread.id, exited, result);
        }

        let mut state = self.state();
        if thread.is_virtual {
            state.virtual_now = state.virtual_now.max(Some(exited));
        }
        if let Some(truth) = &mut state.truth {
            truth.add(on_thread(thread, Category::Api, call.name, (entered, exited), Some(id)));
        }
    }

    pub(crate) fn enqueue(
        &self,
        thread: &HostThread,
        queue: Queue,
        id: u64,
        launched: Timestamp,
        ops: &Ops<'_>,
    ) -> ExpectedOps {
        let (category, kind, shown) = match ops.kind {
            OpKind::Kernel(_) => (Category::Kernel, ActivityKind::Kernel, String::from_utf8_lossy(ops.name)),
            OpKind::Graph => {
                (Category::Graph, ActivityKind::Kernel, format!("Graph {}", ops.graph.unwrap_or(0)).into())
            }
            OpKind::Memcpy(copy) => {
                (Category::Memcpy, ActivityKind::Memcpy, format!("Memcpy {}", copy.direction.name()).into())
            }
            OpKind::Memset { .. } => (Category::Memset, ActivityKind::Memset, "Memset".into()),
        };
        let state = &mut *self.state();
        let is_wanted = state.level >= Level::Sampled && self.sinks_if(|config| config.kinds.contains(kind)).is_some();
        let correlation = self.correlation(id as u32);
        let work = Unsampled::like(ops.kind, ops.graph.map(|graph| GraphNode { graph, node: 0 }));
        let sampling = state.sampling.as_ref().filter(|_| is_wanted && state.level == Level::Sampled && ops.count == 1);
        let choice = sampling.map_or(Choice::ALWAYS, |one| one.choose(ops.name, ops.kind, work, correlation, launched));
        let name = state.devices.intern(ops.name);
        for node in 0..ops.count {
            let (start, end) = state.devices.schedule(queue, launched, ops.duration_ns);
            if let Some(sampling) = state.sampling.as_mut().filter(|_| is_wanted) {
                sampling.add(queue, correlation, (start, end), choice);
            }
            if let Some(weight) = choice.weight.filter(|_| is_wanted) {
                let graph = ops.graph.map(|graph| GraphNode { graph, node });
                let counters = match &mut state.counters {
                    Some(counters) if category == Category::Kernel => {
                        counters.measure(ops.name, queue.device, (start, end), graph.is_some())
                    }
                    _ => None,
                };
                state.devices.submit(Record {
                    counters,
                    name: name.clone(),
                    kind: ops.kind,
                    queue,
                    start,
                    end,
                    correlation: id as u32,
                    graph,
                    weight,
                });
            }
            if let Some(truth) = &mut state.truth {
                let op = Expected {
                    track: ExpectedTrack::Stream(queue),
                    start,
                    end: Some(end),
                    category,
                    name: shown.to_string(),
                    correlation: Some(id),
                };
                truth.add_op(thread.id, launched, op);
            }
        }
        match choice.weight {
            Some(_) => ExpectedOps::Exactly(if is_wanted { ops.count } else { 0 }),
            None => ExpectedOps::Unsampled(work),
        }
    }

    pub(crate) fn wait_until_idle(&self, thread: &mut HostThread) {
        let idle_at = self.state().devices.idle_at();
        if thread.is_virtual && idle_at != NEVER {
            thread.now = thread.now.max(idle_at);
        }
        while !thread.is_virtual && self.clock.now() < idle_at {
            std::thread::sleep(Duration::from_nanos(idle_at.since(self.clock.now())));
        }
    }
}

fn on_thread(
    thread: &HostThread,
    category: Category,
    name: &[u8],
    (start, end): (Timestamp, Timestamp),
    correlation: Option<u64>,
) -> Expected {
    let name = String::from_utf8_lossy(name).into();
    Expected { track: ExpectedTrack::Thread(thread.id), start, end: Some(end), category, name, correlation }
}
