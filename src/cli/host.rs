//! The option that controls samples of the host.

use std::time::Duration;

use clap::Args;
use gputrace_core::{Error, default_host_samples};

use super::values::time;

#[derive(Args)]
pub struct HostArgs {
    /// Sample a thread's stack once it has been away from the GPU for this long, or never [default: 1ms]
    ///
    /// The samples say which line keeps the GPU waiting. They put the names of files and functions in the trace.
    /// GPUTRACE_HOST_SAMPLES=off also turns them off.
    #[arg(long, value_name = "TIME|off", value_parser = period)]
    host_samples: Option<Period>,
}

#[derive(Clone, Copy)]
struct Period(Option<Duration>);

impl HostArgs {
    pub fn period(&self) -> Result<Option<Duration>, Error> {
        match self.host_samples {
            Some(Period(period)) => Ok(period),
            None => default_host_samples(),
        }
    }
}

fn period(text: &str) -> Result<Period, String> {
    let allowed = Duration::from_micros(10)..=Duration::from_secs(1);
    match time(text) {
        _ if text == "off" => Ok(Period(None)),
        Ok(period) if allowed.contains(&period) => Ok(Period(Some(period))),
        _ => Err("give off, or a time from 10us to 1s, such as 1ms".into()),
    }
}
