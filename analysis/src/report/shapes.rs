//! GPU time by operator and the shapes of its inputs, with the rate of arithmetic that it reached.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::Text;
use serde::Serialize;

use crate::shapes::Work;
use crate::steady_state::Part;
use crate::{sorting, stats};

#[derive(Clone, Debug, Serialize)]
pub struct ShapeReport {
    pub op: Text,
    pub shapes: Vec<Vec<u64>>,
    /// Empty if the trace does not say.
    pub dtypes: Vec<Text>,
    /// Of the operator's calls.
    pub count: u64,
    pub gpu_ops: u64,
    pub total_ns: u64,
    /// For matrix products, convolutions and attention.
    pub tflops: Option<f64>,
    /// Of the GPU's peak for that type.
    pub peak_pct: Option<f64>,
}

/// The operator, the shapes and the types.
type Key = (Text, Vec<Vec<u64>>, Vec<Text>);

#[derive(Clone, Copy)]
struct Sums {
    count: u64,
    gpu_ops: u64,
    total_ns: u64,
    /// These two are `None` once that of any call is unknown.
    flops: Option<f64>,
    ns_at_peak: Option<f64>,
}

#[derive(Clone, Default)]
pub struct ShapeTotals(BTreeMap<Key, Sums>);

impl ShapeTotals {
    pub fn of(part: Part<'_>) -> Self {
        let timeline = &part.process.timeline;
        let mut totals = Self::default();
        if timeline.origins.is_empty() {
            return totals;
        }
        let mut by_site = vec![(0, 0); timeline.sites.len()];
        for &op in part.ops {
            let (count, ns) = &mut by_site[op.site as usize];
            *count += 1;
            stats::add(ns, op.duration_ns());
        }
        for (site, (gpu_ops, total_ns)) in timeline.sites.iter().zip(by_site).filter(|(_, (count, _))| *count > 0) {
            let Some(origin) = timeline.origins.get(site.origin) else { continue };
            let (Some(operator), Some(inputs)) = (timeline.operator(site), &origin.inputs) else { continue };
            let count = if origin.continues { 0 } else { gpu_ops };
            let work = Work::of(operator, inputs);
            let peak = work.as_ref().and_then(|work| work.peak(part.process.gpu_name(site.queue.device)));
            let flops = work.map(|work| work.flops * count as f64);
            let ns_at_peak = flops.zip(peak).map(|(flops, peak)| flops / peak.flops_per_ns);
            let key = (operator.clone(), inputs.shapes.clone(), inputs.dtypes.clone());
            totals.add(key, Sums { count, gpu_ops, total_ns, flops, ns_at_peak });
        }
        totals
    }

    pub fn merge(&mut self, other: Self) {
        for (key, sums) in other.0 {
            self.add(key, sums);
        }
    }

    fn add(&mut self, key: Key, more: Sums) {
        let plus = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        let add = |own: &mut Sums| {
            own.count += more.count;
            own.gpu_ops += more.gpu_ops;
            stats::add(&mut own.total_ns, more.total_ns);
            own.flops = plus(own.flops, more.flops);
            own.ns_at_peak = plus(own.ns_at_peak, more.ns_at_peak);
        };
        self.0.entry(key).and_modify(add).or_insert(more);
    }

    /// By falling time.
    pub fn finish(self) -> Vec<ShapeReport> {
        let mut rows = Vec::new();
        for ((op, shapes, dtypes), Sums { count, gpu_ops, total_ns, flops, ns_at_peak }) in self.0 {
            let per_ns = |amount: Option<f64>| Some(amount? / total_ns as f64).filter(|rate| rate.is_normal());
            let tflops = per_ns(flops).map(|rate| rate / 1e3);
            let peak_pct = per_ns(ns_at_peak).map(|share| share * 100.0);
            rows.push(ShapeReport { op, shapes, dtypes, count, gpu_ops, total_ns, tflops, peak_pct });
        }
        sorting::by_key(&mut rows, |row| Reverse(row.total_ns));
        rows
    }
}
