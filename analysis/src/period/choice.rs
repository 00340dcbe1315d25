//! Chooses the step among the cycles of one sequence.

use super::cycle::Cycle;
use crate::{sorting, stats};

/// A model with fewer layers than this is not told from a loop of steps, if each layer waits for the GPU.
const LAYERS_OF_A_DEEP_MODEL: usize = 12;
/// Start-up can repeat this often, as when several functions are compiled in the same way.
const FEW_LAPS: usize = 8;
/// A pause this long is the program's own work, and not the cost of a launch.
const NOTABLE_PAUSE_NS: u64 = 100_000;

pub fn choose(mut cycles: Vec<Cycle>) -> Option<Cycle> {
    let is_start_up = |one: &Cycle| cycles.iter().any(|later| supersedes(later, one));
    let main = cycles.iter().filter(|one| !is_start_up(one)).max_by_key(|one| regular_ns(one))?.extent();
    cycles.retain(|one| {
        let own = one.extent();
        own.end.min(main.end).saturating_sub(own.start.max(main.start)) * 2 >= main.len()
    });

    // One for each level, the innermost first.
    sorting::by_key(&mut cycles, |one| one.typical.len());
    let mut levels = Vec::<Cycle>::new();
    for cycle in cycles {
        match levels.last_mut() {
            Some(last) if cycle.typical.len() * 2 < last.typical.len() * 3 => {
                if fit(&cycle) > fit(last) {
                    *last = cycle;
                }
            }
            _ => levels.push(cycle),
        }
    }
    let is_a_step = |level: &usize| levels[level + 1..].iter().all(|outer| is_whole(&levels[*level], outer));
    let step = (0..levels.len()).find(is_a_step)?;
    Some(levels.swap_remove(step))
}

/// The host's time counts only up to a point, because a compiler takes seconds between launches.
fn regular_ns(cycle: &Cycle) -> u64 {
    let gpu_ns = cycle.lap_gpu_ns.max(1);
    cycle.lap_host_ns().clamp(gpu_ns, gpu_ns.saturating_mul(10)).saturating_mul(cycle.regular_laps as u64)
}

/// Tuning repeats too, but before the steps do, and with less in a lap. Evaluation comes after them, and has less.
fn supersedes(later: &Cycle, earlier: &Cycle) -> bool {
    let is_surer = earlier.regular_laps < FEW_LAPS && later.regular_laps >= earlier.regular_laps * 4;
    let handicap = if is_surer || later.lap_ops >= earlier.lap_ops * 2 { 20 } else { 2 };
    later.extent().start >= earlier.extent().end && regular_ns(later).saturating_mul(handicap) > regular_ns(earlier)
}

/// An anchor that irregular steps have too finds more of them.
fn fit(cycle: &Cycle) -> (usize, usize) {
    (cycle.regular_laps, cycle.positions.len())
}

/// Whether `inner` is a step, and `outer` an epoch or a request; or else `inner` is a layer, and `outer` the step.
fn is_whole(inner: &Cycle, outer: &Cycle) -> bool {
    let outer_lap = outer.positions[outer.positions.len() / 2] as usize;
    let laps_before = |end: usize| inner.positions.partition_point(|&at| (at as usize) < end);
    let rounds = outer.positions.len() - 1;
    let repeats = if rounds >= 3 {
        (laps_before(outer.extent().end) - laps_before(outer.extent().start) + rounds / 2) / rounds
    } else {
        laps_before(outer_lap) - laps_before(outer_lap.saturating_sub(outer.typical.len()))
    };
    let extra = outer.typical.len().abs_diff(repeats * inner.typical.len());
    if repeats as u64 * inner.lap_ops * 5 < outer.lap_ops * 3 {
        return false;
    }
    if inner.meets_host {
        // A mixture of experts waits for the GPU in each layer.
        let is_deep_model = repeats >= LAYERS_OF_A_DEEP_MODEL && rounds >= repeats * 2;
        return !(is_deep_model && extra * 2 >= inner.typical.len());
    }
    let adds_little = extra * 20 <= inner.typical.len() && !(outer.meets_host && inner.may_be_a_layer());
    adds_little || has_own_pause(inner) && outer.longest_pause_ns < inner.longest_pause_ns * 2
}

/// The host does something long in each lap, such as loading a batch, and is not merely held up by a full queue.
fn has_own_pause(cycle: &Cycle) -> bool {
    let host_ns = cycle.lap_host_ns();
    let usual_ns = stats::median(cycle.pauses_ns.iter().copied());
    cycle.longest_pause_ns >= usual_ns.saturating_mul(5).max(NOTABLE_PAUSE_NS)
        && host_ns.abs_diff(cycle.lap_gpu_ns) > host_ns / 10
}
