//! The steps in figures: the slowest against the median, and what took longer in each.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::{HostKind, Text, ThreadState};
use serde::Serialize;

use crate::steps::Steps;
use crate::timeline::{NameId, ProcessTimeline, SpanKind};
use crate::trace::ProcessTrace;
use crate::{sorting, stats};

const SLOWEST_KEPT: usize = 5;
/// What is usual for a kernel or a range is taken from this many steps.
const STEPS_SAMPLED: usize = 101;

/// All but `count` is of the steady steps.
#[derive(Clone, Debug, Serialize)]
pub struct StepsReport {
    pub pid: u32,
    pub rank: Option<u32>,
    /// The range that is a step. Empty if they are inferred.
    pub name: Text,
    /// From the period of the launches.
    pub inferred: bool,
    pub count: usize,
    pub steady_count: usize,
    /// From the trace's start to the first steady step.
    pub startup_ns: u64,
    /// A step lasts from its start to the next one's.
    pub mean_ns: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    /// Of the sum of a step's GPU operations. `None` with too few samples.
    pub median_gpu_ns: Option<u64>,
    pub slowest: Vec<SlowStep>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SlowStep {
    /// From 1.
    pub number: usize,
    pub at_ns: u64,
    pub duration_ns: u64,
    pub gpu_ns: Option<u64>,
    /// The GPU operation, call, range or work of the host that best explains the difference, and its time beyond its median.
    pub grew: Option<Text>,
    pub grew_by_ns: u64,
}

/// In the order in which equals are preferred: a wait is long because a kernel was, and a range because a call was.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Level {
    GpuOp,
    Call,
    Range,
    HostSample,
}

/// Something that may explain a slow step.
struct Candidate {
    level: Level,
    name: NameId,
    median_ns: u64,
    /// In each of the slowest steps.
    growth_ns: Vec<u64>,
}

pub fn report(process: &ProcessTrace, began_ns: u64) -> Option<StepsReport> {
    let timeline = &process.timeline;
    let steps = process.steps.as_ref()?;
    let mut durations = Vec::from_iter(steps.steady().map(|step| step.duration_ns));
    let [median_ns, p99_ns] = [50, 99].map(|percent| stats::percentile(&mut durations, percent));
    let steady = || (0..steps.all.len()).filter(|&step| steps.all[step].is_steady);

    let mut slow = Vec::from_iter(steady().filter(|&step| steps.all[step].duration_ns > median_ns));
    sorting::by_key(&mut slow, |&step| Reverse(steps.all[step].duration_ns));
    slow.truncate(SLOWEST_KEPT);
    // An odd stride, so that it does not hit only every tenth step, which may be special.
    let sampled = Vec::from_iter(steady().step_by((durations.len() / STEPS_SAMPLED) | 1));
    let candidates = candidates(timeline, steps, &slow, &sampled);
    let if_known = |gpu_ns| (!timeline.has_too_few_samples()).then_some(gpu_ns);
    let mut slowest = Vec::new();
    for (place, &index) in slow.iter().enumerate() {
        let step = steps.all[index];
        let grew = explain(&candidates, place, step.duration_ns - median_ns);
        slowest.push(SlowStep {
            number: index + 1,
            at_ns: step.start.saturating_sub(began_ns),
            duration_ns: step.duration_ns,
            gpu_ns: if_known(step.gpu_ns),
            grew: grew.map(|one| timeline.names.text(one.name).clone()),
            grew_by_ns: grew.map_or(0, |one| one.growth_ns[place]),
        });
    }
    Some(StepsReport {
        pid: process.info.process.pid,
        rank: process.info.process.rank,
        name: steps.range.map(|range| timeline.names.text(range).clone()).unwrap_or_default(),
        inferred: steps.range.is_none(),
        count: steps.all.len(),
        steady_count: durations.len(),
        startup_ns: steps.steady_span().0.saturating_sub(began_ns),
        mean_ns: steps.mean_ns(),
        median_ns,
        p99_ns,
        median_gpu_ns: if_known(stats::median(steps.steady().map(|step| step.gpu_ns))),
        slowest,
    })
}

/// All that the `slow` steps hold, in the order of preference.
fn candidates(timeline: &ProcessTimeline, steps: &Steps, slow: &[usize], sampled: &[usize]) -> Vec<Candidate> {
    let mut is_wanted = vec![false; steps.all.len()];
    for &step in slow.iter().chain(sampled) {
        is_wanted[step] = true;
    }
    let mut times = HashMap::<(Level, NameId), HashMap<usize, u64>>::default();
    let mut add = |level, name, step: Option<usize>, ns| {
        if let Some(step) = step.filter(|&step| is_wanted[step]) {
            stats::add(times.entry((level, name)).or_default().entry(step).or_default(), ns);
        }
    };
    for &op in &timeline.ops {
        add(Level::GpuOp, timeline.site(op).name, steps.of(timeline, op), timeline.own_time_ns(op).unwrap_or(0));
    }
    for span in timeline.spans.iter().filter(|span| !steps.is_marked_by(span)) {
        let level = if matches!(span.kind, SpanKind::Call(_)) { Level::Call } else { Level::Range };
        // What is around the launch that begins an inferred step reaches into that step.
        let reach = |step: usize| steps.all.get(step + usize::from(steps.range.is_none())).map(|last| last.end);
        let step =
            steps.at(Some(span.thread), span.start).filter(|&step| reach(step).is_none_or(|end| span.end <= end));
        add(level, span.name, step, span.duration_ns());
    }
    for span in &timeline.host.spans {
        let site = timeline.host.site(span.site);
        // Such a wait is for another thread, which tells more.
        if site.kind != HostKind::Code || site.function.is_some() && site.state != ThreadState::Waiting {
            add(Level::HostSample, site.name, steps.at(Some(site.thread), span.start), span.end - span.start);
        }
    }
    let mut candidates = Vec::new();
    for ((level, name), by_step) in times {
        let in_step = |step: &usize| by_step.get(step).copied().unwrap_or(0);
        let median_ns = stats::median(sampled.iter().map(in_step));
        let growth_ns = slow.iter().map(|step| in_step(step).saturating_sub(median_ns)).collect();
        candidates.push(Candidate { level, name, median_ns, growth_ns });
    }
    sorting::by_key(&mut candidates, |one| (one.level, one.median_ns, timeline.names.text(one.name)));
    candidates
}

/// The first that grew nearly as much as any did, and by more than a quarter of what the step did.
fn explain(candidates: &[Candidate], place: usize, excess_ns: u64) -> Option<&Candidate> {
    let most_ns = candidates.iter().map(|one| one.growth_ns[place]).max().unwrap_or(0).min(excess_ns);
    candidates.iter().find(|one| one.growth_ns[place] >= most_ns / 5 * 4 && one.growth_ns[place] > excess_ns / 4)
}
