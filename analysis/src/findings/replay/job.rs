//! All processes' graphs, and what a change to them gains.

use foldhash::HashSet;

use super::graph::{Cuts, NodeId};
use super::joins::Joins;
use super::model::Model;
use super::{builder, sample};
use crate::trace::{ProcessTrace, Trace};

/// About so many operations are replayed, however long the trace.
const MOST_OPS: usize = 200_000;
/// A gain of less than this share of a step is not worth the reader's time.
const LEAST_SHARE: f64 = 0.05;
/// Among this many steps, a gain must not rest on a single one.
const STEPS_TO_RECUR: usize = 3;
/// A process with less than one in this many of the busiest one's operations does not set the job's pace.
const MINOR_PROCESS: usize = 20;
/// One event in this many may be lost.
const TOLERABLE_LOSS: u64 = 50;

pub struct Job<'a> {
    pub trace: &'a Trace,
    pub models: Vec<Model<'a>>,
    joins: Joins,
    /// For each model, whether the job would be faster if it were.
    sets_pace: Vec<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct Gain {
    /// For the mean step, or for the whole of a trace that has no steps.
    pub ns: u64,
    /// Of the model that gains that much.
    pub model: usize,
}

/// Sums over stretches.
#[derive(Clone, Copy, Default)]
struct Sums {
    gained_ns: f64,
    took_ns: f64,
    steps: f64,
}

impl<'a> Job<'a> {
    /// With no models if the trace's times would mislead.
    pub fn new(trace: &'a Trace) -> Self {
        let mut models = Vec::new();
        if trace.why_times_mislead().is_none() {
            let has_steps = trace.has_steps();
            let candidates = trace
                .processes
                .iter()
                .enumerate()
                .filter(|(_, one)| one.steps.is_some() == has_steps && one.timeline.parked.is_none())
                .filter(|(_, one)| !one.timeline.has_too_few_samples());
            let size = |process: &ProcessTrace| process.timeline.ops.len();
            let most = candidates.clone().map(|(_, process)| size(process)).max().unwrap_or(0);
            let chosen = Vec::from_iter(candidates.filter(|(_, one)| has_steps || size(one) * MINOR_PROCESS >= most));
            let processes = Vec::from_iter(chosen.iter().map(|&(_, process)| process));
            for ((index, process), stretches) in
                chosen.into_iter().zip(sample::choose(&trace.job, &processes, MOST_OPS))
            {
                models.extend(builder::build(process, index, &stretches));
            }
        }
        let joins = Joins::new(trace, &mut models);
        let sets_pace = sets_pace(trace, &models);
        Self { trace, models, joins, sets_pace }
    }

