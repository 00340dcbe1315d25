//! When to record, and when to save what has been recorded.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Config;

/// The windows in which work is recorded. The default is one that never closes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub trigger: Trigger,
    /// From the start of the recording. Until then the trigger is ignored.
    pub delay: Duration,
    /// The longest that a window lasts.
    pub duration: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    /// One window, as soon as the delay has passed.
    #[default]
    Once,
    /// Only `gputrace start`.
    Command,
    /// The program's calls to `cudaProfilerStart` and the like.
    Profiler,
    /// Every range of this name.
    Range(RangeName),
    Steps {
        name: RangeName,
        skip: u64,
        count: Option<u64>,
    },
    /// Between these windows, calls and ranges are still recorded.
    DutyCycle {
        timed: Duration,
        period: Duration,
    },
}

impl Config {
    /// In a watched job, only `gputrace start` opens one, and one that is forgotten closes by itself.
    pub fn windows(&self) -> Schedule {
        match self.sampling {
            Some(_) => Schedule {
                trigger: Trigger::Command,
                duration: Some(Schedule::LONGEST_WATCHED_WINDOW),
                ..Schedule::default()
            },
            None => self.schedule.clone(),
        }
    }

    /// If so, the calls between windows are followed, whether or not they are recorded.
    pub fn watches_for_stalls(&self) -> bool {
        self.dump_on.iter().any(|condition| matches!(condition, DumpCondition::Stall(_) | DumpCondition::UnusualStall))
    }
}

impl Schedule {
    pub const LONGEST_WATCHED_WINDOW: Duration = Duration::from_secs(600);

    pub fn logs_between_windows(&self) -> bool {
        matches!(self.trigger, Trigger::DutyCycle { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DumpCondition {
    /// A range took longer than this.
    SlowRange(RangeName, Duration),
    /// A stream or a call has made no progress for this long.
    Stall(Duration),
    /// Likewise, for longer than start-up, compiling or the job's own long work would explain.
    UnusualStall,
    /// A step took this many times its usual length.
    SlowStep(u32),
}

impl DumpCondition {
    pub const SLOW_STEP_FACTOR: u32 = 4;
}

/// Stands for that name, and for it with a number after it, as in "step 12" or "ProfilerStep#12".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeName(pub String);

impl RangeName {
    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        let Some(rest) = name.strip_prefix(self.0.as_bytes()) else { return false };
        let separator = rest.iter().take_while(|byte| b" #_-:=".contains(byte)).count();
        let continues_a_number = separator == 0 && self.0.ends_with(|last: char| last.is_ascii_digit());
        let number = &rest[separator..];
        rest.is_empty() || !continues_a_number && !number.is_empty() && number.iter().all(u8::is_ascii_digit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stands_for_its_numbered_forms_alone() {
        let matches = |chosen: &str, name: &str| RangeName(chosen.into()).matches(name.as_bytes());
        assert!(["step", "step 12", "step#3", "step_0", "step7"].iter().all(|name| matches("step", name)));
        assert!(!["steps", "step ", "step 1 of 2", "optimizer step", ""].iter().any(|name| matches("step", name)));
        assert!(matches("step 1", "step 1") && !matches("step 1", "step 12"));
    }
}
