//! The host is ready to run, and other threads or a limit keep it from a processor.

use gputrace_core::ThreadState;

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{HostGap, Job, Model};
use crate::stats;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let total_ns = |waits: &Vec<(&HostGap, u64)>| stats::sum(waits.iter().map(|(gap, ns)| gap.weighed(*ns)));
    let (model, own) = job.with_most(waits, total_ns)?;
    let (gap, _) = phrases::typical(&own, |(_, ns)| ns)?;
    let gain = job.gain(|model, cuts| {
        for (gap, ns) in waits(model) {
            cuts.shorten(gap.edge, ns);
        }
    })?;
    let text = format!(
        "The host{} is ready to run but has no processor for {}.",
        phrases::of_process(job.trace, model.process),
        phrases::time(model, total_ns(&own)),
    );
    let remedy = "Give the job more cores or a higher CPU limit, or run fewer workers and threads (OMP_NUM_THREADS).";
    let finding = Finding::new(FindingKind::CpuContention, model.process, (gap.start, gap.end), text);
    Some(Finding { remedy: remedy.into(), gain_ns: gain.ns, ..finding })
}

/// The gaps that hold such a wait, each with its length.
fn waits<'a>(model: &'a Model<'_>) -> Vec<(&'a HostGap, u64)> {
    let samples = &model.process.timeline.host;
    let mut waits = Vec::new();
    for gap in model.gaps.iter().filter(|gap| !samples.spans.is_empty() && model.is_long(gap)) {
        let mut waited_ns = 0;
        model.host.thread(gap.thread).divide(gap.start, gap.end, &mut |_, sample, ns| {
            if sample.is_some_and(|id| samples.site(id).state == ThreadState::WaitingForCpu) {
                waited_ns += ns;
            }
        });
        if waited_ns > 0 {
            waits.push((gap, waited_ns));
        }
    }
    waits
}
