//! What both NVIDIA backends know of the driver: how to call it, what its calls' parameters mean, and its errors.
#![allow(unsafe_code, reason = "it calls C")]

pub mod driver;
pub mod errors;
pub mod occupancy;
pub mod parameters;
pub mod sys;
