//! What a thread was doing at any time, by the most telling of all that it had open, and by its samples.

use std::cell::Cell;

use foldhash::HashMap;
use gputrace_core::{ThreadId, ThreadState};

use crate::search;
use crate::timeline::{HostSamples, HostSiteId, HostSpan, NameId, Span, SpanKind, StackTable};
use crate::trace::ProcessTrace;

/// Spans that do not overlap, in order.
#[derive(Default)]
pub struct SpanLayer {
    spans: Vec<Span>,
    /// Where the last search ended. They come nearly in order.
    cursor: Cell<usize>,
}

impl SpanLayer {
    /// Spans come by start, parents first. Only what reaches past the others is kept.
    #[inline]
    fn add_outermost(&mut self, span: Span) {
        match self.spans.last() {
            Some(last) if span.end <= last.end => {}
            Some(last) => self.spans.push(Span { start: span.start.max(last.end), ..span }),
            None => self.spans.push(span),
        }
    }

    fn innermost(spans: Vec<Span>) -> Self {
        let mut pieces = Vec::new();
        let mut open = Vec::<Span>::new();
        let mut reached = 0;
        for next in spans.into_iter().map(Some).chain([None]) {
            let until = next.map_or(u64::MAX, |next| next.start);
            while reached < until
                && let Some(&top) = open.last()
            {
                let end = top.end.min(until);
                if reached < end {
                    pieces.push(Span { start: reached, end, ..top });
                    reached = end;
                }
                if top.end <= until {
                    open.pop();
                }
            }
            reached = until;
            if let Some(next) = next {
                open.push(next);
            }
        }
        Self { spans: pieces, cursor: Cell::new(0) }
    }

    /// Those that end after `ns`.
    #[inline]
    fn after(&self, ns: u64) -> &[Span] {
        &self.spans[self.count_while(|span| span.end <= ns)..]
    }

    #[inline]
    fn count_while(&self, is_before: impl Fn(&Span) -> bool) -> usize {
        self.cursor.set(search::partition_near(&self.spans, self.cursor.get(), is_before));
        self.cursor.get()
    }

    #[inline]
    pub fn at(&self, ns: u64) -> Option<&Span> {
        self.after(ns).first().filter(|span| span.start <= ns)
    }

    #[inline]
    pub fn last_begun_before(&self, ns: u64) -> Option<&Span> {
        self.spans[..self.count_while(|span| span.start < ns)].last()
    }
}

const CALLS: usize = 0;
const RANGES: usize = 1;
const OPERATORS: usize = 2;
const STEPS: usize = 3;

pub struct HostActivity<'a> {
    stacks: &'a StackTable,
    threads: HashMap<ThreadId, [SpanLayer; 4]>,
    /// A thread with no ranges, such as PyTorch's for the backward pass, works for the one that has the steps.
    step_thread: Option<ThreadId>,
    no_layers: [SpanLayer; 4],
    samples: &'a HostSamples,
    /// Those of the thread that runs the Python program, if there is one.
    program_samples: &'a [HostSpan],
}

#[derive(Clone, Copy)]
pub struct ThreadActivity<'a> {
    /// The most telling first.
    layers: [&'a SpanLayer; 4],
    id: ThreadId,
    host: &'a HostActivity<'a>,
}

impl<'a> HostActivity<'a> {
    pub fn new(process: &'a ProcessTrace) -> Self {
        let step = process.steps.as_ref();
        let step_ns = step.map_or(0, |steps| steps.mean_ns());
        // Such a range, an epoch or one that was never closed, says nothing of where in a step the host was.
        let holds_many_steps = |span: &Span| {
            let begun_by = |ns| step.map_or(0, |steps| steps.all.partition_point(|step| step.start <= ns));
            span.duration_ns() / 2 > step_ns && begun_by(span.end) - begun_by(span.start) > 2
        };
        let mut threads = HashMap::<ThreadId, [SpanLayer; 4]>::default();
        for &span in &process.timeline.spans {
            let layer = match span.kind {
                SpanKind::Call(_) => CALLS,
                SpanKind::Range if step.is_some_and(|steps| steps.is_marked_by(&span)) => STEPS,
                SpanKind::Range if holds_many_steps(&span) => continue,
                SpanKind::Range => RANGES,
                SpanKind::Operator => OPERATORS,
            };
            let own = &mut threads.entry(span.thread).or_default()[layer];
            if layer == RANGES { own.spans.push(span) } else { own.add_outermost(span) }
        }
        for layers in threads.values_mut() {
            layers[RANGES] = SpanLayer::innermost(std::mem::take(&mut layers[RANGES].spans));
        }
        let step_thread = step.map(|steps| steps.all[0].thread);
        let samples = &process.timeline.host;
        let runs_python =
            |thread: &ThreadId| samples.sites.iter().any(|site| site.thread == *thread && site.has_python);
        let program_thread = step_thread.into_iter().chain([ThreadId(process.info.process.pid)]).find(runs_python);
        Self {
            samples,
            program_samples: program_thread.map(|thread| samples.of_thread(thread)).unwrap_or_default(),
            stacks: &process.timeline.stacks,
            threads,
            step_thread,
            no_layers: Default::default(),
        }
    }

