//! Which parts of a run are replayed: all of the steady state, or of a long one a sample and the slowest steps.

use std::cmp::Reverse;

use crate::job::Job;
use crate::trace::ProcessTrace;
use crate::{sorting, stats};

/// A step with several times this many operations is taken in pieces.
const PIECE_OPS: usize = 5_000;
/// A process's sample need have no more than the larger of these.
const ENOUGH_OPS: usize = 50_000;
const ENOUGH_STEPS: usize = 40;
const SAMPLED_SERIES: usize = 8;
const SLOW_STEPS: usize = 32;
/// In a series of this many steps, the first only brings the replay into its stride.
const STEPS_FOR_LEAD_IN: usize = 4;

/// A step or a piece of one, on the host's clock.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub start: u64,
    pub end: u64,
    /// How many it stands for. Zero if it only leads into the next.
    pub weight: f64,
    /// How much of a step it is.
    pub steps: f64,
}

/// For each process, in order. Those that touch are replayed as one series.
///
/// Ranks are only replayed together where they have the same collectives, so they follow the busiest one's sample.
pub fn choose(job: &Job, processes: &[&ProcessTrace], most_ops: usize) -> Vec<Vec<Stretch>> {
    let rank_of = |process: &ProcessTrace| {
        job.ranks.iter().position(|rank| rank.captures.contains_key(&process.info.process.key))
    };
    let mut chosen = Vec::from_iter(processes.iter().map(|process| steady_stretches(process)));
    let mut open = Vec::from_iter(0..processes.len());
    sorting::by_key(&mut open, |&index| processes[index].timeline.ops.len());
    while let Some(leader) = open.pop() {
        let ops_in_each = processes[leader].timeline.ops.len().div_ceil(chosen[leader].len().max(1)).max(1);
        let room = (most_ops / processes.len() / ops_in_each).max(STEPS_FOR_LEAD_IN);
        let enough = room.min(ENOUGH_STEPS.max(ENOUGH_OPS / ops_in_each));
        if chosen[leader].len() <= enough {
            continue;
        }
        chosen[leader] = sample(&chosen[leader], enough, SLOW_STEPS.min(room / 8));
        let Some(clocks) = rank_of(processes[leader]).map(|rank| job.clocks_ahead_of(rank)) else { continue };
        open.retain(|&index| {
            let ahead_ns = rank_of(processes[index]).and_then(|rank| clocks[rank]);
            let Some(same) = ahead_ns.and_then(|ns| at_the_same_times(&chosen[index], &chosen[leader], ns)) else {
                return true;
            };
            chosen[index] = same;
            false
        });
    }
    chosen
}

/// Those of `all` whose middles lie in the sample, with its weights. `None` if none that counts does.
fn at_the_same_times(all: &[Stretch], sample: &[Stretch], ahead_ns: i64) -> Option<Vec<Stretch>> {
    let same = Vec::from_iter(all.iter().filter_map(|own| {
        let middle = own.start.midpoint(own.end).wrapping_sub(ahead_ns as u64);
        let other = sample.get(sample.partition_point(|other| other.end <= middle))?;
        (other.start <= middle).then_some(Stretch { weight: own.weight * other.weight, ..*own })
    }));
    same.iter().any(|stretch| stretch.weight > 0.0).then_some(same)
}

fn steady_stretches(process: &ProcessTrace) -> Vec<Stretch> {
    let mut all = in_pieces(process, whole(process));
    if process.steps.is_some() {
        for series in all.chunk_by_mut(|a, b| a.end == b.start).filter(|series| series.len() >= STEPS_FOR_LEAD_IN) {
            series[0].weight = 0.0;
        }
    }
    all
}

/// The steady steps, or if there are none the times in which work was timed.
fn whole(process: &ProcessTrace) -> Vec<Stretch> {
    if let Some(steps) = &process.steps {
        let thread = steps.steady().next().map(|step| step.thread);
        let own = steps.steady().filter(|step| Some(step.thread) == thread);
        return own.map(|step| Stretch { start: step.start, end: step.end, weight: 1.0, steps: 1.0 }).collect();
    }
    let bounds = match process.windows.all() {
        Some(windows) => Vec::from_iter(windows.iter().map(|window| (window.start.0, window.end.0))),
        None => vec![(0, u64::MAX)],
    };
    let steps = 1.0 / bounds.len() as f64;
    bounds.into_iter().map(|(start, end)| Stretch { start, end, weight: 1.0, steps }).collect()
}

