//! Saves what a recording holds so far. The program is not paused, and nothing waits for its GPU.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputrace_core::spool::{Spool, WriterStatus};
use gputrace_core::{Notice, Timestamp};
use gputrace_writer::{Generations, Interruption, Pin};

use crate::outcome::Outcome;
use crate::parts::Copied;
use crate::plan::{PartInfo, Plan};
use crate::{destination, drafts, output, parts};

/// For work that was launched before the alarm and is still running.
const WORK_WAIT: Duration = Duration::from_millis(500);
/// A window is closed first. Its last records come once the tracers are off, which can take a second.
const WINDOW_WAIT: Duration = Duration::from_secs(3);
const WRITER_WAIT: Duration = Duration::from_secs(3);

/// What a dump is of.
#[derive(Clone, Copy)]
pub enum Moment {
    Now,
    /// All that the rings held then.
    Pinned(Pin),
    /// Only what was launched in that time.
    Window(Pin),
}

/// One process, with its files held open.
struct Source {
    info: PartInfo,
    files: Generations,
    spool: Option<Spool>,
    /// As it was when `files` last held all that had been written.
    status: WriterStatus,
}

impl Source {
    fn hold(plan: &Plan, info: PartInfo, pin: Option<Pin>) -> Self {
        let spool = plan.spool_of(&info);
        let mut status = parts::status_of(&info, spool.as_ref());
        let mut files = parts::files_of(plan, &info);
        if let Some(pin) = pin {
            files.reach_back(&plan.part_path(info.process.key), pin.from);
            if files.is_past() {
                status = WriterStatus { alive_at: pin.until, settled_at: pin.until, ..WriterStatus::default() };
            }
        }
        Self { info, files, spool, status }
    }

    /// Returns false if the ring has gone round since the last time.
    fn follow(&mut self) -> bool {
        let status = parts::status_of(&self.info, self.spool.as_ref());
        let has_kept_up = self.files.follow();
        if has_kept_up && !self.files.is_past() {
            self.status = status;
        }
        has_kept_up
    }

    fn spool(&self) -> Option<&Spool> {
        self.spool.as_ref().or(self.info.own_spool())
    }

    fn lives(&self) -> bool {
        self.info.own_spool().is_some() || parts::lives(&self.info, self.spool.as_ref())
    }

    /// Asks it to flush, and returns how long it may take, unless it has answered.
    fn patience(&self, asked_at: Timestamp, work_wait: Duration) -> Option<Duration> {
        if self.files.is_past() {
            return None;
        }
        // One that has finished its trace has removed its spool.
        let is_writing = self.lives() && self.info.spool.as_ref().is_none_or(|path| Path::new(path).exists());
        let Some(control_block) = self.spool().map(Spool::control_block) else {
            return is_writing.then_some(work_wait);
        };
        control_block.flush_requested.store(true, Relaxed);
        let status = control_block.status();
        let patience = if status.alive_at >= asked_at { work_wait } else { WRITER_WAIT };
        (is_writing && status.answered_until < asked_at).then_some(patience)
    }

    fn follow_a_last_time(&mut self, at: Timestamp, reason: &str) -> Interruption {
        let lives = self.lives() || self.files.is_past();
        let has_kept_up = self.follow();
        if has_kept_up && !lives {
            parts::cause_of_end(self.spool.as_ref())
        } else if self.status.alive_at >= at || has_kept_up && self.spool().is_none() {
            Interruption::Dumped { at, reason: reason.into() }
        } else if has_kept_up {
            Interruption::Unresponsive("did not answer (is it stopped, or its disk slow?)".into())
        } else {
            Interruption::Unresponsive(
                "went round its ring while this dump was held up (dump again, or lengthen --ring)".into(),
            )
        }
    }
}

/// Now is when its files are held: a ring may have gone round while the caller waited for the folder's lock.
pub fn save(
    plan: &Plan,
    gaps: Vec<Notice>,
    moment: Moment,
    reason: &str,
    rename: &dyn Fn(&Path) -> PathBuf,
) -> Outcome {
    let (pin, since) = match moment {
        Moment::Now => (None, None),
        Moment::Pinned(pin) => (Some(pin), None),
        Moment::Window(pin) => (Some(pin), Some(pin.from)),
    };
    let mut sources = Vec::from_iter(plan.parts().into_iter().map(|info| Source::hold(plan, info, pin)));
    let began = Instant::now();
    let now = plan.clock.now();
    let until = pin.map_or(now, |pin| now.max(pin.from).min(pin.until));
    let work_wait = if since.is_some() { WINDOW_WAIT } else { WORK_WAIT };
    while sources.iter().filter_map(|source| source.patience(until, work_wait)).max() > Some(began.elapsed()) {
        std::thread::sleep(Duration::from_millis(5));
        for source in &mut sources {
            source.follow();
        }
    }
    // All before any is copied, which can take longer than a ring lasts.
    let interruptions = Vec::from_iter(sources.iter_mut().map(|source| source.follow_a_last_time(until, reason)));

    let drafts = match drafts::create_in(plan.folder()) {
        Ok(drafts) => drafts,
        Err(error) => return destination::publish(Vec::new(), vec![output::unwritable(plan.folder(), &error)], gaps),
    };
    let mut saved = Vec::new();
    let mut failures = Vec::new();
    for (index, (source, interruption)) in sources.into_iter().zip(interruptions).enumerate() {
        let Source { info, mut files, status, .. } = source;
        let target = drafts.path().join(index.to_string());
        match parts::copy(plan, &info, &mut files, status, interruption, Some(Copied { since, until }), &target) {
            Ok(part) => saved.push(parts::Part { output: rename(&part.output), ..part }),
            Err(error) => failures.push(error),
        }
    }
    destination::publish(saved, failures, gaps)
}
