//! What the user asks to have recorded.

mod host_samples;
mod launch_filter;
mod options;
mod schedule;
mod selection;
mod thread_trace;

pub use host_samples::{HOST_SAMPLE_PERIOD, HOST_SAMPLES_VARIABLE, default_host_samples};
pub use launch_filter::{LaunchChooser, LaunchFilter};
pub use options::{Config, GraphMode, Sampling};
pub use schedule::{DumpCondition, RangeName, Schedule, Trigger};
pub use selection::{ActivityKind, CallSelection, KindSelection, Layer};
pub use thread_trace::{CodeCapture, ThreadTrace};
