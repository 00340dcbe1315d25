//! One process's trace, reduced to what the answers need: 28 bytes for each GPU operation.

mod allocator;
mod builder;
mod copy_kernels;
mod host_samples;
mod names;
mod origins;
mod parking;
mod samples;
mod stack_table;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{CallClass, Category, Counters, Direction, Queue, Text, ThreadId, Timed};

use crate::estimator::{Size, Stratum};
use allocator::{Allocators, Refusal};
pub use allocator::{Holder, Series, Snapshot, bytes_at};
pub use builder::TimelineBuilder;
pub use host_samples::{HostSamples, HostSite, HostSiteId, HostSpan, Loading, TOP_LEVEL};
pub use names::NameId;
use names::NameTable;
use origins::OriginTable;
pub use origins::{Origin, OriginIndex};
use parking::Parked;
pub use parking::ParkingFile;
pub use samples::{Barrier, Evidence, Samples, SiteEstimate};
pub use stack_table::{OpSource, StackIndex, StackTable};

const NO_LAUNCH: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    Compute,
    Communication,
    Copy,
}

/// All that many operations have in common.
#[derive(Clone, Copy)]
pub struct LaunchSite {
    pub name: NameId,
    pub category: Category,
    pub class: OpClass,
    pub copy: Option<CopyKind>,
    pub queue: Queue,
    /// Who launched it, if that is known.
    pub thread: Option<ThreadId>,
    pub is_first_of_launch: bool,
    /// Of its launch.
    pub stack: StackIndex,
    pub source: OpSource,
    pub origin: OriginIndex,
    /// The thread that seems to have waited for the one that launched it.
    pub waiter: Option<ThreadId>,
    /// Sizes are told apart only in a sampled trace.
    pub size: Size,
    /// The starts and the ends of its operations are estimates.
    pub is_unsampled: bool,
    /// What [`Samples`] knows it by: its own index, unless it was split off another site.
    pub id_in_samples: u32,
}

