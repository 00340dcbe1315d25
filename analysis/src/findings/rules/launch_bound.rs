//! Work that the GPU finishes faster than the host can launch it. In a graph, it would all be launched at once.

use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{HostGap, Job, Model};
use crate::{stats, wording};

/// With fewer launches in a step, there is nothing to put in a graph.
const FEWEST_LAUNCHES: f64 = 4.0;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let gain = job.gain(|model, cuts| {
        for gap in gaps(model) {
            cuts.shorten(gap.edge, gap.duration_ns());
        }
    })?;
    let model = &job.models[gain.model];
    let gaps = gaps(model);
    let singles = Vec::from_iter(model.runs.iter().filter(|run| model.site(run).is_single()));
    let middle = gaps.get(gaps.len() / 2)?;
    let text = format!(
        "The host cannot launch work as fast as the GPU does it: {}{}, typically {} apart for {} of work.",
        phrases::often(model, singles.len() as f64, "a launch", "launches"),
        if singles.len() < model.runs.len() { " outside graphs" } else { "" },
        wording::duration(model.usual_gap_ns),
        wording::duration(stats::median(singles.iter().map(|run| run.op.duration_ns()))),
    );
    let remedy = "Replay them as a graph, as torch.compile(mode=\"reduce-overhead\") does. Or fuse kernels, \
                  or take a larger batch.";
    let is_slowed = !model.process.timeline.is_sampled();
    let caveat = if is_slowed { " Tracing slows every launch, so an untraced run gains somewhat less." } else { "" };
    Some(Finding {
        remedy: [remedy, caveat].concat(),
        gain_ns: gain.ns,
        ..Finding::new(FindingKind::LaunchBound, model.process, (middle.start, middle.end), text)
    })
}

fn gaps<'a>(model: &'a Model<'_>) -> Vec<&'a HostGap> {
    let gaps = Vec::from_iter(model.gaps.iter().filter(|gap| gap.is_between_launches && !model.is_long(gap)));
    if (gaps.len() as f64) < FEWEST_LAUNCHES * model.steps { Vec::new() } else { gaps }
}
