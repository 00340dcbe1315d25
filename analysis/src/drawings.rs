//! What a timeline's viewer should show and a recording does not hold, because it is inferred.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{Annotation, Args, Category, Detail, ProcessKey, Queue, Slice, ThreadId, Timestamp, Track, Value};

use crate::steps::Steps;
use crate::timeline::{LaunchSite, ProcessTimeline, Span};
use crate::trace::Trace;

/// Ranges that need not nest can pile up without end.
const MAX_DEPTH: usize = 64;

pub struct Drawings {
    pub process: ProcessKey,
    pub steps: Vec<Slice>,
    /// In a sampled trace, whose timed work is too sparse to show them: the steps, over their work on each GPU.
    pub gpu_steps: Vec<Slice>,
    /// Ranges, over the work that a helper thread launched for them, and over their work that was not timed.
    pub gpu_ranges: Vec<Slice>,
}

impl Trace {
    pub fn drawings(&self) -> Vec<Drawings> {
        let mut all = Vec::new();
        for process in &self.processes {
            let steps = process.steps.as_ref().map(draw_steps).unwrap_or_default();
            let timeline = &process.timeline;
            let sampled_steps = process.steps.as_ref().filter(|_| timeline.is_sampled());
            let gpu_steps = sampled_steps.map(|all| draw_on_gpus(timeline, all, &steps)).unwrap_or_default();
            all.push(Drawings {
                process: process.info.process.key,
                steps,
                gpu_steps,
                gpu_ranges: draw_ranges(timeline),
            });
        }
        all
    }
}

fn draw_steps(steps: &Steps) -> Vec<Slice> {
    let mut slices = Vec::new();
    for (number, step) in (1..).zip(steps.all.iter().take(Drawings::MAX_SLICES)) {
        let args = [
            ("number", Value::Unsigned(number)),
            ("duration_ns", Value::Unsigned(step.duration_ns)),
            ("gpu_ns", Value::Unsigned(step.gpu_ns)),
            ("steady", Value::Bool(step.is_steady)),
            ("inferred", Value::Bool(steps.range.is_none())),
        ];
        slices.push(Slice {
            track: Track::Process(Category::Range),
            name: format!("Step {number}{}", if step.is_steady { "" } else { " (start-up)" }).into(),
            start: Timestamp(step.start),
            end: Some(Timestamp(step.end)),
            detail: Detail::Range(Annotation::default()),
            args: args.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        });
    }
    slices
}

fn draw_on_gpus(timeline: &ProcessTimeline, steps: &Steps, on_host: &[Slice]) -> Vec<Slice> {
    let mut extents = BTreeMap::<(usize, u32), (u64, u64)>::new();
    for &op in &timeline.ops {
        if let Some(step) = steps.of(timeline, op).filter(|&step| step < on_host.len()) {
            let (_, end) = extents.entry((step, timeline.site(op).queue.device)).or_insert((op.start, op.end));
            *end = op.end.max(*end);
        }
    }
    let draw = |((step, device), (start, end)): ((usize, u32), _)| Slice {
        track: Track::Device(device, Category::GpuRange),
        start: Timestamp(start),
        end: Some(Timestamp(end)),
        ..on_host[step].clone()
    };
    extents.into_iter().map(draw).collect()
}

impl Drawings {
    /// Of each kind in a process. Perfetto would be too slow for a trace with more.
    pub const MAX_SLICES: usize = 200_000;
}

type Extent = Option<(u64, u64)>;

/// A range, and on each stream the extent of its thread's own timed work and that of the rest.
struct OpenRange<'a> {
    span: &'a Span,
    depth: u32,
    extents: BTreeMap<Queue, [Extent; 2]>,
}

fn draw_ranges(timeline: &ProcessTimeline) -> Vec<Slice> {
    let lacks_it = |site: &LaunchSite| site.waiter.or(site.thread.filter(|_| site.is_unsampled));
    let mut open: HashMap<ThreadId, Vec<OpenRange<'_>>> =
        timeline.sites.iter().filter_map(|site| Some((lacks_it(site)?, Vec::new()))).collect();
    if open.is_empty() {
        return Vec::new();
    }
    let mut by_launch = Vec::from_iter(timeline.ops.iter().filter(|op| op.launched().is_some()));
    by_launch.sort_by_key(|op| op.launched());
    let mut ranges = timeline.ranges().peekable();
    let mut slices = Vec::new();
    let mut close = |open: &mut Vec<OpenRange<'_>>, now: u64| {
        for range in open.extract_if(.., |range| range.span.end <= now) {
            range.draw(timeline, &mut slices);
        }
    };
    for &op in by_launch {
        let launched = op.launched().unwrap_or(0);
        while let Some(span) = ranges.next_if(|span| span.start <= launched) {
            let Some(open) = open.get_mut(&span.thread) else { continue };
            close(open, span.start);
            if open.len() < MAX_DEPTH {
                open.push(OpenRange { span, depth: open.len() as u32, extents: BTreeMap::new() });
            }
        }
        let site = timeline.site(op);
        let Some(open) = site.waiter.or(site.thread).and_then(|thread| open.get_mut(&thread)) else { continue };
        close(open, launched);
        for range in open {
            let extent = &mut range.extents.entry(site.queue).or_default()[usize::from(lacks_it(site).is_some())];
            let (start, end) = extent.unwrap_or((op.start, op.end));
            *extent = Some((start.min(op.start), end.max(op.end)));
        }
    }
    for open in open.values_mut() {
        close(open, u64::MAX);
    }
    slices.sort_by_key(|slice| (slice.start, slice.track));
    slices.truncate(Drawings::MAX_SLICES);
    slices
}

impl OpenRange<'_> {
    /// The trace already has the range over its thread's own timed work, so this adds what lies before and after that.
    fn draw(self, timeline: &ProcessTimeline, slices: &mut Vec<Slice>) {
        for (queue, [own, helpers]) in self.extents {
            let Some((start, end)) = helpers else { continue };
            let (own_start, own_end) = own.unwrap_or((end, end));
            for (start, end) in [(start, end.min(own_start)), (start.max(own_end), end)] {
                if start < end {
                    slices.push(Slice {
                        track: Track::StreamRanges(queue, self.depth),
                        name: timeline.names.text(self.span.name).clone(),
                        start: Timestamp(start),
                        end: Some(Timestamp(end)),
                        detail: Detail::GpuRange(Annotation::default()),
                        args: Args::from_iter([("inferred".into(), Value::Bool(true))]),
                    });
                }
            }
        }
    }
}
