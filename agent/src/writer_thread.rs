//! The thread on which the [`Recorder`] runs, and how other threads talk to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Thread;
use std::time::{Duration, Instant};

use gputrace_core::{Ending, Error};
use gputrace_process::guest;
use gputrace_run_folder::spools::OwnSpool;

use crate::recorder::Recorder;
use crate::tracing::Tracing;

/// However long the flush period, host events are written and a stop is noticed this soon.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

type Request = Box<dyn FnOnce(&mut Recorder) + Send>;

/// It exists before the thread does, because the collector needs it.
#[derive(Default)]
pub struct Signals {
    thread: OnceLock<Thread>,
    exiting: AtomicBool,
    finished: AtomicBool,
    /// How often it has been asked to settle, and how many of those requests it has met.
    settles_asked: AtomicU64,
    settles_done: AtomicU64,
}

impl Signals {
    pub fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

pub struct WriterThread {
    signals: Arc<Signals>,
    requests: mpsc::Sender<Request>,
}

impl WriterThread {
    /// It never waits for the new thread: the caller may hold the dynamic loader's lock, which that thread needs.
    pub fn spawn(
        signals: Arc<Signals>,
        tracing: Tracing,
        spool: &'static OwnSpool,
        make_recorder: impl FnOnce(Tracing) -> Recorder + Send + 'static,
    ) -> std::io::Result<Self> {
        let (requests, requested) = mpsc::channel();
        let own_signals = signals.clone();
        let thread = guest::spawn("gputrace", move || {
            // Not `guest::entry`: this thread must still finish the trace after another has panicked.
            let recorded = catch_unwind(AssertUnwindSafe(|| {
                let mut recorder = make_recorder(tracing.clone());
                let ending = run(&mut recorder, &tracing, &own_signals, &requested);
                recorder.finish(ending, || tracing.sinks.clock.now())
            }));
            // After the end marker, in case it goes wrong. After a panic too, so that no queue waits for a tracer.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                tracing.collector.gate.end();
                tracing.tracers.detach();
            }));
            if matches!(recorded, Ok(Ok(_))) {
                spool.unlink();
            }
            own_signals.finished.store(true, Release);
        })?;
        let _ = signals.thread.set(thread.thread().clone());
        Ok(Self { signals, requests })
    }

    /// Runs `request` between two rounds. `None` if the tracing has ended.
    pub fn ask<T: Send + 'static>(&self, request: impl FnOnce(&mut Recorder) -> T + Send + 'static) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.requests.send(Box::new(move |recorder| drop(answer.send(request(recorder))))).ok()?;
        self.signals.wake();
        answered.recv().ok()
    }

    pub fn is_current(&self) -> bool {
        self.signals.thread.get().is_some_and(|thread| thread.id() == std::thread::current().id())
    }

    pub fn has_finished(&self) -> bool {
        self.signals.finished.load(Acquire)
    }

    /// Has it finish the trace, and waits for at most `patience`. Safe in a signal handler.
    pub fn finish(&self, patience: Duration) {
        self.signals.exiting.store(true, Release);
        self.wait(patience, || false);
    }

    /// Has it write the work launched so far, and returns whether it did within `patience`. Safe in a signal handler.
    pub fn settle(&self, patience: Duration) -> bool {
        let number = self.signals.settles_asked.fetch_add(1, Release) + 1;
        let is_done = || self.signals.settles_done.load(Acquire) >= number;
        self.wait(patience, is_done);
        is_done()
    }

    fn wait(&self, patience: Duration, is_done: impl Fn() -> bool) {
        self.signals.wake();
        let deadline = Instant::now() + patience;
        while !is_done() && !self.has_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Makes rounds until the tracing should end, and returns why.
fn run(recorder: &mut Recorder, tracing: &Tracing, signals: &Signals, requested: &mpsc::Receiver<Request>) -> Ending {
    let clock = tracing.sinks.clock;
    let flush_period = tracing.config.flush_period;
    let mut flush_due = Instant::now() + flush_period;
    let mut readings_due = Instant::now();
    loop {
        let exiting = signals.exiting.load(Acquire);
        if guest::panicked() {
            let remedy = "Please report it with the program's stderr.";
            tracing.tracers.fail(Error::new("tracing stopped after an internal error", remedy));
            return Ending::Stopped;
        } else if exiting {
            return Ending::Exited;
        } else if recorder.control_block().end_requested.load(Relaxed) {
            return Ending::Stopped;
        }
        tracing.torch.look_again();
        let settles_asked = signals.settles_asked.load(Acquire);
        if settles_asked > signals.settles_done.load(Relaxed) {
            recorder.settle(|| clock.now());
            signals.settles_done.store(settles_asked, Release);
        }
        for request in requested.try_iter() {
            request(recorder);
        }
        if Instant::now() >= flush_due || recorder.control_block().flush_requested.swap(false, Relaxed) {
            flush_due = Instant::now() + flush_period;
            recorder.flush(clock.now());
        } else if flush_period > LONGEST_SLEEP && Instant::now() >= readings_due {
            // The allocator's readings would pile up, and those after a pause would be dated before it.
            readings_due = Instant::now() + LONGEST_SLEEP;
            tracing.torch.flush();
        }
        let has_more = recorder.round(clock.now());
        if !has_more {
            let mut sleep = flush_due.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP);
            if let Some(due) = recorder.due() {
                sleep = sleep.min(Duration::from_nanos(due.since(clock.now())));
            }
            std::thread::park_timeout(sleep);
        }
    }
}