    #[inline]
    pub fn thread(&self, id: ThreadId) -> ThreadActivity<'_> {
        let layers = |id| self.threads.get(&id).unwrap_or(&self.no_layers);
        let own = layers(id);
        let with_steps = match self.step_thread {
            Some(step_thread) if own[STEPS].spans.is_empty() => layers(step_thread),
            _ => own,
        };
        let ranges = if own[RANGES].spans.is_empty() { &with_steps[RANGES] } else { &own[RANGES] };
        ThreadActivity { layers: [&own[CALLS], ranges, &own[OPERATORS], &with_steps[STEPS]], id, host: self }
    }
}

impl<'a> ThreadActivity<'a> {
    pub fn calls(self) -> &'a SpanLayer {
        self.layers[CALLS]
    }

    #[inline]
    pub fn line_of(self, call: &Span) -> Option<NameId> {
        self.host.stacks.line(call.stack)
    }

    pub fn samples(self) -> &'a HostSamples {
        self.host.samples
    }

    pub fn is_step(self, span: &Span) -> bool {
        self.layers[STEPS].at(span.start).is_some_and(|step| step.name == span.name)
    }

    /// What made a call at that time: an operator says more about it than a range.
    pub fn caller_at(self, ns: u64) -> Option<&'a Span> {
        [OPERATORS, RANGES, STEPS].into_iter().find_map(|layer| self.layers[layer].at(ns))
    }

    /// As [`Self::caller_at`], but a step is no place.
    pub fn place_at(self, ns: u64) -> Option<&'a Span> {
        self.caller_at(ns).filter(|span| !self.is_step(span))
    }

    /// Divides a stretch of time among what the thread did. `visit` gets each part's span, sample and length.
    #[inline]
    pub fn divide(self, start: u64, end: u64, visit: &mut impl FnMut(Option<&'a Span>, Option<HostSiteId>, u64)) {
        let mut at = start;
        divide(&self.layers, start, end, &mut |span, ns| {
            if self.host.samples.spans.is_empty() || span.is_some_and(|span| matches!(span.kind, SpanKind::Call(_))) {
                visit(span, None, ns);
            } else {
                self.divide_by_samples(at, at + ns, &mut |sample, ns| visit(span, sample, ns));
            }
            at += ns;
        });
    }

    /// A native thread that waits, as PyTorch's for the backward pass does, waits for the program to give it work.
    fn divide_by_samples(self, start: u64, end: u64, visit: &mut dyn FnMut(Option<HostSiteId>, u64)) {
        let HostActivity { samples, program_samples, .. } = *self.host;
        divide_among(samples.of_thread(self.id), start, end, &mut |own, from, to| {
            let is_idle_helper = own.map(|id| samples.site(id)).is_some_and(|site| {
                site.state == ThreadState::Waiting && !site.has_python && !program_samples.is_empty()
            });
            if is_idle_helper {
                divide_among(program_samples, from, to, &mut |sample, from, to| visit(sample, to - from));
            } else {
                visit(own, to - from);
            }
        });
    }
}

/// `visit` gets each part's start and end.
fn divide_among(spans: &[HostSpan], mut start: u64, end: u64, visit: &mut dyn FnMut(Option<HostSiteId>, u64, u64)) {
    let later = &spans[spans.partition_point(|span| span.end <= start)..];
    for span in later.iter().take_while(|span| span.start < end) {
        if start < span.start {
            visit(None, start, span.start);
        }
        visit(Some(span.site), start.max(span.start), span.end.min(end));
        start = span.end;
    }
    if start < end {
        visit(None, start, end);
    }
}

fn divide<'a>(layers: &[&'a SpanLayer], mut start: u64, end: u64, visit: &mut impl FnMut(Option<&'a Span>, u64)) {
    if start >= end {
        return;
    }
    let Some((layer, below)) = layers.split_first() else {
        visit(None, end - start);
        return;
    };
    for span in layer.after(start).iter().take_while(|span| span.start < end) {
        divide(below, start, span.start, visit);
        visit(Some(span), span.end.min(end) - span.start.max(start));
        start = span.end;
    }
    divide(below, start, end, visit);
}
