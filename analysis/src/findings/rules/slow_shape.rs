//! Matrix products, convolutions and attention that take far longer than the GPU's arithmetic and memory allow.

use foldhash::HashMap;

use super::no_tensor_cores::lacks_tensor_cores;
use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{Job, Model, Run};
use crate::shapes::{Inputs, Work, WorkKind};
use crate::stats;

/// Good kernels reach more than this share of what the GPU allows.
const GOOD_SHARE: f64 = 0.5;
/// So much of a call's time is not arithmetic.
const FIXED_NS: f64 = 10_000.0;
/// The tensor cores' fast kernels load this much at a time.
const ALIGNED_BYTES: u64 = 16;
/// A convolution with fewer channels, as an image's first has, cannot be made fast.
const LEAST_CHANNELS: u64 = 16;

/// The calls of one operator with one set of inputs.
struct Calls<'a> {
    operator: &'a str,
    inputs: &'a Inputs,
    work: Work,
    count: u64,
    runs: Vec<&'a Run>,
}

struct SlowShape<'a> {
    calls: Calls<'a>,
    /// Of what the GPU allows.
    share: f64,
    /// The part of its time that a good kernel would not take.
    waste: f64,
    /// A size that is no multiple of the second.
    unaligned: Option<(u64, u64)>,
}

pub fn find(job: &Job<'_>) -> Option<Finding> {
    if job.models.iter().all(|model| model.process.timeline.origins.is_empty()) {
        return None;
    }
    let gain = job.gain(|model, cuts| {
        for shape in slow_shapes(model) {
            for run in &shape.calls.runs {
                cuts.shorten(run.edge, (run.op.duration_ns() as f64 * shape.waste) as u64);
            }
        }
    })?;
    let wasted_ns = |shape: &SlowShape<'_>| (phrases::total_ns(&shape.calls.runs) as f64 * shape.waste) as u64;
    let (model, shapes) = job.with_most(slow_shapes, |shapes| stats::sum(shapes.iter().map(wasted_ns)))?;
    let worst = shapes.iter().max_by_key(|shape| (wasted_ns(shape), shape.calls.runs[0].op.start))?;
    let Calls { operator, inputs, work, count, runs } = &worst.calls;
    let chief = phrases::chief(model, runs)?;
    let total_ns = phrases::total_ns(runs);
    let mut text = format!(
        "{operator} on {} takes {}. It reaches {:.1} TFLOP/s, which is {:.0}% of what the GPU allows for that shape.",
        inputs.tensors(),
        phrases::time(model, total_ns),
        work.flops * *count as f64 / total_ns as f64 / 1e3,
        100.0 * worst.share,
    );
    match shapes.len() - 1 {
        0 => {}
        1 => text += " One more shape runs badly too.",
        more => text += &format!(" {more} more shapes run badly too."),
    }
    let how = match (worst.unaligned, work.kind) {
        (Some((size, multiple)), _) => format!("Pad the size {size} to a multiple of {multiple}, or better of 64."),
        (None, WorkKind::Product) => "Join such products into larger ones, or try torch.compile's max-autotune.".into(),
        (None, WorkKind::Convolution) => "Try torch.channels_last, and torch.backends.cudnn.benchmark = True.".into(),
        (None, WorkKind::Attention) => "Try another backend, with torch.nn.attention.sdpa_kernel.".into(),
    };
    Some(Finding {
        remedy: format!("{how} The gain assumes {:.0}% for each such shape.", 100.0 * GOOD_SHARE),
        line: phrases::line(model, chief),
        gain_ns: gain.ns,
        ..Finding::new(FindingKind::SlowShape, model.process, (chief.op.start, chief.op.end), text)
    })
}

fn slow_shapes<'a>(model: &'a Model<'_>) -> Vec<SlowShape<'a>> {
    let timeline = &model.process.timeline;
    let mut all = Vec::<Calls<'a>>::new();
    let mut places = HashMap::default();
    let mut by_site = HashMap::default();
    for run in &model.runs {
        let site = model.site(run);
        let Some(origin) = timeline.origins.get(site.origin) else { continue };
        let place = *by_site.entry(run.op.site).or_insert_with(|| {
            let (operator, inputs) = (&**timeline.operator(site)?, origin.inputs.as_ref()?);
            let work = Work::of(operator, inputs)?;
            Some(*places.entry((operator, inputs)).or_insert_with(|| {
                all.push(Calls { operator, inputs, work, count: 0, runs: Vec::new() });
                all.len() - 1
            }))
        });
        if let Some(place) = place {
            all[place].count += u64::from(!origin.continues);
            all[place].runs.push(run);
        }
    }
    all.into_iter().filter_map(|calls| judge(model, calls)).collect()
}

fn judge<'a>(model: &Model<'_>, calls: Calls<'a>) -> Option<SlowShape<'a>> {
    let chief = phrases::chief(model, &calls.runs)?;
    let work = &calls.work;
    let peak = work.peak(model.process.gpu_name(model.site(chief).queue.device))?;
    let is_thin = work.kind == WorkKind::Convolution && work.widths.iter().any(|&width| width < LEAST_CHANNELS);
    // That has a finding of its own.
    if lacks_tensor_cores(model.name(chief)) || is_thin || calls.count == 0 {
        return None;
    }
    let multiple = ALIGNED_BYTES / peak.element_bytes;
    let size = work.widths.iter().find(|&&width| width > multiple && !width.is_multiple_of(multiple));
    let unaligned = size.map(|&size| (size, multiple));
    // With no cause to show, only a very low rate is more than a shape's nature.
    let bad_share = match (unaligned, work.kind) {
        (Some(_), _) => 0.3,
        (None, WorkKind::Product) => 0.15,
        (None, _) => 0.08,
    };
    let each_ns = phrases::total_ns(&calls.runs) as f64 / calls.count as f64;
    let least_ns = work.least_ns(peak);
    let waste = 1.0 - (FIXED_NS + least_ns / GOOD_SHARE) / each_ns;
    let is_bad = least_ns > 0.0 && least_ns < bad_share * (each_ns - FIXED_NS);
    is_bad.then_some(SlowShape { calls, share: least_ns / each_ns, waste, unaligned })
}
