//! Finds a program's steps: the ranges that mark them, or else the period of its launches.

mod inferred;
mod list;
mod names;
mod ranges;
mod startup;

use gputrace_core::pytorch;

use crate::range_names;
use crate::timed_windows::TimedWindows;
use crate::timeline::ProcessTimeline;
use inferred::Inferred;
pub use list::Steps;
pub use names::join_numbered_ranges;
use ranges::{Family, Marked};

/// Each costs a pass over the operations.
const FAMILIES_TRIED: usize = 4;

/// `chosen` is what `--step` was given.
pub fn find(timeline: &mut ProcessTimeline, windows: &TimedWindows, chosen: Option<&str>) -> Option<Steps> {
    let families = ranges::families(timeline, chosen);
    let is_declared =
        |family: &&Family| range_names::always_means_a_step(&family.name) && !is_partial(timeline, family);
    let declared = families.iter().filter(|family| chosen.is_some() || is_declared(family));
    let found = match declared.into_iter().find_map(|family| Marked::new(timeline, windows, family)) {
        Some(marked) => Found::Marked(marked),
        None if chosen.is_some() => return None,
        None => search(timeline, windows, &families)?,
    };
    let mut steps = match found {
        Found::Inferred(steps) => steps,
        Found::Marked(marked) => {
            let range = timeline.names.id(&marked.family.name.as_str().into());
            let mut steps = marked.into_steps(windows);
            steps.range = Some(range);
            steps
        }
    };
    steps.measure(timeline);
    startup::set_apart(&mut steps);
    Some(steps)
}

/// A program's own profiler may mark only a few of the steps that we recorded, and slow those down.
fn is_partial(timeline: &ProcessTimeline, family: &Family) -> bool {
    timeline.has_recorded_pytorch && family.name == range_names::PROFILER_STEP
}

enum Found<'a> {
    Marked(Marked<'a>),
    Inferred(Steps),
}

fn search<'a>(timeline: &ProcessTimeline, windows: &TimedWindows, families: &'a [Family]) -> Option<Found<'a>> {
    let first = |may_be: &dyn Fn(&Family) -> bool, is: &dyn Fn(&Marked<'_>) -> bool| {
        let tried = families
            .iter()
            .filter(|family| family.count > 1 && !pytorch::is_own_range(&family.name) && may_be(family))
            .take(FAMILIES_TRIED);
        tried.filter_map(|family| Marked::new(timeline, windows, family)).find(is).map(Found::Marked)
    };
    let is_called_a_step = |family: &Family| family.is_called_a_step() && !is_partial(timeline, family);
    if let Some(called_a_step) = first(&is_called_a_step, &|marked| marked.held.confirms_a_step()) {
        return Some(called_a_step);
    }
    let Some(Inferred { steps, may_be_layers }) = inferred::infer(timeline, windows) else {
        return first(&|_| true, &|marked| marked.held.is_better_than_no_step());
    };
    // It comes once in each period, or else the period may be only a layer of it.
    let periods = steps.all.len();
    let accounts_for_the_period = |marked: &Marked<'_>| {
        let count = marked.steps.all.len();
        let fits = count.abs_diff(periods) <= 1 + periods / 5 || may_be_layers && (3..periods).contains(&count);
        fits && marked.held.confirms_a_step() && (marked.coverage() >= 0.5 || count < periods / 2)
    };
    let is_often_enough = |family: &Family| may_be_layers || family.count * 2 > periods;
    first(&is_often_enough, &accounts_for_the_period).or(Some(Found::Inferred(steps)))
}
