//! The collective that a job hangs in: who is in it, and who is not.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_core::{Collective, CollectiveOp, EndMarker, ProcessKey, Text, is_collective};
use serde::Serialize;

use crate::job::{Communicator, Job};
use crate::sorting;
use crate::trace::Trace;

/// Ranks that wait in one collective.
#[derive(Clone, Debug, Serialize)]
pub struct Waiters {
    /// The kernel's.
    pub name: Text,
    pub op: CollectiveOp,
    pub communicator: Option<Text>,
    pub number: Option<u64>,
    pub bytes: Option<u64>,
    pub waiting_ranks: Vec<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StuckCollective {
    #[serde(flatten)]
    pub waiters: Waiters,
    pub group: Option<Vec<u32>>,
    /// Those in the trace that had not come to it.
    pub missing_ranks: Vec<u32>,
    /// Those whose last launches were not timed, so that they may have come to it or not.
    pub unknown_ranks: Vec<u32>,
    /// Those of its group that have no trace.
    pub absent_ranks: Vec<u32>,
    /// How many more it lacks, which no trace shows to be of its group.
    pub unidentified: u32,
    /// The other collectives that ranks wait in.
    pub elsewhere: Vec<Waiters>,
}

/// Where one process stood at its end. It is small, so a large job keeps it for every rank.
pub struct LastState {
    pub key: ProcessKey,
    pub rank: Option<u32>,
    pub used_a_gpu: bool,
    pub ends_untimed: bool,
    /// The kernel, and what is known of it.
    pub waits_in: Option<(Text, Collective)>,
}

impl LastState {
    pub fn new(process: &crate::trace::ProcessTrace) -> Self {
        let info = &process.info;
        // A collective that is queued behind a hung kernel, even on another stream, may not have started.
        let oldest =
            info.summary.as_ref().and_then(|summary| summary.unfinished.first()).filter(|work| work.is_stuck());
        let waits_in = oldest.filter(|work| work.among.is_empty()).and_then(|work| {
            let by_name = || Collective { op: CollectiveOp::named_in(&work.name), ..Collective::default() };
            let collective = Collective::read(&work.args).or_else(|| is_collective(&work.name).then(by_name))?;
            Some((work.name.clone(), collective))
        });
        Self {
            key: info.process.key,
            rank: info.process.rank,
            used_a_gpu: process.timeline.call_count > 0 || !info.process.libraries.is_empty(),
            ends_untimed: info.summary.as_ref().is_none_or(EndMarker::outlasts_its_windows)
                || !crate::report::ending::last_launches(process).is_empty()
                || oldest.is_some_and(|work| work.among.iter().any(|suspect| is_collective(&suspect.name))),
            waits_in,
        }
    }
}

/// A process with the number of its rank.
type Member<'a> = (u32, &'a LastState);

/// Where ranks wait in several, this is the one that lacks a rank which waits in none, and then the one with the most.
pub fn find(trace: &Trace) -> Option<StuckCollective> {
    let job = &trace.job;
    let states = Vec::from_iter(trace.processes.iter().map(LastState::new));
    let members = members(job, &states);
    let mut stuck = BTreeMap::<_, Vec<Member<'_>>>::new();
    for &(rank, state) in &members {
        if let Some((name, one)) = &state.waits_in {
            // Ranks that call different things under one number are not in one collective.
            let what = one.communicator.as_ref().map(|name| (name, one.number, one.replay, one.op, one.root));
            let size = one.bytes.filter(|_| one.op != CollectiveOp::AllToAll);
            let alone = (one.op.is_point_to_point() && what.is_some()).then_some(rank);
            stuck.entry((what, size, alone, what.is_none().then_some(name))).or_default().push((rank, state));
        }
    }
    let waiting = BTreeSet::from_iter(stuck.values().flatten().map(|(rank, _)| *rank));
    let mut all = Vec::from_iter(stuck.values().filter_map(|waiters| describe(job, waiters, &members)));
    sorting::by_key(&mut all, |one| {
        let lacks_only_waiters = one.missing_ranks.iter().all(|rank| waiting.contains(rank));
        let ranks = &one.waiters.waiting_ranks;
        (lacks_only_waiters && one.absent_ranks.is_empty(), std::cmp::Reverse(ranks.len()), ranks[0])
    });
    let mut all = all.into_iter();
    let first = all.next()?;
    Some(StuckCollective { elsewhere: all.map(|other| other.waiters).collect(), ..first })
}

fn members<'a>(job: &Job, states: &'a [LastState]) -> Vec<Member<'a>> {
    let numbers = job.ranks.iter().flat_map(|rank| rank.captures.keys().map(|&key| (key, rank.number)));
    let numbers = BTreeMap::from_iter(numbers);
    let takes_part = |state: &&LastState| {
        numbers.contains_key(&state.key) || state.rank.is_some() && state.used_a_gpu || state.waits_in.is_some()
    };
    let numbered = states.iter().filter(takes_part).zip(0..);
    numbered.map(|(state, index)| (numbers.get(&state.key).copied().or(state.rank).unwrap_or(index), state)).collect()
}

