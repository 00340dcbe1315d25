//! The records that CUPTI makes of the GPUs' work: which kinds it makes, the buffers that it fills, and their decoding.

pub mod buffers;
mod context_memory;
mod corrections;
pub mod decode;
mod facts;
mod flusher;
mod kinds;
pub mod layout;
mod reader;
mod replays;
mod withheld;

pub use buffers::BufferPool;
pub use facts::{Fact, Facts, GraphTraits, KernelName};
pub use flusher::Flusher;
pub use kinds::{Kinds, KindsOn};
pub use reader::Reader;
