//! What the libraries above a GPU's driver say about their work. It needs no vendor's tracing library.

pub mod nccl;
mod origins;
pub mod torch;
pub mod xla;

pub use origins::{describe_origins, describes_nodes};
