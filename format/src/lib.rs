//! What the Perfetto exporter and importer agree on. docs/trace-format.md describes it in prose.

pub mod args;
pub mod counters;
pub mod fields;
mod opener;
pub mod origin;
pub mod wire;

pub use opener::{Opener, VERSION};

/// The most that one compressed packet may expand to.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
/// The most that all of a segment's may, and the most slices that it may hold.
pub const MAX_SEGMENT_BYTES: usize = 256 << 20;
pub const MAX_SEGMENT_SLICES: usize = 1 << 22;
/// The most frames that a stack may have.
pub const MAX_STACK_FRAMES: usize = 1024;

/// The category of the instants that show a process's facts in Perfetto. The importer reads the header instead.
pub const META_CATEGORY: &str = "meta";
