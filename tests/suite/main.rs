//! gputrace from the outside. One binary, because each would link perfetto_protos again.

mod alarms;
mod answers;
mod archives;
#[cfg(feature = "rocm")]
mod att;
#[cfg(feature = "rocm")]
mod att_instructions;
mod attribution;
mod backends;
mod background;
mod bindings;
mod consumers;
mod counters;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cuda")]
mod cuda_sharing;
#[cfg(feature = "cuda")]
mod cuda_trouble;
#[cfg(feature = "cuda")]
mod cuda_unusual_work;
#[cfg(feature = "cuda")]
mod cuda_watch;
#[cfg(feature = "cuda")]
mod cuda_windows;
mod custom_args;
mod databases;
mod deaths;
mod diff;
mod encoder;
mod export;
#[cfg(feature = "rocm")]
mod fake_gpu;
mod findings;
mod findings_recorded;
mod gpus;
mod ground_truth;
mod host;
mod host_findings;
mod import;
mod independent;
#[cfg(feature = "cuda")]
mod jobs;
#[cfg(feature = "cuda")]
mod lifecycle;
mod losses;
mod manual;
mod merge;
#[cfg(feature = "cuda")]
mod metrics;
mod nsight;
mod nsight_export;
mod open;
mod otlp;
mod outputs;
mod overlay;
#[cfg(feature = "rocm")]
mod panics;
#[cfg(feature = "cuda")]
mod payloads;
mod programs;
mod prometheus;
mod public;
mod pytorch;
mod ranks;
mod record;
mod released;
mod rig;
mod ring;
#[cfg(feature = "rocm")]
mod rocm;
#[cfg(feature = "rocm")]
mod rocm_check;
#[cfg(feature = "rocm")]
mod rocm_queues;
#[cfg(feature = "rocm")]
mod rocm_sharing;
mod rocprof;
mod sampled;
mod sampled_ranks;
mod sampled_recorded;
mod sandbox;
mod screen;
mod shapes;
mod signals;
mod stack_graphs;
mod stacks;
mod steps;
mod stress;
mod tables;
mod terminal;
#[cfg(feature = "rocm")]
mod thread_trace;
mod times;
mod torch;
mod untraced;
mod watch;
mod windows;
mod xla;
mod xspace;
