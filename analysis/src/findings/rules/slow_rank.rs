//! A rank that the others wait for. Which rank that is, and why it is late, is decided where collectives are matched.

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::replay::{Cuts, Job, Model, Run};
use crate::job::{Part, Rank, Straggler};
use crate::report::job::lateness::{self, Lateness, LatenessKind};
use crate::{Trace, shortened, wording};

const NAME_WIDTH: usize = 56;

/// All slow ranks are taken out together: with one gone, the others would only wait for the next.
pub fn find(job: &Job<'_>) -> Option<Finding> {
    let stragglers = &job.trace.job.chains.stragglers;
    let worst = stragglers.first()?;
    let slow = Vec::from_iter(stragglers.iter().map(|straggler| job.trace.job.rank(straggler.index)));
    let gain = job.gain(|model, cuts| {
        for run in &model.runs {
            match run.arrival.filter(|_| run.waited_ns.is_some()) {
                Some(arrival) if slow.iter().any(|rank| is_of(rank, model, run)) => cuts.remove(arrival.edge),
                Some(_) => release_host(model, run, cuts),
                None => {}
            }
        }
    })?;
    let (model, run) = job.models.iter().find_map(|model| {
        let own = Vec::from_iter(model.runs.iter().filter(|run| run.waited_ns.is_some() && is_of(slow[0], model, run)));
        Some((model, *own.get(own.len() / 2)?))
    })?;
    // The replay leaves the rank out altogether, but it can only become as fast as its peers.
    let gain_ns = gain.ns.min(worst.late_ns / steps_compared(job.trace, worst));

    let host = if slow[0].host.is_empty() { String::new() } else { format!(" on {}", slow[0].host) };
    let more = match slow.len() - 1 {
        0 => String::new(),
        more => format!(" and {}", wording::counted(more as u64, "other slow rank")),
    };
    let (why, remedy) = reason(lateness::explain(job.trace, worst).first());
    let text = format!("The other ranks wait for rank {}{host}{more}.{why}", slow[0].number);
    Some(Finding {
        remedy: remedy.into(),
        gain_ns,
        rank: Some(slow[0].number),
        ..Finding::new(FindingKind::SlowRank, model.process, (run.op.start, run.op.end), text)
    })
}

/// Its peer may have settled later than it did. A trace with no steps counts as one.
fn steps_compared(trace: &Trace, slow: &Straggler) -> u64 {
    let [from, to] = slow.calls[0].map(|call| trace.job.call(Part { rank: slow.index, call }).start);
    let mut count = 0;
    for place in trace.job.rank(slow.index).captures.keys().filter_map(|&key| trace.place_of(key)) {
        let steps = trace.processes[place].steps.as_ref();
        count += steps.map_or(1, |steps| steps.steady().filter(|step| (from..to).contains(&step.start)).count());
    }
    count.max(1) as u64
}

fn is_of(rank: &Rank, model: &Model<'_>, run: &Run) -> bool {
    rank.device == model.site(run).queue.device && rank.captures.contains_key(&model.process.info.process.key)
}

/// A host that does nothing until a late collective is over is waiting for it, if in no call that the trace shows.
fn release_host(model: &Model<'_>, run: &Run, cuts: &mut Cuts) {
    let around = model.gaps.get(model.gaps.partition_point(|gap| gap.end < run.op.end));
    if let Some(gap) = around.filter(|gap| gap.start < run.op.end && model.is_long(gap)) {
        cuts.shorten(gap.edge, run.waited_ns.unwrap_or(0).min(run.op.end - gap.start));
    }
}

/// The sentence that gives it, and the remedy.
fn reason(lateness: Option<&Lateness>) -> (String, &'static str) {
    let Some(lateness) = lateness else {
        return (String::new(), "Report on that rank's trace alone, and on a peer's.");
    };
    let named = |words, name: Option<&str>| name.map(|name| format!("{words} {}", shortened(name, NAME_WIDTH)));
    let kernel = named(", most of all", lateness.kernel.as_deref()).unwrap_or_default();
    match lateness.kind {
        LatenessKind::Host => {
            let place = lateness
                .cause
                .as_ref()
                .map(|cause| cause.line.as_deref().filter(|_| cause.name.is_empty()).unwrap_or(&cause.name));
            let place = place.filter(|name| !name.is_empty());
            (
                format!(" It spends more time on the host{}.", named(", in", place).unwrap_or_default()),
                "Look at what only that rank does, such as logging, and at its input and its CPU cores.",
            )
        }
        LatenessKind::SlowerKernels => (
            format!(" Its GPU runs the same work more slowly{kernel}."),
            "Check that GPU's clocks and temperature, and whether something else uses it.",
        ),
        LatenessKind::MoreWork => (format!(" It has more work{kernel}."), "Divide the work evenly among the ranks."),
    }
}

/// What the slow rank loses by itself is the same time again, and often says best why it is slow.
pub fn fold_into_slow_rank(job: &Job<'_>, findings: &mut Vec<Finding>) {
    let Some(index) = findings.iter().position(|finding| finding.kind == FindingKind::SlowRank) else { return };
    let mut slow = findings.remove(index);
    let is_as_large = |finding: &Finding| finding.gain_ns.abs_diff(slow.gain_ns) <= slow.gain_ns / 4;
    findings.retain(|finding| !(finding.kind == FindingKind::Sync && is_as_large(finding)));
    let is_the_same =
        |finding: &mut Finding| finding.kind.is_host_time() && finding.process == slow.process && is_as_large(finding);
    let same = Vec::from_iter(findings.extract_if(.., is_the_same));
    if let Some(cause) = same.into_iter().next() {
        let text = format!("The other ranks wait for rank {}. {}", slow.rank.unwrap_or(0), cause.text);
        slow = Finding { kind: slow.kind, text, gain_ns: slow.gain_ns, rank: slow.rank, sets_pace: false, ..cause };
    }
    if !job.trace.job.absent.is_empty() {
        slow.remedy += " The gain is uncertain, because some ranks have no trace.";
    }
    findings.insert(index, slow);
}
