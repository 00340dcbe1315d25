//! The command line.

mod communication;
mod control;
mod host;
mod launches;
mod listen;
pub mod metrics;
mod reading;
mod recording;
mod simulation;
mod thread_trace;
mod values;
mod watching;
mod windows;

use std::path::PathBuf;

use clap::Parser;

pub use control::{DumpArgs, RecordingChoice, RecoverArgs};
#[cfg(feature = "rocm")]
pub use reading::AttArgs;
pub use reading::{By, CutArgs, DiffArgs, ExportArgs, Format, MergeArgs, OpenArgs, ReportArgs, UI_PORT};
pub use recording::{DoctorArgs, Probe, RecordArgs};
pub use simulation::{End, Fault, SimulateArgs};
pub use watching::WatchArgs;

/// Traces GPU programs, unchanged, into files that open in Perfetto.
#[derive(Parser)]
#[command(name = "gputrace", version)]
pub enum Command {
    /// Run a job with tracing that is cheap enough to leave on, and save a trace when it stalls or slows down
    Watch(Box<WatchArgs>),
    /// Run a program and record all of its GPU work, and that of its children
    Record(Box<RecordArgs>),
    /// Open a window in a running recording; a watched job then has all its work timed
    Start(RecordingChoice),
    /// Close a running recording's window and write its trace; the program runs on
    Stop(RecordingChoice),
    /// Save what a running recording holds, without pausing the program
    Dump(DumpArgs),
    /// Finish the trace of a `gputrace watch` or `record` that was killed
    Recover(RecoverArgs),
    /// Say whether a trace is complete, where its time went, and why the GPU waited
    Report(ReportArgs),
    /// Compare the GPU time of two traces
    Diff(DiffArgs),
    /// Convert a trace, or cut a stretch out of it
    Export(ExportArgs),
    /// Put the traces of several ranks and hosts on one timeline
    Merge(MergeArgs),
    /// Show a trace in Perfetto, also from a remote machine
    Open(OpenArgs),
    /// Show the waves and the hottest instructions in a folder of AMD thread traces
    #[cfg(feature = "rocm")]
    Att(AttArgs),
    /// List NVIDIA's hardware metrics, and count the passes that a set needs
    #[cfg(feature = "cuda")]
    Metrics(metrics::MetricsArgs),
    /// Record a simulated training job and print its report; needs no GPU
    Demo {
        /// The trace to write
        #[arg(short, long, value_name = "FILE", default_value = "demo.pftrace", value_parser = values::output())]
        output: PathBuf,
    },
    /// Check the driver, the GPUs, and CUPTI or ROCm, and say how to fix each problem
    Doctor(DoctorArgs),
    /// Be a program on the mock GPU, to run under `gputrace record`
    Simulate(SimulateArgs),
    /// Write libgputrace.so and gputrace.h into a folder, for programs in C
    Library { folder: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Does nothing until its input ends; `record` looks at the signals that it is sent
    #[command(hide = true)]
    Witness,
    /// Runs one of doctor's checks that can crash
    #[command(hide = true)]
    Probe {
        what: Probe,
        #[arg(long)]
        cupti: Option<PathBuf>,
    },
}
