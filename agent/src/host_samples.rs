//! Starts the thread that samples the host.

use gputrace_core::{Error, Notice};
use gputrace_process::guest;
use gputrace_stacks::host::sample_until_closed;

use crate::tracing::Tracing;

/// It never waits for the new thread, which needs the dynamic loader's lock.
pub fn start(tracing: &Tracing) {
    let Some(period) = tracing.config.host_samples else { return };
    let Tracing { collector, host_samples: log, sinks, .. } = tracing.clone();
    let sample = move || {
        if let Some(presence) = &collector.log.presence {
            guest::entry((), || sample_until_closed(presence, &log, period, &sinks));
        }
    };
    if let Err(error) = guest::spawn("gputrace-host", sample) {
        let problem = format!("the host is not sampled, because no thread could be started: {error}");
        tracing.sinks.notify(Notice::warning(Error::new(problem, "Raise the limit on threads.")));
    }
}
