//! Communication that nothing is computed beside. Waiting for a late rank is another rule's.

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{Job, Model, Run};
use crate::stats;
use crate::timeline::OpClass;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let gain = job.gain(|model, cuts| {
        for run in collectives(model) {
            cuts.shorten(run.edge, transfer_ns(run));
        }
    })?;
    let (model, runs) = job.with_most(collectives, |runs| stats::sum(runs.iter().map(|run| transfer_ns(run))))?;
    let chief = phrases::chief(model, &runs)?;
    let mut text = format!(
        "Communication takes {}, and is not hidden behind compute. The largest part is {}{}.",
        phrases::time(model, stats::sum(runs.iter().map(|run| transfer_ns(run)))),
        phrases::name(model, model.site(chief).name),
        phrases::caller(model, chief),
    );
    let mut remedy = "Overlap it with compute, or send less: fewer and larger messages, or a smaller type.".to_owned();
    if chief.waited_ns.is_none() || !job.trace.job.absent.is_empty() {
        let whom = if chief.waited_ns.is_none() { "other ranks" } else { "ranks that have no trace" };
        text += &format!(" That includes any waiting for {whom}.");
        remedy += " To tell the two apart, report on all ranks' traces together.";
    }
    Some(Finding {
        remedy,
        line: phrases::line(model, chief),
        gain_ns: gain.ns,
        ..Finding::new(FindingKind::ExposedComm, model.process, (chief.op.start, chief.op.end), text)
    })
}

fn collectives<'a>(model: &'a Model<'_>) -> Vec<&'a Run> {
    model.runs.iter().filter(|run| model.site(run).class == OpClass::Communication).collect()
}

fn transfer_ns(run: &Run) -> u64 {
    run.op.duration_ns().saturating_sub(run.waited_ns.unwrap_or(0))
}
