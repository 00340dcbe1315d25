//! A process's one session. It owns the tracing and the writer thread, which last until the process exits.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gputrace_core::{Clock, Config, Error, GpuTracer, Notice, Process, Sinks, ThreadTrace};
use gputrace_process::guest::ProcessLocal;
use gputrace_run_folder::spools::OwnSpool;
use gputrace_run_folder::{Client, Plan};
use gputrace_writer::PartFile;

use crate::recorder::Recorder;
use crate::tracing::Tracing;
use crate::writer_thread::{Signals, WriterThread};
use crate::{exec, exit, identity};

/// We keep two, and need a few more for a moment. With fewer to spare, the program might run out because of us.
const SPARE_DESCRIPTORS: u64 = 8;

/// A forked child finds it empty, and so discards what it inherited.
static SESSION: ProcessLocal<OnceLock<Option<Session>>> = ProcessLocal::empty();

pub struct Session {
    pub tracing: Tracing,
    pub writer_thread: WriterThread,
    pub process: Process,
    /// Under `gputrace record`.
    pub client: Option<Arc<Client>>,
    pub spool: &'static OwnSpool,
}

impl Session {
    pub fn current() -> Option<&'static Self> {
        SESSION.get()?.get()?.as_ref()
    }

    /// A child of `vfork` shares our memory and runs no fork handler, so this checks the pid too.
    pub fn of_this_process() -> Option<&'static Self> {
        Self::current().filter(|session| session.process.pid == std::process::id())
    }

    /// `None` outside `gputrace record` until the library has been used, or if the recording cannot be set up.
    pub fn get_or_start() -> Option<&'static Self> {
        if let Some(tried) = SESSION.get().and_then(OnceLock::get) {
            return tried.as_ref();
        }
        let plan = std::env::var(Plan::VARIABLE).ok()?;
        Self::once(|| match serde_json::from_str(&plan) {
            Ok(plan) => Self::follow(plan),
            Err(error) => {
                let problem = format!("process {} is not traced: {error}", std::process::id());
                complain(&Error::new(problem, format!("Leave {} as `gputrace record` set it.", Plan::VARIABLE)));
                None
            }
        })
    }

    /// A session for the library, which has no file until it is given one.
    pub fn start_idle(config: Config, adapt: impl FnOnce(&mut Sinks)) -> Option<&'static Self> {
        Self::once(|| {
            let process = identity::this_process(Clock::start());
            let spool = OwnSpool::create(&process).ok()?;
            Self::start(process, config, spool, None, adapt).ok()
        })
    }

    /// See [`Tracing::attach`].
    pub fn attach(&self, backend: &'static str, tracer: Box<dyn GpuTracer>) {
        if !self.writer_thread.has_finished() {
            self.tracing.attach(backend, tracer);
            // Again, so that it runs before the exit handlers of the libraries just loaded.
            watch_endings();
        }
    }

    fn once(start: impl FnOnce() -> Option<Self>) -> Option<&'static Self> {
        let session = SESSION.get_or_set(OnceLock::new).get_or_init(|| {
            let session = start()?;
            // A forked child inherits that, and doing it again takes locks that a thread which is gone may hold.
            static IS_WATCHING: AtomicBool = AtomicBool::new(false);
            if !IS_WATCHING.swap(true, Relaxed) {
                watch_endings();
            }
            Some(session)
        });
        session.as_ref()
    }

    fn follow(plan: Plan) -> Option<Self> {
        let process = identity::this_process(plan.clock);
        let title = format!("{} ({})", process.title(), process.name);
        let client = Arc::new(Client::new(plan));
        let error = match Self::join(client.clone(), process) {
            Ok(session) => return Some(session),
            Err(error) => error,
        };
        let gap = Notice::failure(Error::new(
            format!("{title} is not traced: {error}"),
            "It must start before `gputrace record` ends, and there must be room beside the output.",
        ));
        if client.give_up(&gap).is_err() {
            complain(&gap);
        }
        None
    }

    fn join(client: Arc<Client>, process: Process) -> io::Result<Self> {
        if identity::spare_descriptors() < SPARE_DESCRIPTORS {
            return Err(io::Error::other("it has too few file descriptors to spare (raise `ulimit -n`)"));
        }
        let plan = &client.plan;
        let mut config = plan.config.clone();
        if let Some(options) = &mut config.thread_trace {
            options.folder = ThreadTrace::folder_beside(&plan.output.expand(process.pid, &process.host)).into();
        }
        let own = OwnSpool::create(&process)?;
        let file = client.add_process(&process, own).inspect_err(|_| own.unlink())?;
        // Only now, so that an order given meanwhile reaches us one way or the other.
        own.spool.control_block().give(plan.order());
        Self::start(process, config, own, Some((client, file)), |_| {})
    }

    fn start(
        process: Process,
        config: Config,
        spool: &'static OwnSpool,
        planned: Option<(Arc<Client>, PartFile)>,
        adapt: impl FnOnce(&mut Sinks),
    ) -> io::Result<Self> {
        let (client, file) = planned.unzip();
        let signals = Arc::new(Signals::default());
        let waker = signals.clone();
        let mut tracing = Tracing::new(spool.spool.clone(), config, process.clock, Arc::new(move || waker.wake()));
        tracing.sinks.for_forked_child = || Some(&Self::get_or_start()?.tracing.sinks);
        adapt(&mut tracing.sinks);
        let make_recorder = {
            let process = process.clone();
            let client = client.clone();
            move |tracing| new_recorder(tracing, process, client, file)
        };
        let writer_thread = WriterThread::spawn(signals, tracing.clone(), spool, make_recorder)?;
        crate::host_samples::start(&tracing);
        Ok(Self { tracing, writer_thread, process, client, spool })
    }
}

/// The ways in which a process ends its program without dying.
fn watch_endings() {
    exit::watch();
    exec::watch();
}

/// Its notices, alarms and metrics go to the CLI, if there is one.
fn new_recorder(tracing: Tracing, process: Process, client: Option<Arc<Client>>, file: Option<PartFile>) -> Recorder {
    let key = process.key;
    let mut recorder = Recorder::new(tracing, process, file);
    let writer = &mut recorder.writer;
    match client {
        Some(client) => {
            let for_notices = client.clone();
            writer.on_notice = Box::new(move |notice| for_notices.post(notice).unwrap_or_else(|_| complain(notice)));
            let for_metrics = client.clone();
            writer.on_metrics = Box::new(move |metrics| for_metrics.set_metrics(key, metrics));
            writer.on_alarm = Box::new(move |alarm| _ = client.raise(alarm));
        }
        None => writer.on_notice = Box::new(|notice| complain(&format_args!("warning: {notice}"))),
    }
    recorder
}

/// For when there is no CLI, or it cannot be told.
pub fn complain(message: &impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("gputrace: {message}\n").as_bytes());
}
