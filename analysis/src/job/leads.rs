//! Finds the ranks that are slow themselves, and not only late because they had to wait.
//!
//! Between two meetings, the same time passes for all of a group's ranks. Each spends it on its own work or on waiting,
//! in this group or in any other. So a rank that only passes a delay on has waited as long as its peers, and a slow one
//! has waited less: by its *lead*.
//!
//! Waiting for a rank that has no trace cannot be told from transfer. So a lead counts only as far as the rank has not
//! spent longer than its peer in what seems to be transfer.

use foldhash::HashMap;

use super::matching::{Channel, Part};
use super::ranks::Rank;
use super::waits::{call_of, has_root, last_to_arrive};
use crate::{sorting, stats};

/// A channel's time is cut into this many stretches, to tell a steady lead from chance and from a single stall.
const STRETCHES: usize = 12;
const LEAST_MEETINGS: usize = 3;
const LEAST_PERIODS: usize = 4;
const LONGEST_PERIOD: usize = 512;
/// Of the time that was traced.
const LEAST_LEAD_PERCENT: u64 = 2;
/// How many standard deviations a lead must lie beyond the largest that chance would give.
const MARGIN: f64 = 2.0;
/// With so few meetings that the stretches say little, coming last in most counts too, if chance does that this rarely.
const FEW_MEETINGS: usize = 16;
const CHANCE: f64 = 0.01;
/// For how long one of the processes that share a GPU has it.
const TIME_SLICE_NS: u64 = 2_500_000;

/// One rank, set against its peers in one channel.
pub struct Lead {
    pub rank: u32,
    pub channel: usize,
    /// The one that waited as much as is usual there.
    pub peer: u32,
    pub ns: u64,
    pub is_real: bool,
    /// For the rank and its peer, the first and the last call that were compared.
    pub calls: [[u32; 2]; 2],
    /// Without the stretch that adds the most, and without what uneven ends may have added.
    sure_ns: f64,
    /// The standard deviation of a sum like this one, if its positive terms are chance.
    noise_ns: f64,
    is_mostly_last: bool,
}

pub fn find(ranks: &[Rank], channels: &[Channel]) -> Vec<Lead> {
    let mut leads = Vec::new();
    for (index, channel) in channels.iter().enumerate() {
        add_leads(ranks, channel, index, &mut leads);
    }
    let by_chance = (2.0 * (leads.len().max(2) as f64).ln()).sqrt() + MARGIN;
    // Channels of one kind are equally noisy, and most ranks are not slow.
    let kind = |lead: &Lead| (channels[lead.channel].has_messages, channels[lead.channel].ranks.len());
    sorting::by(&mut leads, |a, b| kind(a).cmp(&kind(b)).then(a.noise_ns.total_cmp(&b.noise_ns)));
    for alike in leads.chunk_by_mut(|a, b| kind(a) == kind(b)) {
        let usual_noise_ns = alike[(alike.len() - 1) / 2].noise_ns;
        for lead in alike {
            let least_ns = ranks[lead.rank as usize].elapsed_ns / 100 * LEAST_LEAD_PERCENT;
            let stands_out = lead.sure_ns > by_chance * usual_noise_ns || lead.is_mostly_last;
            lead.is_real = stands_out && lead.sure_ns > least_ns as f64;
        }
    }
    leads
}

fn add_leads(ranks: &[Rank], channel: &Channel, index: usize, leads: &mut Vec<Lead>) {
    let (members, meetings) = common_meetings(ranks, channel);
    let is_steady =
        |parts: &&[Part]| parts.iter().all(|&part| ranks[part.rank as usize].is_steady(call_of(ranks, part)));
    let first =
        meetings.iter().position(is_steady).filter(|first| meetings.len() - first >= LEAST_MEETINGS).unwrap_or(0);
    let steady = &meetings[first..];
    if members.len() < 2 || steady.len() < LEAST_MEETINGS {
        return;
    }
    let period = if channel.has_messages { period(ranks, steady, members[0]) } else { 1 };
    let periods = steady.len() / period;
    let steady = &steady[..periods * period];
    let count = STRETCHES.min(periods);
    let edges = Vec::from_iter((1..=count).map(|stretch| steady[stretch * periods / count * period - 1]));
    let waits = Vec::from_iter(members.iter().map(|&rank| {
        let mut from = first.checked_sub(1).map_or(0, |before| part_of(meetings[before], rank).call as usize + 1);
        Vec::from_iter(edges.iter().map(|parts| {
            let to = from.max(part_of(parts, rank).call as usize + 1);
            ranks[rank as usize].waited_ns(std::mem::replace(&mut from, to)..to)
        }))
    }));
    let stretches = Vec::from_iter((0..count).map(|stretch| Sorted::new(waits.iter().map(|own| own[stretch]))));
    let totals = Sorted::new(waits.iter().map(|own| stats::sum(own.iter().copied())));
    let compared = |rank| [steady[0], steady[steady.len() - 1]].map(|parts| part_of(parts, rank).call);
    let transfer_ns = |&rank: &u32| {
        let [first, last] = compared(rank).map(|call| call as usize);
        (rank, ranks[rank as usize].transfer_ns(first + 1..last + 1))
    };
    let transfers_ns = HashMap::from_iter(members.iter().map(transfer_ns));
    let mut times_last = vec![0; members.len()];
    if steady.len() < FEW_MEETINGS && !channel.has_messages {
        for last in steady.iter().filter_map(|parts| last_to_arrive(ranks, parts)) {
            if let Ok(member) = members.binary_search(&last.rank) {
                times_last[member] += 1;
            }
        }
    }
    for (member, &rank) in members.iter().enumerate() {
        let terms =
            stretches.iter().zip(&waits[member]).map(|(all, &own)| all.usual_besides(member).0 as f64 - own as f64);
        let peer = members[totals.usual_besides(member).1];
        let sum = terms.clone().sum::<f64>() - transfers_ns[&rank].saturating_sub(transfers_ns[&peer]) as f64;
        let doubt_ns = if channel.has_messages { 0 } else { doubt_ns(ranks, steady, rank, peer) };
        leads.push(Lead {
            rank,
            channel: index,
            peer,
            ns: sum as u64,
            is_real: false,
            calls: [rank, peer].map(compared),
            sure_ns: sum - terms.clone().fold(0.0, f64::max) - doubt_ns as f64,
            noise_ns: (2.0 * terms.map(|term| term.max(0.0).powi(2)).sum::<f64>()).sqrt(),
            is_mostly_last: is_mostly_last(times_last[member], steady.len(), members.len()),
        });
    }
}

