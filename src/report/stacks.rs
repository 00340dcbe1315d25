//! The tables of `--by op`, and the trees of `--by stack`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_analysis::{GpuCost, NO_OPERATOR, OperatorReport, PathStyle, StackReport};
use gputrace_core::{Phase, Text};

use super::view::{Label, Row, View};
use crate::cli::{By, ReportArgs};
use crate::text::{self, count, duration, percent};

const NODE_WIDTH: usize = 40;
/// A tree shows its largest branches, down to this many leaves.
const LEAVES: usize = 10;
/// Of a longer run of frames that does not branch, this many at each end are shown.
const RUN_ENDS: usize = 2;

pub fn wanted(args: &ReportArgs) -> Option<PathStyle> {
    match args.by {
        Some(By::Stack) if args.json => Some(PathStyle::Full),
        Some(By::Stack) => Some(PathStyle::Brief),
        _ => None,
    }
}

pub fn headings(all: GpuCost, what: &str) -> [&str; 4] {
    [if all.counter.is_some() { "  counter" } else { " GPU time" }, " share", "  GPU ops", what]
}

pub fn figures(cost: GpuCost, all: GpuCost) -> Vec<String> {
    let amount = match cost.counter.map(|counter| counter.value()) {
        Some(value) if value.abs() < 1e6 => format!("{value:.1}"),
        Some(value) => format!("{value:.3e}"),
        None => duration(cost.gpu_ns),
    };
    vec![amount, percent(cost.size(), all.size()), count(cost.gpu_ops)]
}

pub fn sum(costs: impl Iterator<Item = GpuCost>) -> GpuCost {
    let mut all = GpuCost::default();
    for cost in costs {
        all.add(cost);
    }
    all
}

pub fn is_operator_wanted(operator: &OperatorReport, view: &View) -> bool {
    view.matches(operator.name.as_deref().unwrap_or(NO_OPERATOR))
}

pub fn is_stack_wanted(stack: &StackReport, view: &View) -> bool {
    stack.path.iter().any(|frame| view.matches(frame))
}

pub fn operators(operators: &[OperatorReport], view: &View, usually: usize) -> Vec<String> {
    if operators.is_empty() {
        return vec!["This trace holds no operators. Record a PyTorch program with `--stacks all`.".into()];
    }
    let all = sum(operators.iter().map(|operator| operator.cost));
    let wanted = Vec::from_iter(operators.iter().filter(|operator| is_operator_wanted(operator, view)));
    view.first_rows(&headings(all, "operator"), &wanted, usually, |operator| {
        let largest = operator.parts.first().filter(|part| part.autograd_node != operator.name);
        let node = largest.and_then(|part| {
            let node = text::name(part.autograd_node.as_ref()?, NODE_WIDTH);
            Some(format!("  ({} in {node})", percent(part.cost.size(), operator.cost.size())))
        });
        let name = operator.name.as_deref().unwrap_or(NO_OPERATOR);
        Row::named(figures(operator.cost, all), name, node.unwrap_or_default())
    })
}

pub fn phases(operators: &[OperatorReport], view: &View) -> Vec<String> {
    let all = sum(operators.iter().map(|operator| operator.cost));
    let wanted = || operators.iter().filter(|operator| is_operator_wanted(operator, view));
    let mut rows = Vec::new();
    for phase in Phase::ALL.iter().copied().map(Some).chain([None]) {
        let parts = wanted().flat_map(|operator| &operator.parts).filter(|part| part.phase == phase);
        let cost = sum(parts.map(|part| part.cost));
        if cost.gpu_ops > 0 {
            rows.push(Row::named(figures(cost, all), phase.map_or("(unknown)", Phase::name), String::new()));
        }
    }
    view.table(&headings(all, "phase"), rows)
}

pub fn trees(stacks: &[StackReport], view: &View) -> [Vec<String>; 2] {
    let all = sum(stacks.iter().map(|stack| stack.cost));
    let wanted = || stacks.iter().filter(|stack| is_stack_wanted(stack, view));
    let down = wanted().map(|stack| Path { frames: stack.path.iter().collect(), cost: stack.cost });
    let up = wanted().map(|stack| Path { frames: stack.path.iter().rev().collect(), cost: stack.cost });
    [
        tree("top-down: from the program to its kernels", down.collect(), all, view),
        tree("bottom-up: from each kernel to its callers", up.collect(), all, view),
    ]
}

