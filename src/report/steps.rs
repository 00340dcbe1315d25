//! The steps, on the screen.

use gputrace_analysis::{Report, StepsReport};

use super::verdict::process;
use crate::text::{self, counted, duration};

const NAME_WIDTH: usize = 60;

/// Ranks keep in step, so the one with the slowest step stands for all.
pub fn lines(report: &Report) -> Vec<String> {
    let slowest_ns = |steps: &&StepsReport| steps.slowest.first().map_or(0, |step| step.duration_ns);
    let Some(steps) = report.steps.iter().rev().max_by_key(slowest_ns) else { return Vec::new() };
    let whose = if report.steps.len() > 1 { format!(" on {}", process(steps.rank, steps.pid)) } else { String::new() };
    let count = counted(steps.count as u64, "step");
    let mut lines = vec![if steps.inferred {
        format!("{count}{whose}, inferred from the launches that repeat")
    } else {
        format!("{count} of the range {}{whose}", text::name(&steps.name, NAME_WIDTH))
    }];
    if steps.steady_count < steps.count {
        let (steady, startup) = (steps.steady_count, duration(steps.startup_ns));
        lines.push(format!("  the last {steady} are steady, after {startup} of start-up"));
    }
    let [mean, median, p99] = [steps.mean_ns, steps.median_ns, steps.p99_ns].map(duration);
    let gpu = steps.median_gpu_ns.map(|ns| format!(" with {} of GPU work", duration(ns))).unwrap_or_default();
    lines.push(format!("  mean {mean}, median {median}{gpu}, p99 {p99}"));
    if let Some(step) = steps.slowest.first() {
        let [took, at] = [step.duration_ns, step.at_ns].map(duration);
        let ratio = step.duration_ns as f64 / steps.median_ns.max(1) as f64;
        let mut line = format!("  step {} at {at} took {took}, {ratio:.2} times the median", step.number);
        if let Some(name) = &step.grew {
            line += &format!(": {} took {} more", text::name(name, NAME_WIDTH), duration(step.grew_by_ns));
        }
        lines.push(line);
    }
    lines
}
