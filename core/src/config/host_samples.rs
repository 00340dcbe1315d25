//! How often the host is sampled, as the flag and the environment spell it.

use std::time::Duration;

use crate::{Error, Result};

/// How long a thread is away from the GPU before it is sampled, and the time between its first samples.
pub const HOST_SAMPLE_PERIOD: Duration = Duration::from_millis(1);
/// For the library, which has no flags, and for a whole cluster at once.
pub const HOST_SAMPLES_VARIABLE: &str = "GPUTRACE_HOST_SAMPLES";

/// The period, unless the environment turns the samples off.
pub fn default_host_samples() -> Result<Option<Duration>> {
    match std::env::var_os(HOST_SAMPLES_VARIABLE).unwrap_or_default().to_string_lossy().to_lowercase().trim() {
        "" | "on" | "1" => Ok(Some(HOST_SAMPLE_PERIOD)),
        "off" | "0" => Ok(None),
        other => Err(Error::new(format!("{HOST_SAMPLES_VARIABLE} is {other:?}"), "Set it to on or off.")),
    }
}
