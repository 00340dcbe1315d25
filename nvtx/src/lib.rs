//! NVTX, implemented directly: it needs neither CUDA nor CUPTI, and costs far less than through CUPTI's callbacks.
//!
//! [`bind`] says where a process's ranges go, and [`install`] takes over each library that uses NVTX. Either may come
//! first, and both may come before CUDA starts.
#![allow(unsafe_code, reason = "every module here is called by C")]

mod annotation;
mod counters;
mod deferred;
mod extensions;
mod functions;
mod handles;
mod listener;
mod payload;
mod registry;
mod style;
mod tables;
mod text;

#[cfg(test)]
mod tests;

pub use extensions::{Extension, install_extension};
pub use functions::{StreamNumber, bind, decline_xla};
pub use listener::{PlainRange, listen};
pub use tables::{GetExportTable, install};

/// The variable through which NVTX learns which library to load.
pub const INJECTION_VARIABLE: &str = "NVTX_INJECTION64_PATH";
