//! Saves a dump for each alarm, within the limit, and one for each trouble however many ranks notice it.

use gputrace_core::{Error, Notice, Timestamp};
use gputrace_run_folder::{Moment, Run};
use gputrace_writer::{Alarm, AlarmKind};

use super::summary;
use crate::{output, text};

pub struct Dumps {
    left: u32,
    /// Slow steps get only half, so that a hang on the job's last day still gets its dump.
    left_for_slow_steps: u32,
    saved: Vec<Alarm>,
    /// The last dump ends here.
    saved_until: Timestamp,
}

impl Dumps {
    pub fn new(most: u32) -> Self {
        Self { left: most, left_for_slow_steps: most.div_ceil(2), saved: Vec::new(), saved_until: Timestamp(0) }
    }

    /// Returns what the user must be warned of.
    pub fn answer_alarms(&mut self, run: &Run) -> Vec<Notice> {
        let alarms = if run.plan.config.dump_on.is_empty() { Vec::new() } else { run.plan.alarms() };
        let mut warnings = Vec::new();
        for alarm in alarms {
            let is_saved = alarm.at <= self.saved_until || self.saved.iter().any(|earlier| earlier.covers(&alarm));
            if !is_saved && let Err(error) = self.save(run, &alarm) {
                warnings.push(Notice::warning(error));
            }
            // Only now may the rings let go of its moment.
            run.plan.dismiss(&alarm);
        }
        warnings
    }

    fn save(&mut self, run: &Run, alarm: &Alarm) -> Result<(), Error> {
        let refusal = |problem| Error::new(problem, "Raise --max-dumps for more.");
        if self.left == 0 {
            return Err(refusal("--dump-on was met again, and no more is saved"));
        }
        if alarm.kind == AlarmKind::SlowStep {
            let problem = "another step was slow, and the dumps that are left are kept for stalls";
            self.left_for_slow_steps = self.left_for_slow_steps.checked_sub(1).ok_or_else(|| refusal(problem))?;
        }
        self.left -= 1;
        self.saved.push(alarm.clone());
        self.saved_until = alarm.pin().until.min(run.plan.clock.now());
        let dump = run.snapshot(Moment::Pinned(alarm.pin()), &alarm.reason, &|path| output::numbered(path, "dump"));
        for line in summary::saved(&dump) {
            text::say(&format!("{line}, because {}", alarm.reason));
        }
        if dump.files.is_empty() && dump.failures.is_empty() {
            let problem = format!("{}, but the ring no longer held that", alarm.reason);
            return Err(Error::new(
                problem,
                "Give --ring a longer span, and -o a folder that the program leaves alone.",
            ));
        }
        Ok(())
    }
}