fn in_pieces(process: &ProcessTrace, stretches: Vec<Stretch>) -> Vec<Stretch> {
    let marks = process.timeline.ops.iter().step_by(PIECE_OPS).skip(1);
    let mut marks = Vec::from_iter(marks.map(|op| op.launched().unwrap_or(op.start)));
    marks.sort_unstable();
    marks.dedup();
    let mut pieces = Vec::new();
    for stretch in stretches {
        let later = &marks[marks.partition_point(|&at| at <= stretch.start)..];
        let inside = &later[..later.partition_point(|&at| at < stretch.end)];
        let inside = if inside.len() < 8 { &[] } else { inside };
        let steps = stretch.steps / (inside.len() + 1) as f64;
        let mut start = stretch.start;
        for &end in inside.iter().chain([&stretch.end]) {
            pieces.push(Stretch { start, end, steps, ..stretch });
            start = end;
        }
    }
    pieces
}

/// A stall would be missed by a sample, or count many times over. So the slowest stand only for themselves, and the
/// other slow ones have a sample of their own.
fn sample(all: &[Stretch], room: usize, most_slow: usize) -> Vec<Stretch> {
    let length = |index: usize| all[index].end - all[index].start;
    let median_ns = stats::median((0..all.len()).map(length));
    let mut slow = Vec::from_iter((0..all.len()).filter(|&index| most_slow > 0 && length(index) / 2 > median_ns));
    sorting::by_key(&mut slow, |&index| Reverse(length(index)));
    let (slowest, others) = slow.split_at(if slow.len() > most_slow { most_slow / 2 } else { slow.len() });
    let picks = others.len().min(most_slow - slowest.len());
    let picked = Vec::from_iter((0..picks).map(|pick| others[others.len() * (2 * pick + 1) / (2 * picks)]));

    let series = (room / 16).clamp(1, SAMPLED_SERIES);
    let mut usual = Vec::new();
    for part in 0..series {
        let first = (all.len() - room / series) * (2 * part + 1) / (2 * series);
        usual.extend(first + 1..first + room / series);
    }

    // The host's delay at the end of a step holds up the work of the next.
    let with_next = |slow: &[usize]| Vec::from_iter(slow.iter().flat_map(|&index| index..all.len().min(index + 2)));
    let strata = [
        (with_next(slowest), with_next(slowest)),
        (with_next(others), with_next(&picked)),
        (Vec::from_iter(0..all.len()), usual),
    ];
    let mut is_counted = vec![false; all.len()];
    let mut weights = vec![None; all.len()];
    for (members, mut chosen) in strata {
        chosen.retain(|&index| !is_counted[index]);
        chosen.sort_unstable();
        chosen.dedup();
        if chosen.is_empty() {
            continue;
        }
        let count = members.into_iter().filter(|&index| !std::mem::replace(&mut is_counted[index], true)).count();
        for &index in &chosen {
            weights[index] = Some(count as f64 / chosen.len() as f64 * all[index].weight);
            weights[index.saturating_sub(1)].get_or_insert(0.0);
        }
    }
    all.iter().zip(weights).filter_map(|(&stretch, weight)| Some(Stretch { weight: weight?, ..stretch })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_weighs_as_much_as_all_steps_however_often_they_stall() {
        for (stalls_every, room) in [(3, 40), (10, 40), (10, 150), (77, 40), (900, 40)] {
            let mut end = 0;
            let all = Vec::from_iter((1..=2000).map(|number| {
                let start = end;
                end += if number % stalls_every == 0 { 5000 + number } else { 100 };
                Stretch { start, end, weight: 1.0, steps: 1.0 }
            }));
            let sampled = sample(&all, room, 16);
            let steps: f64 = sampled.iter().map(|one| one.weight).sum();
            let ns: f64 = sampled.iter().map(|one| one.weight * (one.end - one.start) as f64).sum();
            assert!(sampled.len() <= room + 3 * 16);
            assert!(
                (steps - 2000.0).abs() < 1e-6 && (ns / end as f64 - 1.0).abs() < 0.01,
                "{stalls_every}: {ns} {end}"
            );
        }
    }
}
