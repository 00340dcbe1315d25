//! What the libraries above a GPU's driver say about their work. It needs no vendor's tracing library.

mod calls;
pub mod nccl;
mod origins;
pub mod torch;
pub mod xla;

pub use calls::{enter_call, exit_call, needs_hooks, plain_log};
pub use origins::{describe_origins, describes_nodes};
