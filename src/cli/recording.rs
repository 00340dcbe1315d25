//! The options of the commands that run a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use gputrace_core::{ActivityKind, CallSelection, Config, Error, GraphMode, KindSelection, StackMode};

use super::thread_trace::ThreadTraceArgs;
use super::values::{one_of, time};
use super::windows::WindowArgs;

#[derive(Args)]
pub struct RecordArgs {
    /// The trace to write. With %p (pid), %h (host) or %q{VAR} in it, each process gets its own
    #[arg(short, long, value_name = "FILE", default_value = "gputrace.pftrace", value_parser = super::values::output())]
    pub output: PathBuf,

    /// Host events to record; a list that begins with + or - changes the default
    ///
    /// The default is launch, graph, memcpy, memset, alloc, free, register, sync, resource and range. Also: driver
    /// and runtime (every call of that API), default, all, none, and any call by name, such as cuEventRecord.
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    trace: Option<CallSelection>,

    /// GPU activities to record; a list that begins with + or - changes the default
    ///
    /// The default is kernel, memcpy, peer-memcpy, memset, memory and overhead. Also: unified-memory, sync (which
    /// more than doubles the cost of tracing), default, all and none.
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    kinds: Option<KindSelection>,

    /// Time every node of a graph, or each replay as a whole, which costs far less
    #[arg(long, value_name = "MODE", default_value = "nodes", value_parser = one_of(GraphMode::ALL, GraphMode::name))]
    graphs: GraphMode,

    /// Take the call stack at each launch, copy and blocking call, and follow graphs' nodes back to their capture
    #[arg(long, value_name = "FRAMES", value_parser = one_of(StackMode::ALL, StackMode::name))]
    stacks: Option<StackMode>,

    /// Record the shapes and types of the inputs of the PyTorch operator behind each kernel, for `report --by shape`
    #[arg(long)]
    shapes: bool,

    #[command(flatten)]
    host: super::host::HostArgs,

    /// How often finished GPU work is collected
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = flush_period)]
    flush_period: Duration,

    /// At exit, wait up to a minute for the GPUs, and not just half a second
    #[arg(long)]
    sync_before_stop: bool,

    /// At exit, call cuptiFinalize; it can crash a program that is still using CUDA
    #[arg(long)]
    cupti_finalize: bool,

    /// Write at most this many slices for each process, and count the rest as lost
    #[arg(long, value_name = "N")]
    max_events: Option<u64>,

    /// Keep at most this many distinct range names for each process, and count the rest as lost
    #[arg(long, value_name = "N")]
    max_strings: Option<u64>,

    /// The CUPTI library to use, or its folder
    #[arg(long, value_name = "PATH", value_parser = library_path)]
    cupti: Option<PathBuf>,

    #[command(flatten)]
    pub windows: WindowArgs,

    #[command(flatten)]
    thread_trace: ThreadTraceArgs,

    #[command(flatten)]
    counters: super::metrics::CounterArgs,

    #[command(flatten)]
    launches: super::launches::LaunchArgs,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", help_heading = None::<&str>)]
    pub command: Vec<OsString>,
}

impl RecordArgs {
    pub fn config(&self) -> Result<Config, Error> {
        let thread_trace = self.thread_trace.config()?;
        let config = Config {
            calls: self.trace.clone().unwrap_or_default(),
            kinds: self.kinds.clone().unwrap_or_default(),
            graphs: self.graphs,
            stacks: self.stacks,
            shapes: self.shapes,
            host_samples: self.host.period()?,
            flush_period: self.flush_period,
            sync_before_stop: self.sync_before_stop,
            finalize: self.cupti_finalize,
            max_events: self.max_events,
            max_strings: self.max_strings,
            cupti: self.cupti.clone(),
            chosen: self.launches.filter(thread_trace.is_some())?,
            counters: self.counters.mode()?,
            thread_trace,
            ..Config::default()
        };
        if config.thread_trace.is_some() && !config.kinds.contains(ActivityKind::Kernel) {
            return Err(Error::new("--att needs the kernels' times", "Leave kernel in --kinds."));
        }
        super::metrics::check(&config)?;
        self.windows.apply(config)
    }
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The CUPTI library to check, or its folder
    #[arg(long, value_name = "PATH", value_parser = library_path)]
    pub cupti: Option<PathBuf>,

    /// A program to run, to learn which CUPTI it gets and whether it can be traced
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Probe {
    Driver,
    Cupti,
    Rocm,
}

fn flush_period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    match time(text) {
        Ok(period) if allowed.contains(&period) => Ok(period),
        _ => Err("give a time from 1ms to 1h, such as 100ms".into()),
    }
}

/// Absolute, because the program may change its folder before it starts CUDA.
pub fn library_path(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}
