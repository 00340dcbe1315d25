//! What must live in the traced process: the entry points, the session with its tracers and windows, and the C library.
//!
//! It is built twice: as the shared library that drivers and C programs load, and into the CLI and Rust programs.

mod collector;
mod entry;
mod exec;
mod exit;
mod host_samples;
mod identity;
pub mod injection;
pub mod library;
mod recorder;
mod session;
mod stack_hook;
mod tracers;
mod tracing;
mod windows;
mod writer_thread;

pub use recorder::Recorder;
pub use tracing::Tracing;
