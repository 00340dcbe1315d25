//! GPU time by operator, by phase and by stack, over all processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{Phase, Text, is_collective};
use serde::Serialize;

use super::cost::GpuCost;
use super::modules::{ModuleReport, ModuleTotals};
use crate::attribution::{Attribution, Caller, PathStyle};
use crate::steady_state::Part;
use crate::timeline::{CompactOp, NameId, ProcessTimeline};
use crate::{CounterValue, Trace, sorting};

/// What a report is to total beyond the usual.
#[derive(Clone, Default)]
pub struct Request {
    pub stacks: Option<PathStyle>,
    /// The hardware counter to total by operator and by stack, in place of time.
    pub counter: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperatorReport {
    /// `None` for the work that has no operator.
    pub name: Option<Text>,
    #[serde(flatten)]
    pub cost: GpuCost,
    /// The largest first.
    pub parts: Vec<OperatorPart>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperatorPart {
    pub phase: Option<Phase>,
    pub autograd_node: Option<Text>,
    #[serde(flatten)]
    pub cost: GpuCost,
}

#[derive(Clone, Debug, Serialize)]
pub struct StackReport {
    /// Outermost first. The last is the GPU operation.
    pub path: Vec<Text>,
    #[serde(flatten)]
    pub cost: GpuCost,
}

/// An operator's costs, by phase and autograd node.
type Parts = BTreeMap<(Option<Phase>, Option<Text>), GpuCost>;

#[derive(Clone, Default)]
pub struct CallerTotals {
    operators: BTreeMap<Option<Text>, Parts>,
    paths: BTreeMap<Vec<Text>, GpuCost>,
    modules: ModuleTotals,
}

impl CallerTotals {
    pub fn of(part: Part<'_>, request: &Request) -> Self {
        let mut totals = Self::default();
        let counter = request.counter.as_deref();
        if Attribution::is_worthwhile(&part.process.timeline) {
            for_each_cost(part, counter, None, |caller, name, cost| {
                let parts = totals.operators.entry(caller.operator_name().cloned()).or_default();
                parts.entry((caller.phase, caller.autograd_node.clone())).or_default().add(cost);
                // DDP sends a bucket of many modules' gradients once the last of them has come.
                let is_bucket = caller.autograd_node.as_deref() == Some("AccumulateGrad") && is_collective(name);
                totals.modules.add(caller.module.as_ref().filter(|_| !is_bucket), caller.phase, cost);
            });
        } else {
            let unknown = totals.operators.entry(None).or_default().entry((None, None)).or_default();
            for cost in part.ops.iter().filter_map(|&op| cost(&part.process.timeline, op, counter)) {
                unknown.add(cost);
            }
            if unknown.gpu_ops > 0 {
                totals.modules.add(None, None, *unknown);
            }
        }
        totals.operators.retain(|_, parts| parts.values().any(|cost| cost.gpu_ops > 0));
        if let Some(style) = request.stacks {
            totals.add_paths(part, counter, style);
        }
        totals
    }

    fn add_paths(&mut self, part: Part<'_>, counter: Option<&str>, style: PathStyle) {
        for_each_cost(part, counter, Some(style), |caller, name, cost| {
            self.paths.entry(caller.path.iter().chain([name]).cloned().collect()).or_default().add(cost);
        });
    }

    pub fn merge(&mut self, other: Self) {
        for (name, parts) in other.operators {
            let own = self.operators.entry(name).or_default();
            for (key, cost) in parts {
                own.entry(key).or_default().add(cost);
            }
        }
        self.modules.merge(other.modules);
        for (path, cost) in other.paths {
            self.paths.entry(path).or_default().add(cost);
        }
    }

    /// Each by falling cost. There are no operators if nothing has one.
    pub fn finish(self) -> (Vec<OperatorReport>, Vec<StackReport>, Vec<ModuleReport>) {
        let mut operators = Vec::new();
        if self.operators.keys().any(Option::is_some) {
            operators.extend(self.operators.into_iter().map(|(name, parts)| operator(name, parts)));
        }
        sorting::by_key(&mut operators, |operator| Reverse(operator.cost.size()));
        let mut stacks = Vec::from_iter(self.paths.into_iter().map(|(path, cost)| StackReport { path, cost }));
        sorting::by_key(&mut stacks, |stack| Reverse(stack.cost.size()));
        (operators, stacks, self.modules.finish())
    }
}

fn operator(name: Option<Text>, parts: Parts) -> OperatorReport {
    let mut all = GpuCost::default();
    for &cost in parts.values() {
        all.add(cost);
    }
    let part = |((phase, autograd_node), cost)| OperatorPart { phase, autograd_node, cost };
    let mut parts = Vec::from_iter(parts.into_iter().map(part));
    sorting::by_key(&mut parts, |part| Reverse(part.cost.size()));
    OperatorReport { name, cost: all, parts }
}

/// `None` if it lacks the counter that was asked for.
#[inline]
fn cost(timeline: &ProcessTimeline, op: CompactOp, counter: Option<&str>) -> Option<GpuCost> {
    let counter = match counter {
        Some(name) => Some(CounterValue::of(timeline, op, name)?),
        None => None,
    };
    Some(GpuCost { gpu_ns: op.duration_ns(), gpu_ops: 1, counter })
}

/// Visits each caller with each name of the operations that came from it.
fn for_each_cost(
    part: Part<'_>,
    counter: Option<&str>,
    style: Option<PathStyle>,
    mut visit: impl FnMut(&Caller, &Text, GpuCost),
) {
    let timeline = &part.process.timeline;
    let mut attribution = Attribution::new(timeline, style);
    let mut costs = HashMap::<(usize, NameId), GpuCost>::default();
    for &op in part.ops {
        if let Some(cost) = cost(timeline, op, counter) {
            costs.entry((attribution.of(op), timeline.site(op).name)).or_default().add(cost);
        }
    }
    for ((caller, name), cost) in costs {
        visit(&attribution.callers()[caller], timeline.names.text(name), cost);
    }
}

impl Trace {
    /// Every GPU operation is in exactly one. By falling time.
    pub fn by_stack(&self, style: PathStyle) -> Vec<StackReport> {
        let mut totals = CallerTotals::default();
        for process in &self.processes {
            totals.add_paths(process.whole(), self.counter.as_deref(), style);
        }
        totals.finish().1
    }
}
