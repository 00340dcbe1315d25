//! An operator's inputs, the arithmetic that they call for, and how fast a GPU could do it.

mod inputs;
mod peaks;
mod work;

pub use inputs::Inputs;
pub use peaks::Peak;
pub use work::{Work, WorkKind};
