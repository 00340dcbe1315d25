//! The options of the commands that act on a recording made by another.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct RecordingChoice {
    /// The pid of `gputrace watch`, of `gputrace record` or of a traced process [default: your only recording, or the one in this folder]
    pub pid: Option<u32>,

    /// Act on all of your recordings on this host
    #[arg(long, conflicts_with = "pid")]
    pub all: bool,
}

#[derive(Args)]
pub struct DumpArgs {
    #[command(flatten)]
    pub which: RecordingChoice,

    /// The trace to write [default: the recording's output, numbered, as in run.dump1.pftrace]
    #[arg(short, long, value_name = "FILE", conflicts_with = "all", value_parser = super::values::output())]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Where the output was to go [default: this folder, or wherever one of your recordings is found]
    pub folder: Option<PathBuf>,
}
