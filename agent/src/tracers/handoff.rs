//! A watched process's two tracers for one GPU: the one that samples, and one that is loaded for the first full window.
//!
//! At a window's edges both are on for a moment, so that no launch goes unseen. The sampling one stands in front of the
//! driver, and decides whose each call is. The full one stays on until the calls that were left to it have returned.

use std::time::Instant;

use gputrace_backend_cuda::level_for_left_calls;
use gputrace_core::{
    ActivityKind, Backlog, Config, CorrelationSpace, Error, Event, GpuTracer, Level, Notice, Result, Sinks,
};

use super::LONGEST_LAUNCH;
use super::behind::{Behind, Load};

/// Between those of the backends and that of the plugins.
const FULL_SPACE: CorrelationSpace = CorrelationSpace(CorrelationSpace::PLUGINS.0 - 1);

pub struct Handoff {
    sampling: Box<dyn GpuTracer>,
    load: Load,
    full: Option<Behind>,
    /// When the sampling tracer last took over, unless a window has opened since.
    closed_at: Option<Instant>,
    /// For the full tracer, until loading it has been tried.
    unused: Option<(Config, Sinks)>,
    /// A level that came on the thread that starts the driver, where nothing can be loaded.
    postponed: Option<Level>,
    has_been_polled: bool,
}

impl Handoff {
    pub fn new(sampling: Box<dyn GpuTracer>, load: Load) -> Self {
        Self { sampling, load, full: None, closed_at: None, unused: None, postponed: None, has_been_polled: false }
    }

    fn load_full(&mut self) {
        let Some((config, sinks)) = self.unused.take() else { return };
        match Behind::load(self.load, &config, sinks.clone()) {
            Ok(full) => self.full = Some(full),
            Err(Error { problem, remedy, .. }) => {
                let problem = format!("the window has only samples, like the rest of the run: {problem}");
                sinks.notify(Notice::warning(Error::new(problem, remedy)));
            }
        }
    }

    fn lower_full(&mut self) -> Result<()> {
        let (Some(full), Some(closed_at)) = (&mut self.full, self.closed_at) else { return Ok(()) };
        let highest = if closed_at.elapsed() < LONGEST_LAUNCH { Level::Full } else { Level::Launches };
        full.lower(level_for_left_calls().min(highest))
    }

    fn both(&mut self, mut act: impl FnMut(&mut dyn GpuTracer) -> Result<()>) -> Result<()> {
        let of_full = self.full.as_mut().map_or(Ok(()), |full| act(&mut *full.tracer));
        act(&mut *self.sampling).and(of_full)
    }
}

impl GpuTracer for Handoff {
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<()> {
        let mut for_full = Config { sampling: None, ..config.clone() };
        // It would be a sum with its first terms missing.
        for_full.kinds.0.remove(&ActivityKind::Memory);
        let mut own_sinks = sinks.clone();
        own_sinks.correlations = FULL_SPACE;
        self.unused = Some((for_full, own_sinks));
        self.sampling.start(config, sinks)
    }

    fn set_level(&mut self, level: Level) -> Result<()> {
        if !self.has_been_polled {
            self.postponed = Some(level);
            return Ok(());
        }
        if level < Level::Full {
            self.sampling.set_level(level)?;
            self.closed_at = Some(Instant::now());
            return self.lower_full();
        }
        self.closed_at = None;
        match &mut self.full {
            Some(full) => full.raise()?,
            None => self.load_full(),
        }
        if self.full.is_some() { self.sampling.set_level(Level::Off) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.both(|tracer| tracer.flush())
    }

    fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        self.has_been_polled = true;
        if let Some(level) = self.postponed.take() {
            self.set_level(level)?;
        }
        self.lower_full()?;
        let backlog = self.sampling.poll(out)?;
        let Some(full) = &mut self.full else { return Ok(backlog) };
        Ok(super::together(backlog, full.poll(out)?))
    }

    fn synchronize(&mut self) -> Result<()> {
        self.both(|tracer| tracer.synchronize())
    }

    fn stop(&mut self, deadline: Instant) -> Result<()> {
        self.closed_at = None;
        self.both(|tracer| tracer.stop(deadline))
    }
}
