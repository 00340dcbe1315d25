//! The options of the commands that read traces.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::communication::CommunicationArgs;

/// The only local port that every release of Perfetto's UI may fetch from.
pub const UI_PORT: u16 = 9001;

const TRACES: &str = "Traces from gputrace, torch.profiler, JAX, TensorFlow, rocprofv3 or Nsight Systems, or folders or archives of them";

#[derive(Args, Default)]
pub struct ReportArgs {
    #[arg(required = true, value_name = "TRACE", help = TRACES)]
    pub traces: Vec<PathBuf>,

    /// Print everything, as JSON
    #[arg(long)]
    pub json: bool,

    /// Exit with 1 unless the trace is complete
    #[arg(long)]
    pub check: bool,

    /// Show only the GPU's time, totalled by this
    #[arg(long, value_name = "WHAT")]
    pub by: Option<By>,

    /// Show this many rows of each table
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub top: Option<usize>,

    /// Show only the kernels, or with --by the rows, whose names match
    #[arg(long, value_name = "REGEX")]
    pub grep: Option<String>,

    /// Give the figures of the whole trace, and not of its steady state
    #[arg(long)]
    pub whole: bool,

    /// With --by op or stack, total this hardware counter instead, over the kernels that have it
    #[arg(long, value_name = "NAME")]
    pub counter: Option<String>,

    /// The range that begins each step, if the wrong one is found: its name, a prefix, or a pattern
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,

    #[command(flatten)]
    pub cut: CutArgs,

    #[command(flatten)]
    pub communication: CommunicationArgs,
}

#[derive(Args)]
pub struct DiffArgs {
    /// The trace to compare with, or a folder of them
    pub base: PathBuf,

    /// The trace to judge, or a folder of them
    pub new: PathBuf,

    /// Print everything, as JSON
    #[arg(long)]
    pub json: bool,

    /// What to compare by; ranges also compare runs on different vendors' GPUs
    #[arg(long, value_name = "WHAT", default_value = "kernel")]
    pub by: By,

    /// The range that begins each step, if the wrong one is found: its name, a prefix, or a pattern
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,

    /// Exit with 1 if a step, the GPU time or a large row is slower by more than this, or if that cannot be told
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub fail_above: Option<f64>,

    #[command(flatten)]
    pub communication: CommunicationArgs,
}

#[derive(Args)]
pub struct ExportArgs {
    #[arg(required = true, value_name = "TRACE", help = TRACES)]
    pub traces: Vec<PathBuf>,

    /// By default the one that OUT's suffix names, such as .json or .svg, and otherwise perfetto
    #[arg(long)]
    pub format: Option<Format>,

    /// The file to write; for parquet a folder, and for chrome either
    #[arg(short, long, value_name = "OUT", value_parser = super::values::output())]
    pub output: Option<PathBuf>,

    /// Send OTLP there over HTTP, as the variables OTEL_EXPORTER_OTLP_* say; with `--format otlp` they can give the URL too
    #[arg(long, value_name = "URL", conflicts_with = "output")]
    pub endpoint: Option<String>,

    /// In a flame graph or folded stacks, show the GPUs' idle time by what the host was doing
    #[arg(long, conflicts_with = "endpoint")]
    pub idle: bool,

    #[command(flatten)]
    pub cut: CutArgs,

    #[command(flatten)]
    pub communication: CommunicationArgs,
}

#[derive(Args)]
pub struct MergeArgs {
    #[arg(required = true, value_name = "TRACE", help = TRACES)]
    pub traces: Vec<PathBuf>,

    /// The trace to write, in the format that its suffix names
    #[arg(short, long, value_name = "OUT", value_parser = super::values::output())]
    pub output: PathBuf,

    #[command(flatten)]
    pub communication: CommunicationArgs,
}

#[derive(Args)]
pub struct OpenArgs {
    /// A trace of any format that gputrace reads, or a folder of them
    pub trace: PathBuf,

    /// The port to serve it on, on loopback; 0 for any that is free
    #[arg(long, default_value_t = UI_PORT)]
    pub port: u16,

    /// Only print the link
    #[arg(long)]
    pub no_browser: bool,
}

#[cfg(feature = "rocm")]
#[derive(Args)]
pub struct AttArgs {
    /// A folder of .att files, as `record --att` and `rocprofv3 --att` write them
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,

    /// How many instructions to show of each function
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,

    /// Print every wave and every instruction, as JSON
    #[arg(long)]
    pub json: bool,

    /// Also write a trace for Perfetto
    #[arg(short, long, value_name = "FILE", value_parser = super::values::output())]
    pub output: Option<PathBuf>,

    /// The shader clock to assume for that trace, where the files have no clock of their own
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    pub mhz: u32,

    /// Draw each cycle as 1 ns in that trace, so that no instruction is too short to see
    #[arg(long, requires = "output", conflicts_with = "mhz")]
    pub cycles: bool,

    /// The most instructions to draw in that trace
    #[arg(long, value_name = "N", default_value_t = 1_000_000, requires = "output")]
    pub max_instructions: usize,
}

/// In nanoseconds.
#[derive(Args, Clone, Copy, Default)]
pub struct CutArgs {
    /// Leave out what comes before this time since the trace's start, such as 1.5s or 200ms
    #[arg(long, value_name = "T", value_parser = nanoseconds)]
    pub from: Option<u64>,

    /// Leave out what comes from this time on
    #[arg(long, value_name = "T", value_parser = nanoseconds)]
    pub to: Option<u64>,
}

impl CutArgs {
    pub fn is_whole(self) -> bool {
        self.from.is_none() && self.to.is_none()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum By {
    #[default]
    Kernel,
    Range,
    /// PyTorch's operators, from `record --stacks all` or from torch.profiler; or XLA's operations
    Op,
    /// The code that launched the work, from `record --stacks`
    Stack,
    /// A model's modules, from `record --stacks all` or from torch.profiler; or XLA's scopes
    Module,
    /// Operators and their inputs, with TFLOP/s, from `record --shapes`, torch.profiler or `emit_nvtx`
    Shape,
    /// Communication, by operation, group and size
    Collective,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// gputrace's own, which Perfetto opens
    Perfetto,
    /// JSON as torch.profiler writes it; gzipped if OUT ends in .gz
    Chrome,
    /// OpenTelemetry spans: protobuf, or JSON if OUT ends in .json
    Otlp,
    /// Tables for DuckDB or Spark
    Parquet,
    /// A line for each stack: its frames, its kernel and its GPU nanoseconds
    Folded,
    /// The same as a flame graph, in SVG
    Flamegraph,
}

/// A bare number is seconds.
fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text.replace(['µ', 'μ'], "u")).ok());
    time.and_then(|time| time.as_nanos().try_into().ok()).ok_or("give a time such as 1.5s, 200ms or 40us")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("give a number of percent, such as 3"),
    }
}
