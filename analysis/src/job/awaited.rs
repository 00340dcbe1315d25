//! Which ranks must be replayed together. A replay keeps a wait for a rank that it lacks, even when the delay is gone.

use foldhash::HashMap;

use super::Job;
use crate::stats;

pub struct Awaited<'a> {
    job: &'a Job,
    /// By channel, once asked for: each member's waits there in the steady state.
    waits_ns: HashMap<usize, HashMap<u32, u64>>,
}

impl<'a> Awaited<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, waits_ns: HashMap::default() }
    }

    /// Adds whom the ranks wait for, and whom those wait for, until there are `most`. So it adds all stages of their
    /// pipelines, and of each of their groups a member that brings a slow rank's delay into it.
    pub fn add_to(&mut self, ranks: &mut Vec<u32>, most: usize) {
        let mut next = 0;
        while let Some(&rank) = ranks.get(next) {
            next += 1;
            for (index, channel) in self.job.channels.iter().enumerate() {
                if ranks.len() >= most || !channel.ranks.contains(&rank) {
                    continue;
                }
                let awaited = if channel.has_messages {
                    channel.ranks.iter().copied().find(|peer| !ranks.contains(peer))
                } else {
                    self.bringer_of_delay(index, ranks)
                };
                ranks.extend(awaited);
            }
        }
    }

    /// The member that waited least, if a slow rank makes it later than all of those `known`.
    fn bringer_of_delay(&mut self, channel: usize, known: &[u32]) -> Option<u32> {
        let job = self.job;
        if job.chains.stragglers.is_empty() {
            return None;
        }
        let waits_ns = self.waits_ns.entry(channel).or_insert_with(|| {
            let mut waits_ns = HashMap::default();
            let meetings = job.channels[channel].meetings();
            for parts in meetings.filter(|parts| job.rank(parts[0].rank).is_steady(job.call(parts[0]))) {
                for &part in parts {
                    stats::add(waits_ns.entry(part.rank).or_default(), job.wait_ns(part));
                }
            }
            waits_ns
        });
        let (least_ns, last) = waits_ns.iter().map(|(&rank, &ns)| (ns, rank)).min()?;
        let known_ns = known.iter().filter_map(|rank| waits_ns.get(rank)).min()?;
        let slow = job.chains.held_up_by[last as usize]?;
        (job.chains.passes_on(slow, known_ns - least_ns) && !known.contains(&last)).then_some(last)
    }
}
