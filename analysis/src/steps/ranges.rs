//! Steps that a program marks with ranges.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::list::{Step, Steps};
use super::names;
use crate::held_share::HeldShare;
use crate::timed_windows::TimedWindows;
use crate::timeline::{NameId, ProcessTimeline};
use crate::{range_names, sorting, stats};

/// Ranges whose names differ at most in their counts.
#[derive(Default)]
pub struct Family {
    pub name: String,
    members: HashSet<NameId>,
    pub count: usize,
    covered_ns: u64,
}

impl Family {
    /// Numbered ranges that come again, such as "step 1" and "step 2" of a recipe, are parts of something.
    pub fn is_called_a_step(&self) -> bool {
        self.members.len() == 1 && range_names::is_called_a_step(&self.name)
    }
}

/// Those that cover the most time first. With `--step`, the one that it means.
pub fn families(timeline: &ProcessTimeline, chosen: Option<&str>) -> Vec<Family> {
    let mut totals = HashMap::<NameId, (usize, u64)>::default();
    for span in timeline.ranges().filter(|span| span.ended) {
        let (count, covered_ns) = totals.entry(span.name).or_default();
        *count += 1;
        stats::add(covered_ns, span.duration_ns());
    }
    let mut all: Vec<(NameId, &str)> = totals.keys().map(|&id| (id, &**timeline.names.text(id))).collect();
    if let Some(chosen) = chosen {
        all = names::chosen_by(chosen, &all);
    }
    let mut by_name = BTreeMap::<String, Family>::new();
    for (id, name) in all {
        let key = chosen.map_or_else(|| range_names::family(name), String::from);
        let family = by_name.entry(key.clone()).or_default();
        let is_alone = family.members.is_empty() && !range_names::always_means_a_step(&key);
        family.name = if is_alone { name.into() } else { key };
        family.members.insert(id);
        family.count += totals[&id].0;
        stats::add(&mut family.covered_ns, totals[&id].1);
    }
    let mut families = Vec::from_iter(by_name.into_values());
    sorting::by_key(&mut families, |family| Reverse(family.covered_ns));
    families
}

/// A family's ranges, as steps that end when the ranges do.
pub struct Marked<'a> {
    pub family: &'a Family,
    pub steps: Steps,
    /// By count or by time, whichever is less.
    pub held: HeldShare,
}

impl<'a> Marked<'a> {
    /// `None` if they launch nothing. A step that was not timed would seem to have had no GPU work, and is left out.
    pub fn new(timeline: &ProcessTimeline, windows: &TimedWindows, family: &'a Family) -> Option<Self> {
        let spans = timeline.ranges().filter(|span| span.ended && family.members.contains(&span.name));
        let timed = spans.filter(|span| !windows.misses_part_of(span));
        let steps = timed.map(|span| Step::new(span.start, span.end, span.thread)).collect();
        let steps = Steps::new(timeline, family.members.clone(), steps);
        let began = steps.all.first()?.start;
        let mut with_work = (usize::MAX, 0);
        let [mut inside, mut all] = [(0u64, 0u64); 2];
        for &op in &timeline.ops {
            if let Some(step) = steps.of(timeline, op) {
                with_work = (with_work.0.min(step), with_work.1.max(step));
                inside = (inside.0 + 1, inside.1.saturating_add(op.duration_ns()));
            }
            if steps.launch_time(op).is_some_and(|at| at >= began) {
                all = (all.0 + 1, all.1.saturating_add(op.duration_ns()));
            }
        }
        // A profiler that stops leaves a stub of a step.
        let kept = steps.all.get(with_work.0..=with_work.1)?.to_vec();
        let held = (inside.0 as f64 / all.0 as f64).min((inside.1 as f64 + 1.0) / (all.1 as f64 + 1.0));
        Some(Self { family, steps: Steps::new(timeline, family.members.clone(), kept), held: HeldShare(held) })
    }

    /// The share of the time from the first range to the last that they cover.
    pub fn coverage(&self) -> f64 {
        let (start, end) = self.steps.steady_span();
        stats::sum(self.steps.all.iter().map(|step| step.duration_ns)) as f64 / (end - start).max(1) as f64
    }

    /// Each lasts until its thread's next. The last, and the last of a window, is given the usual time in between.
    pub fn into_steps(self, windows: &TimedWindows) -> Steps {
        let mut steps = self.steps;
        for (_, own) in &steps.threads {
            let all = &mut steps.all;
            let between = own.windows(2).map(|pair| [pair[0], pair[1]].map(|step| all[step as usize]));
            let timed = between.filter(|[one, next]| windows.times_all_of(one.end, next.start));
            let usual_ns = stats::median(timed.map(|[one, next]| next.start - one.end));
            for (n, &index) in own.iter().enumerate() {
                let next = own.get(n + 1).map(|&next| all[next as usize].start);
                let step = &mut all[index as usize];
                step.end = match next {
                    Some(next) if windows.times_all_of(step.end, next) => next,
                    _ => step.end.saturating_add(usual_ns).min(next.unwrap_or(u64::MAX)),
                };
            }
        }
        steps
    }
}
