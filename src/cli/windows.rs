//! The options that say when to record, and how much to keep.

use std::time::Duration;

use clap::{Args, value_parser};
use gputrace_core::{Config, DumpCondition, Error, RangeName, Schedule, Trigger};

use super::values::{bytes, time};

const SMALLEST_FILE_BYTES: u64 = 64 << 10;

#[derive(Args)]
#[command(next_help_heading = "Windows")]
pub struct WindowArgs {
    /// Record nothing until this long after the start
    #[arg(long, value_name = "TIME", value_parser = time)]
    delay: Option<Duration>,

    /// Close each window after this long; the program runs on
    #[arg(long, value_name = "TIME", value_parser = positive_time, conflicts_with = "duty_cycle")]
    duration: Option<Duration>,

    /// Record between cudaProfilerStart and Stop (cuda-profiler), or inside each range of a name (range:NAME)
    #[arg(long, value_name = "WHAT", value_parser = capture_range, group = "trigger")]
    capture_range: Option<Trigger>,

    /// The range or mark that is a step; it may have a number after its name
    #[arg(long, value_name = "NAME", value_parser = range_name, group = "trigger")]
    step: Option<RangeName>,

    /// Steps to let pass first
    #[arg(long, value_name = "N", requires = "step")]
    skip: Option<u64>,

    /// Steps to record [default: all the rest]
    #[arg(long, value_name = "N", requires = "step", value_parser = value_parser!(u64).range(1..))]
    steps: Option<u64>,

    /// Record nothing until `gputrace start`
    #[arg(long, group = "trigger", conflicts_with = "delay")]
    paused: bool,

    /// Record calls and ranges all the time, and GPU times for only a part of each period, such as 1s/60s
    #[arg(long, value_name = "TIME/TIME", value_parser = duty_cycle, group = "trigger")]
    duty_cycle: Option<Trigger>,

    /// Keep only this much of the recent past, and up to as much again
    #[arg(long, value_name = "TIME", value_parser = positive_time, help_heading = "Flight recorder")]
    ring: Option<Duration>,

    /// Save a copy when a range is slow ('range:decode>80ms'), a step is (step:4x) or nothing moves (stall:10s); may be repeated
    #[arg(long, value_name = "WHEN", value_parser = dump_condition, help_heading = "Flight recorder")]
    dump_on: Vec<DumpCondition>,

    /// The most copies that --dump-on saves
    #[arg(long, value_name = "N", default_value_t = 10, requires = "dump_on", help_heading = "Flight recorder")]
    pub max_dumps: u32,

    /// The largest trace for each process. What comes later counts as lost; with --ring, the oldest goes instead
    #[arg(long, value_name = "SIZE", value_parser = file_size, help_heading = "Flight recorder")]
    max_size: Option<u64>,
}

impl WindowArgs {
    fn trigger(&self) -> Trigger {
        if let Some(trigger) = self.capture_range.as_ref().or(self.duty_cycle.as_ref()) {
            trigger.clone()
        } else if let Some(name) = self.step.clone() {
            Trigger::Steps { name, skip: self.skip.unwrap_or(0), count: self.steps }
        } else if self.paused {
            Trigger::Command
        } else {
            Trigger::default()
        }
    }

    pub fn apply(&self, config: Config) -> Result<Config, Error> {
        let schedule =
            Schedule { trigger: self.trigger(), delay: self.delay.unwrap_or_default(), duration: self.duration };
        check_ranges(Config {
            schedule,
            ring: self.ring,
            dump_on: self.dump_on.clone(),
            max_bytes: self.max_size,
            ..config
        })
    }
}

pub fn check_ranges(config: Config) -> Result<Config, Error> {
    let needs_ranges = matches!(config.schedule.trigger, Trigger::Range(_) | Trigger::Steps { .. })
        || config.dump_on.iter().any(|condition| matches!(condition, DumpCondition::SlowRange(..)));
    if needs_ranges && !config.calls.ranges() {
        return Err(Error::new("an option names a range, and ranges are not recorded", "Leave range in --trace."));
    }
    Ok(config)
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    let time = time(text)?;
    if time.is_zero() { Err("give a time longer than zero".into()) } else { Ok(time) }
}

fn range_name(text: &str) -> Result<RangeName, String> {
    if text.is_empty() { Err("give the range's name".into()) } else { Ok(RangeName(text.into())) }
}

fn capture_range(text: &str) -> Result<Trigger, String> {
    match text.strip_prefix("range:") {
        Some(name) => range_name(name).map(Trigger::Range),
        None if text == "cuda-profiler" => Ok(Trigger::Profiler),
        None => Err("give cuda-profiler or range:NAME".into()),
    }
}

fn duty_cycle(text: &str) -> Result<Trigger, String> {
    if let Some((timed, period)) = text.split_once('/')
        && let (Ok(timed), Ok(period)) = (positive_time(timed), time(period))
        && timed < period
    {
        Ok(Trigger::DutyCycle { timed, period })
    } else {
        Err("give a time and a longer period, such as 1s/60s".into())
    }
}

pub fn dump_condition(text: &str) -> Result<DumpCondition, String> {
    if let Some((name, limit)) = text.strip_prefix("range:").and_then(|rest| rest.rsplit_once('>')) {
        Ok(DumpCondition::SlowRange(range_name(name.trim_end())?, time(limit.trim())?))
    } else if let Some(limit) = text.strip_prefix("stall:") {
        positive_time(limit).map(DumpCondition::Stall)
    } else if let Some(factor) = text.strip_prefix("step:") {
        let factor = factor.strip_suffix('x').and_then(|number| number.parse().ok()).filter(|&factor| factor >= 2);
        factor.map(DumpCondition::SlowStep).ok_or_else(|| "give a whole factor of 2 or more, as in step:4x".into())
    } else {
        Err("give 'range:NAME>TIME', in quotes so that the shell leaves the > alone, stall:TIME, or step:Nx".into())
    }
}

pub fn file_size(text: &str) -> Result<u64, String> {
    let size = bytes(text)?;
    if size >= SMALLEST_FILE_BYTES { Ok(size) } else { Err("give a size of 64K or more".into()) }
}