    /// What the cuts gain, if that is worth telling and does not come from one odd step.
    pub fn gain(&self, cut: impl FnMut(&Model<'_>, &mut Cuts)) -> Option<Gain> {
        self.replay(cut, true)
    }

    /// For a cause that is no noise even if it comes only once.
    pub fn gain_however_rare(&self, cut: impl FnMut(&Model<'_>, &mut Cuts)) -> Option<Gain> {
        self.replay(cut, false)
    }

    /// The model in which a cause is largest for each step, and its instances there.
    pub fn with_most<'s, T>(
        &'s self,
        instances: impl Fn(&'s Model<'a>) -> T,
        total_ns: impl Fn(&T) -> u64,
    ) -> Option<(&'s Model<'a>, T)> {
        let all = self.models.iter().zip(&self.sets_pace).rev().filter(|(_, sets_pace)| **sets_pace);
        let all = all.map(|(model, _)| (model, instances(model)));
        all.max_by_key(|(model, instances)| model.per_step(total_ns(instances)))
    }

    /// Ranks that keep in step all gain the same. Of those that do not, this takes the one that gains most.
    fn replay(&self, mut cut: impl FnMut(&Model<'_>, &mut Cuts), must_recur: bool) -> Option<Gain> {
        let mut cuts = Vec::new();
        for model in &self.models {
            let mut own = model.graph.no_cuts();
            cut(model, &mut own);
            cuts.push(own);
        }
        let shifts = self.joins.replay(&self.models, &cuts);
        let mut gains = Vec::new();
        for (index, (model, shifts)) in self.models.iter().zip(&shifts).enumerate() {
            if !self.sets_pace[index] {
                continue;
            }
            let mut stretches = measured(model, shifts, self.joins.shared(index));
            if stretches.is_empty() {
                stretches = measured(model, shifts, None);
            }
            let all = total(&stretches);
            if must_recur && model.process.steps.is_some() && stretches.len() >= STEPS_TO_RECUR {
                drop_largest(&mut stretches, |one| one.gained_ns / one.steps);
                // Nor may one long stall make all else seem small.
                if stretches.len() >= STEPS_TO_RECUR {
                    drop_largest(&mut stretches, |one| (one.took_ns - one.gained_ns) / one.steps);
                }
            }
            let usual = total(&stretches);
            if all.gained_ns > 0.0 && usual.gained_ns > 0.0 && usual.gained_ns >= LEAST_SHARE * usual.took_ns {
                gains.push(Gain { ns: (all.gained_ns / all.steps).round() as u64, model: index });
            }
        }
        gains.into_iter().rev().max_by_key(|gain| gain.ns)
    }
}

/// With a slow rank in the job, a group of ranks that it does not hold up only ends earlier and waits.
fn sets_pace(trace: &Trace, models: &[Model<'_>]) -> Vec<bool> {
    let ranks = trace.job.ranks.iter().zip(&trace.job.chains.held_up_by);
    let held_up = HashSet::from_iter(ranks.filter(|(_, by)| by.is_some()).flat_map(|(rank, _)| rank.captures.keys()));
    let is_held_up = |model: &Model<'_>| held_up.contains(&model.process.info.process.key);
    let step_ns = |model: &Model<'_>| model.process.steps.as_ref().map_or(0, |steps| steps.mean_ns());
    let pace_ns = models.iter().filter(|model| is_held_up(model)).map(step_ns).max();
    models.iter().map(|model| is_held_up(model) || pace_ns.is_none_or(|ns| step_ns(model) > ns + ns / 10)).collect()
}

/// The ranks' steady states may begin and end in different steps, so only those count that are `shared` with others.
fn measured(model: &Model<'_>, shifts: &[u64], shared: Option<(NodeId, NodeId)>) -> Vec<Sums> {
    let mut stretches = Vec::new();
    for (before, after) in model.checkpoints.iter().zip(model.checkpoints.iter().skip(1)) {
        let is_shared = shared.is_none_or(|(first, last)| first < before.node && before.node < last);
        if after.weight > 0.0 && is_shared {
            let [earlier, later] = [before, after].map(|checkpoint| shifts[checkpoint.node.0 as usize] as f64);
            stretches.push(Sums {
                gained_ns: after.weight * (later - earlier),
                took_ns: after.weight * after.at.saturating_sub(before.at) as f64,
                steps: after.weight * after.steps,
            });
        }
    }
    stretches
}

fn total(stretches: &[Sums]) -> Sums {
    let mut all = Sums::default();
    for one in stretches {
        all.gained_ns += one.gained_ns;
        all.took_ns += one.took_ns;
        all.steps += one.steps;
    }
    all
}

fn drop_largest(stretches: &mut Vec<Sums>, size: impl Fn(&Sums) -> f64) {
    if let Some(largest) = (0..stretches.len()).max_by(|&a, &b| size(&stretches[a]).total_cmp(&size(&stretches[b]))) {
        stretches.swap_remove(largest);
    }
}

impl Trace {
    /// Why no gain can be worked out, if that is so.
    pub fn why_no_gains(&self) -> Option<&'static str> {
        let has_launches = self.processes.iter().flat_map(|one| &one.timeline.sites).any(|site| site.thread.is_some());
        self.why_times_mislead().or(if has_launches { None } else { Some("the trace holds no launches") })
    }

    fn why_times_mislead(&self) -> Option<&'static str> {
        let ops: usize = self.processes.iter().map(|process| process.timeline.op_count()).sum();
        if self.processes.iter().any(|process| !process.timeline.measured.is_empty()) {
            Some("measuring its kernels changed the program's timing")
        } else if self.processes.iter().all(|one| one.timeline.has_too_few_samples() || one.timeline.op_count() == 0)
            && ops > 0
        {
            Some("too few of its launches were timed")
        } else if self.verdict.lost.saturating_mul(TOLERABLE_LOSS) > ops as u64 {
            Some("what was lost would look like idle time")
        } else {
            None
        }
    }
}
