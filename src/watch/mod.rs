//! `gputrace watch`: a recording that samples, keeps a ring, and never stands in its program's way.

mod exposition;
mod server;
mod unreachable;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gputrace_core::{Config, Error, Notice, Result};

use crate::cli::WatchArgs;
use crate::record::{self, Recording, child, summary};
use crate::text;

pub fn run(args: &WatchArgs) -> Result<u8> {
    let listener = args.listen.as_deref().and_then(|address| server::bind(address).map_err(warn).ok());
    let config = Config { publishes_metrics: listener.is_some(), ..args.config()? };
    let recording = match Recording::prepare(&args.output, config.clone(), &args.command, &record::warn) {
        Ok(recording) => recording,
        Err(error) => {
            text::say(&format!("warning: the program runs unwatched: {error}"));
            return Err(run_unwatched(&args.command));
        }
    };
    if let Some(obstacle) = unreachable::obstacle(&args.command) {
        warn(obstacle);
    }
    if let Some(listener) = listener {
        server::serve(listener, recording.keeper.clone()).unwrap_or_else(warn);
    }
    let outcome = recording.run(args.max_dumps, &args.command, &record::warn)?;
    summary::print(&outcome, &config);
    Ok(outcome.status)
}

fn warn(error: Error) {
    record::warn(&Notice::warning(error));
}

/// The program takes this process's place, so this returns only if it cannot be started.
fn run_unwatched(command: &[OsString]) -> Error {
    child::cannot_run(&command[0], &Command::new(&command[0]).args(&command[1..]).exec())
}
