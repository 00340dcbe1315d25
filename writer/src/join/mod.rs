//! Joins events into slices: a call's entry with its exit, a launch with its work, a range with its projection.

mod captures;
mod file_state;
mod handover;
mod host;
mod joiner;
mod launches;
mod memory;
mod origins;
mod output;
mod per_space;
mod progress;
mod projection;
mod skew;
mod stale_names;
mod threads;
mod unfinished;
mod unsampled;
mod windows;

pub use file_state::FileState;
pub use joiner::Joiner;
pub use memory::MemoryChange;
pub use output::Output;
