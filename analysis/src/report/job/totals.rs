//! The collectives by operation, group and size.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_core::{CollectiveOp, Text};
use serde::Serialize;

use crate::job::{CallKind, Job};
use crate::{sorting, stats};

#[derive(Clone, Debug, Default, Serialize)]
pub struct CollectiveTotal {
    pub op: CollectiveOp,
    /// The job's ranks, in order. `None` unless all are known.
    pub group: Option<Arc<[u32]>>,
    pub group_size: Option<u32>,
    /// Of one collective, as nccl-tests counts them.
    pub bytes: Option<u64>,
    /// Each counts once, however many ranks took part.
    pub count: u64,
    /// Summed over the ranks. `None` for those that were not timed, as inside a replay that is timed whole.
    pub total_ns: Option<u64>,
    /// The part of that which was waiting for the last to arrive. `None` if none was matched.
    pub wait_ns: Option<u64>,
    /// As nccl-tests defines it, over the matched ones and without their waiting. `None` if a member has no trace, since
    /// that may have come last.
    pub bus_gb_per_s: Option<f64>,
    /// The same with the waiting, which one rank's trace can give.
    pub bus_gb_per_s_with_waits: Option<f64>,
    /// Only where the trace says no more than the kernel's name.
    pub kernel: Option<Text>,
    /// Only for a row of whole replays, whose time is not all communication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<Text>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    op: CollectiveOp,
    /// Its place among the distinct groups.
    group: Option<usize>,
    bytes: Option<u64>,
    kernel: Option<Text>,
    graph: Option<Text>,
    is_untimed: bool,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    calls: u64,
    total_ns: u64,
    matched: u64,
    wait_ns: u64,
    transfer_ns: u64,
}

impl Sums {
    fn add(&mut self, more: Self) {
        stats::add(&mut self.calls, more.calls);
        self.matched += more.matched;
        stats::add(&mut self.total_ns, more.total_ns);
        stats::add(&mut self.wait_ns, more.wait_ns);
        stats::add(&mut self.transfer_ns, more.transfer_ns);
    }
}

pub fn by_collective(job: &Job) -> Vec<CollectiveTotal> {
    let groups = Groups::new(job);
    let mut rows = BTreeMap::<Key, (u64, Sums)>::new();
    for rank in &job.ranks {
        let mut by_kind = vec![Sums::default(); rank.calls.kinds.len()];
        for (index, call) in rank.calls.all.iter().enumerate() {
            let total_ns = call.duration_ns();
            let matched = |wait_ns| Sums { matched: 1, wait_ns, transfer_ns: total_ns - wait_ns, ..Sums::default() };
            by_kind[call.kind as usize].add(Sums {
                calls: 1,
                total_ns,
                ..rank.wait_ns(index).map(matched).unwrap_or_default()
            });
        }
        let mut own = BTreeMap::<Key, Sums>::new();
        let timed =
            by_kind.into_iter().enumerate().filter(|(_, sums)| sums.calls > 0).map(|(kind, sums)| (kind, sums, false));
        let untimed =
            rank.calls.unsampled.iter().map(|(&kind, &calls)| (kind as usize, Sums { calls, ..Sums::default() }, true));
        for (kind, sums, is_untimed) in timed.chain(untimed) {
            let kind = &rank.calls.kinds[kind];
            own.entry(Key { is_untimed, ..groups.key(job, kind) }).or_default().add(sums);
            for inside in &kind.collective.replayed {
                let key = groups.key(job, &CallKind { collective: inside.collective(), ..kind.clone() });
                let calls = &mut own.entry(Key { is_untimed: true, ..key }).or_default().calls;
                stats::add(calls, sums.calls.saturating_mul(inside.count));
            }
        }
        for (key, sums) in own {
            // Every send is its own, but a collective is the same on all of its ranks.
            let is_one_sided = matches!(key.op, CollectiveOp::Send | CollectiveOp::Recv);
            let (count, all) = rows.entry(key).or_default();
            *count = if is_one_sided { count.saturating_add(sums.calls) } else { sums.calls.max(*count) };
            all.add(sums);
        }
    }
    let mut totals = Vec::from_iter(rows.into_iter().map(|(key, (count, sums))| groups.total(key, count, sums)));
    sorting::by_key(&mut totals, |total| Reverse(total.total_ns));
    totals
}

#[derive(Clone, Default)]
struct Members {
    ranks: Option<Arc<[u32]>>,
    size: Option<u32>,
    lacks_traces: bool,
}

/// Communicators of the same ranks are one group.
struct Groups {
    distinct: Vec<Members>,
    of_communicator: Vec<usize>,
}

impl Groups {
    fn new(job: &Job) -> Self {
        let mut groups = Self { distinct: Vec::new(), of_communicator: Vec::new() };
        let mut places = BTreeMap::new();
        for communicator in &job.communicators.all {
            let mut ranks = communicator.group.as_deref().map(Vec::from);
            if let Some(ranks) = &mut ranks {
                ranks.sort_unstable();
            }
            let ranks = ranks.map(Arc::from);
            let fresh = groups.distinct.len();
            let place = ranks.clone().map_or(fresh, |ranks| *places.entry(ranks).or_insert(fresh));
            if place == fresh {
                groups.distinct.push(Members { ranks, size: communicator.size, lacks_traces: true });
            }
            groups.distinct[place].lacks_traces &= communicator.size > Some(communicator.members.len() as u32);
            groups.of_communicator.push(place);
        }
        groups
    }

    fn key(&self, job: &Job, kind: &CallKind) -> Key {
        let group = job.communicators.find(&kind.collective).map(|communicator| self.of_communicator[communicator]);
        let kernel = group.is_none().then(|| kind.kernel.clone());
        let graph = (!kind.collective.replayed.is_empty()).then(|| kind.kernel.clone());
        Key { op: kind.collective.op, group, bytes: job.bytes(kind), kernel, graph, is_untimed: false }
    }

    fn total(&self, key: Key, count: u64, sums: Sums) -> CollectiveTotal {
        let Key { op, group, bytes, kernel, graph, is_untimed } = key;
        let Members { ranks: group, size: group_size, lacks_traces } =
            group.map(|place| self.distinct[place].clone()).unwrap_or_default();
        let bandwidth = |calls: u64, ns: u64| {
            let factor = op.bus_factor(if op.is_point_to_point() { 2 } else { group_size? })?;
            (ns > 0).then_some(bytes? as f64 * factor * calls as f64 / ns as f64)
        };
        CollectiveTotal {
            op,
            group,
            group_size,
            bytes,
            count,
            total_ns: (!is_untimed).then_some(sums.total_ns),
            wait_ns: (sums.matched > 0).then_some(sums.wait_ns),
            bus_gb_per_s: bandwidth(sums.matched, sums.transfer_ns).filter(|_| !lacks_traces || op.is_point_to_point()),
            bus_gb_per_s_with_waits: bandwidth(sums.calls, sums.total_ns),
            kernel,
            graph,
        }
    }
}
