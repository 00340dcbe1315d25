//! Samples what the threads that launch work do while they are away from the GPU.
//!
//! A launch only notes its time in the [`Presence`](gputrace_core::Presence) table. A thread of ours reads that, and looks
//! at whoever has been away for a period. It never stops or signals a thread, and reads the program's memory only
//! through the kernel.

mod absence;
mod inspector;
mod log;
mod perf;
mod sampler;
mod scheduler;
mod stack_reader;

pub use log::SampleLog;
pub use sampler::sample_until_closed;
