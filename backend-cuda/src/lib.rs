//! NVIDIA GPUs with no CUPTI, for `gputrace watch`. It stands in front of the driver's entry points, logs every call
//! that gives a GPU work or waits for it, and times a sample of that work between CUDA events.
//!
//! - `wrappers` hands out the functions that the program calls, and `dispatch` routes each call.
//! - `repeat` logs the launches that a thread has in its `sites`, by its `lane`. `launches` logs and samples all other work.
//! - `lifecycle` follows streams, contexts, code and graphs.
//! - `timing` puts events around a launch, while `hold` keeps its stream waiting. After a copy it needs `side` too.
//! - `harvest` reads the events on a thread of its own, and [`CudaTracer`] passes the results to the writer.
#![allow(unsafe_code, reason = "nearly every module here calls C or is called by it")]

mod api;
mod call;
mod clock;
mod context;
mod devices;
mod dispatch;
mod graphs;
mod harvest;
mod hold;
mod kernels;
mod lane;
mod launch_config;
mod launches;
mod lifecycle;
mod pace;
mod parameters;
mod registry;
mod repeat;
mod side;
mod sites;
mod spec;
mod stream;
mod thread;
mod timing;
mod tracer;
mod transfers;
mod watcher;
mod wrappers;

pub use dispatch::{has_conditional_graphs, level_for_left_calls, stream_number};
pub use thread::{Claim, claim};
pub use tracer::CudaTracer;
pub use wrappers::wrap;
