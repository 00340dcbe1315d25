//! Reduces one process's batches to its timeline. [`LaunchIndex`] joins the launches to their work.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::pytorch::{self, out_of_memory};
use gputrace_core::{
    Annotation, Batch, Call, CallClass, Category, Collective, Detail, Gauge, LaunchIndex, MemoryKind, OpKind, Queue,
    Slice, Text, ThreadId, Timed, Unsampled, Value, holds_stream, is_collective,
};

use super::allocator::Refusal;
use super::copy_kernels;
use super::host_samples::HostSamplesBuilder;
use super::origins::{OriginIndex, OriginTableBuilder};
use super::stack_table::StackTableBuilder;
use super::{
    CompactOp, CopyKind, FailedAllocation, LaunchSite, NO_LAUNCH, NameId, OpClass, OpSource, ProcessTimeline, Span,
    SpanKind, StackIndex,
};
use crate::estimator::Size;
use crate::sorting;

/// A launch or a query that is shorter than this explains no idle time, and there are millions.
const NOTABLE_CALL_NS: u64 = 50_000;

/// What tells launch sites apart, but for their names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    category: Category,
    copy: Option<CopyKind>,
    queue: Queue,
    thread: Option<ThreadId>,
    is_first_of_launch: bool,
    stack: StackIndex,
    source: OpSource,
    origin: OriginIndex,
    names_a_collective: bool,
    size: Size,
    /// What its call said of an operation that was not timed.
    unsampled: Option<Unsampled>,
}

/// One batch's sites, by the address of the name: a batch has few names, and they are long.
type SiteCache = HashMap<(*const u8, SiteKey), u32>;

#[derive(Clone, Copy)]
struct Launch {
    at: u64,
    thread: ThreadId,
    stack: StackIndex,
    is_replay: bool,
}

#[derive(Default)]
pub struct TimelineBuilder {
    timeline: ProcessTimeline,
    launches: LaunchIndex<Launch>,
    stacks: StackTableBuilder,
    origins: OriginTableBuilder,
    host: HostSamplesBuilder,
    site_ids: HashMap<(NameId, SiteKey), u32>,
    open: Vec<Slice>,
    last_ns: u64,
}

impl TimelineBuilder {
    pub fn add(&mut self, batch: &Batch) {
        if batch.process.sampled_one_in.is_some() {
            self.timeline.samples.get_or_insert_default();
        }
        self.open = batch.open.iter().map(|open| open.slice.clone()).collect();
        for slice in batch.slices.iter().chain(&self.open) {
            if let (Detail::Call(call), Some(thread)) = (&slice.detail, slice.track.thread()) {
                let stack = self.stacks.add_stack(call.stack.as_ref(), &mut self.timeline.names);
                let is_replay = call.class == CallClass::GraphLaunch;
                self.launches.add(slice, Launch { at: slice.start.0, thread, stack, is_replay });
            }
        }
        let mut sites = SiteCache::default();
        for slice in &batch.slices {
            self.last_ns = self.last_ns.max(slice.start.0 + slice.duration_ns());
            match (&slice.detail, slice.track.queue()) {
                (Detail::Op(op), Some(queue)) => self.add_op(slice, op, queue, &mut sites),
                (Detail::Call(call), _) if self.timeline.is_sampled() => {
                    self.add_sampled_call(slice, call, &mut sites);
                    self.add_host(slice);
                }
                _ => self.add_host(slice),
            }
        }
        self.launches.end_batch();
        self.stacks.end_batch();
        self.origins.end_batch();
        for sample in &batch.samples {
            self.timeline.allocators.add_sample(sample);
        }
        for sample in batch.samples.iter().filter(|sample| sample.gauge == Gauge::Memory) {
            let samples = self.timeline.memory.entry(sample.device).or_default();
            if samples.last().is_none_or(|&(_, bytes)| bytes != sample.value as u64) {
                samples.push((sample.at.0, sample.value as u64));
            }
        }
    }

    pub fn finish(mut self) -> ProcessTimeline {
        for slice in &std::mem::take(&mut self.open) {
            self.add_host(slice);
        }
        let mut timeline = ProcessTimeline { stacks: self.stacks.finish(), host: self.host.finish(), ..self.timeline };
        for spans in [&mut timeline.spans, &mut timeline.frames] {
            for span in spans.iter_mut().filter(|span| !span.ended) {
                span.end = self.last_ns.max(span.start);
            }
            spans.sort_by_key(|span| (span.start, Reverse(span.end)));
        }
        for holds in timeline.stream_holds.values_mut() {
            sorting::by_key(holds, |&(at, _)| at);
        }
        for samples in timeline.memory.values_mut() {
            sorting::by_key(samples, |&(at, _)| at);
        }
        timeline.code_loads.sort_unstable();
        timeline.allocators.sort();
        timeline.sort_ops();
        // What is known of a sample goes by its site.
        if self.origins.nest_ranges() && !timeline.is_sampled() {
            charge_ranges(&mut timeline, &mut self.origins);
        }
        timeline.origins = self.origins.finish();
        timeline
    }

