//! A watched process's two tracers for one GPU: the one that samples, and one that is loaded for the first full window.
//!
//! At a window's edges both are on for a moment, so that no launch goes unseen. The sampling one stands in front of the
//! driver and the full one behind it. So the full one passes over a call that the other is logging, and over its work.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gputrace_core::{
    ActivityKind, ApiCall, ApiReturn, Backlog, CaptureId, Config, CorrelationId, CorrelationSpace, DriverHook, Error,
    Event, GpuTracer, Level, Notice, Result, Sinks, ThreadId, Timestamp,
};
use gputrace_process::guest::lock;

/// Between those of the backends and that of the plugins.
const FULL_SPACE: CorrelationSpace = CorrelationSpace(CorrelationSpace::PLUGINS.0 - 1);

/// Whether the calling thread is in a call that the sampling tracer logs.
pub type IsLogged = fn() -> bool;
/// Starts the full tracer in a process that has long been using its GPU.
pub type Load = fn(&Config, Sinks) -> Result<Box<dyn GpuTracer>>;

pub struct Handoff {
    sampling: Box<dyn GpuTracer>,
    is_logged: IsLogged,
    load: Load,
    full: Option<(Box<dyn GpuTracer>, Arc<FullHook>)>,
    /// For the full tracer, until loading it has been tried.
    unused: Option<(Config, Sinks)>,
    /// A level that came on the thread that starts the driver, where nothing can be loaded.
    postponed: Option<Level>,
    has_been_polled: bool,
}

impl Handoff {
    pub fn new(sampling: Box<dyn GpuTracer>, is_logged: IsLogged, load: Load) -> Self {
        Self { sampling, is_logged, load, full: None, unused: None, postponed: None, has_been_polled: false }
    }

    fn load_full(&mut self) {
        let Some((config, mut sinks)) = self.unused.take() else { return };
        let hook = Arc::new(FullHook {
            inner: sinks.hook.clone(),
            is_logged: self.is_logged,
            first: AtomicU64::new(u64::MAX),
            passed_over: Mutex::default(),
        });
        sinks.wrap_hook(|_| hook.clone());
        match (self.load)(&config, sinks.clone()) {
            Ok(tracer) => self.full = Some((tracer, hook)),
            Err(Error { problem, remedy, .. }) => {
                let problem = format!("the window has only samples, like the rest of the run: {problem}");
                sinks.notify(Notice::warning(Error::new(problem, remedy)));
            }
        }
    }

    fn both(&mut self, mut act: impl FnMut(&mut dyn GpuTracer) -> Result<()>) -> Result<()> {
        let of_full = self.full.as_mut().map_or(Ok(()), |(full, _)| act(&mut **full));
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
            // In two steps, so that all its work has a call that it has seen.
            let Some((full, _)) = &mut self.full else { return Ok(()) };
            return full.set_level(Level::Launches).and_then(|()| full.set_level(Level::Off));
        }
        match &mut self.full {
            Some((full, hook)) => {
                lock(&hook.passed_over).clear();
                full.set_level(Level::Launches)?;
                full.set_level(Level::Full)?;
            }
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
        let backlog = self.sampling.poll(out)?;
        let Some((full, hook)) = &mut self.full else { return Ok(backlog) };
        let of_full = full.poll(&mut |event| match event {
            Event::Op(op) if hook.has_passed_over(op.correlation) => {}
            _ => out(event),
        })?;
        Ok(super::together(backlog, of_full))
    }

    fn synchronize(&mut self) -> Result<()> {
        self.both(|tracer| tracer.synchronize())
    }

    fn stop(&mut self, deadline: Instant) -> Result<()> {
        self.both(|tracer| tracer.stop(deadline))
    }
}

struct FullHook {
    inner: Arc<dyn DriverHook>,
    is_logged: IsLogged,
    /// The first call that was passed on. Work can be timed before its calls are seen, as the tracer starts.
    first: AtomicU64,
    /// Locked by the program's threads only while both tracers are on.
    passed_over: Mutex<HashSet<CorrelationId>>,
}

impl FullHook {
    fn has_passed_over(&self, launch: CorrelationId) -> bool {
        !launch.is_none() && launch.0 < self.first.load(Relaxed) || lock(&self.passed_over).contains(&launch)
    }
}

impl DriverHook for FullHook {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        if (self.is_logged)() {
            if call.class.enqueues() {
                lock(&self.passed_over).insert(call.correlation);
            }
            return;
        }
        if call.correlation.0 < self.first.load(Relaxed) {
            self.first.fetch_min(call.correlation.0, Relaxed);
        }
        self.inner.enter(thread, at, call);
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        if !(self.is_logged)() {
            self.inner.exit(thread, at, result);
        }
    }

    fn captured(&self, thread: ThreadId, at: Timestamp, id: CaptureId) {
        self.inner.captured(thread, at, id);
    }
}
