//! What CUPTI's callbacks say of the program: its calls, and its contexts, streams and graphs.

mod call;
mod call_table;
mod expected;
mod graph_captures;
mod graph_sizes;
pub mod graph_survey;
mod graph_timing;
mod graphs;
pub mod host_functions;
mod kernel_names;
mod launchers;
mod recorder;
mod resources;
mod slots;
mod streams;
mod subscriber;
mod thread;
mod whole_graphs;

pub use call::Call;
pub use call_table::{CallSpec, CallTable, Interest};
pub use expected::expected_ops;
pub use graphs::Graphs;
pub use host_functions::HostFunctions;
pub use recorder::CallRecorder;
pub use resources::Resources;
pub use subscriber::Subscriber;
pub use thread::{ThreadState, unobserved};
