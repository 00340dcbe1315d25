//! What `record` and `watch` do while the program runs: show notices, answer alarms, and clear up after the dead.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gputrace_core::Notice;
use gputrace_run_folder::{Keeper, Moment, Run};

use super::dumps::Dumps;
use super::summary;
use super::untraced::UntracedSearch;
use crate::{output, text};

/// The folder may be on a shared disk, so it is not listed more often without need.
const ROUND: Duration = Duration::from_secs(1);

pub struct Supervisor<'a> {
    keeper: &'a Keeper,
    untraced: UntracedSearch,
    show: &'a dyn Fn(&Notice),
    shown: HashSet<String>,
    last_round: Instant,
    dumps: Dumps,
    /// How many processes were past their last window at the last round.
    spent_before: usize,
    /// And when the trace was last written.
    spent_when_written: usize,
}

impl<'a> Supervisor<'a> {
    pub fn new(keeper: &'a Keeper, max_dumps: u32, show: &'a dyn Fn(&Notice)) -> Self {
        Self {
            keeper,
            untraced: UntracedSearch::new(&keeper.run().plan.config),
            show,
            shown: HashSet::new(),
            last_round: Instant::now(),
            dumps: Dumps::new(max_dumps),
            spent_before: 0,
            spent_when_written: 0,
        }
    }

    pub fn tick(&mut self, program: u32) {
        self.untraced.look_if_due(program, self.keeper);
        let run = self.keeper.run();
        self.answer_alarms(&run);
        if self.last_round.elapsed() >= ROUND {
            self.show_notices();
            self.write_once_the_windows_are_over(&run);
            run.clean_up_after_children(program);
            self.keeper.refresh();
            self.keeper.prepare_to_finish();
            self.last_round = Instant::now();
        }
    }

    /// For when the program has ended.
    pub fn last_tick(&mut self) {
        self.untraced.finish(self.keeper);
        self.answer_alarms(&self.keeper.run());
    }

    pub fn show_notices(&mut self) {
        let run = self.keeper.run();
        for notice in run.plan.notices().into_iter().chain(run.gaps()) {
            self.show_once(&notice);
        }
    }

    fn answer_alarms(&mut self, run: &Run) {
        for notice in self.dumps.answer_alarms(run) {
            self.show_once(&notice);
        }
    }

    /// A server may never end. Ranks close their windows at about the same time, so this waits for a quiet round.
    fn write_once_the_windows_are_over(&mut self, run: &Run) {
        let plan = &run.plan;
        if plan.config.schedule == Default::default() || plan.output.fixed().is_some_and(output::is_special) {
            return;
        }
        let spools = plan.parts().into_iter().filter_map(|info| plan.spool_of(&info));
        let spent = spools.filter(|spool| spool.control_block().status().is_spent).count();
        let is_quiet = spent == self.spent_before;
        self.spent_before = spent;
        if is_quiet && spent > self.spent_when_written {
            self.spent_when_written = spent;
            let outcome = run.snapshot(Moment::Now, "its window had closed", &|path| path.into());
            for line in summary::saved(&outcome) {
                text::say(&format!("{line}; the window has closed, and the program runs on"));
            }
        }
    }

    fn show_once(&mut self, notice: &Notice) {
        if self.shown.insert(notice.problem.clone()) {
            (self.show)(notice);
        }
    }
}
