//! The trace file's schema, which the Perfetto exporter and importer share. docs/trace-format.md describes it.
//!
//! All that is stored has a type or a name here, with conversions to and from the model in `gputrace_core`. So a
//! rename there can stop this crate from compiling, but cannot change a file.
//!
//! Each version only adds to the one before, and one reader reads them all. A change that an older reader would
//! misread needs a new version, and a trace of that version in `tests/released`.

pub mod fields;
pub mod json;
mod opener;
pub mod v1;
pub mod v2;
pub mod v3;
pub mod wire;

pub use opener::Opener;

/// The newest version of the format that this build reads and writes.
pub const VERSION: u32 = v3::VERSION;

/// The most that one compressed packet may expand to.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
/// The most that all of a segment's may, and the most slices that it may hold.
pub const MAX_SEGMENT_BYTES: usize = 256 << 20;
pub const MAX_SEGMENT_SLICES: usize = 1 << 22;
/// The most frames that a stack may have.
pub const MAX_STACK_FRAMES: usize = 1024;