pub fn top_down(title: &str, paths: &[StackReport], all: GpuCost, view: &View) -> Vec<String> {
    tree(title, paths.iter().map(|one| Path { frames: one.path.iter().collect(), cost: one.cost }).collect(), all, view)
}

fn tree(title: &str, paths: Vec<Path<'_>>, all: GpuCost, view: &View) -> Vec<String> {
    let mut tree = Tree { all, rows: Vec::new() };
    let leaves = view.rows(LEAVES).min(paths.len());
    tree.branches(paths, 0, 0, leaves);
    view.table(&headings(all, title), tree.rows)
}

struct Path<'a> {
    frames: Vec<&'a Text>,
    cost: GpuCost,
}

/// Paths that have the same next frame.
struct Branch<'a> {
    paths: Vec<Path<'a>>,
    cost: GpuCost,
}

/// How many leaves each of the sorted branches may show, in proportion to its cost. Those with none are left out.
fn allot_leaves(branches: &[Branch<'_>], leaves: usize) -> Vec<usize> {
    let mut allotted = vec![0; branches.len().min(leaves)];
    for _ in 0..leaves {
        let claim = |&index: &usize| Reverse(branches[index].cost.size() / (allotted[index] as u64 * 2 + 1));
        let with_room = (0..allotted.len()).filter(|&index| allotted[index] < branches[index].paths.len());
        if let Some(index) = with_room.min_by_key(claim) {
            allotted[index] += 1;
        }
    }
    allotted.retain(|&leaves| leaves > 0);
    allotted
}

struct Tree {
    all: GpuCost,
    rows: Vec<Row>,
}

impl Tree {
    /// The paths agree in their first `depth` frames.
    fn branches(&mut self, paths: Vec<Path<'_>>, depth: usize, indent: usize, leaves: usize) {
        let mut by_frame = BTreeMap::<&Text, Vec<Path<'_>>>::new();
        for path in paths {
            if let Some(&frame) = path.frames.get(depth) {
                by_frame.entry(frame).or_default().push(path);
            }
        }
        let mut branches = Vec::new();
        for paths in by_frame.into_values() {
            branches.push(Branch { cost: sum(paths.iter().map(|path| path.cost)), paths });
        }
        branches.sort_by_key(|branch| Reverse(branch.cost.size()));
        let allotted = allot_leaves(&branches, leaves);
        let rest = branches.split_off(allotted.len());
        for (Branch { paths, cost }, leaves) in branches.into_iter().zip(allotted) {
            let first = &paths[0].frames;
            let is_shared = |&at: &usize| paths.iter().all(|path| path.frames.get(at) == Some(&first[at]));
            let end = depth + (depth..first.len()).take_while(is_shared).count();
            self.run(&first[depth..end], cost, indent);
            self.branches(paths, end, indent + 2, leaves);
        }
        if !rest.is_empty() {
            let cost = sum(rest.iter().map(|branch| branch.cost));
            self.add(Some(cost), indent, format!("and {} more", count(rest.len() as u64)));
        }
    }

    /// Only the first frame of a run has figures: the others' are the same.
    fn run(&mut self, frames: &[&Text], cost: GpuCost, indent: usize) {
        let mut names: Vec<_> = frames.iter().map(|frame| frame.to_string()).collect();
        if names.len() > 2 * RUN_ENDS + 2 {
            let left_out = format!("({} more frames)", names.len() - 2 * RUN_ENDS);
            names.splice(RUN_ENDS..names.len() - RUN_ENDS, [left_out]);
        }
        for (index, name) in names.into_iter().enumerate() {
            self.add(if index == 0 { Some(cost) } else { None }, indent, name);
        }
    }

    fn add(&mut self, cost: Option<GpuCost>, indent: usize, name: String) {
        let figures = cost.map_or(vec![String::new(); 3], |cost| figures(cost, self.all));
        self.rows.push(Row { figures, label: Label::Name { before: " ".repeat(indent), name, after: String::new() } });
    }
}
