//! Of a job with many ranks, only a few timelines are in memory at once.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashSet;

use crate::job::Awaited;
use crate::timeline::{ParkingFile, ProcessTimeline};
use crate::trace::{ProcessTrace, Trace};

/// A job is large beyond this many processes with GPU work, or beyond a few that have this many events.
const MOST_PROCESSES: usize = 32;
const FEW_PROCESSES: usize = 4;
const MOST_EVENTS: usize = 16_000_000;
/// Then so many are looked at together, for the findings and for why a rank is late.
const PROCESSES_IN_FOCUS: usize = 16;
/// Or up to so many, for slow ranks and those that their gain depends on.
const MOST_IN_FOCUS: usize = 64;
/// Those of the worst slow rank may have this many.
const MOST_NEEDED_EVENTS: usize = 2 * MOST_EVENTS;

pub struct LargeJob {
    /// The range that is a step.
    pub step: Option<String>,
    file: ParkingFile,
    processes: AtomicUsize,
    events: AtomicUsize,
}

fn events(timeline: &ProcessTimeline) -> usize {
    let at_hand = timeline.ops.len() + timeline.spans.len() + timeline.frames.len();
    timeline.parked.as_ref().map_or(at_hand, |parked| parked.counts.iter().sum())
}

impl LargeJob {
    pub fn new(step: Option<&str>, scratch: File) -> Self {
        let [processes, events] = [0, 0].map(AtomicUsize::new);
        Self { step: step.map(String::from), file: ParkingFile::new(scratch), processes, events }
    }

    /// Call for each process once it has been read.
    pub fn add(&self, timeline: &mut ProcessTimeline) {
        self.processes.fetch_add(usize::from(!timeline.ops.is_empty()), Relaxed);
        self.events.fetch_add(events(timeline), Relaxed);
        if self.is_large() {
            self.file.park(timeline);
        }
    }

    fn is_large(&self) -> bool {
        let processes = self.processes.load(Relaxed);
        processes > MOST_PROCESSES || processes > FEW_PROCESSES && self.events.load(Relaxed) > MOST_EVENTS
    }

    /// Returns what is missing if that fails.
    pub fn bring_back(&self, process: &mut ProcessTrace) -> Option<String> {
        let error = self.file.bring_back(&mut process.timeline).err()?;
        process.steps = None;
        Some(format!("{} could not be read back from a temporary file: {error}", process.info.process.title()))
    }
}

impl Trace {
    /// Keeps a few timelines at hand, and parks the others.
    pub(crate) fn focus_on_stragglers(&mut self) {
        let Some(large) = self.large_job.as_ref().filter(|large| large.is_large()) else { return };
        let chosen = self.choose_focus();
        for (place, process) in self.processes.iter_mut().enumerate() {
            if !chosen.contains(&place) {
                large.file.park(&mut process.timeline);
            } else if let Some(gap) = large.bring_back(process) {
                self.verdict.add_gap(gap);
            }
        }
    }

    /// The slow ranks with their peers, or else the first processes: as many as fit with the ranks that they wait for.
    fn choose_focus(&self) -> HashSet<usize> {
        let job = &self.job;
        let mut wanted = Vec::from_iter(job.chains.stragglers.iter().map(|slow| [slow.index, slow.peer]));
        if wanted.is_empty() {
            wanted.extend((0..job.ranks.len() as u32).map(|rank| [rank; 2]));
        }
        let mut awaited = Awaited::new(job);
        let mut ranks = Vec::new();
        let mut chosen = HashSet::default();
        for pair in wanted {
            for rank in pair {
                if !ranks.contains(&rank) {
                    ranks.push(rank);
                }
            }
            awaited.add_to(&mut ranks, MOST_IN_FOCUS);
            let places = self.first_places_of(&ranks);
            let is_needed = chosen.is_empty() && !job.chains.stragglers.is_empty();
            if !is_needed && !self.fit_in_focus(&places) {
                break;
            }
            chosen = places;
        }
        if job.chains.stragglers.is_empty() {
            for place in (0..self.processes.len()).filter(|&place| self.processes[place].timeline.op_count() > 0) {
                if chosen.insert(place) && !self.fit_in_focus(&chosen) {
                    chosen.remove(&place);
                    break;
                }
            }
        }
        chosen
    }

    /// As many of the ranks' processes as may ever be in memory together.
    fn first_places_of(&self, ranks: &[u32]) -> HashSet<usize> {
        let captures = ranks.iter().flat_map(|&rank| self.job.rank(rank).captures.keys());
        let mut places = HashSet::default();
        let mut all_events = 0;
        for place in captures.filter_map(|&key| self.place_of(key)).take(MOST_IN_FOCUS) {
            all_events += events(&self.processes[place].timeline);
            if places.len() >= FEW_PROCESSES && all_events > MOST_NEEDED_EVENTS {
                break;
            }
            places.insert(place);
        }
        places
    }

    fn fit_in_focus(&self, places: &HashSet<usize>) -> bool {
        let all_events: usize = places.iter().map(|&place| events(&self.processes[place].timeline)).sum();
        let most = if self.job.chains.stragglers.is_empty() { PROCESSES_IN_FOCUS } else { MOST_IN_FOCUS };
        places.len() <= FEW_PROCESSES || places.len() <= most && all_events <= MOST_EVENTS
    }
}
