//! The full tracer of a watched process. It stands behind the sampling one, and reports only the calls left to it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gputrace_backend_cuda::{Claim, claim};
use gputrace_core::{
    ApiCall, ApiReturn, Backlog, CaptureId, Config, CorrelationId, DriverHook, Event, ExpectedOps, GpuTracer, Level,
    Result, Sinks, ThreadId, Timestamp,
};
use gputrace_process::guest::lock;

/// Starts the full tracer in a process that has long been using its GPU.
pub type Load = fn(&Config, Sinks) -> Result<Box<dyn GpuTracer>>;

pub struct Behind {
    pub tracer: Box<dyn GpuTracer>,
    level: Level,
    hook: Arc<Hook>,
    /// The first and last call that was passed on, for each earlier window. Their work may still be to come.
    earlier: Vec<RangeInclusive<u64>>,
}

impl Behind {
    /// It is then at [`Level::Full`].
    pub fn load(load: Load, config: &Config, mut sinks: Sinks) -> Result<Self> {
        let hook = Arc::new(Hook {
            inner: sinks.hook.clone(),
            is_timing: AtomicBool::new(true),
            first: AtomicU64::new(u64::MAX),
            last: AtomicU64::new(0),
            passed_over: Mutex::default(),
        });
        sinks.wrap_hook(|_| hook.clone());
        Ok(Self { tracer: load(config, sinks)?, level: Level::Full, hook, earlier: Vec::new() })
    }

    /// This and [`Self::lower`] take two steps, so that all its work has a call that it has seen.
    pub fn raise(&mut self) -> Result<()> {
        if self.level < Level::Full {
            self.hook.first.store(u64::MAX, Relaxed);
            self.hook.last.store(0, Relaxed);
            self.hook.is_timing.store(true, Relaxed);
            self.step_to(Level::Launches)?;
            self.step_to(Level::Full)?;
        }
        Ok(())
    }

    pub fn lower(&mut self, level: Level) -> Result<()> {
        if level < Level::Full && self.level == Level::Full {
            let stepped = self.step_to(Level::Launches);
            self.end_window();
            stepped?;
        }
        if level < self.level { self.step_to(level) } else { Ok(()) }
    }

    pub fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        let Self { tracer, hook, earlier, .. } = self;
        let is_own = |launch: CorrelationId| {
            // Work can be timed though its call was not seen, if that began as the tracer came on.
            let is_in_a_window =
                launch.0 >= hook.first.load(Relaxed) && hook.is_timing.load(Relaxed) || holds(earlier, launch);
            launch.is_none() || is_in_a_window && !lock(&hook.passed_over).contains(&launch)
        };
        tracer.poll(&mut |event| match event {
            Event::Op(op) if !is_own(op.correlation) => {}
            _ => out(event),
        })
    }

    fn step_to(&mut self, level: Level) -> Result<()> {
        self.level = level;
        self.tracer.set_level(level)
    }

    fn end_window(&mut self) {
        self.hook.is_timing.store(false, Relaxed);
        self.earlier.push(self.hook.first.load(Relaxed)..=self.hook.last.load(Relaxed));
        let mut passed_over = lock(&self.hook.passed_over);
        passed_over.retain(|&launch| holds(&self.earlier, launch));
        passed_over.shrink_to_fit();
    }
}

fn holds(windows: &[RangeInclusive<u64>], launch: CorrelationId) -> bool {
    windows.iter().rev().any(|calls| calls.contains(&launch.0))
}

struct Hook {
    inner: Arc<dyn DriverHook>,
    is_timing: AtomicBool,
    /// Of the calls that were passed on in this window.
    first: AtomicU64,
    last: AtomicU64,
    /// Locked by the program's threads only while both tracers are timing.
    passed_over: Mutex<HashSet<CorrelationId>>,
}

impl DriverHook for Hook {
    fn enter(&self, thread: ThreadId, at: Timestamp, call: &ApiCall<'_>) {
        if claim() == Claim::Logged {
            if call.class.enqueues() && self.is_timing.load(Relaxed) {
                lock(&self.passed_over).insert(call.correlation);
            }
            return;
        }
        if call.correlation.0 < self.first.load(Relaxed) {
            self.first.fetch_min(call.correlation.0, Relaxed);
        }
        self.last.fetch_max(call.correlation.0, Relaxed);
        self.inner.enter(thread, at, call);
    }

    fn exit(&self, thread: ThreadId, at: Timestamp, result: &ApiReturn<'_>) {
        match claim() {
            Claim::Logged => {}
            // It was held up until the window had ended, so neither tracer has its work, and that must show.
            Claim::LeftLaunch if result.work == ExpectedOps::AtLeast(0) && !self.is_timing.load(Relaxed) => {
                self.inner.exit(thread, at, &ApiReturn { work: ExpectedOps::AtLeast(1), ..*result });
            }
            Claim::LeftLaunch | Claim::None => self.inner.exit(thread, at, result),
        }
    }

    fn captured(&self, thread: ThreadId, at: Timestamp, id: CaptureId) {
        self.inner.captured(thread, at, id);
    }
}
