//! What every part of gputrace shares.
//!
//! A backend ([`GpuTracer`]) reports [`Event`]s as they happen. The writer joins them into [`Slice`]s, which travel in
//! [`Batch`]es to the exporters and come back from the importers.

mod call_log;
mod config;
mod error;
mod finding;
mod graph_nodes;
mod launches;
mod model;
mod named;
mod presence;
mod ranges;
mod recent;
mod sampler;
pub mod spool;
mod traits;

pub use call_log::{CallLog, ThreadLog};
pub use config::*;
pub use error::{Error, Result, unreadable};
pub use finding::{Finding, Health};
pub use graph_nodes::{CaptureId, GraphReader, NodeCaptures, NodeShape, Outline};
pub use launches::{Launch, LaunchIndex, LaunchTable};
pub use model::*;
pub use presence::{Move, Presence, Seat};
pub use ranges::{MAX_RANGE_DEPTH, RangeStack};
pub use recent::Recent;
pub use sampler::{SampleKey, Sampler};
pub use traits::{Backlog, Collector, Control, DriverHook, GpuTracer, Level, Sinks};
