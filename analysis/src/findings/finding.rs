//! One thing that would make a step faster, or that puts the job at risk.

use gputrace_core::{ProcessKey, Text, Timestamp};
use serde::{Serialize, Serializer};

use crate::trace::ProcessTrace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    HostCode,
    DataLoader,
    Gc,
    Gil,
    Io,
    CpuContention,
    Sync,
    LaunchBound,
    PageableCopy,
    NoTensorCores,
    SlowShape,
    SlowRank,
    ExposedComm,
    Compilation,
    MemoryGrowth,
    OutOfMemory,
}

impl FindingKind {
    /// Whether it is about what the host does between two calls.
    pub fn is_host_time(self) -> bool {
        use FindingKind::*;
        matches!(self, HostCode | DataLoader | Gc | Gil | Io | CpuContention | Compilation)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HostCode => "host_code",
            Self::DataLoader => "data_loader",
            Self::Gc => "gc",
            Self::Gil => "gil",
            Self::Io => "io",
            Self::CpuContention => "cpu_contention",
            Self::Sync => "sync",
            Self::LaunchBound => "launch_bound",
            Self::PageableCopy => "pageable_copy",
            Self::NoTensorCores => "no_tensor_cores",
            Self::SlowShape => "slow_shape",
            Self::SlowRank => "slow_rank",
            Self::ExposedComm => "exposed_comm",
            Self::Compilation => "compilation",
            Self::MemoryGrowth => "memory_growth",
            Self::OutOfMemory => "out_of_memory",
        }
    }
}

impl Serialize for FindingKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// What happens, and where.
    pub text: String,
    pub remedy: String,
    /// The place in the program, such as `train.py:212`, if the trace has samples of the host or stacks.
    pub line: Option<Text>,
    /// For the mean step, or for the whole of a trace that has no steps. Zero for a finding about memory.
    pub gain_ns: u64,
    pub pid: u32,
    pub rank: Option<u32>,
    /// One typical instance, from the trace's start.
    pub at_ns: u64,
    pub duration_ns: u64,
    /// It is a wait for something outside the trace, which a faster step would not hurry.
    #[serde(skip)]
    pub sets_pace: bool,
    #[serde(skip)]
    pub process: ProcessKey,
    #[serde(skip)]
    pub at: Timestamp,
}

impl Finding {
    /// `instance` is the start and the end of a typical one.
    pub(super) fn new(kind: FindingKind, process: &ProcessTrace, instance: (u64, u64), text: String) -> Self {
        let process = &process.info.process;
        Self {
            kind,
            text,
            remedy: String::new(),
            line: None,
            gain_ns: 0,
            pid: process.pid,
            rank: process.rank,
            at_ns: 0,
            duration_ns: instance.1.saturating_sub(instance.0),
            sets_pace: false,
            process: process.key,
            at: Timestamp(instance.0),
        }
    }
}
