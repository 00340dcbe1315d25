//! One process's graph, and what its edges stand for.

use std::ops::Range;

use gputrace_core::ThreadId;

use super::graph::{Cuts, EdgeId, Graph, NodeId};
use crate::host_activity::HostActivity;
use crate::timeline::{CompactOp, LaunchSite, Span};
use crate::trace::ProcessTrace;

pub struct Model<'a> {
    pub process: &'a ProcessTrace,
    /// Of the process, in the trace.
    pub index: usize,
    pub host: HostActivity<'a>,
    /// In the order of their launches.
    pub runs: Vec<Run>,
    pub gaps: Vec<HostGap>,
    pub waits: Vec<Wait>,
    /// The median time from one launch to the next.
    pub usual_gap_ns: u64,
    /// How many steps are replayed. A trace with no steps counts as one.
    pub steps: f64,
    pub(super) graph: Graph,
    pub(super) checkpoints: Vec<Checkpoint>,
}

/// A GPU operation.
#[derive(Clone, Copy)]
pub struct Run {
    pub op: CompactOp,
    /// From its start to its end, less `waited_ns`.
    pub edge: EdgeId,
    pub arrival: Option<Arrival>,
    /// How long it waited for other ranks. `None` unless it was matched with theirs.
    pub waited_ns: Option<u64>,
}

/// The start of a communication kernel or of a whole replay, as the other ranks see it.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub edge: EdgeId,
    pub(super) node: NodeId,
}

/// The host's time from one launch or wait to the next.
#[derive(Clone, Copy)]
pub struct HostGap {
    pub edge: EdgeId,
    pub start: u64,
    pub end: u64,
    /// The thread that ended it.
    pub thread: ThreadId,
    /// How much it counts in a total: a sample stands for more than a slow step, and a lead-in for nothing.
    pub weight: f64,
    /// The first of [`Model::runs`] that was launched after it, which may be past the last.
    pub next_run: usize,
    /// It lies between two launches of single operations, with no wait between them.
    pub is_between_launches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// A synchronise, or a call that acts as one.
    Sync,
    /// A copy from pageable memory to the GPU.
    PageableUpload,
}

/// A time when the host could not go on until the GPU had got somewhere.
pub struct Wait {
    pub kind: WaitKind,
    pub call: Span,
    pub waited_ns: u64,
    /// The operation that it waited for longest.
    pub last_op: CompactOp,
    /// The first of [`Model::gaps`] after it, which may be past the last.
    pub next_gap: usize,
    pub(super) edges: Range<u32>,
}

/// When all the work of a step was done.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub node: NodeId,
    pub at: u64,
    /// How many such stretches the one since the checkpoint before stands for. Zero if it is not measured.
    pub weight: f64,
    pub steps: f64,
}

impl Model<'_> {
    pub fn site(&self, run: &Run) -> &LaunchSite {
        self.process.timeline.site(run.op)
    }

    pub fn name(&self, run: &Run) -> &str {
        self.process.timeline.names.text(self.site(run).name)
    }

    pub fn per_step(&self, total: u64) -> u64 {
        (total as f64 / self.steps).round() as u64
    }

    /// A longer gap is the program's own work, and a shorter one the cost of getting to the next launch.
    pub fn is_long(&self, gap: &HostGap) -> bool {
        gap.duration_ns() > self.usual_gap_ns.saturating_mul(8).clamp(100_000, 500_000)
    }
}

impl HostGap {
    pub fn duration_ns(&self) -> u64 {
        self.end - self.start
    }

    /// What a part of it adds to a total.
    pub fn weighed(&self, ns: u64) -> u64 {
        (ns as f64 * self.weight) as u64
    }
}

impl Wait {
    pub fn remove(&self, cuts: &mut Cuts) {
        for edge in self.edges.clone() {
            cuts.remove(EdgeId(edge));
        }
    }
}
