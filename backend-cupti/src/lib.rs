//! NVIDIA GPUs, through CUPTI 12 or 13 and NVTX. Every library is opened at run time.
#![allow(unsafe_code, reason = "nearly every module here calls C or is called by it")]

mod buffers;
mod callbacks;
mod calls;
mod decode;
mod discovery;
mod doctor;
mod driver;
mod graphs;
mod kernel_names;
mod kinds;
pub mod late;
mod layout;
mod lineage;
pub mod metrics;
pub mod nvtx;
mod occupancy;
mod peers;
mod resources;
mod sys;
mod tracer;
mod withheld;

#[cfg(test)]
mod tests;

pub use doctor::{check_cupti, check_driver};
pub use tracer::CuptiTracer;

/// The variables through which the driver and NVTX learn which library to load.
pub const DRIVER_INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
pub const NVTX_INJECTION_VARIABLE: &str = "NVTX_INJECTION64_PATH";
