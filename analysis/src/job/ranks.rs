//! The members of a job. Each is one GPU of one process, with all of its captures.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_core::{MAX_RANKS, Process, ProcessKey};

use super::calls::{Call, CallLog, Calls};
use crate::sorting;

const UNMATCHED: u64 = u64::MAX;

#[derive(Default)]
pub struct Rank {
    /// As the job numbers it. If the traces do not say, they are numbered in their order.
    pub number: u32,
    pub pid: u32,
    pub host: String,
    pub device: u32,
    /// Its GPU's, or empty.
    pub uuid: String,
    /// By start.
    pub calls: Calls,
    /// For each call.
    waits_ns: Vec<u64>,
    /// For each call that waited: the rank that it waited for, by its place among the ranks.
    pub awaited: Vec<u32>,
    /// How long it was timed in the steady state.
    pub elapsed_ns: u64,
    /// By each capture's process: when its steady state began.
    pub captures: BTreeMap<ProcessKey, u64>,
    /// For each call, whether it kept another rank waiting.
    pub came_last: Vec<bool>,
}

impl Rank {
    /// `None` if the call was found on no other rank.
    pub fn wait_ns(&self, call: usize) -> Option<u64> {
        Some(self.waits_ns[call]).filter(|&ns| ns != UNMATCHED)
    }

    /// A call that meets several others waits as long as for the latest of them.
    pub fn note_wait(&mut self, call: usize, ns: u64, awaited: u32) {
        if self.wait_ns(call).is_none_or(|known| known < ns) {
            self.waits_ns[call] = ns;
            self.awaited[call] = awaited;
        }
    }

    pub fn waited_ns(&self, calls: std::ops::Range<usize>) -> u64 {
        crate::stats::sum(calls.filter_map(|call| self.wait_ns(call)))
    }

    /// All the time in those calls that is not known to be waiting.
    pub fn transfer_ns(&self, calls: std::ops::Range<usize>) -> u64 {
        let rest_ns = |call: usize| self.calls.all[call].duration_ns() - self.wait_ns(call).unwrap_or(0);
        crate::stats::sum(calls.map(rest_ns))
    }

    pub fn is_steady(&self, call: Call) -> bool {
        call.start >= self.captures[&self.calls.kind(call).process]
    }

    pub fn shares_a_clock_with(&self, other: &Self) -> bool {
        !self.host.is_empty() && self.host == other.host
    }

    fn add_capture(&mut self, later: Self) {
        self.calls.append(later.calls);
        self.elapsed_ns = self.elapsed_ns.saturating_add(later.elapsed_ns);
        self.captures.extend(later.captures);
    }

    fn extent(&self) -> (u64, u64) {
        (self.calls.all.first().map_or(0, |call| call.start), self.calls.all.last().map_or(0, |call| call.end))
    }
}

/// By number. The processes come by rank.
pub fn gather(processes: Vec<(&Process, CallLog)>) -> Vec<Rank> {
    let mut captures = Vec::new();
    for (process, log) in processes {
        for (device, calls) in log.devices {
            let rank = Rank {
                pid: process.pid,
                host: process.host.clone(),
                device,
                uuid: process
                    .devices
                    .iter()
                    .find(|known| known.id == device)
                    .map(|known| known.uuid.clone())
                    .unwrap_or_default(),
                elapsed_ns: elapsed_ns(&calls.all, log.steady_from, &log.windows),
                captures: [(process.key, log.steady_from)].into(),
                calls,
                ..Rank::default()
            };
            captures.push((process.rank, rank));
        }
    }
    let mut ranks = join_captures(captures);
    for rank in &mut ranks {
        rank.waits_ns = vec![UNMATCHED; rank.calls.all.len()];
        rank.awaited = vec![0; rank.calls.all.len()];
        rank.came_last = vec![false; rank.calls.all.len()];
    }
    ranks
}

fn join_captures(mut captures: Vec<(Option<u32>, Rank)>) -> Vec<Rank> {
    sorting::by_key(&mut captures, |(number, rank)| (*number, rank.extent()));
    // A process may drive several GPUs, and a launcher's workers may all inherit its number.
    let is_one_gpu = |a: &Rank, b: &Rank| (&a.host, a.pid, a.device) == (&b.host, b.pid, b.device);
    let shares_a_number = |pair: &[(Option<u32>, Rank)]| {
        let [(number, a), (next, b)] = pair else { return false };
        number == next && b.extent().0 < a.extent().1 && !is_one_gpu(a, b)
    };
    let are_numbered = captures.iter().all(|(number, _)| number.is_some()) && !captures.windows(2).any(shares_a_number);
    let mut ranks = BTreeMap::<_, Rank>::new();
    for (number, capture) in captures {
        // Files that say nothing of who wrote them may all be alike.
        let file =
            if number.is_none() && capture.host.is_empty() { capture.captures.keys().next().copied() } else { None };
        let place = (!are_numbered).then(|| (capture.host.clone(), capture.pid, file, capture.device));
        match ranks.get_mut(&(number, place.clone())) {
            Some(rank) => rank.add_capture(capture),
            None => drop(ranks.insert((number, place), Rank { number: number.unwrap_or(0), ..capture })),
        }
    }
    let mut ranks = Vec::from_iter(ranks.into_values());
    if !are_numbered {
        number_anew(&mut ranks);
    }
    ranks
}

/// As their largest communicator numbers them, if all are in it.
fn number_anew(ranks: &mut [Rank]) {
    let in_largest = |rank: &Rank| {
        let collectives = rank.calls.kinds.iter().map(|kind| &kind.collective);
        let largest = collectives.max_by_key(|one| (one.group_size, &one.communicator))?;
        Some((largest.communicator.clone()?, largest.group_rank?))
    };
    let given: Option<Vec<_>> = ranks.iter().map(in_largest).collect();
    let given = given.filter(|given| {
        given.iter().all(|(name, _)| *name == given[0].0) && BTreeSet::from_iter(given).len() == given.len()
    });
    for (index, rank) in ranks.iter_mut().enumerate() {
        rank.number = given.as_ref().map_or(index as u32, |given| given[index].1);
    }
    sorting::by_key(ranks, |rank| rank.number);
}

fn elapsed_ns(calls: &[Call], steady_from: u64, windows: &[u64]) -> u64 {
    let steady = &calls[calls.partition_point(|call| call.start < steady_from)..];
    let window = |call: &Call| windows.partition_point(|&opened| opened <= call.start);
    let stretches = steady.chunk_by(|a, b| window(a) == window(b));
    crate::stats::sum(stretches.map(|calls| calls[calls.len() - 1].end.saturating_sub(calls[0].start)))
}

/// The job's ranks that have no trace. `named` are the ranks that its groups name.
pub fn absent<'a>(processes: impl Iterator<Item = &'a Process> + Clone, named: impl Iterator<Item = u32>) -> Vec<u32> {
    let present = BTreeSet::from_iter(processes.clone().filter_map(|process| process.rank));
    let Some(&highest) = present.last() else { return Vec::new() };
    let world_size = processes.filter_map(|process| process.world_size).max().unwrap_or(0);
    let size = named.fold(highest, u32::max).saturating_add(1).max(world_size);
    // No job is that large, so the numbers mean something else.
    if size > MAX_RANKS { Vec::new() } else { (0..size).filter(|rank| !present.contains(rank)).collect() }
}
