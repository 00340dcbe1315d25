//! Shares CUPTI with the program's own profiler.
//!
//! CUPTI has one subscription, one clock and one set of buffers. We hold them, and both sides go through the `hub`:
//! the tracer by the table that `tracer_calls` makes, and the profiler by `entry_points`, which `redirect` puts in the
//! place of CUPTI's own functions. CUPTI is asked for what either wants, and each gets only what it asked for.

mod callbacks;
mod clock;
mod delivery;
mod drops;
mod earlier;
mod entry_points;
mod hub;
mod kinds;
mod originals;
mod ranges;
mod records;
mod redirect;
pub mod sizes;
mod strings;
pub mod times;
mod tracer_calls;
mod yielded;

pub use callbacks::is_routed;
pub use hub::{Hub, TracerBuffers};
pub use redirect::{redirect_profilers, watch_for_profilers};
pub use tracer_calls::share;
