//! A job's ranks, and how they waited for each other. It needs only their communication kernels.

mod awaited;
mod by_time;
mod calls;
mod clocks;
mod communicators;
mod group_facts;
mod leads;
mod matching;
mod ranks;
mod set_up;
mod stragglers;
mod waits;

use gputrace_core::Process;

pub use awaited::Awaited;
pub use calls::{Call, CallKind, CallLog};
pub use communicators::{Communicator, Communicators};
pub use group_facts::GroupFacts;
pub use matching::{Channel, Part};
pub use ranks::Rank;
pub use set_up::drop_unended_set_up;
pub use stragglers::{Chains, Straggler};

#[derive(Default)]
pub struct Job {
    /// Those that communicated, by number.
    pub ranks: Vec<Rank>,
    /// The numbers of those that have no trace.
    pub absent: Vec<u32>,
    pub world_size: Option<u32>,
    pub communicators: Communicators,
    pub channels: Vec<Channel>,
    pub chains: Chains,
}

impl Job {
    /// The processes come by rank.
    pub fn new(processes: Vec<(&Process, CallLog)>) -> Self {
        let described = Vec::from_iter(processes.iter().map(|(process, _)| *process));
        let mut ranks = ranks::gather(processes);
        let mut communicators = Communicators::gather(&ranks);
        let named = communicators.all.iter().filter_map(|known| known.group.as_deref()).flatten().copied();
        let absent = ranks::absent(described.iter().copied(), named);
        let world_size = described.iter().filter_map(|process| process.world_size).max();
        communicators.complete(&ranks, world_size, world_size.is_some() && absent.is_empty());
        let channels = matching::find_channels(&ranks, &communicators);
        for channel in &channels {
            waits::measure(&mut ranks, channel);
        }
        let chains = stragglers::find(&ranks, &channels);
        Self { ranks, absent, world_size, communicators, channels, chains }
    }

    pub fn rank(&self, index: u32) -> &Rank {
        &self.ranks[index as usize]
    }

    pub fn call(&self, part: Part) -> Call {
        waits::call_of(&self.ranks, part)
    }

    pub fn kind(&self, part: Part) -> &CallKind {
        self.rank(part.rank).calls.kind(self.call(part))
    }

    /// How long it waited for the last to arrive.
    pub fn wait_ns(&self, part: Part) -> u64 {
        self.rank(part.rank).wait_ns(part.call as usize).unwrap_or(0)
    }

    /// Each matched collective, and each send with its receive. A kernel with several messages is a part of each.
    pub fn meetings(&self) -> impl Iterator<Item = &[Part]> {
        self.channels.iter().flat_map(Channel::meetings)
    }

    pub fn communicator(&self, kind: &CallKind) -> Option<&Communicator> {
        self.communicators.find(&kind.collective).map(|index| &self.communicators.all[index])
    }

    /// Its size as nccl-tests counts it.
    pub fn bytes(&self, kind: &CallKind) -> Option<u64> {
        let whole = || kind.collective.share_bytes?.checked_mul(self.communicator(kind)?.size?.into());
        kind.collective.bytes.or_else(whole)
    }
}
