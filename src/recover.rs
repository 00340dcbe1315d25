//! `gputrace recover`: does what a `gputrace record` that was killed would have done at the end.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use gputrace_core::Result;
use gputrace_run_folder::Run;

use crate::cli::RecoverArgs;
use crate::exit_status::BAD_INPUT;
use crate::record::dumps::Dumps;
use crate::record::{self, summary};
use crate::{output, text};

pub fn run(args: &RecoverArgs) -> Result<u8> {
    let mut runs = match &args.folder {
        Some(folder) => {
            folder.read_dir().map_err(|error| gputrace_core::unreadable(folder.display(), &error))?;
            Run::open(folder).map_or_else(|| Run::all_for(folder), |run| vec![run])
        }
        None => here_or_registered(),
    };
    runs.retain(|run| !run.recorder_lives());
    if args.folder.is_none() && runs.iter().any(Run::is_near) {
        runs.retain(Run::is_near);
    }
    if runs.is_empty() {
        text::say("nothing to recover. If the output was elsewhere, or was recorded on another host, name its folder.");
    }
    Ok(runs.iter().map(recover).max().unwrap_or(0))
}

/// The registry does not outlive a restart of the host, and the working folder does.
fn here_or_registered() -> Vec<Run> {
    let mut runs = Run::registered();
    for run in Run::all_for(Path::new(".")) {
        if run.is_on_this_host() && runs.iter().all(|known| known.plan.folder != run.plan.folder) {
            runs.push(run);
        }
    }
    runs
}

fn recover(run: &Run) -> u8 {
    text::say(&format!("recovering {}", text::name(&run.command, 72)));
    // Those that were asked for after the recorder had died.
    for warning in Dumps::new(u32::MAX).answer_alarms(run) {
        record::warn(&warning);
    }
    let began = UNIX_EPOCH + Duration::from_nanos(run.plan.clock.began.0);
    let rename = |path: &Path| {
        // A later run may have written there, and a pipe's reader is long gone.
        let is_taken =
            path.metadata().and_then(|old| old.modified()).is_ok_and(|at| at > began) || output::is_special(path);
        if is_taken { output::numbered(path, "recovered") } else { path.into() }
    };
    let outcome = run.finish(None, &rename, &mut || {});
    summary::print(&outcome, &run.plan.config);
    if outcome.failures.is_empty() { 0 } else { BAD_INPUT }
}
