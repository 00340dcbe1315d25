//! A process's latest ranges, by family, and how well each family would do as the step.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::{Annotation, Detail, Slice, Text, Timestamp, pytorch};

use super::calls::RecentCalls;
use crate::held_share::HeldShare;
use crate::range_names;
use crate::sorting;

const MAX_FAMILIES: usize = 256;
/// Of each family. Up to twice as many are held.
const RANGES_KEPT: usize = 128;
const MAX_NAMES_CACHED: usize = 1024;
const FEWEST_RANGES: usize = 3;

pub struct RecentRange {
    pub name: Text,
    pub start: Timestamp,
    pub end: Timestamp,
}

#[derive(Default)]
pub struct RecentRanges {
    /// Each by its ranges' ends.
    families: HashMap<Text, Vec<RecentRange>>,
    family_names: HashMap<Text, Text>,
}

pub struct Candidate {
    pub name: Text,
    /// By the count of calls.
    pub held: HeldShare,
    calls_each: usize,
}

impl Candidate {
    pub fn is_named_as_a_step(&self) -> bool {
        range_names::always_means_a_step(&self.name)
            || range_names::is_called_a_step(&self.name) && self.held.confirms_a_step()
    }

    /// Whether it comes once in each period of that many calls, or else that period may be only a layer of it.
    pub fn accounts_for(&self, period: usize, may_be_a_layer: bool) -> bool {
        let fits = self.calls_each.abs_diff(period) <= period / 4 || may_be_a_layer && self.calls_each > period;
        fits && self.held.confirms_a_step()
    }
}

impl RecentRanges {
    pub fn add(&mut self, slices: &[Slice]) {
        for slice in slices {
            if let (Detail::Range(annotation), Some(end)) = (&slice.detail, slice.end)
                && annotation.domain.as_deref() != Some(Annotation::OPERATOR)
                && !pytorch::is_own_range(&slice.name)
                // These end when the program's profiler does.
                && !(annotation.domain.as_deref() == Some(pytorch::DOMAIN) && slice.name.starts_with("ProfilerStep#"))
            {
                self.add_range(RecentRange { name: slice.name.clone(), start: slice.start, end });
            }
        }
    }

    pub fn forget_the_oldest(&mut self) {
        for ranges in self.families.values_mut().filter(|ranges| ranges.len() >= 2 * RANGES_KEPT) {
            ranges.drain(..ranges.len() - RANGES_KEPT);
        }
    }

    pub fn ended_after(&self, family: &Text, after: Option<Timestamp>) -> &[RecentRange] {
        let ranges = self.families.get(family).map_or(&[][..], Vec::as_slice);
        &ranges[ranges.partition_point(|range| Some(range.end) <= after)..]
    }

    /// The outermost first.
    pub fn candidates(&mut self, calls: &RecentCalls) -> Vec<Candidate> {
        if self.families.len() == MAX_FAMILIES {
            // Room for what the program does now.
            self.families.retain(|_, ranges| ranges.len() >= FEWEST_RANGES);
        }
        let mut candidates = Vec::new();
        for (name, ranges) in &self.families {
            let inside = ranges.iter().map(|range| calls.between(range.start, range.end).len());
            let inside = Vec::from_iter(inside.filter(|&count| count > 0));
            if inside.len() >= FEWEST_RANGES {
                let sum = inside.iter().sum::<usize>();
                let held = sum as f64 / calls.between(ranges[0].start, Timestamp(u64::MAX)).len().max(1) as f64;
                candidates.push(Candidate {
                    name: name.clone(),
                    held: HeldShare(held),
                    calls_each: sum / inside.len(),
                });
            }
        }
        sorting::by_key(&mut candidates, |one| (Reverse(one.calls_each), one.name.clone()));
        candidates
    }

    fn add_range(&mut self, range: RecentRange) {
        if self.family_names.len() == MAX_NAMES_CACHED {
            self.family_names.clear();
        }
        let family =
            self.family_names.entry(range.name.clone()).or_insert_with(|| range_names::family(&range.name).into());
        if self.families.len() < MAX_FAMILIES || self.families.contains_key(family) {
            let ranges = self.families.entry(family.clone()).or_default();
            ranges.insert(ranges.partition_point(|earlier| earlier.end <= range.end), range);
        }
    }
}
