//! What is kept of one trace while the other is read.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gputrace_core::{CallClass, Text};
use serde::Serialize;

use crate::attribution::{Attribution, Caller, NO_OPERATOR, PathStyle};
use crate::estimator::Error;
use crate::report::{self, Cause};
use crate::steps::Steps;
use crate::timeline::{CompactOp, OpClass, ProcessTimeline, SiteEstimate, SpanKind};
use crate::trace::{ProcessTrace, Trace};
use crate::{Verdict, range_work, stats};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Kernel,
    Range,
    Op,
    Stack,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub gpu_ops: usize,
    /// Those of them that have no sample.
    pub unknown_ops: u64,
    pub steps: usize,
    /// Of the steady ones.
    pub median_step_ns: u64,
}

pub struct Profile {
    pub(super) side: Side,
    pub(super) whole: Times,
    /// `None` unless the processes with steps did nearly all the work.
    pub(super) stepwise: Option<Times>,
    pub(super) are_steps_inferred: bool,
}

/// The times of everything with one name.
#[derive(Default)]
pub(super) struct Row {
    /// In the order of time.
    pub values: Vec<u64>,
    by_slot: HashMap<usize, u64>,
    /// It is communication, or launches some.
    pub communicates: bool,
    /// Of the sum of the values, from sampling.
    pub error: Error,
    /// Some of it has no sample.
    pub is_unknown: bool,
}

impl Row {
    /// Launches of one kernel share their samples, so their errors add up.
    fn add_error(&mut self, error: Option<Error>) {
        let Some(Error { random_ns, timer_ns }) = error else { return };
        self.error.random_ns += random_ns;
        self.error.timer_ns += timer_ns;
    }

    fn add(&mut self, slot: Option<usize>, ns: u64) {
        self.values.push(ns);
        if let Some(slot) = slot {
            stats::add(self.by_slot.entry(slot).or_default(), ns);
        }
    }
}

/// A trace's times by name: all of them, or those of the steady steps. A *slot* is each process's last step, or each
/// one's last but one, and so on, since ranks may differ from each other far more than their steps do.
#[derive(Default)]
pub(super) struct Times {
    pub ops: BTreeMap<Text, Row>,
    /// By range, operator or stack.
    pub groups: BTreeMap<Text, Row>,
    /// Empty if the times are the whole trace's.
    steps_in_slot: Vec<usize>,
    pub durations: Row,
    /// Of all steps: the time that follows the host's speed.
    pub host_ns: u64,
    /// Of all steps, for one GPU of each process.
    pub idle_ns: BTreeMap<Cause, u64>,
}

impl Profile {
    pub fn new(trace: &Trace, by: Grouping) -> Self {
        let all = || trace.processes.iter().filter(|process| !process.timeline.ops.is_empty());
        let steps = || all().flat_map(|process| &process.steps);
        let side = Side {
            verdict: trace.verdict.clone(),
            gpu_ops: all().map(|process| process.timeline.ops.len()).sum(),
            unknown_ops: all().flat_map(|process| &process.timeline.samples).map(|one| one.unknown_ops).sum(),
            steps: steps().map(|steps| steps.all.len()).sum(),
            median_step_ns: stats::median(steps().flat_map(Steps::steady).map(|step| step.duration_ns)),
        };
        let mut whole = Times::default();
        let mut stepwise = Times::default();
        let mut ops_with_steps = 0;
        for process in all() {
            whole.add_work(&process.timeline, by, None);
            if let Some(steps) = &process.steps {
                stepwise.add_steps(process, steps, by);
                ops_with_steps += process.timeline.ops.len();
            }
        }
        let has_steps = side.steps > 0 && ops_with_steps * 10 >= side.gpu_ops * 9;
        let are_steps_inferred = steps().any(|steps| steps.range.is_none());
        Self { side, whole, stepwise: has_steps.then_some(stepwise), are_steps_inferred }
    }
}

/// One process's steps, and the slot of each that is steady.
struct Slots<'a> {
    steps: &'a Steps,
    of_step: Vec<Option<usize>>,
}

impl Times {
    fn add_steps(&mut self, process: &ProcessTrace, steps: &Steps, by: Grouping) {
        let timeline = &process.timeline;
        let mut slots = Slots { steps, of_step: vec![None; steps.all.len()] };
        let steady = (0..steps.all.len()).rev().filter(|&step| steps.all[step].is_steady);
        for (slot, step) in steady.enumerate() {
            slots.of_step[step] = Some(slot);
            self.steps_in_slot.resize(self.steps_in_slot.len().max(slot + 1), 0);
            self.steps_in_slot[slot] += 1;
            self.durations.add(Some(slot), steps.all[step].duration_ns);
        }
        self.add_work(timeline, by, Some(&slots));

        let gpus = BTreeSet::from_iter(timeline.sites.iter().map(|site| site.queue.device)).len() as u64;
        let mut idle_ns = 0;
        for total in report::steady_idle_causes(process) {
            stats::add(self.idle_ns.entry(total.cause.comparable()).or_default(), total.total_ns / gpus);
            stats::add(&mut idle_ns, total.total_ns / gpus);
        }
        let waits = timeline.spans.iter().filter(|span| {
            matches!(span.kind, SpanKind::Call(CallClass::Sync | CallClass::Memcpy))
                && steps.at(Some(span.thread), span.start).is_some_and(|step| steps.all[step].is_steady)
        });
        let all_ns = stats::sum(steps.steady().map(|step| step.duration_ns));
        let working_ns = all_ns.saturating_sub(stats::sum(waits.map(|span| span.duration_ns())));
        // A host that keeps the GPU busy may be slower at no cost.
        stats::add(&mut self.host_ns, working_ns.min(idle_ns.saturating_mul(3)));
    }

