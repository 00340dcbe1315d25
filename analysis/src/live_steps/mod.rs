//! Finds a running program's steps as its slices come, in bounded memory.
//!
//! It keeps the latest calls and ranges. Now and then it chooses from those what a step is, as a report would: a family
//! of ranges, or else the period of the launches. In between, it only looks for the next step of that kind.

mod calls;
mod ranges;
mod signature;
mod step;

use gputrace_core::{Slice, Text, Timestamp};

use crate::period::{self, Sequence};
use calls::RecentCalls;
use ranges::RecentRanges;
use signature::Signature;
pub use step::LiveStep;

/// The step is chosen anew whenever the launches have doubled, and at least this often.
const LONGEST_CHOICE_NS: u64 = 30_000_000_000;
/// While there is none, it is looked for this often, as long as the launches grow by an eighth.
const SHORTEST_CHOICE_NS: u64 = 1_000_000_000;

enum Source {
    Ranges(Text),
    Period(Signature),
}

#[derive(Default)]
pub struct LiveSteps {
    calls: RecentCalls,
    ranges: RecentRanges,
    source: Option<Source>,
    /// The end of the source's last step.
    followed_until: Option<Timestamp>,
    has_stepped: bool,
    chosen_at: Timestamp,
    calls_when_chosen: u64,
}

impl LiveSteps {
    /// Returns the steps that these slices complete.
    pub fn add(&mut self, now: Timestamp, slices: &[Slice]) -> Vec<LiveStep> {
        self.calls.add(slices);
        self.ranges.add(slices);
        if self.is_time_to_choose(now) {
            self.chosen_at = now;
            self.calls_when_chosen = self.calls.count();
            self.choose();
        }
        let steps = self.follow();
        self.calls.forget_the_oldest();
        self.ranges.forget_the_oldest();
        steps
    }

    /// Whether any launch so far was of a kernel that communicates.
    pub fn communicates(&self) -> bool {
        self.calls.communicates()
    }

    fn is_time_to_choose(&self, now: Timestamp) -> bool {
        let added = self.calls.count() - self.calls_when_chosen;
        let waited_ns = now.since(self.chosen_at);
        let is_searching = self.source.is_none() && waited_ns >= SHORTEST_CHOICE_NS;
        added > self.calls_when_chosen
            || added > 0 && waited_ns >= LONGEST_CHOICE_NS
            || is_searching && added > self.calls_when_chosen / 8
    }

    fn choose(&mut self) {
        let Some(source) = self.find_source() else { return };
        let is_the_same = match (&self.source, &source) {
            (Some(Source::Ranges(old)), Source::Ranges(new)) => old == new,
            (Some(Source::Period(old)), Source::Period(new)) => old.is_like(new, &self.calls),
            _ => false,
        };
        if !is_the_same {
            self.source = Some(source);
            self.followed_until = None;
            self.has_stepped = false;
        }
    }

    fn find_source(&mut self) -> Option<Source> {
        let families = self.ranges.candidates(&self.calls);
        if let Some(family) = families.iter().find(|family| family.is_named_as_a_step()) {
            return Some(Source::Ranges(family.name.clone()));
        }
        let (launches, kinds) = self.calls.sequence();
        let Some(period) = period::find(Sequence { launches: &launches, kinds: &kinds }) else {
            let family = families.iter().find(|family| family.held.is_better_than_no_step())?;
            return Some(Source::Ranges(family.name.clone()));
        };
        let signature = Signature::new(&launches, &period.starts);
        Some(match families.iter().find(|family| family.accounts_for(signature.length, period.may_be_a_layer)) {
            Some(family) => Source::Ranges(family.name.clone()),
            None => Source::Period(signature),
        })
    }

    fn follow(&mut self) -> Vec<LiveStep> {
        let mut steps = Vec::new();
        match &mut self.source {
            None => {}
            Some(Source::Ranges(family)) => {
                for range in self.ranges.ended_after(family, self.followed_until) {
                    // The ranges of several threads may overlap.
                    let start = self.followed_until.map_or(range.start, |until| until.min(range.start));
                    let step = self.calls.step(range.start, range.end);
                    self.followed_until = Some(range.end);
                    // A server's loop may go round with nothing to do.
                    if step.launches > 0 {
                        let name = Some(range.name.clone());
                        steps.push(LiveStep { name, start, pause_ns: range.start.since(start), ..step });
                    }
                }
            }
            Some(Source::Period(signature)) => {
                for edge in signature.next_edges(&self.calls) {
                    if let Some(start) = self.followed_until.replace(edge) {
                        steps.push(self.calls.step(start, edge));
                    }
                }
            }
        }
        if let Some(first) = steps.first_mut() {
            first.is_first = !self.has_stepped;
            self.has_stepped = true;
        }
        steps
    }
}
