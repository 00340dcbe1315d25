//! What every part of the backend reads: the runtime's functions, its GPUs and its clock, and where records go.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gputrace_core::{ActivityKind, Config, CorrelationId, Error, Level, Notice, ProcessKey, Sampler, Sinks};

use crate::clock::SystemClock;
use crate::gpus::{self, Gpu};
use crate::hsa::api::Hsa;
use crate::hsa::sys::Handle;
use crate::state::TracingState;

/// The HSA runtime from one `hsa_init` to its shutdown. A program may start it again, and then there is a new one.
pub struct Runtime {
    hsa: Hsa,
    gpus: Vec<Gpu>,
    clock: SystemClock,
    config: Config,
    sinks: Sinks,
    state: TracingState,
    sampler: Option<Sampler>,
}

impl Runtime {
    pub fn new(hsa: Hsa, config: Config, sinks: Sinks) -> Self {
        let clock = SystemClock::new(&hsa, &sinks.clock);
        let gpus = gpus::find(&hsa);
        let state = TracingState::started(config.first_level());
        let sampler = config.sampling.map(|sampling| Sampler::new(sampling, ProcessKey::random().0));
        Self { hsa, gpus, clock, config, sinks, state, sampler }
    }

    /// The functions as they were before our hooks.
    #[inline]
    pub fn hsa(&self) -> &Hsa {
        &self.hsa
    }

    /// In the runtime's order.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    pub fn gpu(&self, agent: Handle) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.agent == agent)
    }

    #[inline]
    pub fn clock(&self) -> &SystemClock {
        &self.clock
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub fn sinks(&self) -> &Sinks {
        &self.sinks
    }

    #[inline]
    pub fn state(&self) -> &TracingState {
        &self.state
    }

    /// Whether work of this kind that is launched now gets GPU times, unless the sampler passes over it.
    #[inline]
    pub fn times(&self, kind: ActivityKind) -> bool {
        self.state.reaches(Level::Sampled) && self.config.kinds.contains(kind)
    }

    /// `None` while every launch is timed.
    #[inline]
    pub fn sampler(&self) -> Option<&Sampler> {
        self.sampler.as_ref().filter(|_| !self.state.reaches(Level::Full))
    }

    #[inline]
    pub fn next_correlation(&self) -> CorrelationId {
        // One count for the process, so that no id comes twice if the runtime is started again.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.sinks.correlations.id(NEXT.fetch_add(1, Relaxed))
    }

    pub fn warn(&self, problem: impl Display, remedy: &str) {
        self.sinks.notify(Notice::warning(Error::new(problem, remedy)));
    }

    /// Unlike a warning, it makes the trace incomplete.
    pub fn fail(&self, problem: impl Display, remedy: &str) {
        self.sinks.notify(Notice::failure(Error::new(problem, remedy)));
    }
}
