//! A program's own control of its recording. The Rust, C and Python libraries are thin layers over this.
//!
//! A vendor's tracing cannot be set up twice, so the process has one session, whose gate is shut between recordings.

mod c;
#[cfg(feature = "cuda")]
mod early;
mod hook;
mod joining;
mod outer;
pub mod ranges;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use gputrace_core::{Config, DriverHook, Error, GpuTracer, Process, ProcessKey, Result, Totals};
use gputrace_process::guest::{ProcessLocal, lock};
use gputrace_run_folder::{Client, Keeper, Moment, Outcome, OutputPattern, Plan, Run, output};
use gputrace_writer::{Destination, OnBatch};

use crate::recorder::Recording;
use crate::session::{Session, complain};
use joining::prepare;

const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// The recording that is being made.
static CURRENT: ProcessLocal<Mutex<Option<Current>>> = ProcessLocal::empty();
/// The same, for ranges, which take no lock.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

struct Current {
    keeper: Arc<Keeper>,
    saved: mpsc::Receiver<Outcome>,
}

/// Gives the path of a shared copy of the agent, for the drivers to load.
pub type Agent<'a> = &'a dyn Fn() -> Result<PathBuf>;

#[derive(Default)]
pub struct Options {
    pub ring: Option<Duration>,
    pub hook: Option<Arc<dyn DriverHook>>,
    pub tracers: Vec<Box<dyn GpuTracer>>,
    pub on_batch: Option<OnBatch>,
}

/// Under `gputrace record` there is nothing to prepare.
pub fn prepare_unless_recorded(agent: Agent<'_>) -> Result<()> {
    if std::env::var_os(Plan::VARIABLE).is_some() { Ok(()) } else { prepare(agent).map(drop) }
}

pub fn start(output: &Path, options: Options, agent: Agent<'_>) -> Result<()> {
    let mut current = current()?;
    if current.is_some() {
        return Err(Error::new("this process is already being recorded", "Stop that recording first."));
    }
    if options.ring.is_some_and(|span| span.is_zero() || span.as_secs() > u32::MAX.into()) {
        return Err(Error::new("a ring cannot have that length", "Give a time such as 30 seconds."));
    }
    let session = prepare(agent)?;
    let config = Config { ring: options.ring, ..session.tracing.config.clone() };
    let (plan, folder) = Plan::for_output(output, session.tracing.sinks.clock, config)?;
    let run = Run::new(plan, &Vec::from_iter(std::env::args_os()));
    let process = Process { key: ProcessKey::random(), ..session.process.clone() };
    let unwritable = |error| output::unwritable(output, &error);
    let keeper = Arc::new(Keeper::new(run).map_err(unwritable)?);
    let file = Arc::new(Client::of(keeper.clone())).add_process(&process, session.spool).map_err(unwritable)?;

    // On the writer's thread, so that it also happens when the program exits without stopping.
    let (send, saved) = mpsc::channel();
    let ended = keeper.clone();
    let on_end = Box::new(move || {
        let outcome = ended.finish(None, &mut || {});
        for warning in warnings(&outcome) {
            complain(&format_args!("warning: {warning}"));
        }
        let _ = send.send(outcome);
    });
    let destination = Destination { file, ring: options.ring, on_batch: options.on_batch };
    let recording = Recording { key: process.key, destination, plugins: options.tracers, on_end };
    hook::set(options.hook);
    let clock = session.tracing.sinks.clock;
    let begun = session.writer_thread.ask(move |recorder| recorder.begin_recording(recording, || clock.now()));
    begun.ok_or_else(has_ended)?;
    let _ = folder.keep();
    *current = Some(Current { keeper, saved });
    IS_RECORDING.store(true, Relaxed);
    Ok(())
}

pub fn stop() -> Result<Outcome> {
    let mut current = current()?;
    let (Current { saved, .. }, session) = current.take().zip(Session::current()).ok_or_else(not_recording)?;
    IS_RECORDING.store(false, Relaxed);
    hook::set(None);
    let clock = session.tracing.sinks.clock;
    session.writer_thread.ask(move |recorder| recorder.end_recording(|| clock.now()));
    unless_failed(saved.recv().map_err(|_| has_ended())?)
}

/// With no recording it does nothing.
pub fn flush() -> Result<()> {
    if let Some(outer) = outer::get() {
        return outer.flush();
    }
    let Some(session) = Session::current().filter(|session| !session.writer_thread.is_current()) else { return Ok(()) };
    let clock = session.tracing.sinks.clock;
    session
        .writer_thread
        .ask(move |recorder| recorder.catch_up(|| clock.now(), Instant::now() + FLUSH_PATIENCE))
        .ok_or_else(has_ended)
}

/// Returns whether the copy is complete.
pub fn dump(output: &Path) -> Result<bool> {
    if let Some(outer) = outer::get() {
        return outer.dump(output);
    }
    let planned = Session::get_or_start().and_then(|session| Run::of(&session.client.as_ref()?.plan));
    let run = planned.or(current()?.as_ref().map(|current| current.keeper.run())).ok_or_else(not_recording)?;
    let here = std::env::current_dir().unwrap_or_default();
    let output = OutputPattern::parse(output, &here)?.expand(std::process::id(), &run.host);
    let output = output::checked(&output)?;
    let outcome = unless_failed(run.snapshot(Moment::Now, "the program asked for it", &|_| output.clone()))?;
    if outcome.files.is_empty() {
        return Err(Error::new("nothing has been recorded yet, so no trace was written", "Dump later."));
    }
    Ok(outcome.verdict().complete)
}

/// What a user must hear of a recording that has ended.
pub fn warnings(outcome: &Outcome) -> Vec<String> {
    let mut warnings = Vec::from_iter(outcome.failures.iter().map(Error::to_string));
    if !outcome.totals().any(Totals::has_gpu_work) {
        let written = if outcome.files.is_empty() { ", and no trace was written" } else { "" };
        warnings.push(format!("no GPU work was recorded{written}"));
    }
    for problem in outcome.verdict().problems() {
        warnings.push(format!("the trace is incomplete: {problem}"));
    }
    warnings
}

fn current() -> Result<std::sync::MutexGuard<'static, Option<Current>>> {
    if Session::current().is_some_and(|session| session.writer_thread.is_current()) {
        return Err(Error::new(
            "a collector or a backend cannot control its own recording",
            "Do it on another thread.",
        ));
    }
    Ok(lock(CURRENT.get_or_set(Mutex::default)))
}

fn unless_failed(outcome: Outcome) -> Result<Outcome> {
    match outcome.failures.first() {
        Some(failure) => Err(failure.clone()),
        None => Ok(outcome),
    }
}

fn not_recording() -> Error {
    Error::new("this process has not started a recording", "Start one first.")
}

fn has_ended() -> Error {
    Error::new(
        "tracing has ended in this process",
        "If that was an internal error, `gputrace recover` saves what there is.",
    )
}
