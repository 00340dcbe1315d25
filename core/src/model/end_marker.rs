use serde::{Deserialize, Serialize};

use crate::named::named_enum;
use crate::{Args, Error, Losses, Queue, Text, ThreadId, Timestamp};

/// How a process's recording ended, and what it holds and lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EndMarker {
    pub at: Timestamp,
    pub ending: Ending,
    pub totals: Totals,
    /// Of a watched process whose ring has dropped its beginning: the totals with that included.
    pub whole_run: Option<Totals>,
    /// GPU operations with no recorded launch: launched by the device, or by a call that was not traced.
    pub unmatched_ops: u64,
    /// The most that any GPU time was moved to keep work after its launch.
    pub clock_shift_ns: u64,
    /// All GPU work that ended before this is in the trace, or counted as lost.
    pub settled_at: Timestamp,
    /// Only the launches inside its windows were timed.
    pub has_windows: bool,
    /// One for each stream that has any, the oldest first.
    pub unfinished: Vec<Unfinished>,
    /// The error with which a call said that the device had faulted.
    pub fault: Option<Text>,
    /// Why this copy was saved, if the recording went on.
    pub dumped_because: Option<String>,
}

impl EndMarker {
    /// Whether the work of every window had come before the end.
    pub fn outlasts_its_windows(&self) -> bool {
        self.has_windows && self.totals.timed_until < self.settled_at && self.unfinished.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Exited,
    /// The recording was stopped while the process ran on.
    Stopped,
    /// The process did not finish its own trace. Holds the cause, as far as it is known.
    Died(String),
}

impl Ending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::Stopped => "stopped",
            Self::Died(_) => "died",
        }
    }

    pub fn cause_of_death(&self) -> Option<&str> {
        if let Self::Died(cause) = self { Some(cause) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    /// Ranges and marks.
    pub ranges: u64,
    /// Kernels, copies and memsets.
    pub gpu_ops: u64,
    /// Replays that were timed as a whole.
    pub graphs: u64,
    pub windows: u64,
    pub windows_ns: u64,
    /// The end of the last window.
    pub timed_until: Timestamp,
    /// By falling total time.
    pub kernels: Vec<KernelTotal>,
    pub devices: Vec<DeviceTotal>,
    pub lost: Losses,
}

impl Totals {
    pub fn has_gpu_work(&self) -> bool {
        self.gpu_ops + self.graphs > 0
    }

    pub fn is_empty(&self) -> bool {
        !self.has_gpu_work() && self.calls + self.ranges == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelTotal {
    pub name: Text,
    pub count: u64,
    pub total_ns: u64,
    /// `None` unless the time is an estimate.
    pub sampled: Option<SampleError>,
}

/// How well an estimated time is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleError {
    /// With none, the time is unknown.
    pub samples: u64,
    pub error_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceTotal {
    pub device: u32,
    pub span_ns: u64,
    pub busy_ns: u64,
    /// False when `busy_ns` is estimated from samples, or when work was reported so late that it is only a lower bound.
    pub exact: bool,
}

/// The oldest work on a stream that was not seen to finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfinished {
    /// The kernel, or else the call.
    pub name: Text,
    pub queue: Option<Queue>,
    pub thread: ThreadId,
    pub launched: Timestamp,
    /// The innermost that it was launched in.
    pub range: Option<Text>,
    /// Those of the work, as far as its launch knew them.
    pub args: Args,
    /// How long it was seen to stand first on its stream. If that is short, it may have finished unseen.
    pub stuck_ns: u64,
    /// A call ahead of it that [holds the stream](crate::holds_stream), and was not seen to let go.
    pub held_by: Option<Text>,
    /// Known only in a sampled trace.
    pub has_started: bool,
    /// If launches that are not timed leave it open which one is unfinished: all that may be, of which this is the first.
    pub among: Vec<Queued>,
    /// How many operations were launched after it, or after those.
    pub behind: u64,
    /// Those, by name, in the order of their first launch.
    pub queued: Vec<Queued>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Queued {
    pub name: Text,
    pub count: u64,
}

impl Unfinished {
    /// Long enough that it cannot be a record on its way.
    pub fn is_stuck(&self) -> bool {
        self.stuck_ns >= 200_000_000
    }
}

named_enum! {
    Severity {
        /// The trace is whole all the same.
        Warning = "warning",
        /// Something that was asked for is missing from the trace.
        Failure = "failure",
    }
}

/// A message for the user from inside the traced process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub severity: Severity,
    pub problem: String,
    pub remedy: String,
}

impl Notice {
    pub fn warning(error: Error) -> Self {
        Self { severity: Severity::Warning, problem: error.problem, remedy: error.remedy }
    }

    pub fn failure(error: Error) -> Self {
        Self { severity: Severity::Failure, ..Self::warning(error) }
    }
}

impl std::fmt::Display for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. {}", self.problem, self.remedy)
    }
}
