//! CUPTI's life cycle: what is switched on and off, and in which order.

use std::path::Path;
use std::time::Instant;

use gputrace_core::{Backlog, Config, Error, Event, GpuTracer, Level, Library, Notice, Result, Sinks};
use gputrace_cuda_driver::driver::Driver;

use crate::activity::decode::DecoderState;
use crate::activity::{BufferPool, Flusher, Reader, buffers};
use crate::counters::{CounterJoin, HardwareCounters};
use crate::discovery;
use crate::dispatch::{self, Dispatcher};
use crate::sharing::{self, TracerBuffers};
use crate::subscription::Subscriber;
use crate::sys;

#[derive(Default)]
pub struct CuptiTracer(Option<Running>);

struct Running {
    config: Config,
    subscriber: Subscriber,
    dispatcher: &'static Dispatcher,
    flusher: &'static Flusher,
    reader: Reader,
    /// Only if kernels are measured.
    join: Option<CounterJoin>,
    is_stopped: bool,
}

impl CuptiTracer {
    fn running(&mut self) -> Result<&mut Running> {
        self.0.as_mut().ok_or_else(|| Error::new("the CUPTI tracer is not running", "Call `start` first."))
    }
}

impl GpuTracer for CuptiTracer {
    /// The driver calls this in the middle of `cuInit`, so it makes no CUDA call.
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<()> {
        if Dispatcher::get().is_some() {
            return Err(Error::new("CUPTI has already been started in this process", "Record once in a process."));
        }
        let (_, library) = discovery::load(config.cupti.as_deref())?;
        let sinks = leak(sinks);
        let buffers = TracerBuffers { lend: buffers::lend, take_back: buffers::take_back };
        let (cupti, hub) =
            sharing::share(library.path.as_ref(), sinks, dispatch::callback, dispatch::timestamp, buffers)?;
        let cupti = leak(cupti);
        let subscriber = Subscriber::new(cupti);
        let driver = Driver::loaded().map(leak);
        let flusher = leak(Flusher::new(cupti, sinks));
        let (counters, join) = HardwareCounters::new(config, &library, cupti, driver, sinks, flusher).unzip();
        let dispatcher = Dispatcher::install(config, cupti, driver, sinks, flusher, counters);
        let buffers = BufferPool::install(cupti, sinks);
        let state = DecoderState::new(dispatcher.facts());
        let running = Running {
            config: config.clone(),
            subscriber,
            dispatcher,
            flusher,
            reader: Reader::new(config, cupti, hub, sinks, buffers, dispatcher.recorder().correlations(), state),
            join: join.flatten(),
            is_stopped: false,
        };
        running.announce(&library, sinks);
        // SAFETY: takes a number.
        cupti.check("describe the devices", unsafe { (cupti.enable_kind)(sys::KIND_DEVICE) })?;
        running.switch_on_lasting_callbacks()?;
        dispatcher.kinds().switch_whole_graphs(true)?;
        dispatcher.kinds().start();
        running.switch_calls(true);
        self.0 = Some(running);
        sharing::redirect_profilers();
        Ok(())
    }

    fn set_level(&mut self, level: Level) -> Result<()> {
        self.running()?.set_level(level)
    }

    fn flush(&mut self) -> Result<()> {
        let running = self.running()?;
        running.reader.read_withheld_next();
        running.flusher.flush()?;
        if running.is_stopped { Ok(()) } else { running.dispatcher.kinds().restore_graph_speed() }
    }

    fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        let running = self.running()?;
        running.flusher.flush_if_requested()?;
        let backlog = match &mut running.join {
            None => running.reader.read(out),
            Some(join) => {
                join.catch_up(out);
                running.reader.read(&mut |event| join.pass(event, out))
            }
        };
        if running.is_stopped && !matches!(backlog, Backlog::Ready) {
            if let Some(join) = &mut running.join {
                join.finish(out);
            }
            running.reader.finish();
        }
        Ok(backlog)
    }

    fn synchronize(&mut self) -> Result<()> {
        self.running()?.dispatcher.resources().synchronize_contexts();
        Ok(())
    }

    fn stop(&mut self, deadline: Instant) -> Result<()> {
        let running = self.running()?;
        let kinds = running.dispatcher.kinds();
        if let Some(counters) = running.dispatcher.counters() {
            counters.stop(deadline);
        }
        running.dispatcher.host_functions().finish();
        running.reader.note_final_kinds(kinds);
        running.is_stopped = true;
        // The calls go off last, because the writer knows work from after the end by its call.
        let kinds_off = kinds.switch_wanted(false, true);
        let graphs_off = kinds.switch_whole_graphs(false);
        let level_set = running.set_level(Level::Off);
        let flushed = running.flusher.force_last_flush();
        flushed.and(kinds_off).and(graphs_off).and(level_set)
    }
}

impl Running {
    fn announce(&self, library: &Library, sinks: &Sinks) {
        sinks.collector.record(&Event::Library(library));
        let warn = |problem: String, remedy: &str| sinks.notify(Notice::warning(Error::new(problem, remedy)));
        let loaded = Path::new(&library.path).canonicalize().unwrap_or_default();
        if let Some(chosen) = &self.config.cupti
            && !chosen.canonicalize().is_ok_and(|chosen| loaded.starts_with(chosen))
        {
            let problem = format!("--cupti was not used, because the program had already loaded {}", library.path);
            warn(problem, "A process can have only one CUPTI: put the other in LD_PRELOAD to force it.");
        }
        for name in self.config.calls.names() {
            if name.starts_with("cu") && !self.dispatcher.calls().knows(name) {
                warn(format!("--trace names {name}, which CUPTI does not know"), "Spell it without _v2 or _ptsz.");
            }
        }
    }

    /// Those that stay on at every level.
    fn switch_on_lasting_callbacks(&self) -> Result<()> {
        for id in self.dispatcher.resource_callbacks() {
            self.subscriber.switch_on_resource(id)?;
        }
        self.subscriber.switch_on_fatal_errors();
        self.subscriber.switch_calls(true, self.dispatcher.calls(), |spec| spec.interest.is_some());
        Ok(())
    }

    fn set_level(&self, level: Level) -> Result<()> {
        if let Some(counters) = self.dispatcher.counters() {
            counters.set_level(level);
        }
        self.switch_calls(level > Level::Off);
        self.dispatcher.kinds().switch_wanted(level == Level::Full, self.is_stopped)
    }

    fn switch_calls(&self, on: bool) {
        self.dispatcher.resources().set_recording(on && self.config.calls.resources());
        self.subscriber.switch_calls(on, self.dispatcher.calls(), |spec| spec.recorded && spec.interest.is_none());
    }
}

impl Drop for Running {
    /// The subscription is otherwise kept: letting go while other threads are inside CUDA is what races.
    fn drop(&mut self) {
        self.reader.close();
        if self.config.finalize {
            // SAFETY: every record has been decoded, and nothing calls CUPTI afterwards.
            unsafe { self.subscriber.finalize() };
        }
    }
}

/// For what callbacks use: they may come until the process ends.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
