//! Saves what a recording holds so far. The program is not paused, and nothing waits for its GPU.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputrace_core::Timestamp;
use gputrace_core::spool::Spool;

use super::{Recording, Run, destination, output, parts};
use crate::{Alarm, Fate, Generations, PartInfo, spools};

/// For work that was launched before the alarm and is still running.
const WORK_WAIT: Duration = Duration::from_millis(500);
const WRITER_WAIT: Duration = Duration::from_secs(3);

struct Subject {
    info: PartInfo,
    files: Generations,
    spool: Option<Spool>,
}

impl Subject {
    fn spool(&self) -> Option<&Spool> {
        self.spool.as_ref().or(spools::of_this_process(&self.info))
    }

    fn lives(&self) -> bool {
        spools::of_this_process(&self.info).is_some() || parts::lives(&self.info, self.spool.as_ref())
    }

    /// Asks it to flush, and returns how long it may take, unless it has answered.
    fn patience(&self, asked_at: Timestamp) -> Option<Duration> {
        // One that has finished its trace has removed its spool.
        let is_writing = self.lives() && self.info.spool.as_ref().is_none_or(|path| Path::new(path).exists());
        let Some(panel) = self.spool().map(Spool::panel) else { return is_writing.then_some(WORK_WAIT) };
        panel.flush_requested.store(true, Relaxed);
        let vitals = panel.vitals();
        let patience = if vitals.alive_at >= asked_at { WORK_WAIT } else { WRITER_WAIT };
        (is_writing && vitals.answered_until < asked_at).then_some(patience)
    }

    fn fate(&self, alarm: &Alarm) -> Fate {
        match self.spool().map(|spool| spool.panel().vitals().alive_at) {
            _ if !self.lives() => parts::unknown_death(),
            Some(at) if at < alarm.at => Fate::Silent("did not answer (is it stopped, or its disk slow?)".into()),
            _ => Fate::Dumped(alarm.clone()),
        }
    }
}

impl Run {
    /// As of the moment when its files are held: a ring may go round while this waits for its turn.
    /// `rename` gives the file for each of the recording's outputs.
    pub fn snapshot(&self, reason: String, rename: &dyn Fn(&Path) -> PathBuf) -> Recording {
        let (plan, _turn) = (&self.plan, self.take_turn());
        let subject = |info| Subject { files: parts::files_of(plan, &info), spool: plan.spool_of(&info), info };
        let mut subjects = Vec::from_iter(plan.parts().into_iter().map(subject));
        let (began, alarm) = (Instant::now(), &Alarm { at: plan.clock.now(), reason });
        while subjects.iter().filter_map(|one| one.patience(alarm.at)).max() > Some(began.elapsed()) {
            std::thread::sleep(Duration::from_millis(5));
            subjects.iter_mut().for_each(|subject| subject.files.follow());
        }

        let drafts = match output::drafts_in(plan.folder()) {
            Ok(drafts) => drafts,
            Err(error) => return destination::publish(Vec::new(), vec![output::unwritable(plan.folder(), &error)]),
        };
        let (mut saved, mut failures) = (Vec::new(), Vec::new());
        for (index, subject) in subjects.iter_mut().enumerate() {
            let (fate, target) = (subject.fate(alarm), drafts.path().join(index.to_string()));
            match parts::copy(plan, &subject.info, &mut subject.files, fate, Some(alarm.at), &target) {
                Ok(part) => saved.push(parts::Part { output: rename(&part.output), ..part }),
                Err(error) => failures.push(error),
            }
        }
        destination::publish(saved, failures)
    }
}
