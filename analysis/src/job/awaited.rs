//! Which ranks must be replayed together. A replay keeps a wait for a rank that it lacks, even when the delay is gone.

use foldhash::HashMap;

use super::{Channel, Job};
use crate::{sorting, stats};

pub struct Awaited<'a> {
    job: &'a Job,
    /// By channel, once asked for.
    waits: HashMap<usize, Vec<(u64, u32)>>,
}

impl<'a> Awaited<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, waits: HashMap::default() }
    }

    /// Adds whom the ranks wait for, and whom those wait for, until there are `most`. So it adds all stages of their
    /// pipelines. Of each of their groups it adds a member that brings a slow rank's delay, and one that waits for it.
    pub fn add_to(&mut self, ranks: &mut Vec<u32>, most: usize) {
        let mut next = 0;
        while let Some(&rank) = ranks.get(next) {
            next += 1;
            for (index, channel) in self.job.channels.iter().enumerate() {
                if ranks.len() >= most || !channel.ranks.contains(&rank) {
                    continue;
                }
                if channel.has_messages {
                    ranks.extend(channel.ranks.iter().copied().find(|peer| !ranks.contains(peer)));
                } else if !self.job.chains.stragglers.is_empty() {
                    self.add_unlike_members(index, ranks);
                }
            }
        }
    }

    /// The one that waited least and a usual one, if a slow rank sets them apart from all that are among `ranks`.
    fn add_unlike_members(&mut self, channel: usize, ranks: &mut Vec<u32>) {
        let job = self.job;
        let waits = self.waits.entry(channel).or_insert_with(|| steady_waits(job, &job.channels[channel]));
        for &(ns, member) in [waits.first(), waits.get(waits.len() / 2)].into_iter().flatten() {
            let Some(slow) = job.chains.held_up_by[member as usize] else { continue };
            let mut known = waits.iter().filter(|(_, rank)| ranks.contains(rank));
            if known.all(|&(other_ns, other)| other != member && job.chains.passes_on(slow, ns.abs_diff(other_ns))) {
                ranks.push(member);
            }
        }
    }
}

/// Each member's, with the member. The least first.
fn steady_waits(job: &Job, channel: &Channel) -> Vec<(u64, u32)> {
    let mut waits_ns = HashMap::<u32, u64>::default();
    for parts in channel.meetings().filter(|parts| job.rank(parts[0].rank).is_steady(job.call(parts[0]))) {
        for &part in parts {
            stats::add(waits_ns.entry(part.rank).or_default(), job.wait_ns(part));
        }
    }
    let mut waits = Vec::from_iter(waits_ns.into_iter().map(|(rank, ns)| (ns, rank)));
    sorting::by(&mut waits, Ord::cmp);
    waits
}
