//! NVIDIA GPUs, through CUPTI 12 or 13. Every library is opened at run time.
//!
//! - `sharing` holds CUPTI for the tracer and for the program's own profiler.
//! - `activity` gets the records that CUPTI makes of the GPUs' work.
//! - `subscription` follows the program's calls, contexts, streams and graphs, on the program's own threads.
//! - [`counters`] reads the GPUs' hardware counters.
//!
//! Each uses only those above it in this list. `dispatch` passes CUPTI's callbacks to them, and [`CuptiTracer`] starts
//! and stops them.
#![allow(unsafe_code, reason = "nearly every module here calls C or is called by it")]

mod activity;
pub mod counters;
mod discovery;
mod dispatch;
mod doctor;
pub mod late;
mod sharing;
mod subscription;
mod sys;
mod tracer;

#[cfg(test)]
mod tests;

pub use dispatch::stream_number;
pub use doctor::{check_cupti, check_driver};
pub use sharing::watch_for_profilers;
pub use tracer::CuptiTracer;

/// The variable through which the driver learns which library to load.
pub const DRIVER_INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