/// After how many meetings a rank's calls repeat. A pipeline's stages wait at different points of a step, which would look
/// like noise in stretches that cut through steps.
fn period(ranks: &[Rank], meetings: &[&[Part]], rank: u32) -> usize {
    let kinds = Vec::from_iter(meetings.iter().map(|parts| call_of(ranks, part_of(parts, rank)).kind));
    let longest = (kinds.len() / LEAST_PERIODS).min(LONGEST_PERIOD);
    (1..=longest).find(|&period| kinds.iter().eq(kinds[..period].iter().cycle().take(kinds.len()))).unwrap_or(1)
}

/// The ranks that were traced for most of the channel's meetings, and in order those that all of them were in.
fn common_meetings<'a>(ranks: &[Rank], channel: &'a Channel) -> (Vec<u32>, Vec<&'a [Part]>) {
    let mut counts = HashMap::<u32, usize>::default();
    for part in channel.meetings().flatten() {
        *counts.entry(part.rank).or_default() += 1;
    }
    let all = channel.meetings().count();
    let mut members = Vec::from_iter(counts.into_iter().filter(|(_, count)| count * 2 > all).map(|(rank, _)| rank));
    members.sort_unstable();
    let Some(&first) = members.first() else { return (members, Vec::new()) };
    let has_all = |parts: &&[Part]| {
        let mut present = parts.iter().map(|part| part.rank);
        members.iter().all(|member| present.any(|rank| rank == *member))
    };
    let mut meetings = Vec::from_iter(channel.meetings().filter(has_all));
    sorting::by_key(&mut meetings, |parts| call_of(ranks, part_of(parts, first)).start);
    (members, meetings)
}

/// The rank is among the parts.
fn part_of(parts: &[Part], rank: u32) -> Part {
    parts[parts.partition_point(|part| part.rank < rank)]
}

/// Waits rest on all ranks leaving together. Ranks that share a GPU take turns, and leave some milliseconds apart.
fn doubt_ns(ranks: &[Rank], meetings: &[&[Part]], rank: u32, peer: u32) -> u64 {
    let [own, theirs] = [rank, peer].map(|rank| &ranks[rank as usize]);
    if own.host != theirs.host {
        return 0;
    }
    let shares_a_gpu = !own.uuid.is_empty() && own.uuid == theirs.uuid;
    stats::sum(meetings.iter().filter(|parts| !has_root(ranks, parts[0])).map(|parts| {
        let [a, b] = [rank, peer].map(|rank| call_of(ranks, part_of(parts, rank)));
        let apart_ns = b.end.abs_diff(a.end).max(if shares_a_gpu { TIME_SLICE_NS } else { 0 });
        apart_ns.min(a.duration_ns().min(b.duration_ns()) / 4)
    }))
}

/// By the binomial distribution, for any of the members.
fn is_mostly_last(times: usize, meetings: usize, members: usize) -> bool {
    if times * 2 <= meetings {
        return false;
    }
    let share = 1.0 / members as f64;
    let chance = |times: usize| {
        let ways: f64 = (0..times).map(|taken| (meetings - taken) as f64 / (taken + 1) as f64).product();
        ways * share.powi(times as i32) * (1.0 - share).powi((meetings - times) as i32)
    };
    (times..=meetings).map(chance).sum::<f64>() * members as f64 <= CHANCE
}

/// At least two members' waits, each with its member.
struct Sorted(Vec<(u64, usize)>);

impl Sorted {
    fn new(waits: impl Iterator<Item = u64>) -> Self {
        let mut waits = Vec::from_iter(waits.zip(0..));
        waits.sort_unstable();
        Self(waits)
    }

    /// The lower median of the others.
    fn usual_besides(&self, member: usize) -> (u64, usize) {
        let middle = (self.0.len() - 2) / 2;
        let is_below = self.0[..=middle].iter().any(|&(_, other)| other == member);
        self.0[middle + usize::from(is_below)]
    }
}
