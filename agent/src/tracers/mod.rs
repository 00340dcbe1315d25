//! The one owner of all the process's tracers. Their failures become notices.

#[cfg(feature = "cuda")]
mod behind;
#[cfg(feature = "cuda")]
mod handoff;
mod plugins;

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use gputrace_core::{Backlog, Config, CorrelationSpace, Error, Event, GpuTracer, Level, Notice, Result, Sinks};
use gputrace_process::guest::lock;
use gputrace_writer::Inbox;

#[cfg(feature = "cuda")]
pub use handoff::Handoff;
use plugins::Plugins;

/// How long the tracers go on timing after a window, for one of its launches that has not returned. After that the call is
/// still followed, and its work is counted as lost unless the vendor had already made its record.
pub const LONGEST_LAUNCH: Duration = Duration::from_secs(10);

/// The longest that a thread of the program waits for the writer thread to let go of the tracers.
const PATIENCE: Duration = Duration::from_millis(200);
/// But it waits until a change of level has taken this long, since a vendor may wait for the GPU in one.
const LONGEST_SWITCH: Duration = Duration::from_secs(5);

pub struct Tracers {
    /// The writer thread holds it while it calls them, and never while it writes to the disk.
    running: Mutex<Vec<Box<dyn GpuTracer>>>,
    /// Taken after `running`, and never held while those are called. The thread that starts a tracer takes only this.
    arrivals: Mutex<Arrivals>,
    /// The backends so far. Each one's index is its correlation space.
    backends: Mutex<Vec<&'static str>>,
    /// For the writer thread alone.
    plugins: Mutex<Plugins>,
    inbox: Arc<Inbox>,
}

struct Arrivals {
    /// Started, and not yet called by the writer thread.
    tracers: Vec<Box<dyn GpuTracer>>,
    /// That of these, and that which the running ones have or are being given.
    level: Level,
    switching_since: Option<Instant>,
}

impl Tracers {
    pub fn new(inbox: Arc<Inbox>) -> Self {
        Self {
            running: Mutex::default(),
            arrivals: Mutex::new(Arrivals { tracers: Vec::new(), level: Level::Full, switching_since: None }),
            backends: Mutex::default(),
            plugins: Mutex::new(Plugins::new(inbox.clone())),
            inbox,
        }
    }

    pub fn start(&self, backend: &'static str, mut tracer: Box<dyn GpuTracer>, config: &Config, mut sinks: Sinks) {
        sinks.correlations = self.space_of(backend);
        if let Err(Error { problem, remedy, .. }) = tracer.start(config, sinks) {
            return self.fail(Error::new(format!("GPU work is not traced: {problem}"), remedy));
        }
        let mut arrivals = lock(&self.arrivals);
        if arrivals.level != config.first_level() {
            self.check(tracer.set_level(arrivals.level));
        }
        arrivals.tracers.push(tracer);
    }

    /// Whether a launch that is made now is sure to be timed.
    pub fn are_timing(&self) -> bool {
        let arrivals = lock(&self.arrivals);
        arrivals.level == Level::Full && arrivals.switching_since.is_none()
    }

    /// For the writer thread, or before there is one. If the level changes, `on_begun` runs once
    /// [`Self::are_timing`] is false, and before any tracer is called.
    pub fn set_level(&self, level: Level, on_begun: impl FnOnce()) {
        self.switch(lock(&self.running), level, on_begun);
    }

    /// For a thread of the program. Returns false if the tracers could not be had in time.
    pub fn try_timing(&self) -> bool {
        let switch_ends = lock(&self.arrivals).switching_since.map(|since| since + LONGEST_SWITCH);
        let soonest = Instant::now() + PATIENCE;
        let deadline = switch_ends.map_or(soonest, |ends| ends.max(soonest));
        loop {
            match self.running.try_lock() {
                Ok(running) => break self.switch(running, Level::Full, || {}),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(20));
                }
                Err(_) => return false,
            }
        }
        true
    }

    fn switch(&self, mut running: MutexGuard<'_, Vec<Box<dyn GpuTracer>>>, level: Level, on_begun: impl FnOnce()) {
        let mut arrivals = lock(&self.arrivals);
        if arrivals.level == level {
            return;
        }
        running.append(&mut arrivals.tracers);
        arrivals.level = level;
        arrivals.switching_since = Some(Instant::now());
        drop(arrivals);
        on_begun();
        for tracer in running.iter_mut() {
            self.check(tracer.set_level(level));
        }
        lock(&self.arrivals).switching_since = None;
    }

    /// For the writer thread. It leaves out the plugins.
    pub fn for_each(&self, mut act: impl FnMut(&mut dyn GpuTracer) -> Result<()>) {
        for tracer in self.all().iter_mut() {
            self.check(act(&mut **tracer));
        }
    }

    /// For the writer thread. Returns the backlog of all of them together.
    pub fn poll(&self, out: &mut dyn FnMut(&Event<'_>)) -> Backlog {
        let mut backlog = Backlog::Empty;
        self.for_each(|tracer| {
            backlog = together(backlog, tracer.poll(out)?);
            Ok(())
        });
        self.plugins().poll(out);
        backlog
    }

    pub fn plugins(&self) -> MutexGuard<'_, Plugins> {
        lock(&self.plugins)
    }

    /// Drops them on the calling thread, which lets each detach from its vendor.
    pub fn detach(&self) {
        let tracers = std::mem::take(&mut *self.all());
        drop(tracers);
        self.plugins().clear();
    }

    pub fn fail(&self, error: Error) {
        self.inbox.notify(Notice::failure(error));
    }

    fn check(&self, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error);
        }
    }

    fn all(&self) -> MutexGuard<'_, Vec<Box<dyn GpuTracer>>> {
        let mut running = lock(&self.running);
        running.append(&mut lock(&self.arrivals).tracers);
        running
    }

    fn space_of(&self, backend: &'static str) -> CorrelationSpace {
        let mut backends = lock(&self.backends);
        let index = backends.iter().position(|&known| known == backend).unwrap_or_else(|| {
            backends.push(backend);
            backends.len() - 1
        });
        CorrelationSpace(index as u16)
    }
}

fn together(a: Backlog, b: Backlog) -> Backlog {
    match (a, b) {
        (Backlog::Ready, _) | (_, Backlog::Ready) => Backlog::Ready,
        (Backlog::Empty, other) | (other, Backlog::Empty) => other,
        (Backlog::Held { finished_since: a }, Backlog::Held { finished_since: b }) => {
            Backlog::Held { finished_since: a.into_iter().chain(b).min() }
        }
    }
}

#[cfg(test)]
mod tests {
    use gputrace_core::Timestamp;

    use super::*;

    #[test]
    fn one_tracers_backlog_is_not_hidden_by_anothers() {
        let held = |since: Option<u64>| Backlog::Held { finished_since: since.map(Timestamp) };
        let ascending = [Backlog::Empty, held(None), held(Some(9)), held(Some(3)), Backlog::Ready];
        for (index, &stronger) in ascending.iter().enumerate() {
            for &weaker in &ascending[..=index] {
                assert_eq!([together(weaker, stronger), together(stronger, weaker)], [stronger; 2]);
            }
        }
    }
}
