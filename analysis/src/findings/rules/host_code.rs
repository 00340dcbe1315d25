//! The program's own work on the host, while the GPU has none.

use gputrace_core::{CallClass, HostKind, Text, ThreadState};

use super::host_places::{Place, PlaceTotal, Places};
use crate::findings::finding::{Finding, FindingKind};
use crate::findings::phrases;
use crate::findings::replay::{HostGap, Job, Model};
use crate::timeline::{HostSite, SpanKind};
use crate::{stats, wording};

const PLACES_TRIED: usize = 3;

/// One finding for each place that costs much by itself. If those leave much unexplained, one for all places.
pub fn find(job: &Job<'_>) -> Vec<Finding> {
    let places = Places::new(job, |kind| kind == HostKind::Code);
    let Some(all_gain_ns) = places.gain_of_all() else { return Vec::new() };
    let Some((model, all_ns)) = job.with_most(|model| places.total_ns(model), |&ns| ns) else { return Vec::new() };
    let mut findings = Vec::new();
    for place in places.of(model).iter().take(PLACES_TRIED) {
        if let Some(gain_ns) = places.gain_of(model, place.key) {
            findings.extend(describe(job, model, place, None, gain_ns));
        }
    }
    if stats::sum(findings.iter().map(|finding| finding.gain_ns)) >= all_gain_ns / 3 * 2 {
        return findings;
    }
    // Scattered host time is only the tail of the cost of launching, or is exposed by the waiting, if those weigh more.
    let short = model.gaps.iter().filter(|gap| !model.is_long(gap)).map(|gap| gap.weighed(gap.duration_ns()));
    if all_ns < stats::sum(short) || all_ns < stats::sum(model.waits.iter().map(|wait| wait.waited_ns)) / 2 {
        return findings;
    }
    Vec::from_iter(places.of(model).first().and_then(|place| describe(job, model, place, Some(all_ns), all_gain_ns)))
}

/// `all_ns` is the time in all places, if the finding is about them all.
fn describe(
    job: &Job<'_>,
    model: &Model<'_>,
    place: &PlaceTotal<'_>,
    all_ns: Option<u64>,
    gain_ns: u64,
) -> Option<Finding> {
    let gap = place.typical()?.gap;
    let chief = place.chief(model);
    let site = chief.filter(|site| site.function.is_some());
    let line = match site {
        Some(site) => phrases::source_line(&model.process.timeline, site.line),
        None => frame(model, gap).or_else(|| phrases::line(model, model.runs.get(gap.next_run)?)),
    };
    let doing = site.map(|site| doing(model, site));
    let location = match (place.key, doing) {
        (Place::In(name, _), Some(doing)) => format!("in {}, mostly {doing}", phrases::name(model, name)),
        (Place::In(name, _), None) => format!("in {}", phrases::name(model, name)),
        (_, Some(doing)) => doing,
        _ if is_between_steps(model, gap) => "between one step's launches and the next's".into(),
        (Place::Before(Some(name)), _) => format!("before it launches {}", phrases::name(model, name)),
        _ => "after its last launch".into(),
    };
    let host = format!("The host{}", phrases::of_process(job.trace, model.process));
    let mut text = match all_ns {
        None => format!("{host} keeps the GPU waiting: it spends {} {location}.", phrases::time(model, place.total_ns)),
        Some(all_ns) => format!(
            "{host} keeps the GPU waiting: its own code takes {}, in many places. The largest is {}, {location}.",
            phrases::time(model, all_ns),
            wording::duration(model.per_step(place.total_ns)),
        ),
    };
    let mut remedy = match (place.key, site.map(|site| site.state)) {
        (Place::In(_, SpanKind::Call(CallClass::Alloc | CallClass::Free | CallClass::Register)), _) => {
            "Allocate once and reuse the memory, or take it from a pool."
        }
        (_, Some(ThreadState::Sleeping)) => "Sleep less, or wait for the event itself instead of polling for it.",
        (_, Some(ThreadState::Waiting)) => "Speed up what it waits for, or have that work a step ahead.",
        _ => "Make that code faster, or move it to another thread or process.",
    }
    .to_owned();
    if let Some(bursts) = place.bursts(model) {
        text += &bursts;
        if site.is_none_or(|site| site.state == ThreadState::Waiting) {
            remedy += " If it is a wait for a data loader, add workers: until then, no other change will gain much.";
        }
    }
    if line.is_none() && matches!(place.key, Place::Before(_)) {
        remedy += match chief {
            Some(site) if site.state.is_runnable() => {
                " To name running native code, gputrace needs perf events: no seccomp filter, and \
                 kernel.perf_event_paranoid at 2 or less."
            }
            _ => " To find the line, record with --stacks all.",
        };
    }
    let finding = Finding::new(FindingKind::HostCode, model.process, (gap.start, gap.end), text);
    Some(Finding { remedy, line, gain_ns, ..finding })
}

/// Such as "in tokenize", or "sleeping in poll".
fn doing(model: &Model<'_>, site: &HostSite) -> String {
    let function = phrases::function(model, site);
    match site.state {
        ThreadState::Sleeping => format!("sleeping{function}"),
        ThreadState::Waiting => format!("waiting{function}"),
        _ if function.is_empty() => "on one line of the script".into(),
        _ => function.trim_start().into(),
    }
}

fn is_between_steps(model: &Model<'_>, gap: &HostGap) -> bool {
    let step = |run: usize| model.process.steps.as_ref()?.of(&model.process.timeline, model.runs.get(run)?.op);
    gap.next_run.checked_sub(1).and_then(step).zip(step(gap.next_run)).is_some_and(|(before, after)| before != after)
}

/// The innermost of Python's frames that lasted for most of a gap, where torch.profiler recorded them.
fn frame(model: &Model<'_>, gap: &HostGap) -> Option<Text> {
    let timeline = &model.process.timeline;
    let begun = &timeline.frames[..timeline.frames.partition_point(|frame| frame.start < gap.end)];
    let covering = begun.iter().rev().filter(|frame| {
        frame.thread == gap.thread
            && frame.end.min(gap.end).saturating_sub(frame.start.max(gap.start)) > gap.duration_ns() / 2
    });
    // Such as "train.py(212): tokenize".
    covering.map(|frame| timeline.names.text(frame.name)).find_map(|name| {
        let (file, line) = name.split_once("): ")?.0.rsplit_once('(')?;
        Some(format!("{}:{line}", file.rsplit('/').next()?).into())
    })
}