    /// With `slots`, only the steady steps' work.
    fn add_work(&mut self, timeline: &ProcessTimeline, by: Grouping, slots: Option<&Slots<'_>>) {
        let slot_of = |op| slots.and_then(|slots| slots.of_step[slots.steps.of(timeline, op)?]);
        let ops =
            timeline.ops.iter().map(|&op| (op, slot_of(op))).filter(|(_, slot)| slot.is_some() || slots.is_none());
        let mut by_name = HashMap::<_, Row>::default();
        for (op, slot) in ops.clone() {
            let name = timeline.site(op).name;
            let row =
                by_name.entry(name).or_insert_with(|| self.ops.remove(timeline.names.text(name)).unwrap_or_default());
            let time_ns = timeline.own_time_ns(op);
            add_op(row, timeline, op, slot, time_ns.unwrap_or(0));
            row.is_unknown |= time_ns.is_none();
            row.add_error(timeline.estimate_of(op).and_then(|estimate| estimate.each).map(|each| each.error));
        }
        self.ops.extend(by_name.into_iter().map(|(name, row)| (timeline.names.text(name).clone(), row)));
        match by {
            Grouping::Kernel => {}
            Grouping::Range => self.add_ranges(timeline, slots),
            Grouping::Op => self.add_callers(timeline, ops, None, |caller| {
                caller.operator_name().cloned().unwrap_or(NO_OPERATOR.into())
            }),
            Grouping::Stack => {
                self.add_callers(timeline, ops, Some(PathStyle::Comparable), |caller| caller.path.join(" > ").into());
            }
        }
    }

    fn add_ranges(&mut self, timeline: &ProcessTimeline, slots: Option<&Slots<'_>>) {
        let mut visit = |ops: &[CompactOp], add: fn(&mut Row, Option<usize>, u64)| {
            range_work::for_each_range(timeline, ops, |range, launched| {
                let slot = slots.and_then(|slots| slots.of_step[slots.steps.at(Some(range.thread), range.start)?]);
                if slot.is_some() || slots.is_none() {
                    add(self.groups.entry(timeline.names.text(range.name).clone()).or_default(), slot, launched.gpu_ns);
                }
            });
        };
        visit(&timeline.ops, Row::add);
        if timeline.is_sampled() {
            // The ranges sum whatever stands for the durations.
            let lasting = |ns: fn(&SiteEstimate) -> u64| {
                let changed = |&(mut op): &CompactOp| {
                    op.end = op.start.saturating_add(ns(timeline.estimate_of(op)?));
                    Some(op)
                };
                Vec::from_iter(timeline.ops.iter().filter_map(changed))
            };
            visit(&lasting(|one| one.error_in_group.random_ns as u64), |row, _, ns| row.error.random_ns += ns as f64);
            visit(&lasting(|one| one.error_in_group.timer_ns as u64), |row, _, ns| row.error.timer_ns += ns as f64);
            visit(&lasting(|one| one.each.is_none().into()), |row, _, unknown| row.is_unknown |= unknown > 0);
        }
        self.groups.retain(|_, row| row.is_unknown || row.values.iter().any(|&ns| ns > 0));
    }

    fn add_callers(
        &mut self,
        timeline: &ProcessTimeline,
        ops: impl Iterator<Item = (CompactOp, Option<usize>)>,
        style: Option<PathStyle>,
        name_of: fn(&Caller) -> Text,
    ) {
        let mut attribution = Attribution::new(timeline, style);
        let mut names = Vec::new();
        for (op, slot) in ops {
            let caller = attribution.of(op);
            names.extend(attribution.callers()[names.len()..].iter().map(name_of));
            let row = self.groups.entry(names[caller].clone()).or_default();
            add_op(row, timeline, op, slot, op.duration_ns());
            row.is_unknown |= timeline.own_time_ns(op).is_none();
            row.add_error(timeline.estimate_of(op).map(|estimate| estimate.error_in_group));
        }
    }

    pub fn slots(&self) -> usize {
        self.steps_in_slot.len()
    }

    /// What a total is divided by.
    pub fn divisor(&self) -> f64 {
        self.steps_in_slot.iter().sum::<usize>().max(1) as f64
    }

    /// The rows' sum in the mean step of each slot.
    pub fn by_slot<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Vec<f64> {
        let mut sums = vec![0; self.slots()];
        for (&slot, &ns) in rows.into_iter().flat_map(|row| &row.by_slot) {
            stats::add(&mut sums[slot], ns);
        }
        sums.into_iter().zip(&self.steps_in_slot).map(|(ns, &steps)| ns as f64 / steps as f64).collect()
    }
}

fn add_op(row: &mut Row, timeline: &ProcessTimeline, op: CompactOp, slot: Option<usize>, ns: u64) {
    row.add(slot, ns);
    row.error.timer_ns += timeline.timed(op).map_or(0.0, |timed| timed.timer_error_ns.into());
    row.communicates |= timeline.site(op).class == OpClass::Communication;
}
