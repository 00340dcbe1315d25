//! The parts of a process's tracing that the program's threads reach, and how they are wired.
//!
//! Ownership points one way: from here to the tracers, from those to the collector, and from that to the spool and the
//! inbox. The collector's gate switches the tracers, but does not keep them alive.

use std::sync::Arc;

use gputrace_core::spool::{Producer, Spool};
use gputrace_core::{CallLog, Clock, Config, Control, GpuTracer, Sinks};
use gputrace_frameworks::torch::Follower;
use gputrace_stacks::Capturer;
use gputrace_stacks::host::SampleLog;
use gputrace_writer::Inbox;

use crate::collector::SpoolCollector;
use crate::stack_hook::take_stacks;
use crate::tracers::Tracers;
use crate::windows::Gate;

#[derive(Clone)]
pub struct Tracing {
    pub config: Config,
    pub sinks: Sinks,
    pub(crate) spool: Arc<Spool>,
    pub(crate) collector: Arc<SpoolCollector>,
    pub(crate) tracers: Arc<Tracers>,
    pub(crate) host_samples: Arc<SampleLog>,
    /// `None` without `--stacks`.
    pub(crate) stacks: Option<Capturer>,
    pub(crate) torch: Arc<Follower>,
}

impl Tracing {
    /// `wake` has the [`Recorder`](crate::Recorder) make a round soon.
    pub fn new(spool: Arc<Spool>, config: Config, clock: Clock, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let inbox = Arc::new(Inbox::default());
        let tracers = Arc::new(Tracers::new(inbox.clone()));
        let log = CallLog {
            producer: Producer::new(spool.clone(), wake.clone()),
            presence: config.host_samples.map(|_| Arc::default()),
        };
        let collector = Arc::new(SpoolCollector {
            log: log.clone(),
            gate: Gate::new(&config, clock, spool.clone(), &tracers, wake.clone()),
            inbox,
        });
        let controlled = collector.clone();
        let mut sinks = Sinks::new(collector.clone(), clock, move |message| match message {
            Control::Wake => wake(),
            Control::Profiler { starts } => controlled.gate.profiler(starts),
            Control::StaleNames(since) => controlled.inbox.expect_stale_names(since),
        });
        let stacks = take_stacks(&config, &mut sinks);
        gputrace_frameworks::describe_origins(&config, &mut sinks);
        gputrace_frameworks::nccl::describe_launches(&mut sinks);
        if stacks.is_none() && !config.shapes {
            sinks.plain_log = Some(log);
        }
        let torch = Arc::new(Follower::new(&config, &sinks, stacks.clone()));
        Self { config, sinks, spool, collector, tracers, host_samples: Arc::default(), stacks, torch }
    }

    /// Starts the tracer on the calling thread and hands it to the recorder. A failure becomes a notice.
    /// Tracers of one `backend` share a correlation space.
    pub fn attach(&self, backend: &'static str, tracer: Box<dyn GpuTracer>) {
        self.tracers.start(backend, tracer, &self.config, self.sinks.clone());
        self.torch.look();
        self.sinks.wake();
    }
}
