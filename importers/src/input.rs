//! What the reader of any format is given, and how it turns a file down.

use std::io::Read;

use gputrace_core::Error;

pub const GIVE_A_TRACE: &str = "Give a trace from `gputrace record`, torch.profiler, JAX, TensorFlow or rocprofv3, or Nsight Systems' SQLite export.";
pub const NOTHING_LEFT: &str = "Nothing before that can be used: copy or record it again.";

/// Input that ends early, and not in an error, where it is damaged: what came before is still of use.
pub trait Input: Read {
    fn fault(&self) -> Option<&'static str>;
}

/// Why a file gave nothing.
pub enum Refusal {
    /// It is something other than a trace.
    NotATrace(Error),
    /// It may well be a trace.
    Unusable(Error),
}

/// How many cores a reader may use besides its own.
pub fn other_cores() -> usize {
    std::thread::available_parallelism().map_or(0, |cores| cores.get() - 1)
}
