//! Names the slow ranks, and follows every other rank's waiting to one of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::leads::{self, Lead};
use super::matching::Channel;
use super::ranks::Rank;
use crate::{sorting, stats};

/// A rank whose lateness is less than this part of the worst one's is not worth naming beside it.
const LEAST_PART: u64 = 4;
/// Waiting that is less than this part of a straggler's lateness does not pass it on.
const LEAST_PASSED_ON: u64 = 8;

#[derive(Clone)]
pub struct Straggler {
    /// Its place among the job's ranks.
    pub index: u32,
    /// The place of a rank that has the same part to play, and is not slow.
    pub peer: u32,
    /// For it and for that peer, the first and the last call between which they were compared.
    pub calls: [[u32; 2]; 2],
    /// How much longer it took than its peers, in the steady state.
    pub late_ns: u64,
    /// The others' waits for it, and for the ranks that it made late.
    pub cost_ns: u64,
    /// How many ranks those are.
    pub delayed_ranks: u32,
}

#[derive(Default)]
pub struct Chains {
    /// The worst first.
    pub stragglers: Vec<Straggler>,
    /// For each rank, the sum of the others' waits for it.
    pub kept_waiting_ns: Vec<u64>,
    /// For each rank that is slow or is held up by one that is, the place of that one.
    pub held_up_by: Vec<Option<u32>>,
    /// Of all slow ranks, also those that are not worth naming for the whole job.
    late_ns: BTreeMap<u32, u64>,
}

impl Chains {
    /// Whether so much waiting is enough to be put down to that slow rank.
    pub fn passes_on(&self, slow: u32, ns: u64) -> bool {
        self.late_ns.get(&slow).is_some_and(|late_ns| ns >= late_ns / LEAST_PASSED_ON)
    }
}

pub fn find(ranks: &[Rank], channels: &[Channel]) -> Chains {
    let waiters = waiters(ranks);
    let kept_waiting_ns = Vec::from_iter(waiters.iter().map(|own| stats::sum(own.values().copied())));
    let leads = leads::find(ranks, channels);
    let mut by_rank = BTreeMap::<u32, Vec<&Lead>>::new();
    for lead in &leads {
        by_rank.entry(lead.rank).or_default().push(lead);
    }
    let mut found = Vec::from_iter(by_rank.into_values().filter_map(|own| judge(&own, channels, &kept_waiting_ns)));
    found.retain(|(_, straggler)| straggler.late_ns > 0);
    sorting::by_key(&mut found, |(is_alone, straggler)| Reverse((*is_alone, straggler.late_ns)));
    let least_ns = found.first().map_or(0, |(_, worst)| worst.late_ns / LEAST_PART);
    let mut slow = Vec::from_iter(found.into_iter().map(|(_, straggler)| straggler));
    let held_up_by = follow(&mut slow, &waiters);
    let late_ns = slow.iter().map(|straggler| (straggler.index, straggler.late_ns)).collect();
    slow.retain(|straggler| straggler.late_ns >= least_ns);
    Chains { stragglers: slow, kept_waiting_ns, held_up_by, late_ns }
}

/// For each rank, how long each of the others waited for it.
fn waiters(ranks: &[Rank]) -> Vec<BTreeMap<u32, u64>> {
    let mut waiters = vec![BTreeMap::new(); ranks.len()];
    for (rank, index) in ranks.iter().zip(0..) {
        let mut own = HashMap::<u32, u64>::default();
        for (call, &awaited) in rank.awaited.iter().enumerate() {
            if let Some(ns @ 1..) = rank.wait_ns(call) {
                stats::add(own.entry(awaited).or_default(), ns);
            }
        }
        for (awaited, ns) in own {
            waiters[awaited as usize].insert(index, ns);
        }
    }
    waiters
}

/// Also says whether it is slow alone, and not with a whole stage or host.
fn judge(leads: &[&Lead], channels: &[Channel], kept_waiting_ns: &[u64]) -> Option<(bool, Straggler)> {
    let is_among_equals = |lead: &Lead| !channels[lead.channel].has_messages;
    // A pipeline's stages run different code, so the ranks of a collective are the better measure.
    let best = leads.iter().filter(|lead| lead.is_real).max_by_key(|lead| (is_among_equals(lead), lead.ns))?;
    let is_alone = leads.iter().all(|lead| !is_among_equals(lead) || lead.ns >= best.ns / 2);
    let straggler = Straggler {
        index: best.rank,
        peer: best.peer,
        calls: best.calls,
        // A stage that is merely ahead of the others waits little too, but nobody waits for it.
        late_ns: best.ns.min(kept_waiting_ns[best.rank as usize]),
        cost_ns: kept_waiting_ns[best.rank as usize],
        delayed_ranks: 0,
    };
    Some((is_alone, straggler))
}

/// Goes outwards from the stragglers, the worst first, to those who waited for them and those who waited for these.
fn follow(stragglers: &mut [Straggler], waiters: &[BTreeMap<u32, u64>]) -> Vec<Option<u32>> {
    let mut held_up_by = vec![None; waiters.len()];
    for straggler in stragglers.iter() {
        held_up_by[straggler.index as usize] = Some(straggler.index);
    }
    let mut next = VecDeque::from_iter(stragglers.iter().map(|straggler| straggler.index).zip(0..));
    while let Some((rank, place)) = next.pop_front() {
        let straggler: &mut Straggler = &mut stragglers[place];
        for (&waiter, &ns) in &waiters[rank as usize] {
            if ns >= straggler.late_ns / LEAST_PASSED_ON && held_up_by[waiter as usize].is_none() {
                held_up_by[waiter as usize] = Some(straggler.index);
                straggler.delayed_ranks += 1;
                if rank != straggler.index {
                    stats::add(&mut straggler.cost_ns, ns.min(straggler.late_ns));
                }
                next.push_back((waiter, place));
            }
        }
    }
    held_up_by
}
