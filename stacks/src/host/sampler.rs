//! The sampler's thread: whom to look at, and when to wake next.

use std::time::Duration;

use gputrace_core::{Clock, Error, Move, Notice, Presence, Seat, Sinks, Slice, ThreadId, Timestamp};
use gputrace_process::guest;

use super::absence::{Absence, next_look};
use super::inspector::{Inspector, Subject};
use super::log::SampleLog;
use super::scheduler;

/// A thread that moves cuts short a sleep of more than this many periods.
const DOZING_PERIODS: u64 = 4;
const LONGEST_SLEEP_NS: u64 = 1_000_000_000;
/// Each period may have this much work. After more, the sampler rests for longer, up to so many periods.
const WORK_NS: u64 = 200_000;
const LONGEST_REST_PERIODS: u64 = 8;

/// For a thread of its own.
pub fn sample_until_closed(presence: &Presence, log: &SampleLog, period: Duration, sinks: &Sinks) {
    presence.adopt();
    // Most of a job's processes never launch anything.
    presence.set_dozing(true);
    while presence.arrivals() == 0 {
        std::thread::park();
    }
    let period_ns = period.as_nanos() as u64;
    let mut sampler = match Inspector::new(sinks.clock, period_ns) {
        Ok(inspector) => Sampler::new(presence, inspector, sinks.clock, period_ns),
        Err(error) => return sinks.notify(Notice::warning(error)),
    };
    #[allow(unsafe_code)]
    // SAFETY: it sets only how late this thread's own timers may be.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, (period_ns / 20) as libc::c_ulong)
    };
    let mut told = Vec::new();
    while !log.is_closed() && !guest::panicked() {
        let began = sinks.clock.now();
        let due = if log.is_full() { began.plus(LONGEST_SLEEP_NS) } else { sampler.round(log) };
        for problem in sampler.take_problems() {
            if !told.contains(&problem) {
                sinks.notify(Notice::warning(problem.clone()));
                told.push(problem);
            }
        }
        let now = sinks.clock.now();
        let rest_ns = now.since(began).min(LONGEST_REST_PERIODS * WORK_NS) * period_ns / WORK_NS;
        sampler.sleep(due.since(now).max(rest_ns).min(LONGEST_SLEEP_NS));
    }
}

struct Sampler<'a> {
    presence: &'a Presence,
    inspector: Inspector,
    clock: Clock,
    period_ns: u64,
    arrivals: u32,
    launchers: Vec<(&'a Seat, Followed)>,
    /// In JAX other threads may launch all the work, while this one runs the program.
    main_thread: Followed,
    ended: Vec<Slice>,
}

struct Followed {
    subject: Subject,
    absence: Option<Absence>,
}

impl Followed {
    fn new(thread: ThreadId) -> Self {
        Self { subject: Subject::new(thread), absence: None }
    }
}

impl<'a> Sampler<'a> {
    fn new(presence: &'a Presence, inspector: Inspector, clock: Clock, period_ns: u64) -> Self {
        let main_thread = Followed::new(ThreadId(std::process::id()));
        Self {
            presence,
            inspector,
            clock,
            period_ns,
            arrivals: 0,
            launchers: Vec::new(),
            main_thread,
            ended: Vec::new(),
        }
    }

    /// Returns when the next is due.
    fn round(&mut self, log: &SampleLog) -> Timestamp {
        self.meet_new_threads();
        let mut due = Timestamp(u64::MAX);
        let mut launchers = std::mem::take(&mut self.launchers);
        launchers.retain_mut(|(seat, followed)| match self.follow_launcher(seat, followed) {
            Some(own_due) => {
                due = due.min(own_due);
                true
            }
            None => {
                self.ended.extend(followed.absence.take().and_then(|absence| absence.last_slice(None)));
                seat.free();
                false
            }
        });
        if let Some(own_due) = self.follow_main_thread(&launchers) {
            due = due.min(own_due);
        }
        self.launchers = launchers;
        let all = self.launchers.iter().map(|(_, followed)| followed).chain([&self.main_thread]);
        log.add(&mut self.ended, all.filter_map(|followed| followed.absence.as_ref()?.last_slice(None)).collect());
        due
    }

