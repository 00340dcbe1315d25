//! Records what a program does on NVIDIA and AMD GPUs, from inside it, into a trace that opens in Perfetto.
//!
//! ```
//! # fn train() {}
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("run.pftrace");
//! let recording = gputrace::Recording::start(&path)?;
//! for step in 0..3 {
//!     let _range = gputrace::range(&format!("step {step}"));
//!     train();
//! }
//! assert!(recording.stop()?.complete);
//!
//! let mut ranges = 0;
//! gputrace::read(&path, &mut |event: &gputrace::Event| ranges += u32::from(event.category() == "range"))?;
//! assert_eq!(ranges, 3);
//! # Ok::<(), gputrace::Error>(())
//! ```
//!
//! Code of your own plugs in through [`Options`]: a [`Collector`] gets the events as they are written, a
//! [`DriverHook`] sees each call as it is made, and a [`GpuTracer`] adds another kind of device.
#![warn(missing_docs)]

mod agent_library;
mod api;

pub use api::backend::{GpuTracer, Launch, Sink};
pub use api::events::{Collector, Event, Summary, read};
pub use api::hook::{Call, DriverHook};
pub use api::recording::{Options, Range, Recording, dump, flush, prepare, range, range_with};
pub use gputrace_core::{Error, Result};