    #[inline]
    fn add_op(&mut self, slice: &Slice, op: &gputrace_core::Op, queue: Queue, sites: &mut SiteCache) {
        let launch = self.launches.find(op);
        let is_node = op.graph.is_some() || launch.is_some_and(|launch| launch.is_replay);
        let source = match &op.capture {
            Some(capture) => self.stacks.add_capture(capture, &mut self.timeline.names),
            None if is_node && op.kind != OpKind::Graph => OpSource::UnknownNode,
            None => OpSource::Direct,
        };
        let copy = match op.kind {
            OpKind::Memcpy(copy) => {
                Some((copy.direction, [copy.source, copy.destination].contains(&MemoryKind::Pageable)))
            }
            _ => None,
        };
        let key = SiteKey {
            category: slice.category(),
            copy,
            queue,
            thread: launch.map(|launch| launch.thread),
            is_first_of_launch: op.arrow,
            stack: launch.map_or(StackIndex::NONE, |launch| launch.stack),
            source,
            origin: self.origins.add(&slice.args),
            names_a_collective: Collective::is_in(&slice.args),
            size: if self.timeline.is_sampled() { Size::of_op(op.kind) } else { Size::default() },
            unsampled: None,
        };
        let new_site = || self.site_id(&slice.name, key, || slice.is_communication());
        let site = *sites.entry((slice.name.as_ptr(), key)).or_insert_with(new_site);
        let start = slice.start.0;
        if let Some(samples) = &mut self.timeline.samples
            && let timed = Timed::read(&slice.args)
            && timed != Timed::EXACTLY
        {
            samples.timed.insert((start, site), timed);
        }
        let end = start + slice.duration_ns();
        self.timeline.ops.push(CompactOp { start, end, launched: launch.map_or(NO_LAUNCH, |launch| launch.at), site });
        if let Some(counters) = &op.counters {
            self.timeline.measured.insert((start, end), counters.clone());
        }
        if let OpKind::Memcpy(copy) = op.kind {
            self.timeline.copy_sizes.push(((start, end, queue), copy.bytes));
        }
    }

    /// An operation that was not timed has its call's end for its times, until it is given its place.
    fn add_sampled_call(&mut self, slice: &Slice, call: &Call, sites: &mut SiteCache) {
        let (Some(thread), Some(samples)) = (slice.track.thread(), &mut self.timeline.samples) else { return };
        samples.evidence.add_call(slice, call, thread);
        let Some(work) = call.unsampled else { return };
        let (category, copy) = match work {
            Unsampled::Kernel { .. } => (Category::Kernel, None),
            Unsampled::Memcpy { direction, pageable } => (Category::Memcpy, Some((direction, pageable))),
            Unsampled::Memset => (Category::Memset, None),
            Unsampled::Replay { .. } => (Category::Graph, None),
        };
        let key = SiteKey {
            category,
            copy,
            queue: call.queue.unwrap_or(Queue { device: 0, stream: 0 }),
            thread: Some(thread),
            is_first_of_launch: true,
            stack: self.stacks.add_stack(call.stack.as_ref(), &mut self.timeline.names),
            source: OpSource::Direct,
            origin: self.origins.add(&slice.args),
            names_a_collective: false,
            size: Size::of_launch(work, call.bytes),
            // Kernels of one size class share a site.
            unsampled: Some(if category == Category::Kernel { Unsampled::Kernel { blocks: 0 } } else { work }),
        };
        let given = call.kernel.as_ref().unwrap_or(&slice.name);
        let site = *sites.entry((given.as_ptr(), key)).or_insert_with(|| {
            let name = work.name().map_or_else(|| given.clone(), Text::from);
            self.site_id(&name, key, || is_collective(&name))
        });
        let returned = slice.start.0 + slice.duration_ns();
        self.timeline.ops.push(CompactOp { start: returned, end: returned, launched: slice.start.0, site });
        if let Some(samples) = self.timeline.samples.as_mut().filter(|_| copy.is_some()) {
            samples.evidence.copies.push((slice.start.0, site, call.bytes.unwrap_or(0)));
        }
    }

    #[inline]
    fn add_host(&mut self, slice: &Slice) {
        match &slice.detail {
            Detail::Call(call) => {
                self.timeline.call_count += 1;
                if call.class == CallClass::Other
                    && call.error.is_none()
                    && let Some(queue) = call.queue
                    && holds_stream(&slice.name)
                {
                    let name = self.timeline.names.id(&slice.name);
                    self.timeline.stream_holds.entry(queue).or_default().push((slice.start.0, name));
                }
                if call.class == CallClass::Alloc && call.error.as_deref().is_some_and(is_out_of_memory) {
                    let stack = self.stacks.add_stack(call.stack.as_ref(), &mut self.timeline.names);
                    self.add_failed_allocation(slice, call.bytes, stack);
                }
                let is_routine = matches!(call.class, CallClass::Launch | CallClass::GraphLaunch | CallClass::Other);
                if (!is_routine || slice.duration_ns() >= NOTABLE_CALL_NS)
                    && let Some(mut span) = self.span(slice, SpanKind::Call(call.class))
                {
                    span.stack = self.stacks.add_stack(call.stack.as_ref(), &mut self.timeline.names);
                    self.timeline.spans.push(span);
                }
            }
            Detail::Range(annotation) => self.add_range(slice, annotation.domain.as_deref()),
            Detail::Host(sample) => {
                let stack = self.stacks.add_stack(sample.stack.as_ref(), &mut self.timeline.names);
                self.host.add(slice, sample, stack, &mut self.timeline.names);
            }
            Detail::Mark(_) => {
                self.timeline.range_count += 1;
                if &*slice.name == out_of_memory::NAME {
                    let bytes = slice.args.get(out_of_memory::BYTES).and_then(Value::as_u64);
                    self.add_failed_allocation(slice, bytes, StackIndex::NONE);
                }
            }
            Detail::Other { category: Category::Overhead } if is_code_load(&slice.name) => {
                self.timeline.code_loads.push(slice.start.0);
            }
            Detail::Other { category: Category::Resource } => self.timeline.allocators.add_snapshot(slice),
            _ => {}
        }
    }

