//! `gputrace demo`: the whole path from injection to report, on the mock GPU.

use std::path::Path;

use gputrace_core::{Config, Error, Result};

use crate::cli::ReportArgs;
use crate::{own_executable, record, report, text};

pub fn run(output: &Path) -> Result<u8> {
    if crate::output::is_special(output) {
        return Err(Error::new("the demo reads its own trace, so that must be a file", "Give -o a file's name."));
    }
    let command = [own_executable::path()?.into(), "simulate".into(), "--training-steps=20".into()];
    // The mock's job has no lines of its own to name.
    let config = Config { host_samples: None, ..Config::default() };
    let recording = record::record(output, config, 0, &command, &|notice| text::say(&notice.to_string()))?;
    let traces: Vec<_> = recording.files.into_iter().map(|file| file.path).collect();
    let Some(trace) = traces.first().map(|path| path.display().to_string()) else {
        return Err(Error::new("the simulated job recorded nothing", "Run `gputrace doctor`."));
    };
    let status = report::run(&ReportArgs { traces, check: true, ..ReportArgs::default() })?;
    text::print(&format!("\nOpen {} at https://ui.perfetto.dev\n", text::printable(&trace)))?;
    Ok(status)
}
