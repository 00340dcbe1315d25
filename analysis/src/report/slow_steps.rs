//! The slowest steps against the median, and what took longer in each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{Category, Text};
use serde::Serialize;

use crate::series::Series;
use crate::stats;
use crate::trace::Traced;
use crate::work::{Doing, NameId};

const SLOWEST_KEPT: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct StepsReport {
    pub pid: u32,
    pub rank: Option<u32>,
    /// The range that is a step.
    pub name: Text,
    pub count: usize,
    /// A step lasts as long as its range or as its GPU work, whichever is longer.
    pub median_ns: u64,
    pub p99_ns: u64,
    /// Of the sum of a step's GPU operations.
    pub median_gpu_ns: u64,
    pub slowest: Vec<SlowStep>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SlowStep {
    /// From 1.
    pub number: usize,
    pub at_ns: u64,
    pub duration_ns: u64,
    pub gpu_ns: u64,
    /// The GPU operation, call or range that best explains the difference, and its time beyond its median.
    pub grew: Option<Text>,
    pub grew_by_ns: u64,
}

pub fn report(process: &Traced, ops: &BTreeMap<(NameId, Category), Series>, began_ns: u64) -> Option<StepsReport> {
    let (work, steps) = (&process.work, process.steps.as_ref()?);
    let count = steps.spans.len();
    let (mut extents, mut gpu_ns) = (vec![(u64::MAX, 0); count], vec![0; count]);
    for (op, step) in work.ops.iter().filter_map(|&op| Some((op, steps.of(work, op)?))) {
        extents[step] = (extents[step].0.min(op.start), extents[step].1.max(op.end));
        stats::add(&mut gpu_ns[step], op.duration_ns());
    }
    let on_gpu = extents.iter().map(|&(start, end)| end.saturating_sub(start));
    let durations: Vec<_> = steps.spans.iter().zip(on_gpu).map(|(step, ns)| step.duration_ns().max(ns)).collect();

    let mut on_host = HashMap::<(NameId, Doing), Series>::default();
    for span in work.spans.iter().filter(|span| span.name != steps.name) {
        let step = steps.at(Some(span.thread), span.start).filter(|&step| span.end <= steps.spans[step].end);
        on_host.entry((span.name, span.doing)).or_default().add(step, span.duration_ns());
    }
    // In the order in which equals are preferred: a wait is long because a kernel was, and a range because a call was.
    let in_host =
        on_host.iter().map(|((name, doing), series)| (1 + !matches!(doing, Doing::Call(_)) as u8, *name, series));
    let suspects = ops.iter().map(|((name, _), series)| (0, *name, series)).chain(in_host);
    let mut suspects: Vec<_> =
        suspects.map(|(order, name, series)| (order, median(series, count), name, series)).collect();
    suspects.sort_by_key(|&(order, median_ns, name, _)| (order, median_ns, work.names.text(name)));

    let (median_ns, mut slowest) = (stats::median(durations.clone()), Vec::from_iter(0..count));
    slowest.sort_by_key(|&step| Reverse(durations[step]));
    let slowest = slowest.into_iter().take(SLOWEST_KEPT).filter(|&step| durations[step] > median_ns).map(|step| {
        let growths =
            || suspects.iter().map(|&(_, usual, name, series)| (name, series.in_step(step).saturating_sub(usual)));
        let most_ns = growths().map(|(_, ns)| ns).max().unwrap_or(0).min(durations[step] - median_ns);
        let explains = |ns: u64| ns >= most_ns / 5 * 4 && ns > (durations[step] - median_ns) / 4;
        let grew = growths().find(|&(_, ns)| explains(ns));
        SlowStep {
            number: step + 1,
            at_ns: steps.spans[step].start.saturating_sub(began_ns),
            duration_ns: durations[step],
            gpu_ns: gpu_ns[step],
            grew: grew.map(|(name, _)| work.names.text(name).clone()),
            grew_by_ns: grew.map_or(0, |(_, ns)| ns),
        }
    });
    Some(StepsReport {
        pid: process.entry.process.pid,
        rank: process.entry.process.rank,
        name: work.names.text(steps.name).clone(),
        count,
        median_ns,
        p99_ns: stats::percentile(&mut durations.clone(), 99),
        median_gpu_ns: stats::median(gpu_ns.clone()),
        slowest: slowest.collect(),
    })
}

/// Over all steps, those without it too.
fn median(series: &Series, steps: usize) -> u64 {
    if series.by_step.len() * 2 < steps { 0 } else { stats::median((0..steps).map(|step| series.in_step(step))) }
}