    #[inline]
    fn add_range(&mut self, slice: &Slice, domain: Option<&str>) {
        self.timeline.range_count += 1;
        self.timeline.has_recorded_pytorch |= domain == Some(pytorch::DOMAIN);
        let label = pytorch::parse_nvtx(if domain.is_none() { &slice.name } else { "" });
        let renamed;
        let mut slice = slice;
        if domain.is_none() && label.name.len() < slice.name.len() {
            renamed = Slice { name: label.name.into(), ..slice.clone() };
            slice = &renamed;
        }
        let is_operator = label.is_operator || domain == Some(Annotation::OPERATOR);
        let Some(span) = self.span(slice, if is_operator { SpanKind::Operator } else { SpanKind::Range }) else {
            return;
        };
        if domain == Some(Annotation::PYTHON) {
            self.timeline.frames.push(span);
            self.origins.add_frame(slice);
        } else {
            self.timeline.spans.push(span);
        }
        if is_operator {
            self.origins.add_operator(slice, span.name, label.sizes);
        }
    }

    fn add_failed_allocation(&mut self, slice: &Slice, bytes: Option<u64>, stack: StackIndex) {
        let start = slice.start.0;
        self.timeline.failed_allocations.push(FailedAllocation {
            start,
            end: start + slice.duration_ns(),
            bytes,
            stack,
            refusal: Refusal::of(&slice.args),
        });
    }

    /// `None` if the slice is on no thread.
    #[inline]
    fn span(&mut self, slice: &Slice, kind: SpanKind) -> Option<Span> {
        let thread = slice.track.thread()?;
        Some(Span {
            start: slice.start.0,
            end: slice.start.0 + slice.duration_ns(),
            name: self.timeline.names.id(&slice.name),
            thread,
            kind,
            ended: slice.end.is_some(),
            stack: StackIndex::NONE,
        })
    }

    fn site_id(&mut self, text: &Text, key: SiteKey, is_communication: impl FnOnce() -> bool) -> u32 {
        let name = self.timeline.names.id(text);
        *self.site_ids.entry((name, key)).or_insert_with(|| {
            let SiteKey { category, copy, queue, thread, is_first_of_launch, stack, source, origin, size, .. } = key;
            let (category, copy) = match copy_kernels::recognise(text) {
                Some((real, direction)) if category == Category::Kernel => (real, direction.map(|to| (to, false))),
                _ => (category, copy),
            };
            let class = match category {
                Category::Memcpy | Category::Memset => OpClass::Copy,
                _ if is_communication() => OpClass::Communication,
                _ => OpClass::Compute,
            };
            self.timeline.sites.push(LaunchSite {
                name,
                category,
                class,
                copy,
                queue,
                thread,
                is_first_of_launch,
                stack,
                source,
                origin,
                waiter: None,
                size,
                is_unsampled: key.unsampled.is_some(),
                id_in_samples: self.timeline.sites.len() as u32,
            });
            self.timeline.sites.len() as u32 - 1
        })
    }
}

/// Gives each operation the origin that the ranges around its launch tell.
fn charge_ranges(timeline: &mut ProcessTimeline, origins: &mut OriginTableBuilder) {
    let mut sites = HashMap::default();
    for op in &mut timeline.ops {
        let site = timeline.sites[op.site as usize];
        let (Some(thread), Some(at), OpSource::Direct) = (site.thread, op.launched(), site.source) else { continue };
        let origin = origins.with_ranges(site.origin, thread, at);
        if origin != site.origin {
            op.site = *sites.entry((op.site, origin)).or_insert_with(|| {
                timeline.sites.push(LaunchSite { origin, ..site });
                timeline.sites.len() as u32 - 1
            });
        }
    }
}

/// CUDA's driver, its runtime and HIP each spell it their own way.
fn is_out_of_memory(error: &str) -> bool {
    ["OUT_OF_MEMORY", "OutOfMemory", "MemoryAllocation"].iter().any(|name| error.contains(name))
}

fn is_code_load(overhead: &str) -> bool {
    ["loading", "Loading", "JIT"].iter().any(|word| overhead.contains(word))
}
