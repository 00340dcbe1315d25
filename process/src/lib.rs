//! What code needs to live in another program: guards for its entry points, its environment, its loaded libraries
//! and the names of their symbols. It knows nothing of GPUs or traces.

pub mod cache;
mod demangle;
mod environment;
pub mod guest;
mod heap;
pub mod listing;
pub mod loaded;
mod loads;
mod object;

pub use demangle::try_demangle;
pub use environment::set_variables;
pub use guest::MAX_TEXT_BYTES;
pub use heap::release_freed_memory;
pub use loads::watch_loads;
pub mod writeback;
