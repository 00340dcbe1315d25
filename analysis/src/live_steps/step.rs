//! One step of a running program.

use gputrace_core::{Text, Timestamp};

/// From the end of the step before it, so that the steps of a loop leave no time out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveStep {
    /// Of its range, if it is one.
    pub name: Option<Text>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The part in which the program may have had nothing to do: the time before its range, or else the longest time
    /// between two of its calls.
    pub pause_ns: u64,
    pub launches: u64,
    /// To or from the host.
    pub copied_kib: u64,
    /// What its launches usually take on the GPU.
    pub gpu_ns: u64,
    /// In calls that wait for the GPU.
    pub waited_ns: u64,
    pub longest_wait_ns: u64,
    /// It launched a kernel for the first time, which may have been compiled, loaded or tuned first.
    pub has_new_kernel: bool,
    /// Its process has run a backward pass or an optimizer, and so is no server.
    pub is_training: bool,
    /// The steps before it were of another kind. Those that follow may cover the same time again.
    pub is_first: bool,
}

impl LiveStep {
    pub fn duration_ns(&self) -> u64 {
        self.end.since(self.start)
    }
}