impl LaunchSite {
    /// Whether its operations are launched one by one, and not as a graph.
    pub fn is_single(&self) -> bool {
        self.source == OpSource::Direct && self.category != Category::Graph
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct CompactOp {
    pub start: u64,
    pub end: u64,
    launched: u64,
    pub site: u32,
}

impl CompactOp {
    pub fn duration_ns(self) -> u64 {
        self.end - self.start
    }

    pub fn launched(self) -> Option<u64> {
        if self.launched == NO_LAUNCH { None } else { Some(self.launched) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpanKind {
    Call(CallClass),
    Range,
    Operator,
}

/// A range or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub name: NameId,
    pub thread: ThreadId,
    pub kind: SpanKind,
    pub ended: bool,
    /// A call's.
    pub stack: StackIndex,
}

impl Span {
    pub fn duration_ns(&self) -> u64 {
        self.end - self.start
    }
}

/// The direction, and whether the host's side is pageable.
pub type CopyKind = (Direction, bool);

/// An allocation that failed for lack of memory.
#[derive(Clone, Copy)]
pub struct FailedAllocation {
    pub start: u64,
    pub end: u64,
    pub bytes: Option<u64>,
    pub stack: StackIndex,
    /// `None` unless it was a request to PyTorch's allocator.
    pub refusal: Option<Refusal>,
}

#[derive(Default)]
pub struct ProcessTimeline {
    pub names: NameTable,
    pub sites: Vec<LaunchSite>,
    pub stacks: StackTable,
    pub origins: OriginTable,
    /// By start.
    pub ops: Vec<CompactOp>,
    /// By start, parents first.
    pub spans: Vec<Span>,
    /// Python's frames, where they were imported as ranges. In the same order.
    pub frames: Vec<Span>,
    pub host: HostSamples,
    /// The counters of the operations that have any, by start and end.
    pub measured: HashMap<(u64, u64), Arc<Counters>>,
    /// The start, the end and the stream of each copy, with its bytes. In order.
    copy_sizes: Vec<((u64, u64, Queue), u64)>,
    /// For each stream, the calls that made it stand still for something other than GPU work, by when they were made.
    pub stream_holds: BTreeMap<Queue, Vec<(u64, NameId)>>,
    /// For each device, the bytes that the process holds from each time on.
    pub memory: BTreeMap<u32, Vec<(u64, u64)>>,
    pub allocators: Allocators,
    pub failed_allocations: Vec<FailedAllocation>,
    /// When the driver compiled or loaded code, in order.
    pub code_loads: Vec<u64>,
    /// `None` if every launch was timed.
    pub samples: Option<Samples>,
    /// While this is set, `ops`, `spans`, `frames` and the host's spans are empty.
    pub parked: Option<Parked>,
    /// Whether we took ranges from PyTorch ourselves. Its profiler may then have run for only a part of the trace.
    pub has_recorded_pytorch: bool,
    pub call_count: u64,
    /// Ranges and marks.
    pub range_count: u64,
}

impl ProcessTimeline {
    /// Also while they are parked.
    pub fn op_count(&self) -> usize {
        self.parked.as_ref().map_or(self.ops.len(), |parked| parked.counts[0])
    }

    #[inline]
    pub fn site(&self, op: CompactOp) -> &LaunchSite {
        &self.sites[op.site as usize]
    }

    /// That of its origin, or else of the stack that launched or captured it.
    pub fn operator(&self, site: &LaunchSite) -> Option<&Text> {
        let stack = match site.source {
            OpSource::Direct => site.stack,
            OpSource::UnknownNode => StackIndex::NONE,
            OpSource::Captured(index) => self.stacks.captures[index as usize].stack,
        };
        let own = self.origins.get(site.origin).and_then(|origin| origin.operator.as_ref());
        own.or_else(|| self.stacks.stack(stack)?.operator.as_ref())
    }

    pub fn is_sampled(&self) -> bool {
        self.samples.is_some()
    }

    /// Whether so few launches have a sample that nothing can be said of when the GPU was busy.
    pub fn has_too_few_samples(&self) -> bool {
        self.samples.as_ref().is_some_and(|samples| samples.unknown_ops * 2 > self.op_count() as u64)
    }

    /// `None` if it was not.
    #[inline]
    pub fn timed(&self, op: CompactOp) -> Option<Timed> {
        let Some(samples) = &self.samples else { return Some(Timed::EXACTLY) };
        let timed = || samples.timed.get(&(op.start, self.site(op).id_in_samples)).copied().unwrap_or(Timed::EXACTLY);
        (!self.site(op).is_unsampled).then(timed)
    }

    /// `None` if it was timed.
    #[inline]
    pub fn estimate_of(&self, op: CompactOp) -> Option<&SiteEstimate> {
        self.samples.as_ref().filter(|_| self.site(op).is_unsampled)?.by_site.get(self.site(op).id_in_samples as usize)
    }

    /// Its duration, but for one that was not timed its samples' mean, whatever it was fitted to. `None` if unknown.
    #[inline]
    pub fn own_time_ns(&self, op: CompactOp) -> Option<u64> {
        match self.estimate_of(op) {
            Some(estimate) => estimate.each.map(|each| each.mean_ns.round() as u64),
            None => Some(op.duration_ns()),
        }
    }

    /// By site.
    pub fn strata(&self, ops: &[CompactOp]) -> Vec<Stratum> {
        let mut strata = vec![Stratum::default(); self.sites.len()];
        for &op in ops {
            match self.timed(op) {
                Some(timed) => strata[op.site as usize].add_timed(op.duration_ns(), timed),
                None => strata[op.site as usize].add_unsampled(),
            }
        }
        strata
    }

    pub fn sort_ops(&mut self) {
        self.copy_sizes.sort_unstable();
        self.ops.sort_unstable_by_key(|op| (op.start, op.end, op.launched));
    }

    /// For the copies that were not timed, once they have their places. Each is a launch, a site and bytes.
    pub fn add_copy_sizes(&mut self, mut copies: Vec<(u64, u32, u64)>) {
        copies.sort_unstable();
        for &op in &self.ops {
            let site = &self.sites[op.site as usize];
            let launch = (op.launched, site.id_in_samples);
            if site.is_unsampled
                && site.copy.is_some()
                && let Ok(at) = copies.binary_search_by_key(&launch, |&(at, site, _)| (at, site))
            {
                self.copy_sizes.push(((op.start, op.end, site.queue), copies[at].2));
            }
        }
    }

    /// Zero if it is no copy.
    pub fn copy_bytes(&self, op: CompactOp) -> u64 {
        let key = (op.start, op.end, self.site(op).queue);
        self.copy_sizes.binary_search_by_key(&key, |&(key, _)| key).map_or(0, |at| self.copy_sizes[at].1)
    }

    /// The program's own, without a framework's operators.
    pub fn ranges(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(|span| span.kind == SpanKind::Range)
    }
}
