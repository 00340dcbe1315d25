//! The writer's side. It never calls the driver, which may be stuck just when the writer has a hang to report.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use gputrace_core::{
    Backlog, Config, Error, Event, GpuOp, GpuTracer, GraphNode, Level, Notice, Queue, Result, Sinks, Timestamp,
    sample_weight, timer_error,
};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::{self, lock};

use crate::api::{Api, unusable};
use crate::harvest::Found;
use crate::stream::Work;
use crate::thread::Thread;
use crate::watcher::Watcher;
use crate::{devices, wrappers};

/// How long a flush waits for the harvest.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct CudaTracer(Option<Running>);

struct Running {
    watcher: &'static Watcher,
    /// To the thread that reads the events, and back. It ends when these go.
    requests: Sender<Request>,
    answers: Receiver<()>,
    /// Since when a request has had no answer.
    asked_at: Option<Timestamp>,
    /// Everything that had finished by then has been found.
    harvested_at: Timestamp,
    has_warned: bool,
}

enum Request {
    Harvest,
    Synchronize,
}

impl CudaTracer {
    fn running(&mut self) -> Result<&mut Running> {
        self.0.as_mut().ok_or_else(|| Error::new("the CUDA tracer is not running", "Call `start` first."))
    }
}

impl GpuTracer for CudaTracer {
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<()> {
        let api = Api::loaded()?;
        let driver = Driver::loaded().ok_or_else(|| unusable("it lacks the functions for graphs".into()))?;
        sinks.collector.record(&Event::Library(&devices::describe_driver(&driver)));
        let harvested_at = sinks.clock.now();
        let watcher = Watcher::install(api, driver, config.sampling.unwrap_or_default(), sinks);
        let (requests, requested) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        guest::spawn("gputrace-events", move || serve(watcher, &requested, &answer))
            .map_err(|error| Error::new(format!("cannot start a thread: {error}"), "Raise `ulimit -u`."))?;
        watcher.set_level(Level::Sampled);
        self.0 = Some(Running { watcher, requests, answers, asked_at: None, harvested_at, has_warned: false });
        Ok(())
    }

    /// It cannot time everything, so it samples at [`Level::Full`] too.
    fn set_level(&mut self, level: Level) -> Result<()> {
        self.running()?.watcher.set_level(level);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let running = self.running()?;
        running.ask(Request::Harvest, PATIENCE);
        if wrappers::has_left_some_out() && !std::mem::replace(&mut running.has_warned, true) {
            running.watcher.sinks.notify(Notice::failure(Error::new(
                "some of the program's CUDA calls are not seen: they are of a newer CUDA, or other tools wrap them",
                "Use a newer gputrace, or `gputrace record`.",
            )));
        }
        Ok(())
    }

    fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        let running = self.running()?;
        running.await_answer(Duration::ZERO);
        let found = std::mem::take(&mut *lock(&running.watcher.found));
        for found in found {
            match found {
                Found::Work(queue, work, time) => running.deliver(queue, &work, time, out),
                Found::Progress(progress) => out(&Event::Progress(progress)),
            }
        }
        Ok(match running.asked_at {
            None => Backlog::Empty,
            Some(_) => Backlog::Held { finished_since: Some(running.harvested_at) },
        })
    }

    fn synchronize(&mut self) -> Result<()> {
        self.running()?.ask(Request::Synchronize, Duration::from_secs(60));
        Ok(())
    }

    fn stop(&mut self, deadline: Instant) -> Result<()> {
        let running = self.running()?;
        running.watcher.set_level(Level::Off);
        running.await_answer(deadline.saturating_duration_since(Instant::now()));
        running.ask(Request::Harvest, deadline.saturating_duration_since(Instant::now()));
        Ok(())
    }
}

impl Running {
    /// It asks nothing while an earlier request is open.
    fn ask(&mut self, request: Request, patience: Duration) {
        self.await_answer(Duration::ZERO);
        if self.asked_at.is_none() {
            self.asked_at = Some(self.watcher.sinks.clock.now());
            let _ = self.requests.send(request);
            self.await_answer(patience);
        }
    }

    fn await_answer(&mut self, patience: Duration) {
        if let Some(asked_at) = self.asked_at
            && self.answers.recv_timeout(patience) != Err(RecvTimeoutError::Timeout)
        {
            self.harvested_at = asked_at;
            self.asked_at = None;
        }
    }

    fn deliver(
        &self,
        queue: Queue,
        work: &Work,
        time: Option<(Timestamp, Timestamp)>,
        out: &mut dyn FnMut(&Event<'_>),
    ) {
        if let Some(duration_ns) = time.map(|(start, end)| end.since(start)) {
            if let Some((key, weight)) = work.chosen
                && self.watcher.sampler.observe(key, weight, duration_ns)
            {
                self.watcher.registry.invalidate_sites();
            }
            if let Some(graph) = &work.graph {
                graph.note_duration(duration_ns);
            }
        }
        out(&Event::Op(GpuOp {
            name: work.name.as_ref().map_or(b"", |name| name.bytes()),
            kind: work.kind,
            queue,
            time,
            correlation: work.correlation,
            graph: work.graph.as_ref().map(|graph| GraphNode { graph: graph.number, node: 0 }),
            counters: None,
            args: &[
                sample_weight(work.chosen.map_or(1, |(_, weight)| weight)),
                timer_error(work.error_ns(time.map_or(0, |(start, end)| end.since(start)))),
            ],
        }));
    }
}

impl Drop for Running {
    /// With nobody to read them, no more events may be queued.
    fn drop(&mut self) {
        self.watcher.set_level(Level::Off);
    }
}

fn serve(watcher: &Watcher, requests: &Receiver<Request>, answers: &Sender<()>) {
    // So that its own calls go straight to the driver.
    let _inside = Thread::enter();
    for request in requests {
        guest::entry((), || match request {
            Request::Harvest => watcher.harvester().harvest_all(),
            Request::Synchronize => watcher.harvester().synchronize_all(),
        });
        let _ = answers.send(());
    }
}