fn describe(job: &Job, waiters: &[Member<'_>], members: &[Member<'_>]) -> Option<StuckCollective> {
    let (name, collective) = waiters[0].1.waits_in.as_ref()?;
    let waiting = BTreeSet::from_iter(waiters.iter().map(|(rank, _)| *rank));
    let (expected, size) = expected(job, collective, members);
    let has_passed = passed(job, collective);
    let mut missing = BTreeSet::new();
    let mut unknown = BTreeSet::new();
    for &(rank, state) in members {
        if expected.as_ref().is_none_or(|expected| expected.contains(&rank)) && !has_passed.contains(&rank) {
            let is_unknown = state.waits_in.is_none() && state.ends_untimed;
            (if is_unknown { &mut unknown } else { &mut missing }).insert(rank);
        }
    }
    // A rank's helpers inherit its number.
    let unknown = &unknown - &waiting;
    let missing = &(&missing - &waiting) - &unknown;
    let known = expected.as_ref().map_or(0, BTreeSet::len) as u32;
    let is_whole = size == Some(known) && !collective.op.is_point_to_point();
    let absent = job.absent.iter().filter(|rank| expected.as_ref().is_some_and(|expected| expected.contains(rank)));
    let first_message = collective.sends.iter().chain(&collective.receives).next();
    let number = collective.number.or(first_message.and_then(|message| message.number));
    Some(StuckCollective {
        waiters: Waiters {
            name: name.clone(),
            op: collective.op,
            communicator: collective.communicator.clone(),
            number: number.filter(|_| collective.replayed.is_empty()),
            bytes: collective.bytes,
            waiting_ranks: Vec::from_iter(waiting),
        },
        missing_ranks: Vec::from_iter(missing),
        unknown_ranks: Vec::from_iter(unknown),
        absent_ranks: absent.copied().collect(),
        unidentified: size.map_or(0, |size| size.saturating_sub(known)),
        group: expected.filter(|_| is_whole).map(Vec::from_iter),
        elsewhere: Vec::new(),
    })
}

/// The ranks that are known to belong in it, and how many do. `None` if any may.
fn expected(job: &Job, collective: &Collective, members: &[Member<'_>]) -> (Option<BTreeSet<u32>>, Option<u32>) {
    if collective.communicator.is_none() {
        return (None, None);
    }
    let unused = Communicator::default();
    let known = job.communicators.find(collective).map_or(&unused, |index| &job.communicators.all[index]);
    // A communicator's first collective may be the one that hangs.
    let in_it = members.iter().filter_map(|&(rank, state)| Some((rank, &state.waits_in.as_ref()?.1)));
    let in_it = Vec::from_iter(in_it.filter(|(_, theirs)| theirs.communicator == collective.communicator));
    let size = known.size.or(collective.group_size);
    let is_world = size.is_some() && size == job.world_size;
    let peers = BTreeSet::from_iter(collective.sends.iter().chain(&collective.receives).map(|message| message.peer));
    if collective.op.is_point_to_point() && !peers.is_empty() {
        let job_rank = |&peer: &u32| {
            let waiter = in_it.iter().find(|(_, theirs)| theirs.group_rank == Some(peer)).map(|(rank, _)| *rank);
            known.job_rank(peer, &job.ranks).or(waiter).or(is_world.then_some(peer))
        };
        return (Some(peers.iter().filter_map(job_rank).collect()), Some(peers.len() as u32));
    }
    let mut ranks = BTreeSet::from_iter(in_it.iter().map(|(rank, _)| *rank));
    ranks.extend(known.members.keys().map(|&index| job.rank(index).number));
    ranks.extend(known.group.iter().flat_map(|group| group.iter()));
    if is_world {
        ranks.extend(0..size.unwrap_or(0).min(gputrace_core::MAX_RANKS));
    }
    (Some(ranks), size)
}

/// The ranks that have already left it, as a broadcast's root may.
fn passed(job: &Job, collective: &Collective) -> BTreeSet<u32> {
    let Some(index) = job.communicators.find(collective).filter(|_| collective.number.is_some()) else {
        return BTreeSet::new();
    };
    let ranks = job.communicators.all[index].members.keys().map(|&rank| job.rank(rank));
    let has_passed = |rank: &&crate::job::Rank| {
        rank.calls.all.iter().rev().any(|&call| {
            let own = &rank.calls.kind(call).collective;
            (own.op, rank.calls.number(call, 0), call.replay()) == (collective.op, collective.number, collective.replay)
                && own.communicator == collective.communicator
        })
    };
    ranks.filter(has_passed).map(|rank| rank.number).collect()
}
