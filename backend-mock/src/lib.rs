//! A GPU that exists only as a seeded schedule, with the faults of real ones on request.
//!
//! A program makes [`Call`]s on a [`Driver`]. Each thread runs on the real clock or on a virtual one; on the virtual
//! clock a run is the same every time, and [`MockGpu::truth`] says what its trace must hold.

mod api;
mod counters;
mod device;
mod driver;
mod gpu;
mod graphs;
pub mod injection;
pub mod jobs;
mod sampling;
pub mod scenarios;
mod tracer;
mod truth;
pub mod workloads;

pub use api::{Call, Driver, Faults, GraphEdit, HostThread, Name, Setup};
pub use gpu::MockGpu;
pub use tracer::MockTracer;
pub use truth::{Expected, ExpectedTrack};
