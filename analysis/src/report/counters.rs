//! Counters and stalls, by kernel, over all processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_core::{Bound, Counters, Detail, Instruction, Share, Slice, Text};
use serde::Serialize;

use crate::{sorting, stats};

#[derive(Clone, Debug, Default, Serialize)]
pub struct CounterReport {
    pub name: Text,
    /// The launches that were measured, and their time.
    pub count: u64,
    pub total_ns: u64,
    /// The most times that one of them ran.
    pub passes: u32,
    pub bound: Option<Bound>,
    /// Each metric's mean over the launches. A percentage is weighted by their durations.
    pub values: BTreeMap<Text, f64>,
    pub samples: u64,
    /// These three have the most samples first.
    pub stalls: Vec<StallTotal>,
    pub lines: Vec<LineTotal>,
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StallTotal {
    pub reason: Text,
    pub samples: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct LineTotal {
    pub source: Text,
    pub stalls: Stalls,
}

type Stalls = BTreeMap<Text, u64>;

#[derive(Default)]
pub struct CounterTotals(BTreeMap<Text, Kernel>);

#[derive(Default)]
struct Kernel {
    count: u64,
    total_ns: u64,
    passes: u32,
    /// The weighted sum, and the sum of the weights.
    values: BTreeMap<Text, (f64, f64)>,
    /// By function, offset and source: kernels of one name may have different code.
    instructions: BTreeMap<(Option<Text>, u64, Option<Text>), Stalls>,
}

impl CounterTotals {
    #[inline]
    pub fn add(&mut self, slices: &[Slice]) {
        for slice in slices {
            if let Detail::Op(op) = &slice.detail
                && let Some(counters) = &op.counters
            {
                self.0.entry(slice.name.clone()).or_default().add(counters, slice.duration_ns());
            }
        }
    }

    /// By falling time.
    pub fn finish(self) -> Vec<CounterReport> {
        let mut kernels = Vec::from_iter(self.0.into_iter().map(|(name, kernel)| kernel.finish(name)));
        sorting::by_key(&mut kernels, |kernel| Reverse(kernel.total_ns));
        kernels
    }
}

impl Kernel {
    fn add(&mut self, counters: &Counters, duration_ns: u64) {
        self.count += 1;
        self.passes = self.passes.max(counters.passes);
        stats::add(&mut self.total_ns, duration_ns);
        for (name, value) in &counters.values {
            let is_percentage = name.contains(".pct") || Share::from_name(name).is_some();
            let weight = if is_percentage { duration_ns.max(1) as f64 } else { 1.0 };
            let (sum, weights) = self.values.entry(name.clone()).or_default();
            *sum += value * weight;
            *weights += weight;
        }
        for Instruction { function, offset, source, stalls } in &counters.instructions {
            add_stalls(self.instructions.entry((function.clone(), *offset, source.clone())).or_default(), stalls);
        }
    }

    fn finish(self, name: Text) -> CounterReport {
        let values = BTreeMap::from_iter(self.values.into_iter().map(|(name, (sum, weights))| (name, sum / weights)));
        let mut all = Stalls::new();
        let mut by_line = BTreeMap::<Text, Stalls>::new();
        let mut instructions = Vec::new();
        for ((function, offset, source), stalls) in self.instructions {
            add_stalls(&mut all, &stalls);
            if let Some(source) = &source {
                add_stalls(by_line.entry(source.clone()).or_default(), &stalls);
            }
            instructions.push(Instruction { function, offset, source, stalls });
        }
        let mut report = CounterReport {
            name,
            count: self.count,
            total_ns: self.total_ns,
            passes: self.passes,
            bound: Bound::of(|share| values.get(share.name()).copied()),
            values,
            samples: samples_in(&all),
            stalls: all.into_iter().map(|(reason, samples)| StallTotal { reason, samples }).collect(),
            lines: by_line.into_iter().map(|(source, stalls)| LineTotal { source, stalls }).collect(),
            instructions,
        };
        sorting::by_key(&mut report.stalls, |stall| Reverse(stall.samples));
        report.lines.sort_by_cached_key(|line| Reverse(samples_in(&line.stalls)));
        report.instructions.sort_by_cached_key(|instruction| Reverse(samples_in(&instruction.stalls)));
        report
    }
}

pub fn samples_in(stalls: &Stalls) -> u64 {
    stats::sum(stalls.values().copied())
}

fn add_stalls(total: &mut Stalls, more: &Stalls) {
    for (reason, &samples) in more {
        stats::add(total.entry(reason.clone()).or_default(), samples);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_launch_weighs_more_in_percentages_but_not_in_counts() {
        let mut kernel = Kernel::default();
        for (duration_ns, bytes, memory_pct) in [(900, 30.0, 90.0), (100, 10.0, 10.0)] {
            let values = [("bytes", bytes), ("memory_pct", memory_pct), ("compute_pct", 5.0)];
            let values = values.map(|(name, value)| (name.into(), value)).into();
            kernel.add(&Counters { passes: 2, values, instructions: Vec::new() }, duration_ns);
        }
        let report = kernel.finish("copy".into());
        assert_eq!((report.values["bytes"], report.values["memory_pct"]), (20.0, 82.0));
        assert_eq!(report.bound, Some(Bound::Memory));
    }

    #[test]
    fn the_instructions_of_a_line_add_up_over_launches() {
        let at = |offset, line: &str, reason: &str, samples| Instruction {
            function: None,
            offset,
            source: Some(line.into()),
            stalls: [(reason.into(), samples)].into(),
        };
        let instructions = vec![at(0, "a:1", "wait", 5), at(16, "a:2", "load", 4), at(32, "a:2", "wait", 3)];
        let mut kernel = Kernel::default();
        for _ in 0..2 {
            kernel.add(&Counters { instructions: instructions.clone(), ..Counters::default() }, 1);
        }
        let report = kernel.finish("k".into());
        assert_eq!((report.samples, &*report.stalls[0].reason, report.stalls[0].samples), (24, "wait", 16));
        assert_eq!((&*report.lines[0].source, samples_in(&report.lines[0].stalls)), ("a:2", 14));
        assert_eq!(report.instructions[0], at(0, "a:1", "wait", 10));
    }
}
