//! The options of `watch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use gputrace_core::{CallSelection, Config, DumpCondition, Error, KindSelection, Sampling};

use super::recording::library_path;
use super::windows::{check_ranges, dump_condition, file_size, positive_time};

#[derive(Args)]
pub struct WatchArgs {
    /// The trace to write at the end, beside which the dumps go. It may have %p (pid), %h (host) or %q{VAR} in it
    #[arg(short, long, value_name = "FILE", default_value = "gputrace.pftrace", value_parser = super::values::output())]
    pub output: PathBuf,

    /// Keep this much of the recent past
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_time)]
    ring: Duration,

    /// The most that each process's ring may take; the oldest events go first
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = file_size)]
    max_size: u64,

    /// When to save a dump: step:Nx or stall:TIME in place of the default, or 'range:decode>80ms' besides
    ///
    /// By default, a dump is saved when a step takes 4 times its usual length, and when the GPU stands still for 10 s,
    /// or for longer if the job's start-up or its steps would explain that. It may be repeated.
    #[arg(long, value_name = "WHEN", value_parser = dump_condition)]
    dump_on: Vec<DumpCondition>,

    /// The most dumps to save by itself; 0 for none
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub max_dumps: u32,

    /// Serve Prometheus metrics on this port of loopback, or on HOST:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = super::listen::address)]
    pub listen: Option<String>,

    /// Time about one short kernel in this many [default: 128, and on NVIDIA up to 512 in a launch-bound job]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    sample: Option<u32>,

    /// Host events to record, as for record
    ///
    /// On NVIDIA, only -range counts outside a window. It leaves out all ranges.
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    trace: Option<CallSelection>,

    /// GPU activities to record, as for record
    ///
    /// On NVIDIA, only -memory counts outside a window. It leaves out PyTorch's allocator.
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    kinds: Option<KindSelection>,

    #[command(flatten)]
    host: super::host::HostArgs,

    /// The CUPTI library for `gputrace start` to load, or its folder
    #[arg(long, value_name = "PATH", value_parser = library_path)]
    cupti: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl WatchArgs {
    pub fn config(&self) -> Result<Config, Error> {
        check_ranges(Config {
            calls: self.trace.clone().unwrap_or_default(),
            kinds: self.kinds.clone().unwrap_or_default(),
            sampling: Some(self.sample.map(Sampling::one_in).unwrap_or_default()),
            ring: Some(self.ring),
            max_bytes: Some(self.max_size),
            dump_on: self.conditions(),
            cupti: self.cupti.clone(),
            host_samples: self.host.period()?,
            ..Config::default()
        })
    }

    fn conditions(&self) -> Vec<DumpCondition> {
        if self.max_dumps == 0 {
            return Vec::new();
        }
        let mut conditions = self.dump_on.clone();
        if !conditions.iter().any(|condition| matches!(condition, DumpCondition::Stall(_))) {
            conditions.push(DumpCondition::UnusualStall);
        }
        if !conditions.iter().any(|condition| matches!(condition, DumpCondition::SlowStep(_))) {
            conditions.push(DumpCondition::SlowStep(DumpCondition::SLOW_STEP_FACTOR));
        }
        conditions
    }
}
