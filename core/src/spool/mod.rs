//! The spool carries host events from the program's threads to the writer, in memory that outlives the process.
//!
//! It is a fixed number of chunks. A thread claims one and appends to it; the writer seals chunks, reads them in
//! the order in which they were claimed, and frees them once their events are in the file. A thread that finds no
//! free chunk drops its event and counts it. `protocol` says who may touch a chunk when, `codec` what is in one,
//! and `region` where they live, beside the `string_table` and the `control_block`. The format is private: both ends
//! are the same build.

mod codec;
mod control_block;
mod cursor;
mod decoder;
mod gap_notes;
mod known_call;
mod packed_work;
mod producer;
mod protocol;
mod reader;
mod region;
mod string_table;

#[cfg(all(test, loom))]
mod loom_tests;
#[cfg(all(test, not(loom)))]
mod tests;

pub use control_block::{ControlBlock, Edge, Order, WriterStatus};
pub use known_call::{KnownCall, KnownEntry, KnownWork};
pub use producer::{KnownCalls, Producer};
pub use reader::{Reader, Spooled};
pub use region::Spool;

const CHUNK_BYTES: usize = 16 << 10;
/// Enough for four of HIP's queues to fill with launches while the writer has no processor.
const CHUNKS: usize = 384;
/// How many threads can say, between two of the writer's rounds, that they have dropped events.
const GAP_NOTES: usize = 512;
