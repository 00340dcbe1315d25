//! What a report says of a job's ranks and their collectives.

mod hang;
pub(crate) mod lateness;
mod totals;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_core::Text;
use serde::Serialize;

use super::causes::{Cause, CauseKind, CauseTotals};
use crate::job::{Channel, Job, Rank};
use crate::trace::Trace;
use crate::{sorting, stats};
pub use hang::{StuckCollective, Waiters};
pub use lateness::{Lateness, LatenessKind};
pub use totals::CollectiveTotal;

/// A group's waiting is put down to one rank if that accounts for this share of it.
const LEAST_BLAME_PERCENT: u64 = 60;

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobReport {
    pub stuck_collective: Option<StuckCollective>,
    /// Empty unless several ranks took part in collectives.
    pub ranks: Vec<RankReport>,
    /// The first of the stragglers.
    pub slowest_rank: Option<u32>,
    /// The ranks that are slow themselves, the worst first.
    pub stragglers: Vec<StragglerReport>,
    /// Those that waited longest first.
    pub groups: Vec<GroupReport>,
    /// By falling total time.
    pub collectives: Vec<CollectiveTotal>,
    pub absent_ranks: Vec<u32>,
    pub world_size: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RankReport {
    pub rank: u32,
    pub pid: u32,
    pub host: String,
    pub collectives: u64,
    /// Those that were found on another rank too.
    pub matched: u64,
    pub arrived_last: u64,
    /// In collectives, for the last to arrive.
    pub waited_ns: u64,
    /// The sum of the others' waits for this one.
    pub kept_waiting_ns: u64,
    /// The slow rank to which its waiting leads.
    pub held_up_by: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StragglerReport {
    pub rank: u32,
    pub pid: u32,
    pub host: String,
    /// The rank that it was set against.
    pub peer: u32,
    /// How much longer it took, in the steady state.
    pub late_ns: u64,
    /// The others' waits for it, and for the ranks that it made late.
    pub cost_ns: u64,
    pub delayed_ranks: u32,
    /// The largest first.
    pub why: Vec<Lateness>,
}

/// Ranks that meet in collectives, or two that exchange messages.
#[derive(Clone, Debug, Serialize)]
pub struct GroupReport {
    /// Those that have a trace.
    pub ranks: Arc<[u32]>,
    /// `None` if the traces name none, and the ranks were only seen to keep time.
    pub communicator: Option<Text>,
    pub point_to_point: bool,
    pub matched: u64,
    /// Summed over the ranks.
    pub wait_ns: u64,
    /// The member that the others waited for, if a slow rank is behind that.
    pub waited_for: Option<u32>,
    /// That slow rank, which may be in another group.
    pub slowest_rank: Option<u32>,
}

impl JobReport {
    pub fn new(trace: &Trace) -> Self {
        let job = &trace.job;
        let stragglers = Vec::from_iter(job.chains.stragglers.iter().map(|straggler| {
            let Rank { number, pid, host, .. } = job.rank(straggler.index);
            StragglerReport {
                rank: *number,
                pid: *pid,
                host: host.clone(),
                peer: job.rank(straggler.peer).number,
                late_ns: straggler.late_ns,
                cost_ns: straggler.cost_ns,
                delayed_ranks: straggler.delayed_ranks,
                why: lateness::explain(trace, straggler),
            }
        }));
        let mut groups = Vec::from_iter(job.channels.iter().map(|channel| group(job, channel)));
        sorting::by_key(&mut groups, |group| Reverse(group.wait_ns));
        Self {
            stuck_collective: hang::find(trace),
            ranks: if job.ranks.len() > 1 {
                (0..job.ranks.len()).map(|index| rank(job, index)).collect()
            } else {
                Vec::new()
            },
            slowest_rank: stragglers.first().map(|straggler| straggler.rank),
            stragglers,
            groups,
            collectives: totals::by_collective(job),
            absent_ranks: job.absent.clone(),
            world_size: job.world_size,
        }
    }

    pub(super) fn add_causes(&self, causes: &mut CauseTotals) {
        for straggler in &self.stragglers {
            let name = format!("rank {}", straggler.rank).into();
            causes.add(Cause::new(CauseKind::Rank, name), straggler.cost_ns);
        }
    }
}

fn rank(job: &Job, index: usize) -> RankReport {
    let rank = &job.ranks[index];
    let calls = 0..rank.calls.all.len();
    RankReport {
        rank: rank.number,
        pid: rank.pid,
        host: rank.host.clone(),
        collectives: calls.len() as u64,
        matched: calls.clone().filter_map(|call| rank.wait_ns(call)).count() as u64,
        arrived_last: rank.came_last.iter().filter(|&&came_last| came_last).count() as u64,
        waited_ns: rank.waited_ns(calls),
        kept_waiting_ns: job.chains.kept_waiting_ns[index],
        held_up_by: job.chains.held_up_by[index]
            .filter(|&slow| slow as usize != index)
            .map(|slow| job.rank(slow).number),
    }
}

fn group(job: &Job, channel: &Channel) -> GroupReport {
    let mut waited_for = BTreeMap::<u32, u64>::new();
    for parts in channel.meetings() {
        for &part in parts {
            let awaited = job.rank(part.rank).awaited[part.call as usize];
            // A kernel with several messages waited in only one of them.
            if !channel.has_messages || channel.ranks.contains(&awaited) {
                stats::add(waited_for.entry(awaited).or_default(), job.wait_ns(part));
            }
        }
    }
    let wait_ns = stats::sum(waited_for.values().copied());
    let mut by_straggler = BTreeMap::<u32, (u64, (u64, u32))>::new();
    for (rank, ns) in waited_for {
        if let Some(slow) = job.chains.held_up_by[rank as usize] {
            let (all_ns, most) = by_straggler.entry(slow).or_default();
            stats::add(all_ns, ns);
            *most = (ns, rank).max(*most);
        }
    }
    let blamed = by_straggler.into_iter().find(|&(slow, (ns, (most_ns, _)))| {
        ns > wait_ns / 100 * LEAST_BLAME_PERCENT && job.chains.passes_on(slow, most_ns)
    });
    GroupReport {
        ranks: channel.ranks.iter().map(|&rank| job.rank(rank).number).collect(),
        communicator: channel.communicator.and_then(|index| job.communicators.all[index].name.clone()),
        point_to_point: channel.has_messages,
        matched: channel.meetings().count() as u64,
        wait_ns,
        waited_for: blamed.map(|(_, (_, (_, rank)))| job.rank(rank).number),
        slowest_rank: blamed.map(|(slow, _)| job.rank(slow).number),
    }
}
