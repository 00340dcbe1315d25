//! The `gputrace` command.

mod agent_library;
#[cfg(feature = "rocm")]
mod att;
mod cli;
mod control;
mod demo;
mod diff;
mod doctor;
mod drafts;
mod exit_status;
mod export;
mod http;
mod input;
mod library_files;
mod merge;
#[cfg(feature = "cuda")]
mod metrics;
mod open;
mod own_executable;
#[cfg(feature = "cuda")]
mod preload_library;
mod probes;
mod record;
mod recover;
mod report;
mod signal_set;
mod simulate;
mod text;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use gputrace_run_folder::output;

use cli::Command;

fn main() -> ExitCode {
    let status = match Command::parse() {
        Command::Watch(args) => watch::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Start(which) => control::start(&which),
        Command::Stop(which) => control::stop(&which),
        Command::Dump(args) => control::dump(&args),
        Command::Recover(args) => recover::run(&args),
        Command::Report(args) => args.communication.apply().and_then(|()| report::run(&args)),
        Command::Diff(args) => args.communication.apply().and_then(|()| diff::run(&args)),
        Command::Export(args) => args.communication.apply().and_then(|()| export::run(&args)),
        Command::Merge(args) => args.communication.apply().and_then(|()| merge::run(&args)),
        Command::Open(args) => open::run(&args),
        #[cfg(feature = "rocm")]
        Command::Att(args) => att::run(&args),
        #[cfg(feature = "cuda")]
        Command::Metrics(args) => metrics::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "gputrace", &mut script);
            text::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
        Command::Demo { output } => demo::run(&output),
        Command::Doctor(args) => doctor::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Library { folder } => library_files::write(&folder),
        Command::Witness => Ok(std::io::stdin().read_line(&mut String::new()).map_or(1, |_| 0)),
        Command::Probe { what, cupti } => probes::probe_here(what, cupti.as_deref()),
    };
    match status {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            text::say(&format!("error: {error}"));
            ExitCode::from(exit_status::BAD_INPUT)
        }
    }
}
