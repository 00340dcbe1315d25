//! Who is in each communicator. NCCL tells a process only its own place, so the group comes from all of the traces.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{Collective, Group, Text};

use super::ranks::Rank;
use crate::sorting;

#[derive(Default)]
pub struct Communicator {
    pub name: Option<Text>,
    pub size: Option<u32>,
    /// The job's ranks, by their rank within it, if all are known.
    pub group: Option<Arc<[u32]>>,
    /// By the place among the job's ranks of each that has used it: its rank within it.
    pub members: BTreeMap<u32, Option<u32>>,
    keys: BTreeMap<u32, i64>,
}

/// Some releases of PyTorch give one name to all groups that were split off together.
type Key = (Option<Text>, Option<Group>);

#[derive(Default)]
pub struct Communicators {
    pub all: Vec<Communicator>,
    ids: HashMap<Key, usize>,
}

impl Communicators {
    pub fn gather(ranks: &[Rank]) -> Self {
        let mut found = Self::default();
        for (rank, index) in ranks.iter().zip(0..) {
            for kind in &rank.calls.kinds {
                found.add(index, &kind.collective);
            }
        }
        found
    }

    /// Its place in `all`. `None` if the collective names neither a communicator nor a group.
    pub fn find(&self, collective: &Collective) -> Option<usize> {
        self.ids.get(&(collective.communicator.clone(), collective.group.clone())).copied()
    }

    /// `world_size` is the number of the job's ranks, if that is known, and `is_whole` says that all have a trace.
    pub fn complete(&mut self, ranks: &[Rank], world_size: Option<u32>, is_whole: bool) {
        for communicator in &mut self.all {
            communicator.complete(ranks, world_size, is_whole);
        }
    }

    fn add(&mut self, rank: u32, collective: &Collective) {
        let Collective { communicator: name, group, .. } = collective;
        if name.is_none() && group.is_none() {
            return;
        }
        let id = *self.ids.entry((name.clone(), group.clone())).or_insert_with(|| {
            let group = group.as_ref().and_then(Group::ranks).map(Arc::from);
            self.all.push(Communicator { name: name.clone(), group, ..Communicator::default() });
            self.all.len() - 1
        });
        let communicator = &mut self.all[id];
        communicator.size = communicator.size.or(collective.group_size);
        let own = communicator.members.entry(rank).or_default();
        *own = own.or(collective.group_rank);
        if let Some(key) = collective.group_key {
            communicator.keys.insert(rank, key);
        }
    }
}

impl Communicator {
    /// The job's number for one of its ranks.
    pub fn job_rank(&self, group_rank: u32, ranks: &[Rank]) -> Option<u32> {
        let member = self.members.iter().find(|(_, own)| **own == Some(group_rank));
        member.map(|(&rank, _)| ranks[rank as usize].number).or(self.group.as_ref()?.get(group_rank as usize).copied())
    }

    fn complete(&mut self, ranks: &[Rank], world_size: Option<u32>, is_whole: bool) {
        let number = |rank: &u32| ranks[*rank as usize].number;
        if let Some(group) = &self.group {
            self.size = Some(group.len() as u32);
            let places = HashMap::from_iter(group.iter().copied().zip(0..));
            for (rank, own) in &mut self.members {
                *own = own.or(places.get(&number(rank)).copied());
            }
            return;
        }
        // Every rank of a communicator joins its collectives, but only some its messages.
        let has_collectives = |rank: &u32| {
            let mut own = ranks[*rank as usize].calls.kinds.iter().map(|kind| &kind.collective);
            own.any(|one| one.communicator == self.name && (!one.op.is_point_to_point() || one.group_key.is_some()))
        };
        if self.size.is_none() && is_whole && self.members.keys().any(has_collectives) {
            self.size = Some(self.members.len() as u32);
        }
        if self.size == Some(self.members.len() as u32) {
            let mut order = Vec::from_iter(self.members.keys().copied());
            sorting::by_key(&mut order, |rank| (self.members[rank], self.keys.get(rank)));
            self.group = Some(order.iter().map(number).collect());
            if self.keys.len() == order.len() {
                self.members = order.into_iter().zip((0..).map(Some)).collect();
            }
        } else if self.size.is_some() && self.size == world_size {
            let is_in_order = self.members.iter().all(|(rank, own)| own.is_none_or(|own| own == number(rank)));
            self.group = world_size.filter(|_| is_in_order).map(|size| (0..size).collect());
        }
    }
}