    fn meet_new_threads(&mut self) {
        let arrivals = self.presence.arrivals();
        if arrivals == self.arrivals {
            return;
        }
        self.arrivals = arrivals;
        for (thread, seat) in self.presence.taken() {
            if !self.launchers.iter().any(|(_, known)| known.subject.thread == thread) {
                self.launchers.push((seat, Followed::new(thread)));
            }
        }
    }

    /// Returns when it is next due, or `None` if the thread has ended.
    fn follow_launcher(&mut self, seat: &Seat, followed: &mut Followed) -> Option<Timestamp> {
        let now = self.clock.now();
        let Some(last) = seat.last_move() else { return Some(now.plus(self.period_ns)) };
        if let Some(absence) = followed.absence.take_if(|absence| absence.since != last.at || last.is_in_call) {
            self.ended.extend(absence.last_slice(seat.moved_after(absence.since)));
        }
        if now.since(last.at) < self.period_ns {
            return Some(last.at.min(now).plus(self.period_ns));
        }
        seat.watch();
        if last.is_in_call {
            scheduler::cpu_ns(followed.subject.thread)?;
            return Some(next_look(last.at, now, self.period_ns));
        }
        followed.subject.pthread = Some(seat.pthread());
        self.sample_if_due(followed, last.at, &|| seat.last_move() == Some(last))
    }

    /// Unless it launches work itself, it is away for as long as all the others are still.
    fn follow_main_thread(&mut self, launchers: &[(&Seat, Followed)]) -> Option<Timestamp> {
        let thread = self.main_thread.subject.thread;
        let latest = || launchers.iter().filter_map(|(seat, _)| seat.last_move()).map(|Move { at, .. }| at).max();
        let is_launcher = launchers.iter().any(|(_, launcher)| launcher.subject.thread == thread);
        let since = if is_launcher || !self.inspector.has_python() { None } else { latest() };
        if let Some(absence) = self.main_thread.absence.take_if(|absence| Some(absence.since) != since) {
            let came_back = launchers.iter().filter_map(|(seat, _)| seat.moved_after(absence.since)).min();
            self.ended.extend(absence.last_slice(came_back));
        }
        let since = since.filter(|&since| self.clock.now().since(since) >= self.period_ns)?;
        let mut followed = std::mem::replace(&mut self.main_thread, Followed::new(thread));
        let due = self.sample_if_due(&mut followed, since, &|| latest() == Some(since));
        self.main_thread = followed;
        due
    }

    fn sample_if_due(
        &mut self,
        followed: &mut Followed,
        since: Timestamp,
        is_away: &dyn Fn() -> bool,
    ) -> Option<Timestamp> {
        let subject = &mut followed.subject;
        let absence = followed.absence.get_or_insert_with(|| {
            subject.forget_last_look();
            Absence::new(subject.thread, since)
        });
        let now = self.clock.now();
        if absence.due(self.period_ns) <= now {
            let cpu_ns = scheduler::cpu_ns(subject.thread)?;
            match self.inspector.look(subject, cpu_ns, is_away) {
                Some(sample) => self.ended.extend(absence.add(sample, now)),
                None => return Some(now.plus(self.period_ns)),
            }
        }
        Some(absence.due(self.period_ns))
    }

    fn sleep(&self, ns: u64) {
        let is_dozing = ns > DOZING_PERIODS * self.period_ns;
        self.presence.set_dozing(is_dozing);
        // A thread that came or moved just before found nobody to wake.
        let has_moved = || self.launchers.iter().any(|(seat, _)| !seat.is_watched());
        let is_needed = is_dozing && (self.presence.arrivals() != self.arrivals || has_moved());
        std::thread::park_timeout(Duration::from_nanos(if is_needed { DOZING_PERIODS * self.period_ns } else { ns }));
    }

    fn take_problems(&mut self) -> Vec<Error> {
        let mut problems = self.inspector.take_problems();
        if self.presence.was_full() {
            let problem = "too many threads launch work at once, so some have no samples of the host";
            problems.push(Error::new(problem, "Launch from a pool of under 200 threads."));
        }
        problems
    }
}
