//! Version 1. The names of the types' fields and variants are what is stored, so none may change.

mod convert;
mod counters;
mod end_marker;
mod facts;
mod header;
mod keys;
mod names;
mod op;
mod process;
mod read_args;
mod slice;
mod stack;
mod track;
mod write_args;

pub use facts::{Fact, META_CATEGORY, facts};
pub(crate) use header::Header;
pub use keys::Key;
pub use names::Category;
pub use read_args::{ArgValue, FoundArgs};
pub(crate) use track::{Gauge, Queue, Track};
pub use write_args::{ArgSink, write_args, write_capture, write_counters, write_shape, write_stack};

pub const VERSION: u32 = 1;
