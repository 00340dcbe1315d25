use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::named::named_enum;
use crate::{
    CallSelection, CounterMode, DumpCondition, KindSelection, LaunchFilter, Level, Schedule, StackMode, ThreadTrace,
};

/// What to record, for any vendor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub calls: CallSelection,
    pub kinds: KindSelection,
    pub graphs: GraphMode,
    /// `None` to time every launch.
    pub sampling: Option<Sampling>,
    pub stacks: Option<StackMode>,
    /// Record the shapes and types of the inputs of PyTorch's operators.
    pub shapes: bool,
    /// How long a thread is away from the GPU before its stack is sampled.
    pub host_samples: Option<Duration>,
    pub flush_period: Duration,
    /// Wait for every device before stopping.
    pub sync_before_stop: bool,
    /// Detach the vendor's library after stopping.
    pub finalize: bool,
    /// The most slices to write for a process.
    pub max_events: Option<u64>,
    /// The most distinct range names to keep for a process.
    pub max_strings: Option<u64>,
    /// The most that a process's file may grow to.
    pub max_bytes: Option<u64>,
    pub schedule: Schedule,
    /// Keep only this much of the recent past.
    pub ring: Option<Duration>,
    pub dump_on: Vec<DumpCondition>,
    /// Tell the command line, about once a second, the figures that it serves to Prometheus.
    pub publishes_metrics: bool,
    pub cupti: Option<PathBuf>,
    /// The launches that get a closer look, such as a thread trace.
    pub chosen: LaunchFilter,
    pub thread_trace: Option<ThreadTrace>,
    pub counters: Option<CounterMode>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            calls: CallSelection::default(),
            kinds: KindSelection::default(),
            graphs: GraphMode::Nodes,
            sampling: None,
            stacks: None,
            shapes: false,
            host_samples: Some(super::HOST_SAMPLE_PERIOD),
            flush_period: Duration::from_millis(100),
            sync_before_stop: false,
            finalize: false,
            max_events: None,
            max_strings: None,
            max_bytes: None,
            schedule: Schedule::default(),
            ring: None,
            dump_on: Vec::new(),
            publishes_metrics: false,
            cupti: None,
            chosen: LaunchFilter::default(),
            thread_trace: None,
            counters: None,
        }
    }
}

/// Logs every launch, and times a random few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    /// Of the kernels and copies, on average.
    pub one_in: u32,
    /// Whether a backend for which samples are dear may take fewer of a program that launches very fast.
    pub thins_out: bool,
}

impl Sampling {
    pub fn one_in(one_in: u32) -> Self {
        Self { one_in, thins_out: false }
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self { one_in: 128, thins_out: true }
    }
}

impl Config {
    /// The level at which a tracer begins.
    pub fn first_level(&self) -> Level {
        if self.sampling.is_some() { Level::Sampled } else { Level::Full }
    }
}

named_enum! {
    GraphMode {
        /// A slice for every node.
        Nodes = "nodes",
        /// One slice for each replay.
        Whole = "whole",
    }
}
